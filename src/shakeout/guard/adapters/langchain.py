"""The guards as LangChain middleware."""

import contextvars
import functools
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Annotated, Any, NotRequired, TypeVar, Unpack

from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.agents.middleware.types import (
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
    PrivateStateAttr,
)
from langchain.agents.structured_output import AutoStrategy, ToolStrategy
from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, ToolMessage
from langgraph.channels import UntrackedValue
from langgraph.errors import GraphBubbleUp
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from shakeout.guard.adapters.hooks import require_hooks
from shakeout.guard.adapters.langchain_models import Reading, watched_model
from shakeout.guard.core.attempts import ModelCall
from shakeout.guard.core.classifier import Failed
from shakeout.guard.core.history import DENIED, INTERRUPTED, Result, Step, find_gaps
from shakeout.guard.core.outcomes import failure_text, read_json
from shakeout.guard.core.replies import Call
from shakeout.guard.core.state import InTool, Options, RunState, checked

require_hooks(
    "langchain",
    "1.7",
    {
        AgentMiddleware: """wrap_model_call awrap_model_call wrap_tool_call awrap_tool_call
        after_agent aafter_agent"""
    },
)

_RUN = "shakeout_run"
_raw_results: contextvars.ContextVar[list[object]] = contextvars.ContextVar("raw_results")
_watched_tools: dict[int, Any] = {}


class _State(AgentState[Any]):
    # Never checkpointed. After a pause or a crash, the run is rebuilt from its messages.
    shakeout_run: NotRequired[Annotated[Any, UntrackedValue, PrivateStateAttr]]


class Guard(AgentMiddleware[Any, Any, Any]):
    """`create_agent(..., middleware=[Guard(retry=3)])`. Takes the options of `shakeout.guard.Run`.

    It replaces LangChain's retry and fallback middleware, and belongs first in the list.
    """

    state_schema = _State

    def __init__(self, **options: Unpack[Options]) -> None:
        self._options = checked(options)
        self._models: dict[str, Any] = {}  # those that failover names

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        run, call = self._begin(request)
        for attempt in call:
            with attempt, Reading(attempt) as read:
                sent, can_time_out = self._request(request, attempt)
                response = (
                    handler(sent) if can_time_out else _within(attempt.timeout, handler, sent)
                )
                run.check(attempt, read.reply(response.result))
        return _accept(request, run, call, response)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Any]
    ) -> Any:
        run, call = self._begin(request)
        async for attempt in call:
            async with attempt:
                with Reading(attempt) as read:
                    response = await handler(self._request(request, attempt)[0])
                    run.check(attempt, read.reply(response.result))
        return _accept(request, run, call, response)

    def wrap_tool_call(self, request: Any, handler: Callable[..., Any]) -> Any:
        with _ToolCall(run := self._run_of(request.state), request) as call:
            run.wait_for_tool(request.tool_call["name"])
            call.response = handler(call.request)
        return call.settle()

    async def awrap_tool_call(self, request: Any, handler: Callable[..., Any]) -> Any:
        with _ToolCall(run := self._run_of(request.state), request) as call:
            await run.await_tool(request.tool_call["name"])
            call.response = await handler(call.request)
        return call.settle()

    def after_agent(self, state: Any, runtime: Any) -> None:
        run, messages = self._run_of(state), state["messages"]
        run.recall(_steps_of(messages))  # for results that no model call came after
        run.finish(state.get("structured_response") or (messages[-1].text if messages else None))

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        self.after_agent(state, runtime)

    def _run_of(self, state: Any) -> RunState:
        return state.get(_RUN) or RunState(self._options)

    def _begin(self, request: ModelRequest[Any]) -> tuple[RunState, ModelCall]:
        run = self._run_of(request.state)
        if request.state.get(_RUN) is not run:
            run.answer_tools = _answer_tools(request.response_format)
        messages = run.prepare(request.messages, _repaired, _steps_of)

        def announce(notice: Exception) -> None:
            request.runtime.stream_writer(notice)

        settings = request.model_settings
        return run, run.model_call(request.model, messages, settings, (GraphBubbleUp,), announce)

    def _request(self, request: ModelRequest[Any], attempt: Any) -> tuple[ModelRequest[Any], bool]:
        model = attempt.model
        if isinstance(model, str):
            if model not in self._models:
                from langchain.chat_models import init_chat_model

                self._models[model] = init_chat_model(model)
            model = self._models[model]
        model, limit = watched_model(model)
        timeout = {} if limit is None else {"timeout": min(limit, attempt.timeout)}
        settings = {**timeout, **attempt.options}
        sent = request.override(model=model, messages=attempt.input, model_settings=settings)
        return sent, limit is not None


def _answer_tools(form: object) -> list[str]:
    if isinstance(form, AutoStrategy):
        form = ToolStrategy(form.schema)
    return [each.name for each in form.schema_specs] if isinstance(form, ToolStrategy) else []


