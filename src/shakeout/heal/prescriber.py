"""From a finding to changes that have passed the gates: replay, then a planner, then vetting."""

import asyncio
from collections.abc import Sequence
from functools import cache

from shakeout.base.wording import clip
from shakeout.heal.changes import GENERATED, Change, Refused
from shakeout.heal.diagnosis import OVERLOAD, Finding
from shakeout.heal.gates.behaviour import TEMPLATE, TEMPLATE_ORIGIN
from shakeout.heal.governor import Governor
from shakeout.heal.incidents import Incident
from shakeout.heal.learning.credit import badness, replayed_shares
from shakeout.heal.learning.replay import Plan, replay
from shakeout.heal.learning.search import Search, model_of, search
from shakeout.heal.learning.trace import Trace
from shakeout.heal.link import Link
from shakeout.heal.memory import Memory
from shakeout.heal.planning import Briefing, Decision, RulePlanner, fitted, queue_wait_ms
from shakeout.heal.settings import Config
from shakeout.heal.signing import Json

_MODEL_SECONDS = 30
_DRAFTS = 3


class Prescriber:
    def __init__(self, link: Link, governor: Governor, memory: Memory, config: Config) -> None:
        self.last_search: Search | None = None
        self.last_decision: Decision | None = None
        self._link, self._governor, self._memory = link, governor, memory
        self._audit, self._config = memory.audit, config

    async def prescribe(
        self, finding: Finding, incident: Incident, alerts: Sequence[str]
    ) -> tuple[Decision, Plan, Json | None]:
        """Also returns how replay would share a gain among the plan's changes."""
        trace, briefing = await asyncio.to_thread(self._study, finding, incident, alerts)
        if found := briefing.search:
            self.last_search, shown = found, found.to_json()
            summary = f"{finding.route}: {shown['qualified']} of {shown['policies']} qualify"
            shown["paretoFront"] = shown["paretoFront"][:20]
            self._audit.record("replay", summary, **shown)
        decision, plan = await self._planned(trace, briefing)
        self.last_decision = decision
        if found is None:
            return decision, plan, None
        return decision, plan, await asyncio.to_thread(replayed_shares, trace, found.model, plan)

    def _study(
        self, finding: Finding, incident: Incident, alerts: Sequence[str]
    ) -> tuple[Trace, Briefing]:
        """Runs in a thread."""
        config = self._config
        fresh = finding.arrivals[-1].at - config.watch.window_seconds
        trace = Trace([each for each in finding.arrivals if each.at >= fresh])
        active = (each.change for each in self._link.active)
        mounted = tuple(each for each in active if each.route in (finding.route, None))
        lessons = self._memory.lessons.like(finding.situation, finding.symptoms)
        barred = {each["forbids"] for each in lessons} | {
            action for action, route in incident.rolled_back if route in (finding.route, None)
        }

        # For this search alone: a verdict may depend on the time of day.
        @cache
        def verdict(action: str, *params: tuple[str, object]) -> list[str]:
            change = Change(action, dict(params)).on(finding.route)
            return [each.code for each in self._governor.policy.violations(change)]

        def violations(change: Change) -> list[str]:
            return verdict(change.action, *change.params.items())

        found, options = None, []
        if finding.diagnosis == OVERLOAD and (
            model := model_of(finding, trace, config.service, mounted)
        ):
            # While a backlog grows, each second costs. Most of the search goes on buckets, and
            # any limit that qualifies outranks them all.
            wait_ms = queue_wait_ms(finding, config)
            for buckets in (False, True) if finding.growing else (True,):
                found = search(trace, model, config, violations, wait_ms, buckets=buckets)
                options = [
                    option
                    for option in found.qualified
                    if not any(each.action in barred for each in option.outcome.plan)
                ]
                if any(each.adapts for each in options):
                    break
        return trace, Briefing(
            alerts, finding, found, options, lessons, mounted, barred, self._link.queue_depth
        )

    async def _planned(self, trace: Trace, briefing: Briefing) -> tuple[Decision, Plan]:
        planner = self._memory.planner
        if not isinstance(planner, RulePlanner):
            try:
                async with asyncio.timeout(_MODEL_SECONDS):
                    decision = await planner.decide(briefing)
                return decision, await self._vetted(decision, briefing, trace)
            except Exception as error:
                cause = clip(f"{type(error).__name__}: {error}", 200)
                summary = f"{planner.label} gave way to the rules: {cause}"
                self._audit.record("planner.failed", summary)
        decision = await RulePlanner(planner.topology).decide(briefing)
        return decision, await self._vetted(decision, briefing)

    async def _vetted(
        self, decision: Decision, briefing: Briefing, trace: Trace | None = None
    ) -> Plan:
        """All of a plan passes the gates before any of it is mounted. With `trace`, it must also
        beat no action in replay, which is where the rules' own plans come from."""
        wanted = [fitted(each, briefing.finding) for each in decision.plan]
        summary = f"{decision.agent} ({decision.planner}): {decision.reason}"
        self._audit.record("plan", summary, plan=list(map(str, wanted)))
        plan = tuple(each for each in wanted if each not in briefing.mounted)
        for change in plan:
            await self._vet(change, briefing)
        if plan and trace and (found := briefing.search):
            whole = (*briefing.mounted, *plan)
            (outcome,) = await asyncio.to_thread(replay, trace, [whole], [found.model])
            with self._governor.refusals_logged("a plan"):
                if badness(outcome.figures) >= badness(found.control.figures):
                    raise Refused("replay", "NO_BETTER", f"replay gives {outcome.figures}")
        if decision.gap:
            plan += (await self._generate(decision.gap, briefing),)
        return plan

    async def _vet(self, change: Change, briefing: Briefing) -> None:
        await self._governor.vet(change)
        with self._governor.refusals_logged(change):
            if change.action in briefing.barred:
                raise Refused("probation", "ROLLED_BACK", "it was rolled back in this incident")

    async def _generate(self, gap: str, briefing: Briefing) -> Change:
        self._audit.record("gap", gap)
        # No client may have more than half of what the pool can do.
        found = briefing.search
        half = found.model.pool_size / found.model.query / 2 if found else 0
        params = {"capacity": 10, "refill": max(10, round(half)), "route": briefing.finding.route}
        planner, rejections = self._memory.planner, list[str]()
        while len(rejections) < _DRAFTS:
            try:
                async with asyncio.timeout(_MODEL_SECONDS):
                    code = await planner.draft(gap, rejections)
                if code is None:
                    break
                change = Change(GENERATED, params, code, gap, f"written by {planner.label}")
                await self._vet(change, briefing)
                return change
            except Exception as error:
                rejections.append(clip(str(error), 300))
        change = Change(GENERATED, params, TEMPLATE, gap, TEMPLATE_ORIGIN)
        await self._vet(change, briefing)
        return change
