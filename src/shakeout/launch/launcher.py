"""Runs one command again and again: forked from a warm parent if it can be, or else fresh."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shakeout.launch.control import Line, Message
from shakeout.launch.output import Output
from shakeout.launch.runs import Exit, ImportPlan, ParentLost, RunOptions
from shakeout.launch.workspace import Workspace

_INSIDE = Path(__file__).parent / "inside"
_NODE_SCRIPTS = ("node/boot.cjs", "guard.cjs")
_WARM_UP_SECONDS = 300


@dataclass(frozen=True)
class Reach:
    """Where a process may connect."""

    own_ports: Sequence[int]  # Shakeout's, on loopback; the model's comes first
    allowed: Sequence[tuple[str, int | None]]  # a host and a port or any, or a Unix socket
    hosts: Mapping[str, Sequence[int]] = field(
        default_factory=dict
    )  # stubbed: our plain and TLS ports
    authority: Path | None = None  # the certificate that signed those hosts'
    databases: Mapping[str, str] = field(default_factory=dict)  # variables, by path or name


class _Parent:
    """A process that forks the runs. It ends them, and itself, when its line closes."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.line: Line | None = None
        self.busy = False
        self.messages: asyncio.Queue[Message | None] = asyncio.Queue()

    async def next_message(self) -> Message:
        message = await self.messages.get()
        if message is None:
            raise ParentLost("the parent process of the trials has died")
        return message

    async def greeting(self) -> Message:
        # Until it connects, there is no line whose closing would tell of its death.
        while self.messages.empty():
            if self.process.poll() is not None:
                raise ParentLost("the parent process of the trials did not start")
            await asyncio.sleep(0.005)
        return await self.next_message()

    async def close(self) -> None:
        if self.line is not None:
            self.line.close()
        for _ in range(1000 if self.busy else 0):
            if self.process.poll() is not None:
                break
            await asyncio.sleep(0.005)
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


