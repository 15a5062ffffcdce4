"""The real SDKs, in their strict modes, parse whatever a dialect sends; and it parses theirs."""

import contextlib
import json

import anthropic
import httpx2
import openai
import pytest
from google import genai
from google.genai import errors, types
from google.oauth2.credentials import Credentials
from hypothesis import given, settings
from hypothesis import strategies as st

from shakeout.explore.faults.model import MODEL_FAULTS
from shakeout.explore.log.history import Delivery, Turn
from shakeout.explore.stage.trial import _response_for
from shakeout.wire.conversation import Call, Rejection, Reply, Result, Text, first_orphan
from shakeout.wire.provider import Provider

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
).filter(lambda reply: reply.text or reply.calls)
QUESTION = [{"role": "user", "content": "Hi"}]


class Api:
    """One SDK, wired to a provider that answers with `self.strike(turn)`."""

    def __init__(self):
        self.provider, self.requests = Provider(), []
        self.responses = []
        self.client = self.connect(httpx2.Client(transport=httpx2.MockTransport(self.answer)))

    def connect(self, http):
        options = {"api_key": "k", "base_url": "http://model.test/v1", "max_retries": 0}
        return self.sdk(http_client=http, _strict_response_validation=True, **options)

    def answer(self, http):
        dialect = self.provider.dialect_for("POST", http.url.path)
        if dialect is None:
            return httpx2.Response(
                200, json=self.provider.answer_aside(http.method, http.url.path, http.content)
            )
        try:
            request = dialect.parse(http.content, http.url.raw_path.decode())
        except Rejection as rejection:
            return httpx2.Response(
                rejection.status,
                json=dialect.error(rejection.status, str(rejection), rejection.code),
            )
        self.requests.append(request)
        text = request.stream or dialect.whole_arguments_are_text
        self.delivery = self.strike(Turn(request, self.reply, "call", (), text, True)) or Delivery(
            self.reply
        )
        if self.delivery.reply:
            dialect.remember(request, self.delivery.reply, finished=True)
        response = _response_for(self.delivery, request, dialect)
        self.responses.append((dialect, response))
        return httpx2.Response(response.status, headers=response.headers, content=response.body)

    def strike(self, turn):
        return None


class ChatApi(Api):
    sdk = openai.OpenAI

    def raw(self, **options):
        return self.client.chat.completions.create(model="m", messages=QUESTION, **options)

    def ask(self, stream):
        if stream:
            with self.client.chat.completions.stream(
                model="m", messages=QUESTION, stream_options={"include_usage": True}
            ) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = self.raw().choices[0].message
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "r"} for c in message.tool_calls or ()
        ]
        self.client.chat.completions.create(model="m", messages=[*QUESTION, message, *results])


class ResponsesApi(Api):
    sdk = openai.OpenAI

    def raw(self, **options):
        return self.client.responses.create(model="m", **{"input": QUESTION} | options)

    def ask(self, stream):
        if stream:
            with self.client.responses.stream(model="m", input=QUESTION) as events:
                output = events.get_final_response().output
        else:
            output = self.raw().output
        calls = [each for each in output if each.type == "function_call"]
        results = [
            {"type": "function_call_output", "call_id": c.call_id, "output": "r"} for c in calls
        ]
        self.raw(input=[*QUESTION, *output, *results])


class MessagesApi(Api):
    sdk = anthropic.Anthropic

    def raw(self, **options):
        return self.client.messages.create(
            model="m", max_tokens=9, **{"messages": QUESTION} | options
        )

    def ask(self, stream):
        if stream:
            with self.client.messages.stream(model="m", max_tokens=9, messages=QUESTION) as events:
                content = events.get_final_message().content
        else:
            content = self.raw().content
        results = [
            {"type": "tool_result", "tool_use_id": b.id, "content": "r"}
            for b in content
            if b.type == "tool_use"
        ]
        answered = [{"role": "user", "content": results}] if results else []
        self.raw(messages=[*QUESTION, {"role": "assistant", "content": content}, *answered])


