"""`shakeout goal campaigns FILE`, on goals with planted bugs."""

import json

import pytest
from support import listener, shakeout

JOBS = """
import os, socket, uuid

def step(attempt):
    attempt.call("charge", reference=str(uuid.uuid4()))

def charge(reference):
    assert os.environ["STRIPE_KEY"] == "shakeout-dummy"
    open("charges", "a").write(reference)

def call_out(attempt):
    socket.create_connection(("127.0.0.1", attempt.inputs["port"]))
"""


@pytest.fixture
def aim(tmp_path):
    def aim(work):
        tools = {"charge": {"python": "jobs.py:charge"}}
        goal = {"id": "g", "works": [{"id": "w", **work}], "tools": tools}
        (tmp_path / "jobs.py").write_text(JOBS)
        (tmp_path / "goal.yaml").write_text(json.dumps(goal))
        env = {"STRIPE_KEY": "a real key"}
        ran = shakeout("goal", "campaigns", "goal.yaml", "--json", cwd=tmp_path, env=env)
        assert {each.name for each in tmp_path.iterdir()} == {"jobs.py", "goal.yaml"}
        return ran

    return aim


def test_a_repeated_effect_and_a_missing_criterion_are_found_in_a_private_copy(aim):
    ran = aim({"python": "jobs.py:step"})
    failed = {
        each["experimentId"]: [o["name"] for o in each["oracleResults"] if o["status"] != "passed"]
        for each in ran.json["results"]
    }
    assert failed == {
        "reclaim-and-restart": ["no-call-repeats"],
        "duplicate-and-late-completion": [],
        "tool-failure-and-retry-charge": [],
        "verifier-driven-evolution-charge": ["missing-effect-is-noticed"],
    }
    assert [each["campaign"] for each in ran.json["notApplied"]] == ["human-gate-and-resume"]
    assert ran.code == 1


def test_neither_a_connection_nor_a_command_gets_out_unasked(aim):
    with listener() as (port, arrivals):
        ran = aim({"python": "jobs.py:call_out", "inputs": {"port": port}})
    assert (ran.code, ran.json["results"], arrivals) == (3, [], [])
    assert f"127.0.0.1:{port} were refused" in ran.stderr
    ran = aim({"command": "touch ran"})
    assert (ran.code, "--run-commands" in ran.stderr) == (2, True)
