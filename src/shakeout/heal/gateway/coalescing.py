"""One trip to the service for safe reads that are under way at the same time.

A service may know its user by any header, or by address. So a reply goes to a second request only
if that is the same in all of them, or if neither has credentials and the service itself called
the reply public and still fresh.
"""

import asyncio
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp import web

from shakeout.heal.gateway.exchange import Exchange, Onward, Reply
from shakeout.heal.gateway.freshness import accepts_a_stored_reply, directives, is_public_and_fresh

_TRACING = frozenset({"x-request-id", "traceparent", "tracestate", "x-amzn-trace-id"})
_CREDENTIALS = ("Authorization", "Cookie", "X-Api-Key")
_PARTIAL = ("Range", "If-None-Match", "If-Modified-Since", "If-Match", "If-Unmodified-Since")
_LARGEST_SHARED = 1 << 20
_LONGEST_WAIT = 5.0
_BODY_WAIT = 0.25


def is_safe_read(request: web.BaseRequest) -> bool:
    return request.method == "GET" and not request.body_exists


def shared_as(request: web.BaseRequest, reply: Reply, age: float) -> int | None:
    """Equal for requests that may be given this reply, `age` seconds after it was asked for.

    None if nobody else may.
    """
    headers = reply.headers
    vary = [each.strip() for each in ",".join(headers.getall("Vary", ())).split(",")]
    if (
        reply.status != 200
        or "Set-Cookie" in headers
        or "*" in vary
        or directives(headers).keys() & {"private", "no-store", "no-cache"}
    ):
        return None
    if _is_plain(request) and is_public_and_fresh(headers, age):
        names = {"accept-encoding", *(name.lower() for name in vary if name)}
        values = tuple(tuple(request.headers.getall(name, ())) for name in sorted(names))
        return hash((_resource(request), values, "x-forwarded-for" in names and request.remote))
    return hash(_whole(request))


def _is_plain(request: web.BaseRequest) -> bool:
    personal = any(name in request.headers for name in _CREDENTIALS + _PARTIAL)
    return not personal and accepts_a_stored_reply(request.headers)


def _resource(request: web.BaseRequest) -> Hashable:
    return request.headers.get("Host"), request.raw_path


def _whole(request: web.BaseRequest) -> Hashable:
    headers = tuple(each for each in request.headers.items() if each[0].lower() not in _TRACING)
    return request.raw_path, request.remote, headers


def _signs_of_user(request: web.BaseRequest) -> set[Hashable]:
    """Two requests with one in common may come from the same user."""
    headers = request.headers
    credentials: set[Hashable] = {headers[name] for name in _CREDENTIALS if name in headers}
    return credentials or {(request.remote, headers.get("X-Forwarded-For"))}


@dataclass
class _Flight:
    leader: web.BaseRequest
    began: float
    landed: asyncio.Event = field(default_factory=asyncio.Event)
    reply: Reply | None = None


class Coalescer:
    def __init__(self) -> None:
        self._flights: dict[Hashable, _Flight] = {}

    async def __call__(self, onward: Onward, exchange: Exchange) -> Reply:
        request = exchange.request
        if not is_safe_read(request):
            try:
                return await onward(exchange)
            finally:
                self._forget_reads_before(request)
        keys = [_resource(request), _whole(request)] if _is_plain(request) else [_whole(request)]
        for number, key in enumerate(keys):
            if (flight := self._flights.get(key)) is None:
                return await self._lead(keys[number:], onward, exchange)
            try:
                async with asyncio.timeout(_LONGEST_WAIT):
                    await flight.landed.wait()
            except TimeoutError:
                break
            reply, age = flight.reply, time.monotonic() - flight.began
            if reply and shared_as(request, reply, age) == shared_as(flight.leader, reply, age):
                return Reply(reply.status, reply.headers.copy(), reply.body, None, reply.reason)
        return await onward(exchange)

    def retune(self, params: dict[str, Any]) -> None:
        pass

    def close(self) -> None:
        pass

    async def _lead(self, keys: list[Hashable], onward: Onward, exchange: Exchange) -> Reply:
        flight = _Flight(exchange.request, time.monotonic())
        for key in keys:
            self._flights.setdefault(key, flight)
        try:
            reply = await onward(exchange)
            if shared_as(exchange.request, reply, 0) is not None and await _read_whole(reply):
                flight.reply = reply
            return reply
        finally:
            for key in keys:
                if self._flights.get(key) is flight:
                    del self._flights[key]
            flight.landed.set()

    def _forget_reads_before(self, write: web.BaseRequest) -> None:
        """Whoever has just written must not be given a read that began before the write."""
        writer = _signs_of_user(write)
        for key, flight in list(self._flights.items()):
            if flight.leader.path == write.path or writer & _signs_of_user(flight.leader):
                del self._flights[key]


async def _read_whole(reply: Reply) -> bool:
    """Gives up on a large or slow body, which then streams on from where this stopped."""
    rest = reply.rest
    if rest is None:
        return True
    if rest.content_type == "text/event-stream" or (rest.content_length or 0) > _LARGEST_SHARED:
        return False
    try:
        async with asyncio.timeout(_BODY_WAIT):
            while chunk := await rest.content.readany():
                reply.body += chunk
                if len(reply.body) > _LARGEST_SHARED:
                    return False
    except (TimeoutError, aiohttp.ClientError):
        return False
    except asyncio.CancelledError:
        rest.close()
        raise
    rest.release()
    reply.rest = None
    return True