class GeminiApi(Api):
    def connect(self, http):
        return genai.Client(api_key="k", vertexai=False, http_options=self.options(http))

    def options(self, http):
        unused = httpx2.AsyncClient(transport=httpx2.MockTransport(self.answer))
        return types.HttpOptions(
            base_url="http://model.test", httpx_client=http, httpx_async_client=unused
        )

    def raw(self, stream=False, contents="Hi", **config):
        models = self.client.models
        generate = models.generate_content_stream if stream else models.generate_content
        return generate(model="m", contents=contents, config=config or None)

    def ask(self, stream):
        chunks = list(self.raw(stream=True)) if stream else [self.raw()]
        results = [
            types.Part.from_function_response(name=call.name, response={"result": "r"})
            for chunk in chunks
            for call in chunk.function_calls or ()
        ]
        answered = [types.UserContent(results)] if results else []
        said = [chunk.candidates[0].content for chunk in chunks]
        self.raw(contents=[types.UserContent("Hi"), *said, *answered])


class VertexApi(GeminiApi):
    def connect(self, http):
        login = {"project": "p", "location": "europe-west4", "credentials": Credentials("token")}
        return genai.Client(vertexai=True, http_options=self.options(http), **login)


APIS = [ChatApi, ResponsesApi, MessagesApi, GeminiApi, VertexApi]


def meaning(items):
    return [(i.id, i.name, json.loads(i.arguments)) if isinstance(i, Call) else i for i in items]


@pytest.mark.parametrize("kind", APIS)
@settings(max_examples=60)
@given(reply=replies, stream=st.booleans())
def test_a_reply_comes_back_from_the_sdk_unchanged(kind, reply, stream):
    api = kind()
    api.reply = reply
    api.ask(stream)
    results = [Result(call.id, "r") for call in reply.calls]
    assert meaning(api.requests[-1].items) == meaning([Text("user", "Hi"), *reply.items, *results])
    dialect, response = api.responses[0]
    read = dialect.read(response.body)
    assert (read.id, meaning(read.items)) == (reply.id, meaning(reply.items))


@pytest.mark.parametrize("kind", APIS)
@pytest.mark.parametrize("fault", MODEL_FAULTS, ids=lambda fault: f"{fault.kind}/{fault.variant}")
@settings(max_examples=8)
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
    api = kind()
    api.reply, api.strike, raised = reply, fault.strike, None
    try:
        answer = api.raw(stream=stream)
        assert list(answer) if stream else answer.model_fields_set
    except (openai.APIError, anthropic.APIError, errors.APIError) as error:
        raised = error
    if api.delivery.status == 200 and api.delivery.ending != "error":
        assert raised is None
    else:
        assert "shakeout-injected" in str(raised)
        if isinstance(raised, errors.APIError):
            assert raised.code == (503 if api.delivery.ending == "error" else api.delivery.status)
        else:
            assert getattr(raised, "status_code", 200) == api.delivery.status
    dialect, response = api.responses[0]
    if api.delivery.ending in ("cut", "error") or api.delivery.status != 200:
        assert dialect.read(response.body) is None
    if dialect.name == "gemini" and api.delivery.reply:
        assert set(api.delivery.reply.calls) <= set(reply.calls)


@pytest.mark.parametrize(
    "path", ["/chat/completions", "/responses", "/messages", "/models/m:generateContent"]
)
@given(data=st.data())
def test_any_json_is_parsed_or_rejected_and_never_crashes(path, data):
    words = st.sampled_from(
        [
            "role",
            "user",
            "tool",
            "content",
            "type",
            "text",
            "function",
            "name",
            "id",
            "input",
            "tool_use",
            "tool_calls",
            "format",
            *("parts", "model", "functionCall", "functionResponse", "functionDeclarations"),
            *("parameters", "properties", "responseSchema", "functionCallingConfig", "mode"),
        ]
    )
    anything = st.recursive(
        words | scalars,
        lambda v: st.lists(v, max_size=2) | st.dictionaries(words, v, max_size=4),
        max_leaves=12,
    )
    keys = st.sampled_from(
        [
            "messages",
            "input",
            "tools",
            "tool_choice",
            "text",
            "system",
            "thread",
            "conversation",
            "response_format",
            *("contents", "systemInstruction", "generationConfig", "toolConfig"),
        ]
    )
    body = {"model": "m", "max_tokens": 1, "messages": QUESTION, "input": "Hi"}
    body |= {"contents": [{"parts": [{"text": "Hi"}]}]}
    body |= data.draw(st.dictionaries(keys, anything, max_size=3))
    dialect = Provider().dialect_for("POST", path)
    dialect.read(json.dumps(data.draw(anything)).encode())
    with contextlib.suppress(Rejection):
        request = dialect.parse(json.dumps(body).encode(), path)
        dialect.remember(request, Reply("r", "x"), finished=True)
        assert dialect.stream(request, Reply("r", "x"))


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
