"""Messages that fuzzing found to raise."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shakeout.explore.judge.dates import is_about_now
from shakeout.explore.log.log import Calendar
from shakeout.explore.log.recorder import Recorder
from shakeout.explore.log.schedule import Schedule
from shakeout.explore.scenario.settings import Step
from shakeout.explore.standin.model import StandIn
from shakeout.explore.standin.script import Script
from shakeout.wire.conversation import Rejection, Request, Text
from shakeout.wire.mcp import tool_hints
from shakeout.wire.provider import Provider


@pytest.mark.parametrize("result", [1, {"tools": 1}, {"tools": ["x", {"name": []}]}])
def test_a_malformed_list_of_tools_gives_no_hints(result):
    assert tool_hints({"result": result}) == {}


@pytest.mark.parametrize("size", [-1, True, 10**18])
def test_an_impossible_embedding_is_not_answered(size):
    body = json.dumps({"model": "m", "input": "a", "dimensions": size}).encode()
    assert Provider().answer_aside("POST", "/embeddings", body) is None


KEYWORDS = st.sampled_from(
    ["type", "properties", "items", "required", "enum", "anyOf", "allOf", "$ref", "minItems", "a"]
)
odd = st.recursive(
    st.sampled_from([None, True, 1, 1e999, "#", "string", "object", "array", "integer"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYWORDS, inner, max_size=3),
    max_leaves=8,
)
odd_schemas = st.dictionaries(KEYWORDS, odd, max_size=3)


@settings(max_examples=100)
@given(odd_schemas, st.sampled_from([None, {"a": [1, {"a": 2}]}]))
@example({"properties": ["a"]}, {"a": 1})
@example({"enum": 1}, None)
def test_the_model_answers_whatever_the_schema(schema, args):
    script = Script([Step(call="pay", args=args), Step(say="Done.")])
    model = StandIn(script, "admit", Recorder(Schedule()), None)
    asked = [Text("user", "Hi")]
    ((_, sent),) = model.decide(Request("m", asked, tools={"pay": schema})).calls
    assert args is None or json.loads(sent).keys() == args.keys()
    assert model.decide(Request("m", asked, output_schema=schema)).text


@settings(max_examples=100)
@given(odd_schemas)
@example({"minItems": 1e999})
def test_gemini_reads_or_rejects_whatever_the_schema(schema):
    path = "/v1beta/models/m:generateContent"
    tools = [{"functionDeclarations": [{"name": "pay", "parameters": schema}]}]
    body = json.dumps({"contents": [{"parts": [{"text": "Hi"}]}], "tools": tools}).encode()
    with suppress(Rejection):
        assert list(Provider().dialect_for("POST", path).parse(body, path).tools) == ["pay"]


def test_a_huge_number_is_no_timestamp():
    assert not is_about_now(10**400, Calendar(1.8e9))
    assert is_about_now(1_800_000_000_000, Calendar(1.8e9))
