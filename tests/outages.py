"""A whole gateway and healer, over real sockets, before a troubled service on a simulated clock.

The clock jumps whenever all are waiting. So a minute of traffic takes seconds, and the load on the
machine does not show in any latency.
"""

import asyncio
import random
import selectors
import statistics
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from unittest.mock import patch

import aiohttp
from aiohttp import web

from shakeout.heal.audit import verified_entries
from shakeout.heal.gateway.server import listening
from shakeout.heal.service import running
from shakeout.heal.settings import Config, Settings


class _Jumping(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        ready = super().select(None if timeout is None else 0)
        if not ready and timeout:
            self.now += timeout
        return ready


class _Loop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor, work, *args):
        """At once, or the clock would run on while a thread worked."""
        done = self.create_future()
        done.set_result(work(*args))
        return done


def on_a_simulated_clock(coroutine):
    clock = _Jumping()
    with (
        patch.object(time, "monotonic", lambda: clock.now),
        asyncio.Runner(loop_factory=lambda: _Loop(clock)) as runner,
    ):
        return runner.run(coroutine)


class Pool:
    def __init__(self, size, query, timeout):
        self.query, self._timeout, self._free = query, timeout, asyncio.Semaphore(size)

    async def __call__(self, at, chance):
        if self._timeout == 0 and self._free.locked():
            return 503
        try:
            await asyncio.wait_for(self._free.acquire(), self._timeout or None)
        except TimeoutError:
            return 503
        await asyncio.sleep(self.query * chance.uniform(0.7, 1.3))
        self._free.release()
        return 200


def dependency(seconds=0.02, status=200, during=(0, 0), share=1):
    """Answers in 20 ms, but for `share` of the requests that come `during` its trouble."""

    async def answer(at, chance):
        troubled = during[0] <= at < during[1] and chance.random() < share
        await asyncio.sleep((seconds if troubled else 0.02) * chance.uniform(0.9, 1.1))
        return status if troubled else 200

    return answer


@dataclass
class Outcome:
    replies: dict = field(default_factory=lambda: defaultdict(list))
    """For each route, when each request was sent, and the seconds to its success or None."""
    refused: int = 0
    incidents: list = field(default_factory=list)
    log: list = field(default_factory=list)

    def served(self, route, since=0):
        return 100 * statistics.fmean(s is not None for at, s in self.replies[route] if at >= since)

    def per_second(self, route, since, until):
        """Successes, by when they ended."""
        ends = [at + seconds for at, seconds in self.replies[route] if seconds]
        return sum(since <= each < until for each in ends) / (until - since)

    def median(self, route, since=0):
        return statistics.median([s for at, s in self.replies[route] if s and at >= since] or [0])

    def logged(self, event):
        return [each["summary"] for each in self.log if each["event"] == event]

    @property
    def diagnoses(self):
        return [(each["diagnosis"], *each["routes"]) for each in self.incidents]


def play(folder, routes, rates, seconds, *, patience=10, acts_at=0, config=None):
    """`routes` makes the service's handlers, and `rates` gives each route's rate at each moment.

    The service works on for a client that has left.
    """
    chance, outcome, visits = random.Random(1), Outcome(), []
    for route, rate in rates.items():
        at = 0
        while (at := at + chance.expovariate(rate(at))) < seconds:
            visits.append((at, route, chance.randrange(10**6)))

    async def run():
        handlers, began = routes(), time.monotonic()

        async def serve(request):
            _, route, item = request.path.split("/")
            work = handlers[route](time.monotonic() - began, random.Random(item))
            return web.Response(status=await asyncio.shield(work))

        async def visit(http, url, at, route, item):
            sent, took = time.monotonic(), None
            with suppress(TimeoutError):
                async with asyncio.timeout(patience), http.get(f"{url}/{route}/{item}") as got:
                    took = time.monotonic() - sent if got.ok else None
                    outcome.refused += "X-Refused-By" in got.headers
            outcome.replies[route].append((at, took))

        async def send_all(url):
            session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
            async with session as http, asyncio.TaskGroup() as group:
                for each in sorted(visits):
                    await asyncio.sleep(began + each[0] - time.monotonic())
                    group.create_task(visit(http, url, *each))

        settings = Settings(Config.model_validate(config or {}))
        async with listening(serve) as url, running(url, folder, settings) as loop:
            asyncio.get_running_loop().call_later(acts_at, loop.governor.set_acting, True)
            asyncio.get_running_loop().call_later(acts_at, loop.healer.look_again)
            await send_all(loop.gateway.url)
            book = loop.memory.book
            outcome.incidents = [*book.closed, *map(loop.healer.report, book.incidents)]
        outcome.log = list(verified_entries(folder, loop.signer.public))

    on_a_simulated_clock(run())
    return outcome
