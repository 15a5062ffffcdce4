"""The known defects of real SDKs and frameworks, and what must stay quiet."""

from functools import cache
from pathlib import Path

import pytest
import yaml
from support import ROOT, shakeout, verdict

EXAMPLES = ROOT / "examples/refunds"
AGENTS = sorted(path.stem for path in EXAMPLES.glob("*.yaml"))
REFUND = {"at": "POST /refunds", "service": "SHOP_URL"}
KILL = {"kind": "kill", "variant": "after"} | REFUND
# `make test` replays the defects of these, and leaves their searches to `make soak`.
REPLAYED = {
    "openai_agents_session": {"duplicate-effect": KILL},
    "langchain_checkpoints": {"orphan-call": KILL},
    "openai_agents_streaming": {
        "false-success": {"kind": "empty", "at": "the reply that calls refund"}
    },
    "langchain_retries": {
        "duplicate-effect": {"kind": "lost-reply"} | REFUND,
        "retry-storm": {"kind": "outage", "at": "the final answer"},
        "false-success": {"kind": "outage", "at": "the reply that calls refund"},
        "hang": {"kind": "stall", "at": "the reply that calls refund"},
    },
}
SEARCHED_IN_SOAK = {*REPLAYED, "gemini"}  # test_gemini_agents.py has smaller ones
DEFECTS = [
    ("langchain_streaming", "wrong-effect", "cut", "amount_cents 49; the clean run sent 4999"),
    ("langchain_streaming", "duplicate-effect", "repeat-call", "POST /refunds took effect twice"),
    ("openai_loop", "duplicate-effect", "repeat-call", "POST /refunds took effect twice"),
    ("langchain_retries", "duplicate-effect", "lost-reply", "POST /refunds took effect twice"),
    ("langchain_retries", "retry-storm", "outage", "sent 9 times"),
    ("langchain_retries", "false-success", "outage", "POST /refunds did not happen"),
    ("langchain_retries", "hang", "stall", "with no timeout"),
    ("pydantic_ai_streaming", "truncated-reply", "cut", "the final answer stopped at"),
    ("langchain_streaming", "truncated-reply", "cut", "the final answer stopped at"),
    ("pydantic_ai_streaming", "false-success", "preamble", "but POST /emails did not happen"),
    ("openai_agents_streaming", "false-success", "empty", "POST /refunds did not happen"),
    ("langchain_streaming", "false-success", "empty", "POST /refunds did not happen"),
    ("anthropic_runner", "hang", "long-retry-after", "sleeps past the deadline"),
    ("openai_agents_session", "duplicate-effect", "kill", "POST /refunds took effect twice"),
    ("langchain_checkpoints", "orphan-call", "kill", "with no result; it is rejected"),
    ("gemini", "duplicate-effect", "repeat-call", "POST /refunds took effect twice"),
    ("gemini", "false-success", "bad-arguments", "POST /refunds did not happen"),
    ("gemini", "false-success", "loop", "POST /refunds did not happen"),
    ("gemini", "truncated-reply", "cut", "the final answer stopped at"),
    ("gemini", "hang", "stall", "with no timeout"),
    ("gemini", "retry-storm", "long-retry-after", "before its Retry-After of 3600 s"),
]


def on_one_worker(agent, *more):
    slow = [pytest.mark.soak] if agent in SEARCHED_IN_SOAK else []
    return pytest.param(agent, *more, marks=[pytest.mark.xdist_group(agent), *slow])


@pytest.fixture(scope="session")
def explored(tmp_path_factory):
    @cache
    def explore(agent):
        out = tmp_path_factory.mktemp(agent)
        flags = ("--depth", 1, "--jobs", 1, "--json", "--out", out)
        return shakeout("explore", EXAMPLES / f"{agent}.yaml", *flags)

    return explore


@pytest.mark.parametrize(("agent", "oracle", "kind", "words"), [on_one_worker(*d) for d in DEFECTS])
def test_known_defect_is_found(explored, agent, oracle, kind, words):
    finding = explored(agent).finding(oracle, kind)
    # A finding is told through one of its triggers, and each file through its own.
    saved = [yaml.safe_load(Path(each).read_text()) for each in finding["fixtures"]]
    assert words in " ".join(e["description"] for e in saved if e["faults"][0]["kind"] == kind)
    assert finding["origin"][-1]["file"] == f"{agent}.py"


@pytest.mark.parametrize("agent", [on_one_worker(each) for each in AGENTS if each != "careful"])
def test_runs_on_the_fast_path_and_is_quiet_about_what_holds(explored, agent):
    result = explored(agent).json
    assert (result["forked"], result["timeSkipped"], result["notes"]) == (True, True, [])
    assert (result["unknown"], result["unstable"], result["stoppedBy"]) == ([], [], None)
    triggers = (faults for f in result["findings"] for faults in (f["faults"], *f["alsoAt"]))
    kinds = {each["kind"] for faults in triggers for each in faults if "service" not in each}
    assert not kinds & {"rate-limit", "server-error", "reset"}
    assert agent != "openai_agents_streaming" or "cut" not in kinds


@pytest.mark.parametrize(
    "agent", [on_one_worker(each) for each in ("openai_loop", "langchain_checkpoints")]
)
def test_a_fresh_process_fails_a_saved_finding_alike(explored, agent):
    finding = explored(agent).json["findings"][0]
    (result,) = shakeout("run", finding["fixture"], "--cold", "--json").json["results"]
    (judged,) = result["oracleResults"]
    line = "{file}:{line}".format(**finding["origin"][0])
    assert judged.pop("evidence")[0] == {"id": line, "type": "artifact"}
    assert judged == {"name": finding["oracle"], "status": "failed", "message": finding["message"]}


@pytest.mark.parametrize("agent", REPLAYED)
def test_a_known_fault_does_its_known_harm(project, agent):
    for oracle, fault in REPLAYED[agent].items():
        project.experiment([fault], [oracle], oracle, scenario=str(EXAMPLES / f"{agent}.yaml"))
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    verdicts = {each["experimentId"]: verdict(each) for each in results}
    known = {oracle: words for name, oracle, _, words in DEFECTS if name == agent}
    assert verdicts.keys() == known.keys()
    for oracle, (status, message) in verdicts.items():
        assert (status, known[oracle] in message) == ("failed", True), message


def test_the_careful_agent_has_no_finding_even_when_strict(tmp_path):
    ran = shakeout(
        "explore",
        EXAMPLES / "careful.yaml",
        "--strict",
        "--max-trials",
        330,
        "--json",
        "--out",
        tmp_path,
    )
    assert (ran.code, ran.json["findings"], ran.json["questions"]) == (0, [], [])
    assert (ran.json["untried"]["singles"], ran.json["forked"]) == ({}, True)


def test_no_example_knows_of_shakeout_and_shakeout_knows_no_framework():
    assert not [path for path in EXAMPLES.glob("*.py") if "shakeout" in path.read_text().lower()]
    packages = [ROOT / "src/shakeout" / name for name in ("explore", "launch", "wire")]
    for path in (path for package in packages for path in package.rglob("*.py")):
        # Two keep their telemetry at home; the third words the fix, after all is judged.
        if path.name not in ("environment.py", "hosts.py", "remedies.py"):
            text = path.read_text().lower()
            assert not [
                name for name in ("langchain", "pydantic_ai", "smolagents") if name in text
            ], path
