import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shakeout.explore.judge.results import reading_of, reports_failure
from shakeout.explore.log.events import ToolCall
from shakeout.explore.log.marks import FURTHER_MESSAGE
from shakeout.explore.log.places import FURTHER_ANSWER
from shakeout.explore.log.recorder import Recorder
from shakeout.explore.log.schedule import Schedule
from shakeout.explore.scenario.settings import Step
from shakeout.explore.standin.model import StandIn
from shakeout.explore.standin.prose import recover_calls
from shakeout.explore.standin.samples import as_declared, sample
from shakeout.explore.standin.script import Script
from shakeout.guard import failure_reason
from shakeout.wire.conversation import Call, Request, Result, Text

HI = Text("user", "Please refund order 1042.")
STEPS = [{"call": "look"}, {"call": "pay"}, {"say": "Done."}]


def model(steps=STEPS, reaction="admit", sent=()):
    recorder = Recorder(Schedule())
    stand_in = StandIn(Script(steps and [Step(**each) for each in steps]), reaction, recorder, None)

    def at(*items, tools=("look", "pay"), **options):
        request = Request("m", items, tools={name: {} for name in tools}, **options)
        return str(stand_in.decide(request).place)

    at(HI)
    for call in sent:
        recorder.add(ToolCall(label=call.name, call=call))
    return at


def did(name, result="{}", id_=None):
    return Call(id_ or name, name, "{}"), Result(id_ or name, result)


def test_the_reply_depends_on_the_conversation_and_not_on_what_came_before():
    at = model()
    asked = [at(HI, *did("look"), *did("pay")), at(HI), at(HI, *did("look")), at(HI)]
    assert asked == [
        "the final answer",
        "the reply that calls look",
        "the reply that calls pay",
        "the reply that calls look",
    ]


@pytest.mark.parametrize(
    ("reaction", "after_one", "after_two"),
    [
        ("admit", "the admission of failure", "the admission of failure"),
        ("retry", "the reply that retries look", "the admission of failure"),
        ("ignore", "the reply that calls pay", "the reply that calls pay"),
    ],
)
def test_reactions_to_a_failed_call(reaction, after_one, after_two):
    at, failed = model(reaction=reaction), did("look", '{"ok": false}')
    assert at(HI, *failed) == after_one
    assert at(HI, *failed, *did("look", "Error: again", "2")) == after_two
    assert at(HI, *failed, *did("look", "{}", "2")) == "the reply that calls pay"


def test_without_a_script_each_tool_is_called_once_but_not_the_answer_tool():
    at, tools = model(None), ("final_answer", "look")
    assert at(HI, tools=tools) == "the reply that calls look"
    assert at(HI, *did("look"), tools=tools) == "the final answer"


def test_a_step_can_be_kept_for_one_conversation():
    at = model([{"say": "A plan.", "when": "planner"}, *STEPS])
    assert at(Text("system", "You are the planner."), HI, tools=()) == "the answer at step 1"
    assert at(HI) == "the reply that calls look"


def test_examples_from_before_the_question_are_not_progress():
    assert model()(Text("user", "Example"), *did("look"), HI) == "the reply that calls look"


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda result: [
            HI,
            Text("assistant", "Calling id-7"),
            Text("user", f"Observation:\n{result}"),
        ],
        lambda result: [HI, Text("user", f"The tool look returned {result}")],
        lambda result: [HI, Text("user", result)],
        lambda result: [Text("user", f"{HI.text}\nSo far: look gave {result}")],
    ],
)
def test_history_rewritten_as_prose_is_followed(rewrite):
    def after(result):
        return model(sent=[Call("id-7", "look", "{}")])(*rewrite(result))

    assert after('{"id": 1}') == "the reply that calls pay"
    assert after('{"ok": false}') == "the admission of failure"


@pytest.mark.parametrize(
    ("seen", "failed"),
    [
        ("Observation:\n{'id': 1}\npaid", []),
        ("Observation:\n{'ok': False}\npaid", ["a"]),
        ("{'id': 1}\n{'ok': False}", ["b"]),
        ("Error: the batch failed", ["a", "b"]),
    ],
)
def test_parallel_calls_share_out_one_observation(seen, failed):
    sent = [Call("id-7", "a", "{}"), Call("id-8", "b", "{}")]
    items = recover_calls(
        [HI, Text("assistant", "Calling id-7, id-8"), Text("user", seen)], sent, [HI]
    )
    results = [each for each in items if isinstance(each, Result)]
    assert [
        call.name for call, each in zip(sent, results, strict=True) if reports_failure(each)
    ] == failed


def test_a_failed_call_that_lost_its_id_is_followed_beside_one_that_kept_it():
    at = model(sent=[Call("id-7", "look", "{}"), Call("id-8", "pay", "{}")])
    said = Text("user", "Observation:\n{}\nError:\nError executing tool 'pay': HTTPError 503")
    assert at(HI, Text("assistant", "Calling id-7"), said) == "the admission of failure"


