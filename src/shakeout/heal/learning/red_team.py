"""Bursts against a shadow copy of the service, through a copy of the gateway's patches."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

import aiohttp
from yarl import URL

from shakeout.heal.changes import Refused
from shakeout.heal.gateway.server import Gateway
from shakeout.heal.settings import Config, Shadow
from shakeout.heal.signing import Json, PublicKey
from shakeout.heal.traffic import Arrival, Figures

Cue = Callable[[], Awaitable[None]]

REQUESTS = 200
LEAST_SERVED = 0.5


@dataclass(frozen=True)
class Visit:
    target: str
    headers: dict[str, str] = field(default_factory=dict)


async def burst(
    url: str, visits: Sequence[Visit], first: str | None = None, cue: Cue | None = None
) -> list[Arrival]:
    """Sends them all at once, and records what each client saw. No reply at all is a failure.

    Each client asks for `first` beforehand, if it is given, and keeps that connection.
    Then `cue` is awaited.
    """
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=120),
    ) as session:

        async def send(visit: Visit) -> Arrival:
            seen = Arrival(time.monotonic(), visit.target)
            address = URL(url + visit.target, encoded=True)
            try:
                async with session.get(
                    address, headers=visit.headers, allow_redirects=False
                ) as got:
                    await got.read()
                    seen.status = got.status
                    seen.hit = {"hit": True, "miss": False}.get(got.headers.get("X-Cache", ""))
            except (aiohttp.ClientError, TimeoutError):
                seen.status = 599
            seen.seconds = time.monotonic() - seen.at
            return seen

        if first:
            await asyncio.gather(*(send(Visit(first)) for _ in visits))
        if cue:
            await cue()
        return await asyncio.gather(*map(send, visits))


async def post(url: str, gate: str) -> None:
    """Calls a hook that the config names."""
    try:
        async with aiohttp.request("POST", url, allow_redirects=False) as response:
            if response.status >= 300:
                raise Refused(gate, "HOOK_FAILED", f"the hook answered {response.status}")
    except (aiohttp.ClientError, TimeoutError) as error:
        raise Refused(gate, "HOOK_FAILED", f"the hook failed: {type(error).__name__}") from None


def _strictly(seen: Arrival) -> Arrival:
    """Whoever is sent to sign in, or told of no such page, has put no load on the service."""
    return replace(seen, status=429) if 300 <= seen.status < 500 else seen


def withstood(figures: Figures) -> bool:
    return figures.errors == 0 and figures.ok_rate >= LEAST_SERVED


async def red_team(
    shadow: Shadow, targets: Sequence[str], patches: Sequence[Json], key: PublicKey, config: Config
) -> Json:
    chosen = list(islice(cycle(targets), REQUESTS))
    attacks = {
        "stampede": [Visit(target) for target in chosen],
        # A cookie for each defeats coalescing.
        "signed-in stampede": [
            Visit(target, {"Cookie": f"red-team={n}"}) for n, target in enumerate(chosen)
        ],
    }
    results = []
    for name, visits in attacks.items():
        if shadow.reset_url:
            await post(shadow.reset_url, "red-team")
        async with Gateway(shadow.url, key, config).serving() as copy:
            for sealed in patches:
                await copy.patches.mount(sealed)
            figures = Figures.of(list(map(_strictly, await burst(copy.url, visits))))
            peak = Figures.of(list(copy.recorder.ended)).pool_peak
        verdict = {"poolPeak": peak, "passed": withstood(figures)}
        results.append({"name": name, "source": "measured", **figures.to_json(), **verdict})
    return {"passed": all(each["passed"] for each in results), "attacks": results}
