"""A child's output, read as it comes and never kept whole."""

import asyncio
import os
from collections.abc import Callable

KEPT_BYTES = 256 * 1024
FLOOD_BYTES = 100 * 1024 * 1024


class Output:
    """One pipe that every run of a launcher writes to in turn."""

    def __init__(self, on_flood: Callable[[], None]) -> None:
        self._reader, self.writer = os.pipe()
        self._on_flood = on_flood
        self._tail = bytearray()
        self._total = 0
        self._marked = 0  # the total at the last mark
        os.set_blocking(self._reader, False)
        asyncio.get_running_loop().add_reader(self._reader, self._read)

    def mark(self) -> str:
        """The end of what was written since the last mark or `take`, which still gets it too."""
        self._drain()
        length, self._marked = min(self._total - self._marked, KEPT_BYTES), self._total
        return self._tail[len(self._tail) - length :].decode(errors="replace")

    def take(self) -> tuple[str, int]:
        """The end of what was written since the last call, and how many bytes there were."""
        self._drain()
        taken = self._tail[-KEPT_BYTES:].decode(errors="replace"), self._total
        self._tail, self._total, self._marked = bytearray(), 0, 0
        return taken

    def begin_with(self, text: str) -> None:
        """Forget what was written so far, and count `text` as the first of what follows."""
        self.take()
        self._tail += text.encode()
        self._total = len(self._tail)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._reader)
        os.close(self._reader)
        os.close(self.writer)

    def _drain(self) -> None:
        while self._read() and self._total <= FLOOD_BYTES:
            pass

    def _read(self) -> bool:
        try:
            data = os.read(self._reader, 1 << 16)
        except BlockingIOError:
            return False
        self._total += len(data)
        self._tail += data
        if len(self._tail) > 2 * KEPT_BYTES:
            del self._tail[:-KEPT_BYTES]
        if self._total > FLOOD_BYTES:
            self._on_flood()
        return True
