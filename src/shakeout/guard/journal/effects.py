"""Once-only effects.

The protocol is one generator, which does the journal's I/O and yields whatever else it needs done.
A sync and an async driver carry that out, so the two cannot drift apart.
"""

import asyncio
import functools
import inspect
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import UnionType
from typing import Any, TypedDict, TypeVar, Unpack, overload

from shakeout.base.durations import duration_text
from shakeout.guard.core.classifier import FailedIf, failure_reason, is_denied, reason_of
from shakeout.guard.core.errors import InDoubtError
from shakeout.guard.core.outcomes import digest
from shakeout.guard.core.policy import check_callbacks
from shakeout.guard.core.state import pass_on_verdict, readable
from shakeout.guard.journal import entries
from shakeout.guard.journal.database import Location, Session
from shakeout.guard.journal.entries import Effect, Journal
from shakeout.guard.journal.identity import Identity

Tool = TypeVar("Tool", bound=Callable[..., Any])
# A number is a wait in seconds; a function is the user's, and its result is sent back.
_Need = float | Callable[[], Any]
_Steps = Generator[_Need, Any, Any]

_LONGEST_POLL = 0.25
# Stripe keeps a key for 24 hours. The last one is left for clocks that disagree.
_KEY_LIFETIME = 23 * 3600.0

_scope: ContextVar[tuple[str, ...]] = ContextVar("effect_scope", default=())
_key: ContextVar[str] = ContextVar("idempotency_key")


class _Options(TypedDict, total=False):
    journal: Journal | Location | None
    name: str | None
    key: Callable[..., object] | None
    check: Callable[..., Any] | None
    idempotent: bool
    key_lifetime: float
    failed_if: FailedIf | None
    no_effect: Any
    grace: float
    wait: float


def idempotency_key() -> str:
    """Inside a once-only tool or its check: a key that is the same for every try at this action."""
    try:
        return _key.get()
    except LookupError:
        raise RuntimeError("idempotency_key() works only inside a tool marked @once") from None


@contextmanager
def effect_scope(name: object) -> Iterator[None]:
    """Identical calls are one action within a scope, and separate actions in different scopes."""
    if name is None or name == "":  # every job that lacks an id would share this scope
        raise ValueError(f"effect_scope() needs a name, such as the job's id, not {name!r}")
    token = _scope.set((*_scope.get(), str(name)))
    try:
        yield
    finally:
        _scope.reset(token)


@overload
def once(tool: Tool, /, **options: Unpack[_Options]) -> Tool: ...
@overload
def once(**options: Unpack[_Options]) -> Callable[[Tool], Tool]: ...
def once(tool: Any = None, /, **options: Unpack[_Options]) -> Any:
    """Make a sync or async tool take effect at most once for the same arguments.

    A repeat returns the stored result. If an earlier call crashed or failed, its effect is unknown,
    and a repeat raises `InDoubtError` unless one of these settles the matter:

    check: gets the tool's arguments; returns the result if the effect happened, or else None.
    idempotent: the tool sends `idempotency_key()` to a service that honours it.
    no_effect: exception types, or a test of what was raised or returned, that prove it did not.

    key_lifetime: seconds from the first try for which `idempotent` is trusted; by default 23 hours.
    failed_if: gets the result; says whether it is a failure, in place of `failure_reason`.
    journal: a `Journal`, or where one is.
    name: the tool's name in the journal; by default the function's.
    key: gets the tool's arguments; returns what identifies the action. By default they all do.
    grace: seconds that a request may still be on its way, before `check` is believed about None.
    wait: seconds to wait for an identical call that is still running.
    """
    if tool is None:
        return lambda tool: once(tool, **options)
    protocol = _Protocol(tool, **options)

    @functools.wraps(tool)
    def run(*args: Any, **keywords: Any) -> Any:
        return _drive(protocol.steps(args, keywords))

    @functools.wraps(tool)
    async def run_async(*args: Any, **keywords: Any) -> Any:
        return await _drive_async(protocol.steps(args, keywords))

    return run_async if inspect.iscoroutinefunction(tool) else run


