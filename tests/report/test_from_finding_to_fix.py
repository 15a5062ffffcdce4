"""Advice that is applied and replayed, annotations, the action and the skill."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml
from explore.recorded import recording
from support import ROOT, SCRIPT, environment, require, shakeout

from shakeout.explore.explain.remedies import remedy_for
from shakeout.explore.judge.oracles import retry_storm
from shakeout.explore.judge.verdicts import Harm
from shakeout.explore.log.frames import Frame
from shakeout.report.annotations import annotation

SHOP = """
import json, os, urllib.request

def send(path, body=None):
    data = body and json.dumps(body).encode()
    return json.load(urllib.request.urlopen(os.environ["SHOP_URL"] + path, data, timeout=9))

def look_up(order_id: str) -> dict:
    return send("/orders/" + order_id)

def pay_back(order_id: str, amount_cents: int) -> dict:
    return send("/refunds", {"order_id": order_id, "amount_cents": amount_cents})
"""
ADK = """
import asyncio
from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from shop import *

look_up.__name__, pay_back.__name__ = "get_order", "refund"
agent = Agent(name="clerk", model="gemini-2.5-flash", tools=[look_up, pay_back])
runner = InMemoryRunner(agent)
asyncio.run(runner.run_debug("Refund order 1042."))
"""


OWN_LOOP = """
from kit import *

def pay_back(**arguments):
    headers = {}
    request = Request(os.environ["SHOP_URL"] + "/refunds", json.dumps(arguments).encode(), headers)
    try:
        response = urlopen(request)
    except ConnectionError:
        response = urlopen(request)
    body = json.load(response)
    return {"ok": True}

class Hasty(Agent):
    refund = staticmethod(pay_back)

