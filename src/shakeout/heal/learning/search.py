"""Fitting a model of the service to its traffic, and choosing a plan by replay."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import median

from shakeout.heal.changes import BUCKET, COALESCE, LIMIT, Change
from shakeout.heal.diagnosis import Finding
from shakeout.heal.extras import load_replay_libraries
from shakeout.heal.learning.replay import Outcome, Plan, ServiceModel, replay
from shakeout.heal.learning.trace import Trace
from shakeout.heal.settings import Config, Service
from shakeout.heal.signing import Json
from shakeout.heal.traffic import Arrival, Figures

MOST_POOL_LOAD = 0.85
_CLOSE_ENOUGH = 0.15
_RATES = (1, 2, 3, 5, 8, 10, 15, 20, 30, 40, 60, 80, 100, 150, 200, 300, 500, 1000, 2000, 5000)
_CAPACITIES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 200)
_POOL_SIZES = sorted({round(1.1**power) for power in range(80)})
_QUEUE = 500
_ENDLESS_SECONDS = 60.0

BUCKETS = tuple(
    Change(BUCKET, {"capacity": capacity, "refill": rate})
    for rate, capacity in product(_RATES, _CAPACITIES)
)


def model_of(finding: Finding, trace: Trace, known: Service, mounted: Plan) -> ServiceModel | None:
    """A service that has been full for a while shows its pace, and by Little's law its pool."""
    arrivals, query = finding.arrivals, finding.unloaded
    told = known.pool_size or known.query_ms or any(each.pool for each in arrivals)
    if (told or finding.is_burst) and (model := fit_model(arrivals, trace, known, mounted)):
        return model
    ends = sorted(a.end for a in arrivals if a.ok and a.inside and not a.hit)
    ends = [each for each in ends if each >= finding.since]
    if not query or len(ends) < 5 or ends[-1] <= ends[0]:
        return None
    pace = (len(ends) - 1) / (ends[-1] - ends[0])
    size = known.pool_size or max(1, round(pace * query))
    waits = [each.seconds for each in finding.lost]
    return ServiceModel(size, size / pace, median(waits) if waits else _ENDLESS_SECONDS)


def fit_model(
    arrivals: Sequence[Arrival], trace: Trace, known: Service, mounted: Plan = ()
) -> ServiceModel | None:
    """None unless a pool that runs out explains the failures that were seen."""

    def usual(chosen: Callable[[Arrival], bool], quantile: float) -> float | None:
        times = sorted(a.upstream_seconds for a in arrivals if a.upstream_seconds and chosen(a))
        return times[int(len(times) * quantile)] if times else None

    timeout = usual(lambda a: a.failed, 0.25)
    timeout = known.pool_timeout_ms / 1000 if known.pool_timeout_ms else timeout
    size = known.pool_size or next((a.pool[1] for a in reversed(arrivals) if a.pool), None)
    hit = usual(lambda a: bool(a.hit), 0.5) or ServiceModel.hit
    seen = Figures.of(arrivals).error_rate
    # The quickest misses did not wait for a connection. But a service may not say what is a miss,
    # and then its quickest replies may have needed no query at all.
    for quantile in (0.02, 0.25, 0.5, 0.75, 0.95):
        query = usual(lambda a: a.ok and not a.hit, quantile)
        query = known.query_ms / 1000 if known.query_ms else query
        if query is None or timeout is None:
            break
        # Latency also holds the time spent on the way, which the pool's pace gives away.
        travel = 0.0 if known.query_ms or not size else max(0, query - _pace(arrivals, size))
        patience = timeout if known.pool_timeout_ms else max(0, timeout - travel)
        sizes = [size] if size else _POOL_SIZES
        models = [ServiceModel(each, query - travel, patience, hit) for each in sizes]
        outcomes = replay(trace, [mounted] * len(models), models)
        fits = zip((each.figures.error_rate for each in outcomes), models, strict=True)
        rate, model = min(fits, key=lambda fit: abs(fit[0] - seen))
        told = known.pool_size and known.query_ms and known.pool_timeout_ms
        if rate > 0 and (told or abs(rate - seen) <= max(_CLOSE_ENOUGH, seen / 2)):
            return model
    return None


def _pace(arrivals: Sequence[Arrival], pool_size: int) -> float:
    """The usual time between two queries on one connection, which a query cannot outlast."""
    ends = sorted(
        a.at + a.seconds for a in arrivals if a.ok and a.hit is False and a.upstream_seconds
    )
    gaps = [later - end for end, later in zip(ends, ends[pool_size:], strict=False)]
    return (median(gaps) if len(gaps) >= 4 else 0) or math.inf