def _accept(
    request: ModelRequest[Any], run: RunState, call: ModelCall, response: ModelResponse[Any]
) -> Any:
    update: dict[str, Any] = {} if request.state.get(_RUN) is run else {_RUN: run}
    if call.new_history is not None:
        everything = RemoveMessage(id=REMOVE_ALL_MESSAGES)
        update["messages"] = [everything, *call.new_history, *response.result]
    return ExtendedModelResponse(response, Command(update=update)) if update else response


Answer = TypeVar("Answer")


def _within(seconds: float, handler: Callable[[Any], Answer], request: object) -> Answer:
    """For a model that takes no timeout. One that overruns is left behind on its thread."""
    future: Future[Answer] = Future()

    def work() -> None:
        try:
            future.set_result(handler(request))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return future.result(seconds)


class _ToolCall(InTool):
    """LangChain turns a result into text at once, so the tool is watched for the object itself."""

    def __init__(self, run: RunState, request: Any) -> None:
        run.raise_if_cancelled()
        super().__init__(run)
        self.response: Any = None
        self._raw: list[object] = []
        self.request = (
            request.override(tool=_watched_tool(request.tool)) if request.tool else request
        )

    def __enter__(self) -> Any:
        super().__enter__()
        self._raw_token = _raw_results.set(self._raw)
        return self

    def __exit__(self, *raised: Any) -> Any:
        _raw_results.reset(self._raw_token)
        super().__exit__()
        if isinstance(raised[1], Exception) and not isinstance(raised[1], GraphBubbleUp):
            self.response = raised[1]
        return self.response is not None and self.response is raised[1]

    def settle(self) -> Any:
        call, response = self.request.tool_call, self.response
        message = _message_in(response, call["id"])
        if isinstance(response, Exception):
            result: object = response
        elif message is not None and _is_rejection(message):
            result = DENIED
        elif message is not None and message.status == "error":
            result = Failed(message.text or "the tool failed")
        elif self._raw and not isinstance(self._raw[-1], ToolMessage | Command):
            result = self._raw[-1]
        else:
            result = message and read_json(message.text)
        outcome = self._run.record(call["id"], call["name"], call["args"], result)
        if not outcome.failed or (message is not None and message.status == "error"):
            return response
        if message is None:
            message = response = ToolMessage("", tool_call_id=call["id"], name=call["name"])
        message.content, message.status = outcome.for_model(), "error"
        return response


def _message_in(response: object, call_id: str) -> ToolMessage | None:
    if isinstance(response, ToolMessage):
        return response
    if isinstance(response, Command) and isinstance(response.update, dict):
        response = response.update.get("messages")
    found = (_message_in(each, call_id) for each in response) if type(response) is list else ()
    return next((each for each in found if each and each.tool_call_id == call_id), None)


def _is_rejection(message: ToolMessage) -> bool:
    """A person's no, which HumanInTheLoopMiddleware sends with the status of an error."""
    return message.additional_kwargs.get("lc_data") == {"decision": "reject"}


def _watched_tool(tool: Any) -> Any:
    """A copy whose work is still done by the original, which may keep state."""
    if id(tool) in _watched_tools:
        return _watched_tools[id(tool)]
    original, has_artifact = weakref.ref(tool), tool.response_format == "content_and_artifact"

    def note(result: Any) -> Any:
        is_pair = has_artifact and isinstance(result, tuple) and result
        _raw_results.get([]).append(result[0] if is_pair else result)
        return result

    def run(_: object, *args: Any, **keywords: Any) -> Any:
        return note(original()._run(*args, **keywords))  # type: ignore[union-attr]

    async def run_async(_: object, *args: Any, **keywords: Any) -> Any:
        return note(await original()._arun(*args, **keywords))  # type: ignore[union-attr]

    watched = tool.model_copy()
    # LangChain reads these methods' signatures to know what to pass them.
    for name, method in (("_run", run), ("_arun", run_async)):
        vars(watched)[name] = functools.wraps(getattr(type(tool), name))(method).__get__(watched)
    weakref.finalize(tool, _watched_tools.pop, id(tool), None)
    return _watched_tools.setdefault(id(tool), watched)


def _steps(message: AnyMessage) -> list[Step]:
    if message.type == "tool":
        if _is_rejection(message):
            return [Result(message.tool_call_id, DENIED)]
        return [Result(message.tool_call_id, message.content, message.status == "error")]
    if isinstance(message, AIMessage):
        calls = (Call(each["id"] or "", each["name"], each["args"]) for each in message.tool_calls)
        return ["answer", *calls]
    return ["user"] if message.type == "human" else []


def _steps_of(messages: list[AnyMessage]) -> Iterator[Step]:
    return (step for message in messages for step in _steps(message))


def _repaired(messages: list[AnyMessage]) -> list[AnyMessage]:
    repaired = list(messages)
    for index, calls in reversed(find_gaps([_steps(each) for each in messages]).items()):
        repaired[index:index] = [
            ToolMessage(failure_text(INTERRUPTED), tool_call_id=c.id, name=c.name, status="error")
            for c in calls
        ]
    return repaired
