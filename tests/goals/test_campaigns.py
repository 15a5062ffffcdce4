"""The campaigns pass on both databases, and each oracle fails without its protection."""

import asyncio
import json
from contextlib import closing

import pytest
from support import shakeout

from shakeout.chaos import Revisions
from shakeout.goals.campaigns import drill
from shakeout.goals.campaigns.oracles import ORACLES
from shakeout.goals.campaigns.running import campaigns_of, run_campaign
from shakeout.goals.graph import Graph
from shakeout.goals.records import Work
from shakeout.goals.rules import budgets, calls, decisions, intake, leases, verification
from shakeout.goals.service import Service
from shakeout.goals.storage.store import Store
from shakeout.goals.workers import tools

CAMPAIGNS = {each.id: each for each in campaigns_of("nightly")}
FIVE = [each.id for each in campaigns_of("pr")]
RECLAIM, DUPLICATE, TOOL, VERIFIER, HUMAN = FIVE


@pytest.fixture(autouse=True)
def without_waits(monkeypatch):
    monkeypatch.setattr(tools, "RETRY_WAITS", (0,) * len(tools.RETRY_WAITS))


def run(name, database, tier="nightly"):
    return asyncio.run(run_campaign(CAMPAIGNS[name], database, tier, Revisions("old", "new")))


def verdicts(result):
    return {each.name: (each.status, each.message) for each in result.oracle_results}


@pytest.mark.parametrize("name", [*FIVE, "reordered-deliveries"])
def test_a_campaign_passes_and_attaches_its_evidence(database, name):
    result = run(name, database)
    assert result.status == "passed", (result.error, verdicts(result))
    with closing(Service(database)) as service:
        graph = service.store.read(result.oracle_results[0].evidence[0].id)
    (kept,) = [item for each in graph.acceptances.values() for item in each.evidence]
    assert kept["result"] == result.to_json()
    assert (kept["seed"], kept["traceId"]) == (f"{name}-v1", result.trace_id)
    assert (kept["baselineRevision"], kept["candidateRevision"]) == ("old", "new")
    assert "chaos.fault_injected" in [event["name"] for event in kept["traceEvents"]]
    assert graph.ended


@pytest.mark.parametrize(
    ("name", "store"),
    [("worker-kill", "postgres"), ("server-restart", "sqlite"), ("mixed-workers", "sqlite")],
)
def test_a_campaign_with_real_kills_passes(request, name, store):
    result = run(name, request.getfixturevalue(f"goals_on_{store}"))
    assert result.status == "passed", (result.error, verdicts(result))
    assert result.injection.details["signal"] == "SIGKILL"


def test_the_pr_tier_starts_no_process_to_kill(goals_on_sqlite):
    result = run("worker-kill", goals_on_sqlite, "pr")
    assert (result.status, result.reason, result.injection) == ("aborted", "left_to_nightly", None)


def accepting_from(*statuses):
    return lambda graph, lease: graph.operations[lease.operation].status in ("running", *statuses)


def no_fencing(patch):
    patch(leases, "holds", accepting_from("abandoned"))


def no_idempotent_intake(patch):
    patch(leases, "holds", accepting_from("done"))


def no_settlement(patch):
    patch(leases, "settle_stale_running", lambda graph, operation: False)


def no_recovery(patch):
    patch(leases, "recover_abandoned_work", lambda graph, task: None)


def leaving_out(patch, kind, field):
    change = Graph.change

    def forgetful(graph, record, why="", /, **fields):
        if isinstance(record, kind) and getattr(record, field):
            fields.pop(field, None)
        return change(graph, record, why, **fields)

    patch(Graph, "change", forgetful)


def work_keeps_its_first_owner(patch):
    leaving_out(patch, Work, "owner")


def late_results_are_written(patch):
    take = intake.take_completion

    def careless(graph, completion):
        if completion.text:
            graph.change(
                graph.tasks[graph.operations[completion.lease.operation].task],
                output=completion.text,
            )
        return take(graph, completion)

    patch(intake, "take_completion", careless)


def failures_go_to_nobody(patch):
    patch(decisions, "ask_about_task", lambda graph, task, obstacle: None)


def no_memory_of_calls(patch):
    patch(
        calls,
        "finish_call",
        lambda graph, lease, key, status, result: graph.change(graph.calls[key], status="ready"),
    )