class Launcher:
    def __init__(
        self,
        name: str,
        command: Sequence[str],
        *,
        workspace: Workspace,
        cwd: Path,
        env: Mapping[str, str],
        reach: Reach | None,
        moved: Mapping[Path, Path] | None = None,
    ) -> None:
        """With no `reach` there are no guards, and clocks are real.

        Python imports from the copies in `moved`, as from the workspace's, and not their originals.
        """
        self._command = list(command)
        self._program = self._command  # the part before the program's own arguments
        self._cwd = cwd
        self._control = workspace.home / f"{name}.sock"
        self._stdin = workspace.home / f"{name}.in"
        self._stdin_text: str | None = None
        copies = {folder: workspace.copy_of(folder) for folder in workspace.layout.originals}
        settings = {
            "control": str(self._control),
            "moved": {str(old): str(new) for old, new in (copies | dict(moved or {})).items()},
        }
        self._env = _hooked_environment(env, settings)
        if reach is not None:
            self._env = _guarded_environment(env, settings, workspace, reach)
        self._stdout, self._stderr = Output(self._flooded), Output(self._flooded)
        self._server: asyncio.Server | None = None
        self._keeper: _Parent | None = None
        self._warm: _Parent | None = None
        self._arriving: _Parent | None = None
        self._running: _Parent | None = None
        self._options, self._exit = RunOptions(), Exit()
        self._signal: int | None = None

    async def warm_up(self, plan: ImportPlan, env: Mapping[str, str] | None = None) -> str | None:
        """Start a parent that has imported the libraries. Returns what stood in the way, if any."""
        await self.cool_down()
        variables = self._env | dict(env or {}) | {"SHAKEOUT_PARENT": "1"}
        self._warm = parent = await self._spawn(self._command, variables)
        obstacle: str | None
        try:
            async with asyncio.timeout(_WARM_UP_SECONDS):
                greeting = await parent.greeting()
                pid = greeting["pid"]
                self._program = self._command[: len(self._command) - greeting["arguments"]]
                # A wrapper that stays around may do more after Python exits, and a fork would not.
                if pid != parent.process.pid and not _only_passes_through(self._command):
                    obstacle = f"`{Path(self._command[0]).name}` runs Python as a separate process"
                else:
                    assert parent.line is not None
                    parent.line.send(**plan)
                    obstacle = (await parent.next_message())["obstacle"]
        except (ParentLost, TimeoutError):
            obstacle = "its libraries could not be imported ahead of time"
        if obstacle is not None:
            await self.cool_down()
        return obstacle

    async def cool_down(self) -> None:
        if self._warm is not None:
            await self._warm.close()
            self._warm = None

    async def run(self, options: RunOptions) -> Exit:
        """Run the command to its end. No descendant outlives this call."""
        command = list(options.command or self._command)
        can_fork = not options.fresh and command[: len(self._program)] == self._program
        parent = self._warm if self._warm and can_fork else await self._ready_keeper()
        assert parent.line is not None
        if options.stdin != self._stdin_text:
            self._stdin.write_text(options.stdin, encoding="utf-8")
            self._stdin_text = options.stdin
        order: Message = {"cwd": str(self._cwd), "stdin": str(self._stdin)}
        order["output"] = options.output and str(options.output)
        if parent is self._warm:
            order["env"] = dict(options.env)
            order["substitute"] = dict(options.substitute)
            order["arguments"] = command[len(self._program) :] if options.command else None
        else:
            order["argv"] = [_substituted(word, options) for word in command]
            order["env"] = {name: _substituted(text, options) for name, text in self._env.items()}
            order["env"] |= options.env
        self._stdout.take()
        self._stderr.take()
        self._options, self._exit, self._running = options, Exit(), parent
        parent.busy, self._signal = True, None
        parent.line.send(op="start", **order)
        try:
            ended = await parent.next_message()
        except asyncio.CancelledError:
            self.stop()
            with suppress(ParentLost):
                await parent.next_message()
            raise
        finally:
            self._running = None
        parent.busy = False
        outcome = self._exit
        outcome.code, outcome.leftovers = ended["code"], ended["leftovers"]
        outcome.printed_last = self._stdout.mark()
        (outcome.stdout, printed), (outcome.stderr, logged) = (
            self._stdout.take(),
            self._stderr.take(),
        )
        outcome.output_bytes = printed + logged
        return outcome

    @property
    def is_hooked(self) -> bool:
        """Whether the present run has loaded our hooks, and so tells us when it is idle."""
        return self._exit.reports_waits

    def ports_and_processor_time(self) -> tuple[list[int], float]:
        """Where the present run's processes listen, and the seconds that they have computed."""
        import psutil

        ports, seconds = set[int](), 0.0
        with suppress(psutil.Error):
            parent = self._running and psutil.Process(self._running.process.pid)
            for process in parent.children(recursive=True) if parent else ():
                with suppress(psutil.Error):
                    seconds += sum(process.cpu_times()[:2])
                    sockets = process.net_connections("tcp")
                    ports |= {s.laddr.port for s in sockets if s.status == psutil.CONN_LISTEN}
        return sorted(ports), seconds

    def interrupt(self, number: int) -> None:
        """Send the run a signal. A hooked one raises it itself, between two of our messages."""
        if self.is_hooked and self._options.timekeeper:
            self._signal = number
        elif self._running is not None and self._running.line is not None:
            self._running.line.send(op="signal", number=number)

    def stop(self) -> None:
        if self._running is not None and self._running.line is not None:
            self._running.line.send(op="stop")

    async def close(self) -> None:
        await self.cool_down()
        if self._keeper is not None:
            await self._keeper.close()
        if self._server is not None:
            self._server.close()
        self._stdout.close()
        self._stderr.close()

    async def _ready_keeper(self) -> _Parent:
        if self._keeper is None:
            command = [sys.executable, "-I", "-S", str(_INSIDE / "keeper.py"), str(self._control)]
            self._keeper = await self._spawn(command, None)
        if self._keeper.line is None or not self._keeper.messages.empty():
            await self._keeper.greeting()
        return self._keeper

    async def _spawn(self, command: Sequence[str], env: Mapping[str, str] | None) -> _Parent:
        if self._server is None:
            self._server = await asyncio.get_running_loop().create_unix_server(
                lambda: Line(self._on_message, self._on_close), str(self._control)
            )
        process = subprocess.Popen(
            command,
            cwd=self._cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout.writer,
            stderr=self._stderr.writer,
            start_new_session=True,
        )
        self._arriving = _Parent(process)
        return self._arriving

    def _flooded(self) -> None:
        if not self._exit.flooded:
            self._exit.flooded = True
            self.stop()

    def _parent_on(self, line: Line) -> _Parent | None:
        return next((p for p in (self._warm, self._keeper) if p and p.line is line), None)

    def _on_close(self, line: Line) -> None:
        if parent := self._parent_on(line):
            parent.messages.put_nowait(None)

    def _on_message(self, line: Line, message: Message) -> None:
        options, outcome, keeper = self._options, self._exit, self._options.timekeeper
        match message["op"]:
            case "parent" if self._arriving is not None:
                self._arriving.line = line
                self._arriving.messages.put_nowait(message)
                self._arriving = None
            case "warm" | "exit" if parent := self._parent_on(line):
                parent.messages.put_nowait(message)
            case "hello":
                outcome.reports_waits = True
                outcome.hooked |= message.get("runtime") != "node"
                line.send(
                    keep_time=keeper is not None,
                    skipped=keeper.skipped if keeper else 0.0,
                    shift=options.shift,
                    seed=options.seed,
                    learn=options.learn,
                    watch_tools=options.watch_tools,
                    watch_input=options.on_action is not None,
                )
            case "action":
                unwatched = {"id": None, "acts": True, "then": "return"}
                line.send(**options.on_action(message) if options.on_action else unwatched)
            case "idle" if keeper:
                quiet = keeper.is_quiet(message["ports"], message["timer"], message["child_seen"])
                line.send(quiet=quiet, signal=self._signal)
                self._signal = None
            case "skip" if keeper:
                line.send(skipped=keeper.skip(message["timer"]))
            case "refused":
                if message["address"] not in outcome.refused:
                    outcome.refused.append(message["address"])
                line.send()
            case "imports":
                outcome.imports = message["plan"]
                line.send()
            case "stdin":
                outcome.read_stdin = options.learn
                turn = message | {"about": "input", "printed": self._stdout.mark()}
                line.send(**options.on_action(turn) if options.on_action else {})
            case "wrote":
                outcome.wrote_outside.append(message["path"])
            case "stale":
                outcome.stale_variables.append(message["name"])


