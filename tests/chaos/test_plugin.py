"""The pytest plugin, in a pytest of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from chaos_kit import write_experiment
from support import ROOT, environment


def pytest_in(folder, *arguments, **variables):
    (folder / "pyproject.toml").touch()
    return subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "shakeout", *arguments],
        cwd=folder,
        env=environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **variables),
        capture_output=True,
        text=True,
        timeout=600,
    )


def collected(folder, *arguments, **variables):
    lines = pytest_in(folder, "--collect-only", *arguments, **variables).stdout.splitlines()
    return {line.partition("::")[2] for line in lines if "::" in line}


def test_which_files_are_collected(tmp_path):
    wide = write_experiment(tmp_path / "chaos/L0-infra/in-chaos.yaml", tags=["smoke"])
    wide.write_text(wide.read_text(), encoding="utf-16")
    write_experiment(tmp_path / "app/deep/by-a-host.yml")
    (tmp_path / "app/chaos_host.py").touch()
    write_experiment(tmp_path / "data/stray.yaml")
    write_experiment(tmp_path / "shakeout-out/chaos/L0-infra/finding.yaml")
    (tmp_path / "chaos/shakeout.yaml").write_text("command: python agent.py\noracles: []")
    (tmp_path / "chaos/other-tool.yaml").write_text("kind: PodChaos\nspec: {{ template }}")
    assert collected(tmp_path) == {"in-chaos", "by-a-host"}
    assert collected(tmp_path, "shakeout-out", "data/stray.yaml") == {"finding", "stray"}
    assert collected(tmp_path, "-m", "shakeout", "-k", "smoke") == {"in-chaos"}


def test_a_broken_file_or_a_repeated_id_is_an_error(tmp_path):
    write_experiment(tmp_path / "chaos/a.yaml")
    write_experiment(tmp_path / "chaos/b.yaml", id="a")
    write_experiment(tmp_path / "chaos/c.yaml", cleanUp="never")
    ran = pytest_in(tmp_path)
    assert ran.returncode == 2
    assert "b.yaml:1: the id `a` is already used" in ran.stdout
    assert "unknown key `cleanUp`; did you mean `cleanup`?" in ran.stdout


def test_xdist_workers_hand_their_evidence_to_one_file(tmp_path):
    shutil.copytree(ROOT / "examples/experiments", tmp_path / "starters")
    shutil.copytree(ROOT / "examples/payouts", tmp_path / "payouts")
    (tmp_path / "test_it.py").write_text(
        "import asyncio\n"
        "def test_async(chaos):\n"
        "    result = asyncio.run(chaos.run_async('payouts/chaos/duplicate-job.yaml'))\n"
        "    assert result.status == 'passed'\n"
        "def test_in_code(chaos):\n"
        "    assert chaos.run({'id': 'in-code'}, lambda: None).reason == 'invalid_experiment'\n"
    )
    flags = ("-p", "xdist", "-n2", "--shakeout-tier=pr", "--shakeout-out=out", "--junitxml=j.xml")
    ran = pytest_in(tmp_path, *flags, BROKEN="1")
    assert "3 failed, 3 passed, 1 skipped" in ran.stdout, ran.stdout
    assert "failed: completion-idempotent: bills sent: 2" in ran.stdout
    saved = json.loads((tmp_path / "out/results.json").read_text())
    assert (len(saved["results"]), saved["deferred"][0]["experimentId"]) == (6, "worker-killed")
    assert all(each["traceId"] in (tmp_path / "j.xml").read_text() for each in saved["evidence"])


def test_a_refused_run_is_no_pass(tmp_path):
    write_experiment(tmp_path / "chaos/a.yaml")
    ran = pytest_in(tmp_path, "--shakeout-env", "ci")
    assert (ran.returncode, "aborted: the environment `ci`" in ran.stdout) == (1, True)


def test_a_project_without_experiments_imports_next_to_nothing(tmp_path):
    (tmp_path / "settings.yaml").write_text("debug: true")
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert 'shakeout.pytest_plugin' in sys.modules\n"
        "    assert not {'shakeout.chaos', 'pydantic', 'yaml', 'rich'} & set(sys.modules)\n"
    )
    assert pytest_in(tmp_path).returncode == 0


def test_a_finding_replays_under_pytest_though_its_agent_is_pytest_too(project):
    project.write("test_agent.py", "from kit import *\ndef test_it(): Agent().run()")
    (project.folder / "agent.py").unlink()
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    project.scenario(command="python -m pytest -qs -p shakeout", env=alone)
    project.experiment([{"kind": "stall", "at": "the final answer"}])
    ran = pytest_in(project.folder, "chaos")
    assert (ran.returncode, "1 passed" in ran.stdout) == (0, True), ran.stdout


STRICKEN = """
    import psutil, signal
    with open(os.environ["RUNS"], "a") as runs:
        runs.write(".")
        is_first_trial = runs.tell() == 5  # after four clean runs
    if is_first_trial and os.environ.get("SEND"):
        # The signal must find pytest waiting for this trial, and not still starting it.
        shop("/orders/1042")
        pytest = psutil.Process(int(os.environ["PYTEST_PID"]))
        while pytest.status() != psutil.STATUS_SLEEPING:
            pass
        pytest.send_signal(getattr(signal, os.environ["SEND"]))
        while True:
            pass
    Agent().run()
"""
# What pytest-timeout does when a test's time is up.
TIMING_OUT = """
    import os, signal, pytest
    os.environ["PYTEST_PID"] = str(os.getpid())
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("Timeout"))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
"""


@pytest.mark.parametrize(
    ("sent", "outcome", "runs"),
    [("", "3 passed", 7), ("SIGALRM", "1 failed, 2 passed", 11), ("SIGINT", "no tests ran", 5)],
)
def test_findings_share_their_clean_runs_and_leave_nothing(project, tmp_path, sent, outcome, runs):
    project.agent(STRICKEN)
    project.write("conftest.py", TIMING_OUT)
    for name in "abc":
        project.experiment([{"kind": "stall", "at": "the final answer"}], name=name)
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        variables = {"RUNS": str(tmp_path / "runs"), "SEND": sent, "TMPDIR": temp}
        ran = pytest_in(project.folder, "chaos", **variables)
        assert outcome in ran.stdout, ran.stdout
        assert (len((tmp_path / "runs").read_text()), os.listdir(temp)) == (runs, [])
