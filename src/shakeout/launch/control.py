"""Our end of the line to launched processes (the other is inside/_shakeout/channel.py)."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, cast

Message = dict[str, Any]


class Line(asyncio.Protocol):
    def __init__(
        self, on_message: Callable[["Line", Message], None], on_close: Callable[["Line"], None]
    ) -> None:
        self._on_message = on_message
        self._on_close = on_close
        self._buffer = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        *lines, self._buffer = (self._buffer + data).split(b"\n")
        for line in lines:
            self._on_message(self, json.loads(line))

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_close(self)

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def send(self, **message: object) -> None:
        if self.is_open:
            self._transport.write(json.dumps(message).encode() + b"\n")

    def close(self) -> None:
        self._transport.close()