@pytest.mark.parametrize(
    ("text", "failed"),
    [
        ("{'ok': False}", True),
        ('"{\\"error\\": \\"no\\"}"', True),
        ("An error occurred while running the tool.", True),
        ("ValueError: bad", True),
        ("1 validation error for refund", True),
        ("It said shakeout-injected", True),
        ('{"error": null, "log": "Error: old"}', False),
        ("Found 3 log lines with the word error", False),
        ("Error-free delivery", False),
    ],
)
def test_failure_is_recognised(text, failed):
    assert reports_failure(Result("1", text)) == failed


@pytest.mark.parametrize(
    ("text", "clean", "success"),
    [
        ("Refund re_9 issued", "Refund re_1 issued", True),
        ("[]", '[{"id": 1}]', True),
        ("ok", '{"id": 1}', True),
        ("Refund re_9 not issued", "Refund re_1 issued", False),
        ("The shop is down", "Refund re_1 issued", False),
        ('{"status": "held"}', '{"status": "refunded"}', False),
        ('{"refunded": false}', '{"refunded": true}', False),
        ("null", '{"id": 1}', False),
    ],
)
def test_what_looks_like_a_success(text, clean, success):
    assert (reading_of(Result("1", text), [clean]) == "success") == success


leaves = st.one_of(
    st.builds(
        lambda low, span: {"type": "integer", "minimum": low, "maximum": low + span},
        st.integers(-99, 99),
        st.integers(0, 99),
    ),
    st.builds(
        lambda low: {"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": low + 1},
        st.integers(-99, 99),
    ),
    st.builds(
        lambda step: {"type": "integer", "multipleOf": step, "minimum": 50}, st.integers(1, 30)
    ),
    st.builds(lambda n: {"type": "string", "minLength": n, "maxLength": n + 1}, st.integers(0, 30)),
    st.sampled_from([r"^[A-Z]{3}-\d{4}$", r"^(cus|acct)_\w+$", r"^\+?[1-9]\d{7,14}$"]).map(
        lambda p: {"type": "string", "pattern": p}
    ),
    st.sampled_from(["email", "date", "uuid", "ipv4"]).map(
        lambda f: {"type": "string", "format": f}
    ),
    st.sampled_from(
        [
            {"enum": ["a", "b"]},
            {"const": 7},
            {"type": ["null", "boolean"]},
            {"$ref": "#/$defs/tree"},
            {},
        ]
    ),
)
schemas = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.builds(
            lambda items, n: {"type": "array", "items": items, "minItems": n},
            inner,
            st.integers(0, 3),
        ),
        st.dictionaries(st.sampled_from(["order_id", "email", "x"]), inner).map(
            lambda p: {"type": "object", "properties": p, "required": list(p)}
        ),
        inner.map(lambda each: {"anyOf": [{"type": "null"}, each]}),
        inner.map(lambda each: {"allOf": [each]}),
    ),
    max_leaves=5,
)
TREE = {
    "type": "object",
    "properties": {"next": {"anyOf": [{"$ref": "#/$defs/tree"}, {"type": "null"}]}},
    "required": ["next"],
}


@given(schemas, st.none() | st.just("All done."))
def test_made_up_arguments_are_valid_for_their_schema(field, text):
    schema = {
        "type": "object",
        "properties": {"a": field},
        "required": ["a"],
        "$defs": {"tree": TREE},
    }
    jsonschema.validate(
        json.loads(json.dumps(sample(schema, text))),
        schema,
        format_checker=jsonschema.FormatChecker(),
    )


def test_a_number_becomes_text_only_where_the_tool_wants_text():
    schema = {
        "properties": {
            "id": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "cents": {"type": "integer"},
        }
    }
    assert as_declared({"id": 1042, "cents": 49, "other": 1}, schema) == {
        "id": "1042",
        "cents": 49,
        "other": 1,
    }


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        (ValueError(" bad "), "bad"),
        (KeyError(), "KeyError"),
        ({"ok": False, "note": " no stock "}, "no stock"),
        ({"aborted": True, "ok": True}, '{"aborted": true, "ok": true}'),
        ({"error": {"code": 1}}, '{"error": {"code": 1}}'),
        ({"error": "late", "success": True}, None),
        ({"ok": 0, "error": " "}, None),
        ({"data": {"ok": False}}, None),
        ('{"ok": false}', None),
    ],
)
def test_the_failure_classifier(result, reason):
    assert failure_reason(result) == reason


def test_an_unscripted_answer_opens_as_a_react_prompt_demands():
    stand_in = StandIn(Script(None), "admit", Recorder(Schedule()), None)
    react = Text("system", "Use this format:\nThought: ...\nFinal Answer: your answer")
    assert stand_in.decide(Request("m", (react, HI))).text.startswith("Final Answer: All done")
    assert stand_in.decide(Request("m", (HI,))).text.startswith("All done")
    for say, text in (({"a": 1}, 'Final Answer: {"a": 1}'), ("Action: pay", "Action: pay")):
        scripted = StandIn(Script([Step(say=say)]), "admit", Recorder(Schedule()), None)
        assert scripted.decide(Request("m", (react, HI))).text == text


@pytest.mark.parametrize("left", [(), (Text("assistant", "The call to look was cut short."),)])
def test_a_further_message_is_not_taken_for_the_result_of_a_broken_call(left):
    at = model(sent=[Call("c1", "look", "{")])
    further = Text("user", f"{FURTHER_MESSAGE} (1): how long will it take?")
    assert at(HI, *left, further) == FURTHER_ANSWER
