"""`heal_outages.py [SEED] [TROUBLE...]`: each trouble with no gateway, behind heal's defaults, and
behind HAProxy that has been told the true capacity.

The three get the same requests at the same moments, each in front of its own copy of the service.
All of them mostly sleep, so several troubles run side by side.
"""

import asyncio
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import uvloop
from servers import free_port
from targets import judge

from shakeout.heal.client import call

CALM_SECONDS, TROUBLE_SECONDS, BURST_SECONDS = 6, 60, 1
SIDE_BY_SIDE = 3
ARMS, ROUTES = ("direct", "heal", "haproxy"), ("seats", "price")
HAPROXY = """
global
  nbthread 1
  maxconn 2000
defaults
  mode http
  option abortonclose
  timeout connect 5s
  timeout client 60s
  timeout server 60s
frontend front
  bind 127.0.0.1:{port}
  use_backend seats if {{ path_beg /seats }}
  default_backend price
backend seats
  timeout queue {queue_ms}ms
  server seats 127.0.0.1:{service} maxconn {pool}
backend price
  server price 127.0.0.1:{service}
"""


@dataclass(frozen=True)
class Trouble:
    name: str
    diagnosis: str | None
    load: float = 0.4
    """On `/seats`, as a share of its capacity."""
    pool_timeout: float | None = 0.5
    patience: float = 10
    dependency: str = "ok"
    burst: bool = False


TROUBLES = (
    Trouble("overload-impatient", "overload", load=2, patience=3),
    Trouble("overload-patient", "overload", load=2),
    Trouble("overload-endless-queue", "overload", load=2, pool_timeout=None, patience=3),
    Trouble("overload-no-queue", "overload", load=2, pool_timeout=0),
    Trouble("dependency-fails", "dependency", dependency="fails"),
    Trouble("dependency-half-fails", None, dependency="flaky"),
    Trouble("dependency-slow", "slow-dependency", dependency="slow"),
    Trouble("dependency-hangs", "slow-dependency", dependency="hangs", patience=3),
    Trouble("harmless-burst", None, load=2, pool_timeout=None, burst=True),
)


class Scenario:
    """One trouble, on a service whose figures are drawn from the seed."""

    def __init__(self, trouble: Trouble, seed: int, folder: Path) -> None:
        self.trouble, self.state = trouble, folder / trouble.name
        self.chance = chance = random.Random(f"{seed} {trouble.name}")
        pool, self.capacity = chance.randint(3, 10), chance.uniform(20, 40)
        self.spec = {
            "seed": seed,
            "pool": pool,
            "query": pool / self.capacity,
            "pool_timeout": trouble.pool_timeout and trouble.pool_timeout * chance.uniform(1, 1.6),
            "price": chance.uniform(0.01, 0.06),
            "fails_after": chance.uniform(0.2, 0.8),
            "slow": chance.uniform(3.5, 5),
        }
        self.services = {arm: free_port() for arm in ARMS}
        self.fronts = {arm: free_port() for arm in ARMS} | {"direct": self.services["direct"]}
        self.times: dict[tuple[str, str], list[float | None]] = {
            (arm, route): [] for arm in ARMS for route in ROUTES
        }
        self.status: dict = {}

    def commands(self) -> list[list[str]]:
        self.state.mkdir()
        conf = self.state / "haproxy.cfg"
        told = {"pool": self.spec["pool"], "queue_ms": int(self.trouble.patience * 1000 / 3)}
        ports = {"port": self.fronts["haproxy"], "service": self.services["haproxy"]}
        conf.write_text(HAPROXY.format(**told, **ports))
        service = [sys.executable, str(Path(__file__).with_name("troubled_service.py"))]
        heal = [sys.executable, "-m", "shakeout", "heal", "serve", "--act", "--control-port=0"]
        heal += [f"--upstream=http://127.0.0.1:{self.services['heal']}", f"--state={self.state}"]
        return [
            *([*service, str(port), json.dumps(self.spec)] for port in self.services.values()),
            [*heal, f"--port={self.fronts['heal']}"],
            ["haproxy", "-db", "-f", str(conf)],
        ]

    async def ready(self, http: aiohttp.ClientSession) -> None:
        async with asyncio.timeout(300):
            while not (self.state / "control.url").exists():
                await asyncio.sleep(0.2)
            for port in self.fronts.values():
                while await fetch(http, port, "price/0", 10) is None:
                    await asyncio.sleep(0.2)

    async def run(self, http: aiohttp.ClientSession) -> None:
        trouble, began = self.trouble, time.monotonic()
        hot_until = CALM_SECONDS + (BURST_SECONDS if trouble.burst else TROUBLE_SECONDS)
        price_rate, visits = self.chance.uniform(8, 14), []
        calm = 0.15 if trouble.pool_timeout == 0 else 0.4
        for route in ROUTES:
            at = 0.0
            while at < CALM_SECONDS + TROUBLE_SECONDS:
                visits.append((at, route, self.chance.randrange(10**6)))
                load = trouble.load if CALM_SECONDS <= at < hot_until else calm
                at += self.chance.expovariate(
                    price_rate if route == "price" else load * self.capacity
                )

        async def visit(arm: str, at: float, route: str, item: int) -> None:
            seconds = await fetch(http, self.fronts[arm], f"{route}/{item}", trouble.patience)
            if at >= CALM_SECONDS:
                self.times[arm, route].append(seconds)

        async def switch(at: float, mode: str) -> None:
            await asyncio.sleep(at)
            for port in self.services.values():
                (await http.post(f"http://127.0.0.1:{port}/trouble", data=mode)).release()

        async with asyncio.TaskGroup() as group:
            group.create_task(switch(CALM_SECONDS, trouble.dependency))
            # The dependency recovers, so that a breaker which stays open is seen.
            group.create_task(switch(CALM_SECONDS + TROUBLE_SECONDS * 0.6, "ok"))
            for at, route, item in sorted(visits):
                # Yielding while behind would lighten the load on a busy machine.
                if (early := began + at - time.monotonic()) > 0:
                    await asyncio.sleep(early)
                for arm in self.chance.sample(ARMS, len(ARMS)):
                    group.create_task(visit(arm, at, route, item))
        self.status = await asyncio.to_thread(call, self.state, "/status")

    def served(self, arm: str, route: str) -> float:
        return 100 * statistics.fmean(each is not None for each in self.times[arm, route])

    def median_ms(self, arm: str, route: str) -> float:
        return 1000 * statistics.median([*filter(None, self.times[arm, route])] or [0])

    @property
    def diagnoses(self) -> list[str]:
        return [each["diagnosis"] for each in self.status["incidents"]]

    @property
    def steps(self) -> list[dict]:
        """Every patch that was mounted, with those that were rolled back."""
        return [step for each in self.status["incidents"] for step in each["steps"]]

    def show(self) -> None:
        print(f"{self.trouble.name}: pool {self.spec['pool']}, {self.capacity:.0f} a second")
        for route in ROUTES:
            cells = (
                f"{arm} {self.served(arm, route):5.1f}% {self.median_ms(arm, route):5.0f} ms"
                for arm in ARMS
            )
            print(f"  /{route}  {'   '.join(cells)}")
        print(f"  incidents: {', '.join(self.diagnoses) or 'none'}", flush=True)
        for step in self.steps:
            print(f"  {step['change']}: {step['state']} {step['why'] or ''}", flush=True)


