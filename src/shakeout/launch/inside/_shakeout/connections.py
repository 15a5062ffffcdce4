"""Refuses connections to anything but Shakeout and the addresses that the user allowed."""

import contextlib
import errno
import os
import socket
import sys
import weakref
from collections.abc import Callable
from typing import Any

from . import libpq
from .channel import Channel, Message
from .hooks import after_import, on_event

_LOOPBACK = {"localhost", "127.0.0.1", "::1", "0.0.0.0", "::", "", "::ffff:127.0.0.1"}
_INTERNET = (socket.AF_INET, socket.AF_INET6)


class ConnectionGuard:
    def __init__(self, settings: Message, channel: Channel) -> None:
        self._channel = channel
        self._allowed = {(_canonical(host), port) for host, port in settings["allow"]}
        self._shakeout_ports = set(settings["ports"])
        self._private_folder: str = settings["private"]
        self._model_port: int | None = next(iter(settings["ports"]), None)
        self._stubbed_hosts: dict[str, list[int]] = settings["hosts"]
        # By descriptor, with the inode that tells whether the number still means the same thing.
        self._to_shakeout: dict[int, tuple[int | None, int, int]] = {}  # and both ports
        self._internal: dict[int, int | None] = {}
        self.on_connect: list[Callable[[int], object]] = []  # to Shakeout, from this local port
        self.on_model_reply: list[Callable[[], None]] = []
        self._listeners: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def install(self) -> None:
        on_event("socket.connect socket.sendto socket.sendmsg", self._check)
        on_event("socket.gethostbyname", self._check_name)
        on_event("socket.getaddrinfo", self._check_name)
        on_event("socket.bind", self._note_listener)
        for name in ("connect", "connect_ex"):
            setattr(socket.socket, name, self._watching(getattr(socket.socket, name)))
        socket.getaddrinfo = self._allowing_results(socket.getaddrinfo)
        after_import("uvloop", _use_the_standard_loop)
        libpq.install(self._check_host)

    def port_to_shakeout(self, descriptor: int) -> int | None:
        """The local port of this connection, if Shakeout is at its other end."""
        known = self._to_shakeout.get(descriptor)
        return known[1] if known and known[0] == _inode(descriptor) else None

    def after_read(self, descriptor: int) -> None:
        known = self._to_shakeout.get(descriptor) if self.on_model_reply else None
        if known and known[2] == self._model_port and known[0] == _inode(descriptor):
            for listener in self.on_model_reply:
                listener()

    def mark_internal(self, descriptor: int) -> None:
        """Nothing arrives on this descriptor unless the timekeeper or Shakeout knows of it."""
        self._internal[descriptor] = _inode(descriptor)

    def is_internal(self, descriptor: int) -> bool:
        if descriptor in self._internal and self._internal[descriptor] == _inode(descriptor):
            return True
        return any(each.fileno() == descriptor and _is_listening(each) for each in self._listeners)

    def _watching(self, connect: Callable[..., Any]) -> Callable[..., Any]:
        def checked_connect(connection: socket.socket, address: Any, /) -> Any:
            # The audit event comes only after a name has been sent to the resolver.
            if connection.family in _INTERNET:
                address = self._redirected(*address[:2]) or address
            self._check(connection, address)
            try:
                return connect(connection, address)
            finally:
                if connection.family in _INTERNET and address[1] in self._shakeout_ports:
                    descriptor, port = connection.fileno(), connection.getsockname()[1]
                    self._to_shakeout[descriptor] = (_inode(descriptor), port, address[1])
                    for listener in self.on_connect:
                        listener(port)
                    # A request that the kernel held back would be overtaken by its own timeout.
                    with contextlib.suppress(OSError):
                        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        return checked_connect

    def _allowing_results(self, resolve: Callable[..., Any]) -> Callable[..., Any]:
        def getaddrinfo(host: Any, port: Any, *args: Any, **options: Any) -> Any:
            if stub := self._redirected(host, port):
                return resolve(*stub, *args, **options)
            results = resolve(host, port, *args, **options)
            ports = [each for name, each in list(self._allowed) if name == _canonical(host)]
            self._allowed.update((_canonical(each[4][0]), p) for each in results for p in ports)
            return results

        return getaddrinfo

    def _redirected(self, host: Any, port: Any) -> tuple[str, int] | None:
        """Where a stubbed host is served, for clients that ignore the proxy variables."""
        ports = self._stubbed_hosts.get(_canonical(host))
        return ("127.0.0.1", ports[port not in (80, "80", "http")]) if ports else None

    def _check(self, connection: socket.socket, address: Any) -> None:
        if address is None:
            return
        if connection.family in _INTERNET:
            self._check_host(*address[:2])
        elif connection.family == socket.AF_UNIX:
            path = os.fsdecode(address)
            private = os.path.abspath(path).startswith(self._private_folder)
            if not private and (path, None) not in self._allowed and not self._listens_at(path):
                self._refuse(path, None)

    def _check_host(self, name: str, port: int) -> None:
        host = _canonical(name)
        allowed = (host, port) in self._allowed or (host, None) in self._allowed
        if not allowed and not (host == "localhost" and self._listens_at(port)):
            self._refuse(name, port)

    def _check_name(self, host: Any, port: object = None, *_: object) -> None:
        name = _canonical(host)
        is_literal = ":" in name or name.replace(".", "").isdigit()
        known = {"localhost", socket.gethostname().lower(), *(h for h, _ in list(self._allowed))}
        if not is_literal and name not in known:
            self._refuse(name, port)

    def _note_listener(self, listener: socket.socket, _address: object) -> None:
        if isinstance(listener, socket.socket):
            self._listeners.add(listener)

    def _listens_at(self, place: object) -> bool:
        names = (each.getsockname() for each in list(self._listeners) if each.fileno() >= 0)
        return any(place == (name[1] if isinstance(name, tuple) else name) for name in names)

    def _refuse(self, host: object, port: object) -> None:
        name = host.decode() if isinstance(host, bytes) else str(host)
        address = name if not port else f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
        self._channel.ask(op="refused", address=address)
        message = f"Shakeout refused a connection to {address}, which is not under `allow`"
        raise ConnectionRefusedError(errno.ECONNREFUSED, message)


def _canonical(host: str | bytes | None) -> str:
    name = os.fsdecode(host or "")
    if name.startswith("/"):
        return name
    return "localhost" if name.lower() in _LOOPBACK else name.lower().rstrip(".")


def _inode(descriptor: int) -> int | None:
    try:
        return os.fstat(descriptor).st_ino
    except OSError:
        return None


def _is_listening(candidate: socket.socket) -> bool:
    try:
        return bool(candidate.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    except OSError:
        return False


def _use_the_standard_loop(uvloop: Any) -> None:
    """uvloop connects and waits in C, out of sight of both the guard and the timekeeper."""
    uvloop.Loop = sys.modules["asyncio"].SelectorEventLoop