@dataclass
class _Protocol:
    tool: Callable[..., Any]
    journal: Journal | Location | None = None
    name: str | None = None
    key: Callable[..., object] | None = None
    check: Callable[..., Any] | None = None
    idempotent: bool = False
    key_lifetime: float = _KEY_LIFETIME
    failed_if: FailedIf | None = None
    no_effect: Any = ()
    grace: float = 10.0
    wait: float = 120.0

    def __post_init__(self) -> None:
        if not inspect.isroutine(self.tool):
            raise TypeError(
                f"once() takes a function, not {type(self.tool).__name__}: "
                "put @once below the framework's own decorator"
            )
        if inspect.isgeneratorfunction(self.tool) or inspect.isasyncgenfunction(self.tool):
            raise TypeError("once() cannot store the result of a generator")
        if inspect.iscoroutinefunction(self.check) and not inspect.iscoroutinefunction(self.tool):
            raise TypeError("an async `check` needs an async tool")
        if not (isinstance(self.key_lifetime, int | float) and self.key_lifetime > 0):
            raise ValueError(f"`key_lifetime` must be seconds above 0, not {self.key_lifetime!r}")
        check_callbacks(failed_if=self.failed_if)
        # A service counts a key's age from the first try, so later tries must not renew it.
        self._keeps_time = self.idempotent and self.check is None
        self._is_harmless = _as_predicate(self.no_effect)
        journal = self.journal if isinstance(self.journal, Journal) else Journal(self.journal)
        self._database = journal._database
        self._identity = Identity(self.tool, self.name, self.key)

    def steps(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> _Steps:
        name = self._identity.name
        arguments = self._identity.of(args, keywords, is_scoped=bool(_scope.get()))
        key = digest([_scope.get(), name, arguments])[:32]

        def bound(function: Callable[..., Any]) -> Callable[[], Any]:
            return functools.partial(_with_key, key, function, args, keywords)

        pause, deadline = 0.005, time.monotonic() + self.wait
        while True:
            with self._database.session() as session:
                is_ours = session.try_lock(key)
                earlier = entries.read(session, key)
                if earlier is not None and earlier.state == "done":
                    self._judge(stored := self._identity.revive(earlier.detail))
                    return stored
                if is_ours:
                    if earlier is None:
                        entries.intend(session, key, name, arguments)
                    elif (found := (yield from self._reconcile(earlier, bound))) is not None:
                        self._write(session, entries.complete, key, found)
                        return found
                    elif not entries.restart(session, key, self._keeps_time):
                        continue
                    return (yield from self._act(session, key, bound(self.tool), earlier))
            if time.monotonic() > deadline:
                raise InDoubtError(name, key, "an identical call is still running")
            yield pause
            pause = min(pause * 2, _LONGEST_POLL)

    def _reconcile(self, earlier: Effect, bound: Callable[[Any], _Need]) -> _Steps:
        """The earlier call's result, or None if it is safe to run the tool again."""
        if self.check is None:
            why = f"the earlier call: {earlier.detail}"
            if self.idempotent:
                if (age := time.time() - earlier.changed_at) <= self.key_lifetime:
                    return None
                first = duration_text(round(age) * 10**9)
                why += f"; first tried {first} ago, so its service may have forgotten the key"
            raise InDoubtError(earlier.tool, earlier.key, why)
        # Nobody knows when a crash happened, only that it was no later than now.
        age = time.time() - earlier.changed_at if earlier.state == "in-doubt" else 0.0
        try:
            found = yield bound(self.check)
            if found is None and not self.idempotent and age < self.grace:
                yield self.grace - max(age, 0.0)
                found = yield bound(self.check)
        except Exception as error:
            why = f"its check failed: {reason_of(error)}"
            raise InDoubtError(earlier.tool, earlier.key, why) from error
        # A search that finds nothing often gives False or an empty list, which is no receipt.
        if found is not None and (not readable(found) or self._judge(found)):
            why = "its check gave neither a result nor None"
            raise InDoubtError(earlier.tool, earlier.key, why)
        return found

    def _act(self, session: Session, key: str, tool: _Need, earlier: Effect | None) -> _Steps:
        # This try having no effect says nothing of an earlier one, unless a check has.
        is_only_try = earlier is None or self.check is not None
        try:
            result = yield tool
        except Exception as error:
            self._note_failure(session, key, error, is_only_try)
            raise
        value = readable(result)
        if self._judge(result) is None and not is_denied(value):
            self._write(session, entries.complete, key, result)
        else:
            self._note_failure(session, key, value, is_only_try)
        return result

    def _judge(self, result: object) -> str | None:
        value = readable(result)
        test = None if is_denied(value) else self.failed_if
        pass_on_verdict(result, reason := failure_reason(value, acts=True, failed_if=test))
        return reason

    def _note_failure(self, session: Session, key: str, failure: object, is_only_try: bool) -> None:
        harmless = is_denied(failure)
        with suppress(Exception):  # a test that was written for another kind of failure
            harmless = harmless or bool(self._is_harmless(failure))
        if is_only_try and harmless:
            self._write(session, entries.withdraw, key)
        else:
            self._write(session, entries.doubt, key, reason_of(failure), self._keeps_time)

    def _write(self, session: Session, change: Callable[..., None], *values: object) -> None:
        """The tool has run, so its caller must hear from it even if the journal is now down.

        The intent is on record, which leaves the action in doubt rather than free to repeat.
        """
        try:
            change(session, *values)
        except Exception:
            if change is entries.complete:  # the only change that is safe without the lock
                with suppress(Exception), self._database.session() as fresh:
                    change(fresh, *values)


def _as_predicate(no_effect: Any) -> Callable[[object], object]:
    if inspect.iscoroutinefunction(no_effect):  # its coroutine would pass for a yes
        raise TypeError("`no_effect` cannot be async")
    if callable(no_effect) and not isinstance(no_effect, type):
        return no_effect  # type: ignore[no-any-return]
    is_many = isinstance(no_effect, list | tuple | set | frozenset | None)
    kinds = tuple(no_effect or ()) if is_many else (no_effect,)
    if not all(isinstance(each, type | UnionType) for each in kinds):
        raise TypeError(f"`no_effect` takes exception types or a function, not {no_effect!r}")
    return lambda failure: isinstance(failure, kinds)


def _with_key(key: str, function: Any, args: Any, keywords: Any) -> Any:
    async def when_awaited(pending: Any) -> Any:
        token = _key.set(key)
        try:
            return await pending
        finally:
            _key.reset(token)

    token = _key.set(key)
    try:
        result = function(*args, **keywords)
    finally:
        _key.reset(token)
    return when_awaited(result) if inspect.isawaitable(result) else result


def _advance(steps: _Steps, answer: object, error: Exception | None) -> tuple[bool, Any]:
    """Whether the protocol has ended, and its result or else its next need."""
    try:
        return False, steps.send(answer) if error is None else steps.throw(error)
    except StopIteration as end:
        return True, end.value


def _drive(steps: _Steps) -> Any:
    try:
        ended, need = _advance(steps, None, None)
        while not ended:
            answer, error = None, None
            try:
                answer = need() if callable(need) else time.sleep(need)  # type: ignore[func-returns-value]
            except Exception as raised:
                error = raised
            if inspect.iscoroutine(answer):
                answer.close()
                raise TypeError("once() was given a sync function that returns an awaitable")
            ended, need = _advance(steps, answer, error)
        return need
    finally:
        steps.close()


async def _drive_async(steps: _Steps) -> Any:
    answer: object = None
    error: Exception | None = None
    step: asyncio.Future[tuple[bool, Any]] | None = None
    try:
        while True:
            # The journal's I/O blocks, and a thread cannot be stopped halfway through it.
            step = asyncio.ensure_future(asyncio.to_thread(_advance, steps, answer, error))
            ended, need = await asyncio.shield(step)
            if ended:
                return need
            answer, error = None, None
            try:
                answer = need() if callable(need) else asyncio.sleep(need)
                if inspect.isawaitable(answer):
                    answer = await answer
            except Exception as raised:
                error = raised
    finally:
        if step is None or step.done():
            steps.close()
        else:
            step.add_done_callback(functools.partial(_abandon, steps))


def _abandon(steps: _Steps, step: "asyncio.Future[Any]") -> None:
    if not step.cancelled():  # or else its thread may still be inside the generator
        step.exception()  # nobody is left to hear of it
        steps.close()
