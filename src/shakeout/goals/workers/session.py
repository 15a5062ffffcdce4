"""One leased job while it runs: its cost, its line to the store, and how it is told to stop."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from shakeout.base.secrets import HIDDEN, Redactor, is_credential_field
from shakeout.goals.errors import StoreError, ToolError
from shakeout.goals.jobs import Job
from shakeout.goals.records import Completion, Ending
from shakeout.goals.service import Service

T = TypeVar("T")

MAX_TEXT = 4000
MAX_OUTPUT = 1_000_000  # characters that one Work may pass to another

_SECONDS_BETWEEN_TRIES = 0.2


class Halt(BaseException):
    """Unwinds users' code, past `except Exception`. The session knows how the run ends."""


class OutputTooLong(ToolError):
    def __init__(self) -> None:
        super().__init__(
            f"its output is over the limit of {MAX_OUTPUT:,} characters that a Work may pass on; "
            "write it to a file, and give the file's name"
        )


class Hooks:
    """The three places where a fault campaign may stand between a worker and the world."""

    def before_tool_call(self, operation: str, tool: str, index: int) -> Any:
        """A result to use in place of running the tool, or None."""

    def tool_attempt(
        self, attempt: Callable[[], Any], operation: str, tool: str, index: int
    ) -> Any:
        return attempt()

    def deliver(self, completion: Completion, send: Callable[[Completion], object]) -> None:
        send(completion)


@dataclass(frozen=True)
class Surroundings:
    """What all sessions of a worker share."""

    service: Service
    functions: Mapping[str, Callable[..., Any]]
    hooks: Hooks
    redact: Redactor
    warn: Callable[[str], object]


@dataclass
class Stretch:
    """The part of a function's run that follows one stored call, or its own start."""

    after: str
    is_replayed: bool
    total: float = 0  # spent in it so far


class Session:
    def __init__(self, job: Job, around: Surroundings) -> None:
        self.job = job
        self.around = around
        self.cost = job.cost
        self._spent: dict[str, float] = {}  # what this run adds to `job.spent`
        self.started_at = self.renewed_at = time.monotonic()
        self.stopping = threading.Event()
        self.stopped_at = math.inf
        self.on_stop: Callable[[], object] = lambda: None
        self.released = False  # whether the lease is known to be ours no longer
        self.performed = False  # whether only its completion remains to be delivered
        self.attended = False  # whether a thread is renewing its lease or giving it up
        self._cut_short = False
        self._ending: tuple[Ending, str, float] = ("interrupted", "", 0)
        self._lock = threading.Lock()

    def stop(self, ending: Ending, why: str, wait: float = 0) -> None:
        """The first reason stands."""
        with self._lock:
            if self.stopping.is_set():
                return
            self._ending, self.stopped_at = (ending, why, wait), time.monotonic()
            self.stopping.set()
        self.on_stop()

    def release(self, why: str) -> None:
        self.released = True
        self.stop("interrupted", why)

    def should_stop(self) -> bool:
        """Code that is told so is taken to have stopped early, whatever it then returns."""
        self._cut_short = self._cut_short or self.stopping.is_set()
        return self._cut_short

    def halt_if_stopping(self) -> None:
        if self.should_stop():
            raise Halt

    def halt(self) -> NoReturn:
        self._cut_short = True
        raise Halt

    def outcome(self, completion: Completion) -> Completion:
        """Work that was finished while its worker shut down is kept."""
        finished = completion.ending == "done" and not self._cut_short
        if not self.stopping.is_set() or (finished and self._ending[0] == "interrupted"):
            return completion
        return self.stopped_completion()

    def stopped_completion(self) -> Completion:
        ending, why, wait = self._ending
        return self.completion(ending, why, wait=wait)

    def completion(self, ending: Ending, text: str = "", **more: Any) -> Completion:
        return Completion(self.job.lease, ending, self.tidy(text), self.cost, **more)

    def delivery(self, output: str) -> Completion:
        """Another Work gets an output whole or not at all. For people it may be abridged."""
        if not self.job.is_read:
            return self.completion("done", output)
        if len(output) > MAX_OUTPUT:
            raise OutputTooLong
        return Completion(self.job.lease, "done", self.around.redact(output), self.cost)

    def tidy(self, text: str) -> str:
        """Fit to be stored. Redaction comes first, since half a key would not be recognised."""
        text = self.around.redact(text.strip())
        half = MAX_TEXT // 2
        return text if len(text) <= MAX_TEXT else f"{text[:half]}\n…\n{text[-half:]}"

    def without_secrets(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self.without_secrets(key): HIDDEN
                if is_credential_field(key) and isinstance(each, str)
                else self.without_secrets(each)
                for key, each in value.items()
            }
        if isinstance(value, list):
            return [self.without_secrets(each) for each in value]
        return self.around.redact(value) if isinstance(value, str) else value

    def spend(self, cost: float, stretch: Stretch | None = None) -> None:
        """In a `stretch` that is being replayed, only what goes beyond the earlier runs counts."""
        if isinstance(cost, bool) or not 0 <= float(cost) < math.inf:
            raise ValueError(f"a cost must be a number of at least 0, not {cost!r}")
        with self._lock:
            cost = float(cost)
            if stretch is not None:
                stretch.total = round(stretch.total + cost, 9)
                earlier = self._spent.get(stretch.after, self.job.spent.get(stretch.after, 0))
                if stretch.is_replayed:
                    cost = min(cost, max(stretch.total - earlier, 0))
                if cost:
                    self._spent[stretch.after] = stretch.total
            self.cost += cost
        if cost:
            self.patiently(self.renew)

    def renew(self) -> None:
        asked_at = time.monotonic()
        with self._lock:
            cost, spent = self.cost, dict(self._spent)
        if self.around.service.renew(self.job.lease, cost, spent):
            self.renewed_at = asked_at
        else:
            self.release("its lease is lost")

    def patiently(self, request: Callable[[], T]) -> T:
        """Sits out a database that is away, until the session is told to stop."""
        while True:
            try:
                return request()
            except StoreError as error:
                self.around.warn(str(error))
                self.stopping.wait(_SECONDS_BETWEEN_TRIES)
            self.halt_if_stopping()
