"""The guards as a pydantic-ai capability."""

import copy
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, Self, Unpack, cast

from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    CallToolsNode,
    DeferredToolRequests,
    FinalResultEvent,
    ModelRequest,
    ModelResponse,
    ModelRetry,
    ModelSettings,
    PartDeltaEvent,
    PartStartEvent,
    RunContext,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
    UserPromptNode,
    UserPromptPart,
    exceptions,
)
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestParameters,
    StreamedResponse,
    infer_model,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_graph import End

from shakeout.guard.adapters.hooks import require_hooks
from shakeout.guard.core.attempts import ModelCall, OpenAttempt
from shakeout.guard.core.endings import ending_of
from shakeout.guard.core.errors import BadReplyError, RetryExhaustedError
from shakeout.guard.core.history import DENIED, INTERRUPTED, Result, Step, find_gaps
from shakeout.guard.core.outcomes import failure_text
from shakeout.guard.core.replies import Call, Reply
from shakeout.guard.core.state import InTool, Options, RunState, checked

# These pause or end a run. They are no failure of the model's, or of a tool's.
_STOPS = (exceptions.RunCancelled, exceptions.UsageLimitExceeded, exceptions.UserError)
_PAUSES = (ApprovalRequired, CallDeferred, exceptions.SkipToolExecution)
# Test models, for one, never say why they stopped.
_ALWAYS_SAY_WHY = ("pydantic_ai.models.anthropic",)
# Compatible vendors use these classes, and some give no reason for a whole reply.
_SAY_WHY_IN_STREAMS = (*_ALWAYS_SAY_WHY, "pydantic_ai.models.openai", "pydantic_ai.models.google")

require_hooks(
    "pydantic-ai-slim",
    "2.82",
    {
        AbstractCapability: """for_run get_wrapper_model before_node_run before_model_request
        on_model_request_error on_tool_validate_error wrap_tool_execute after_node_run after_run"""
    },
)


class Guard(AbstractCapability[Any]):
    """`Agent(..., capabilities=[Guard(retry=3)])`. Takes the options of `shakeout.guard.Run`."""

    _run: RunState
    _context: RunContext[Any]

    def __init__(self, **options: Unpack[Options]) -> None:
        self._options = checked(options)
        self._models: dict[str, Model] = {}  # those that failover names

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        fresh = copy.copy(self)
        fresh._run, fresh._context = RunState(self._options), ctx
        return fresh

    def get_wrapper_model(self, model: Model) -> Model:
        return _GuardedModel(model, self)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        # With a new prompt, the framework would refuse a history that ends in unanswered calls.
        is_new_turn = isinstance(node, UserPromptNode) and node.user_prompt is not None
        if is_new_turn and node.deferred_tool_results is None:
            ctx.messages[:] = _repaired(ctx.messages)
        return node

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        self._context = ctx
        self._run.answer_tools = _answer_tools(request_context.model_request_parameters)
        sent = self._run.prepare(request_context.messages, _repaired, _steps_of)
        if sent is request_context.messages:
            return request_context
        return replace(request_context, messages=sent)

    async def on_tool_validate_error(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, error: Any
    ) -> Any:
        self._run.record(call.tool_call_id, call.tool_name, call.args, error)
        raise error

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        self._run.raise_if_cancelled()
        try:
            with InTool(self._run):
                await self._run.await_tool(call.tool_name)
                result = await handler(args)
        except (*_PAUSES, *_STOPS):
            raise
        except (ModelRetry, exceptions.ToolRetryError, exceptions.ToolFailedError) as signal:
            # The model is already told of these, and the framework counts the retries.
            self._run.record(call.tool_call_id, call.tool_name, call.args, signal)
            raise
        except Exception as error:
            result = error
        value = result.return_value if isinstance(result, ToolReturn) else result
        outcome = self._run.record(call.tool_call_id, call.tool_name, call.args, value)
        if outcome.failed:
            raise exceptions.ToolFailed(outcome.for_model())
        return result

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        # A streamed run hands out its output here. `after_run` comes only once its block is left,
        # and `run_stream_sync` needs no block.
        if isinstance(result, End) and not isinstance(node, CallToolsNode):
            self._gate(result.data.output, ctx.messages)
        return result

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        self._gate(result.output, result.all_messages())
        return result

    def _gate(self, output: object, messages: list[ModelMessage]) -> None:
        if not isinstance(output, DeferredToolRequests):
            # Some results never pass the hooks: those of deferred calls, and of unknown tools.
            self._run.recall(_steps_of(messages))
            self._run.finish(output)

    def _model_named(self, model: Model | str) -> Model:
        if isinstance(model, str) and model not in self._models:
            self._models[model] = infer_model(model)
        return self._models[model] if isinstance(model, str) else model


class ModelCallsOnly(Guard):
    """For Shakeout's own agents, which judge tools themselves and expect pydantic-ai's errors."""

    async def wrap_tool_execute(self, ctx: Any, *, args: Any, handler: Any, **_: Any) -> Any:
        return await handler(args)

    def _gate(self, output: object, messages: list[ModelMessage]) -> None:
        pass

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: Any, error: Exception
    ) -> ModelResponse:
        cause = error.last_error if isinstance(error, RetryExhaustedError) else error
        if isinstance(cause, BadReplyError):
            raise exceptions.UnexpectedModelBehavior(str(cause))
        if type(cause) is TimeoutError:
            raise exceptions.ModelTimeoutError(request_context.model.model_name, str(cause))
        raise cause


