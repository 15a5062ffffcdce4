"""The guarded examples under the explorer, the snippets in findings, and the docs' code."""

import ast
import difflib
import json
import os
import shutil

import pytest
import yaml
from guarded_agents import CHAT_KITS  # noqa: F401 (it switches telemetry off)
from scripted_model import calls, says, scripted_model
from support import ROOT, blocks, shakeout

from shakeout.wire.conversation import Result

TWINS = {
    "openai": "openai_loop",
    "pydantic_ai": "pydantic_ai_streaming",
    "langchain": "langchain_streaming",
    "openai_agents": "openai_agents_session",
}
GUARDED, REFUNDS = ROOT / "examples/guarded", ROOT / "examples/refunds"
# After a refund's reply is lost the agent must give up, which shows that this oracle can fail.
FINISHED = """
def finished(run):
    for fault in run["faults"]:
        is_final = fault["kind"] in ("quota", "refusal", "context-overflow", "unknown-tool", "cancel")
        lasts = is_final or fault["kind"] in ("outage", "long-retry-after", "loop", "kill")
        passes = "service" not in fault and not lasts
        if passes or (fault["kind"], fault["at"]) == ("lost-reply", "POST /refunds"):
            return run["claimsSuccess"]
"""
# Each client of each trial would read the system's certificates, and none of them is needed.
NO_CERTIFICATES = {"SSL_CERT_FILE": os.devnull}
each_example = pytest.mark.parametrize("name", TWINS)


@each_example
def test_it_is_its_twin_with_at_most_ten_lines_changed(name):
    twin, guarded = REFUNDS / f"{TWINS[name]}.py", GUARDED / name / "agent.py"
    old, new = ([x for x in path.read_text().splitlines() if x] for path in (twin, guarded))
    edits = difflib.SequenceMatcher(None, old, new).get_opcodes()
    assert 0 < sum(max(b - a, d - c) for kind, a, b, c, d in edits if kind != "equal") <= 10
    scenario = twin.with_suffix(".yaml").read_text().replace(twin.name, "agent.py")
    assert (GUARDED / name / "shakeout.yaml").read_text() == scenario
    assert (GUARDED / name / "shop.py").read_text() == (REFUNDS / "shop.py").read_text()


@each_example
@pytest.mark.parametrize("trials", [35, pytest.param(1000, marks=pytest.mark.soak)])
def test_it_does_no_harm_and_finishes_after_one_passing_model_fault(name, trials, tmp_path):
    folder = shutil.copytree(GUARDED / name, tmp_path / "agent")
    (folder / "checks.py").write_text(FINISHED)
    scenario = yaml.safe_load((folder / "shakeout.yaml").read_text())
    scenario["oracles"] = [{"name": "finished", "python": "checks.py:finished"}]
    (folder / "shakeout.yaml").write_text(yaml.safe_dump(scenario))
    flags = ("--strict", "--depth", 1, "--max-trials", trials, "--json", "--out", tmp_path / "out")
    ran = shakeout("explore", folder / "shakeout.yaml", *flags, "--jobs", 1, env=NO_CERTIFICATES)
    assert (ran.json["unknown"], ran.json["unstable"]) == ([], [])
    assert ran.found == {("finished", None, "lost-reply")}


@pytest.mark.soak
@each_example
def test_it_passes_a_whole_strict_exploration(name, tmp_path):
    flags = ("--strict", "--json", "--out", tmp_path)
    ran = shakeout("explore", "shakeout.yaml", *flags, cwd=GUARDED / name, timeout=3600)
    print(f"\n{name}: {ran.json['status']} in {ran.json['trials']} trials")
    assert (ran.code, ran.json["findings"], ran.json["questions"]) == (0, [], [])


def test_a_findings_snippet_fits_the_agent_and_is_in_every_report(tmp_path):
    flags = ("--depth", 1, "--max-trials", 14, "--out", tmp_path)
    ran = shakeout(
        "explore", REFUNDS / "openai_loop.yaml", *flags, "--jobs", 1, env=NO_CERTIFICATES
    )
    findings = json.loads((tmp_path / "result.json").read_text())["findings"]
    assert findings
    for each in findings:
        assert each["guard"]
        ast.parse(each["snippet"].replace("(...):", "():"))
    line = "client = run.client(OpenAI())"
    assert line in ran.stdout
    for report in ("report.html", "summary.md", "junit.xml"):
        assert line in (tmp_path / report).read_text()


@pytest.mark.xdist_group("guard")
@pytest.mark.parametrize(("page", "answers"), [("guards.md", 4), ("guards-reference.md", 0)])
def test_the_docs_code_runs(page, answers, tmp_path, monkeypatch, capsys):
    def answer(request):
        if isinstance(request.items[-1], Result):
            return says("Refunded." if "true" in request.items[-1].text.lower() else "It failed.")
        return calls("refund", {"order_id": "1042", "amount_cents": 4999})

    snippets = blocks(f"docs/{page}", "python")
    assert snippets
    monkeypatch.chdir(tmp_path)
    with scripted_model(answer) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)
        exec(compile("\n".join(snippets), page, "exec"), {})
    shown = "".join(blocks(f"docs/{page}", "text"))
    assert capsys.readouterr().out == shown + "Refunded.\n" * answers
