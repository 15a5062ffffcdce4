"""The processes that the agent starts: they keep the guards, and MCP servers get a relay."""

import functools
import os
from typing import Any

from . import clock, mcp_server
from .actions import Actions
from .blocking import saw_wait
from .channel import Message
from .commands import Commands, is_called_by, is_mcp_sdk
from .connections import ConnectionGuard
from .hooks import after_import
from .mcp_callers import McpCallers
from .mcp_relay import Relay, server_name
from .skipping import Wait

_GUARD_VARIABLES = ("SHAKEOUT_LAUNCH", "SHAKEOUT_OWNER", "NODE_OPTIONS", "TMPDIR")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


class Children:
    def __init__(
        self,
        actions: Actions,
        guard: ConnectionGuard,
        callers: McpCallers,
        settings: Message,
        home: str,
    ) -> None:
        self._callers = callers
        self._actions = actions
        self._guard = guard
        self._settings = settings
        self._home = home
        self._servers: set[int] = set()
        self._commands = Commands(actions, guard.mark_internal, settings["private"])

    def install(self) -> None:
        after_import("subprocess", self._patch_popen)
        after_import("subprocess", self._commands.patch_popen)
        os.system = clock.unbound(functools.partial(self._commands.system, os.system))
        os.waitpid = clock.unbound(functools.partial(self._waitpid, os.waitpid))
        if hasattr(os, "pidfd_open"):
            os.pidfd_open = clock.unbound(functools.partial(self._pidfd_open, os.pidfd_open))

    def _patch_popen(self, subprocess: Any) -> None:
        real = subprocess.Popen.__init__

        @functools.wraps(real)
        def start(process: Any, *args: Any, **options: Any) -> None:
            if options.get("env") is not None:
                options["env"] = self._with_guards(options["env"])
            keeper, piped = (
                self._actions.keeper,
                options.get("stdin") == options.get("stdout") == subprocess.PIPE,
            )
            seen = keeper.child_seen_at
            is_server = piped and keeper.active and is_called_by(is_mcp_sdk)
            if is_server and options.get("env") is not None:
                options["env"][mcp_server.VARIABLE] = "1"
            real(process, *args, **options)
            if is_server:
                keeper.child_seen_at = seen  # the relay knows exactly when this child is working
                self._servers.add(process.pid)
                name = server_name(process.args, self._settings)
                Relay(process, name, self._actions, self._guard, self._callers).start()

        subprocess.Popen.__init__ = start

    def _with_guards(self, env: Any) -> dict[str, str]:
        given = {os.fsdecode(name): os.fsdecode(value) for name, value in env.items()}
        names = (*_GUARD_VARIABLES, *_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES))
        paths = [self._home, *filter(None, given.get("PYTHONPATH", "").split(os.pathsep))]
        ours = {name: os.environ[name] for name in names if name in os.environ}
        return ours | given | {"PYTHONPATH": os.pathsep.join(dict.fromkeys(paths))}

    def _waitpid(self, real: Any, pid: int, options: int, /) -> tuple[int, int]:
        if not options & os.WNOHANG:
            saw_wait()
        if self._is_followed(pid) and not options and hasattr(os, "waitid"):

            def has_ended(seconds: float = 0.0) -> object:
                clock.real_sleep(seconds)
                try:
                    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                except ChildProcessError:
                    return True

            self._actions.keeper.wait(Wait(None, has_ended, has_ended))
        outcome: tuple[int, int] = real(pid, options)
        if outcome[0] == 0 and pid not in self._servers:
            self._actions.keeper.saw_child()
        elif outcome[0] and not os.WIFSTOPPED(outcome[1]):
            self._commands.note_exit(*outcome)
        return outcome

    def _is_followed(self, pid: int) -> bool:
        """Whether we know when this child is working, so that time may pass while it is not."""
        return pid in self._servers or self._commands.hangs(pid)

    def _pidfd_open(self, real: Any, pid: int, flags: int = 0) -> int:
        descriptor: int = real(pid, flags)
        if self._is_followed(pid):
            self._guard.mark_internal(descriptor)
        return descriptor
