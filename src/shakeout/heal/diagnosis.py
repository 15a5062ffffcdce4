"""What is wrong with one route, from its own requests.

A slow dependency raises concurrency too, so that the two go together proves nothing. What tells
them apart is the order. Under overload, latency climbs with concurrency before the first request
is lost. When a dependency breaks, the first is lost at a concurrency that was fine just before.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from shakeout.heal.traffic import (
    ABANDONED,
    IMPATIENT_SECONDS,
    PENDING,
    Arrival,
    Figures,
    full_at,
    settled,
)

OVERLOAD, DEPENDENCY, SLOW_DEPENDENCY = "overload", "dependency", "slow-dependency"
DOWN, UNKNOWN = "down", "unknown"

_TIMED_OUT = 504
_CALM_REQUESTS, _CALM_SECONDS = 20, 2.0
_SUSTAINED_SECONDS = 2.5
_LEAD_IN_SECONDS = 1.0
_LEAST_CROWD, _TIMES_AS_DENSE = 10, 3


@dataclass(frozen=True)
class Symptoms:
    """What lessons are matched by."""

    failed: float
    stalled: float
    """The share that was late, or that clients gave up on."""
    seconds: float
    """How long such a request took."""
    slowdown: float
    """How many times slower successes had become with concurrency, when the trouble began."""

    def likeness(self, other: "Symptoms") -> float:
        def times_apart(one: float, another: float, least: float) -> float:
            return abs(math.log10(max(one, least) / max(another, least)))

        differences = (
            0.7 * abs(self.failed - other.failed),
            0.7 * abs(self.stalled - other.stalled),
            0.6 * times_apart(self.seconds, other.seconds, 0.02),
            1.5 * times_apart(min(self.slowdown, 2), min(other.slowdown, 2), 1),
        )
        return max(0.0, 1 - max(differences))


@dataclass(frozen=True)
class Finding:
    route: str
    diagnosis: str
    reason: str
    symptoms: Symptoms
    arrivals: list[Arrival]
    """Those whose outcome is known, from just before the trouble began."""
    since: float
    """Where a fair measure of the trouble starts."""
    is_burst: bool
    """All had arrived before the first went wrong, so rates mean nothing."""
    unloaded: float | None
    """The latency at low concurrency."""
    growing: bool
    """Requests have piled up for some seconds, and still do."""
    calm_until: float | None
    """When the trouble began. None unless the route was seen to be well just before."""

    @property
    def lost(self) -> list[Arrival]:
        return [each for each in self.arrivals if each.failed or each.status == ABANDONED]

    @property
    def patience(self) -> float | None:
        """How long clients wait, if enough of them have given up to tell."""
        waits = sorted(each.seconds for each in self.arrivals if each.status == ABANDONED)
        return waits[len(waits) // 4] if len(waits) >= 3 else None

    @property
    def situation(self) -> str:
        """In words, for people and for lessons that were written without symptoms."""
        if self.diagnosis != OVERLOAD:
            quick = self.symptoms.seconds < 0.1
            return f"{self.diagnosis}: {'immediate errors' if quick else 'slow failures'}"
        hit_rate = Figures.of(self.arrivals).hit_rate
        signs = [
            "overload: requests time out waiting for a connection",
            "cache misses stampede" if hit_rate is not None and hit_rate < 0.5 else "",
            "pool exhausted" * any(a.pool and a.pool[0] >= a.pool[1] for a in self.arrivals),
        ]
        return "; ".join(filter(None, signs))


def is_bad(arrival: Arrival, late_after: float) -> bool:
    if arrival.shed:
        return False
    too_long = min(late_after, IMPATIENT_SECONDS) if arrival.status == ABANDONED else late_after
    return arrival.failed or arrival.at_service >= too_long


def diagnose(route: str, history: Sequence[Arrival], late_after: float) -> Finding | None:
    """`history` is in order of arrival, with those still unanswered. None if nothing went wrong
    at the service."""
    known = settled(history, late_after)
    sent = [each for each in known if each.inside]
    marks = [is_bad(each, late_after) for each in sent]
    if not any(marks):
        return None
    first = _onset(sent, marks)
    episode, onset = sent[first:], sent[first]
    bad = [each for each in episode if is_bad(each, late_after)]
    fine = [a for a in sent[:first] if a.ok and not a.hit and not is_bad(a, late_after)]
    knee = median(each.inside for each in bad[:3])
    failed = sum(each.failed and each.status != _TIMED_OUT for each in bad)
    in_turn = _served_in_turn(sent, onset)
    symptoms = Symptoms(
        round(failed / len(episode), 2),
        round((len(bad) - failed) / len(episode), 2),
        round(median(each.at_service for each in bad), 3),
        round(max(in_turn) / min(in_turn) if in_turn else _slowdown(fine, knee), 2),
    )
    if 2 * sum(each.unreachable for each in bad) > len(bad):
        diagnosis, reason = DOWN, "the service refuses or drops connections"
    elif in_turn:
        diagnosis, reason = OVERLOAD, "requests queued, and were served ever later until too late"
    else:
        diagnosis, reason = _explained(episode, bad, fine, knee, symptoms)
    is_burst = history[-1].at < onset.end
    was_calm = first >= _CALM_REQUESTS and sum(marks[first - _CALM_REQUESTS : first]) <= 1
    lead_in = onset.at - _LEAD_IN_SECONDS
    quiet = [each.at_service for each in fine if each.inside <= max(3, knee / 4)][-3:]
    return Finding(
        route,
        diagnosis,
        reason,
        symptoms,
        [each for each in known if each.at >= lead_in],
        lead_in if is_burst else onset.at,
        is_burst,
        median(quiet) if quiet else min(in_turn, default=None),
        _is_growing(history, onset.at, late_after),
        onset.at if was_calm else None,
    )


def _explained(
    episode: list[Arrival], bad: list[Arrival], fine: list[Arrival], knee: float, seen: Symptoms
) -> tuple[str, str]:
    if seen.slowdown >= 1.5:
        grew = f"latency grew {seen.slowdown:.1f}-fold with concurrency"
        return OVERLOAD, f"{grew}, and trouble began at {knee:.0f} requests at once"
    crowds = sorted(each.inside for each in fine) or [1]
    usual, share = crowds[len(crowds) * 9 // 10], seen.failed + seen.stalled
    # Slow failures make a crowd of their own. Quick ones do not, so theirs is evidence: a full
    # pool that refuses at once shows no latency, and its failures and successes alternate.
    served = [each.at_service for each in (*fine, *episode) if each.ok and not each.hit]
    if seen.failed > seen.stalled and served and seen.seconds < median(served):
        during = [each for each in episode if each.at <= bad[-1].at and not each.hit]
        if crowd := full_at([(each.inside, each.failed) for each in during], least=8):
            return OVERLOAD, f"requests fail at {crowd} at once, and are served below that"
        uncrowded = median(each.inside for each in bad) <= usual
    else:  # the third to go wrong has the first two beside it
        uncrowded = knee <= 1.25 * usual + 2
    # Half of a few requests may fail by chance, and a diagnosis is not lightly changed.
    if share >= 0.5 and len(bad) >= (5 if share > 0.9 else 12) and uncrowded:
        fails = seen.failed >= seen.stalled
        what = f"{share:.0%} {'fail' if fails else 'stall'}"
        return (
            DEPENDENCY if fails else SLOW_DEPENDENCY,
            f"{what}, and it began at only {knee:.0f} at once, with no slowing before",
        )
    return UNKNOWN, f"{share:.0%} go wrong, and neither load nor a broken dependency explains it"


def _onset(sent: list[Arrival], marks: list[bool]) -> int:
    """The first bad request of the latest trouble. Stray errors before it are passed over."""
    rows = [row for row, bad in enumerate(marks) if bad]
    start = rows[0]
    for earlier, later in pairwise(rows):
        if later - earlier > _CALM_REQUESTS and sent[later].at - sent[earlier].at > _CALM_SECONDS:
            start = later
    latest = marks[max(start, rows[-1] - 50) : rows[-1] + 1]
    allowance = sum(latest) / len(latest) / 4
    excess, lowest, onset = 0.0, 0.0, start
    for row in range(start, rows[-1] + 1):
        if marks[row] and excess < lowest:
            lowest, onset = excess, row
        excess += marks[row] - allowance
    return onset


def _slowdown(fine: list[Arrival], knee: float) -> float:
    crowded = [each.at_service for each in fine if each.inside > 0.6 * knee][-10:]
    quiet = [each.at_service for each in fine if each.inside <= 0.5 * knee]
    if knee < 4 or len(crowded) < 2 or not quiet or fmean(crowded) - fmean(quiet) < 0.02:
        return 1.0
    return fmean(crowded) / max(fmean(quiet), 0.001)


def _served_in_turn(sent: list[Arrival], onset: Arrival) -> list[float]:
    """How long each success took, if the trouble began in a sudden crowd that stood in a queue.

    Requests that are sent together reach the pool in any order, so the first sent may be the first
    to fail. The queue still shows: successes go on coming, ever later, until the rest time out.
    """
    crowd = [each for each in sent if each.at < onset.end and each.end > onset.at]
    served = [each for each in crowd if each.ok and not each.hit and each.at_service > 0]
    if len(crowd) < _LEAST_CROWD or len(served) < 3 or onset.ok:
        return []
    sudden, whole = crowd[-1].at - crowd[0].at, sent[-1].at - sent[0].at
    if len(crowd) * (whole - sudden) < _TIMES_AS_DENSE * (len(sent) - len(crowd)) * sudden:
        return []
    times = [each.at_service for each in served]
    room = onset.end - min(each.end for each in served)
    return times if max(times) - min(times) >= max(room / 2, 0.02) else []


def _is_growing(history: Sequence[Arrival], onset: float, late_after: float) -> bool:
    if not any(each.status == PENDING and each.at_service >= late_after for each in history):
        return False
    now = max(each.end for each in history)
    arrived = sum(each.at > now - 1 for each in history)
    left = sum(each.status != PENDING and each.end > now - 1 for each in history)
    return now - onset >= _SUSTAINED_SECONDS and arrived > left
