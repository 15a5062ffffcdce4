"""A shop with a cache in front of a two-connection pool, and no defence against a stampede."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
from aiohttp import web

from shakeout.heal.drill.stores import Cache, Connect, Query
from shakeout.heal.gateway.server import listening

POOL_SIZE = 2
POOL_TIMEOUT_SECONDS = 0.5
RESTART_SECONDS = 1.0
# Customers wait here for the sale to open. Connecting only then would spread the burst out.
LOBBY = "/lobby/"


class Shop:
    def __init__(self, cache: Cache, connect: Connect) -> None:
        self.url = ""
        self.cache, self._connect = cache, connect
        self.peak = self.evictions = self._in_use = 0
        self.restarting = asyncio.Event()
        self._lobby = asyncio.Barrier(1)
        self._idle: asyncio.Queue[Query] = asyncio.Queue()
        self._connections = AsyncExitStack()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator["Shop"]:
        async with self._connections:
            await self._open_pool()
            async with listening(self._handle) as self.url:
                yield self

    async def go_cold(self) -> None:
        self.evictions = await self.cache.crowd_out()
        self.peak = 0

    async def _open_pool(self) -> None:
        for _ in range(POOL_SIZE):
            self._idle.put_nowait(await self._connections.enter_async_context(self._connect()))

    async def _restart(self) -> None:
        for _ in range(POOL_SIZE):
            await self._idle.get()
        self.restarting.set()
        await self._connections.aclose()
        await asyncio.sleep(RESTART_SECONDS)
        await self._open_pool()
        self.restarting.clear()

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        hooks = {"/restart": self._restart, "/empty-cache": self.go_cold}
        if request.method == "POST" and request.path in hooks:
            await hooks[request.path]()
            return web.Response()
        if (crowd := request.path.removeprefix(LOBBY)).isdecimal():
            if self._lobby.parties != int(crowd):
                self._lobby = asyncio.Barrier(int(crowd))
            await self._lobby.wait()
            return web.Response()
        name = request.path.removeprefix("/inventory/")
        if not name.isdecimal():
            return web.Response(status=404)
        headers = {"X-Cache": "hit", "X-Pool-Use": f"{self._in_use}/{POOL_SIZE}"}
        if (units := await self.cache.get(item := int(name))) is None:
            headers["X-Cache"] = "miss"
            try:
                async with asyncio.timeout(POOL_TIMEOUT_SECONDS):
                    query = await self._idle.get()
            except TimeoutError:
                return web.Response(status=500, text="no database connection", headers=headers)
            self._in_use += 1
            self.peak = max(self.peak, self._in_use)
            headers["X-Pool-Use"] = f"{self._in_use}/{POOL_SIZE}"
            try:
                units = await query(item)
            finally:
                self._in_use -= 1
                self._idle.put_nowait(query)
            if units is None:
                return web.Response(status=404)
            await self.cache.put(item, units)
        headers["Cache-Control"] = "public, max-age=60"
        return web.json_response({"item": item, "units": units}, headers=headers)


@asynccontextmanager
async def storefront(shop: str) -> AsyncIterator[str]:
    """A service that depends on the shop, and gives no sign of a cache or a pool."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def handle(request: web.BaseRequest) -> web.Response:
            async with session.get(shop + request.path) as response:
                return web.Response(status=200 if response.ok else 502, body=await response.read())

        async with listening(handle) as url:
            yield url
