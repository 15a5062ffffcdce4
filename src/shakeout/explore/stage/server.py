"""A loopback HTTP server that can end a response in any way, and knows when it owes nothing.

A web framework would hide both: faults need the raw transport, and skipping time needs to know
that no request is on its way in or out. h11 does the parsing and framing.
"""

import asyncio
import select
import socket
import ssl
import struct
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from http.client import responses
from typing import cast

import h11

from shakeout.explore.services.messages import MAX_BODY_BYTES
from shakeout.explore.services.messages import HttpRequest as HttpRequest
from shakeout.explore.services.messages import HttpResponse as HttpResponse
from shakeout.explore.services.messages import json_response as json_response

_TLS_HANDSHAKE = b"\x16"

Handler = Callable[[HttpRequest, "Connection"], Awaitable[None]]


class Line(asyncio.Protocol):
    """A client's connection, in any protocol."""

    def __init__(self, server: "Server") -> None:
        self._server = server
        self._client_gone = asyncio.Event()
        self._is_answering = False
        self.is_held = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self.client_port = (transport.get_extra_info("peername") or (None, 0))[1]
        self.is_tls = transport.get_extra_info("sslcontext") is not None
        self._server.connections.add(self)

    def eof_received(self) -> bool:
        self._client_gone.set()
        # A request that was sent whole still counts, and may be answered. TLS cannot half close.
        return self._is_answering and not self.is_tls

    def connection_lost(self, exc: Exception | None) -> None:
        self._client_gone.set()
        self._server.connections.discard(self)

    @property
    def is_gone(self) -> bool:
        return self._client_gone.is_set()

    @property
    def is_quiet(self) -> bool:
        under_way = self._has_request and not self.is_held
        if under_way or self._transport.is_closing() or self._transport.get_write_buffer_size():
            return False
        return not _any_readable([self._socket.fileno()])

    def reset(self) -> None:
        if not self._transport.is_closing():
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._transport.abort()

    async def hold(self) -> None:
        """Say nothing more until the client gives up."""
        self.is_held = True
        try:
            await self._client_gone.wait()
        finally:
            self.is_held = False

    @property
    def _has_request(self) -> bool:
        return self._is_answering


class Connection(Line):
    def __init__(self, server: "Server", *, is_diverted: bool = False) -> None:
        super().__init__(server)
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)
        self._request: HttpRequest | None = None
        self._body = bytearray()
        self._is_stranger = is_diverted  # it was meant for another host, and has made no request
        self._is_new = is_diverted
        self.tunnel_to: tuple[str, int] | None = None  # where a proxy's client connected to

    def data_received(self, data: bytes) -> None:
        other, self._is_new = self._is_new and self._server.by_first_byte.get(data[:1]), False
        if other:
            self._server.connections.discard(self)
            self._transport.set_protocol(line := other())
            line.connection_made(self._transport)
            return line.data_received(data)
        self._http.receive_data(data)
        return self._read_requests()

    def connection_lost(self, exc: Exception | None) -> None:
        self._server.has_had_strangers |= self._is_stranger
        super().connection_lost(exc)

    @property
    def _has_request(self) -> bool:
        return self._request is not None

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

    async def accept_tunnel(self, address: tuple[str, int], tls: ssl.SSLContext | None) -> None:
        """Answer a CONNECT, and then be that host."""
        self._transport.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self._http, self.tunnel_to = h11.Connection(h11.SERVER, 1 << 20), address
        self._is_stranger = True
        if tls is not None:
            loop, self.is_tls = asyncio.get_running_loop(), True
            try:
                secured = await loop.start_tls(self._transport, self, tls, server_side=True)
                self._transport = cast(asyncio.Transport, secured)
            except OSError:
                self._transport.abort()
                self.connection_lost(None)

    def _read_requests(self) -> None:
        while not self._is_answering and not self._transport.is_closing():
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
                self._is_answering, self._is_stranger = True, False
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
            self._is_answering, self._request = False, None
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
        self.connections: set[Line] = set()
        self.by_first_byte: dict[
            bytes, Callable[[], asyncio.Protocol]
        ] = {}  # protocols besides HTTP
        self.has_had_strangers = False  # diverted connections that said nothing we understand
        self._doors: list[socket.socket] = []
        self._silent: dict[socket.socket, int] = {}  # come in by a door, with the client's port
        self._tasks: set[asyncio.Future[object]] = set()
        self._listeners: list[asyncio.Server] = []
        self._failure: BaseException | None = None

    async def listen(
        self,
        protocol: Callable[[], asyncio.BaseProtocol] | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> int:
        listener = await asyncio.get_running_loop().create_server(
            protocol or (lambda: Connection(self)), "127.0.0.1", 0, backlog=1024, ssl=tls
        )
        self._listeners.append(listener)
        return int(listener.sockets[0].getsockname()[1])

    def listen_for_any(self, tls: Callable[[], ssl.SSLContext]) -> int:
        """A port for clients with and without TLS, who are told apart by their first byte."""
        loop = asyncio.get_running_loop()
        door = socket.create_server(("127.0.0.1", 0), backlog=1024)
        door.setblocking(False)

        def let_in() -> None:
            with suppress(OSError):
                client, address = door.accept()
                self._silent[client] = address[1]
                loop.add_reader(client.fileno(), on_first_byte, client)

        def on_first_byte(client: socket.socket) -> None:
            self._stop_watching(client)
            self.spawn(self._take_over(client, tls))

        loop.add_reader(door.fileno(), let_in)
        self._doors.append(door)
        return int(door.getsockname()[1])

    def spawn(self, work: Awaitable[object]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)

    def is_quiet(self, client_ports: Sequence[int]) -> bool:
        """Whether nothing is under way, on these connections or any other, but held replies."""
        known = {each.client_port for each in self.connections} | {*self._silent.values()}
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
        while self._tasks or (self._has_visitors() and loop.time() < patience):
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
        while self._doors:
            asyncio.get_running_loop().remove_reader(self._doors[-1].fileno())
            self._doors.pop().close()
        self._hang_up()
        for task in self._tasks:
            task.cancel()

    async def _take_over(self, client: socket.socket, tls: Callable[[], ssl.SSLContext]) -> None:
        try:
            is_tls = client.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: Connection(self, is_diverted=True), client, ssl=tls() if is_tls else None
            )
        except OSError:
            self.has_had_strangers = True
            client.close()

    def _stop_watching(self, client: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(client.fileno())
        del self._silent[client]

    def _hang_up(self) -> None:
        for connection in list(self.connections):
            connection.reset()
        for client in list(self._silent):
            self._stop_watching(client)
            client.close()

    def _has_visitors(self) -> bool:
        return bool(self.connections or self._silent) or self._has_callers()

    def _has_callers(self) -> bool:
        sockets = (*(each.sockets[0] for each in self._listeners), *self._doors, *self._silent)
        return _any_readable(each.fileno() for each in sockets)

    def _finished(self, task: asyncio.Future[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            self._failure = self._failure or task.exception()


def _any_readable(descriptors: Iterable[int]) -> bool:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))
