"""What Bedrock, Claude on Vertex and Ollama do in their own way, as their clients see it."""

import json
from types import SimpleNamespace

import anthropic
import httpx2
import ollama
import pytest
from botocore.exceptions import ClientError
from google.oauth2.credentials import Credentials
from sdk_apis import (
    AWS_QUESTION,
    AWS_TOOLS,
    QUESTION,
    BedrockClaudeApi,
    ConverseApi,
    OllamaApi,
    VertexClaudeApi,
)

from shakeout.wire.conversation import Call, Reply, Result, Text, first_orphan
from shakeout.wire.hosts import is_provider_host

either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
CALL = Call("c", "tool", '{"n": 1}')
USE = {"toolUse": {"toolUseId": "c", "name": "tool", "input": {"n": 1}}}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}


def answering(kind, text="", **more):
    api = kind()
    api.reply = Reply("a", text, **more)
    return api


def result(*content, **more):
    return {"toolResult": {"toolUseId": "c", "content": list(content), **more}}


def history(said, answered):
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": answered}]
    return {"messages": AWS_QUESTION + turns, "toolConfig": AWS_TOOLS}


def test_converse_reads_prompts_results_tools_and_output_formats():
    api, cached = answering(ConverseApi, "{}"), {"cachePoint": {"type": "default"}}
    spec = {"name": "pay", "inputSchema": {"json": SCHEMA}, "strict": True}
    tools = [*AWS_TOOLS["tools"], {"toolSpec": spec}, {"systemTool": {"name": "web"}}, cached]
    structure = {"jsonSchema": {"schema": json.dumps(SCHEMA)}}
    api.raw(
        messages=history([USE], [result({"json": {"ok": False}}, status="error"), cached])[
            "messages"
        ],
        system=[{"text": "Be kind"}, cached],
        toolConfig={"tools": tools, "toolChoice": {"tool": {"name": "pay"}}},
        outputConfig={"textFormat": {"type": "json_schema", "structure": structure}},
    )
    (request,) = api.requests
    failure = Result("c", '{"ok": false}', is_error=True)
    assert request.items == (Text("system", "Be kind"), Text("user", "Hi"), CALL, failure)
    assert (request.model, request.tools, request.must_call) == (
        "maker.m-v1:0",
        {"pay": SCHEMA},
        True,
    )
    assert (request.strict_tools, request.uncallable_tools) == ({"pay"}, {"web"})
    assert request.output_schema == SCHEMA


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"messages": []}, "must not be empty"),
        (history([], [{"text": "And?"}]), "messages.1 is empty"),
        (history([{"text": ""}, USE], [result()]), "messages.1.content.0 is blank"),
        (history([{"text": "\n"}], [{"text": "And?"}]), "non-whitespace"),
        ({"messages": history([USE], [result()])["messages"]}, "toolConfig field must be defined"),
        (history([USE, USE], [result()]), "must be unique"),
        (history([USE], [result(), result()]), "single result"),
        (history([USE], [result(status="error")]), "cannot be empty when status"),
        (history([USE], [result({"json": [1]})]), "Provide a json object"),
        (history([{"toolUse": USE["toolUse"] | {"input": "{}"}}], [result()]), "must be an object"),
        (history([{"toolUse": USE["toolUse"] | {"name": "a.b"}}], [result()]), "must match"),
        ({"toolConfig": {"tools": AWS_TOOLS["tools"] * 2}}, "already defined"),
        ({"toolConfig": AWS_TOOLS | {"toolChoice": {"tool": {"name": "b"}}}}, "not among"),
    ],
)
def test_converse_rejects_what_bedrock_does(options, words):
    api = ConverseApi()
    with pytest.raises(api.client.exceptions.ValidationException, match=words):
        api.raw(**options)


@either_way
def test_converse_signs_its_reasoning_and_wants_it_back(stream):
    api = answering(ConverseApi, calls=(CALL,))
    thinking = {"additionalModelRequestFields": {"thinking": {"type": "enabled"}}}
    said = api.content(stream, **thinking)
    assert said[0]["reasoningContent"]["reasoningText"].keys() == {"text", "signature"}
    api.raw(**history(said, [result()]), **thinking)
    with pytest.raises(ClientError, match="must start with a thinking block"):
        api.raw(**history(said[1:], [result()]), **thinking)


@either_way
def test_converse_says_why_it_stopped(stream):
    def reason(options, **reply):
        given = answering(ConverseApi, "No", **reply).raw(stream, **options)
        return (list(given)[-2]["messageStop"] if stream else given)["stopReason"]

    guarded = {"guardrailConfig": {"guardrailIdentifier": "g", "guardrailVersion": "1"}}
    assert reason({}, refusal="filter") == reason(guarded, refusal="model") == "content_filtered"
    assert reason(guarded, refusal="filter") == "guardrail_intervened"
    assert reason({}, out_of_tokens=True) == "max_tokens"