def _hooked_environment(env: Mapping[str, str], settings: Message) -> dict[str, str]:
    inherited = {name: text for name, text in env.items() if name != "SHAKEOUT_OWNER"}
    # `uv run` would point the user's virtual environment at our copy.
    unsynced = {"UV_NO_SYNC": "1"} if settings["moved"] else {}
    return (inherited | unsynced) | {
        "SHAKEOUT_LAUNCH": json.dumps(settings),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(_INSIDE), env.get("PYTHONPATH")))),
    }


def _guarded_environment(
    env: Mapping[str, str], settings: Message, workspace: Workspace, reach: Reach
) -> dict[str, str]:
    guards = {
        "private": f"{workspace.home}{os.sep}",
        "mirror": str(workspace.mirror),
        "originals": [str(folder) for folder in workspace.layout.originals],
        "ports": list(reach.own_ports),
        "hosts": dict(reach.hosts),
        "authority": reach.authority and str(reach.authority),
        "databases": dict(reach.databases),
        "allow": [*reach.allowed, *(("localhost", port) for port in reach.own_ports)],
    }
    defaults = {
        "PYTHONHASHSEED": "0",  # so that sets keep one order in every process
        "OPENBLAS_NUM_THREADS": "1",  # its pool starts at import, and a parent must have no threads
    }
    scripts = (json.dumps(str(_INSIDE / each), ensure_ascii=False) for each in _NODE_SCRIPTS)
    node_guard = " ".join(f"--require {each}" for each in scripts)
    return (defaults | _hooked_environment(env, settings | guards)) | {
        "NODE_OPTIONS": f"{node_guard} {env.get('NODE_OPTIONS', '')}".strip(),
        "TMPDIR": str(workspace.temp),
    }


def _only_passes_through(command: Sequence[str]) -> bool:
    return Path(command[0]).name == "uv" and command[1:2] == ["run"]


def _substituted(text: str, options: RunOptions) -> str:
    for old, new in options.substitute.items():
        text = text.replace(old, new)
    return text
