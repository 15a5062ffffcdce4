"""The circuit breaker: stops calling a route that serves nobody, and probes until it does."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

from shakeout.heal.changes import BREAKER
from shakeout.heal.gateway.exchange import Exchange, Onward, Reply, refusal
from shakeout.heal.traffic import IMPATIENT_SECONDS


class CircuitBreaker:
    """One success closes it, so that it turns away as few as it can who would have been served."""

    def __init__(self, params: dict[str, Any], clock: Callable[[], float]) -> None:
        self._clock = clock
        self._in_a_row = 0
        self._let_in_at = self._last_good = -math.inf
        self.retune(params)

    async def __call__(self, onward: Onward, exchange: Exchange) -> Reply:
        if not self.admit():
            return refusal(exchange, BREAKER, 503, "This is unavailable.")
        began = self._clock()
        try:
            reply = await onward(exchange)
        except asyncio.CancelledError:
            if self._clock() - began >= IMPATIENT_SECONDS:
                self.record(began, failed=True)
            raise
        if not exchange.arrival.shed:
            self.record(began, failed=reply.status >= 500)
        return reply

    def admit(self) -> bool:
        """A probe does not wait for the one before it, which may hang."""
        now = self._clock()
        if self._in_a_row >= self._failures and now < self._let_in_at + self._probe_every:
            return False
        self._let_in_at = now
        return True

    def record(self, began: float, *, failed: bool) -> None:
        if not failed:
            self._in_a_row, self._last_good = 0, max(self._last_good, began)
        elif began >= self._last_good:  # an older one says nothing about the route as it is now
            self._in_a_row += 1

    def retune(self, params: dict[str, Any]) -> None:
        self._failures, self._probe_every = params["failures"], params["probeMs"] / 1000

    def close(self) -> None:
        pass
