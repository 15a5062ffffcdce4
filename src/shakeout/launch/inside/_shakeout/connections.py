"""Leads to Shakeout, or refuses, every connection that the user has not allowed."""

import contextlib
import errno
import itertools
import os
import socket
import sys
import weakref
import zlib
from collections.abc import Callable
from typing import Any

from . import libpq
from .channel import Channel, Message
from .hooks import after_import, on_event

_LOOPBACK = {"localhost", "127.0.0.1", "::1", "0.0.0.0", "::", "", "::ffff:127.0.0.1"}
_SCHEMES = {"http": 80, "https": 443}
_INTERNET = (socket.AF_INET, socket.AF_INET6)


class ConnectionGuard:
    def __init__(self, settings: Message, channel: Channel) -> None:
        self._channel = channel
        self._allowed = {(_canonical(host), port) for host, port in settings["allow"]}
        self._shakeout_ports = set(settings["ports"])
        self._private_folder: str = settings["private"]
        self._diversion: Message = settings["diversion"]
        # A model may also answer at a diverted host, or through the proxy, whose port is second.
        self._model_ports = {*settings["ports"][:2], self._diversion["by_port"].get("443")}
        self._aliases: dict[str, str] = {}  # names, by the addresses that we made up for them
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
        socket.gethostbyname = self._with_aliases(socket.gethostbyname)
        after_import("uvloop", _use_the_standard_loop)
        libpq.install(self._check_host)

    def port_to_shakeout(self, descriptor: int) -> int | None:
        """The local port of this connection, if Shakeout is at its other end."""
        known = self._to_shakeout.get(descriptor)
        return known[1] if known and known[0] == _inode(descriptor) else None

    def after_read(self, descriptor: int) -> None:
        known = self._to_shakeout.get(descriptor) if self.on_model_reply else None
        if known and known[2] in self._model_ports and known[0] == _inode(descriptor):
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
            if connection.family in _INTERNET and connection.type == socket.SOCK_STREAM:
                address = self._diverted(connection, *address[:2]) or address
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
            if alias := self._alias_for(host, port):
                return resolve(alias, port, *args, **options)
            results = resolve(host, port, *args, **options)
            ports = [each for name, each in list(self._allowed) if name == _canonical(host)]
            self._allowed.update((_canonical(each[4][0]), p) for each in results for p in ports)
            return results

        return getaddrinfo

    def _with_aliases(self, resolve: Callable[[str], str]) -> Callable[..., str]:
        return lambda host: self._alias_for(host, None) or resolve(host)

    def _alias_for(self, host: Any, port: Any) -> str | None:
        """An address on loopback for a name that is diverted, so that it is never looked up."""
        name, number = _canonical(host), _SCHEMES.get(port) or _number(port)
        is_local = name in ("localhost", socket.gethostname().lower())
        # With no port given, it may be about to connect to the one that is allowed.
        is_allowed = not number and any(name == each for each, _ in list(self._allowed))
        if is_local or _is_literal(name) or is_allowed or not self._port_for(name, number):
            return None
        for attempt in itertools.count(zlib.crc32(name.encode(errors="replace"))):
            alias = f"127.83.{attempt >> 8 & 255}.{attempt % 254 + 1}"
            if self._aliases.setdefault(alias, name) == name:
                break
        return alias

    def _diverted(self, connection: socket.socket, host: Any, port: Any) -> tuple[str, int] | None:
        name = self._name_of(host)
        ours = self._port_for(name, port)
        if ours is None:
            return None
        self._channel.ask(op="diverted", address=_address(name, port))
        return "127.0.0.1" if connection.family == socket.AF_INET else "::ffff:127.0.0.1", ours

    def _port_for(self, name: str, port: int) -> int | None:
        by_host, by_port = self._diversion["by_host"], self._diversion["by_port"]
        declared = by_host.get(name) or by_host.get(_address(name, port))
        if not declared and self._is_allowed(name, port):
            return None
        ours: int | None = by_port.get(str(port), self._diversion["other"])
        return ours or declared

    def _name_of(self, host: Any) -> str:
        return self._aliases.get(_canonical(host)) or _canonical(host)

    def _is_allowed(self, host: str, port: int) -> bool:
        listed = (host, port) in self._allowed or (host, None) in self._allowed
        return listed or (host == "localhost" and self._listens_at(port))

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
        if not self._is_allowed(_canonical(name), port):
            self._refuse(self._aliases.get(_canonical(name), name), port)

    def _check_name(self, host: Any, port: object = None, *_: object) -> None:
        name = _canonical(host)
        known = {"localhost", socket.gethostname().lower(), *(h for h, _ in list(self._allowed))}
        if not _is_literal(name) and name not in known:
            self._refuse(name, port)

    def _note_listener(self, listener: socket.socket, _address: object) -> None:
        if isinstance(listener, socket.socket):
            self._listeners.add(listener)

    def _listens_at(self, place: object) -> bool:
        names = (each.getsockname() for each in list(self._listeners) if each.fileno() >= 0)
        return any(place == (name[1] if isinstance(name, tuple) else name) for name in names)

    def _refuse(self, host: object, port: object) -> None:
        name = host.decode() if isinstance(host, bytes) else str(host)
        address = _address(name, port)
        self._channel.ask(op="refused", address=address)
        message = f"Shakeout refused a connection to {address}, which is not under `allow`"
        raise ConnectionRefusedError(errno.ECONNREFUSED, message)


def _canonical(host: str | bytes | None) -> str:
    name = os.fsdecode(host or "")
    if name.startswith("/"):
        return name
    return "localhost" if name.lower() in _LOOPBACK else name.lower().rstrip(".")


def _is_literal(name: str) -> bool:
    return ":" in name or name.replace(".", "").isdigit()


def _number(port: object) -> int:
    text = os.fsdecode(port) if isinstance(port, bytes) else str(port)
    return int(text) if text.isdecimal() else 0


def _address(name: str, port: object) -> str:
    return name if not port else f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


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
