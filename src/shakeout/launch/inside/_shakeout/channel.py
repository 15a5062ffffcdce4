"""The line to Shakeout: one JSON object a line over a Unix socket."""

import _socket
import _thread
import json
import os
from typing import Any

from . import tripwire

Message = dict[str, Any]


class Channel:
    """Uses the bare C socket, which our own patches to `socket.socket` leave alone."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._socket: _socket.socket | None = None
        self._buffer = b""
        self._lock = _thread.RLock()
        os.register_at_fork(after_in_child=self._forget)

    def fileno(self) -> int:
        return self._connection().fileno()

    def tell(self, **message: object) -> None:
        tripwire.trip()
        with self._lock:
            self._connection().sendall(json.dumps(message).encode() + b"\n")

    def ask(self, **message: object) -> Message:
        tripwire.trip()
        with self._lock:
            self.tell(**message)
            return self.receive()

    def receive(self) -> Message:
        while not self.has_message():
            data = self._connection().recv(1 << 16)
            if not data:
                raise ConnectionError("Shakeout has gone")
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        message: Message = json.loads(line)
        return message

    def has_message(self) -> bool:
        return b"\n" in self._buffer

    def _connection(self) -> _socket.socket:
        if self._socket is None:
            self._socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
            self._socket.settimeout(None)
            self._socket.connect(self._path)
        return self._socket

    def _forget(self) -> None:
        if self._socket is not None:
            self._socket.close()
        self._socket, self._buffer, self._lock = None, b"", _thread.RLock()
