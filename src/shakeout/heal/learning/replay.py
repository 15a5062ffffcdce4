"""Replays recorded arrivals through bucket, coalescing, queue, cache and pool, for many policies.

Time moves in ticks of 25 ms. Within one, every array has a row for each request and a column for
each policy. The pool is a fluid: its backlog of queries drains at a steady rate.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shakeout.heal.changes import BUCKET, COALESCE, LIMIT, Change
from shakeout.heal.learning.trace import Trace
from shakeout.heal.traffic import Figures

Plan = tuple[Change, ...]
Array = NDArray[Any]

_UNLIMITED = 1e9
_NEVER = np.float32(1e30)
_ROUNDING = 1e-6
# Latencies are counted in bins that are 4% wide, from 1 ms up.
_BINS, _BIN_WIDTH = 330, math.log(1.04)
_BINNED_TOGETHER = 16


@dataclass(frozen=True)
class ServiceModel:
    pool_size: int
    query: float
    timeout: float
    """How long a query waits for a connection before it fails. All times are in seconds."""
    hit: float = 0.001

    @property
    def room(self) -> int:
        """How many queries that arrive together get a connection in time."""
        return self.pool_size + int(self.timeout * self.pool_size / self.query)


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    figures: Figures
    pool_load: float
    pool_wait: float


def replay(
    trace: Trace, plans: Sequence[Plan], models: Sequence[ServiceModel], horizon: float = 0
) -> list[Outcome]:
    """`models` has one entry, or one for each plan. Pool load is taken over at least `horizon`."""
    run = _Run(trace, plans, models)
    for start, stop in pairwise(trace.bounds):
        run.tick(start, stop)
    return run.finish(horizon)


class _Run:
    def __init__(self, trace: Trace, plans: Sequence[Plan], models: Sequence[ServiceModel]) -> None:
        self.trace, self.plans, self.model = trace, plans, models[0]
        chosen = [{each.action: each.params for each in plan} for plan in plans]

        def param(action: str, name: str) -> Array:
            return np.array([each.get(action, {}).get(name, _UNLIMITED) for each in chosen], float)

        self.capacity, self.refill = param(BUCKET, "capacity"), param(BUCKET, "refill")
        self.limit, self.queue = param(LIMIT, "limit"), param(LIMIT, "queue")
        self.coalesces = np.array([COALESCE in each for each in chosen])
        self.size = np.array([each.pool_size for each in models], float)
        self.busy_at_most = np.minimum(self.limit, self.size)
        self.drain = self.busy_at_most / self.model.query
        # A limit that is too high to save the pool is taken as no limit at all.
        self.limited = self.limit <= np.array([each.room for each in models])
        self.unlimited = ~self.limited
        self.limit = np.where(self.limited, self.limit, _UNLIMITED)
        self.patience = np.where(self.limited, param(LIMIT, "waitMs") / 1000, self.model.timeout)
        self.places, self.zeros = self.limit + self.queue, np.zeros(len(plans))
        self.turn = (1 / self.drain).astype(np.float32)
        self.warm_at = np.full((trace.cache_rows, len(plans)), _NEVER, np.float32)
        self.tokens = self.capacity.copy()
        self.jobs, self.inside, self.queries, self.errors, self.peak = np.zeros((5, len(plans)))
        self.now = 0.0
        self.followers: deque[tuple[float, Array]] = deque()
        self.latencies = np.zeros((_BINS, len(plans)))
        self.columns = np.arange(len(plans))
        self.unbinned, self.waiting_rows = np.zeros((2, _BINNED_TOGETHER, len(plans))), 0

    def tick(self, start: int, stop: int) -> None:
        trace, model = self.trace, self.model
        at = float(trace.times[start])
        span = float(trace.times[stop - 1]) - at
        self._retry_followers(at)
        self._advance(at)
        admitted = np.minimum(
            stop - start, np.floor(self.tokens + (self.refill * span + _ROUNDING))
        )
        self.tokens -= admitted
        drained, room = self.drain * span, self._room(span)
        rows = start + trace.cold[start:stop].nonzero()[0]
        places = np.maximum(0, np.floor(self.places - self.inside))
        if not len(rows):  # hits that find a free place never queue
            places[self.jobs < self.limit] = _UNLIMITED
        admitted = np.minimum(places, admitted) * (self.unlimited | (room >= 1))
        if len(rows):
            queued_for = np.maximum(0, self.jobs + 1 - self.limit) / self.drain
            served, queried, slow = self._misses(rows, start, admitted, room, queued_for)
        else:
            served, queried, slow = admitted, self.zeros, self.zeros
        self.jobs += queried
        self.queries += queried
        self.inside += served - slow + queried
        outstanding = self.jobs - drained
        self.peak = np.maximum(self.peak, outstanding)
        backlog = np.maximum(0, outstanding - self.busy_at_most) / self.drain
        self._count(slow, backlog + model.query)
        self._count(served - slow, (self.jobs >= self.limit) * backlog + model.hit)

    def _misses(
        self, rows: Array, start: int, admitted: Array, room: Array, queued_for: Array
    ) -> tuple[Array, Array, Array]:
        """How many requests are served, how many of them query, and how many wait for a query."""
        trace, now = self.trace, np.float32(self.now)
        keys, behind = trace.keys[rows], trace.behind_leader[rows]
        if len(evicted := keys[trace.evicts[rows]]):
            held = self.warm_at[evicted]
            self.warm_at[evicted] = np.where(held <= now, _NEVER, held)
        warm_at, repeats = self.warm_at.take(keys, axis=0), behind.nonzero()[0]
        empty = warm_at == _NEVER
        place = (rows - start).astype(np.float32)
        misses = reaches = place[:, None] < admitted.astype(np.float32)
        if trace.cached:
            misses = reaches & (warm_at > (self.now + queued_for).astype(np.float32))
            if len(repeats):
                misses[repeats] &= behind[repeats, None] < self.limit
        follows = (warm_at > now) & ~empty
        if len(repeats):
            follows[repeats] |= empty[repeats] if trace.cached else True
        follows &= reaches
        follows &= self.coalesces
        follows[~trace.shareable[rows]] = False
        misses = misses & ~follows
        rank = _running_total(misses)
        fits = rank <= room.astype(np.float32)
        queried = np.minimum(rank[-1], room)
        # A full queue refuses everyone after that point; a full pool fails only the misses.
        cut = np.concatenate((place, [_UNLIMITED]))[_total(fits)]
        failed = (rank[-1] - queried) * self.unlimited
        self.errors += failed
        served = np.minimum(admitted, cut + self.unlimited * _UNLIMITED) - failed
        following = _total(follows & (fits | self.unlimited))
        if len(repeats):
            leaders = rows.searchsorted(rows[repeats] - behind[repeats])
            orphans = _total(follows[repeats] & misses[leaders] & ~fits[leaders]) * self.unlimited
            self.followers.append((self.now + self.model.timeout, orphans))
            served, following = served - orphans, following - orphans
        # From here on `rank` holds when each query ends. Masked copies are slower than arithmetic.
        rank *= self.turn
        soonest = np.float32(self.now + self.model.query)
        rank += soonest + (self.jobs - self.busy_at_most).astype(np.float32) * self.turn
        np.maximum(rank, soonest, out=rank)
        fills = misses & fits
        if not trace.cached:
            np.putmask(warm_at, fills, _NEVER)
        np.minimum(warm_at, np.maximum(rank, ~fills * _NEVER), out=warm_at)
        self.warm_at[keys * (behind == 0)] = warm_at
        self.warm_at[0] = _NEVER
        return served, queried, queried + following

    def _advance(self, to: float) -> None:
        passed = max(0.0, to - self.now)
        self.tokens = np.minimum(self.capacity, self.tokens + self.refill * passed)
        left = np.maximum(0, self.jobs - self.drain * passed)
        self.inside *= left / np.maximum(self.jobs, _ROUNDING)
        self.jobs, self.now = left, self.now + passed

    def _room(self, span: float) -> Array:
        room = self.busy_at_most + (self.patience + span) * self.drain - self.jobs
        whole: Array = np.maximum(0, np.floor(room + _ROUNDING))
        return whole

    def _retry_followers(self, until: float) -> None:
        """Those whose leader failed then go to the service themselves."""
        while self.followers and self.followers[0][0] <= until:
            at, waiting = self.followers.popleft()
            self._advance(at)
            served = np.minimum(waiting, self._room(0))
            self.errors += waiting - served
            self.jobs += served
            self.queries += served
            self._count(served, self.model.timeout + self.model.query + self.jobs / self.drain)

    def _count(self, requests: Array, seconds: Array) -> None:
        self.unbinned[0, self.waiting_rows] = requests
        self.unbinned[1, self.waiting_rows] = seconds
        self.waiting_rows += 1
        if self.waiting_rows == _BINNED_TOGETHER:
            self._bin()

    def _bin(self) -> None:
        """Many ticks at once, since a NumPy call costs more than one tick's arithmetic."""
        requests, seconds = self.unbinned[:, : self.waiting_rows]
        bins = np.log(np.maximum(seconds * 1000, 1), dtype=np.float32) / _BIN_WIDTH + 0.5
        cells = np.minimum(bins, _BINS - 1).astype(int) * len(self.plans) + self.columns
        np.add.at(self.latencies.ravel(), cells.ravel(), requests.ravel())
        self.waiting_rows = 0

    def finish(self, horizon: float) -> list[Outcome]:
        self._retry_followers(math.inf)
        self._bin()
        model, requests = self.model, len(self.trace.times)
        counted = np.cumsum(self.latencies, axis=0)
        p99 = np.exp(np.argmax(counted >= counted[-1] * 0.99, axis=0) * _BIN_WIDTH)
        ok, errors = np.rint(counted[-1]), np.rint(self.errors)
        seconds = np.maximum(horizon, self.now + self.jobs / self.drain + _ROUNDING)
        load = self.queries * model.query / self.size / seconds
        peak = np.ceil(np.minimum(self.peak, self.busy_at_most))
        wait = np.maximum(0, np.minimum(self.peak, self.limit) - self.size) / self.drain
        return [
            Outcome(
                plan,
                Figures(
                    requests,
                    int(ok[i]),
                    int(requests - ok[i] - errors[i]),
                    int(errors[i]),
                    round(float(p99[i]), 1) if ok[i] else None,
                    int(peak[i]),
                ),
                round(float(load[i]), 3),
                round(float(wait[i]), 3),
            )
            for i, plan in enumerate(self.plans)
        ]


def _total(marks: Array) -> Array:
    # Adding bytes needs no conversion, which makes it several times quicker.
    total: Array = np.add.reduce(marks.view(np.uint8), 0, np.uint8 if len(marks) < 256 else int)
    return total.astype(int)


def _running_total(marks: Array) -> Array:
    """`np.cumsum` walks down each column in turn. Adding whole rows is several times quicker."""
    totals = marks.astype(np.float32)
    for above, row in pairwise(totals):
        row += above
    return totals
