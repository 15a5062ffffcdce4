"""What is kept of one run. Adapters drive it; users see it through `Run`."""

import asyncio
import json
import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextvars import ContextVar, Token
from typing import Any, Literal, Protocol, TypedDict, TypeVar, get_args

from shakeout.base.errors import suggest
from shakeout.guard.core.arguments import Offer
from shakeout.guard.core.attempts import Event, ModelCall, Observer, OpenAttempt
from shakeout.guard.core.classifier import (
    Failed,
    FailedIf,
    failure_reason,
    fields_of,
    is_denied,
    reason_of,
)
from shakeout.guard.core.errors import GuardError, RunCancelledError, RunFailedError, WillRetryError
from shakeout.guard.core.hints import retry_after
from shakeout.guard.core.history import Result, Step, unfinished_turns
from shakeout.guard.core.outcomes import Kind, Outcome, digest, plain, read_json, without_secrets
from shakeout.guard.core.policy import Failover, Retry, check_callbacks
from shakeout.guard.core.replies import Reply, check, parsed_arguments
from shakeout.guard.core.tracker import Fallbacks, Targets, Tracker

Status = Literal["running", "paused", "cancelled", "failed", "completed"]
Items = TypeVar("Items", bound=Sequence[Any])

MAX_TURNS = 50
Tolerable = Literal[
    "empty", "token-limit", "unfinished", "filtered", "refused", "unknown-tool", "wrong-arguments"
]
_TOLERABLE = get_args(Tolerable)

current: ContextVar["RunState | None"] = ContextVar("guarded_run", default=None)


class Options(TypedDict, total=False):
    """What `Run` and every adapter take."""

    retry: Retry | int
    failover: Failover | None
    observer: Observer | None
    max_turns: int
    tolerate: Collection[Tolerable]
    fallbacks: Fallbacks
    targets: Targets
    json_text: bool
    failed_if: Mapping[str, FailedIf]


def checked(options: Options) -> Options:
    """Adapters call this as they are made, so that a mistake shows before the first run."""
    for name in options.keys() - Options.__optional_keys__:
        raise TypeError(f"unknown option `{name}`; {suggest(name, Options.__annotations__)}")
    if isinstance(options.get("tolerate"), str):
        raise TypeError('`tolerate` must be a list, as in ["empty"]')
    for flaw in options.get("tolerate", ()):
        if flaw not in _TOLERABLE:
            raise ValueError(f"`{flaw}` cannot be tolerated; {suggest(flaw, _TOLERABLE)}")
    if not isinstance(options.get("failover"), Failover | None):
        raise TypeError("`failover` must be a Failover, as in Failover([another_model])")
    check_callbacks(observer=options.get("observer"))
    if not isinstance(tests := options.get("failed_if", {}), Mapping):
        raise TypeError(
            '`failed_if` must name each tool, as in {"job_status": lambda result: False}'
        )
    for test in tests.values():
        check_callbacks(failed_if=test)
    retry = options.get("retry", 0)
    return {**options, "retry": retry if isinstance(retry, Retry) else Retry(retry)}


def readable(result: object) -> object:
    """`result` as the classifier should see it, by the settings of the run under way."""
    run = current.get()
    return result if run is None else run.readable(result)


def pass_on_verdict(result: object, reason: str | None) -> None:
    """Has the run under way judge `result` as `@once` did, if its tool returns that very object."""
    if (run := current.get()) is not None and reason != failure_reason(run.readable(result)):
        run.verdicts[id(result)] = (result, reason)


class InTool:
    """While a tool runs, it can reach its run."""

    __slots__ = ("_run", "_token")
    _token: Token["RunState | None"]

    def __init__(self, run: "RunState") -> None:
        self._run = run

    def __enter__(self) -> None:
        self._token = current.set(self._run)

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)


class EventStore(Protocol):
    """Where a stored run keeps its events, as JSON and numbered from 0."""

    def events_from(self, number: int) -> list[str]: ...

    def add(self, number: int, event: str) -> bool:
        """False if there is an event of that number already."""


