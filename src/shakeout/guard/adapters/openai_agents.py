"""The guards for the OpenAI Agents SDK."""

import asyncio
import copy
import dataclasses
import functools
import inspect
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, Unpack

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    Handoff,
    Model,
    ModelProvider,
    MultiProvider,
    OpenAIChatCompletionsModel,
)
from agents.tool import (
    default_tool_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)

from shakeout.guard.adapters.hooks import require_hooks
from shakeout.guard.adapters.openai_agents_model import GuardedModel
from shakeout.guard.core.classifier import Failed, failure_reason
from shakeout.guard.core.errors import RunFailedError
from shakeout.guard.core.history import DENIED, Result, Step, steps_of
from shakeout.guard.core.outcomes import failure_text, read_json
from shakeout.guard.core.replies import Call
from shakeout.guard.core.state import InTool, Options, RunState, checked

require_hooks(
    "openai-agents",
    "0.28",
    {
        AgentHooks: "on_llm_start on_end",
        Agent: "get_mcp_tools",
        Model: "get_response stream_response",
        OpenAIChatCompletionsModel: "_fetch_response",
    },
)

AnAgent = TypeVar("AnAgent", bound=Agent[Any])

# What a tool really raised or got from its MCP server, before the SDK made text of it.
_failures: ContextVar[list[object]] = ContextVar("failures")
_MOST_REMEMBERED = 4096


def guard(
    agent: AnAgent, *, model_provider: ModelProvider | None = None, **options: Unpack[Options]
) -> AnAgent:
    """A guarded copy of the agent, and of every agent that it hands off to.

    Takes the options of `shakeout.guard.Run`. `model_provider` is for models given by name.
    """
    return _Guards(checked(options), model_provider or MultiProvider()).agent(agent)


class _Guards:
    """What the agents of one `guard()` share, so that a run's failures follow its handoffs."""

    def __init__(self, options: Options, provider: ModelProvider) -> None:
        self._options, self._provider = options, provider
        self._agents: dict[int, tuple[Agent[Any], Any]] = {}
        self._runs: dict[int, RunState] = {}
        self._requests: dict[int, Any] = {}  # the context of each that is about to be sent
        self._typed_tools: set[str] = set()  # their results must keep to a schema
        # A session does not keep the answer of a failed run, so that run would look unfinished.
        self._reported: deque[str] = deque(maxlen=_MOST_REMEMBERED)

    def agent(self, agent: AnAgent) -> AnAgent:
        if isinstance(agent.hooks, _Hooks):
            raise TypeError(f"the agent `{agent.name}` is guarded already")
        if id(agent) not in self._agents:
            guarded = agent.clone(hooks=_Hooks(self, agent.hooks))
            self._agents[id(agent)] = (agent, guarded)  # first, since handoffs may form a cycle
            guarded.model = GuardedModel(agent.model, self._provider, self.run_for)
            guarded.tools = [self._tool(each) for each in agent.tools]
            guarded.handoffs = [self._handoff(each) for each in agent.handoffs]
            if agent.model_settings.retry is not None:  # the two would multiply
                guarded.model_settings = dataclasses.replace(agent.model_settings, retry=None)
            if agent.mcp_servers:
                self._guard_mcp(guarded)
        return self._agents[id(agent)][1]  # type: ignore[no-any-return]

    def run_of(self, context: Any) -> RunState:
        """Each hook and tool gets a context of its own, but they all share the run's usage."""
        key = id(context.usage)
        if key not in self._runs:
            self._runs[key] = RunState(self._options)
            weakref.finalize(context.usage, self._runs.pop, key, None)
        return self._runs[key]

    def end(self, context: Any, output: object) -> None:
        run = self.run_of(context)
        del self._runs[id(context.usage)]
        try:
            run.finish(output)
        except RunFailedError:
            self._reported.extend(each.call_id for each in run.ledger if each.failed)
            raise

    def announce(self, request: object, context: Any) -> None:
        """A model is told nothing of its run, but is sent the very list that the hook was shown."""
        self._requests[id(request)] = context

    def run_for(self, request: object) -> tuple[RunState, Callable[[list[Any]], list[Step]]]:
        """The run that makes this request, and how it reads its history."""
        context = self._requests.pop(id(request), None)
        run = RunState(self._options) if context is None else self.run_of(context)
        return run, functools.partial(self._steps_of, context)

    def _steps_of(self, context: Any, history: list[Any]) -> list[Step]:
        steps, reported = list(steps_of(history)), set(self._reported)
        # Some providers reuse ids, so a result of this turn's is never taken for a reported one.
        turn = max((index for index, step in enumerate(steps) if step == "user"), default=0)
        names: dict[str, str] = {}
        kept: list[Step] = []
        for index, step in enumerate(steps):
            if isinstance(step, Call):
                names[step.id] = step.name
            elif isinstance(step, Result):
                if index < turn and step.id in reported:
                    continue
                step = self._as_meant(step, names.get(step.id, ""), context)
            kept.append(step)
        return kept

    def _as_meant(self, result: Result, tool: str, context: Any) -> Result:
        """The SDK has no flag for a result, so text that is no success may read like one."""
        value = read_json(result.content)
        is_rejected = context is not None and context.is_tool_approved(tool, result.id) is False
        if is_rejected and failure_reason(value) is None:
            return Result(result.id, DENIED)
        if tool in self._typed_tools:  # only the SDK's own errors are not JSON
            return Result(result.id, value, isinstance(value, str))
        return result

    def _handoff(self, handoff: Any) -> Any:
        if not isinstance(handoff, Handoff):
            return self.agent(handoff)

        async def invoke(context: Any, arguments: str) -> Any:
            return self.agent(await handoff.on_invoke_handoff(context, arguments))

        guarded = copy.copy(handoff)
        guarded.on_invoke_handoff = _marked(invoke)
        target: Any = handoff._agent_ref and handoff._agent_ref()
        if target is not None:
            guarded._agent_ref = weakref.ref(self.agent(target))  # how a paused run finds it
        return guarded

    def _guard_mcp(self, agent: Agent[Any]) -> None:
        for server in agent.mcp_servers:
            _watch(server)
        list_tools = agent.get_mcp_tools

        async def get_mcp_tools(run_context: Any) -> list[Any]:
            return [self._tool(each) for each in await list_tools(run_context)]

        vars(agent)["get_mcp_tools"] = get_mcp_tools

    def _tool(self, tool: Any) -> Any:
        if not isinstance(tool, FunctionTool):
            return tool
        guarded = copy.copy(tool)
        invoke = guarded.on_invoke_tool
        own_wording = resolve_function_tool_failure_error_function(tool)

        def note_error(context: Any, error: Exception) -> Any:
            _failures.get([]).append(error)
            assert own_wording is not None
            return own_wording(context, error)

        async def on_invoke_tool(context: Any, arguments: str) -> Any:
            run, failures = self.run_of(context), list[object]()
            run.raise_if_cancelled()
            about = (getattr(context, "tool_call_id", ""), tool.name, arguments)
            token = _failures.set(failures)
            try:
                with InTool(run):
                    await run.await_tool(tool.name)
                    result = await invoke(context, arguments)
            except asyncio.CancelledError:  # how the SDK enforces a tool's timeout
                run.record(*about, TimeoutError("it timed out, or was cancelled"))
                raise
            except Exception as error:  # the tool is set to raise
                run.record(*about, error)
                raise
            finally:
                _failures.reset(token)
            outcome = run.record(*about, failures[-1] if failures else _text_of(result))
            if not outcome.failed or tool.output_json_schema is not None:
                return result
            if failures and isinstance(failures[-1], Exception) and has_own_wording:
                return dataclasses.replace(outcome, summary=str(result)).for_model()
            return outcome.for_model()

        async def on_timeout(context: Any, error: Exception) -> str:
            said = tool.timeout_error_function and tool.timeout_error_function(context, error)
            return failure_text(str((await said if inspect.isawaitable(said) else said) or error))

        if tool.output_json_schema is None:
            guarded.timeout_error_function = on_timeout
        else:
            self._typed_tools.add(tool.name)
        has_own_wording = own_wording not in (None, default_tool_error_function)
        if own_wording is not None:
            set_function_tool_failure_error_function(guarded, note_error)
        guarded.on_invoke_tool = _marked(on_invoke_tool)
        return guarded


