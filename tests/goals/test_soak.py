"""500 goals on 4 worker processes, through 500 SIGKILLs, some freezes and a PostgreSQL crash."""

import multiprocessing
import os
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import pytest
from goals.desk import serve
from servers import postgres_server
from support import wait_until

from shakeout.goals import InputError, Runtime, StoreError

GOALS, WORKERS, KILLS, LEASE_SECONDS = 500, 4, 500, 3
WARM = ["pytest", "psycopg", "sqlalchemy.dialects.postgresql", "shakeout.goals.workers.worker"]
JOBS = """
import os, random, time
from pathlib import Path

HERE = Path(__file__).parent

def note(line):
    with (HERE / "ledger").open("a") as ledger:
        ledger.write(line + "\\n")

def build(attempt):
    time.sleep(random.uniform(0, 0.6))
    return f"attempt {attempt.number}"

def settle(attempt):
    attempt.call("pay", goal=attempt.goal)
    return build(attempt)

def pay(goal):
    note(f"paid {goal}")
    time.sleep(random.uniform(0, 0.2))

def is_built():
    time.sleep(random.uniform(0, 0.2))
    return True

def is_paid(attempt):
    return f"paid {attempt.goal}\\n" in (HERE / "ledger").read_text()
"""
GOAL = {
    "works": [
        {
            "id": "build",
            "python": "jobs.py:build",
            "criteria": [{"name": "built", "python": "jobs.py:is_built"}],
        },
        {"id": "settle", "python": "jobs.py:settle", "dependsOn": ["build"]},
    ],
    "tools": {"pay": {"python": "jobs.py:pay", "approval": True}},
    "criteria": [{"name": "paid", "python": "jobs.py:is_paid"}],
    "limits": {"operationLeaseTimeoutMs": LEASE_SECONDS * 1000},
}


def patiently(action):
    def attempt():
        with suppress(StoreError):
            return [action()]

    return wait_until(attempt)[0]


class Fleet:
    """Workers are forked from a warm parent, or the soak would mostly be Python starting."""

    def __init__(self, address):
        self._address, self.spawned = address, 0
        self._processes = multiprocessing.get_context("forkserver")
        self._processes.set_forkserver_preload(WARM)
        self.workers = [self._spawn() for _ in range(WORKERS)]

    def _spawn(self):
        self.spawned += 1
        ready = self._processes.Event()
        process = self._processes.Process(target=serve, args=[self._address, ready])
        process.start()
        process.ready = ready
        return process

    def one_at_work(self, dice):
        assert all(each.is_alive() for each in self.workers), "a worker died by itself"
        assert all(each.ready.wait(120) for each in self.workers)
        return dice.choice(self.workers)

    def kill(self, process):
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        self.workers[self.workers.index(process)] = self._spawn()

    def stop(self):
        for process in self.workers:
            process.kill()
            process.join()


def be_the_person(runtime, ledger, over):
    store, doubted = runtime._service.store, {}
    while not over.wait(0.3):
        with suppress(InputError):
            for name in [row.id for row in store.newest(GOALS) if row.status == "review"]:
                for decision in store.read(name).pending_decisions():
                    option = "retry"
                    if decision.kind == "approval":
                        with ledger.open("a") as file:
                            file.write(f"approved {name}\n")
                        option = "approve"
                    elif decision.kind == "doubt":
                        # A frozen worker may still be about to pay, so look only once it has thawed.
                        if (
                            time.monotonic()
                            < doubted.setdefault((name, decision.id), time.monotonic())
                            + 5 * LEASE_SECONDS
                        ):
                            continue
                        option = "done" if f"paid {name}\n" in ledger.read_text() else "retry"
                    runtime.decide(name, decision.id, option)


@pytest.mark.soak
def test_no_goal_is_lost_and_no_promise_broken(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.py").write_text(JOBS)
    ledger, dice, over, began = (
        tmp_path / "ledger",
        random.Random(6),
        threading.Event(),
        time.monotonic(),
    )
    ledger.touch()
    names = [f"goal-{number}" for number in range(GOALS)]
    with postgres_server() as server, Runtime(address := server.new_database()) as runtime:
        store, fleet = runtime._service.store, Fleet(address)
        person = threading.Thread(target=be_the_person, args=[runtime, ledger, over])
        person.start()
        try:
            for kill in range(KILLS):
                for name in names[kill::KILLS]:
                    patiently(lambda name=name: runtime.submit(GOAL | {"id": name}))
                time.sleep(dice.uniform(0.1, 0.4))
                fleet.kill(fleet.one_at_work(dice))
                if kill % 50 == 25:  # the dead send no stale completions, but the frozen do
                    frozen = fleet.one_at_work(dice)
                    os.kill(frozen.pid, signal.SIGSTOP)
                    time.sleep(2 * LEASE_SECONDS)
                    os.kill(frozen.pid, signal.SIGCONT)
                if kill == KILLS // 2:
                    fleet.one_at_work(dice)
                    server.crash()
                    time.sleep(LEASE_SECONDS + 1)
                    server.start()
            wait_until(
                lambda: (
                    Counter(row.status for row in patiently(lambda: store.newest(2 * GOALS)))
                    == {"achieved": GOALS}
                ),
                900,
            )
        finally:
            over.set()
            person.join()
            fleet.stop()
        tally = Counter()
        for name in names:
            judge(
                patiently(lambda name=name: store.read(name)),
                patiently(lambda name=name: store.events(name)),
                tally,
            )
    lines = ledger.read_text().splitlines()
    for name in names:
        assert lines.count(f"paid {name}") == 1
        assert lines.index(f"approved {name}") < lines.index(f"paid {name}")
    assert "Traceback" not in capfd.readouterr().err
    assert tally["abandoned"] >= KILLS / 2, "the kills fell on idle workers"
    with capfd.disabled():
        print(
            f"\n{GOALS} goals achieved after {fleet.spawned - WORKERS} kills in {time.monotonic() - began:.0f} s: {dict(tally)}"
        )


def judge(graph, events, tally):
    assert Counter(each.work for each in graph.acceptances.values() if each.delivery) == {
        "build": 1
    }
    assert Counter((each.task, each.step) for each in graph.operations.values() if each.status == "done") == {
        ("build", "work"): 1, ("build", "verify"): 1, ("settle", "work"): 1, ("acceptance", "verify"): 1,
    }  # fmt: skip
    assert graph.tasks["settle"].output == f"attempt {graph.tasks['settle'].attempts}"
    abandoned = {
        each.id for each in events if (each.kind, each.status) == ("operation", "abandoned")
    }
    assert {graph.operations[name].status for name in abandoned} <= {"abandoned"}
    tally["abandoned"] += len(abandoned)
    tally["stale completions ignored"] += sum(each.why.startswith("ignored") for each in events)
    tally.update(each.kind for each in graph.decisions.values())
