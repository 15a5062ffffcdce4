"""Reports each read of standard input: in a chat loop, that is where one turn ends."""

import contextlib
import io
import sys
from typing import Any

from .channel import Channel
from .frames import Frames


def install(channel: Channel, frames: Frames) -> None:
    def report() -> None:
        for output in (sys.stdout, sys.__stdout__):
            with contextlib.suppress(Exception):  # closed, or replaced by anything at all
                output.flush()  # type: ignore[union-attr]
        channel.ask(op="stdin", frames=frames.here())

    # `input()` and iteration both come down to `readline`.
    class WatchedInput(io.TextIOWrapper):
        mode = "r"

        def read(self, *args: Any) -> str:
            report()
            return super().read(*args)

        def readline(self, *args: Any) -> str:  # type: ignore[override]
            report()
            return super().readline(*args)

        def readlines(self, hint: int | None = -1, /) -> list[str]:  # type: ignore[override]
            if hint is not None and hint > 0:
                return super().readlines(hint)
            return io.StringIO(self.read()).readlines()  # one read, and not a turn for each line

    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin = WatchedInput(sys.stdin.buffer, sys.stdin.encoding, sys.stdin.errors, "\n")
