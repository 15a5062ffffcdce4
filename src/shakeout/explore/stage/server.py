"""A loopback HTTP server that can end a response in any way, and knows when it owes nothing.

A web framework would hide both: faults need the raw transport, and skipping time needs to know
that no request is on its way in or out. h11 does the parsing and framing.
"""

import asyncio
import json
import select
import socket
import ssl
import struct
import zlib
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import responses
from typing import cast

import h11

MAX_BODY_BYTES = 64 * 1024 * 1024


@dataclass
class HttpRequest:
    method: str
    target: str
    headers: dict[str, str]  # names in lower case
    port: int  # ours
    body: bytes = b""

    def decoded_body(self) -> bytes:
        if self.headers.get("content-encoding") in ("gzip", "deflate"):
            with suppress(zlib.error):
                return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(self.body, MAX_BODY_BYTES)
        return self.body


@dataclass
class HttpResponse:
    status: int
    body: bytes
    headers: list[tuple[str, str]] = field(
        default_factory=lambda: [("content-type", "application/json")]
    )
    chunked: bool = False


def json_response(status: int, body: object) -> HttpResponse:
    return HttpResponse(status, json.dumps(body).encode())


Handler = Callable[[HttpRequest, "Connection"], Awaitable[None]]


class Connection(asyncio.Protocol):
    def __init__(self, server: "Server") -> None:
        self._server = server
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)
        self._request: HttpRequest | None = None
        self._body = bytearray()
        self._working = False
        self._client_gone = asyncio.Event()
        self.is_held = False
        self.tunnel_to: str | None = None  # the host that a proxy's client connected to
        self._is_tls = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self.client_port = (transport.get_extra_info("peername") or (None, 0))[1]
        self._is_tls = transport.get_extra_info("sslcontext") is not None
        self._server.connections.add(self)

    def data_received(self, data: bytes) -> None:
        self._http.receive_data(data)
        self._read_requests()

    def eof_received(self) -> bool:
        self._client_gone.set()
        # A request that was sent whole still counts, and may be answered. TLS cannot half close.
        return self._working and not self._is_tls

    def connection_lost(self, exc: Exception | None) -> None:
        self._client_gone.set()
        self._server.connections.discard(self)

    @property
    def is_gone(self) -> bool:
        return self._client_gone.is_set()

    @property
    def is_quiet(self) -> bool:
        under_way = self._request is not None and not self.is_held
        if under_way or self._transport.is_closing() or self._transport.get_write_buffer_size():
            return False
        return not _any_readable([self._socket.fileno()])

    def send(self, response: HttpResponse, *, finish: bool = True) -> None:
        """Unless `finish`, a chunked body lacks its end and any other its second half."""
        if self._transport.is_closing() or self._request is None:
            return
        body, headers = response.body, response.headers
        if response.status in (204, 304):
            body = b""
        elif not response.chunked:
            headers = [*headers, ("content-length", str(len(body)))]
            body = body if finish else body[: len(body) // 2]
        encoded = [
            (name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers
        ]
        reason = responses.get(response.status, "")
        events: list[h11.Event] = [
            h11.Response(status_code=response.status, reason=reason, headers=encoded)
        ]
        if body and self._request.method != "HEAD":
            events.append(h11.Data(data=body))
        if finish:
            events.append(h11.EndOfMessage())
        self._transport.write(b"".join(self._http.send(event) or b"" for event in events))

    def reset(self) -> None:
        if not self._transport.is_closing():
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._transport.abort()

    async def accept_tunnel(self, host: str, tls: ssl.SSLContext | None) -> None:
        """Answer a CONNECT, and then be that host."""
        self._transport.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self._http, self.tunnel_to = h11.Connection(h11.SERVER, 1 << 20), host
        if tls is not None:
            loop, self._is_tls = asyncio.get_running_loop(), True
            try:
                secured = await loop.start_tls(self._transport, self, tls, server_side=True)
                self._transport = cast(asyncio.Transport, secured)
            except OSError:
                self._transport.abort()
                self.connection_lost(None)

    async def hold(self) -> None:
        """Say nothing more until the client gives up."""
        self.is_held = True
        try:
            await self._client_gone.wait()
        finally:
            self.is_held = False

    def _read_requests(self) -> None:
        while not self._working and not self._transport.is_closing():
            try:
                event = self._http.next_event()
            except h11.RemoteProtocolError:
                return self._transport.close()
            if isinstance(event, h11.Request):
                self._begin(event)
            elif isinstance(event, h11.Data):
                self._body += event.data
                if len(self._body) > MAX_BODY_BYTES:
                    self.send(HttpResponse(413, b'{"error": "the request is too large"}'))
                    self._transport.close()
            elif isinstance(event, h11.EndOfMessage):
                assert self._request is not None
                self._request.body, self._body = bytes(self._body), bytearray()
                self._working = True
                self._server.spawn(self._serve(self._request))
            else:
                break
        return None

    def _begin(self, event: h11.Request) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
        port = self._transport.get_extra_info("sockname")[1]
        self._request = HttpRequest(event.method.decode(), event.target.decode(), headers, port)
        if self._http.they_are_waiting_for_100_continue:
            go_on = h11.InformationalResponse(status_code=100, headers=[])
            self._transport.write(self._http.send(go_on) or b"")

    async def _serve(self, request: HttpRequest) -> None:
        try:
            await self._server.handler(request, self)
        finally:
            self._working, self._request = False, None
            reusable = self._http.our_state is h11.DONE and self._http.their_state is h11.DONE
            if self._http.our_state is h11.IDLE:  # a tunnel has just begun
                self._read_requests()
            elif reusable and not self._client_gone.is_set():
                self._http.start_next_cycle()
                self._read_requests()
            else:
                self._transport.close()


class Server:
    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.connections: set[Connection] = set()
        self._tasks: set[asyncio.Future[None]] = set()
        self._listeners: list[asyncio.Server] = []
        self._failure: BaseException | None = None

    async def listen(self, tls: ssl.SSLContext | None = None) -> int:
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(
            lambda: Connection(self), "127.0.0.1", 0, backlog=1024, ssl=tls
        )
        self._listeners.append(listener)
        return int(listener.sockets[0].getsockname()[1])

    def spawn(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def is_quiet(self, client_ports: Sequence[int]) -> bool:
        """Whether nothing is under way, on these connections or any other, but held replies."""
        known = {each.client_port for each in self.connections}
        held = sum(each.is_held for each in self.connections)
        return (
            known.issuperset(client_ports)
            and len(self._tasks) == held
            and all(each.is_quiet for each in self.connections)
            and not self._has_callers()
        )

    async def drain(self) -> None:
        """Finish with what a process that has ended left on the wire. Raises a handler's error."""
        loop = asyncio.get_running_loop()
        patience, spins = loop.time() + 2, 0
        await asyncio.sleep(0)
        while self._tasks or ((self.connections or self._has_callers()) and loop.time() < patience):
            spins += 1
            await asyncio.sleep(0 if spins < 20 else 0.002)
            if loop.time() >= patience:
                self._hang_up()
        self._hang_up()
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def close(self) -> None:
        for listener in self._listeners:
            listener.close()
        self._hang_up()
        for task in self._tasks:
            task.cancel()

    def _hang_up(self) -> None:
        for connection in list(self.connections):
            connection.reset()

    def _has_callers(self) -> bool:
        return _any_readable(each.sockets[0].fileno() for each in self._listeners)

    def _finished(self, task: asyncio.Future[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._failure = self._failure or task.exception()


def _any_readable(descriptors: Iterable[int]) -> bool:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))
