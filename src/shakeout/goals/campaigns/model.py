"""A model on loopback that makes the given tool calls in turn, so that an agent needs no key."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from shakeout.model_server import Response, rendered, serve_model
from shakeout.wire.conversation import Call, Reply, Request, Result
from shakeout.wire.dialect import Dialect


@contextmanager
def scripted_model(script: Sequence[tuple[str, Mapping[str, str]]]) -> Iterator[dict[str, str]]:
    """Yields the environment that points an OpenAI client at it."""

    def respond(dialect: Dialect, request: Request) -> Response:
        turn = sum(isinstance(item, Result) for item in request.items)
        reply = Reply(f"r{turn}", "Done.")
        if turn < len(script):
            name, arguments = script[turn]
            reply = Reply(reply.id, calls=(Call(f"call_{turn}", name, json.dumps(arguments)),))
        return rendered(dialect, request, reply)

    with serve_model(respond) as url:
        yield {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "unused", "no_proxy": "127.0.0.1"}
