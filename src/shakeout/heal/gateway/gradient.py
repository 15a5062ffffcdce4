"""A concurrency limit that follows latency, after Netflix's gradient limit and Envoy's.

Below the service's capacity, latency is flat. Above it, latency grows in step with concurrency.
So a limit that holds latency at one and a half times its unloaded value keeps the service busy,
and its own queue short.
"""

import math

from shakeout.heal.traffic import full_at

_TOLERANCE = 1.5
_LEAST_SAMPLES = 16
_ROUNDS_BETWEEN_PROBES = 50
_ROUNDS_AFTER_FAILURES = 10
_TOLERATED_FAILURES = 0.05


class Gradient:
    def __init__(self, start: int, most: int) -> None:
        self.round = 0
        """A reply counts only if its request was let in during this round."""
        self.latency: float | None = None
        self._start, self._most = start, most
        self._limit = self._probed_at = float(start)
        self._unloaded = math.inf
        self._probing = False
        self._last_failures: int | None = None
        self._times: list[float] = []
        self._outcomes: list[tuple[int, bool]] = []
        self._was_full = False

    @property
    def limit(self) -> int:
        return math.ceil(self._limit / 2 if self._probing else self._limit)

    def record(self, round_: int, seconds: float, inside: int, *, failed: bool, full: bool) -> None:
        """`inside` is how many were at the service when this one was let in."""
        if round_ != self.round:
            return
        self._was_full |= full
        self._outcomes.append((inside, failed))
        if not failed:
            self._times.append(seconds)
        samples = len(self._outcomes)
        if samples >= max(_LEAST_SAMPLES, 2 * self.limit):
            self._adjust(1 - len(self._times) / samples)
            self.round += 1
            self._times, self._outcomes, self._was_full = [], [], False
            # The unloaded latency can only be seen now and then, by letting fewer in.
            self._probing = self.round % _ROUNDS_BETWEEN_PROBES == 0

    def _adjust(self, failing: float) -> None:
        limit = self._limit
        if failing > _TOLERATED_FAILURES:
            # A pool that refuses at once shows its size. Other failures may have nothing to do
            # with load, so they only undo growth.
            crowd = full_at(self._outcomes, least=3)
            # A crowd above the limit was let in before the limit was mounted.
            if self._was_full and crowd and crowd <= self.limit:
                limit = self._start = max(crowd - 1, self.limit // 2)
            else:
                limit = max(min(limit, self._start), min(limit - 1, limit * 0.75))
            if limit < self._limit:
                self._last_failures = self.round
        if self._times:
            self.latency = latency = max(sum(self._times) / len(self._times), 1e-6)
            # If halving the limit has not cured the latency, the service itself has slowed down.
            if self._probing or limit <= self._probed_at / 2:
                self._unloaded, self._probed_at = latency, limit
            self._unloaded = min(self._unloaded, latency)
            gradient = max(0.5, _TOLERANCE * self._unloaded / latency)
            if gradient < 1:
                limit *= math.sqrt(gradient)
            elif self._was_full and not self._probing and failing <= _TOLERATED_FAILURES:
                limit = self._grown(limit, gradient)
        self._limit = min(max(limit, 1), self._most)
        self._probed_at = max(self._probed_at, self._limit)

    def _grown(self, limit: float, gradient: float) -> float:
        if self._last_failures is None:
            return limit * gradient
        rested = self.round > self._last_failures + _ROUNDS_AFTER_FAILURES
        return min(limit * gradient, limit + 1) if rested else limit
