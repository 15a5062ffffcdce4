"""Passing a request to the upstream and its reply back, changing as little as HTTP allows."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from shakeout.base.forwarding import CONNECTION_HEADERS
from shakeout.heal.gateway.exchange import Exchange, Reply, own_reply

_HOP_BY_HOP = (*CONNECTION_HEADERS, "proxy-authenticate", "proxy-authorization", "trailer")
_NOT_ADDED = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")
_SMALL_BODY = 64 * 1024
_PSEUDONYM = "shakeout"


class _AsGiven(web.StreamResponse):
    """aiohttp gives a type to any body that has none, and has no switch for that."""

    async def _prepare_headers(self) -> None:
        typed = "Content-Type" in self.headers
        await super()._prepare_headers()
        if not typed:
            self.headers.popall("Content-Type", None)


class _WholeAsGiven(_AsGiven, web.Response):
    pass


class _ReplyLost(aiohttp.ClientError):
    pass


async def _never_resend(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp sends a PUT or a DELETE again when its connection drops. By then the first may have
    taken effect, and a streamed body is spent."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise _ReplyLost from error


class Upstream:
    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._base = str(URL(url).with_query(None).with_fragment(None)).rstrip("/")
        self._inside: Counter[str] = Counter()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=timeout_seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_NOT_ADDED,
            auto_decompress=False,
            max_field_size=_SMALL_BODY,
        )

    async def close(self) -> None:
        await self._session.close()

    async def ask(self, exchange: Exchange) -> Reply:
        """Returns once the reply's headers have come."""
        request, arrival = exchange.request, exchange.arrival
        started = time.monotonic()
        body = await _body_of(request) if request.body_exists else None
        is_read = body is None and request.method in ("GET", "HEAD")
        self._inside[arrival.route] += 1
        arrival.inside, arrival.queued = self._inside[arrival.route], started - arrival.at
        try:
            response = await self._session.request(
                request.method,
                self._url(request),
                headers=_onward_headers(request),
                data=body,
                allow_redirects=False,
                middlewares=None if is_read else (_never_resend,),
            )
        except TimeoutError as error:
            arrival.unreachable = isinstance(error, aiohttp.ConnectionTimeoutError)
            return own_reply(504, "The service did not answer in time.")
        except aiohttp.ClientError:
            arrival.unreachable = True
            return own_reply(502, "The service could not be reached.")
        finally:
            self._inside[arrival.route] -= 1
            if not self._inside[arrival.route]:
                del self._inside[arrival.route]
        arrival.upstream_seconds = time.monotonic() - started
        headers = _end_to_end(response.headers)
        _add_via(headers, response.version or aiohttp.HttpVersion11)
        if cache := headers.get("X-Cache"):
            arrival.hit = cache.lower().startswith("hit")
        if pool := headers.pop("X-Pool-Use", None):
            used, _, size = pool.partition("/")
            if used.isdecimal() and size.isdecimal() and len(pool) < 12 and int(size):
                arrival.pool = int(used), int(size)
        if response.content.is_eof() and not response.content.exception():
            whole = response.content.read_nowait()
            response.release()
            return Reply(response.status, headers, whole, None, response.reason)
        return Reply(response.status, headers, b"", response, response.reason)

    async def tunnel(self, request: web.BaseRequest) -> web.StreamResponse:
        """Relays a WebSocket, message by message."""
        headers = _onward_headers(request)
        offered = ",".join(headers.popall("Sec-WebSocket-Protocol", []))
        for name in ("Key", "Version", "Extensions"):
            headers.popall(f"Sec-WebSocket-{name}", None)
        try:
            far = await self._session.ws_connect(
                self._url(request),
                headers=headers,
                protocols=[each.strip() for each in offered.split(",") if each.strip()],
            )
        except aiohttp.WSServerHandshakeError as error:
            return web.Response(status=error.status if error.status >= 400 else 502)
        except (aiohttp.ClientError, TimeoutError):
            return web.Response(status=502)
        async with far:
            near = web.WebSocketResponse(protocols=[far.protocol] if far.protocol else [])
            await near.prepare(request)
            await asyncio.gather(_relay(near, far), _relay(far, near))
        return near

    def _url(self, request: web.BaseRequest) -> URL:
        # A request line may hold a whole URL. Only its path is ever used.
        target = request.raw_path
        if not target.startswith("/"):
            target = "/" + request.rel_url.raw_path_qs.lstrip("/")
        return URL(self._base + target, encoded=True)


async def deliver(request: web.BaseRequest, reply: Reply) -> web.StreamResponse:
    if reply.rest is None:
        return _WholeAsGiven(
            status=reply.status, reason=reply.reason, headers=reply.headers, body=reply.body or None
        )
    response = _AsGiven(status=reply.status, reason=reply.reason, headers=reply.headers)
    async with reply.rest:
        try:
            await response.prepare(request)
            await response.write(reply.body)
            async for chunk in reply.rest.content.iter_any():
                await response.write(chunk)
        except (aiohttp.ClientError, TimeoutError, ConnectionError):
            # Ending it cleanly would pass half a reply off as a whole one.
            if request.transport is not None:
                request.transport.close()
    return response


async def _body_of(request: web.BaseRequest) -> bytes | aiohttp.StreamReader:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    if request.content_length is not None and request.content_length <= _SMALL_BODY:
        return await request.content.read()
    return request.content


def _end_to_end(given: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    headers = given.copy()
    if not "".join(given.values()).isascii():
        headers = CIMultiDict((name, _as_text(value)) for name, value in given.items())
    for listed in given.getall("Connection", ()):
        for name in listed.split(","):
            headers.popall(name.strip(), None)
    for name in _HOP_BY_HOP:
        headers.popall(name, None)
    return headers


def _as_text(value: str) -> str:
    """aiohttp drops bytes that are not UTF-8, which could turn one user's name into another's."""
    raw = value.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _onward_headers(request: web.BaseRequest) -> CIMultiDict[str]:
    headers = _end_to_end(request.headers)
    hops = headers.popall("X-Forwarded-For", [])
    headers["X-Forwarded-For"] = ", ".join([*hops, request.remote or "unknown"])
    headers.setdefault("X-Forwarded-Proto", "http")
    _add_via(headers, request.version)
    return headers


def _add_via(headers: CIMultiDict[str], received: aiohttp.HttpVersion) -> None:
    hops = headers.popall("Via", [])
    headers["Via"] = ", ".join([*hops, f"{received.major}.{received.minor} {_PSEUDONYM}"])


async def _relay(
    source: web.WebSocketResponse | aiohttp.ClientWebSocketResponse,
    sink: web.WebSocketResponse | aiohttp.ClientWebSocketResponse,
) -> None:
    with suppress(ConnectionError):
        async for message in source:
            if message.type is aiohttp.WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type is aiohttp.WSMsgType.BINARY:
                await sink.send_bytes(message.data)
    # These codes describe a broken connection, and may not be sent on one that works.
    broke = source.close_code in (None, 0, 1005, 1006)
    await sink.close(code=1001 if broke else source.close_code or 1001)