class _GuardedModel(WrapperModel):
    def __init__(self, wrapped: Model, guard: Guard) -> None:
        super().__init__(wrapped)
        self._guard = guard

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        call = self._call(messages, model_settings)
        async for attempt in call:
            async with attempt:
                model, *request = self._prepared(attempt)
                attempt.output = await model.request(*request, model_request_parameters)
                self._check(attempt, model)
        return self._accept(call)

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        call, parameters = self._call(messages, model_settings), model_request_parameters
        async for attempt in call:
            async with attempt:
                events = []
                model, *request = self._prepared(attempt)
                async with model.request_stream(*request, parameters, run_context) as stream:
                    try:
                        async for event in stream:
                            events.append(event)
                            attempt.emit(event, _text_of(event))
                    finally:
                        attempt.output = stream.get()
                self._check(attempt, model)
        response = self._accept(call)
        if any(each.tool_name not in _answer_tools(parameters) for each in response.tool_calls):
            # `run_stream` would take text that comes before a call for the answer, and stop.
            events = [e for e in events if not isinstance(e, FinalResultEvent) or e.tool_name]
        replay = CompletedStreamedResponse(
            response, model_request_parameters=stream.model_request_parameters, replay_events=events
        )
        replay.final_result_event = next(
            (each for each in events if isinstance(each, FinalResultEvent)), None
        )
        yield replay

    def _call(self, messages: list[ModelMessage], settings: ModelSettings | None) -> ModelCall:
        return self._guard._run.model_call(self.wrapped, messages, settings or {}, _STOPS[:2])

    def _prepared(self, attempt: OpenAttempt) -> tuple[Any, Any, Any]:
        model = self._guard._model_named(attempt.model)
        messages = attempt.input
        if model is not self.wrapped:
            messages = model.prepare_messages(messages)
        return model, messages, {**attempt.options, "max_retries": 0}

    def _check(self, attempt: OpenAttempt, model: Model) -> None:
        response: ModelResponse = attempt.output
        reply = Reply(_finish(response, model, attempt.is_stream))
        details = response.provider_details or {}
        # The framework calls a refusal a content filter.
        if details.get("refusal") or details.get("finish_reason") == "refusal":
            reply.finish, reply.refusal = "refusal", str(details.get("refusal") or "")
        for part in response.parts:
            if isinstance(part, TextPart):
                reply.text += part.content
            elif isinstance(part, ToolCallPart):
                reply.calls.append(Call(part.tool_call_id, part.tool_name, part.args))
            elif not isinstance(part, ThinkingPart):
                reply.has_more = True
        self._guard._run.check(attempt, reply)

    def _accept(self, call: ModelCall) -> ModelResponse:
        if call.new_history is not None:
            self._guard._context.messages[:] = call.new_history
        return cast(ModelResponse, call.output)


def _finish(response: ModelResponse, model: Model, is_stream: bool) -> str | None:
    if response.state != "complete":
        return "pause_turn" if response.state == "suspended" else None
    # The framework has fewer words than the providers, and none for an ending that is new to it.
    if said := str((response.provider_details or {}).get("finish_reason") or ""):
        return said if ending_of(said) else response.finish_reason or said
    while isinstance(model, WrapperModel):
        model = model.wrapped
    strict = _SAY_WHY_IN_STREAMS if is_stream else _ALWAYS_SAY_WHY
    if any(kind.__module__.startswith(strict) for kind in type(model).__mro__):
        return "content_filter" if response.finish_reason == "content_filter" else None
    return response.finish_reason or "stop"


def _answer_tools(parameters: ModelRequestParameters) -> list[str]:
    return [each.name for each in parameters.output_tools]


def _text_of(event: object) -> str:
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    return ""


def _steps(message: ModelMessage) -> list[Step]:
    steps: list[Step] = ["answer"] if isinstance(message, ModelResponse) else []
    for part in message.parts:
        if isinstance(part, ToolCallPart):
            steps.append(Call(part.tool_call_id, part.tool_name, part.args))
        elif isinstance(part, ToolReturnPart):
            is_neutral = part.outcome in ("denied", "skipped")
            failed = not is_neutral and part.outcome != "success"
            content = DENIED if is_neutral else part.content
            steps.append(Result(part.tool_call_id, content, failed))
        elif isinstance(part, UserPromptPart):
            steps.append("user")
        elif part.part_kind == "retry-prompt" and part.tool_name:
            steps.append(Result(part.tool_call_id, part.content, True))
    return steps


def _steps_of(messages: list[ModelMessage]) -> Iterator[Step]:
    return (step for message in messages for step in _steps(message))


def _repaired(messages: list[ModelMessage]) -> list[ModelMessage]:
    repaired = list(messages)
    for index, calls in reversed(find_gaps([_steps(each) for each in messages]).items()):
        text = failure_text(INTERRUPTED)
        parts = [ToolReturnPart(each.name, text, each.id, outcome="failed") for each in calls]
        repaired.insert(index, ModelRequest(parts))
    return repaired
