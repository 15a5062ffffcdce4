"""A guarded run for a loop of one's own, with or without a provider's SDK."""

import functools
import inspect
import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar, Unpack

from shakeout.base.errors import suggest
from shakeout.guard.adapters.sdk import guarded_client
from shakeout.guard.core.arguments import check_annotations
from shakeout.guard.core.attempts import OpenAttempt
from shakeout.guard.core.classifier import Failed, reason_of
from shakeout.guard.core.errors import BadReplyError, RunCancelledError
from shakeout.guard.core.history import INTERRUPTED, Format, read_call, result_item
from shakeout.guard.core.outcomes import Outcome, plain
from shakeout.guard.core.replies import Call, Reply, parsed_arguments
from shakeout.guard.core.state import InTool, Options, RunState, Status, checked, current
from shakeout.guard.core.tracker import Tracker
from shakeout.guard.journal.database import Location
from shakeout.guard.journal.stored_runs import StoredRun

Client = TypeVar("Client")
Tool = TypeVar("Tool", bound=Callable[..., Any])
Tools = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]


def current_run() -> "Run":
    """Inside a tool that a guard is running, in any framework: the run that called it."""
    if (state := current.get()) is None:
        raise RuntimeError("current_run() works only inside a tool that a guard is running")
    run = Run.__new__(Run)
    run._state = state
    return run


class Run:
    """One job of an agent's: its model calls, its tool calls, and the gate at its end.

    With a `store` (a SQLite file's path or a `postgresql://` URL), the run is saved as it goes, and
    any process that gives the same `id` carries on with it. Leaving a `with` block is `finish()`.
    """

    def __init__(
        self, id: str | None = None, *, store: Location | None = None, **options: Unpack[Options]
    ) -> None:
        if store is not None and not id:
            raise ValueError("a stored run needs an `id` to be found by")
        stored = None if store is None else StoredRun(store, str(id))
        self._state = RunState(checked(options), stored)

    @property
    def status(self) -> Status:
        return self._state.status

    @property
    def tracker(self) -> Tracker:
        return self._state.tracker

    @property
    def ledger(self) -> list[Outcome]:
        return list(self._state.ledger)

    def client(self, client: Client) -> Client:
        """A copy of an openai or anthropic client whose model calls are guarded.

        It gives back only a clean attempt, so a stream's chunks arrive once it has ended. The
        observer sees them live.
        """
        return guarded_client(client, self._state)

    def call(self, model: Callable[..., Any], input: Any, **options: Any) -> Any:
        """Guard `model(input, timeout=seconds, **options)`. A stream comes back as a list."""
        call = self._state.model_call(model, input, options)
        for attempt in call:
            with attempt:
                output = attempt.output = _send(attempt)
                if isinstance(output, Iterator):
                    _drain(attempt, output)
                self._check(attempt)
            _refuse_async(attempt.output, "the model is async, so it needs `await run.acall(...)`")
        _persist(input, call.new_history)
        return call.output

    async def acall(self, model: Callable[..., Any], input: Any, **options: Any) -> Any:
        call = self._state.model_call(model, input, options)
        async for attempt in call:
            async with attempt:
                output = attempt.output = await _awaited(_send(attempt))
                if isinstance(output, AsyncIterator):
                    attempt.output = []
                    try:
                        async for chunk in output:
                            _take(attempt, chunk)
                    finally:
                        await _awaited(getattr(output, "aclose", getattr(output, "close", int))())
                elif isinstance(output, Iterator):
                    _drain(attempt, output)
                self._check(attempt)
        _persist(input, call.new_history)
        return call.output

    def _check(self, attempt: OpenAttempt) -> None:
        output = attempt.output
        parts = output if attempt.is_stream or output == [] else [output]
        text = "".join(each for each in parts if isinstance(each, str))
        has_more = any(not isinstance(each, str | None) for each in parts)
        self._state.check(attempt, Reply("stop", text, has_more=has_more))

    def answer(self, call: Any, tools: Tools) -> dict[str, Any]:
        """Run the tool that the model called, and give its result in the same API's form.

        That is a message for Chat Completions, an item for Responses, and a block for Messages.
        """
        form, read = _read(call)
        with _ToolCall(self._state, read) as running:
            self._state.wait_for_tool(read.name)
            running.result = _invoke(read, tools)
        _refuse_async(running.result, f"{read.name} is async, so it needs `await run.aanswer(...)`")
        return _answered(form, running.settle())

    async def aanswer(self, call: Any, tools: Tools) -> dict[str, Any]:
        form, read = _read(call)
        with _ToolCall(self._state, read) as running:
            await self._state.await_tool(read.name)
            running.result = await _awaited(_invoke(read, tools))
        return _answered(form, running.settle())

    def tool(self, tool: Tool) -> Tool:
        """The same function, tracked. If it fails, it returns the text to give the model."""
        signature = inspect.signature(tool)

        def begin(args: Any, keywords: dict[str, Any]) -> _ToolCall:
            arguments = dict(zip(signature.parameters, args, strict=False)) | keywords
            return _ToolCall(self._state, Call(uuid.uuid4().hex, tool.__name__, arguments))

        def settled(running: _ToolCall) -> object:
            outcome = running.settle()
            return outcome.for_model() if outcome.failed else running.result

        @functools.wraps(tool)
        def run(*args: Any, **keywords: Any) -> Any:
            with begin(args, keywords) as running:
                self._state.wait_for_tool(tool.__name__)
                running.result = tool(*args, **keywords)
            _refuse_async(
                running.result, f"{tool.__name__} gives an awaitable; make it `async def`"
            )
            return settled(running)

        @functools.wraps(tool)
        async def run_async(*args: Any, **keywords: Any) -> Any:
            with begin(args, keywords) as running:
                await self._state.await_tool(tool.__name__)
                running.result = await tool(*args, **keywords)
            return settled(running)

        return run_async if inspect.iscoroutinefunction(tool) else run  # type: ignore[return-value]

    def record(
        self, tool: str, result: object, arguments: object = None, *, call_id: str | None = None
    ) -> Outcome:
        """Take in what a tool returned or raised."""
        return self._state.record(call_id or uuid.uuid4().hex, tool, arguments, result)

    def expect(self, call_id: str, tool: str, arguments: object = None) -> None:
        """Note a call that a remote runner will carry out. Unanswered, it fails the run."""
        self._state.expect(call_id, tool, arguments)

    def settle(self, submitted: Mapping[str, Any]) -> Outcome:
        """Take in a runner's `submission`. A failure is one even if it is sent as a `result`."""
        call_id, error = submitted.get("toolCallId"), submitted.get("error")
        if not isinstance(call_id, str) or (error is None and "result" not in submitted):
            raise ValueError("a submission needs `toolCallId`, and `result` or `error`")
        if error is None or ("result" in submitted and not error):
            return self._state.settle(call_id, submitted["result"])
        return self._state.settle(call_id, Failed(reason_of(error)))

    def waive(self, tool: str, why: str, *, target: object = None) -> None:
        """Let the tool's present failures go. `tracker.waivers` keeps the record."""
        self._state.waive(tool, why, target)

    def pause(self) -> None:
        """Wait for a user's answer. Failures are kept, and the next model call carries on."""
        self._state.set_status("paused")

    def cancel(self) -> None:
        """End the run from any thread, interrupting a backoff. Its failures are discarded."""
        self._state.set_status("cancelled")

    def finish(self, output: object = None) -> None:
        """The completion gate: raises RunFailedError if a tool failure is unresolved."""
        self._state.finish(output)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            if self.status not in ("paused", "cancelled"):
                self.finish()
        elif isinstance(error, Exception | SystemExit) and not isinstance(error, RunCancelledError):
            self._state.set_status("failed")
        elif self.status != "paused" or not isinstance(error, GeneratorExit):
            self.cancel()  # Ctrl-C, a cancelled task, or a generator whose reader has gone


