"""The guards as a plugin of Google's Agent Development Kit."""

import functools
import json
import weakref
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Unpack

from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.models.registry import LLMRegistry
from google.adk.plugins.base_plugin import BasePlugin
from google.adk.tools.function_tool import FunctionTool
from google.genai import types

from shakeout.guard.adapters.hooks import require_hooks
from shakeout.guard.core.arguments import check_annotations
from shakeout.guard.core.attempts import OpenAttempt
from shakeout.guard.core.errors import GuardError
from shakeout.guard.core.history import DENIED, INTERRUPTED, Result, Step, find_gaps
from shakeout.guard.core.outcomes import failure_text
from shakeout.guard.core.replies import Call, Reply
from shakeout.guard.core.state import Options, RunState, checked, current

require_hooks(
    "google-adk",
    "2.9",
    {
        BasePlugin: """before_model_callback after_model_callback before_tool_callback
        after_tool_callback on_tool_error_callback after_run_callback""",
        BaseLlm: "generate_content_async",
    },
)

_SAY_WHY_IN_STREAMS = ("google.adk.models.google_llm", "google.adk.models.lite_llm")
_REJECTED = {"error": "This tool call is rejected."}  # all that a history keeps of a person's no
_ANSWER_TOOLS = ("set_model_response",)


@dataclass
class _Invocation:
    run: RunState
    is_paused: bool = False
    raised: set[str] = field(default_factory=set)  # calls that were settled by their exception


@dataclass
class _Announced:
    """A plugin cannot wrap a model's call, so it tells the model which request is its own."""

    guard: "Guard"
    run: RunState
    request: LlmRequest
    was_sent: bool = False


_announced: ContextVar[_Announced | None] = ContextVar("announced", default=None)


