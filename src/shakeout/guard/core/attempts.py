"""One model call as a series of attempts. Every adapter drives it the same way:

for attempt in call:  # or `async for`; the waits happen here
    with attempt:  # or `async with`, which also enforces the timeout
        attempt.output = send(attempt.model, attempt.input, attempt.options)
return call.output

The loop ends once an attempt is accepted, and raises when none will be.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, Literal, Protocol, Self

from shakeout.guard.core.classifier import reason_of
from shakeout.guard.core.errors import BadReplyError, RetryExhaustedError, WillRetryError
from shakeout.guard.core.hints import is_permanent, retry_after
from shakeout.guard.core.policy import Attempt, Decision, Failover, Retry, Switch

_ACCEPT = Decision()
_AGAIN = Decision(retry=True)


@dataclass(frozen=True, slots=True)
class Event:
    """What an observer is told. A stream's `error` is a WillRetryError if another will follow."""

    kind: Literal["reply", "stream-start", "chunk", "stream-end", "error", "tool-result"]
    data: Any = None  # the library's own reply or chunk, or a tool's `Outcome`
    text: str = ""  # what a chunk adds to the reply's text
    error: Exception | None = None


Observer = Callable[[Event], object]


class OwningRun(Protocol):
    """What a model call needs of the run that makes it."""

    retry: Retry
    failover: Failover | None
    observer: Observer | None
    stand_ins: dict[object, Any]
    rests: dict[object, tuple[Any, float]]

    def raise_if_cancelled(self) -> None: ...

    def tell(self, kind: Any, data: object = None, error: Exception | None = None) -> None: ...

    def sleep(self, seconds: float) -> None: ...

    async def asleep(self, seconds: float) -> None: ...


@dataclass(slots=True, eq=False, kw_only=True)
class OpenAttempt(Attempt):
    """An attempt as its adapter sees it."""

    timeout: float
    run: OwningRun = field(repr=False)
    interrupts: tuple[type[Exception], ...] = field(repr=False)
    expires: float = field(repr=False)
    is_stream: bool = False
    _interrupt: Exception | None = field(default=None, repr=False)
    _timer: asyncio.Timeout | None = field(default=None, repr=False)

    def emit(self, chunk: object, text: str = "") -> None:
        """Show a chunk to the observer. Raises if the stream should not be read any further."""
        self.text += text
        try:
            self.run.raise_if_cancelled()
            if (observer := self.run.observer) is not None:
                if not self.is_stream:
                    observer(Event("stream-start"))
                observer(Event("chunk", chunk, text))
        except Exception as error:
            self._interrupt = error  # the caller's doing, so never a reason to ask again
            raise
        self.is_stream = True
        if time.monotonic() > self.expires:
            raise TimeoutError

    def time_limit(self) -> asyncio.Timeout:
        return asyncio.timeout(self.expires - time.monotonic())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if self._interrupt is not None and self._interrupt is not error:
            raise self._interrupt
        if not isinstance(error, Exception) or isinstance(error, self.interrupts):
            return False
        if type(error) is TimeoutError and not error.args:
            error.args = (f"the model did not finish within {self.timeout:.3g} s",)
        self.error = error
        return self._interrupt is None

    async def __aenter__(self) -> Self:
        self._timer = await self.time_limit().__aenter__()
        return self

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        assert self._timer is not None
        try:
            await self._timer.__aexit__(kind, error, traceback)
        except TimeoutError as timeout:
            error = timeout
        return self.__exit__(kind, error, traceback)