Hasty().run()
"""


def applied(snippet, source):
    """As a reader would: each line of the snippet goes where the agent has its like."""
    for line in snippet.splitlines():
        if line.startswith("from "):
            source = f"{line}\n{source}"
        elif line.startswith("@") and "@once" not in source:
            source = source.replace("def pay_back(", f"{line}\ndef pay_back(")
        elif line.startswith("    headers = "):
            source = source.replace("    headers = {}", line)
        elif line.startswith("    response = "):
            source = source.replace(
                "    response = urlopen(request)", line.replace("...", "request")
            )
        elif line.startswith(("if ", "    raise ")):
            source = source.replace("    return ", f"    {line}\n    return ")
    return source


def test_advice_names_the_tool_and_not_its_loop_and_mends_each_finding(project):
    project.write("agent.py", OWN_LOOP)
    project.scenario(script=SCRIPT[1:])
    findings = project.explore("--jobs", 1).json["findings"]
    oracles = {"duplicate-effect", "false-success", "hidden-failure", "hang"}
    assert {each["oracle"] for each in findings} == oracles
    source = OWN_LOOP
    for snippet in dict.fromkeys(each["snippet"] for each in findings):
        assert re.findall(r"(?:def|# In) (\w+)", snippet) == ["pay_back"]
        source = applied(snippet, source)
    project.write("agent.py", source)
    results = shakeout("run", project.out / "chaos", "--json").json["results"]
    assert [each["status"] for each in results] == ["passed"] * len(oracles), results


@pytest.mark.parametrize(
    ("library", "cause", "words"),
    [
        ("crewai", retry_storm.AT_THE_MODEL, "max_retry_limit=0"),
        ("crewai", retry_storm.IN_VAIN, "max_retry_limit=0"),
        ("crewai", retry_storm.TOO_SOON, None),
        ("strands", retry_storm.AT_THE_MODEL, 'OpenAIModel(..., client_args={"max_retries": 0})'),
        ("strands", retry_storm.IN_VAIN, None),  # its own loop would go on asking
        ("strands", retry_storm.TOO_SOON, None),
        ("openai", retry_storm.TOO_SOON, "run.client(OpenAI())"),
    ],
)
def test_a_frameworks_setting_is_advised_only_where_it_mends(library, cause, words):
    run = recording("careful").judged("rate-limit at the final answer").run
    call = replace(run.log.model_calls[-1], frames=(Frame("agent.py", 1, "main", library),))
    _, snippet = remedy_for(Harm(cause, "", call), run, {"openai"})
    assert words in snippet if words else snippet is None


@pytest.mark.soak
def test_advice_for_adk_names_its_guard_and_the_users_function_and_mends_the_findings(project):
    project.write("shop.py", SHOP)
    project.write("agent.py", ADK)
    findings = project.explore().json["findings"]
    snippets = "\n".join(each["snippet"] or "" for each in findings)
    assert "OpenAI" not in snippets
    assert set(re.findall(r"def (\w+)\(", snippets)) <= {"pay_back"}
    guarded = [each for each in findings if "guard.adk" in (each["snippet"] or "")]
    first, *_, last = guarded[0]["snippet"].splitlines()
    mended = f"{first}\n{last.replace('...', 'agent')}"
    project.write("agent.py", ADK.replace("runner = InMemoryRunner(agent)", mended))
    assert shakeout("run", *(path for each in guarded for path in each["fixtures"])).code == 0


def test_an_annotations_text_stays_text(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    line = annotation("error", "a, b::c", ["100%", "\r::add-mask::x"], (tmp_path / "d/e,f.py", 7))
    assert line == r"::error file=d/e%2Cf.py,line=7,title=a%2C b%3A%3Ac::100%25%0A\r::add-mask::x"


def test_the_action_passes_actionlint(tmp_path):
    require("actionlint")
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    # actionlint reads a local action's metadata, and checks steps only inside a workflow.
    steps = [{"uses": "./", "with": dict.fromkeys(action["inputs"], "x")}, *action["runs"]["steps"]]
    workflow = {
        "on": {
            "workflow_call": {"inputs": {name: {"type": "string"} for name in action["inputs"]}}
        },
        "jobs": {"job": {"runs-on": "ubuntu-latest", "steps": steps}},
    }
    for folder in (".git", ".github/workflows"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".github/workflows/test.yml").write_text(yaml.safe_dump(workflow))
    shutil.copy(ROOT / "action.yml", tmp_path)
    ran = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


def test_the_action_explores_then_replays_and_annotates_the_agents_line(tmp_path):
    shutil.copytree(ROOT / "src/shakeout/demo", folder := tmp_path / "agent")
    (folder / "hasty.py").rename(folder / "agent.py")
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    step, summary = action["runs"]["steps"][-1], tmp_path / "summary"

    def run(**given):
        inputs = {name: each["default"] for name, each in action["inputs"].items()} | given
        inputs["shakeout"] = f"{sys.executable} -m shakeout"
        env = {name: inputs[text.split()[1].split(".")[1]] for name, text in step["env"].items()}
        env |= {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_WORKSPACE": str(tmp_path)}
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        env = environment(**env, GITHUB_ACTIONS="true")
        ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        assert ran.returncode == 1, ran.stderr
        token = ran.stdout.splitlines()[0].removeprefix("::stop-commands::")
        return set(re.findall(r"(?m)^::error file=(.*?),line=(\d+)", ran.stdout.split(token)[2]))

    found = run(arguments="--depth 1 --max-trials 12 --jobs 1")
    assert {file for file, _ in found} == {"agent/agent.py"}
    assert (folder / "shakeout-out/summary.md").read_text() == summary.read_text()
    assert run(scenario="") >= found
    assert "The saved findings do not all pass" in summary.read_text()


def test_the_skill_is_installed_and_an_edited_copy_is_kept(tmp_path):
    install, path = ("skill", "--install", tmp_path), tmp_path / "shakeout/SKILL.md"
    assert shakeout(*install).code == 0
    assert yaml.safe_load(path.read_text().split("---")[1])["name"] == "shakeout"
    surface = (ROOT / "tests/surface.txt").read_text().splitlines()
    for command, flag in re.findall(r"(shakeout [a-z]+)\b[^`\n]*? (--[a-z]+)", path.read_text()):
        assert f"{command} {flag}" in surface
    path.write_text("mine")
    assert (shakeout(*install).code, path.read_text()) == (2, "mine")
