"""How well each route is served, and whether a change made that better or worse."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from shakeout.heal.traffic import Arrival, settled

_MARGIN = 0.02
# The figures are looked at four times a second, so chance alone must very seldom cross the line.
_DEVIATIONS = 3
_LEAST_REQUESTS = 5
_SLOWER_SECONDS = 0.1
_REFUSAL_COST = 0.75


@dataclass(frozen=True)
class Measure:
    requests: int
    served: int
    """With success, before the client left, and by the deadline."""
    late: int
    """Of those served, the ones that took far longer than is usual for the route."""
    refused: int
    errors: int
    median_seconds: float | None
    seconds: float
    completed: int
    """Successes that ended within those `seconds`, whenever they arrived."""

    @property
    def share(self) -> float:
        return self.served / max(self.requests, 1)

    @property
    def harm(self) -> float:
        """From 0 to 1. A prompt refusal or a late reply is nearly as bad as a failure."""
        lost = self.requests - self.served - self.refused
        return (lost + _REFUSAL_COST * (self.refused + self.late)) / max(self.requests, 1)


def measure(
    arrivals: Sequence[Arrival], since: float, late_after: float, deadline: float
) -> Measure:
    cohort = settled([each for each in arrivals if each.at >= since], late_after)
    times = [each.seconds for each in cohort if each.ok and each.seconds <= deadline]
    return Measure(
        requests=len(cohort),
        served=len(times),
        late=sum(each >= late_after for each in times),
        refused=sum(each.shed or each.status == 429 for each in cohort),
        errors=sum(each.failed for each in cohort),
        median_seconds=median(times) if times else None,
        seconds=max(0, max((each.end for each in arrivals), default=since) - since),
        completed=sum(each.ok and each.end >= since for each in arrivals),
    )


def regression(
    before: Mapping[str, Measure], after: Mapping[str, Measure], troubled: Collection[str]
) -> str | None:
    """Why a patch should go, if it should. The healthy routes are heard first."""
    for route in sorted(after, key=lambda route: route in troubled):
        if why := _worse(before.get(route), after[route], route in troubled):
            return f"on {route} {why}"
    return None


def _worse(before: Measure | None, after: Measure, troubled: bool) -> str | None:
    if after.requests < _LEAST_REQUESTS:
        return None
    if before is None or before.requests < _LEAST_REQUESTS:
        turned_away = after.requests >= 4 * _LEAST_REQUESTS and 2 * after.refused > after.requests
        return "over half of the requests are refused" if turned_away else None
    # Under overload the share served falls whenever more arrive, through no fault of the patch.
    if _share_fell(before, after) and (not troubled or _pace_fell(before, after)):
        return f"the share served in time fell from {before.share:.0%} to {after.share:.0%}"
    was, now = before.median_seconds, after.median_seconds
    if troubled or was is None or now is None or after.served < 4 * _LEAST_REQUESTS:
        return None
    if now > 2 * was + _SLOWER_SECONDS:
        return f"the median latency rose from {was * 1000:,.0f} to {now * 1000:,.0f} ms"
    return None


def is_suffering(usual: Measure | None, lately: Measure) -> bool:
    """From the few requests of a second or two, so it asks for less proof than a rollback."""
    if usual is None or lately.requests < _LEAST_REQUESTS:
        return False
    slower = (lately.median_seconds or 0) > 1.5 * (usual.median_seconds or 0) + _SLOWER_SECONDS
    return slower or lately.share < usual.share - 0.2


def _share_fell(before: Measure, after: Measure) -> bool:
    pooled = (before.served + after.served + 1) / (before.requests + after.requests + 2)
    noise = math.sqrt(pooled * (1 - pooled) * (1 / before.requests + 1 / after.requests))
    return before.share - after.share > max(_MARGIN, _DEVIATIONS * noise)


def _pace_fell(before: Measure, after: Measure) -> bool:
    if not before.seconds:
        return True
    longer = after.seconds / before.seconds
    expected = before.completed * longer
    # A full pool finishes its work far more evenly than chance would, so one deviation is plenty.
    noise = math.sqrt(expected * (1 + longer))
    return after.seconds >= 2 and after.completed < expected * (1 - _MARGIN) - noise


def did_not_help(
    before: Mapping[str, Measure], after: Mapping[str, Measure], routes: Collection[str]
) -> str | None:
    """Asked when probation ends, of the routes that the patch was for."""
    rates = [
        (before[route].errors / before[route].requests, after[route].errors / after[route].requests)
        for route in routes
        if route in before and route in after and after[route].requests >= 4 * _LEAST_REQUESTS
    ]
    if rates and all(was > 0.1 and now > 0.75 * was for was, now in rates):
        return f"it did not help: {rates[0][1]:.0%} still fail"
    return None


def gain(before: Mapping[str, Measure], after: Mapping[str, Measure]) -> float | None:
    """The drop in harm, each route weighing as much as its traffic. None if nothing compares."""
    both = [route for route in after if route in before]
    total = sum(after[route].requests for route in both)
    drops = ((before[route].harm - after[route].harm) * after[route].requests for route in both)
    return sum(drops) / total if total else None
