"""The drill's story, in order. It fills in one result, so an interrupted drill keeps its part."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from shakeout.heal.changes import BUCKET, LIMIT, RESTART, Change, Refused
from shakeout.heal.diagnosis import OVERLOAD
from shakeout.heal.drill import refusals
from shakeout.heal.drill.driver import SALE, SCOPE, CannotContinue, Drill, alert, until
from shakeout.heal.drill.shop import POOL_SIZE, POOL_TIMEOUT_SECONDS, Shop, storefront
from shakeout.heal.drill.simulated import simulate
from shakeout.heal.drill.stores import QUERY_SECONDS, EmbeddedCache, database, open_cache
from shakeout.heal.gateway.patches import sign_patch
from shakeout.heal.learning.red_team import Visit, burst, red_team
from shakeout.heal.learning.topology import SHAPER
from shakeout.heal.probation import ON_PROBATION
from shakeout.heal.service import Together, running
from shakeout.heal.settings import Config, Settings
from shakeout.heal.signing import Json

_BUCKET = Change(BUCKET, {"capacity": 10, "refill": 40})
_QUEUE = Change(LIMIT, {"limit": POOL_SIZE, "queue": 500, "waitMs": 10_000})
_ALERT = alert("Checkouts are failing with HTTP 500.")


def empty_result() -> Json:
    lists: Json = {name: [] for name in ("phases", "checks", "gates", "simulated")}
    later = ("mitigationMs", "replay", "attribution", "lesson", "redTeam", "fairness", "audit")
    return {"schemaVersion": 1, "status": "inconclusive", "credit": {}, **lists} | dict.fromkeys(
        later
    )


async def run_drill(
    result: Json,
    folder: Path,
    redis: str | None,
    postgres: str | None,
    show: Callable[[Json], None],
) -> None:
    drill = Drill(folder / "live", result, show)
    async with AsyncExitStack() as stack:
        cache = await stack.enter_async_context(open_cache(redis))
        shop = await stack.enter_async_context(Shop(cache, database(postgres)).serving())
        shadow = await stack.enter_async_context(Shop(EmbeddedCache(), database(None)).serving())
        result["cache"] = cache.label
        result["database"] = "PostgreSQL" if postgres else "embedded SQLite"
        result["approvers"] = "throwaway keys, made for this drill and held by no person"
        try:
            async with running(
                shop.url, drill.folder, _settings(drill, shop, shadow, False)
            ) as loop:
                result["planner"] = loop.memory.planner.label
                await _first_incident(drill, loop, shop)
                await _learn(drill, loop)
                await _attack(drill, loop)
                await refusals.try_the_gates(drill, loop)
                await drill.call("/rollback", {})
                result["simulated"] = await asyncio.to_thread(simulate, loop.governor.policy)
            async with running(
                shop.url, drill.folder, _settings(drill, shop, shadow, True)
            ) as loop:
                await _second_incident(drill, loop, shop)
            refusals.check_the_log(drill, loop.signer.public)
            await _compare_with_generated(drill, shop)
            await _dependent_service(drill, shop, folder / "dependent")
        except (CannotContinue, Refused) as error:
            drill.check(f"The story runs to its end (it stopped at: {error})", False)
        result["evictions"] = shop.evictions
    result["status"] = "passed" if all(each["held"] for each in result["checks"]) else "failed"


def _settings(drill: Drill, shop: Shop, shadow: Shop, watching: bool) -> Settings:
    """The first incident waits for its alert. The second is found by the gateway's thresholds."""
    config: Json = {
        "watch": {"enabled": watching, "minRequests": len(SALE), "windowSeconds": 30},
        "patches": {"maxWaitMs": 10_000, "probationSeconds": 0.25 if not watching else 60},
        "service": {
            "poolSize": POOL_SIZE,
            "queryMs": QUERY_SECONDS * 1000,
            "poolTimeoutMs": POOL_TIMEOUT_SECONDS * 1000,
            "restartUrl": f"{shop.url}/restart",
        },
        "shadow": {"url": shadow.url, "resetUrl": f"{shadow.url}/empty-cache"},
    }
    keys = {name: key.public for name, key in drill.keys.items()}
    return Settings(Config.model_validate(SCOPE | config), keys)


async def _first_incident(drill: Drill, loop: Together, shop: Shop) -> None:
    url, result = loop.gateway.url, drill.result
    for visit in SALE[:5]:
        await burst(shop.url, [visit])
    await drill.phase("baseline", "Warm cache", shop, url, SALE[:5])
    loop.governor.evidence.changed(None, time.monotonic())
    await shop.go_cold()
    outage = await drill.phase("outage", "Flash sale on 15 evicted keys", shop, url)
    drill.check("At least 30% of the outage's requests fail", outage["errors"] >= 15)
    await drill.call("/alerts", _ALERT)
    if not loop.memory.book.incidents:
        raise CannotContinue("the alert opened no incident")
    diagnosis = loop.memory.book.incidents[0].diagnosis
    drill.check("The diagnosis is overload", diagnosis == OVERLOAD)
    await refusals.try_an_injection(drill)
    drill.check("With acting off, the healer only proposes", not loop.gateway.patches.active)

    await drill.call("/acting", {"acting": True})
    await shop.go_cold()
    request, restarts = await drill.propose(Change(RESTART)), []

    async def begin() -> None:
        restarts.append(task := asyncio.create_task(drill.approve(request)))
        await until("the restart did not begin", lambda: shop.restarting.is_set() or task.done())

    await drill.phase("restart", "The reflex: restart the pool", shop, url, cue=begin)
    await asyncio.gather(*restarts)
    trials = loop.memory.book.trials
    await until(
        "the restart was not measured", lambda: all(t.state != ON_PROBATION for t in trials)
    )
    await shop.go_cold()
    control = await drill.phase("control", "No action, cold again", shop, url)
    drill.check("With no action, the same burst fails again", control["errors"] >= 15)

    started = time.perf_counter()
    result["mitigation"] = (await drill.call("/alerts", _ALERT))["outcome"]
    result["mitigationMs"] = round((time.perf_counter() - started) * 1000, 1)
    result["replay"] = (found := loop.healer.prescriber.last_search) and found.to_json()
    await shop.go_cold()
    mended = await drill.phase("mitigated", "The healer's plan, cold again", shop, url)
    drill.check(
        "Mitigated: no 5xx, and 48 or more served", not mended["errors"] and mended["ok"] >= 48
    )
    await drill.phase_without_healer(
        "token-bucket", "A token bucket alone: 10, 40 a second", shop, _BUCKET
    )


