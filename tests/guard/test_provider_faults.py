"""Refusals, lasting errors, calls that fit no tool, gateways' streams and services that say no."""

import time
from dataclasses import replace
from urllib.error import HTTPError

import pytest
from guarded_agents import (
    Loop,
    chat_kits,
    either_way,
    every_kit,
    provider,
)
from pydantic import BaseModel
from scripted_model import Refusal, calls, says

from shakeout.guard import BadReplyError, Failover, Retry, Run, RunFailedError

pytestmark = pytest.mark.xdist_group("guard")
AT_ONCE = Retry(3, backoff=lambda _: 0)
DECLINED = replace(says("I cannot help."), refusal="model")
QUOTA = Refusal(429, trouble="quota")


@pytest.fixture
def refund():
    def refund(cents: int) -> str:
        """Refund."""
        refund.paid.append(cents)
        return "refunded"

    refund.paid = []
    return refund


@every_kit
@either_way
def test_a_permanent_failure_is_sent_once_and_raised(kit, stream):
    for answer, words in [
        (DECLINED, "the model refused"),
        (replace(says("Your refund of $4"), refusal="filter"), "content.filter|model refused"),
        (replace(says(""), refusal="filter"), "content.filter|model refused"),
        (QUOTA, "quota|usage limit"),
        (Refusal(400, trouble="context-overflow"), "context|too long"),
    ]:
        with provider(answer, says("Done.")) as source, pytest.raises(Exception, match=words):
            kit.run(source, stream=stream, retry=AT_ONCE)
        assert len(source.requests) == 1


def test_a_permanent_failure_may_be_failed_over_retried_on_request_or_tolerated():
    kit = Loop("", api="messages")
    for options in ({"failover": Failover(["spare"])}, {"retry": replace(AT_ONCE, retry_if=bool)}):
        with provider(QUOTA, says("Done.")) as source:
            assert kit.run(source, **options) == "Done."
    with provider(DECLINED) as source, pytest.raises(BadReplyError, match="I cannot help"):
        kit.run(source)
    with provider(DECLINED) as source:
        assert kit.run(source, tolerate=["refused"]) == "I cannot help."


@every_kit
@either_way
def test_a_call_that_fits_no_tool_runs_none_and_fails_unless_it_is_made_good(kit, stream, refund):
    def run(*answers):
        with provider(*answers, says("Done.")) as source:
            return kit.run(source, tools=[refund], stream=stream)

    for arguments in ({}, {"cents": "a lot"}, {"cents": [49]}):
        with pytest.raises(RunFailedError, match=r"(?m)^refund: "):
            run(calls("refund", arguments))
    with pytest.raises(Exception, match="refund_v2"):
        run(calls("refund_v2", {"cents": 49}))
    assert refund.paid == []
    assert run(calls("refund", {"cents": "a lot"}), calls("refund", {"cents": 4999})) == "Done."
    assert refund.paid == [4999]


def test_the_tool_runner_never_sees_a_call_that_does_not_fit_the_offer(refund):
    from anthropic import beta_tool

    good = [calls("refund", {"cents": cents}) for cents in (1, 2)]
    bad = [calls("refund_v2", {"cents": 49}), calls("refund", {}), calls("refund", {"cents": True})]
    with provider(*bad, good[0], *bad, good[1], says("Done.")) as source, Run(retry=AT_ONCE) as run:
        runner = run.client(Loop("", api="messages").model(source)[0]).beta.messages.tool_runner(
            model="m", max_tokens=9, messages=Loop("").prompt("Go."), tools=[beta_tool(refund)]
        )
        assert runner.until_done().content[0].text == "Done."
    assert (refund.paid, len(source.requests)) == ([1, 2], 9)


class Line(BaseModel):
    cents: int


class Order(BaseModel):
    lines: list[Line]
    note: str = ""
    code: int | str = 0


@pytest.mark.parametrize(
    ("arguments", "misfit"),
    [
        ({"lines": [{"cents": 5.0}], "note": None, "code": "a", "more": 1}, None),
        ({"note": ""}, "`lines` is missing"),
        ({"lines": None}, "`lines` must be of the type array"),
        ({"lines": [{"cents": 1}, {}]}, r"`lines\[1\].cents` is missing"),
        ({"lines": [{"cents": "1"}]}, r"`lines\[0\].cents` must be of the type integer"),
        ({"lines": [], "code": []}, "`code` must be"),
    ],
)
def test_arguments_are_held_against_the_schema_that_was_sent(arguments, misfit):
    tool = {"type": "function", "name": "order", "parameters": Order.model_json_schema()}

    def ask(**options):
        with provider(calls("order", arguments)) as source:
            create = Run(**options).client(source.client()).responses.create
            return create(model="m", input="Go.", tools=[tool]).output[0].name

    if misfit:
        with pytest.raises(BadReplyError, match=misfit):
            ask()
    assert ask(tolerate=["wrong-arguments"] if misfit else []) == "order"


@pytest.mark.parametrize(
    ("more_tools", "more_input"),
    [([{"type": "tool_search"}], []), ([], [{"type": "additional_tools", "tools": []}])],
)
def test_a_tool_is_not_unknown_where_the_request_may_not_name_them_all(more_tools, more_input):
    tools = [{"type": "function", "name": "a"}, *more_tools]
    given = Loop("").prompt("Go.") + more_input
    with provider(calls("found", {})) as source:
        reply = Run().client(source.client()).responses.create(model="m", input=given, tools=tools)
    assert reply.output[0].name == "found"


@every_kit
def test_a_gateways_stream_is_read_as_it_was_meant(kit, refund):
    oddities = ["comments", "first-index-1", "empty-choices"] if kit.api == "chat" else ["comments"]
    for oddity in oddities:
        one, two = (calls("refund", {"cents": cents}) for cents in (4999, 25))
        answers = replace(one, calls=one.calls + two.calls), says("Done.")
        with provider(*(replace(each, oddity=oddity) for each in answers)) as source:
            assert kit.run(source, tools=[refund], stream=True) == "Done."
    assert sorted(refund.paid) == sorted([4999, 25] * len(oddities))


def test_a_loop_may_take_the_first_choice_of_every_chunk():
    with provider(replace(says("Done."), oddity="empty-choices")) as source:
        create = Run().client(source.client()).chat.completions.create
        chunks = create(model="m", messages=Loop("").prompt("Go."), stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == "Done."


def turned_away(kit, failure, asked, tries=2):
    def look_up() -> dict:
        """Look up."""
        asked.append(time.monotonic())
        if len(asked) == 1 and isinstance(failure, Exception):
            raise failure
        return failure if len(asked) == 1 else {"ok": True}

    with provider(*(calls("look_up", {}) for _ in range(tries)), says("Done.")) as source:
        return kit.run(source, tools=[look_up])


def answered(status, **headers):
    return HTTPError("http://shop.test", status, "No", headers, None)


@chat_kits
def test_a_service_that_says_no_is_a_failure_and_is_left_alone_as_long_as_it_asks(kit):
    with pytest.raises(RunFailedError, match="look_up: HTTP Error 403"):
        turned_away(kit, answered(403), [], tries=1)
    for failure in (answered(429, **{"Retry-After": "0.2"}), {"ok": False, "retry_after": 0.2}):
        assert turned_away(kit, failure, asked := []) == "Done."
        assert asked[1] - asked[0] >= 0.2
    with pytest.raises(Exception, match="not run, as its service asked"):
        turned_away(kit, answered(429, **{"Retry-After": "3600"}), asked := [])
    assert len(asked) == 1
