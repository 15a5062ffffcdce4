"""What the gateway remembers of recent requests, and the figures that are drawn from it."""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from operator import attrgetter
from statistics import fmean, median_low

from shakeout.heal.signing import Json

PENDING, ABANDONED = 0, 499
RECOVERED_SHARE = 0.95
# Whoever hangs up sooner has changed their mind. Whoever does so later was not served.
IMPATIENT_SECONDS = 1.0
_TOLERATED_ERRORS = 0.01
_MOST_KEPT = 100_000
_MOST_EXPORTED = 20_000


@dataclass(slots=True, eq=False)
class Arrival:
    at: float
    target: str | None
    """The path and query of a safe read. It stays in memory."""
    client: int = 0
    status: int = PENDING
    seconds: float = 0.0
    upstream_seconds: float | None = None
    hit: bool | None = None
    pool: tuple[int, int] | None = None
    """Connections in use, and in all."""
    shared_as: int | None = None
    """Equal for requests that could have had one reply between them."""
    route: str = "/"
    inside: int = 0
    """How many of its route were at the service when it was sent, itself among them."""
    shed: bool = False
    """A patch turned it away."""
    unreachable: bool = False
    queued: float = 0.0
    """How many of its `seconds` a patch held it for, before it was sent."""

    @property
    def at_service(self) -> float:
        """What a diagnosis goes by: the gateway's own queue is not the service's slowness."""
        return self.seconds - self.queued

    @property
    def end(self) -> float:
        """For one that is still unanswered, when that was last known."""
        return self.at + self.seconds

    @property
    def failed(self) -> bool:
        return self.status >= 500 and not self.shed

    @property
    def ok(self) -> bool:
        return self.status < 500 and self.status not in (PENDING, 429, ABANDONED)


_as_row = attrgetter(*Arrival.__dataclass_fields__)


class Recorder:
    """The gateway writes one, and the healer keeps a copy. Both read one monotonic clock."""

    def __init__(self) -> None:
        self.ended: deque[Arrival] = deque(maxlen=_MOST_KEPT)
        self.pending: set[Arrival] = set()
        self._count = 0

    def end(self, arrival: Arrival) -> None:
        self.pending.discard(arrival)
        self.ended.append(arrival)
        self._count += 1

    def recent(self, since: float) -> list[Arrival]:
        """All that were under way at `since` or later, in order of arrival."""
        lately = [*takewhile(lambda each: each.at + each.seconds >= since, reversed(self.ended))]
        return sorted([*reversed(lately), *self.pending], key=attrgetter("at"))

    def export(self, cursor: int, now: float) -> Json:
        """Those that have ended since `cursor`, and those that have not."""
        for each in self.pending:
            each.seconds = now - each.at
        news = [*islice(reversed(self.ended), min(self._count - cursor, _MOST_EXPORTED))]
        return {
            "cursor": self._count,
            "ended": list(map(_as_row, reversed(news))),
            "pending": list(map(_as_row, self.pending)),
        }

    def absorb(self, exported: Json) -> int:
        """Returns the cursor to ask with next."""
        self.ended.extend(Arrival(*row) for row in exported["ended"])
        self.pending = {Arrival(*row) for row in exported["pending"]}
        return int(exported["cursor"])


def settled(arrivals: Iterable[Arrival], late_after: float) -> list[Arrival]:
    """Up to the first that may yet be on time: refusals come first, and would bias the rest."""
    known = takewhile(lambda each: each.status != PENDING or each.seconds >= late_after, arrivals)
    return [a for a in known if a.status != ABANDONED or a.seconds >= IMPATIENT_SECONDS]


def full_at(outcomes: Sequence[tuple[int, bool]], least: int) -> int | None:
    """The concurrency at which requests fail, if they are served below it.

    Each outcome is a concurrency and whether the request failed. Each side needs `least` of them.
    """
    crowd = median_low([inside for inside, failed in outcomes if failed] or [0])
    below = [failed for inside, failed in outcomes if inside < crowd]
    above = [failed for inside, failed in outcomes if inside >= crowd]
    if min(below.count(False), len(above)) < least:
        return None
    return crowd if fmean(above) - fmean(below) >= 0.7 else None


@dataclass(frozen=True)
class Figures:
    """Always shown together, since no 5xx may mean that nobody was served. None is unknown."""

    requests: int
    ok: int
    refused: int
    errors: int
    p99_ms: float | None
    """Of the successful requests."""
    pool_peak: int | None = None
    hit_rate: float | None = None

    @classmethod
    def of(cls, arrivals: Sequence[Arrival]) -> "Figures":
        times = sorted(each.seconds for each in arrivals if each.ok)
        errors = sum(each.failed for each in arrivals)
        hits = [each.hit for each in arrivals if each.hit is not None]
        return cls(
            requests=len(arrivals),
            ok=len(times),
            refused=len(arrivals) - len(times) - errors,
            errors=errors,
            p99_ms=round(times[math.ceil(len(times) * 0.99) - 1] * 1000, 1) if times else None,
            pool_peak=max((each.pool[0] for each in arrivals if each.pool), default=None),
            hit_rate=round(sum(hits) / len(hits), 3) if hits else None,
        )

    @property
    def ok_rate(self) -> float:
        return self.ok / max(self.requests, 1)

    @property
    def error_rate(self) -> float:
        return self.errors / max(self.requests, 1)

    @property
    def protected(self) -> bool:
        return self.ok > 0 and self.error_rate <= _TOLERATED_ERRORS

    @property
    def recovered(self) -> bool:
        return self.ok_rate >= RECOVERED_SHARE

    def __str__(self) -> str:
        p99 = "unknown" if self.p99_ms is None else f"{self.p99_ms:,.0f} ms"
        peak = "unknown" if self.pool_peak is None else self.pool_peak
        return (
            f"{self.ok} of {self.requests} served, {self.refused} refused, {self.errors} failed, "
            f"P99 {p99}, pool peak {peak}"
        )

    def to_json(self) -> Json:
        return {
            "requests": self.requests,
            "ok": self.ok,
            "refused": self.refused,
            "errors": self.errors,
            "p99Ms": self.p99_ms,
            "poolPeak": self.pool_peak,
            "hitRate": self.hit_rate,
            "serviceProtected": self.protected,
            "businessRecovered": self.recovered,
        }
