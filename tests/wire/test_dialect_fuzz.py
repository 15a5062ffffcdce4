"""Damaged requests get a rejection, and damaged responses are unreadable. Nothing else happens."""

import json
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shakeout.wire.conversation import Call, Rejection, Reply, Result, Text
from shakeout.wire.hosts import speaks_a_dialect
from shakeout.wire.provider import Provider

HI, SCHEMA = {"role": "user", "content": "Hi"}, {"type": "object"}
FUNCTION = {"name": "tool", "parameters": SCHEMA, "strict": True}
REPLY = Reply("r", "Hello", (Call("c", "tool", '{"n": 1}'),))
# fmt: off
CLAUDE = {
    "max_tokens": 9, "anthropic_version": "v", "system": [{"type": "text", "text": "Be kind"}],
    "thinking": {"type": "adaptive", "display": "omitted"}, "thread": {"type": "create"},
    "tools": [{"name": "tool", "input_schema": SCHEMA, "strict": True}, {"type": "bash_1", "name": "bash"}, {"type": "web_1", "name": "web"}],
    "tool_choice": {"type": "tool", "name": "tool"}, "output_config": {"format": {"schema": SCHEMA}},
    "messages": [HI, {"role": "assistant", "content": [{"type": "thinking", "thinking": "t", "signature": "s"}, {"type": "tool_use", "id": "c", "name": "tool", "input": {}}]}, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"text": "r"}]}]}],
}
ITEMS = [HI, {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "tool", "namespace": "n", "arguments": "{}"}, {"type": "function_call_output", "call_id": "c", "output": "r"}]
REQUESTS = {
    "/v1/chat/completions": {
        "model": "m", "stream": True, "stream_options": {"include_usage": True},
        "tools": [{"function": FUNCTION}, {"custom": {"name": "sql"}}], "tool_choice": {"function": {"name": "tool"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "messages": [HI, {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "tool", "arguments": "{}"}}]}, {"role": "tool", "tool_call_id": "c", "content": [{"text": "r"}]}],
    },
    "/v1/responses": {
        "model": "m", "instructions": "Be kind", "input": ITEMS, "conversation": {"id": "conv_1"},
        "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", **FUNCTION}]}, {"type": "shell"}],
        "tool_choice": {"name": "tool"}, "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "reasoning": {"summary": "auto"}, "include": ["reasoning.encrypted_content"],
    },
    "/v1/messages": CLAUDE | {"model": "m"},
    "/model/anthropic.m/invoke-with-response-stream": CLAUDE,
    "/publishers/anthropic/models/m:rawPredict": CLAUDE,
    "/models/gemini-3-pro:streamGenerateContent?alt=sse": {
        "systemInstruction": {"parts": [{"text": "Be kind"}]}, "tools": [{"functionDeclarations": [FUNCTION]}, {"googleSearch": {}}],
        "toolConfig": {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": ["tool"]}},
        "generationConfig": {"responseMimeType": "application/json", "responseSchema": SCHEMA, "thinkingConfig": {"includeThoughts": True}},
        "contents": [{"parts": [{"text": "Hi"}]}, {"role": "model", "parts": [{"functionCall": {"name": "tool", "args": {}}, "thoughtSignature": "s"}]}, {"parts": [{"functionResponse": {"name": "tool", "response": {"result": "r"}}}]}],
    },
    "/model/m/converse-stream": {
        "system": [{"text": "Be kind"}], "additionalModelRequestFields": {"thinking": {"type": "adaptive"}, "tools": []}, "guardrailConfig": {},
        "toolConfig": {"tools": [{"toolSpec": {"name": "tool", "inputSchema": {"json": SCHEMA}}}, {"systemTool": {"name": "web"}}], "toolChoice": {"tool": {"name": "tool"}}},
        "outputConfig": {"textFormat": {"structure": {"jsonSchema": {"schema": "{}"}}}},
        "messages": [{"role": "user", "content": [{"text": "Hi"}]}, {"role": "assistant", "content": [{"reasoningContent": {"reasoningText": {"text": "t", "signature": "s"}}}, {"toolUse": {"toolUseId": "c", "name": "tool", "input": {}}}]}, {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "status": "error", "content": [{"json": {}}, {"text": "r"}]}}]}],
    },
    "/api/chat": {
        "model": "m", "think": True, "format": SCHEMA, "tools": [{"function": FUNCTION}],
        "messages": [HI, {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "tool", "arguments": {}}}]}, {"role": "tool", "tool_name": "tool", "tool_call_id": "c", "content": "r"}],
    },
    "/api/generate": {"model": "m", "system": "Be kind", "prompt": "Hi", "stream": False},
}
ASIDES = {
    "/v1/conversations": {"items": ITEMS, "metadata": {}},
    "/v1/conversations/conv_1/items": {"items": ITEMS},
    "/v1/embeddings": {"model": "m", "input": ["a"], "dimensions": 2, "encoding_format": "base64"},
    "/models/m:batchEmbedContents": {"requests": [{"content": {"parts": []}, "outputDimensionality": 2}]},
    "/model/cohere.embed/invoke": {"texts": ["a"], "output_dimension": 2},
    "/api/embed": {"model": "m", "input": "a", "dimensions": 2},
    "/api/show": {"model": "m"},
}
# fmt: on
GONE = object()
ODD = [GONE, None, True, 0, -1, 1e999, "", "x", "\ud800", [], ["x"], [[]], [{}], {}, {"x": []}]