class _ToolCall(InTool):
    """What a tool raises becomes its result. One that is interrupted has failed too."""

    __slots__ = ("_call", "result")
    result: object

    def __init__(self, run: RunState, call: Call) -> None:
        run.catch_up()  # another process may have cancelled it
        run.raise_if_cancelled()
        super().__init__(run)
        self._call = call

    def __enter__(self) -> Any:
        super().__enter__()
        return self

    def __exit__(self, *raised: Any) -> Any:
        super().__exit__()
        if isinstance(error := raised[1], Exception):
            self.result = error
            return True
        if error is not None:  # the run may go on, as after `asyncio.wait_for`
            self.result = Failed(INTERRUPTED)
            self.settle()
        return False

    def settle(self) -> Outcome:
        return self._run.record(self._call.id, self._call.name, self._call.arguments, self.result)


def _answered(form: Format, outcome: Outcome) -> dict[str, Any]:
    return result_item(form, outcome.call_id, outcome.for_model(), outcome.failed)


def _refuse_async(value: object, message: str) -> None:
    """Its work has not begun, so it must not pass for a result."""
    if inspect.iscoroutine(value):
        value.close()
    if inspect.isawaitable(value) or isinstance(value, AsyncIterator):
        raise TypeError(message)


def _send(attempt: OpenAttempt) -> Any:
    return attempt.model(attempt.input, **{"timeout": attempt.timeout, **attempt.options})


def _drain(attempt: OpenAttempt, stream: Iterator[object]) -> None:
    attempt.output = []
    try:
        for chunk in stream:
            _take(attempt, chunk)
    finally:
        getattr(stream, "close", int)()


def _take(attempt: OpenAttempt, chunk: object) -> None:
    attempt.output.append(chunk)
    attempt.emit(chunk, chunk if isinstance(chunk, str) else "")


def _persist(history: object, new_history: Any) -> None:
    if new_history is not None and isinstance(history, list):
        history[:] = new_history


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _read(call: object) -> tuple[Format, Call]:
    if read := read_call(call):
        return read
    raise TypeError(f"this is not a function call from a model's reply: {plain(call)!r}")


def _invoke(call: Call, tools: Tools) -> Any:
    named = tools if isinstance(tools, Mapping) else {each.__name__: each for each in tools}
    if call.name not in named:
        raise LookupError(f"there is no tool `{call.name}`; {suggest(call.name, named)}")
    if (arguments := parsed_arguments(call.arguments)) is None:
        raise BadReplyError("bad-arguments", "the arguments are not a whole JSON object")
    check_annotations(named[call.name], arguments)
    return named[call.name](**arguments)
