"""The real SDKs, in their strict modes, parse whatever a dialect sends; and it parses theirs."""

import json
from dataclasses import replace

import anthropic
import httpx2
import ollama
import openai
import pytest
from botocore.exceptions import ClientError
from google.genai import errors, types
from hypothesis import given, settings
from hypothesis import strategies as st
from sdk_apis import APIS, ChatApi, ConverseApi, GeminiApi, MessagesApi, OllamaApi, ResponsesApi

from shakeout.explore.faults.model import MODEL_FAULTS
from shakeout.explore.log.events import Delivery, Turn
from shakeout.explore.stage.model_api import response_for
from shakeout.wire.conversation import Call, Reply, Result, Text, first_orphan

SDK_ERRORS = (
    openai.APIError,
    anthropic.APIError,
    errors.APIError,
    ClientError,
    ollama.ResponseError,
)
AWS_ERRORS = {
    200: "serviceUnavailableException",
    400: "ValidationException",
    429: "ThrottlingException",
    500: "InternalServerException",
}
scalars = st.none() | st.booleans() | st.integers(-(2**53), 2**53) | st.text()
values = st.recursive(
    scalars,
    lambda v: st.lists(v, max_size=3) | st.dictionaries(st.text(), v, max_size=3),
    max_leaves=6,
)
arguments = st.dictionaries(st.text(), values, max_size=3).map(
    lambda a: json.dumps(a, ensure_ascii=False)
)
replies = st.builds(
    lambda text, all_arguments: Reply(
        "shk0001", text, tuple(Call(f"c{i}", "tool", a) for i, a in enumerate(all_arguments))
    ),
    st.text(),
    st.lists(arguments, max_size=3),
).filter(lambda reply: reply.text.strip() or reply.calls)


def schema_for(reply):
    """One that the first call fits, so that its arguments can be made wrong."""
    names = [name for call in reply.calls[:1] for name in json.loads(call.arguments)]
    return {"properties": {name: {"type": "string"} for name in names}, "required": names}


def striking(kind, reply, fault):
    api = kind()

    def respond(dialect, request):
        request = replace(request, tools={"tool": schema_for(reply)})
        text = request.stream or dialect.whole_arguments_are_text
        turn = Turn(request, reply, "call" if reply.calls else "answer", (), text, True)
        api.delivery = fault.strike(turn) or Delivery(reply)
        response = response_for(api.delivery, request, dialect)
        return httpx2.Response(response.status, headers=response.headers, content=response.body)

    api.respond = respond
    return api


def meaning(items):
    return [(i.id, i.name, json.loads(i.arguments)) if isinstance(i, Call) else i for i in items]


@pytest.mark.parametrize("kind", APIS)
@settings(max_examples=30)
@given(reply=replies, stream=st.booleans())
def test_a_reply_comes_back_from_the_sdk_unchanged(kind, reply, stream):
    api = kind()
    api.reply = reply
    api.ask(stream)
    returned, sent = api.requests[-1].items, reply
    if kind is OllamaApi:  # its client drops the ids of calls
        ids = [item.id for item in returned if isinstance(item, Call)]
        assert len(set(ids)) == len(reply.calls)
        sent = replace(reply, calls=tuple(replace(c, id=ids.pop(0)) for c in reply.calls))
    results = [Result(call.id, "r") for call in sent.calls]
    assert meaning(returned) == meaning([Text("user", "Hi"), *sent.items, *results])
    dialect, response = api.responses[0]
    read = dialect.read(response.content)
    assert meaning(read.items) == meaning(reply.items)
    assert read.id == ("" if kind in (ConverseApi, OllamaApi) else reply.id)


@pytest.mark.parametrize("kind", APIS)
@pytest.mark.parametrize("fault", MODEL_FAULTS, ids=lambda fault: f"{fault.kind}/{fault.variant}")
@settings(max_examples=5)
@given(reply=replies, stream=st.booleans())
def test_the_sdk_parses_every_faulted_reply(kind, fault, reply, stream):
    if fault.kind in ("reset", "stall") and fault.variant == "before-first-byte":
        assert (
            fault.strike(
                Turn(type("R", (), {"stream": stream}), reply, "call", (), True, True)
            ).reply
            is None
        )
        return
    api, raised = striking(kind, reply, fault), None
    try:
        answer = list(api.raw(stream=stream))  # the events, or the fields
        assert answer or not api.delivery.reply.items
    except SDK_ERRORS as error:
        raised = error
    if api.delivery.status == 200 and api.delivery.ending != "error":
        assert raised is None
    else:
        assert "shakeout-injected" in str(raised)
        if isinstance(raised, ClientError):
            assert raised.response["Error"]["Code"] == AWS_ERRORS[api.delivery.status]
        elif isinstance(raised, ollama.ResponseError):
            assert raised.status_code == (-1 if api.delivery.status == 200 else api.delivery.status)
        elif isinstance(raised, errors.APIError):
            assert raised.code == (503 if api.delivery.ending == "error" else api.delivery.status)
        else:
            assert getattr(raised, "status_code", 200) == api.delivery.status
    dialect, response = api.responses[0]
    if api.delivery.ending in ("cut", "error") or api.delivery.status != 200:
        assert dialect.read(response.content) is None
    if api.requests[0].calls_arrive_whole and api.delivery.reply:
        assert all(isinstance(json.loads(c.arguments), dict) for c in api.delivery.reply.calls)


