"""Whether a tool's result tells of a failure, by what the clean run got and in any language."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shakeout.explore.judge.results import reading_of
from shakeout.wire.conversation import Result


def reading(clean, after_a_fault):
    texts = [each if isinstance(each, str) else json.dumps(each) for each in (clean, after_a_fault)]
    return reading_of(Result("call", texts[1]), texts[:1])


@pytest.mark.parametrize(
    ("clean", "told"),
    [
        ("Erstattung 1042 ausgeführt", "Erstattung 1042 nicht ausgeführt"),
        ("Возврат выполнен", "Возврат не выполнен"),
        ("تم الاسترداد", "فشل الاسترداد"),
        ("धनवापसी सफल", "धनवापसी असफल"),
        ("订单1042退款成功", "订单1042退款失败"),
        ("1042번 환불 완료", "1042번 환불 실패"),
        ("✅ 1042", "❌ 1042"),
        ("HTTP 200", "HTTP 503"),
        ({"http": 201}, {"http": 502}),
        ({"id": "re_1"}, {"id": None, "fehler": "Zeitüberschreitung"}),
        ({"bezahlt": True}, {"bezahlt": False}),
        ({"status": "pagado"}, {"status": "pendiente"}),
        ([{"paid": True}, {"paid": True}], [{"paid": True}, {"paid": False}]),
        ("{'paid': True}", "{'paid': False}"),
        ("true", "false"),
        ({"id": "re_1"}, "Le service est indisponible."),
    ],
)
def test_a_result_that_tells_of_the_failure(clean, told):
    assert reading(clean, told) == "failure"


@pytest.mark.parametrize(
    ("clean", "told"),
    [
        ("Erstattung re_81 ausgeführt", "Erstattung None ausgeführt"),
        ("余额4999元", "余额0元"),
        ("Balance: 200", "Balance: 0"),
        ({"cents": 4999}, {"cents": 0}),
        ({"cents": 200}, {"cents": 500}),
        ({"id": "re_1"}, {"id": ""}),
        ({"id": "re_1"}, {"ok": True}),
        ({"id": "re_1"}, "Done."),
        ({"orders": [{"id": 1}]}, {"orders": []}),
        ([{"paid": True}, {"paid": False}], [{"paid": False}, {"paid": True}]),
        ("None", "None"),
    ],
)
def test_a_result_that_looks_like_success(clean, told):
    assert reading(clean, told) == "success"


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"to": "Ada", "text": "It is on its way."}, "success"),
        ({"to": "Ada", "text": "Nicht gesendet."}, "failure"),
        ({"unerreichbar": "Ada"}, "failure"),
    ],
)
def test_a_record_that_was_looked_up_may_repeat_what_was_sent(more, expected):
    sent = [("to", "Ada"), ("text", "It is on its way.")]
    result = Result("call", json.dumps({"sms": {"id": "sm_1"} | more}))
    assert reading_of(result, ['{"sms": {"id": "sm_1"}}'], sent=sent) == expected


@pytest.mark.parametrize(
    ("clean", "told"),
    [
        ({"tier": "gold"}, {"tier": "basic"}),
        ({"id": "re_1"}, {"ok": True, "note": "queued for later"}),
        *(({"id": "re_1"}, blank) for blank in ({}, [], None, "", "None")),
    ],
)
def test_a_result_that_only_the_user_can_read(clean, told):
    assert reading(clean, told) == "unclear"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["ok", "status", "code", "id", ""]), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(JSON, JSON)
def test_any_result_gets_a_reading(clean, told):
    assert reading(clean, told) in ("success", "unclear", "failure")


@pytest.mark.parametrize(
    "text",
    ["[" * 50_000, "[" * 600 + "]" * 600, "9" * 50_000, "a-" * 25_000, "{'a': 1, **b}"],
    ids=len,
)
def test_an_absurd_result_is_read(text):
    assert reading(text + " ", text) == "success"
