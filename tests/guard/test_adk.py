"""The guard on the real Agent Development Kit, and its real Gemini client."""

import asyncio
from dataclasses import replace

import pytest
from guarded_agents import either_way
from scripted_model import Cut, Refusal, calls, says, scripted_model

from shakeout.guard import BadReplyError, Failover, Retry, RunFailedError, current_run, once

pytestmark = pytest.mark.xdist_group("guard")
AT_ONCE = Retry(3, backoff=lambda _: 0)


@pytest.fixture
def converse(monkeypatch):
    """Gives the texts that the user saw. Its `requests` are the model's."""
    from google.adk.agents import Agent, RunConfig
    from google.adk.agents.run_config import StreamingMode
    from google.adk.apps import App
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from shakeout.guard.adk import Guard

    async def talk(tools, stream, confirmed, options):
        agent = Agent(name="clerk", model="gemini-2.5-flash", tools=tools)
        runner = InMemoryRunner(app=App(name="shop", root_agent=agent, plugins=[Guard(**options)]))
        session = await runner.session_service.create_session(app_name="shop", user_id="u")
        config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
        parts, seen = [types.Part(text="Go.")], []
        while parts:
            message, parts = types.Content(role="user", parts=parts), []
            async for event in runner.run_async(
                user_id="u", session_id=session.id, new_message=message, run_config=config
            ):
                for call in event.get_function_calls():
                    if call.name == "adk_request_confirmation":
                        answer = {
                            "id": call.id,
                            "name": call.name,
                            "response": {"confirmed": confirmed},
                        }
                        parts.append(types.Part(function_response=answer))
                if event.content and not event.partial:
                    seen += [part.text for part in event.content.parts if part.text]
        return seen

    def converse(*answers, tools=(), stream=False, confirmed=True, **options):
        remaining = iter(answers)
        with scripted_model(lambda _: next(remaining, Refusal(400))) as model:
            monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", model.url)
            monkeypatch.setenv("GOOGLE_API_KEY", "unused")
            converse.requests = model.requests
            return asyncio.run(talk(list(tools), stream, confirmed, options))

    return converse


@either_way
def test_only_a_finished_reply_reaches_the_user(converse, stream):
    bad = [Refusal(503), says(""), *[Cut(says("Your refund of $4"))] * stream]
    assert converse(*bad, says("Done."), stream=stream, retry=AT_ONCE) == ["Done."]
    assert len(converse.requests) == len(bad) + 1
    with pytest.raises(BadReplyError, match="content filter"):
        converse(replace(says("Your"), refusal="filter"), stream=stream, retry=AT_ONCE)
    assert len(converse.requests) == 1


def test_failover_asks_the_other_model(converse):
    assert converse(Refusal(503), says("Done."), failover=Failover(["gemini-2.5-pro"])) == ["Done."]
    assert [each.model for each in converse.requests] == ["gemini-2.5-flash", "gemini-2.5-pro"]


@pytest.mark.parametrize(
    "failure", [OSError("declined"), {"status": "error", "message": "declined"}]
)
def test_an_unresolved_tool_failure_fails_the_run(converse, failure):
    def pay() -> dict:
        """Pay."""
        assert current_run().status == "running"
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    results = [failure, failure, {"ok": True}]
    with pytest.raises(RunFailedError, match=r"^pay: declined$"):
        converse(calls("pay", {}), says("Paid."), tools=[pay])
    assert converse(calls("pay", {}), calls("pay", {}), says("Paid."), tools=[pay]) == ["Paid."]


def test_a_tool_never_gets_an_argument_of_the_wrong_type(converse):
    def pay(cents: int) -> dict:
        """Pay."""
        paid.append(cents)
        return {"ok": True}

    paid, wrong = [], calls("pay", {"cents": "a lot"})
    with pytest.raises(RunFailedError, match=r"^pay: `cents` must be of the type integer$"):
        converse(wrong, says("Paid."), tools=[pay])
    assert converse(wrong, calls("pay", {"cents": 5}), says("Paid."), tools=[pay]) == ["Paid."]
    assert paid == [5]


@pytest.mark.parametrize("confirmed", [True, False])
def test_a_confirmation_is_no_failure_and_a_repeat_is_no_second_effect(
    converse, confirmed, tmp_path
):
    from google.adk.tools import FunctionTool

    @once(journal=tmp_path / "j.db")
    def pay(cents: int) -> dict:
        """Pay."""
        paid.append(cents)
        return {"paid": cents}

    paid, tools = [], [FunctionTool(pay, require_confirmation=True)]
    twice = [calls("pay", {"cents": 5}) for _ in range(2)]
    assert converse(*twice, says("Over."), tools=tools, confirmed=confirmed) == ["Over."]
    assert paid == [5] * confirmed
