"""Refusals, lasting errors and gateways' streams, as the real SDKs and frameworks read them."""

import asyncio
import json
from dataclasses import replace

import anthropic
import openai
import pytest
from google.genai import errors
from guarded_agents import PydanticAI, Served
from scripted_model import Refusal, scripted_model
from sdk_apis import APIS, QUESTION, ChatApi, GeminiApi, MessagesApi, ResponsesApi, VertexClaudeApi

from shakeout.wire.conversation import TROUBLE_STATUS, Call, Reply, Text, with_oddity

either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
WORDS = "I cannot help with that."
DECLINED, FILTERED = Reply("a", WORDS, refusal="model"), Reply("a", refusal="filter")
CALLING = Reply("a", "One moment.", (Call("c", "tool", '{"n": 1}'),))


def answering(kind, reply):
    api = kind()
    api.reply = reply
    return api


@either_way
def test_chat_refuses_and_filters(stream):
    def ask(reply):
        given = answering(ChatApi, reply).raw(stream=stream)
        choices = [each.choices[0] for each in (given if stream else [given])]
        parts = [each.delta if stream else each.message for each in choices]
        assert not any(each.content for each in parts)
        return "".join(each.refusal or "" for each in parts), choices[-1].finish_reason

    assert (ask(DECLINED), ask(FILTERED)) == ((WORDS, "stop"), ("", "content_filter"))


@either_way
def test_responses_refuses_and_filters(stream):
    def ask(reply):
        given = answering(ResponsesApi, reply).raw(stream=stream)
        if not stream:
            return given
        events = list(given)
        assert "".join(e.delta for e in events if e.type == "response.refusal.delta") == reply.text
        return events[-1].response

    declined, filtered = ask(DECLINED), ask(FILTERED)
    assert (declined.status, declined.output[0].content[0].refusal) == ("completed", WORDS)
    assert (filtered.status, filtered.incomplete_details.reason) == ("incomplete", "content_filter")


@either_way
def test_messages_refuses_and_filters(stream):
    def ask(reply):
        api = answering(MessagesApi, reply)
        if stream:
            with api.client.messages.stream(model="m", max_tokens=9, messages=QUESTION) as events:
                message = events.get_final_message()
        else:
            message = api.raw()
        assert message.stop_reason == "refusal"
        return [each.text for each in message.content], message.stop_details.category

    assert (ask(DECLINED), ask(FILTERED)) == (([WORDS], None), ([], "general_harms"))


@either_way
def test_gemini_refuses_and_filters(stream):
    def ask(reply):
        given = answering(GeminiApi, reply).raw(stream=stream)
        (response,) = given if stream else [given]
        return response.text, response.candidates[0].finish_reason

    assert (ask(DECLINED), ask(FILTERED)) == ((None, "PROHIBITED_CONTENT"), (None, "SAFETY"))


@either_way
@pytest.mark.parametrize("kind", [ChatApi, ResponsesApi, MessagesApi])
def test_a_refusal_may_come_back_in_the_history(kind, stream):
    api = answering(kind, DECLINED)
    api.ask(stream)
    assert api.requests[-1].items[-1] == Text("assistant", WORDS)


@pytest.mark.xdist_group("guard")
@pytest.mark.parametrize("api", ["chat", "responses", "messages", "gemini"])
@pytest.mark.parametrize(
    ("trouble", "known_as"),
    [("context-overflow", "ModelContextWindowExceededError"), ("quota", "ModelQuotaExceededError")],
)
def test_pydantic_ai_knows_each_trouble(api, trouble, known_as):
    import pydantic_ai
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    with scripted_model(lambda _: Refusal(TROUBLE_STATUS[trouble], trouble=trouble)) as server:
        if api == "gemini":
            model = GoogleModel("m", provider=GoogleProvider(api_key="k", base_url=server.url))
        else:
            model = PydanticAI("", api=api).model(Served(server.url))
        agent = pydantic_ai.Agent(model, model_settings={"max_retries": 0})
        with pytest.raises(getattr(pydantic_ai.exceptions, known_as), match=r"\(refused\)"):
            asyncio.run(agent.run("Hi"))


@pytest.mark.parametrize("kind", APIS)
@pytest.mark.parametrize("oddity", ["first-index-1", "comments", "empty-choices"])
def test_an_oddity_changes_the_stream_and_not_its_meaning(kind, oddity):
    api = answering(kind, CALLING)
    plain = list(api.raw(stream=True))
    api.raw()
    streamed, whole = api.requests
    assert with_oddity(whole, CALLING, oddity) is None
    odd = with_oddity(streamed, CALLING, oddity)
    has_comments = kind in (ResponsesApi, MessagesApi, VertexClaudeApi)
    is_legal = kind is ChatApi or (oddity == "comments" and has_comments)
    assert (odd is not None) == is_legal
    if odd is None:
        return
    api.reply = odd
    chunks = list(api.raw(stream=True))
    (dialect, usual), _, (_, response) = api.responses
    assert response.content != usual.content
    assert dialect.read(response.content) == CALLING
    if oddity == "first-index-1":
        assert {c.index for each in chunks for c in each.choices[0].delta.tool_calls or ()} == {1}
        assert with_oddity(streamed, replace(CALLING, calls=()), oddity) is None
    else:
        assert chunks[oddity == "empty-choices" :] == plain


def test_googles_sdk_cannot_read_a_comment():
    with pytest.raises((errors.APIError, errors.UnknownApiResponseError, json.JSONDecodeError)):
        list(answering(GeminiApi, replace(CALLING, oddity="comments")).raw(stream=True))


def test_which_tools_are_strict():
    def strict(kind, **options):
        api = answering(kind, CALLING)
        api.raw(**options)
        return api.requests[-1].strict_tools

    tools = [{"name": "yes", "strict": True}, {"name": "no", "strict": False}, {"name": "unsaid"}]
    assert strict(ChatApi, tools=[{"type": "function", "function": t} for t in tools]) == {"yes"}
    flat = [{"type": "function", **each} for each in tools]
    assert strict(ResponsesApi, tools=flat) == {"yes", "unsaid"}
    assert strict(MessagesApi, tools=[{"input_schema": {}, **each} for each in tools]) == {"yes"}
    declared = [{"function_declarations": [{"name": "a"}]}]
    for mode, names in [("AUTO", set()), ("VALIDATED", {"a"}), ("ANY", {"a"})]:
        config = {"function_calling_config": {"mode": mode}}
        assert strict(GeminiApi, tools=declared, tool_config=config) == names


@pytest.mark.parametrize(
    ("kind", "tool", "choice"),
    [
        (ChatApi, {"type": "custom", "custom": {"name": "sql"}}, None),
        (ResponsesApi, {"type": "custom", "name": "sql"}, None),
        (ResponsesApi, {"type": "web_search_preview"}, None),
        (
            ResponsesApi,
            {"type": "mcp", "server_label": "s"},
            {"type": "mcp", "server_label": "s", "name": "sql"},
        ),
        (
            MessagesApi,
            {"type": "web_search_20250305", "name": "web_search"},
            {"type": "tool", "name": "web_search"},
        ),
    ],
)
def test_a_custom_or_server_tool_may_be_forced_if_it_is_on_offer(kind, tool, choice):
    api = answering(kind, Reply("a", "Hello"))
    api.raw(tools=[tool], tool_choice=choice or tool)
    assert not api.requests[-1].must_call
    if tool["type"] not in ("web_search_preview", "mcp"):
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="not among"):
            api.raw(tool_choice=choice or tool)