class RunState:
    """A stored run is a list of events, and its state is what replaying them gives."""

    def __init__(self, options: Options, store: EventStore | None = None) -> None:
        retry = options["retry"]
        assert isinstance(retry, Retry)
        self.retry = retry
        self.failover = options.get("failover")
        self.observer = options.get("observer")
        self.tracker = Tracker(fallbacks=options.get("fallbacks"), targets=options.get("targets"))
        self.ledger: list[Outcome] = []
        self.status: Status = "running"
        self.stand_ins: dict[object, Any] = {}  # the model that last worked in place of each
        # When each failed model may be asked again. Holding it keeps its id from being reused.
        self.rests: dict[object, tuple[Any, float]] = {}
        self.answer_tools: Collection[str] = ()
        self.thread_offers: dict[str, Offer] = {}  # by the id of the reply that ends each
        self.verdicts: dict[int, tuple[object, str | None]] = {}  # by the id of a result
        self._tool_rests: dict[str, float] = {}  # when each tool's service may be asked again
        self._options, self._store = options, store
        self._expected: dict[str, dict[str, Any]] = {}
        self._events = self._turns = self._whole_items = 0
        self._has_recalled = False
        self._rewrite: tuple[list[Any], list[Any]] | None = None
        self._cancelled = threading.Event()
        self._lock = threading.RLock()
        self.catch_up()

    def model_call(
        self,
        model: Any,
        input: Any,
        options: Mapping[str, Any],
        interrupts: tuple[type[Exception], ...] = (),
        announce: Callable[[WillRetryError], object] | None = None,
    ) -> ModelCall:
        self.catch_up()
        self.raise_if_cancelled()
        if self.status != "running":
            self.set_status("running")
        self._turns += 1
        if self._turns > (limit := self._options.get("max_turns", MAX_TURNS)):
            self.set_status("failed")
            message = f"the model had not finished after {limit} turns"
            report = "; ".join(filter(None, (message, self.tracker.report())))
            raise RunFailedError(report, self.tracker.failures)
        return ModelCall(self, model, input, options, interrupts, announce)

    def check(self, attempt: OpenAttempt, reply: Reply, offer: Offer | None = None) -> None:
        attempt.text = reply.text
        check(reply, self._options.get("tolerate", ()), offer)

    def wait_for_tool(self, tool: str) -> None:
        """A model calls a failed tool again at once, whatever its service has asked for."""
        if seconds := self._rest_left(tool):
            self.sleep(seconds)
            self.raise_if_cancelled()

    async def await_tool(self, tool: str) -> None:
        if seconds := self._rest_left(tool):
            await self.asleep(seconds)
            self.raise_if_cancelled()

    def _rest_left(self, tool: str) -> float:
        seconds = self._tool_rests.get(tool, -math.inf) - time.monotonic()
        if seconds > self.retry.max_retry_after:
            raise GuardError(f"not run, as its service asked for {seconds:.0f} s more of rest")
        return max(seconds, 0.0)

    def prepare(
        self,
        history: Items,
        repair: Callable[[Items], Items],
        steps_of: Callable[[Items], Iterable[Step]],
    ) -> Items:
        """The history to send. The first time, the run takes over what it leaves unresolved."""
        # A history only grows, so what was whole at the last call need not be read again.
        tail: Any = history[self._whole_items if self._whole_items < len(history) else 0 :]
        if repair(tail) == tail:
            self._whole_items = len(history)
        else:
            history = repair(history)
            self._has_recalled = False
        if not self._has_recalled:
            self._has_recalled = True
            self.recall(steps_of(history))
        return history

    def rewrite(self, history: list[Any], replacement: list[Any]) -> None:
        """Where the caller owns the history, a persistent input stands in for it from now on."""
        self._rewrite = (list(history), replacement)

    def rewritten(self, history: list[Any]) -> list[Any]:
        if self._rewrite is None:
            return history
        old, new = self._rewrite
        return [*new, *history[len(old) :]] if history[: len(old)] == old else history

    def recall(self, steps: Iterable[Step]) -> None:
        """Take over the failures that a pause or a crash left in a conversation."""
        options = self._options
        earlier = Tracker(fallbacks=options.get("fallbacks"), targets=options.get("targets"))
        last_calls = {}
        for call, result in unfinished_turns(steps, self.answer_tools):
            arguments, value = parsed_arguments(call.arguments) or {}, self._recalled(result)
            reason, target = (
                self._reason(call.name, value),
                earlier._target_of(call.name, arguments),
            )
            if reason is not None or not is_denied(value):
                earlier._note(call.name, reason, target)
            if reason is not None:
                last_calls[call.name, target] = (call.id, call.name, arguments, value)
        known = {each.call_id for each in self.ledger}
        for failure in earlier.failures:
            if (found := last_calls[failure.name, failure.target])[0] not in known:
                self.record(*found)

    def _recalled(self, result: Result) -> object:
        value = read_json(result.content)
        fields = fields_of(value) or {}
        if fields.get("success") is False:
            return Failed(reason_of(value))
        if is_denied(value):
            return value
        if result.is_error:
            return Failed(reason_of(value))
        return self.readable(result.content)

    def readable(self, result: object) -> object:
        return read_json(result) if self._options.get("json_text") else result

    def record(self, call_id: str, tool: str, arguments: object, result: object) -> Outcome:
        """Settle a call that ran in this process."""
        event = self._call_event(call_id, tool, arguments) | self._result_fields(tool, result)
        with self._lock:
            if "error" in event and (seconds := retry_after(event["detail"])):
                until = time.monotonic() + seconds
                self._tool_rests[tool] = max(until, self._tool_rests.get(tool, until))
            while not self._append(event):
                self.catch_up()
            outcome = self.ledger[-1]
        self.tell("tool-result", outcome)
        return outcome

    def expect(self, call_id: str, tool: str, arguments: object) -> None:
        self._insist(self._call_event(call_id, tool, arguments))

    def settle(self, call_id: str, result: object) -> Outcome:
        """Settle a call that ran elsewhere. The first result stands, whichever process took it."""
        with self._lock:
            while True:
                self.catch_up()
                if call_id not in self._expected:
                    for outcome in reversed(self.ledger):
                        if outcome.call_id == call_id:
                            return outcome
                    raise LookupError(f"this run is not expecting a result for `{call_id}`")
                call = self._expected[call_id]
                if self._append(call | self._result_fields(call["toolName"], result)):
                    outcome = self.ledger[-1]
                    break
        self.tell("tool-result", outcome)
        return outcome

    def waive(self, tool: str, why: str, target: object) -> None:
        Tracker().waive(tool, why)  # so that a waiver which cannot be replayed is never stored
        self._insist({"type": "waiver", "toolName": tool, "why": why, "target": plain(target)})

    def set_status(self, status: Status) -> None:
        self._insist({"type": "status", "status": status})

    def finish(self, output: object = None) -> None:
        """The completion gate."""
        with self._lock:
            self.catch_up()
            self.raise_if_cancelled()
            for call_id in list(self._expected):
                self.settle(call_id, Failed("its result never came"))
            failures, report = self.tracker.failures, self.tracker.report()
            self.set_status("failed" if failures else "completed")
        if failures:
            error = RunFailedError(report, failures, output)
            self.tell("error", error=error)
            raise error

    def tell(self, kind: Any, data: object = None, error: Exception | None = None) -> None:
        if self.observer is not None:
            self.observer(Event(kind, data, error=error))

    def raise_if_cancelled(self) -> None:
        if self.status == "cancelled":
            raise RunCancelledError("the run was cancelled")

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(float(seconds))

    async def asleep(self, seconds: float) -> None:
        # `cancel()` may come from any thread, and a slice costs less than waking a loop from one.
        end = time.monotonic() + seconds
        while self.status != "cancelled" and (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 0.25))

    def catch_up(self) -> None:
        if self._store is None:
            return
        with self._lock:
            for text in self._store.events_from(self._events):
                self._apply(json.loads(text))

    def _call_event(self, call_id: str, tool: str, arguments: object) -> dict[str, Any]:
        parsed = parsed_arguments(arguments)
        return {
            "type": "tool-call",
            "toolCallId": call_id,
            "toolName": tool,
            "argsDigest": digest(arguments if parsed is None else parsed),
            "target": self.tracker._target_of(tool, parsed or {}),
        }

    def _reason(self, tool: str, value: object) -> str | None:
        test = None if is_denied(value) else self._options.get("failed_if", {}).get(tool)
        return failure_reason(value, failed_if=test)

    def _result_fields(self, tool: str, result: object) -> dict[str, Any]:
        value, verdict = self.readable(result), self.verdicts.pop(id(result), None)
        if (reason := verdict[1] if verdict else self._reason(tool, value)) is not None:
            return {"type": "tool-result", "error": reason, "detail": value}
        return {"type": "tool-result", "result": result, "denied": is_denied(value)}

    def _insist(self, event: dict[str, Any]) -> None:
        with self._lock:
            while not self._append(event):
                self.catch_up()

    def _append(self, event: dict[str, Any]) -> bool:
        """False if another process has added to the run since it was last read."""
        if self._store is not None:
            hidden = {
                name: without_secrets(plain(event[name]))
                for name in event.keys() & {"result", "error", "detail"}
            }
            if not self._store.add(self._events, json.dumps(event | hidden)):
                return False
        self._apply(event)
        return True

    def _apply(self, event: dict[str, Any]) -> None:
        self._events += 1
        if event["type"] == "tool-result":
            outcome = _outcome_of(event)
            self._expected.pop(outcome.call_id, None)
            self.ledger.append(outcome)
            if outcome.kind != "denied" and self.status != "cancelled":
                reason = outcome.summary if outcome.failed else None
                self.tracker._note(outcome.tool, reason, event["target"])
        elif event["type"] == "tool-call":
            self._expected[event["toolCallId"]] = event
        elif event["type"] == "waiver":
            self.tracker.waive(event["toolName"], event["why"], target=event["target"])
        elif self.status != "cancelled":
            self.status, self._turns = event["status"], 0
            if self.status == "cancelled":
                self.tracker.restore([])
                self._cancelled.set()


def _outcome_of(event: dict[str, Any]) -> Outcome:
    failed = "error" in event
    kind: Kind = "terminal_failure" if failed else "denied" if event["denied"] else "success"
    return Outcome(
        event["toolCallId"],
        event["toolName"],
        event["argsDigest"],
        kind,
        event.get("error", ""),
        event["detail" if failed else "result"],
    )
