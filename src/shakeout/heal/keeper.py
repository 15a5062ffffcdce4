"""The gateway's process starts the healer's, and starts it again whenever it dies."""

import asyncio
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from shakeout.heal.state import CONTROL_URL

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0


async def keep_healer(
    command: Sequence[str], at_first: Sequence[str], folder: Path, tell: Callable[[str], None]
) -> int:
    """Returns only if the healer fails before it is first ready, with its exit code."""
    pause, ever_ready, left_behind = _FIRST_PAUSE, False, _stamp(folder)
    while True:
        began = asyncio.get_running_loop().time()
        # It holds the other end of this pipe, to learn of our death however that comes.
        healer = await asyncio.create_subprocess_exec(
            *command, *(() if ever_ready else at_first), stdin=asyncio.subprocess.PIPE
        )
        try:
            while healer.returncode is None and not ever_ready:
                await asyncio.sleep(0.02)
                ever_ready = _stamp(folder) not in (None, left_behind)
            code = await healer.wait()
        finally:
            with suppress(ProcessLookupError):
                healer.terminate()
            await healer.wait()
        if not ever_ready:
            return code
        lasted = asyncio.get_running_loop().time() - began
        pause = _FIRST_PAUSE if lasted > _LONGEST_PAUSE else min(2 * pause, _LONGEST_PAUSE)
        await asyncio.sleep(pause)
        with suppress(OSError):
            tell(f"The healer ended with code {code}. Traffic still flows; starting it again.")


def _stamp(folder: Path) -> int | None:
    """When a healer last said where it listens."""
    try:
        return (folder / CONTROL_URL).stat().st_mtime_ns
    except OSError:
        return None


async def keeper_gone() -> None:
    """Waits, in the healer's process, for the gateway's to end."""
    loop, gone = asyncio.get_running_loop(), asyncio.Event()
    pipe = os.dup(sys.stdin.fileno())
    loop.add_reader(pipe, gone.set)
    try:
        await gone.wait()
    finally:
        loop.remove_reader(pipe)