class Guard(BasePlugin):
    """`App(..., plugins=[Guard(retry=3)])`. Takes the options of `shakeout.guard.Run`.

    It belongs first in the list, since a plugin that answers a callback hides it from later ones.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        super().__init__("shakeout_guard")
        self._options = checked(options)
        self._invocations: dict[str, _Invocation] = {}
        self._models: dict[str, BaseLlm] = {}  # those that failover names

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        agent = callback_context._invocation_context.agent
        if not hasattr(type(model := agent.canonical_model), "_shakeout_base"):
            agent.model = _hooked(model)
        _announced.set(_Announced(self, self._invocation(callback_context).run, llm_request))

    async def after_model_callback(self, *, callback_context: Any, llm_response: Any) -> None:
        if (announced := _announced.get()) is not None and not announced.was_sent:
            raise GuardError(
                f"the agent `{callback_context.agent_name}` reached its model in a way that the "
                "guard cannot check, such as a live connection"
            )

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> Any:
        run = self._invocation(tool_context).run
        run.raise_if_cancelled()
        current.set(run)
        try:
            if isinstance(tool, FunctionTool):  # the framework passes on a value of any type
                check_annotations(tool.func, tool_args)
            await run.await_tool(tool.name)
        except GuardError as error:
            return await self.on_tool_error_callback(
                tool=tool, tool_args=tool_args, tool_context=tool_context, error=error
            )
        return None

    async def on_tool_error_callback(
        self, *, tool: Any, tool_args: Any, tool_context: Any, error: Exception
    ) -> Any:
        invocation, call_id = self._invocation(tool_context), tool_context.function_call_id or ""
        invocation.raised.add(call_id)
        return json.loads(invocation.run.record(call_id, tool.name, tool_args, error).for_model())

    async def after_tool_callback(
        self, *, tool: Any, tool_args: Any, tool_context: Any, result: Any
    ) -> Any:
        current.set(None)
        invocation, call_id = self._invocation(tool_context), tool_context.function_call_id or ""
        actions, confirmation = tool_context.actions, tool_context.tool_confirmation
        if call_id in invocation.raised:
            invocation.raised.remove(call_id)
            return None
        is_asking = actions.requested_tool_confirmations or actions.requested_auth_configs
        if is_asking or (tool.is_long_running and not result):
            invocation.is_paused = True
            return None
        is_rejected = confirmation is not None and not confirmation.confirmed
        value = DENIED if is_rejected else _unwrapped(result)
        outcome = invocation.run.record(call_id, tool.name, tool_args, value)
        return json.loads(outcome.for_model()) if outcome.failed else None

    async def after_run_callback(self, *, invocation_context: Any) -> None:
        """The gate for a run that a tool ended. One that ends in an answer has met it by now."""
        invocation = self._invocations.pop(invocation_context.invocation_id, None)
        if invocation and invocation.run.status == "running" and not invocation.is_paused:
            invocation.run.finish()

    def _invocation(self, context: Any) -> _Invocation:
        key = context.invocation_id
        if key not in self._invocations:
            self._invocations[key] = _Invocation(run := RunState(self._options))
            run.answer_tools = _ANSWER_TOOLS
            # A run that is cancelled or raises gets no last callback.
            weakref.finalize(context.session, self._invocations.pop, key, None)
        return self._invocations[key]

    async def _ask(
        self, run: RunState, own: BaseLlm, request: LlmRequest, stream: bool
    ) -> list[LlmResponse]:
        sent = run.prepare(request.contents, _repaired, _steps_of)
        call = run.model_call(own, run.rewritten(sent), {})
        try:
            async for attempt in call:
                async with attempt:
                    reply = await self._send(attempt, request, stream)
                    run.check(attempt, reply)
        except Exception:
            run.set_status("failed")
            raise
        if call.new_history is not None:
            run.rewrite(sent, call.new_history)
        if not reply.calls:  # so that the claim of success reaches neither user nor session
            run.finish(reply.text)
        return list(call.output)

    async def _send(self, attempt: OpenAttempt, request: LlmRequest, stream: bool) -> Reply:
        model, update = attempt.model, {"contents": list(attempt.input)}
        if isinstance(model, str):
            model = self._models.get(model) or self._models.setdefault(
                model, LLMRegistry.new_llm(model)
            )
        request = request.model_copy(update=update)
        request.config = request.config.model_copy(update=attempt.options)
        kind = getattr(type(model), "_shakeout_base", type(model))
        if kind is type(model):  # one to fail over to
            request.model = model.model
        attempt.output = []
        async with aclosing(kind.generate_content_async(model, request, stream)) as responses:
            async for response in responses:
                attempt.output.append(response)
                if response.partial:
                    attempt.emit(response, _text_of(response))
        is_strict = any(each.__module__ in _SAY_WHY_IN_STREAMS for each in kind.__mro__)
        return _reply(attempt.output, None if stream and is_strict else "stop")


def _hooked(model: BaseLlm) -> BaseLlm:
    """A copy of a subclass, since the framework treats a model by its class."""
    copy = model.model_copy()
    if "retry_options" in type(model).model_fields:  # the two would multiply
        vars(copy)["retry_options"] = None
        vars(copy).pop("api_client", None)
    object.__setattr__(copy, "__class__", _hooked_class(type(model)))
    return copy


@functools.cache
def _hooked_class(base: Any) -> type:
    async def generate(
        self: BaseLlm, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncIterator[LlmResponse]:
        announced = _announced.get()
        if announced is None or announced.request is not llm_request:  # not a guarded runner's
            async with aclosing(base.generate_content_async(self, llm_request, stream)) as own:
                async for response in own:
                    yield response
            return
        announced.was_sent = True
        for response in await announced.guard._ask(announced.run, self, llm_request, stream):
            yield response

    hooked = type(base.__name__, (base,), {"generate_content_async": generate})
    hooked._shakeout_base = base  # type: ignore[attr-defined]
    return hooked


def _reply(responses: list[LlmResponse], unsaid: str | None) -> Reply:
    reply = Reply(unsaid)
    for response in responses:
        if said := response.error_code or response.finish_reason:
            reply.finish = getattr(said, "value", said)
        if response.partial:
            continue
        reply.text += _text_of(response)
        for part in _parts(response.content):
            if call := part.function_call:
                reply.calls.append(Call(call.id or "", call.name or "", call.args))
            elif part.inline_data or part.file_data or part.executable_code:
                reply.has_more = True
    return reply


def _parts(content: types.Content | None) -> list[types.Part]:
    return (content.parts if content else None) or []


def _text_of(response: LlmResponse) -> str:
    return "".join(part.text or "" for part in _parts(response.content) if not part.thought)


def _unwrapped(result: Any) -> object:
    """The framework puts whatever is not a dict under `result`."""
    return result["result"] if isinstance(result, dict) and result.keys() == {"result"} else result


def _steps(content: types.Content) -> list[Step]:
    """Gemini's calls may have no ids, and are then answered by name."""
    steps: list[Step] = ["answer"] if content.role == "model" else []
    for part in _parts(content):
        if call := part.function_call:
            steps.append(Call(call.id or call.name or "", call.name or "", call.args))
        elif result := part.function_response:
            value = DENIED if result.response == _REJECTED else _unwrapped(result.response)
            steps.append(Result(result.id or result.name or "", value))
    return steps or ["user"]


def _steps_of(contents: list[types.Content]) -> Iterator[Step]:
    return (step for content in contents for step in _steps(content))


def _repaired(contents: list[types.Content]) -> list[types.Content]:
    repaired, unknown = list(contents), json.loads(failure_text(INTERRUPTED))
    for index, calls in reversed(find_gaps([_steps(each) for each in contents]).items()):
        results = (
            types.FunctionResponse(
                id=None if each.id == each.name else each.id, name=each.name, response=unknown
            )
            for each in calls
        )
        parts = [types.Part(function_response=each) for each in results]
        # Gemini wants all the results of a turn in one message.
        if index < len(repaired) and any(p.function_response for p in _parts(repaired[index])):
            parts += _parts(repaired.pop(index))
        repaired.insert(index, types.Content(role="user", parts=parts))
    return repaired
