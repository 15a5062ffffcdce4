"""Usage errors, `validate`, and what a terminal shows."""

import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
from support import SHAKEOUT, environment, shakeout

CUT = [{"kind": "cut", "at": "the final answer"}]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["explore", "missing.yaml"], "missing.yaml: cannot read this file"),
        (["explore", "python", "agent.py"], "after `--`"),
        (["explore", "--"], "no command"),
        (["explore", "shakeout.yaml", "--", "python"], "not both"),
        (["explore", "--time", "soon"], "not a length of time"),
        (["explore", "--depth", "0"], "--depth"),
        (["explore", "--out", "agent.py/out"], "this is a file"),
        (["explore", "chaos/one.yaml"], "use `shakeout run`"),
        (["run", "shakeout.yaml"], "use `shakeout explore`"),
        (["run", "empty"], "no .yaml or .yml file"),
    ],
)
def test_bad_usage_exits_2_with_one_message(project, arguments, words):
    project.experiment(CUT)
    (project.folder / "empty").mkdir()
    ran = shakeout(*arguments, cwd=project.folder)
    assert (ran.code, ran.stdout) == (2, "")
    assert words in ran.stderr


def test_validate_runs_nothing_and_reports_every_bad_file(project):
    project.agent("open(os.path.expandvars('$TRACE'), 'w')")
    project.experiment(CUT)
    trace = project.folder / "trace"
    assert shakeout("validate", ".", cwd=project.folder, env={"TRACE": str(trace)}).code == 0
    assert not trace.exists()
    project.experiment([{"kind": "cutt", "at": "x"}], name="kind")
    project.experiment(CUT, ["hnag"], name="oracle")
    project.experiment(CUT, name="lost", scenario="gone.yaml")
    project.experiment(CUT, name="twin", id="one")
    ran = shakeout("validate", "chaos", cwd=project.folder)
    assert ran.code == 2
    assert "kind.yaml:7: unknown fault `cutt`; did you mean `cut`?" in ran.stderr
    assert "oracle.yaml:10: unknown oracle `hnag`; did you mean `hang`?" in ran.stderr
    assert "lost.yaml:5: scenario: there is no file" in ran.stderr
    assert "twin.yaml:1: the id `one` is already used by chaos/one.yaml" in ran.stderr


def test_run_refuses_production_and_saves_its_results(project):
    path = project.experiment([{"kind": "empty", "at": "the final answer"}])
    ran = shakeout("run", path, "--env", "production", "--json", "--out", project.out)
    assert (ran.code, ran.json["results"][0]["status"]) == (3, "aborted")
    assert (project.out / "results.json").read_text() == ran.stdout


def test_help_imports_none_of_the_heavy_parts():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *SHAKEOUT[1:], "--help"],
        capture_output=True,
        text=True,
    )
    assert "explore" in done.stdout
    assert not re.findall(r"\| +(pydantic|rich|aiohttp|asyncio|yaml)$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_a_bar_and_colour_unless_told_otherwise(project, no_colour):
    ours, theirs = pty.openpty()
    env = environment(TERM="xterm", NO_COLOR=no_colour)
    command = [*SHAKEOUT, "explore", "--max-trials", "20", "--partial", "--out", project.out]
    shown = b""
    with subprocess.Popen(command, cwd=project.folder, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while more := screen.read(4096):
                shown += more
    assert b" of 20 trials" in shown
    assert (b"\x1b[1;32mPassed" in shown) == (not no_colour)
