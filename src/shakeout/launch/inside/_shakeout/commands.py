"""Puts faults around the subprocesses that tools start.

A faulted command runs inside a line of shell that spoils its outcome. So the caller gets a real
process, with real pipes, signals and an exit code, through whichever API it uses.
"""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .actions import Actions
from .channel import Message
from .hooks import on_event

_SHELL = "/bin/sh"
_INTERPRETERS = re.compile(r"python|node|ruby|perl|php|deno|bun|(ba|z|da)?sh")
_HAVE_SUBCOMMANDS = re.compile(
    r"git|gh|hg|svn|docker|podman|kubectl|helm|terraform|npm|npx|pnpm|yarn|pip|uv|cargo|go|make"
    r"|aws|gcloud|az|systemctl"
)
# They run programs to learn about the machine, once, and on nobody's behalf.
_CURIOUS = ("platform", "ctypes.util", "uuid", "distro.distro", "webbrowser", "cpuinfo.cpuinfo")
_ACT = '"$@" >/dev/null 2>&1; '
_FAIL = 'printf "%s\\n" "$0" >&2; exit 1'


class Commands:
    def __init__(self, actions: Actions, mark_internal: Callable[[int], None], folder: str) -> None:
        self._actions = actions
        self._mark_internal = mark_internal
        self._folder = folder
        self._orders: dict[int, Message] = {}  # by process id
        actions.keeper.children_are_stuck = self._are_stuck
        on_event("os.kill os.killpg", self._note_signal)

    def patch_popen(self, subprocess: Any) -> None:
        real = subprocess.Popen._execute_child
        shell_at = real.__code__.co_varnames.index("shell") - 3

        @functools.wraps(real)
        def execute(process: Any, args: Any, executable: Any, *rest: Any) -> None:
            args = [args] if isinstance(args, (str, bytes, os.PathLike)) else list(args)
            words = [*((_SHELL, "-c") if rest[shell_at] else ()), *map(os.fsdecode, args)]
            order = self._begin(words)
            if order is None:
                real(process, args, executable, *rest)
                return
            if spoilt := self._spoilt(order, [os.fsdecode(executable or words[0]), *words[1:]]):
                args, executable = spoilt, None
                rest = (*rest[:shell_at], False, *rest[shell_at + 1 :])
            try:
                real(process, args, executable, *rest)
            except BaseException:
                self._actions.end(order, ok=False)
                raise
            self._orders[process.pid] = order
            if order["then"] == "hang":
                for pipe in filter(None, (process.stdout, process.stderr)):
                    self._mark_internal(pipe.fileno())
                self._actions.end(order, ok=True)

        subprocess.Popen._execute_child = execute

    def system(self, real: Callable[[Any], int], command: Any) -> int:
        words = [_SHELL, "-c", os.fsdecode(command)]
        order = self._begin(words)
        if order is None:
            return real(command)
        if order["then"] != "hang" and (spoilt := self._spoilt(order, words)):
            command = __import__("shlex").join(spoilt)
        status = real(command)
        self._end(order, status)
        if order["then"] == "hang":
            self._actions.wait_for_ever(order)
        return status

    def hangs(self, pid: int) -> bool:
        return pid in self._orders and self._orders[pid]["then"] == "hang"

    def note_exit(self, pid: int, status: int) -> None:
        order = self._orders.pop(pid, None)
        # A finaliser may run in the middle of another question to Shakeout.
        if order is None or is_called_by(lambda frame: frame.f_code.co_name == "__del__"):
            return
        if order["then"] == "hang":
            self._actions.ask("gave-up", id=order["id"])
        else:
            self._end(order, status)

    def _begin(self, words: list[str]) -> Message | None:
        if not words or not self._actions.keeper.active or is_called_by(_is_no_tool):
            return None
        arguments = {"arguments": words[2] if words[1:2] == ["-c"] else " ".join(words[1:])}
        frames = self._actions.frames.here()
        order = self._actions.begin("process", name_of(words), arguments, frames)
        if order["then"] == "wait" and not order["acts"]:
            self._end(order, 1)
        return None if order["id"] is None else order

    def _end(self, order: Message, status: int) -> None:
        is_spoilt = order["then"] in ("raise", "replace", "hang")
        ok = order["acts"] and (is_spoilt or status == 0)
        self._actions.end(order, ok=ok, has_exited=True)
        if order["then"] == "wait":
            self._actions.wait_for_ever(order)

    def _spoilt(self, order: Message, words: list[str]) -> list[str] | None:
        act = _ACT if order["acts"] else ""
        if order["then"] == "raise":
            return [_SHELL, "-c", act + _FAIL, order["message"], *words]
        if order["then"] == "replace":
            return [_SHELL, "-c", act + 'printf "%s\\n" "$0"', order["value"], *words]
        if order["then"] == "hang":
            return [_SHELL, "-c", act + ': >"$0"; exec sleep 86400', self._mark(order), *words]
        return None

    def _mark(self, order: Message) -> str:
        """The file by which a command that never ends tells that its work is done."""
        return os.path.join(self._folder, "tmp", f"shakeout-stuck-{order['id']}")

    def _note_signal(self, pid: int, number: int) -> None:
        """A process takes a moment to die, and a wait for that is no hang."""
        if number and self.hangs(abs(pid)):
            self._orders[abs(pid)]["is_dying"] = True
            self._actions.keeper.saw_child()

    def _are_stuck(self) -> bool:
        orders = list(self._orders.values())
        return bool(orders) and all(
            each["then"] == "hang" and "is_dying" not in each and os.path.exists(self._mark(each))
            for each in orders
        )


def name_of(words: list[str]) -> str:
    """The program, with its script or subcommand. Saved findings hold these names."""
    while words and re.match(r"\w+=|(env|exec|sudo|nice)$", words[0]):
        words = words[1:]
    program = re.sub(r"(?<=[a-z]{4})[\d.]+$", "", os.path.basename(words[0])) if words else "sh"
    if program.endswith("sh") and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
        with contextlib.suppress(ValueError):
            line = re.sub(r"^\s*cd\s+\S+\s*(&&|;)", "", words[2])
            return name_of([each.strip(";()") for each in __import__("shlex").split(line)])
    after = zip(words[1:], words, strict=False)
    operand = next((w for w, before in after if w[:1] != "-" and before not in ("-c", "-C")), "")
    if _INTERPRETERS.fullmatch(program) and re.fullmatch(r"[\w./-]+", operand):
        return f"{program} {os.path.basename(operand)}"
    is_subcommand = _HAVE_SUBCOMMANDS.fullmatch(program) and re.fullmatch(r"[a-z][\w-]*", operand)
    return f"{program} {operand}" if is_subcommand else program


def is_mcp_sdk(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("mcp.")


def _is_no_tool(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") in _CURIOUS or is_mcp_sdk(frame)


def is_called_by(is_it: Callable[[FrameType], bool]) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame is not None and not is_it(frame):
        frame = frame.f_back
    return frame is not None