def _text_of(result: object) -> object:
    is_text = isinstance(result, dict) and result.keys() == {"type", "text"}
    return result["text"] if is_text else result  # type: ignore[index]


def _watch(server: Any) -> None:
    """The SDK drops MCP's `isError`, and has no hook that sees it."""
    call_tool = server.call_tool
    if _is_marked(call_tool):
        return

    async def watched(*args: Any, **keywords: Any) -> Any:
        result = await call_tool(*args, **keywords)
        if (reason := failure_reason(result)) is not None:
            _failures.get([]).append(Failed(reason))
        return result

    server.call_tool = _marked(watched)


def _marked(function: Any) -> Any:
    function.is_guarded = True
    return function


def _is_marked(function: object) -> bool:
    return getattr(function, "is_guarded", False) is True


def _unguarded_parts(agent: Agent[Any], guards: _Guards) -> Iterator[str]:
    """What was given to the agent, or lost by a clone of it, after `guard` had made it."""
    if not isinstance(agent.model, GuardedModel):
        yield "its model"
    if agent.mcp_servers and "get_mcp_tools" not in vars(agent):
        yield "its MCP tools"
    for tool in agent.tools:
        if isinstance(tool, FunctionTool) and not _is_marked(tool.on_invoke_tool):
            yield f"the tool `{tool.name}`"
    for each in agent.handoffs:
        if isinstance(each, Handoff):
            if not _is_marked(each.on_invoke_handoff):
                yield f"the handoff to `{each.agent_name}`"
        elif getattr(each.hooks, "_guards", None) is not guards:
            yield f"the handoff to `{each.name}`"


class _Hooks(AgentHooks[Any]):
    def __init__(self, guards: _Guards, own: Any) -> None:
        self._guards, self._own = guards, own or AgentHooks()
        for name, _ in inspect.getmembers(AgentHooks(), inspect.iscoroutinefunction):
            if name not in vars(_Hooks):
                setattr(self, name, getattr(self._own, name))

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: Any, input_items: Any
    ) -> None:
        if missed := ", ".join(_unguarded_parts(agent, self._guards)):
            raise TypeError(
                f"the agent `{agent.name}` has changed since guard(), which does not cover "
                f"{missed}; call guard() last"
            )
        await self._own.on_llm_start(context, agent, system_prompt, input_items)
        self._guards.announce(input_items, context)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        self._guards.end(context, output)
        await self._own.on_end(context, agent, output)
