"""A recording, turned into the arrays that replay reads."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shakeout.heal.traffic import Arrival

TICK = 0.025


class Trace:
    """Arrivals as arrays. Row 0 of the cache stands for all that is never asked for twice."""

    def __init__(self, arrivals: Sequence[Arrival]) -> None:
        start = arrivals[0].at
        self.times = np.array([each.at for each in arrivals], float) - start
        self.cached = any(each.hit is not None for each in arrivals)
        ticks = (self.times / TICK).astype(int)
        self.bounds = [0, *(np.flatnonzero(np.diff(ticks)) + 1).tolist(), len(arrivals)]
        targets = [each.target for each in arrivals]
        repeated = (target for target, times in Counter(targets).items() if target and times > 1)
        rows: dict[str | None, int] = {target: row for row, target in enumerate(repeated, 1)}
        self.cache_rows = len(rows) + 1
        keys = [rows.get(target, 0) for target in targets]
        self.keys = np.array(keys)
        served = [each.ok for each in arrivals]
        self._follow_the_cache(arrivals, keys, served)
        self._find_leaders(ticks)
        self._find_shareable(arrivals, keys, served)

    def _follow_the_cache(
        self, arrivals: Sequence[Arrival], keys: list[int], served: list[bool]
    ) -> None:
        """A hit that no recorded miss led to is a hit under any policy. A miss after the key was
        filled is an eviction, which every policy suffers."""
        filled: list[float | None] = [None] * self.cache_rows
        self.cold, self.evicts = np.ones(len(keys), bool), np.zeros(len(keys), bool)
        for row, (key, each) in enumerate(zip(keys, arrivals, strict=True)):
            if each.hit:
                self.cold[row] = filled[key] is not None
            elif each.hit is False and key:
                since, done = filled[key], each.at + each.seconds if served[row] else math.inf
                if since is not None and since < each.at:
                    self.evicts[row], filled[key] = True, done
                elif since is None or done < since:
                    filled[key] = done

    def _find_leaders(self, ticks: NDArray[np.int_]) -> None:
        """How many rows each is behind the first cold request for its key in its tick."""
        rows = np.flatnonzero(self.cold & (self.keys > 0))
        groups = ticks[rows] * self.cache_rows + self.keys[rows]
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        self.behind_leader = np.zeros(len(ticks), int)
        self.behind_leader[rows] = rows - rows[first][group]

    def _find_shareable(
        self, arrivals: Sequence[Arrival], keys: list[int], served: list[bool]
    ) -> None:
        """A failed or refused request does not show whether its reply could have been shared."""
        shares: dict[int, int | None] = {}
        for key, each, is_served in zip(keys, arrivals, served, strict=True):
            if is_served and shares.setdefault(key, each.shared_as) != each.shared_as:
                shares[key] = None
        known = [each is not None for each in shares.values()]
        by_key = np.full(self.cache_rows, 2 * sum(known) > len(known))
        by_key[list(shares)] = known
        by_key[0] = False
        self.shareable = by_key[self.keys]
