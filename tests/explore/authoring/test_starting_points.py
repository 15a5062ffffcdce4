"""Scripts from traces, requests from OpenAPI documents, and made-up arguments."""

import copy
import json
import random
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from shakeout.base.documents import Document
from shakeout.base.errors import InputError
from shakeout.base.secrets import Redactor
from shakeout.explore.authoring.first_request import FIRST_MESSAGE, request_from
from shakeout.explore.authoring.traces.importing import MOST_REPLIES, complete, script_in
from shakeout.explore.scenario.reading import scenario_in
from shakeout.explore.scenario.settings import Drive
from shakeout.explore.scenario.yaml_text import script_lines
from shakeout.explore.standin.arguments import made_up

ARGS = {"order_id": "1042", "cents": 4999}
TEXT = json.dumps(ARGS)
STEPS = [{"user": "Refund it."}, {"call": "refund", "args": ARGS}, {"say": "Done."}]
USER = {"role": "user", "content": "Refund it."}
DONE = {"role": "assistant", "content": "Done."}
CALL = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": TEXT}}


def wrapped(value):
    if isinstance(value, dict):
        return {
            "kvlistValue": {"values": [{"key": k, "value": wrapped(v)} for k, v in value.items()]}
        }
    if isinstance(value, list):
        return {"arrayValue": {"values": [wrapped(each) for each in value]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def pairs(fields):
    return wrapped(fields)["kvlistValue"]["values"]


def otlp(*spans):
    """Exporters write spans as they end, so the order in the file says nothing."""
    written = [
        {
            "traceId": "t",
            "spanId": f"s{n}",
            "startTimeUnixNano": str(n + 9),
            "attributes": pairs(each),
        }
        for n, each in enumerate(spans)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": written[::-1]}]}]}


def logs(*records):
    written = [
        {"traceId": "t", "spanId": s, "eventName": n, "body": wrapped(b)} for s, n, b in records
    ]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": written}]}]}


def parts(role, **part):
    return [{"role": role, "parts": [part]}]


ASKED = {"gen_ai.input.messages": json.dumps(parts("user", type="text", content="Refund it."))}
RAN = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "refund",
    "gen_ai.tool.call.id": "c",
}
ANSWERED = {"gen_ai.output.messages": parts("assistant", type="text", content="Done.")}
TRACES = {
    "chat": [USER, {"role": "assistant", "content": None, "tool_calls": [CALL]}, {"role": "tool", "content": "ok"}, DONE],
    "responses": {"input": [USER, {"type": "function_call", "name": "refund", "arguments": TEXT}, {"type": "function_call_output", "output": "ok"}, DONE]},
    "anthropic": {"messages": [USER, {"role": "assistant", "content": [{"type": "thinking"}, {"type": "tool_use", "name": "refund", "input": ARGS}]}, {"role": "user", "content": [{"type": "tool_result", "content": "ok"}]}, DONE]},
    "conventions": otlp(
        {"gen_ai.operation.name": "invoke_agent"} | ANSWERED,
        ASKED | {"gen_ai.output.messages": parts("assistant", type="tool_call", id="c", name="refund")},
        RAN | {"gen_ai.tool.call.arguments": ARGS},
        ANSWERED,
    ),
    "events": logs(("a", "gen_ai.user.message", {"content": "Refund it."}), ("a", "gen_ai.choice", {"message": {"tool_calls": [CALL]}}), ("b", "gen_ai.choice", {"message": DONE})),
    "openllmetry": otlp(
        {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Refund it.", "gen_ai.completion.0.tool_calls.0.name": "refund", "gen_ai.completion.0.tool_calls.0.arguments": TEXT},
        {"gen_ai.completion.0.content": "Done."},
    ),
    "openinference": otlp(
        {"llm.input_messages.0.message.content": "Refund it.", "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "refund", "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": TEXT},
        {"openinference.span.kind": "TOOL", "tool.name": "refund"},
        {"llm.output_messages.0.message.contents.0.message_content.text": "Done."},
    ),
    "vercel": otlp(
        {"ai.prompt.messages": json.dumps([USER]), "ai.response.toolCalls": json.dumps([{"toolName": "refund", "input": TEXT}])},
        {"ai.prompt.messages": "[]", "ai.response.text": "Done."},
    ),
}  # fmt: skip


@pytest.fixture
def read(tmp_path):
    def read(trace):
        text = trace if isinstance(trace, str) else json.dumps(trace)
        (tmp_path / "trace.json").write_text(text)
        return script_in(tmp_path / "trace.json", Redactor(["from-the-environment"]))

    return read


@pytest.mark.parametrize("form", TRACES)
def test_every_form_of_trace_gives_the_same_script(read, form):
    assert read(TRACES[form]).steps == STEPS


def test_a_file_may_hold_a_document_on_each_line(read):
    lines = [json.dumps(each) for each in TRACES["chat"]]
    assert read("\r\n".join(lines)).steps == STEPS
    with pytest.raises(InputError, match=r"trace\.json:3: invalid JSON"):
        read("\n".join([*lines[:2], lines[2][:-1]]))


def test_spans_are_read_as_the_console_exporter_prints_them(read):
    printed = []
    exporter = ConsoleSpanExporter(out=SimpleNamespace(write=printed.append, flush=list))
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    answer = {"gen_ai.output.messages": json.dumps([DONE])}
    with tracer.start_as_current_span("run"):
        first = tracer.start_span("chat", attributes=ASKED | {"gen_ai.output.messages": json.dumps([{"tool_calls": [CALL]}])})  # fmt: skip
        tracer.start_span("chat", attributes=answer).end()
        first.end()
    assert read("".join(printed)).steps == STEPS


@pytest.mark.parametrize("arguments", [{}, {"gen_ai.tool.call.arguments": TEXT[:-4]}])
def test_arguments_that_were_not_captured_or_were_cut_short_are_named(read, arguments):
    steps = read(otlp(RAN | arguments)).steps
    assert steps[0] == {"call": "refund"}
    (said,) = complete(steps, {"refund": {"properties": {"cents": {}}, "required": ["cents"]}})
    assert "made up: cents of refund" in said


def test_no_secret_reaches_the_script(read):
    args = {
        "session": "given-by-login",
        "botToken": "named-as-one",
        "key": "user:12345",
        "a": "sk-abcdefghijklmnop",
    }
    words = "given-by-login named-as-one from-the-environment"
    steps = read(
        [
            {"role": "user", "content": words},
            {"role": "tool", "content": '{"refresh_token": "given-by-login"}'},
            {"role": "assistant", "content": [{"type": "tool_use", "name": "a", "input": args}]},
            {"role": "tool", "content": "ok"},
            {"role": "assistant", "content": words},
        ]
    ).steps
    assert steps[1]["args"] == dict.fromkeys(args, "[redacted]") | {"key": "user:12345"}
    assert steps[0]["user"] == steps[2]["say"] == "[redacted] [redacted] [redacted]"


@pytest.mark.parametrize(
    ("trace", "words"),
    [
        ("", "empty"),
        ({"a": 1}, "expected OpenTelemetry"),
        (otlp({"gen_ai.operation.name": "chat"}), "CAPTURE_MESSAGE_CONTENT"),
        ([USER, DONE] * (MOST_REPLIES + 1), "limit of 200 replies"),
        ([DONE | {"content": "word " * 250_000}], "limit of 1 MiB"),
        ([DONE | {"tool_calls": [{"function": {"name": None}}]}], "names no tool"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_what_is_no_trace_or_too_large_is_refused(read, trace, words):
    with pytest.raises(InputError, match=words):
        read(trace)


def damaged(document, chance):
    """With a few values replaced by odd ones, or by others from the same document."""
    document, places = copy.deepcopy(document), []

    def walk(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            places.append((node, key))
            if isinstance(node[key], dict | list):
                walk(node[key])

    walk(document)
    odd = [
        None,
        True,
        -1,
        1e999,
        "",
        " ",
        "{",
        "[[]]",
        "\ud800\0",
        [],
        {},
        [None],
        {"type": []},
        '{"a": NaN}',
    ]
    for node, key in chance.sample(places, chance.randint(1, 3)):
        other, at = chance.choice(places)
        node[key] = copy.deepcopy(chance.choice([*odd, *[other[at]] * 8]))
    return document


@pytest.mark.parametrize("rounds", [300, pytest.param(30_000, marks=pytest.mark.soak)])
def test_a_damaged_trace_is_refused_or_gives_a_valid_scenario(read, tmp_path, rounds):
    chance, path, valid = random.Random(rounds), tmp_path / "shakeout.yaml", 0
    for _ in range(rounds):
        try:
            steps = read(damaged(chance.choice(list(TRACES.values())), chance)).steps
        except InputError:
            continue
        path.write_text("\n".join(["command: x", *script_lines(steps)]))
        valid += len(scenario_in(Document(path)).settings.script) == len(steps)
    assert valid > rounds / 2


API = {
    "paths": {
        "/login": {"post": {}},
        "/health": {"get": {}},
        "/threads/{id}/runs": {
            "parameters": [{"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}],
            "post": {"requestBody": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Run"}}}}},
        },
    },
    "components": {"schemas": {"Run": {"properties": {"prompt": {"type": "string"}, "mode": {"enum": ["fast"]}}, "required": ["mode"]}}},
}  # fmt: skip


def test_the_request_is_the_one_that_takes_a_users_words():
    body = {"mode": "fast", "prompt": FIRST_MESSAGE}
    assert request_from(json.dumps(API)) == {"route": "POST /threads/42/runs", "body": body}


def test_a_default_that_is_a_secret_stays_out_of_the_request():
    header = {"name": "X-Auth-Token", "in": "header", "required": True}
    header["schema"] = {"type": "string", "default": "9f8e7d6c5b4a"}
    api = {"paths": {"/chat": {"post": {"parameters": [header]}}}}
    assert request_from(json.dumps(api))["headers"] == {"X-Auth-Token": "shakeout-dummy"}


ITSELF, NAMES = {"$ref": "#/$defs/a"}, [f"f{number}" for number in range(300)]


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": dict.fromkeys(NAMES, ITSELF), "required": NAMES},
        {"anyOf": [ITSELF] * 300},
        {"allOf": [ITSELF] * 300},
        {"type": "array", "minItems": 1000, "items": ITSELF},
        {"type": "array", "minItems": 1000, "items": {"minLength": 100_000}},
        {"pattern": "((((a{999}){999}){999}){999})"},
    ],
    ids=range(6),
)
def test_a_short_schema_of_a_vast_value_gets_a_small_one(schema):
    made = made_up({"properties": {"a": ITSELF}, "required": ["a"], "$defs": {"a": schema}})
    assert "a" in made
    assert len(json.dumps(made)) < 3_000_000


def test_a_damaged_document_gives_no_request_or_a_valid_one():
    chance = random.Random(0)
    requests = [request_from(json.dumps(damaged(API, chance))) for _ in range(1000)]
    assert len([Drive.model_validate(each) for each in requests if each]) > 300


@pytest.mark.parametrize(
    ("name", "field", "earlier", "value"),
    [
        ("a", {"type": "integer", "default": 7}, [], 7),
        ("a", {"type": "string", "default": None}, [], "example"),
        ("a", {"enum": ["x", "y"], "default": "y"}, [], "y"),
        ("a", {"type": "string", "example": "Oslo"}, [], "Oslo"),
        ("a", {"description": "The order, such as '#W01'."}, [], "#W01"),
        ("a", {"type": "array", "items": {}, "description": "Each such as '17'."}, [], ["17"]),
        ("a", {"description": "When (format: YYYY-MM-DD HH:MM)"}, [], "2026-01-15 12:00"),
        ("orderId", {}, [("find", '{"order_id": "o_1"}'), ("find", "{'order_id': 'o_2'}")], "o_2"),
        ("order_id", {}, [("find", '{"orders": [{"id": 7}], "user": {"id": 8}}')], "7"),
        ("order_id", {}, [("create_order", '{"id": "o_1"}'), ("get_user", '{"id": "u_1"}')], "o_1"),
        ("order_id", {}, [("get_user", '{"id": "u_1"}')], "1042"),
        ("order_id", {"type": "integer"}, [("create_order", '{"id": "o_1"}')], 42),
        ("order_ids", {"type": "array"}, [("a", '{"order_id": "o_1"}')], ["o_1"]),
        (
            "price",
            {"description": "The ID of a price."},
            [("create_price", '{"id": "p_1"}')],
            "p_1",
        ),
        ("price", {"description": "In words."}, [("create_price", '{"id": "p_1"}')], "example"),
        ("visit_id", {}, [("book", "Booked.\nVisit ID: 5f-2a")], "5f-2a"),
        ("id", {}, [("book", "Created with id 17.")], "17"),
    ],
)
def test_arguments_come_from_the_schema_and_from_earlier_results(name, field, earlier, value):
    assert made_up({"properties": {name: field}, "required": [name]}, earlier) == {name: value}


def test_an_id_in_the_prompt_is_used_until_a_result_gives_one():
    schema = {"properties": {"order_id": {}}, "required": ["order_id"]}
    prompts = ['The customer: {"customer_id": "c_7", "order_id": "o_1"}']
    assert made_up(schema, [], prompts) == {"order_id": "o_1"}
    assert made_up(schema, [("create_order", '{"id": "o_2"}')], prompts) == {"order_id": "o_2"}
