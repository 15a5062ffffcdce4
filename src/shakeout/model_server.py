"""A model provider on loopback, in every dialect, whose answers come from a function."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from shakeout.wire.conversation import Rejection, Reply, Request
from shakeout.wire.dialect import Dialect
from shakeout.wire.provider import Provider


class Response(NamedTuple):
    status: int
    body: object  # a stream's bytes, or else JSON
    headers: Iterable[tuple[str, object]] = ()


def rendered(dialect: Dialect, request: Request, reply: Reply) -> Response:
    dialect.remember(request, reply, finished=True)
    render = dialect.stream if request.stream else dialect.whole
    return Response(200, render(request, reply))


@contextmanager
def serve_model(respond: Callable[[Dialect, Request], Response]) -> Iterator[str]:
    """Yields its URL. A request that the real provider would reject never reaches `respond`."""
    provider = Provider()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            dialect = provider.dialect_for("POST", self.path.partition("?")[0])
            if dialect is None:
                return self.send_error(404)
            data = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                request = dialect.parse(data, self.path)
            except Rejection as rejection:
                error = dialect.error(rejection.status, str(rejection), rejection.code)
                return self._send(Response(rejection.status, error))
            return self._send(respond(dialect, request))

        def _send(self, response: Response) -> None:
            status, body, headers = response
            kind = "text/event-stream" if isinstance(body, bytes) else "application/json"
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (("Content-Type", kind), ("Content-Length", len(data)), *headers):
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def handle(self) -> None:
            with suppress(ConnectionError):  # a client may time out, or be killed
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    over = threading.Event()

    def serve() -> None:  # `serve_forever` only polls for its end, which each user would wait for
        while not over.is_set():
            server.handle_request()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        (thread := threading.Thread(target=serve, daemon=True)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            over.set()
            socket.create_connection(("127.0.0.1", server.server_port)).close()
            thread.join()
