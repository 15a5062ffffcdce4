"""Nothing is cut, retyped or charged twice on its way, and someone hears of what needs them."""

import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from zoneinfo import ZoneInfo

import pytest
from goals.desk import request, work
from pydantic import BaseModel

from shakeout.goals import Runtime
from shakeout.goals.workers import results
from shakeout.goals.workers.telling import send_notices

ROWS = "\n".join(f"\trow-{n:04}" for n in range(1000))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a goal to its end or its first trouble, approving all that it asks."""
    monkeypatch.chdir(tmp_path)

    def run(goal, **functions):
        with Runtime("goals.db", functions=functions) as runtime:
            status = runtime.run(runtime.submit({"id": "g", **goal}))
            while asked := [d for d in status["decisions"] if d["status"] == "pending"]:
                if asked[0]["kind"] != "approval":
                    break
                runtime.decide("g", asked[0]["id"], "approve")
                status = runtime.run("g")
            return status

    return run


def piped(**producer):
    return {"works": [{"id": "a", **producer}, {"id": "b", "python": "b", "dependsOn": ["a"]}]}


@pytest.mark.parametrize("producer", [{"python": "a"}, {"command": "cat rows", "approval": True}])
@pytest.mark.parametrize("copies", [1, 101])
def test_an_output_arrives_whole_or_its_work_fails(run, tmp_path, producer, copies):
    (tmp_path / "rows").write_text(ROWS * copies)
    seen = []
    status = run(
        piped(**producer), a=lambda: ROWS * copies, b=lambda at: seen.append(at.outputs["a"])
    )
    if copies == 1:
        assert (status["status"], seen) == ("achieved", [ROWS])
    else:
        assert "limit of 1,000,000 characters" in status["works"][0]["error"]
        assert seen == []


def test_a_work_whose_status_is_failed_has_failed_but_a_read_may_report_one(run):
    def step(attempt):
        return attempt.call("poll") and attempt.call("job")

    tools = {
        "poll": {"python": "poll", "repeatable": True},
        "job": {"python": "job", "failedIf": "no"},
    }
    status = run(
        {"works": [{"id": "w", "python": "step"}], "tools": tools},
        step=step,
        poll=lambda: {"status": "failed"},
        job=lambda: {"status": "failed", "message": "declined"},
        no=lambda result: False,
    )
    assert (status["status"], status["works"][0]["error"]) == ("review", "declined")


class Colour(Enum):
    RED = "red"


@dataclass(frozen=True)
class Hold:
    price: Decimal
    colour: Colour


class Receipt(BaseModel):
    holds: list[Hold]


def test_stored_results_come_back_in_their_types():
    moment = datetime(2030, 3, 30, 12, tzinfo=ZoneInfo("Europe/Oslo"))
    value = [
        Receipt(holds=[Hold(Decimal("9.50"), Colour.RED)]),
        {1: (b"\xff", {2}), "$kept": moment.date()},
        {"at": moment, "for": timedelta(days=1, microseconds=1)},
    ]
    assert repr(results.restored(json.loads(json.dumps(results.stored_form(value))), {})) == repr(
        value
    )


def with_an_approval(**more):
    tools = {"reserve": {"python": "reserve"}, "confirm": {"python": "confirm", "approval": True}}
    return {"works": [{"id": "w", "python": "step"}], "tools": tools, **more}


def test_a_replayed_call_keeps_its_type_and_is_paid_for_once(run):
    def step(attempt):
        attempt.spend(0.1)
        price = attempt.call("reserve")["price"]
        attempt.spend(0.5)
        attempt.spend(0.5)
        attempt.call("confirm", total=str(price * 2))
        attempt.spend(0.25)

    totals = []
    status = run(
        with_an_approval(limits={"maxTotalCost": 1.5}),
        step=step,
        reserve=lambda: {"price": Decimal("9.50")},
        confirm=lambda total: totals.append(total),
    )
    assert (status["status"], status["cost"], totals) == ("achieved", 1.35, ["19.00"])


def test_a_result_that_cannot_come_back_is_refused_by_name(run):
    status = run(
        with_an_approval(),
        step=lambda attempt: attempt.call("reserve"),
        reserve=lambda: {"gate": threading.Event()},
    )
    assert "its result['gate'] is a Event" in status["works"][0]["error"]


def test_the_job_of_a_worker_that_died_here_is_taken_over_at_once(database, tmp_path):
    name = f"dead-{os.getpid()}"
    die_once = "test -e died || { touch died; kill -9 $PPID; }"
    (tmp_path / "goal.yaml").write_text(
        json.dumps({"id": name, "works": [work("a") | {"command": die_once}]})
    )
    command = [sys.executable, "-m", "shakeout", "goal", "run", "goal.yaml", "--database", database]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == -signal.SIGKILL
    with Runtime(database) as runtime:
        assert runtime.run(name)["works"][0]["attempts"] == 2
        assert any("has ended" in each["why"] for each in runtime.log(name))


def test_branches_that_do_not_need_an_answer_go_on_within_the_limit_of_slots(desk):
    works = work("gated"), work("free"), work("after", "gated")
    desk.submit(*works, whileDeciding="continue", limits={"maxConcurrentTasks": 1})
    desk.service.begin_call(desk.claim().lease, request(approval=True))
    free = desk.claim()
    assert (free.work, desk.status) == ("free", "review")
    desk.answer("approve")
    assert desk.claim() is None
    assert desk.waiting["gated"][0] == "limit"
    desk.end(free)
    desk.do("gated"), desk.do("after")
    assert desk.status == "achieved"


def test_each_decision_and_ending_is_told(run, tmp_path):
    status = run({"works": [work("a", approval=True)], "notify": {"command": "cat >> heard"}})
    asked, ended = map(json.loads, (tmp_path / "heard").read_text().splitlines())
    assert (asked["decision"]["options"], ended["status"]) == (["approve", "reject"], "achieved")
    assert [each["status"] for each in status["notices"]] == ["sent", "sent"]


def test_a_notice_outlives_a_failing_receiver_and_keeps_its_id(desk):
    desk.submit(work("a"), notify={"command": 'echo "$SHAKEOUT_NOTICE_ID" >> heard; test -e up'})
    desk.do()
    warnings = []
    for wait in (0, 0, 1, 2):
        desk.now += wait
        send_notices(desk.service, desk.id, "w", warnings.append)
    assert len(warnings) == 3
    assert not desk.service.store.expects_work(desk.id)
    (desk.folder / "up").touch()
    desk.now += 30
    assert desk.service.exchange("w", desk.id, free_slots=1).with_news == [desk.id]
    send_notices(desk.service, desk.id, "w", warnings.append)
    heard = (desk.folder / "heard").read_text().split()
    assert (heard, desk.graph.notices["ending"].status) == (heard[:1] * 4, "sent")
