"""One request on its way through the middleware, and the reply that comes back."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol

from aiohttp import ClientResponse, web
from multidict import CIMultiDict

from shakeout.heal.traffic import Arrival


@dataclass(slots=True)
class Exchange:
    request: web.BaseRequest
    arrival: Arrival


@dataclass(slots=True)
class Reply:
    status: int
    headers: CIMultiDict[str]
    body: bytes = b""
    rest: ClientResponse | None = None
    """What is still to be streamed after `body`."""
    reason: str | None = None


Onward = Callable[[Exchange], Awaitable[Reply]]


class Middleware(Protocol):
    async def __call__(self, onward: Onward, exchange: Exchange) -> Reply: ...

    def retune(self, params: dict[str, Any]) -> None: ...

    def close(self) -> None:
        """No new request will come. Those already inside must still be answered."""


def own_reply(status: int, text: str) -> Reply:
    return Reply(status, CIMultiDict({"Content-Type": "text/plain"}), f"{text}\n".encode())


def refusal(
    exchange: Exchange, by: str, status: int = 429, why: str = "Too many requests."
) -> Reply:
    exchange.arrival.shed = True
    reply = own_reply(status, f"{why} Try again shortly.")
    reply.headers.update({"Retry-After": "1", "X-Refused-By": by})
    return reply
