"""Calling a goal's tools: gated, retried within bounds, and never repeated blindly."""

import dataclasses
import inspect
import itertools
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from shakeout.base.errors import suggest
from shakeout.base.wording import clip
from shakeout.goals.errors import FailureKind, ToolError, TransientError
from shakeout.goals.rules.calls import Permit, Request
from shakeout.goals.workers import functions, results
from shakeout.goals.workers.session import Halt, Session, Stretch
from shakeout.guard import failure_reason
from shakeout.guard.core.tracker import Tracker

KEY_PARAMETER = "idempotency_key"
RETRY_WAITS = (0.1, 0.2)  # seconds

_MAX_CALL_CHARACTERS = 100_000

_Check = Callable[[Any], Any]


class DeniedError(ToolError):
    """A person said no. That is no failure of the tool, and it resolves none."""


class Toolbox:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._indexes = itertools.count()
        self._turns: dict[str, threading.Lock] = {}
        self.tracker = Tracker()
        self._start = Stretch(session.job.lease.operation, is_replayed=True)
        self._thread = threading.local()

    @property
    def stretch(self) -> Stretch | None:
        """Where this thread is. None after a call that is not stored, and so is never replayed."""
        return getattr(self._thread, "stretch", self._start)

    def function(self, name: str) -> functions.Function:
        tools = self._session.job.spec.tools
        if name not in tools:
            raise ToolError(f"unknown tool `{name}`; {suggest(name, tools)}")
        return self._find(tools[name].python)

    def _find(self, reference: str) -> functions.Function:
        return functions.find(reference, self._session.job.folder, self._session.around.functions)

    def call(self, name: str, arguments: Mapping[str, Any], checkpoint: str | None = None) -> Any:
        """An agent gives its `checkpoint`, and gets the result as the JSON that its model sees."""
        function, tool = self.function(name), self._session.job.spec.tools[name]
        failed_if = self._find(tool.failed_if) if tool.failed_if else None
        signature = inspect.signature(function)
        keyed = KEY_PARAMETER in signature.parameters
        # Before anyone is asked to approve a call that could never be made.
        signature.bind(**arguments, **({KEY_PARAMETER: ""} if keyed else {}))
        plain = to_jsonable_python(_repeatably(dict(arguments)))
        telling = {key: plain[key] for key in plain if not _is_default(signature, key, arguments)}
        exact = json.dumps([name, telling], sort_keys=True)
        if len(exact) > _MAX_CALL_CHARACTERS and tool.approval:
            raise ToolError(f"the arguments of `{name}` are too long for a person to approve")
        request = Request(
            exact,
            self._shown(name, plain),
            approval=tool.approval,
            repeatable=tool.repeatable,
            lasting=not tool.repeatable,
            checkpoint=checkpoint,
            function=tool.python,
        )

        def execute(key: str) -> Any:
            extra = {KEY_PARAMETER: key} if keyed else {}
            return functions.finished(function(**arguments, **extra))

        def checked(result: Any) -> Any:
            result = _checked(result, not tool.repeatable, failed_if)
            return result if checkpoint is None else _as_json(result)

        try:
            # Identical calls from several threads take turns, so that the later ones are replayed.
            with self._turns.setdefault(exact, threading.Lock()):
                result = self._call(name, request, execute, checked)
        except DeniedError:
            raise
        except Exception as error:
            self.tracker.record(name, error)
            raise
        self.tracker.record(name, None)
        return result

    def pass_gate(self, request: Request) -> Permit:
        """Returns only with leave to run the call, or with its stored result."""
        session = self._session
        session.halt_if_stopping()
        service, lease = session.around.service, session.job.lease
        permit = session.patiently(lambda: service.begin_call(lease, request))
        if permit.verdict == "denied":
            raise DeniedError(f"{request.shown} was not approved; {permit.value}")
        if permit.verdict == "wait":
            session.release("it waits for a person")
            session.halt()
        if permit.verdict == "stop":
            session.stop("interrupted", permit.value)
            session.halt()
        return permit

    def record(self, key: str, status: str, result: Any) -> None:
        service, lease = self._session.around.service, self._session.job.lease
        self._session.patiently(lambda: service.finish_call(lease, key, status, result))

    def _shown(self, name: str, arguments: dict[str, Any]) -> str:
        pairs = self._session.without_secrets(arguments).items()
        listed = ", ".join(f"{key}={json.dumps(each, ensure_ascii=False)}" for key, each in pairs)
        return f"{name}({listed[:_MAX_CALL_CHARACTERS]})"

    def _call(
        self, name: str, request: Request, execute: Callable[[str], Any], checked: _Check
    ) -> Any:
        session, index = self._session, next(self._indexes)
        hooks, operation = session.around.hooks, session.job.lease.operation
        if (replacement := hooks.before_tool_call(operation, name, index)) is not None:
            return checked(replacement)
        for wait in (*RETRY_WAITS, None):
            permit = self.pass_gate(request)
            if permit.verdict == "replay":
                self._thread.stretch = Stretch(permit.key, is_replayed=True)
                return self._restored(name, permit.value)
            self._thread.stretch = None
            try:
                return self._attempt(name, index, request, permit.key, execute, checked)
            except ToolError as error:
                if error.kind != "retry" or wait is None:
                    raise
                session.stopping.wait(wait)
        raise AssertionError("the last try returns or raises")

    def _restored(self, name: str, stored: Any) -> Any:
        return results.restored(stored, getattr(self.function(name), "__globals__", {}))

    def _attempt(
        self,
        name: str,
        index: int,
        request: Request,
        key: str,
        execute: Callable[[str], Any],
        checked: _Check,
    ) -> Any:
        session = self._session
        hooks, lease = session.around.hooks, session.job.lease

        is_stored = request.approval or not request.repeatable

        def record(status: str, result: Any = None) -> None:
            if is_stored:
                self.record(key, status, result)

        try:
            result = checked(hooks.tool_attempt(lambda: execute(key), lease.operation, name, index))
            if not is_stored:
                return result
            stored = results.stored_form(result)
            # A first run sees what a replay would, so code cannot work only until it is resumed.
            result = self._restored(name, stored)
        except (ToolError, TransientError):
            record("ready")
            raise
        except Halt:
            raise
        except BaseException as error:
            # It did not say that nothing happened, so something may have.
            record("in_doubt")
            cause = functions.explain(error)
            if request.repeatable:
                raise ToolError(cause) from error
            # Code or a model that was told of a mere failure would try again in another way.
            session.stop("failed", f"{clip(request.shown, 500)} may have taken effect: {cause}")
            session.halt()
        record("done", session.without_secrets(stored))
        self._thread.stretch = Stretch(key, is_replayed=False)
        return result