def test_responses_rebuilds_stored_history():
    api = ResponsesApi()
    api.reply = Reply("a", "Hello")
    earlier = (Text("user", "Hi"), Text("assistant", "Hello"))
    api.raw(input="More", previous_response_id=api.raw(instructions="Only now").id)
    assert api.requests[-1].items == (*earlier, Text("user", "More"))
    conversation = api.client.conversations.create().id
    api.raw(conversation=conversation)
    api.raw(conversation=conversation, input=[{"type": "item_reference", "id": "msg_a"}])
    assert api.requests[-1].items == (*earlier, earlier[1])
    with pytest.raises(openai.BadRequestError, match="no stored response"):
        api.raw(previous_response_id="resp_unknown")


def test_messages_rebuilds_a_thread_and_continues_it_only_once():
    api = MessagesApi()
    api.reply = Reply("a", "Hello")
    tools = [{"name": "tool", "input_schema": {"type": "object"}}]
    api.raw(system="Be kind", tools=tools, extra_body={"thread": {"type": "create"}})
    go_on = {"thread": {"type": "continue", "previous_message_id": "msg_a"}}
    api.reply = Reply("b", "Again")
    api.raw(extra_body=go_on)
    assert [item.text for item in api.requests[-1].items] == ["Be kind", "Hi", "Hello", "Hi"]
    assert list(api.requests[-1].tools) == ["tool"]
    with pytest.raises(anthropic.BadRequestError, match="thread_already_continued"):
        api.raw(extra_body=go_on)


def test_embeddings_are_equal_for_equal_texts():
    create = ChatApi().client.embeddings.create
    one, same, other = (
        e.embedding for e in create(model="m", input=["a", "a", "b"], encoding_format="float").data
    )
    assert one == same != other


def test_gemini_counts_tokens_and_embeds():
    api = GeminiApi()
    assert api.client.models.count_tokens(model="m", contents="Hi").total_tokens
    embed = api.client.models.embed_content
    one, same, other = embed(model="m", contents=["a", "a", "b"]).embeddings
    assert one == same != other


def test_gemini_reads_the_sdks_schemas_and_modes():
    api = GeminiApi()
    api.reply = Reply("a", "[]")
    ids = types.Schema(type="ARRAY", min_items=2, items=types.Schema(any_of=[{"type": "INTEGER"}]))
    parameters = types.Schema(type="OBJECT", properties={"order_ids": ids})
    tools = [{"function_declarations": [{"name": "a", "parameters": parameters}, {"name": "b"}]}]
    for config, offered, must_call in [
        ({"mode": "AUTO"}, ["a", "b"], False),
        ({"mode": "NONE"}, [], False),
        ({"mode": "VALIDATED", "allowed_function_names": ["b"]}, ["b"], False),
        ({"mode": "ANY", "allowed_function_names": ["a"]}, ["a"], True),
    ]:
        api.raw(tools=tools, tool_config={"function_calling_config": config})
        assert (list(api.requests[-1].tools), api.requests[-1].must_call) == (offered, must_call)
    assert api.requests[-1].tools["a"]["properties"] == {
        "order_ids": {"type": "array", "minItems": 2, "items": {"anyOf": [{"type": "integer"}]}}
    }
    assert api.raw(response_mime_type="application/json", response_schema=list[int]).parsed == []
    assert api.requests[-1].output_schema["type"] == "array"


ASKED, ANSWERED, SAID = Call("1", "tool", "{}"), Result("1", "r"), Text("user", "And?")


@pytest.mark.parametrize(
    ("items", "adjacent", "orphan"),
    [
        ([ASKED, ANSWERED, SAID], True, None),
        ([ASKED, ASKED, ANSWERED, ANSWERED], True, None),
        ([ASKED], False, ASKED),
        ([SAID, ANSWERED], False, ANSWERED),
        ([ASKED, SAID, ANSWERED], True, ASKED),
        ([ASKED, SAID, ANSWERED], False, None),
        ([ASKED, ANSWERED, SAID, ANSWERED], True, ANSWERED),
    ],
)
def test_orphans(items, adjacent, orphan):
    assert first_orphan(items, adjacent=adjacent) == orphan
