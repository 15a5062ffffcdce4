"""Reports each read of standard input: in a chat loop, that is where one turn ends."""

import contextlib
import functools
import io
import sys
from typing import Any

from .channel import Channel, Message
from .frames import Frames


@functools.cache  # a shared set-up has done it before its runs would
def install(channel: Channel, frames: Frames) -> None:
    def report(whole: bool = False) -> Message:
        for output in (sys.stdout, sys.__stdout__):
            with contextlib.suppress(Exception):  # closed, or replaced by anything at all
                output.flush()  # type: ignore[union-attr]
        return channel.ask(op="stdin", frames=frames.here(), whole=whole)

    # `input()` and iteration both come down to `readline`.
    class WatchedInput(io.TextIOWrapper):
        mode = "r"

        def read(self, *args: Any) -> str:
            report(whole=True)
            return super().read(*args)

        def readline(self, *args: Any) -> str:  # type: ignore[override]
            # Shakeout may play the user, and then gives each line itself.
            line: str | None = report().get("line")
            return super().readline(*args) if line is None else line

        def readlines(self, hint: int | None = -1, /) -> list[str]:  # type: ignore[override]
            if hint is not None and hint > 0:
                return super().readlines(hint)
            return io.StringIO(self.read()).readlines()  # one read, and not a turn for each line

    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin = WatchedInput(sys.stdin.buffer, sys.stdin.encoding, sys.stdin.errors, "\n")
