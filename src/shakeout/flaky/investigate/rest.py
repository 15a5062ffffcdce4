"""Calling a hosted REST API: its redirects, rate limits, passing failures and errors."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import aiohttp
import tenacity
from yarl import URL

from shakeout.base.errors import InputError
from shakeout.base.forwarding import LOOPBACK_HOSTS, proxy_for
from shakeout.base.wording import clip

MAX_TRIES = 4
MAX_PAGES = 100
LONGEST_WAIT_SECONDS = 120
MAX_BODY_BYTES = 200 * 1024 * 1024
_MAX_REDIRECTS = 5
_TIMEOUT = aiohttp.ClientTimeout(total=600, sock_connect=15, sock_read=30)

Sleep = Callable[[float], Awaitable[None]]


class ServiceError(Exception):
    """A tracker or a CI provider refused, or could not be reached."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_in: float | None = None  # seconds, if the request may be sent again


def _retry_in(error: object) -> float | None:
    return error.retry_in if isinstance(error, ServiceError) else None


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes
    next_page: str | None = None

    @property
    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            return None


def api_address(variable: str, value: str) -> str:
    try:
        url = URL(value)
    except ValueError:
        url = URL()
    if not url.host or url.scheme not in ("https", "http") or url.user:
        raise InputError(f"{variable} must be an address such as https://example.com")
    if url.scheme == "http" and url.host not in LOOPBACK_HOSTS:
        raise InputError(f"{variable} must use https, since a token is sent to it")
    return value.rstrip("/")


def without_credentials(link: str | URL) -> str:
    """A signed link's query is as good as a password."""
    return str(URL(link).with_user(None).with_query(None).with_fragment(None))


def rate_limit_wait(response: Response, tries: int, now: float) -> float | None:
    """Seconds to hold off, or None if this is no rate limit. GitHub signals one with 403 too."""
    headers = response.headers
    spent = headers.get("X-RateLimit-Remaining") == "0"
    signalled = spent or "Retry-After" in headers or b"rate limit" in response.body.lower()
    if not (response.status == 429 or (response.status == 403 and signalled)):
        return None
    with suppress(KeyError, ValueError):
        return max(0, int(headers["Retry-After"]))
    if spent or "X-RateLimit-Remaining" not in headers:
        with suppress(KeyError, ValueError):
            reset = headers["X-RateLimit-Reset"]  # GitHub: epoch seconds. Jira: ISO 8601.
            at = int(reset) if reset.isdigit() else datetime.fromisoformat(reset).timestamp()
            return max(1.0, at - now)
    return 60.0 * tries


class Api:
    def __init__(
        self, name: str, base: str, headers: Mapping[str, str], sleep: Sleep = asyncio.sleep
    ) -> None:
        self.name = name
        self._base = base
        self._headers = headers
        self._sleep = sleep
        # GitHub asks that one user's requests go one at a time.
        self._turn = asyncio.Lock()

    async def call(self, method: str, path: str, body: object = None) -> Response:
        """A POST that may have arrived is never sent again: the caller must look first."""
        absolute = re.match(r"https?://", path)
        url = URL(path, encoded=" " not in path) if absolute else URL(self._base + path)
        attempts = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: _retry_in(error) is not None),
            wait=lambda state: _retry_in(state.outcome and state.outcome.exception()) or 0,
            stop=tenacity.stop_after_attempt(MAX_TRIES),
            sleep=self._sleep,
            reraise=True,
        )
        async with self._turn:
            async for attempt in attempts:
                with attempt:
                    tries = attempt.retry_state.attempt_number
                    response = await self._send(method, url, body, tries)
        return response

    async def _send(self, method: str, url: URL, body: object, tries: int) -> Response:
        wait: float | None = None if method == "POST" else 2.0 ** (tries - 1)
        try:
            response = await self._follow(method, url, body)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            failure = ServiceError(f"{self.name} could not be reached: {cause}")
        else:
            if response.status < 300:
                return response
            failure = self._explain(method, url, response)
            if (limited := rate_limit_wait(response, tries, time.time())) is not None:
                wait = limited
            elif response.status < 500:
                wait = None
            elif wait and response.headers.get("Retry-After", "").isdigit():
                wait = int(response.headers["Retry-After"])
        if wait is not None and wait > LONGEST_WAIT_SECONDS:
            raise ServiceError(f"{failure}; try again in {wait / 60:.0f} minutes", 429)
        failure.retry_in = wait
        raise failure

    async def get(self, path: str) -> dict[str, Any]:
        data = (await self.call("GET", path)).json
        if not isinstance(data, dict):
            raise self._not_json(path)
        return data

    async def pages(self, path: str, key: str | None = None) -> list[dict[str, Any]]:
        """Every item, following `Link` headers."""
        items: list[dict[str, Any]] = []
        for _ in range(MAX_PAGES):
            response = await self.call("GET", path)
            page = response.json
            page = page.get(key) if key and isinstance(page, dict) else page
            if not isinstance(page, list):
                raise self._not_json(path)
            items += page
            if response.next_page is None:
                return items
            path = response.next_page
        raise ServiceError(f"{self.name} has more than {MAX_PAGES} pages of this")

    async def _follow(self, method: str, url: URL, body: object) -> Response:
        # By hand, because clients turn a redirected POST into a GET and drop its effect.
        async with aiohttp.ClientSession(timeout=_TIMEOUT) as session:
            for _ in range(_MAX_REDIRECTS):
                ours = url.origin() == URL(self._base).origin()
                async with session.request(
                    method,
                    url,
                    json=body,
                    headers=self._headers if ours else None,
                    allow_redirects=False,
                    proxy=proxy_for(url.scheme, url.host),
                ) as reply:
                    if reply.status not in (301, 302, 303, 307, 308):
                        page = str(link["url"]) if (link := reply.links.get("next")) else None
                        return Response(reply.status, reply.headers, await self._read(reply), page)
                    url = url.join(URL(reply.headers.get("Location", ""), encoded=True))
        raise ServiceError(f"{self.name} redirects without end")

    async def _read(self, reply: aiohttp.ClientResponse) -> bytes:
        data = bytearray()
        async for chunk in reply.content.iter_any():
            data += chunk
            if len(data) > MAX_BODY_BYTES:
                raise ServiceError(f"{self.name} sent more than {MAX_BODY_BYTES >> 20} MiB")
        return bytes(data)

    def _explain(self, method: str, url: URL, response: Response) -> ServiceError:
        data = response.json if isinstance(response.json, dict) else {}
        fields = data.get("errors")
        said = [data.get("message"), *(data.get("errorMessages") or ())]
        said += [f"{k}: {v}" for k, v in fields.items()] if isinstance(fields, dict) else []
        detail = clip("; ".join(str(each) for each in said if each), 300)
        hint = " (check the token)" if response.status == 401 else ""
        return ServiceError(
            f"{self.name} answered {response.status} to {method} {url.path}"
            f"{': ' if detail else ''}{detail}{hint}",
            response.status,
        )

    def _not_json(self, path: str) -> ServiceError:
        return ServiceError(f"{self.name} did not answer {path} as its API does; check its address")
