"""What a planner is told and what it answers, and the planner that needs no model."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from shakeout.heal.changes import BREAKER, BUCKET, GENERATED, LIMIT, Change
from shakeout.heal.diagnosis import DOWN, OVERLOAD, UNKNOWN, Finding
from shakeout.heal.learning.replay import Plan
from shakeout.heal.learning.search import Candidate, Search
from shakeout.heal.learning.topology import DIAGNOSTIC, SHAPER, Topology
from shakeout.heal.settings import Config
from shakeout.heal.signing import Json
from shakeout.heal.traffic import Arrival

RULES = "rule-based"
_FAILURES = 10
_LEAST_PROBE_MS, _MOST_PROBE_MS = 250, 5000
_BURST_MS = 1000
_PATIENT_MS = 30_000
_HEADROOM = 8


@dataclass(frozen=True)
class Briefing:
    alerts: Sequence[str]
    finding: Finding
    search: Search | None
    options: Sequence[Candidate]
    """Best first. Policy, lessons and earlier rollbacks have been taken into account."""
    lessons: Sequence[Json]
    mounted: Plan
    barred: Collection[str]
    """The actions that a lesson forbids, or that were rolled back."""
    queue_depth: int


@dataclass(frozen=True)
class Decision:
    planner: str
    agent: str
    reason: str
    plan: Plan = ()
    gap: str | None = None


class Planner(Protocol):
    label: str
    topology: Topology

    async def decide(self, briefing: Briefing) -> Decision: ...

    async def draft(self, gap: str, rejections: Sequence[str]) -> str | None:
        """Code for a limiter, or None to use the reviewed template."""


def busiest_client(arrivals: Sequence[Arrival]) -> float | None:
    """Its share of the traffic. None when too few clients can be told apart."""
    counts = Counter(each.client for each in arrivals)
    return max(counts.values()) / len(arrivals) if len(counts) >= 5 else None


def remedy_for(finding: Finding) -> tuple[str | None, str]:
    """The tool that the evidence calls for, or None and why there is none."""
    if finding.diagnosis in (UNKNOWN, DOWN):
        return None, finding.reason
    if finding.diagnosis == OVERLOAD:
        if len(finding.lost) >= 3 or finding.growing:
            return LIMIT, ""
        return None, "replies are late, but none is lost and the backlog is not growing"
    sent = [each for each in finding.arrivals if each.inside][-5 * _FAILURES :]
    served = [each for each in sent if each.ok and each.at >= finding.since]
    if len(finding.lost) >= _FAILURES and not served:
        return BREAKER, ""
    return None, "requests may still be served, and a breaker would turn them away"


def queue_wait_ms(finding: Finding, config: Config) -> float:
    most = config.patches.max_wait_ms
    if finding.patience:
        return min(most, round(finding.patience * 1000 / 2))
    # While every client waits and is served, a refusal would be the first loss.
    is_set = "max_wait_ms" in config.patches.model_fields_set
    return most if finding.lost or is_set else _PATIENT_MS


def fitted(change: Change, finding: Finding) -> Change:
    """Whoever planned it, a patch is for the failing route alone, and a limit adapts."""
    params = dict(change.params)
    if change.action == LIMIT and isinstance(params.get("limit"), int | float):
        params.setdefault("maxLimit", _HEADROOM * params["limit"])
        if finding.lost:
            params.setdefault("burstMs", _BURST_MS)
    return Change(change.action, params).on(finding.route)


class RulePlanner:
    label = RULES

    def __init__(self, topology: Topology) -> None:
        self.topology = topology

    async def decide(self, briefing: Briefing) -> Decision:
        finding, mounted = briefing.finding, {each.action for each in briefing.mounted}
        if finding.diagnosis != OVERLOAD:
            plan: Plan = () if BREAKER in mounted else (_breaker(finding),)
            return Decision(RULES, DIAGNOSTIC, f"nobody is served: {finding.reason}", plan)
        if briefing.search is None:
            return Decision(RULES, DIAGNOSTIC, "too few were served to size a limit")
        agent = SHAPER if SHAPER in self.topology.agents else DIAGNOSTIC
        best = briefing.options[0].outcome if briefing.options else None
        plan = best.plan if best else ()
        if agent == SHAPER:
            plan = _shaped(plan, briefing, briefing.search)
        else:
            plan = tuple(each for each in plan if each.action not in mounted)
        share = busiest_client(finding.arrivals) or 0
        if share > 0.5 and GENERATED not in mounted and not (best and best.figures.recovered):
            gap = f"one client sends {share:.0%} of the traffic, and no tool tells clients apart"
            brake = tuple(each for each in plan if each.action == LIMIT)
            return Decision(RULES, DIAGNOSTIC, "no existing tool serves the others", brake, gap)
        if best is None:
            return Decision(RULES, agent, "no policy qualifies in replay")
        if not plan:
            return Decision(RULES, agent, f"it is patched already, and only `{SHAPER}` retunes")
        return Decision(RULES, agent, f"best in replay: {best.figures}", plan)

    async def draft(self, gap: str, rejections: Sequence[str]) -> str | None:
        return None


def _breaker(finding: Finding) -> Change:
    """About one request in four is a probe, so that a recovery is seen before many are lost."""
    arrivals = finding.arrivals
    gap_ms = 1000 * (arrivals[-1].at - arrivals[0].at) / len(arrivals)
    probe_ms = min(max(round(3 * gap_ms), _LEAST_PROBE_MS), _MOST_PROBE_MS)
    return Change(BREAKER, {"failures": _FAILURES, "probeMs": probe_ms})


def _shaped(plan: Plan, briefing: Briefing, found: Search) -> Plan:
    """The specialist's work: it retunes what is mounted, cuts the queue to what the service can
    clear within the wait, and sets a mounted bucket's refill to the service's pace."""
    pace, changes = found.model.pool_size / found.model.query, {c.action: c for c in plan}
    if limit := changes.get(LIMIT):
        clears = max(1, round(pace * limit.params["waitMs"] / 1000))
        changes[LIMIT] = Change(LIMIT, limit.params | {"queue": min(clears, limit.params["queue"])})
    for each in briefing.mounted:
        if each.action == BUCKET and each.route and BUCKET not in briefing.barred:
            changes.setdefault(BUCKET, Change(BUCKET, each.params | {"refill": round(pace)}))
    return tuple(changes.values())
