"""What is particular to Gemini: pairing without ids, its rejections and its wait hint."""

import json

import pytest

from shakeout.wire.conversation import Call, Rejection, Result, first_orphan
from shakeout.wire.gemini import Gemini

ASK = {"role": "user", "parts": [{"text": "Hi"}]}


def parse(*contents, target="/v1beta/models/m:generateContent", **body):
    return Gemini().parse(json.dumps({"contents": contents} | body).encode(), target)


def calls(*names, **more):
    return {"role": "model", "parts": [{"functionCall": {"name": n} | more} for n in names]}


def results(*names, response=None, **more):
    answers = [{"name": n, "response": response or {"n": i}} | more for i, n in enumerate(names)]
    return {"role": "user", "parts": [{"functionResponse": each} for each in answers]}


def test_calls_without_ids_pair_by_name_and_order():
    _, a, b, second_a, *answers = parse(ASK, calls("a", "b", "a"), results("b", "a", "a")).items
    assert len({a.id, b.id, second_a.id}) == 3
    assert [each.call_id for each in answers] == [b.id, a.id, second_a.id]


def test_ids_decide_where_there_are_some():
    contents = calls("a", id="1"), calls("a", id="2"), results("a", id="2"), results("a", id="1")
    assert [each.call_id for each in parse(ASK, *contents).items[3:]] == ["2", "1"]


@pytest.mark.parametrize(
    ("contents", "orphan"),
    [
        ([calls("a", "a", id="1"), results("a", "a", id="1")], type(None)),
        ([calls("a", "a", id="1"), results("a", id="1")], Call),
        ([calls("a"), results("a", "a")], Result),
        ([calls("a"), ASK, results("a")], Call),
        ([results("a")], Result),
    ],
)
def test_every_call_needs_exactly_one_response(contents, orphan):
    assert isinstance(first_orphan(parse(ASK, *contents).items, adjacent=True), orphan)


@pytest.mark.parametrize(
    ("response", "text", "is_error"),
    [
        ({"result": {"ok": False}}, '{"ok": false}', False),
        ({"output": "Done"}, "Done", False),
        ({"error": ""}, '{"error": ""}', True),
    ],
)
def test_wrapped_results(response, text, is_error):
    result = parse(ASK, calls("a"), results("a", response=response)).items[-1]
    assert (result.text, result.is_error) == (text, is_error)


@pytest.mark.parametrize(
    ("contents", "body", "words"),
    [
        ([], {}, "must not be empty"),
        ([ASK, {"role": "model"}], {}, "must not be empty"),
        ([ASK | {"role": "assistant"}], {}, "is not a role"),
        ([calls("a"), results("a")], {}, "must follow a user turn"),
        ([ASK, calls("a", args="{}")], {}, "must be an object"),
        ([ASK, calls("a"), results("a", response="text")], {}, "must be an object"),
        ([ASK], {"tools": [{"functionDeclarations": [{"name": "a b"}]}]}, "valid function name"),
        ([ASK], {"tools": [{"function_declarations": [{"name": "a"}] * 2}]}, "declared twice"),
        ([ASK], {"toolConfig": {"functionCallingConfig": {"allowedFunctionNames": ["a"]}}}, "ANY"),
        ([ASK], {"generationConfig": {"responseSchema": {"type": "STRING"}}}, "responseMimeType"),
    ],
)
def test_rejections(contents, body, words):
    with pytest.raises(Rejection, match=words):
        parse(*contents, **body)


def test_a_wait_is_asked_for_in_the_body():
    body, headers = Gemini().failure(429, "Slow down", 3600)
    assert (body["error"]["status"], headers) == ("RESOURCE_EXHAUSTED", [])
    assert body["error"]["details"] == [
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "3600s"}
    ]


def test_a_reply_is_read_without_its_thoughts():
    parts = [
        {"text": "Hm", "thought": True},
        {"functionCall": {"name": "a"}, "thoughtSignature": "c2ln"},
    ]
    chunks = [
        {"candidates": [{"content": {"parts": parts}}]},
        {"candidates": [{"content": {"parts": [{"text": ""}]}, "finishReason": "STOP"}]},
    ]
    reply = Gemini().read("".join(f"data: {json.dumps(c)}\r\n\r\n" for c in chunks).encode())
    assert reply.items == (Call("#0", "a", "{}"),)
