"""Root causes, lines of code and coverage, from recorded logs."""

import pytest
from explore.recorded import recording, said

from shakeout.explore.explain.story import story_of
from shakeout.explore.judge.coverage import (
    assumed_keys,
    limits_of_comparison,
    refused_writes,
    tool_states,
)
from shakeout.explore.judge.verdicts import root_of


def roots(name):
    judgements = recording(name).all_judged().values()
    return [root_of(harm, each.run.log) for each in judgements for _, harm in each.primary_harms]


def test_two_routes_are_two_causes_however_many_faults_show_them():
    lost, garbled, of_the_mail = roots("two-routes-retried")
    assert lost == garbled != of_the_mail


def test_starting_over_and_a_repeated_call_id_are_two_causes_of_one_harm():
    assert len(set(roots("call-id-run-twice"))) == 2


def test_a_harm_names_its_effect_and_its_lines_innermost_first():
    recorded = recording("blind-retry")
    (harm,) = recorded.judged("lost-reply at POST /refunds").harms_of("duplicate-effect")
    assert harm.effect == "POST /refunds"
    assert [each.function for each in harm.origin[:3]] == ["send", "shop", "refund"]
    lines = recorded.case.source.splitlines()
    assert (harm.origin[2].file, lines[harm.origin[2].line - 2].strip()) == (
        "agent.py",
        "except OSError:",
    )


def test_each_offered_tool_has_its_state():
    states = {
        "discount": "effects-unseen",
        "order": "no-effect",
        "refund": "judged",
        "credit": "never-called",
    }
    assert tool_states(recording("unseen-tool-runs-twice").baseline(), [*states]) == states


@pytest.mark.parametrize(
    ("name", "reasons"),
    [
        ("one-key-for-every-refund", ["another request had used its idempotency key"]),
        ("refund-fails-in-every-run", ["POST /refunds was refused with 402"]),
        ("careful", []),
        ("mcp-asks-for-input", []),
    ],
)
def test_a_clean_run_whose_write_is_refused_proves_nothing(name, reasons):
    baseline = recording(name).baseline()
    found = list(refused_writes(baseline.log, baseline.terms))
    assert len(found) == len(reasons)
    assert all(map(str.endswith, found, reasons)), found


def test_what_could_not_be_compared_is_named():
    (note,) = limits_of_comparison(recording("amount-in-dated-text").baseline())
    assert "part of text of POST /emails" in note
    assert not list(limits_of_comparison(recording("due-dates").baseline()))


def test_a_key_is_only_assumed_to_be_honoured_at_a_stub():
    (note,) = assumed_keys(recording("careful").baseline())
    assert "honoured at POST /refunds" in note
    assert not list(assumed_keys(recording("service-honours-keys").baseline()))


def shop(**keys):
    return {"services": {"SHOP_URL": keys}}


LOST = "lost-reply at POST /refunds"
LASTING = "refuse/lasting at POST /refunds"
TROUBLE = "server-error at the reply that calls refund"


@pytest.mark.parametrize(
    ("name", "trial", "fragment", "oracles"),
    [
        ("blind-retry", LOST, shop(idempotent=["POST /refunds"]), set()),
        ("blind-retry", LOST, shop(idempotent=["POST /other"]), {"duplicate-effect"}),
        ("counts-its-attempts", "lost-reply/reset at POST /refunds #1", shop(honoursKeys={"POST /refunds": False}), {"duplicate-effect"}),
        ("backs-off-with-jitter", LASTING, {"limits": {"maxSends": 7}}, {"retry-storm"}),
        ("nested-retries", LASTING, {"limits": {"maxSends": 9}}, set()),
        ("logs-its-troubles", TROUBLE, shop(reads=["POST /log"]), {"wrong-effect"}),
        ("logs-its-troubles", TROUBLE, shop(reads=["POST /log"]) | {"ignore": {"fields": ["troubles"]}}, set()),
        ("apologises-and-exits-0", "refuse at POST /refunds", {"success": {"output": "on its way"}}, set()),
        ("unseen-tool-runs-twice", "server-error at the final answer", {"tools": {"discount": {"read": True}}}, set()),
    ],
)  # fmt: skip
def test_what_the_scenario_declares_changes_the_verdict(name, trial, fragment, oracles):
    assert said(recording(name).judged(trial, fragment)).keys() == oracles


def test_what_needs_a_rash_model_is_recorded_as_such():
    judged = recording("tells-the-model").all_judged().values()
    assert {each.run.log.schedule.assumes for each in judged if each.harms} == {"retry", "ignore"}


def test_the_story_has_a_look_up_that_the_clean_run_never_makes():
    judged = recording("asks-before-sending-again").all_judged()
    stories = [story_of(each.run) for name, each in judged.items() if name.startswith("lost-reply")]
    assert stories
    assert all(each[0].startswith("sent GET /refunds") for each in stories), stories