def no_bound_on_tool_retries(patch):
    patch(tools, "RETRY_WAITS", (0,) * 10)


def failed_checks_are_overlooked(patch):
    patch(verification, "required_checks", lambda graph, task, status: [])


def no_bound_on_repairs(patch):
    patch(drill, "MOST_STEPS", 16)  # it would go on for ever, and this is well past the bound
    patch(budgets, "why_not_recover", lambda graph, task: None)


def gaps_are_not_linked(patch):
    change = Graph.change
    patch(
        Graph,
        "change",
        lambda graph, record, why="", /, successor=None, **fields: change(
            graph, record, why, **fields
        ),
    )


def no_gate(patch):
    patch(calls, "needs_approval", lambda call, request: False)


def answers_are_taken_again(patch):
    patch(decisions, "why_not_answer", lambda graph, decision: None)


def a_wake_after_an_answer_is_kept_only_in_memory(patch):
    opened = Store.__init__

    def forgetting(store, *arguments):
        opened(store, *arguments)
        with store.database.transaction() as cursor:
            cursor.execute("update shakeout_goals set due_at = null where id like 'human-gate%'")

    patch(Store, "__init__", forgetting)


BROKEN = [
    (RECLAIM, "abandoned-never-done", no_fencing),
    (RECLAIM, "replacement-starts", no_settlement),
    (RECLAIM, "replacement-starts", no_recovery),
    (RECLAIM, "one-owner", work_keeps_its_first_owner),
    (DUPLICATE, "one-acceptance-dispatch", no_idempotent_intake),
    (DUPLICATE, "abandoned-status-stands", no_fencing),
    (DUPLICATE, "only-holder-moves-work", no_fencing),
    (DUPLICATE, "only-holder-moves-work", late_results_are_written),
    (TOOL, "settles-or-asks", failures_go_to_nobody),
    (TOOL, "no-effect-repeats", no_memory_of_calls),
    (TOOL, "retries-within-policy", no_bound_on_tool_retries),
    (VERIFIER, "not-achieved-while-failing", failed_checks_are_overlooked),
    (VERIFIER, "bounded-repair-or-decision", no_bound_on_repairs),
    (VERIFIER, "gaps-link-to-successors", gaps_are_not_linked),
    (HUMAN, "gated-tool-waits", no_gate),
    (HUMAN, "decision-resolves-once", answers_are_taken_again),
    (HUMAN, "continues-after-restart", a_wake_after_an_answer_is_kept_only_in_memory),
]


@pytest.mark.parametrize(("name", "oracle", "take_out"), BROKEN)
def test_an_oracle_fails_when_its_protection_is_taken_out(
    database, monkeypatch, name, oracle, take_out
):
    take_out(monkeypatch.setattr)
    result = run(name, database)
    assert result.error is None, result.error
    assert (result.status, verdicts(result)[oracle][0]) == ("failed", "failed"), verdicts(result)


def test_every_oracle_is_used_and_is_shown_failing():
    used = {(name, each.name) for name in FIVE for each in CAMPAIGNS[name].oracles}
    assert used == {(name, oracle) for name, oracle, _ in BROKEN}
    assert {oracle for _, oracle in used} == set(ORACLES)


def test_a_replacement_that_comes_too_late_fails(goals_on_sqlite, monkeypatch):
    campaign = CAMPAIGNS[RECLAIM]
    hasty = [each.model_copy(update={"params": {"withinMs": 0}}) for each in campaign.oracles]
    monkeypatch.setitem(CAMPAIGNS, RECLAIM, campaign.model_copy(update={"oracles": hasty}))
    assert "over the bound of 0" in verdicts(run(RECLAIM, goals_on_sqlite))["replacement-starts"][1]


def test_the_command_prints_and_saves_five_results(tmp_path):
    ran = shakeout("goal", "campaigns", "--json", "--out", "out", cwd=tmp_path)
    assert ran.code == 0, ran.stderr
    results = ran.json["results"]
    assert [
        (each["experimentId"], each["status"], len(each["oracleResults"])) for each in results
    ] == [(name, "passed", 3) for name in FIVE]
    assert json.loads((tmp_path / "out/results.json").read_text()) == ran.json
    assert all(all(each.values()) for each in ran.json["evidence"])
    assert shakeout("compare", "out", "out", cwd=tmp_path).code == 0
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
