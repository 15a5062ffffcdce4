"""Tells Shakeout which of the user's lines is about to send it a request."""

import socket
from collections.abc import Callable
from typing import Any

from .actions import Actions
from .connections import ConnectionGuard
from .frames import Stack, is_loop_callback
from .hooks import after_import


class Senders:
    def __init__(self, actions: Actions, guard: ConnectionGuard) -> None:
        self._actions = actions
        self._guard = guard
        self._told: dict[int, Stack] = {}  # by local port

    def install(self) -> None:
        self._guard.on_connect.append(lambda port: self._told.pop(port, None))
        self._patch(socket.socket, "send", "sendall", "sendmsg")
        after_import("ssl", lambda ssl: self._patch(ssl.SSLSocket, "send", "write"))

    def _patch(self, kind: type, *names: str) -> None:
        for name in names:
            setattr(kind, name, self._announcing(getattr(kind, name)))

    def _announcing(self, send: Callable[..., Any]) -> Callable[..., Any]:
        def announced_send(connection: socket.socket, /, *args: Any, **options: Any) -> Any:
            if (port := self._guard.port_to_shakeout(connection.fileno())) is not None:
                self._announce(port)
            return send(connection, *args, **options)

        return announced_send

    def _announce(self, port: int) -> None:
        if port in self._told and is_loop_callback():
            return  # the rest of a long request, which a task began
        frames = self._actions.frames.here()
        if self._told.get(port) != frames:
            self._told[port] = frames
            self._actions.ask("sender", port=port, frames=frames)