class ModelCall:
    """Decides, after each attempt, between accepting it, retrying, failing over and raising."""

    _last: OpenAttempt
    _decision: Decision
    _error: Exception | None
    _expires: float

    def __init__(
        self,
        run: OwningRun,
        model: Any,
        input: Any,
        options: Mapping[str, Any],
        interrupts: tuple[type[Exception], ...] = (),
        announce: Callable[[WillRetryError], object] | None = None,
    ) -> None:
        """`interrupts` are a framework's own; `announce` tells its stream's readers of a retry."""
        self.output: Any = None
        self.new_history: Any = None  # an input that a decision marked as persistent
        self._run, self._retry = run, run.retry
        self._primary, self._original = model, (input, options)
        self._interrupts, self._announce = interrupts, announce
        self._failed: list[object] = []  # the keys of the models that have failed in this call
        self._key = _key_of(model)
        self._turn_to(run.stand_ins.get(self._key, model), input)

    def __iter__(self) -> Iterator[OpenAttempt]:
        yield self._begin()
        while (wait := self._wait_for_next()) is not None:
            self._run.sleep(wait)
            yield self._begin()

    async def __aiter__(self) -> AsyncIterator[OpenAttempt]:
        yield self._begin()
        while (wait := self._wait_for_next()) is not None:
            await self._run.asleep(wait)
            yield self._begin()

    def _wait_for_next(self) -> float | None:
        """Seconds until the next attempt, or None if the last is accepted. Raises at the end."""
        if self._judge():
            assert self._error is not None
            if self._attempts <= self._retry.max_retries:
                chosen = self._decision.backoff or self._retry.backoff(self._attempts)
                wait = max(chosen, retry_after(self._error))
                if time.monotonic() + wait < self._expires:
                    self._prepare_retry()
                    return wait
            self._error = RetryExhaustedError(self._error, self._attempts - 1)
        return self._conclude()

    def _turn_to(self, model: Any, input: Any) -> None:
        self._model, self._input, self._options = model, input, self._original[1]
        self._attempts = 0
        self._error = None
        self._expires = time.monotonic() + (self._retry.deadline or 2 * self._retry.timeout)

    def _begin(self) -> OpenAttempt:
        self._run.raise_if_cancelled()
        self._attempts += 1
        now = time.monotonic()
        timeout = max(min(self._retry.timeout, self._expires - now), 0.001)
        self._last = OpenAttempt(
            self._attempts,
            self._model,
            self._input,
            self._options,
            timeout=timeout,
            run=self._run,
            interrupts=self._interrupts,
            expires=now + timeout,
        )
        return self._last

    def _judge(self) -> bool:
        """Whether another attempt is wanted. Leaves this one's error, if it has one."""
        attempt, retry = self._last, self._retry
        error = attempt.error
        if retry.should_retry is not None:
            decision = retry.should_retry(attempt) or _ACCEPT
            if not isinstance(decision, Decision):
                raise TypeError(f"`should_retry` must return a Decision or None, not {decision!r}")
        elif error is not None and (
            retry.retry_if(error) if retry.retry_if is not None else not is_permanent(error)
        ):
            decision = _AGAIN
        else:
            decision = _ACCEPT
        self._decision = decision
        if not decision.retry:
            self._error = error if decision.error is None else decision.error
            return False
        if error is None:
            why = "" if decision.reason is None else f": {decision.reason}"
            error = BadReplyError("rejected", f"the reply was rejected{why}")
        self._error = error
        return retry.max_retries > 0 and retry_after(error) <= retry.max_retry_after

    def _prepare_retry(self) -> None:
        decision = self._decision
        self._promise_another()
        if decision.input is not None:
            self._input = decision.input
            if decision.persist:
                self.new_history = decision.input
        if decision.options:
            self._options = {**self._options, **decision.options}

    def _promise_another(self) -> None:
        if self._last.is_stream:
            cause = self._last.error or self._error
            notice = WillRetryError(
                reason_of(cause), self._attempts - 1, cause, self._decision.reason
            )
            self._run.tell("stream-end", self._last.output, notice)
            if self._announce is not None:
                self._announce(notice)

    def _conclude(self) -> float | None:
        """None if the call has succeeded, or else the wait before another model is asked."""
        last, error = self._last, self._error
        if error is None:
            self.output = last.output
            if self._failed:
                self._run.stand_ins[self._key] = last.model
            self._run.tell("stream-end" if last.is_stream else "reply", last.output)
            return None
        try:
            switch, wait = self._fail_over(error)
        except Exception as final:
            if last.is_stream:
                self._run.tell("stream-end", last.output, last.error or error)
            self._run.tell("error", error=final)
            raise
        self._promise_another()
        self._turn_to(switch.model, self._original[0] if switch.input is None else switch.input)
        self._expires += wait
        return wait

    def _fail_over(self, error: Exception) -> tuple[Switch, float]:
        failover, last = self._run.failover, self._last
        if failover is None:
            raise error
        self._failed.append(key := _key_of(last.model))
        self._run.rests[key] = (last.model, time.monotonic() + retry_after(error))
        if (number := len(self._failed)) > failover.limit:
            raise error
        self._run.raise_if_cancelled()
        if failover.fail_over_if is not None and not failover.fail_over_if(error, last.output):
            raise error
        if callable(failover.select):
            chosen = failover.select(
                Attempt(number, last.model, *self._original, last.output, error, last.text)
            )
        else:
            chosen = next(filter(self._is_worth_asking, (self._primary, *failover.select)), None)
        switch = chosen if isinstance(chosen, Switch) else Switch(chosen)
        # A selector may go back to a model that has asked to be left alone for a while.
        wait = self._rest_left(switch.model)
        if switch.model is None or wait > self._retry.max_retry_after:
            raise error
        return switch, wait

    def _is_worth_asking(self, model: Any) -> bool:
        is_untried = _key_of(model) not in self._failed
        return is_untried and self._rest_left(model) <= self._retry.max_retry_after

    def _rest_left(self, model: Any) -> float:
        rest = self._run.rests.get(_key_of(model))
        return 0.0 if rest is None else max(rest[1] - time.monotonic(), 0.0)


def _key_of(model: object) -> object:
    """Not `==` in general: two models of one class may compare equal, whatever they reach."""
    if isinstance(model, tuple):
        return tuple(map(_key_of, model))
    return model if isinstance(model, str | MethodType) else id(model)