def places(value, at=()):
    yield at
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*at, key))


def with_value(document, place, value):
    holder = [json.loads(json.dumps(document))]
    *parents, last = (0, *place)
    parent = reduce(getitem, parents, holder)
    if value is GONE:
        del parent[last]
    else:
        parent[last] = value
    return holder[0] if holder else None


def each_damage(document):
    return (with_value(document, place, odd) for place in places(document) for odd in ODD)


def dialect_at(target, provider=None):
    return (provider or Provider()).dialect_for("POST", target.partition("?")[0])


def serve(target, data, provider=None):
    """Does with a request all that the stand-in does, twice, since the first is remembered."""
    dialect = dialect_at(target, provider)
    speaks_a_dialect("POST", target, data)
    for _ in range(2):
        try:
            request = dialect.parse(data, target)
        except Rejection as rejection:
            json.dumps(dialect.error(rejection.status, str(rejection), rejection.code))
            return False
        fields = {Text: ("text",), Call: ("id", "name", "arguments"), Result: ("call_id", "text")}
        texts = [getattr(item, name) for item in request.items for name in fields[type(item)]]
        names = (request.model, *request.tools, *request.strict_tools, *request.uncallable_tools)
        assert all(isinstance(each, str) for each in (*texts, *names))
        assert all(
            isinstance(each, dict)
            for each in (*request.tools.values(), request.output_schema or {})
        )
        dialect.remember(request, REPLY, finished=True)
        assert json.dumps(dialect.whole(request, REPLY))
        assert dialect.stream(request, REPLY)
    return True


@pytest.mark.parametrize("target", REQUESTS)
def test_any_one_field_of_a_request_may_be_anything(target):
    sound = json.dumps(REQUESTS[target]).encode()
    assert serve(target, sound)
    assert speaks_a_dialect("POST", target, sound)
    served = {serve(target, json.dumps(each).encode()) for each in each_damage(REQUESTS[target])}
    assert served == {True, False}
    for data in (b"", b"\xff", sound[:-1], b"[" * 100_000, b'{"model":' + b"9" * 10_000 + b"}"):
        assert not serve(target, data)


@pytest.mark.parametrize("target", REQUESTS)
@settings(max_examples=50, derandomize=True)
@given(data=st.data())
def test_parts_of_a_request_may_be_anywhere(target, data):
    body = sound = REQUESTS[target]
    for _ in range(3):
        part = reduce(getitem, data.draw(st.sampled_from(list(places(sound)))), sound)
        body = with_value(body, data.draw(st.sampled_from(list(places(body)))), part)
    serve(target, json.dumps(body).encode())


@pytest.mark.parametrize("target", ASIDES)
def test_a_damaged_aside_harms_no_later_request(target):
    assert Provider().answer_aside("POST", target, json.dumps(ASIDES[target]).encode())
    for body in each_damage(ASIDES[target]):
        provider = Provider()
        json.dumps(provider.answer_aside("POST", target, json.dumps(body).encode()))
        assert provider.answer_aside("GET", "/api/tags", b"")
        assert provider.answer_aside("GET", "/v1/conversations/conv_1/items", b"")
        serve("/v1/responses", json.dumps(REQUESTS["/v1/responses"]).encode(), provider)


@pytest.mark.parametrize("target", REQUESTS)
def test_a_damaged_response_is_read_as_text_and_calls_or_not_at_all(target):
    dialect = dialect_at(target)
    request = dialect.parse(json.dumps(REQUESTS[target]).encode(), target)
    stream = dialect.stream(request, REPLY)
    assert dialect.read(stream).text == "Hello"
    damaged = [json.dumps(each).encode() for each in each_damage(dialect.whole(request, REPLY))]
    for at in range(0, len(stream), 7):
        damaged += [stream[:at], stream[at:], stream[:at] + b"\0\0\0\0" + stream[at + 4 :]]
    for reply in filter(None, map(dialect.read, damaged)):
        texts = [text for call in reply.calls for text in (call.id, call.name, call.arguments)]
        assert all(isinstance(each, str) for each in (reply.id, reply.text, *texts))