async def fetch(http: aiohttp.ClientSession, port: int, path: str, patience: float) -> float | None:
    """The seconds to a success, or None."""
    began = time.monotonic()
    try:
        async with asyncio.timeout(patience), http.get(f"http://127.0.0.1:{port}/{path}") as got:
            await got.read()
    except (TimeoutError, aiohttp.ClientError):
        return None
    return time.monotonic() - began if got.status == 200 else None


async def play(scenarios: list[Scenario]) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*(each.ready(http) for each in scenarios))
        await asyncio.gather(*(each.run(http) for each in scenarios))


def main() -> int:
    seed, names = int(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2:]
    os.environ["PATH"] += ":/usr/sbin"
    with tempfile.TemporaryDirectory() as folder:
        chosen = [each for each in TROUBLES if not names or each.name in names]
        all_ = [Scenario(each, seed, Path(folder)) for each in chosen]
        batches = math.ceil(len(all_) / SIDE_BY_SIDE)
        for first in range(batches):
            batch = all_[first::batches]  # which keeps the overloads apart
            with ExitStack() as stack:
                for command in (command for each in batch for command in each.commands()):
                    process = stack.enter_context(
                        subprocess.Popen(command, stderr=subprocess.DEVNULL)
                    )
                    stack.callback(process.terminate if "serve" in command else process.kill)
                uvloop.run(play(batch))
            print(f"seed {seed}, load average {os.getloadavg()[0]:.1f}")
            for each in batch:
                each.show()
    hot = [each for each in all_ if each.trouble.diagnosis == "overload"]
    losses = [s.served("direct", route) - s.served("heal", route) for s in all_ for route in ROUTES]
    delays = [s.median_ms("heal", "price") - s.median_ms("direct", "price") for s in hot]
    shares = [100 * s.served("heal", "seats") / s.served("haproxy", "seats") for s in hot]
    patches = sum(len(each.steps) for each in all_ if each.trouble.burst)
    wrong = sum(s.diagnoses != [s.trouble.diagnosis] for s in all_ if s.trouble.diagnosis)
    return judge(
        ("most that a route loses against no gateway, points", max(losses), "<=", 2),
        ("most added to a healthy route under overload, ms", max(delays, default=0), "<=", 20),
        ("least of what HAProxy serves on a hot route, %", min(shares, default=100), ">=", 90),
        ("patches under a harmless burst", patches, "<=", 0),
        ("troubles that were not one incident, rightly named", wrong, "<=", 0),
    )


if __name__ == "__main__":
    sys.exit(main())
