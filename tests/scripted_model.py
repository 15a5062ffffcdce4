"""A loopback provider whose answers a test writes, for driving real model clients."""

import itertools
import json
from contextlib import contextmanager
from dataclasses import dataclass, field

from shakeout.model_server import Response, rendered, serve_model
from shakeout.wire.conversation import Call, Reply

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

    def respond(dialect, request):
        model.requests.append(request)
        given = answer(request)
        if isinstance(given, Refusal):
            error = dialect.failure(given.status, "refused", given.retry_after, given.trouble)
            return Response(given.status, *error)
        if isinstance(given, Cut):
            return Response(200, dialect.stream(request, given.reply, finished=False))
        return Response(200, rewrite(rendered(dialect, request, given).body))

    with serve_model(respond) as url:
        model = ScriptedModel(url)
        yield model
