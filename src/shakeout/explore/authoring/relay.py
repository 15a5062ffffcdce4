"""Passes an agent's model requests to the real provider, and keeps the replies."""

import asyncio
import json
from collections.abc import Callable

import aiohttp
from yarl import URL

from shakeout.base.forwarding import proxy_for
from shakeout.base.secrets import HIDDEN, Redactor
from shakeout.base.wording import clip
from shakeout.explore.authoring.transcript import Answered
from shakeout.explore.authoring.upstreams import CannotRelay, Destination, destination_of
from shakeout.explore.judge.results import reports_failure
from shakeout.explore.stage.environment import Environment
from shakeout.explore.stage.server import Connection, HttpRequest, HttpResponse
from shakeout.explore.stage.services import HOP_BY_HOP
from shakeout.wire.conversation import Rejection, Request, Result
from shakeout.wire.dialect import Dialect
from shakeout.wire.provider import GOOGLE_SIGN_IN, Provider

_CONNECT_SECONDS = 30
_SHORTEST_KEY = 8  # a local server's placeholder, such as "x", occurs in replies by chance


class Relay:
    def __init__(self, environment: Environment, note: Callable[[str], None]) -> None:
        self.answered: list[Answered] = []
        self.problems: list[str] = []
        self._environment = environment
        self._note = note
        self._provider = Provider()
        self._secrets: set[str] = set()

    def redact(self, text: str) -> str:
        return self._environment.redact(Redactor(self._secrets)(text))

    async def serve(self, http: HttpRequest, connection: Connection) -> None:
        # A reply that the agent has stopped waiting for is no part of its conversation.
        answer = asyncio.ensure_future(self._answer(http))
        gone = asyncio.ensure_future(connection.hold())
        try:
            await asyncio.wait((answer, gone), return_when=asyncio.FIRST_COMPLETED)
            if answer.done():
                connection.send(answer.result())
        finally:
            answer.cancel()
            gone.cancel()

    async def _answer(self, http: HttpRequest) -> HttpResponse:
        path, body = http.target.partition("?")[0].rstrip("/"), http.decoded_body()
        dialect = self._provider.dialect_for(http.method, path)
        # The key could also delete files or start jobs; it is lent for what the stand-in serves.
        if dialect is None:
            if (aside := self._provider.answer_aside(http.method, path, body)) is None:
                return self._refuse(404, f"Shakeout does not relay {http.method} {path}")
            if path == GOOGLE_SIGN_IN:  # no provider's API, and no place for a key
                return HttpResponse(200, json.dumps(aside).encode())
        try:
            destination = destination_of(http, self._environment.users_own)
        except CannotRelay as error:
            return self._refuse(400, str(error))
        self._secrets.update(destination.secrets)
        self._note(f"Model requests go to {destination.host}.")
        try:
            response = await _forward(http, destination)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            cause = clip(self.redact(str(error)), 300) or type(error).__name__
            return self._refuse(502, f"{destination.host} did not answer: {cause}")
        if response.status != 200:
            said = clip(self.redact(response.body.decode(errors="replace")), 300)
            self._problem(f"{destination.host} answered {response.status}: {said}")
        elif dialect is not None:
            self._keep(dialect, body, http.target, response.body)
        return response

    def _keep(self, dialect: Dialect, body: bytes, target: str, response: bytes) -> None:
        reply = dialect.read(response)
        if reply is None:
            return self._problem("a reply was unfinished or unreadable, and is not in the script")
        try:
            request = dialect.parse(body, target)
        except Rejection:
            request = Request("", ())  # it may build on state that only the provider holds
        dialect.remember(request, reply, finished=True)
        if reply.out_of_tokens:
            self._problem("a reply stopped at the token limit")
        for item in request.items:
            if isinstance(item, Result) and reports_failure(item):
                said = clip(self.redact(item.text), 200)
                self._problem(f"a tool failed, and a scripted call has to succeed: {said}")
        self.answered.append(Answered(request, reply))
        return None

    def _refuse(self, status: int, cause: str) -> HttpResponse:
        self._problem(cause)
        error = {"error": {"code": status, "message": self.redact(cause)}}
        return HttpResponse(status, json.dumps(error).encode())

    def _problem(self, text: str) -> None:
        if (text := self.redact(text)) not in self.problems:
            self.problems.append(text)


async def _forward(http: HttpRequest, to: Destination) -> HttpResponse:
    """Redirects are not followed, since the key would go with them."""
    dropped = {*HOP_BY_HOP, "accept-encoding", "content-encoding"}
    headers = {name: text for name, text in to.headers.items() if name not in dropped}
    url = URL(to.url, encoded=True)
    timeout = aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS)
    async with (
        aiohttp.ClientSession(timeout=timeout) as session,
        session.request(
            http.method,
            url,
            headers=headers,
            data=http.decoded_body() or None,
            allow_redirects=False,
            proxy=proxy_for(url.scheme, url.raw_host),
        ) as reply,
    ):
        body = await reply.read()
    passed = [(name, text) for name, text in reply.headers.items() if name.lower() not in dropped]
    # Providers quote a key that they refuse, and the agent is not to learn it.
    for secret in (each for each in to.secrets if len(each) >= _SHORTEST_KEY):
        body = body.replace(secret.encode(), HIDDEN.encode())
        passed = [(name, text.replace(secret, HIDDEN)) for name, text in passed]
    return HttpResponse(reply.status, body, passed)