def _is_default(signature: inspect.Signature, name: str, arguments: Mapping[str, Any]) -> bool:
    """Spelling out a default does not make it another call."""
    parameter, value = signature.parameters.get(name), arguments[name]
    usual = parameter.default if parameter else inspect.Parameter.empty
    return type(usual) is type(value) and (usual == value) is True


def _repeatably(value: Any) -> Any:
    """Arguments as any process would spell them: a set's order differs from one to the next."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _repeatably(each) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_repeatably, value), key=repr)
    if isinstance(value, list | tuple):
        return list(map(_repeatably, value))
    if isinstance(value, Iterator):
        raise TypeError("recording an iterator would use it up before the tool ran; pass a list")
    return value


def _as_json(result: Any) -> Any:
    return to_jsonable_python(result, serialize_unknown=True, bytes_mode="base64")


def _checked(result: Any, acts: bool, failed_if: _Check | None) -> Any:
    if failed_if is not None:
        # Asked here, so that a test which raises leaves the call in doubt, and not free to repeat.
        verdict = functions.finished(failed_if(result))
        reason = failure_reason(result, failed_if=lambda _: verdict)
    else:
        reason = failure_reason(result, acts=acts)
    if reason is None:
        return result
    error = result.get("error") if isinstance(result, Mapping) else None
    details = error if isinstance(error, Mapping) else {}
    kind: FailureKind = details["kind"] if details.get("kind") in ("retry", "replan") else "stop"
    raise ToolError(str(details.get("message") or reason), kind=kind)
