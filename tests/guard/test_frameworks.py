"""What is particular to each library: pauses, crashes, handoffs, MCP and its own streams."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Annotated

import pytest
from guarded_agents import (
    LangChain,
    Loop,
    OpenAIAgents,
    PydanticAI,
    provider,
)
from scripted_model import Cut, Refusal, calls, says

from shakeout.base.errors import InputError
from shakeout.guard import (
    Retry,
    Run,
    RunFailedError,
    WillRetryError,
    current_run,
    effect_scope,
    once,
)
from shakeout.guard.agents import chosen_model, guarded_agent, required_model
from shakeout.guard.testing import FailingStream, InputRecorder
from shakeout.wire.conversation import Result

pytestmark = pytest.mark.xdist_group("guard")
AT_ONCE = Retry(1, backoff=lambda _: 0)
EDIT, FAILED = calls("edit_item", {}), r"(?m)^edit_item: invalid easing$"


def edit_item() -> dict:
    """Edit."""
    return {"ok": False, "error": "invalid easing"}


def last_results(source):
    return [each for each in source.requests[-1].items if isinstance(each, Result)]


def test_sdk_copies_raw_responses_and_the_tool_runner_are_guarded():
    from anthropic import beta_tool

    model, question = FailingStream(failures=2), Loop("").prompt("Go.")
    client = Run(retry=Retry(2, backoff=lambda _: 0)).client(model.client())
    raw = client.with_options(timeout=5).chat.completions.with_raw_response
    assert len(list(raw.create(model="m", messages=question, stream=True).parse())) == 5
    assert (model.calls, model.open_streams) == (3, 0)

    with provider(Refusal(500), EDIT, says("All done!")) as source:
        run = Run(retry=AT_ONCE)
        client = run.client(Loop("", api="messages").model(source)[0])
        tools = [beta_tool(run.tool(edit_item))]
        runner = client.beta.messages.tool_runner(
            model="m", max_tokens=9, messages=question, tools=tools
        )
        assert runner.until_done().content[0].text == "All done!"
    with pytest.raises(RunFailedError, match=FAILED):
        run.finish()


def test_a_loop_takes_over_an_interrupted_call_but_not_a_finished_turns_failure():
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    user, asked = {"role": "user", "content": "Go."}, {"role": "assistant", "tool_calls": [call]}
    model = InputRecorder()
    with pytest.raises(RunFailedError, match="refund: the call was interrupted"), Run() as run:
        run.client(model.client()).chat.completions.create(model="m", messages=[user, asked, user])
    closed = [*model.inputs[0], {"role": "assistant", "content": "Sorry."}, user]
    assert [each["role"] for each in closed[:4]] == ["user", "assistant", "tool", "user"]
    with Run() as run:
        run.client(model.client()).chat.completions.create(model="m", messages=closed)
    assert run.status == "completed"


def test_pydantic_ai_keeps_a_failure_across_a_pause_and_a_reload(tmp_path):
    from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool
    from pydantic_ai.messages import ModelMessagesTypeAdapter

    from shakeout.guard.pydantic_ai import Guard

    @once(journal=tmp_path / "journal.db")
    def publish(context: RunContext) -> str:
        """Publish."""
        return "published"

    def agent():
        return Agent(
            PydanticAI("").model(source),
            tools=[edit_item, Tool(publish, requires_approval=True)],
            output_type=[str, DeferredToolRequests],
            capabilities=[Guard()],
        )

    with provider(EDIT, calls("publish", {}), says("All done!")) as source:
        paused = asyncio.run(agent().run("Go."))
        history = ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
        approved = paused.output.build_results(approve_all=True)
        with pytest.raises(RunFailedError, match=FAILED) as raised:
            asyncio.run(agent().run(message_history=history, deferred_tool_results=approved))
    assert (raised.value.output, last_results(source)[1].text) == ("All done!", "published")


def test_pydantic_ai_repairs_a_history_and_streams_structured_output():
    from pydantic_ai import Agent, ModelRequest, ModelResponse, ToolCallPart

    from shakeout.guard.pydantic_ai import Guard

    history = [ModelRequest.user_text_prompt("Go."), ModelResponse([ToolCallPart("refund", {})])]
    answer = calls("final_result", {"response": [4999]})

    async def main():
        agent = Agent(PydanticAI("").model(source), capabilities=[Guard(retry=AT_ONCE)])
        async with agent.run_stream("Count.", output_type=list[int]) as result:
            assert await result.get_output() == [4999]
        await agent.run("Still there?", message_history=history)

    with (
        provider(Cut(calls("final_result", '{"response": [49')), answer, says("Done.")) as source,
        pytest.raises(RunFailedError, match=r"(?m)^refund: "),
    ):
        asyncio.run(main())


def test_pydantic_ai_hands_out_no_streamed_output_of_a_failed_run():
    from pydantic_ai import Agent

    from shakeout.guard.pydantic_ai import Guard

    async def main():
        agent = Agent(PydanticAI("").model(source), tools=[edit_item], capabilities=[Guard()])
        async with agent.run_stream("Go.") as result:
            acted_on.append(await result.get_output())

    acted_on = []
    with provider(EDIT, says("All done!")) as source, pytest.raises(RunFailedError, match=FAILED):
        asyncio.run(main())
    assert acted_on == []


@dataclass
class Done:
    count: int


@dataclass
class Stuck:
    why: str


def test_pydantic_ai_takes_an_output_tool_for_an_answer():
    from pydantic_ai import Agent

    from shakeout.guard.pydantic_ai import Guard

    def give_up() -> None:
        """Give up."""
        current_run().waive("edit_item", "not needed")

    async def main():
        model, tools = PydanticAI("").model(source), [edit_item, give_up]
        agent = Agent(model, tools=tools, output_type=[Done, Stuck], capabilities=[Guard()])
        first = await agent.run("Go.")
        return (await agent.run("And now?", message_history=first.all_messages())).output

    invalid, valid = calls("final_result_Stuck", {}), calls("final_result_Done", {"count": 1})
    with provider(EDIT, calls("give_up", {}), invalid, valid, valid) as source:
        assert asyncio.run(main()) == Done(1)


def langchain_agent(model, tools, saver=None, **options):
    from langchain.agents import create_agent

    from shakeout.guard.langchain import Guard

    return create_agent(model, tools=tools, middleware=[Guard(**options)], checkpointer=saver)


def test_langchain_keeps_a_failure_across_an_interrupt_but_not_into_the_next_turn(tmp_path):
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.types import Command, interrupt

    def ask() -> str:
        """Ask the user."""
        return interrupt("Carry on?")

    def invoke(given):
        with SqliteSaver.from_conn_string(str(tmp_path / "threads.db")) as saver:
            agent = langchain_agent(LangChain("").model(source), [edit_item, ask], saver, retry=3)
            return agent.invoke(given, {"configurable": {"thread_id": "1"}})

    with provider(EDIT, calls("ask", {}), says("All done!"), says("Hello.")) as source:
        assert invoke({"messages": ["Go."]})["__interrupt__"]
        with pytest.raises(RunFailedError, match=FAILED):
            invoke(Command(resume="yes"))
        result = invoke({"messages": ["Hello?"]})
    assert (list(result), result["messages"][-1].text) == (["messages"], "Hello.")


@pytest.mark.parametrize("mode", ["batched", "per_call"])
def test_langchain_ends_a_turn_at_a_structured_answer_and_a_rejection_is_no_failure(mode):
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command

    from shakeout.guard.langchain import Guard

    def publish() -> str:
        """Publish."""

    done, thread = calls("Done", {"count": 1}), {"configurable": {"thread_id": "1"}}
    reject = {"type": "reject"}
    with provider(EDIT, done, calls("publish", {}), done) as source:
        agent = create_agent(
            LangChain("").model(source),
            tools=[edit_item, publish],
            response_format=Done,
            middleware=[Guard(), HumanInTheLoopMiddleware({"publish": True}, interrupt_mode=mode)],
            checkpointer=InMemorySaver(),
        )
        with pytest.raises(RunFailedError, match=FAILED):
            agent.invoke({"messages": ["Go."]}, thread)
        assert agent.invoke({"messages": ["Publish it."]}, thread)["__interrupt__"]
        answer = Command(resume={"decisions": [reject]} if mode == "batched" else reject)
        assert agent.invoke(answer, thread)["structured_response"] == Done(1)


def test_langchain_repairs_a_thread_that_a_crash_left_broken():
    from langchain_core.messages import AIMessage

    model = InputRecorder()
    asked = AIMessage("", tool_calls=[{"id": "c", "name": "refund", "args": {}}])
    with pytest.raises(RunFailedError, match="refund: the call was interrupted"):
        langchain_agent(LangChain("").model(model), []).invoke({"messages": ["Go.", asked, "Hi?"]})
    assert [each["role"] for each in model.inputs[0]] == ["user", "assistant", "tool", "user"]


def test_langchain_announces_a_retry_between_the_tokens_of_two_attempts():
    agent = langchain_agent(LangChain("").model(FailingStream("abc", at=0)), [], retry=AT_ONCE)
    assert agent.invoke({"messages": ["Go."]})["messages"][-1].text == "abc"
    agent = langchain_agent(LangChain("").model(FailingStream(list("abc"))), [], retry=AT_ONCE)
    parts = agent.stream({"messages": ["Go."]}, stream_mode=["messages", "custom"])
    shown = ("|" if isinstance(data, WillRetryError) else data[0].text for _, data in parts)
    assert "".join(shown) == "ab|abc"


def test_langchain_guards_the_model_inside_a_binding():
    model = FailingStream(at=None)
    with pytest.raises(Exception, match="failed on call 1"):
        langchain_agent(LangChain("").model(model).bind(seed=1), []).invoke({"messages": ["Go."]})
    assert model.calls == 1


def test_langchain_gives_a_deadline_to_a_model_that_takes_no_timeout():
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel

    over = threading.Event()
    quick = GenericFakeChatModel(messages=iter(["Hello."]))
    assert langchain_agent(quick, []).invoke({"messages": ["Go."]})["messages"][-1].text == "Hello."
    silent = GenericFakeChatModel(messages=iter(lambda: over.wait(120) and "Late.", None))
    with pytest.raises(TimeoutError, match="did not finish within"):
        langchain_agent(silent, [], retry=Retry(timeout=0.05)).invoke({"messages": ["Go."]})
    over.set()


def test_openai_agents_failures_follow_a_handoff_and_end_with_their_run():
    from agents import Agent, AgentHooks, Runner, SQLiteSession, function_tool, handoff

    from shakeout.guard.openai_agents import guard

    started = []

    class Own(AgentHooks):
        async def on_start(self, context, agent):
            started.append(agent.name)

    async def main():
        model, session = OpenAIAgents("").model(source), SQLiteSession("1")
        second = Agent("second", model=model, hooks=Own())
        tools = [function_tool(edit_item)]
        first = Agent("first", model=model, tools=tools, handoffs=[handoff(second)], hooks=Own())
        second.handoffs.append(first)
        agent = guard(first, retry=AT_ONCE)
        with pytest.raises(RunFailedError, match=FAILED):
            await Runner.run(agent, "Go.", session=session)
        return (await Runner.run(agent, "Hello?", session=session)).final_output

    transfer = calls("transfer_to_second", {})
    with provider(EDIT, transfer, says(""), says("All done!"), says("Hello.")) as source:
        assert asyncio.run(main()) == "Hello."
    assert started == ["first", "second", "first"]


def test_openai_agents_refuses_what_was_added_after_the_guard():
    from agents import Agent, Runner, function_tool, handoff

    from shakeout.guard.openai_agents import guard

    model, other = OpenAIAgents("").model(InputRecorder("Hello.")), Agent("other")
    agent = guard(Agent("a", model=model, tools=[function_tool(edit_item)], handoffs=[other]))
    assert asyncio.run(Runner.run(agent.clone(instructions="Be brief."), "Go.")).final_output
    for change, words in [
        ({"model": model}, "its model"),
        ({"tools": [function_tool(edit_item)]}, "the tool `edit_item`"),
        *(({"handoffs": [each]}, "the handoff") for each in (other, guard(other), handoff(other))),
    ]:
        with pytest.raises(TypeError, match=f"does not cover {words}"):
            asyncio.run(Runner.run(agent.clone(**change), "Go."))


def test_openai_agents_takes_no_rejection_for_a_success_and_no_reused_id_for_an_old_one():
    from agents import Agent, Runner, function_tool

    from shakeout.guard.openai_agents import guard

    async def main():
        tools = [function_tool(edit_item, needs_approval=True)]
        agent = guard(Agent("Editor", model=OpenAIAgents("").model(source), tools=tools))
        for _ in range(2):
            state = (await Runner.run(agent, "Go.")).to_state()
            state.approve(state.get_interruptions()[0])
            state = (await Runner.run(agent, state)).to_state()
            state.reject(state.get_interruptions()[0], rejection_message="Not again.")
            with pytest.raises(RunFailedError, match=FAILED):
                await Runner.run(agent, state)

    edits = [replace(EDIT, calls=(replace(EDIT.calls[0], id=id),)) for id in ("one", "two")]
    with provider(*[*edits, says("All done!")] * 2) as source:
        asyncio.run(main())


@pytest.mark.parametrize("how", ["returns", "has a schema", "times out"])
def test_openai_agents_keeps_a_failure_across_an_approval_and_a_reload(how):
    from agents import Agent, Runner, RunState, function_tool

    from shakeout.guard.openai_agents import guard

    async def hang():
        await asyncio.Event().wait()

    fields = {"ok": {"type": "boolean"}, "error": {"type": "string"}}
    schema = {"type": "object", "properties": fields}
    edit = {
        "returns": function_tool(edit_item),
        "has a schema": function_tool(edit_item, output_json_schema=schema),
        "times out": function_tool(hang, name_override="edit_item", timeout=0.001),
    }[how]

    def agent():
        publish = function_tool(lambda: "ok", name_override="publish", needs_approval=True)
        tools, model = [edit, publish], OpenAIAgents("", api="responses").model(source)
        return guard(Agent("Editor", model=model, tools=tools))

    async def main():
        saved, reloaded = (await Runner.run(agent(), "Go.")).to_state().to_json(), agent()
        state = await RunState.from_json(reloaded, saved)
        state.approve(state.get_interruptions()[0])
        await Runner.run(reloaded, state)

    with (
        provider(EDIT, calls("publish", {}), says("All done!")) as source,
        pytest.raises(RunFailedError, match="timed out" if how == "times out" else FAILED),
    ):
        asyncio.run(main())


@asynccontextmanager
async def mcp_server(tmp_path):
    import sys

    from agents.mcp import MCPServerStdio

    (tmp_path / "server.py").write_text(
        "from mcp.server import MCPServer\n"
        "from mcp.types import CallToolResult, TextContent\n"
        "server = MCPServer('shop')\n"
        "@server.tool()\n"
        "def refund() -> CallToolResult:\n"
        "    return CallToolResult(content=[TextContent(type='text', text='Noted')], is_error=True)\n"
        "server.run()\n"
    )
    command = {"command": sys.executable, "args": [str(tmp_path / "server.py")]}
    async with MCPServerStdio(command, client_session_timeout_seconds=300) as server:
        yield server


def test_openai_agents_passes_on_mcps_error_flag(tmp_path):
    from agents import Agent, Runner

    from shakeout.guard.openai_agents import guard

    async def main():
        async with mcp_server(tmp_path) as server:
            agent = Agent("Refunds", model=OpenAIAgents("").model(source), mcp_servers=[server])
            with pytest.raises(RunFailedError, match=r"(?m)^refund: Noted$"):
                await Runner.run(guard(agent), "Go.")

    with provider(calls("refund", {}), says("All done!")) as source:
        asyncio.run(main())
    assert json.loads(last_results(source)[0].text) == {"success": False, "error": "Noted"}


def test_our_own_agents_are_guarded_and_leave_tools_to_their_caller(monkeypatch):
    from pydantic_ai.exceptions import AgentRunError

    with provider(Refusal(500), says(""), EDIT, says("It failed.")) as source:
        for name, value in source.env.items():
            monkeypatch.setenv(name, value)

        def ask():
            agent = guarded_agent("openai:gpt-6.1-sol", instructions="Edit.", tools=[edit_item])
            return asyncio.run(agent.run("Go.")).output

        assert ask() == "It failed."
        with pytest.raises(AgentRunError, match="400"):
            ask()
    assert len(source.requests) == 5


def test_choosing_a_model(monkeypatch):
    for name in ("SHAKEOUT_MODEL", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="pass --model, or set SHAKEOUT_MODEL"):
        required_model(None, "this")
    monkeypatch.setenv("SHAKEOUT_MODEL", "a:b")
    assert (chosen_model(None), chosen_model("c:d")) == ("a:b", "c:d")
    problems = {"gpt": "provider:model", "opnai:x": "mean `openai`", "openai:x": "OPENAI_API_KEY"}
    for name, words in problems.items():
        with pytest.raises(InputError, match=words):
            guarded_agent(name, instructions="")


def test_once_never_takes_one_customers_action_for_anothers(tmp_path):
    from agents import RunContextWrapper
    from langchain.tools import InjectedState, InjectedToolCallId, ToolRuntime
    from langchain_core.runnables import RunnableConfig
    from pydantic_ai import RunContext, RunUsage

    def tool_taking(annotation, name):
        def block_card(given: annotation):
            done.append(given)

        return once(block_card, journal=tmp_path / "j", name=name)

    contexts = [
        (RunContext, lambda who: RunContext(deps=who, model=None, usage=RunUsage())),
        (RunContextWrapper, RunContextWrapper),
        (ToolRuntime, lambda who: ToolRuntime(None, who, {}, None, "call", None)),
        (RunnableConfig, lambda who: {"configurable": {"user": who, "client": object()}}),
        (Annotated[dict, InjectedState], lambda who: {"user": who, "client": object()}),
    ]
    for number, (annotation, make) in enumerate(contexts):
        done, block_card = [], tool_taking(annotation, f"tool {number}")
        with pytest.raises(TypeError, match="`given` may say whom it acts for"):
            block_card(make("ada"))
        for who in ("ada", "bob", "ada"):
            with effect_scope(who):
                block_card(make(who))
        assert len(done) == 2

    done, block_card = [], tool_taking(Annotated[str, InjectedToolCallId], "by id")
    block_card("call_1"), block_card("call_2")
    block_card = tool_taking(RunContextWrapper, "with no data")
    block_card(RunContextWrapper(None)), block_card(RunContextWrapper(None))
    assert len(done) == 2
