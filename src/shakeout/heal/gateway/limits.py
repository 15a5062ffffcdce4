"""The token bucket and the concurrency limit."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Any

from shakeout.heal.changes import BUCKET, LIMIT
from shakeout.heal.gateway.exchange import Exchange, Onward, Reply, refusal
from shakeout.heal.gateway.gradient import Gradient
from shakeout.heal.traffic import IMPATIENT_SECONDS

_SHORT_WAIT = 0.25
_REMEMBERED, _ENOUGH_GAVE_UP = 50, 5


class TokenBucket:
    def __init__(self, params: dict[str, Any], clock: Callable[[], float]) -> None:
        self._clock, self._filled_at = clock, clock()
        self._capacity, self._refill = params["capacity"], params["refill"]
        self._tokens: float = self._capacity

    async def __call__(self, onward: Onward, exchange: Exchange) -> Reply:
        return await onward(exchange) if self.take() else refusal(exchange, BUCKET)

    def take(self) -> bool:
        self._top_up()
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def retune(self, params: dict[str, Any]) -> None:
        self._top_up()
        self._capacity, self._refill = params["capacity"], params["refill"]

    def close(self) -> None:
        pass

    def _top_up(self) -> None:
        now = self._clock()
        self._tokens = min(self._capacity, self._tokens + (now - self._filled_at) * self._refill)
        self._filled_at = now


class ConcurrencyLimit:
    """First come, first served. A place is held until the reply's headers come, so that a long
    download does not hold up everyone else.

    A queue absorbs a burst. One that never empties only adds delay, so after `burstMs` it takes
    no more than will soon be served. With `maxLimit`, the limit follows latency, and the wait
    follows the clients' patience.
    """

    def __init__(self, params: dict[str, Any], clock: Callable[[], float]) -> None:
        self._clock = clock
        self._inside = 0
        self._waiting: OrderedDict[asyncio.Future[bool], float] = OrderedDict()
        self._empty_at = clock()
        self._params: dict[str, Any] = {}
        self._gradient: Gradient | None = None
        self._gave_up_after: deque[float | None] = deque(maxlen=_REMEMBERED)
        self._patience: float | None = None
        self.retune(params)

    @property
    def depth(self) -> int:
        return len(self._waiting)

    @property
    def limit(self) -> int:
        return self._gradient.limit if self._gradient else int(self._params["limit"])

    async def __call__(self, onward: Onward, exchange: Exchange) -> Reply:
        arrived = self._clock()
        try:
            if not await self._enter(arrived):
                return refusal(exchange, LIMIT)
            reply = await self._pass(onward, exchange)
        except asyncio.CancelledError:
            self._note_hang_up(self._clock() - arrived)
            raise
        self._gave_up_after.append(None)
        return reply

    def retune(self, params: dict[str, Any]) -> None:
        if params != self._params:
            self._params, most = params, params.get("maxLimit")
            self._gradient = Gradient(int(params["limit"]), int(most)) if most else None
            self._admit()

    def close(self) -> None:
        """The queue goes on draining at the limit: letting it all in would be a stampede."""

    @property
    def _longest_wait(self) -> float:
        wait: float = self._params["waitMs"] / 1000
        return min(wait, self._patience / 2) if self._patience else wait

    async def _enter(self, now: float) -> bool:
        if not self._waiting:
            self._empty_at = now
            if self._inside < self.limit:
                self._inside += 1
                return True
        if self.depth >= self._params["queue"] or self._would_only_wait(now):
            return False
        turn = asyncio.get_running_loop().create_future()
        self._waiting[turn] = now
        try:
            await asyncio.wait([turn], timeout=self._longest_wait)
        except asyncio.CancelledError:
            if turn.done() and turn.result():
                self._leave()
            raise
        finally:
            self._waiting.pop(turn, None)
        return turn.done() and bool(turn.result())

    def _would_only_wait(self, now: float) -> bool:
        burst = self._params.get("burstMs", math.inf) / 1000
        if now - self._empty_at <= (min(burst, self._longest_wait) if self._patience else burst):
            return False
        if self._gradient and (latency := self._gradient.latency):
            return self.depth * latency / self.limit > max(_SHORT_WAIT, latency)
        return self.depth >= 2 * self.limit

    async def _pass(self, onward: Onward, exchange: Exchange) -> Reply:
        gradient, began = self._gradient, self._clock()
        round_ = gradient.round if gradient else 0
        try:
            reply = await onward(exchange)
            if gradient:
                seconds, inside = self._clock() - began, exchange.arrival.inside
                failed, full = reply.status >= 500, self._inside >= self.limit
                gradient.record(round_, seconds, inside, failed=failed, full=full)
            return reply
        finally:
            self._leave()

    def _note_hang_up(self, seconds: float) -> None:
        if self._gradient and seconds >= IMPATIENT_SECONDS:
            self._gave_up_after.append(seconds)
            waits = sorted(filter(None, self._gave_up_after))
            if len(waits) >= _ENOUGH_GAVE_UP:
                self._patience = waits[len(waits) // 4]

    def _leave(self) -> None:
        self._inside -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self._inside < self.limit:
            turn, since = self._waiting.popitem(last=False)
            in_time = not self._patience or self._clock() - since <= self._longest_wait
            self._inside += in_time
            turn.set_result(in_time)
