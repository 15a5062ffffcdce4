"""The gateway: takes requests, passes them through the patches, and records what happened."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from shakeout.base.errors import InputError
from shakeout.heal.gateway.coalescing import is_safe_read, shared_as
from shakeout.heal.gateway.exchange import Exchange
from shakeout.heal.gateway.patches import Patches
from shakeout.heal.gateway.proxy import Upstream, deliver
from shakeout.heal.gateway.routes import Routes
from shakeout.heal.settings import Config
from shakeout.heal.signing import PublicKey
from shakeout.heal.traffic import ABANDONED, Arrival, Recorder

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

LOOPBACK = "127.0.0.1"
_DRAIN_SECONDS = 10


def _quieten(record: logging.LogRecord) -> bool:
    # A malformed request is answered with 400. Its traceback would quote it, headers and all.
    return not (record.exc_info and "aiohttp.http_exc" in type(record.exc_info[1]).__module__)


_log = logging.getLogger("shakeout.heal.http")
_log.addFilter(_quieten)


@asynccontextmanager
async def listening(handler: Handler, host: str = LOOPBACK, port: int = 0) -> AsyncIterator[str]:
    """Yields the URL. On leaving, requests under way are given time to finish."""
    server = web.Server(
        handler,
        handler_cancellation=True,
        auto_decompress=False,
        access_log=None,
        logger=_log,
        max_line_size=32 * 1024,
        max_field_size=32 * 1024,
    )
    runner = web.ServerRunner(server, shutdown_timeout=_DRAIN_SECONDS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            named = isinstance(error, socket.gaierror) or not error.errno
            cause = error.strerror if named else os.strerror(error.errno or 0)
            raise InputError(f"cannot listen on {host}:{port}: {cause}") from None
        yield f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def add_gauge(to: CollectorRegistry, name: str, meaning: str, read: Callable[[], float]) -> None:
    Gauge(f"shakeout_heal_{name}", meaning, registry=to).set_function(read)


class Gateway:
    def __init__(self, upstream: str, key: PublicKey, config: Config) -> None:
        self.url = ""
        self.recorder = Recorder()
        self._upstream = Upstream(upstream, config.service.timeout_seconds)
        self._routes = Routes(config.routes)
        self.patches = Patches(key, self._upstream.ask, self._routes)
        self._paths, self._client_header = tuple(config.paths), config.client_header
        self.metrics = registry = CollectorRegistry()
        answered = Counter(
            "shakeout_heal_requests", "Requests, by outcome.", ["outcome"], registry=registry
        )
        self._outcomes = {
            name: answered.labels(name) for name in ("ok", "refused", "error", "abandoned")
        }
        self._seconds = Histogram(
            "shakeout_heal_ok_seconds", "Time to a successful reply's headers.", registry=registry
        )
        add_gauge(registry, "queue_depth", "Requests queued.", lambda: self.patches.queue_depth)
        add_gauge(registry, "patches", "Patches in force.", lambda: len(self.patches.active))

    @asynccontextmanager
    async def serving(
        self, host: str = LOOPBACK, port: int = 0, saved: Path | None = None
    ) -> AsyncIterator["Gateway"]:
        try:
            if saved:
                await self.patches.keep_in(saved)
            async with listening(self._handle, host, port) as self.url:
                yield self
        finally:
            await self._upstream.close()
            await self.patches.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        headers = request.headers
        if headers.get("Upgrade", "").lower() == "websocket":
            return await self._upstream.tunnel(request)
        if not request.path.startswith(self._paths):
            exchange = Exchange(request, Arrival(0, None, route=""))
            return await deliver(request, await self._upstream.ask(exchange))
        client = headers.get(self._client_header or "Authorization") or request.remote
        target = request.raw_path if is_safe_read(request) else None
        now = time.monotonic()
        route = self._routes.of(request.method, request.path, now)
        arrival = Arrival(now, target, hash(client), route=route)
        self.recorder.pending.add(arrival)
        try:
            reply = await self.patches.chain(route)(Exchange(request, arrival))
        except (asyncio.CancelledError, Exception):
            arrival.status, arrival.seconds = ABANDONED, time.monotonic() - arrival.at
            self.recorder.end(arrival)
            self._outcomes["abandoned"].inc()
            raise
        arrival.status, arrival.seconds = reply.status, time.monotonic() - arrival.at
        if arrival.ok:
            self._seconds.observe(arrival.seconds)
            arrival.shared_as = (
                shared_as(request, reply, arrival.upstream_seconds or 0) if target else None
            )
        self.recorder.end(arrival)
        self._routes.answered(route, reply.status)
        self._outcomes["ok" if arrival.ok else "error" if arrival.failed else "refused"].inc()
        return await deliver(request, reply)