async def _learn(drill: Drill, loop: Together) -> None:
    await until("the incident did not close", lambda: loop.memory.book.closed)
    await loop.healer.tick()
    report = loop.memory.book.closed[0]
    attribution = drill.result["attribution"] = report["attribution"] | {"steps": report["steps"]}
    credit = drill.result["credit"] = attribution["credit"]
    if None in credit.values():
        raise CannotContinue("a step was not measured")
    drill.check("The restart's credit is negative", credit[RESTART] < 0)
    adds_up = math.isclose(sum(credit.values()), attribution["totalGain"], abs_tol=1e-9)
    drill.check("The credits add up to the total gain", adds_up)
    for request in loop.governor.approvals.pending:
        await drill.approve(request.to_json())
    drill.check(
        "The specialist joins the live graph", SHAPER in loop.memory.planner.topology.agents
    )


async def _attack(drill: Drill, loop: Together) -> None:
    result = drill.result["redTeam"] = await drill.call("/red-team", {})
    drill.check("The red team's bursts of 200 get no 5xx, and are served", result["passed"])
    # Signed without vetting: the policy would never let this bucket near live traffic.
    shut = sign_patch(loop.signer, Change(BUCKET, {"capacity": 0, "refill": 0}), 600)
    assert loop.config.shadow
    closed = await red_team(
        loop.config.shadow, [SALE[0].target], [shut], loop.signer.public, Config()
    )
    result["refusingEverything"] = closed["attacks"][0] | {"name": "control: refuse all"}
    drill.check("Refusing everything does not pass the red team", not closed["passed"])


async def _second_incident(drill: Drill, loop: Together, shop: Shop) -> None:
    url, result = loop.gateway.url, drill.result
    status = await drill.call("/status")
    result["agents"], result["lesson"] = status["agents"], next(iter(status["lessons"]), None)
    await drill.call("/acting", {"acting": True})
    await shop.go_cold()
    await drill.phase("second-outage", "The gateway restarted, with no patches", shop, url)
    await until("the thresholds did not trigger a patch", lambda: loop.gateway.patches.active)
    await loop.healer.tick()
    decision = loop.healer.prescriber.last_decision
    drill.check(
        "The rebuilt specialist takes the second incident", decision and decision.agent == SHAPER
    )
    attempt = drill.propose(Change(RESTART))
    await refusals.expect_refusal(drill, "a second restart", "FORBIDDEN_BY_LESSON", attempt)
    drill.check("The stored lesson refuses a second restart", result["gates"][-1]["held"])
    await shop.go_cold()
    again = await drill.phase("second-mitigated", "Found by thresholds, with no alert", shop, url)
    drill.check("The second incident is mitigated too", not again["errors"] and again["ok"] >= 48)


async def _compare_with_generated(drill: Drill, shop: Shop) -> None:
    """One client's 100 requests, and then 20 other clients, all for a few items."""
    clients = ["hog"] * 100 + [f"customer-{n}" for n in range(20)]
    crowd = [Visit(SALE[n % 3].target, {"Authorization": who}) for n, who in enumerate(clients)]
    drill.result["fairness"] = rows = []
    for name, about, change in [
        ("hog-token-bucket", "One greedy client: a queue, and the existing bucket", _BUCKET),
        ("hog-generated", "A queue, and the sandboxed template", refusals.limiter()),
    ]:
        phase = await drill.phase_without_healer(name, about, shop, change, _QUEUE, visits=crowd)
        served = sum(status == 200 for status, _ in phase["replies"][100:])
        rows.append({"phase": name, "source": "measured", "others": 20, "othersServed": served})


async def _dependent_service(drill: Drill, shop: Shop, folder: Path) -> None:
    config: Json = {"watch": {"enabled": False}, "patches": {"maxWaitMs": 10_000}}
    async with (
        storefront(shop.url) as front,
        running(front, folder, Settings(Config.model_validate(SCOPE | config))) as loop,
    ):
        loop.governor.set_acting(True)
        await shop.go_cold()
        await drill.phase(
            "dependent-outage", "A service that calls the shop", shop, loop.gateway.url
        )
        drill.folder = folder
        await drill.call("/alerts", _ALERT)
        await shop.go_cold()
        about = "Its pool inferred from timings alone"
        mended = await drill.phase("dependent-mitigated", about, shop, loop.gateway.url)
    drill.check("A dependent service is protected", mended["serviceProtected"])
