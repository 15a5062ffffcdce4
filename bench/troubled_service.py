"""`troubled_service.py PORT SPEC`: a pool behind `/seats`, and a dependency behind `/price`.

It goes on working for a client that has left, as most services do. `POST /trouble` sets how
the dependency behaves.
"""

import asyncio
import json
import random
import sys

import uvloop
from aiohttp import web

spec = json.loads(sys.argv[2])
chance, pool = random.Random(spec["seed"]), asyncio.Semaphore(spec["pool"])
dependency = "ok"


async def seats(request: web.Request) -> web.Response:
    if spec["pool_timeout"] == 0 and pool.locked():
        return web.Response(status=503)
    try:
        async with asyncio.timeout(spec["pool_timeout"] or None):
            await pool.acquire()
    except TimeoutError:
        return web.Response(status=503)
    await asyncio.sleep(spec["query"] * chance.uniform(0.7, 1.3))
    pool.release()
    return web.Response(text="seat")


async def price(request: web.Request) -> web.Response:
    # By the path, so that the same requests fail whatever stands in front.
    fails = dependency == "fails" or (dependency == "flaky" and int(request.match_info["n"]) % 2)
    delays = {"slow": spec["slow"], "hangs": 3600}
    await asyncio.sleep(spec["fails_after"] if fails else delays.get(dependency, spec["price"]))
    return web.Response(status=500 if fails else 200, text="price")


async def trouble(request: web.Request) -> web.Response:
    global dependency
    dependency = await request.text()
    return web.Response()


app = web.Application()
app.add_routes(
    [web.get("/seats/{n}", seats), web.get("/price/{n}", price), web.post("/trouble", trouble)]
)
web.run_app(
    app,
    host="127.0.0.1",
    port=int(sys.argv[1]),
    print=None,
    access_log=None,
    backlog=1024,
    loop=uvloop.new_event_loop(),
)