def candidates(model: ServiceModel, wait_ms: float) -> list[Plan]:
    shares = (0.5, MOST_POOL_LOAD, 1, 1.5, 2)
    sizes = sorted({min(model.room, max(1, int(model.pool_size * share))) for share in shares})
    queue = min(max(_QUEUE, round(wait_ms / 1000 * model.pool_size / model.query)), 10_000)
    limits = [Change(LIMIT, {"limit": n, "queue": queue, "waitMs": wait_ms}) for n in sizes]
    roomy = [each for each in BUCKETS if each.params["capacity"] == 100][5::2]
    mixes = product([None, *roomy], [None, Change(COALESCE)], [None, *limits])
    plans = [tuple(filter(None, mix)) for mix in mixes if mix[1] or mix[2]]
    return [*((each,) for each in BUCKETS), *plans]


@dataclass(frozen=True)
class Candidate:
    outcome: Outcome
    violations: tuple[str, ...]
    """With any, it is offline-only."""

    @property
    def adapts(self) -> bool:
        """A limit finds the pool's capacity once it is live. A bucket's rate stays a guess."""
        actions = {each.action for each in self.outcome.plan}
        return LIMIT in actions and BUCKET not in actions

    @property
    def safe(self) -> bool:
        figures = self.outcome.figures
        has_room = self.adapts or self.outcome.pool_load <= MOST_POOL_LOAD
        return figures.errors == 0 and figures.ok > 0 and has_room

    @property
    def rank(self) -> tuple[float, ...]:
        """What adapts, then most served, least waiting, and the highest rate and capacity.

        Lower is better.
        """
        outcome, none = self.outcome, {"refill": 1e9, "capacity": 1e9}
        bucket = next((each.params for each in outcome.plan if each.action == BUCKET), none)
        quickness = (outcome.pool_wait, outcome.figures.p99_ms or 0)
        roominess = (-bucket["refill"], -bucket["capacity"])
        return (not self.adapts, -outcome.figures.ok, *quickness, *roominess)

    def to_json(self) -> Json:
        return outcome_json(self.outcome) | {
            "offlineOnly": bool(self.violations),
            "violations": list(self.violations),
        }


def outcome_json(outcome: Outcome) -> Json:
    return {
        "source": "replayed",
        "plan": [str(each) for each in outcome.plan],
        **outcome.figures.to_json(),
        "poolLoad": outcome.pool_load,
    }


@dataclass(frozen=True)
class Search:
    model: ServiceModel
    control: Outcome
    candidates: list[Candidate]
    timing: Json

    @cached_property
    def qualified(self) -> list[Candidate]:
        allowed = (each for each in self.candidates if each.safe and not each.violations)
        return sorted(allowed, key=lambda each: each.rank)

    def to_json(self) -> Json:
        offline = [each for each in self.candidates if each.safe and each.violations]
        best_offline = min(offline, key=lambda each: each.rank, default=None)
        allowed = [each for each in self.candidates if not each.violations]
        return {
            "source": "replayed",
            "service": {
                "poolSize": self.model.pool_size,
                "queryMs": round(self.model.query * 1000, 1),
                "poolTimeoutMs": round(self.model.timeout * 1000, 1),
            },
            "policies": len(self.candidates),
            "offlineOnly": len(self.candidates) - len(allowed),
            "qualified": len(self.qualified),
            "noAction": outcome_json(self.control),
            "best": self.qualified[0].to_json() if self.qualified else None,
            "bestOfflineOnly": best_offline and best_offline.to_json(),
            "paretoFront": [each.to_json() for each in pareto_front(allowed)],
            "timing": self.timing,
        }


def search(
    trace: Trace,
    model: ServiceModel,
    config: Config,
    violations: Callable[[Change], Sequence[str]],
    wait_ms: float | None = None,
    *,
    buckets: bool = True,
) -> Search:
    started = time.perf_counter()
    plans = candidates(model, wait_ms or config.patches.max_wait_ms)
    plans = [plan for plan in plans if buckets or all(each.action != BUCKET for each in plan)]
    broken = [tuple(code for each in plan for code in violations(each)) for plan in plans]
    ready = time.perf_counter()
    control, *outcomes = replay(trace, [(), *plans], [model], config.watch.window_seconds)
    seconds = {
        "importMs": load_replay_libraries(),
        "startupMs": ready - started,
        "computeMs": time.perf_counter() - ready,
    }
    seconds["totalMs"] = sum(seconds.values())
    timing = {name: round(each * 1000, 2) for name, each in seconds.items()}
    return Search(model, control, list(map(Candidate, outcomes, broken)), timing)


def pareto_front(among: Sequence[Candidate]) -> list[Candidate]:
    """Those that nothing beats on served, failed, P99 and pool load at once. Ties appear once."""
    front: dict[tuple[float, ...], Candidate] = {}
    for each in sorted(among, key=lambda each: (_costs(each.outcome), each.rank)):
        costs = _costs(each.outcome)
        if not any(all(a <= b for a, b in zip(kept, costs, strict=True)) for kept in front):
            front[costs] = each
    return list(front.values())


def _costs(outcome: Outcome) -> tuple[float, ...]:
    figures = outcome.figures
    return (-figures.ok, figures.errors, figures.p99_ms or 1e12, outcome.pool_load)
