"""The settings for retries and failover, and what their callbacks get and answer."""

import inspect
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

# Not the module's own generator: processes that share a seed would all come back together.
_jitter = random.SystemRandom().random


def default_backoff(retry: int, jitter: Callable[[], float] = _jitter) -> float:
    """Seconds before retry number `retry`: 0.1, doubling up to 10, plus up to half as much."""
    return min(0.1 * 2.0 ** min(retry - 1, 7), 10.0) * (1 + jitter() / 2)


@dataclass(slots=True, eq=False)
class Attempt:
    """One request to one model. Its input, options and output are in the library's own types."""

    number: int  # from 1
    model: Any
    input: Any
    options: Mapping[str, Any]
    output: Any = None  # partial or None, if it failed
    error: Exception | None = None
    text: str = ""  # the output's


@dataclass(frozen=True, kw_only=True)
class Decision:
    """What `Retry.should_retry` makes of an attempt."""

    retry: bool = False  # rejects even a successful output
    error: Exception | None = None  # to fail with; ignored when retrying
    input: Any = None  # for later attempts
    persist: bool = False  # that input also replaces the history
    options: Mapping[str, Any] | None = None  # added to those of later attempts
    backoff: float = 0.0  # seconds, in place of the usual wait unless 0
    reason: object = None  # attached to WillRetryError


@dataclass(frozen=True)
class Retry:
    """How one model is asked again. All times are in seconds."""

    max_retries: int = 0
    _: KW_ONLY
    retry_if: Callable[[Exception], bool] | None = None  # by default, all but permanent errors
    should_retry: Callable[[Attempt], Decision | None] | None = None  # replaces `retry_if`
    backoff: Callable[[int], float] = default_backoff
    max_retry_after: float = 60.0  # a provider that asks for a longer wait is not retried
    timeout: float = 300.0  # for one attempt, to the end of its stream
    deadline: float | None = None  # for all attempts and waits; by default, twice `timeout`

    def __post_init__(self) -> None:
        _check_count("max_retries", self.max_retries)
        check_callbacks(
            retry_if=self.retry_if, should_retry=self.should_retry, backoff=self.backoff
        )
        for name in ("timeout", "deadline"):
            seconds = getattr(self, name)
            if (name == "timeout" or seconds is not None) and not 0 < (seconds or 0) < math.inf:
                raise ValueError(f"`{name}` must be a number of seconds above 0, not {seconds!r}")


@dataclass(frozen=True)
class Switch:
    """A selector's answer when the next model needs another input."""

    model: Any
    input: Any = None


@dataclass(frozen=True)
class Failover:
    """Where to go once a model has failed for good.

    `select` is a list of models to try in order, or a function. The function gets an `Attempt`
    with the failover's number (from 1), the original input, and the last model, output and error.
    It returns a model, a `Switch`, or None to give up.
    """

    select: Sequence[Any] | Callable[[Attempt], Any]
    _: KW_ONLY
    max_failovers: int | None = None  # by default the length of the list, or 1 for a function
    fail_over_if: Callable[[Exception, Any], bool] | None = None  # gets the partial output too

    def __post_init__(self) -> None:
        if isinstance(self.select, str) or not (
            callable(self.select) or isinstance(self.select, Sequence)
        ):
            raise TypeError(f"Failover takes a list of models or a function, not {self.select!r}")
        _check_count("max_failovers", self.limit)
        select = self.select if callable(self.select) else None
        check_callbacks(select=select, fail_over_if=self.fail_over_if)

    @property
    def limit(self) -> int:
        if self.max_failovers is not None:
            return self.max_failovers
        return 1 if callable(self.select) else len(self.select)


def check_callbacks(**callbacks: object) -> None:
    """A wrong one would show only during an outage, or never: a coroutine passes for a yes."""
    for name, each in callbacks.items():
        if inspect.iscoroutinefunction(each):
            raise TypeError(f"`{name}` is never awaited, so it cannot be async")
        is_error = isinstance(each, type) and issubclass(each, BaseException)
        if each is not None and (is_error or not callable(each)):
            raise TypeError(f"`{name}` must be a function, not {each!r}")


def _check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 0:
        raise ValueError(f"`{name}` must be a whole number, 0 or more, not {value!r}")
