"""A loopback provider whose answers a test writes, for driving real model clients."""

import itertools
import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from shakeout.wire.conversation import Call, Rejection, Reply
from shakeout.wire.provider import Provider

_ids = itertools.count(1)


def says(text):
    return Reply(f"r{next(_ids)}", text)


def calls(tool, arguments):
    """`arguments` is sent as JSON, unless it is text already."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return Reply(f"r{next(_ids)}", calls=(Call(f"call_{next(_ids)}", tool, text),))


@dataclass
class Refusal:
    status: int
    retry_after: int | None = None
    trouble: str | None = None


@dataclass
class Cut:
    """A stream that ends cleanly after this reply's last delta, with no terminal event."""

    reply: Reply


@dataclass
class ScriptedModel:
    url: str
    requests: list = field(default_factory=list)

    @property
    def env(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "unused",
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "unused",
        }


@contextmanager
def scripted_model(answer, rewrite=lambda body: body):
    """`answer(request)` returns a Reply, a Refusal or a Cut. Every dialect is served."""
    provider = Provider()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            dialect = provider.dialect_for("POST", self.path.partition("?")[0])
            data = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                request = dialect.parse(data, self.path)
            except Rejection as rejection:
                error = dialect.error(rejection.status, str(rejection), rejection.code)
                return self.send(rejection.status, error)
            model.requests.append(request)
            given = answer(request)
            if isinstance(given, Refusal):
                error = dialect.failure(given.status, "refused", given.retry_after, given.trouble)
                return self.send(given.status, *error)
            if isinstance(given, Cut):
                return self.send(200, dialect.stream(request, given.reply, finished=False))
            dialect.remember(request, given, finished=True)
            render = dialect.stream if request.stream else dialect.whole
            return self.send(200, rewrite(render(request, given)))

        def send(self, status, body, headers=()):
            kind = "text/event-stream" if isinstance(body, bytes) else "application/json"
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in (("Content-Type", kind), ("Content-Length", len(data)), *headers):
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def handle(self):
            with suppress(ConnectionError):  # a client may give up, as tests of timeouts do
                super().handle()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        model = ScriptedModel(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield model
        finally:
            server.shutdown()