def test_boto3_invokes_claude_and_embeds_and_other_makers_are_not_served():
    client = answering(ConverseApi, "Hello").client

    def invoke(model, **body):
        return json.load(client.invoke_model(modelId=model, body=json.dumps(body))["body"])

    ask = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": QUESTION}
    assert invoke("anthropic.m", **ask)["content"] == [{"type": "text", "text": "Hello"}]
    events = client.invoke_model_with_response_stream(modelId="anthropic.m", body=json.dumps(ask))
    chunks = [json.loads(each["chunk"]["bytes"]) for each in events["body"]]
    assert "".join(each.get("delta", {}).get("text", "") for each in chunks) == "Hello"
    assert chunks[-1]["amazon-bedrock-invocationMetrics"]["outputTokenCount"] > 0
    assert len(invoke("amazon.titan-embed-text-v2:0", inputText="a")["embedding"]) == 1024
    assert len(invoke("cohere.embed-english-v3", texts=["a", "b"])["embeddings"]) == 2
    counted = client.count_tokens(modelId="m", input={"converse": {"messages": AWS_QUESTION}})
    assert counted["inputTokens"] > 0
    with pytest.raises(ClientError, match="anthropic_version"):
        invoke("anthropic.m", max_tokens=9, messages=QUESTION)
    with pytest.raises(ClientError, match="stream: Extra inputs"):
        invoke("anthropic.m", **ask, stream=True)
    with pytest.raises(ClientError, match="404"):
        invoke("meta.llama3", prompt="Hi")


@pytest.mark.parametrize("kind", [BedrockClaudeApi, VertexClaudeApi])
def test_claude_keeps_its_rules_on_other_clouds(kind):
    api = answering(kind, "No", refusal="model")
    assert api.raw().stop_reason == "refusal"
    assert api.requests[0].model == kind.model
    with pytest.raises(anthropic.BadRequestError, match="non-whitespace"):
        api.raw(system=" ")


def test_claude_on_vertex_counts_tokens():
    assert VertexClaudeApi().client.messages.count_tokens(model="m", messages=QUESTION).input_tokens


def test_googles_client_signs_in_with_the_stand_in():
    api = VertexClaudeApi()

    def send(url, method, body, **_):
        assert is_provider_host(httpx2.URL(url).host)
        got = api.answer(httpx2.Request(method, url, content=body))
        return SimpleNamespace(status=got.status_code, data=got.content)

    info = dict.fromkeys(("client_id", "client_secret", "refresh_token"), "x")
    login = Credentials.from_authorized_user_info(info)
    login.refresh(send)
    assert (login.valid, login.token) == (True, "shakeout-dummy")


def test_ollama_pairs_results_by_name_or_order_and_minds_no_orphan():
    def items(*results):
        api = answering(OllamaApi, "Hello")
        calls = [{"function": {"name": name, "arguments": {}}} for name in "ab"]
        answers = [{"role": "tool", "content": text, "tool_name": name} for name, text in results]
        api.raw(messages=[{"role": "assistant", "tool_calls": calls}, *answers])
        given = api.requests[0].items
        assert first_orphan(given, adjacent=False) is None
        names = {each.id: each.name for each in given if isinstance(each, Call)}
        return [
            (names[e.call_id], e.text) if isinstance(e, Result) else e for e in given[len(names) :]
        ]

    assert items(("b", "1"), ("a", "2")) == [("b", "1"), ("a", "2")]
    assert items((None, "1"), (None, "2"), (None, "3")) == [
        ("a", "1"),
        ("b", "2"),
        Text("user", "3"),
    ]
    assert items(("b", "1")) == [("b", "1")]


@either_way
def test_ollama_generates_thinks_and_keeps_to_a_format(stream):
    api = answering(OllamaApi, "{}", out_of_tokens=True)
    given = api.client.generate(
        "m", "Hi", system="Be kind", think=True, format=SCHEMA, stream=stream
    )
    parts = list(given) if stream else [given]
    assert ("".join(each.response for each in parts), parts[-1].done_reason) == ("{}", "length")
    assert parts[0].thinking
    assert api.requests[0].items == (Text("system", "Be kind"), Text("user", "Hi"))
    assert api.requests[0].output_schema == SCHEMA
    dialect, response = api.responses[0]
    assert dialect.read(response.content) == Reply("", "{}", out_of_tokens=True)


def test_ollama_has_every_model_that_is_asked_about():
    client = OllamaApi().client
    assert "tools" in client.show("qwen3").capabilities
    assert [each.status for each in client.pull("gemma:2b", stream=True)] == ["success"]
    assert {"qwen3:latest", "gemma:2b"} < {each.model for each in client.list().models}
    one, same, other = client.embed("m", ["a", "a", "b"]).embeddings
    assert one == same == client.embeddings("m", "a").embedding != other
    with pytest.raises(ollama.ResponseError, match="404"):
        client.delete("qwen3")
