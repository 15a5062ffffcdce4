"""`shakeout review`, on saved results."""

import json
import os
import pty
import signal
import subprocess
from dataclasses import replace

import pytest
from support import SHAKEOUT, Ran, blocks, environment, shakeout

from shakeout.base.documents import Document
from shakeout.explore.explain.result import ExploreResult, Finding, Question
from shakeout.explore.log.frames import Frame
from shakeout.explore.log.schedule import Schedule

SCENARIO = "command: python agent.py  # ours\nlimits: {maxSends: 3}\n"
ALLOWED = {"effect": "POST /tickets", "allowed": "on-failure"}
NEVER = {"never": "POST /tickets"}
QUESTION = Question(
    "POST /tickets",
    "The agent sent POST /tickets, which the clean run never does. Is that intended?",
    {"rules": [ALLOWED]},
    "POST /tickets is allowed after a failure",
    {"rules": [NEVER]},
    "POST /tickets must never happen",
    causes=["POST /refunds is declined"],
    origin=(Frame("agent.py", 31, "escalate"),),
)
DEFECT = Finding("hang", None, "It hangs", Schedule(), "harm", ["a 503"], ["left"], "Fix.", [])
STORM = replace(DEFECT, headline="A storm\x1b[2J", answer={"limits": {"maxSends": 10}})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "shakeout.yaml").write_text(SCENARIO)
    save(tmp_path)
    return tmp_path


def save(folder, **changes):
    result = ExploreResult(
        "0", False, scenario="../shakeout.yaml", findings=[DEFECT, STORM], questions=[QUESTION]
    )
    (folder / "shakeout-out").mkdir(exist_ok=True)
    (folder / "shakeout-out/result.json").write_text(json.dumps(result.to_json() | changes))


def review(folder, keys, *arguments):
    command = [*SHAKEOUT, "review", *map(str, arguments)]
    done = subprocess.run(command, input=keys, cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return Ran(done.returncode, done.stdout, done.stderr)


def held(folder):
    document = Document(folder / "shakeout.yaml").unchecked()
    return document.get("rules"), document["limits"]["maxSends"]


def test_it_asks_as_the_manual_shows_and_never_asks_twice(folder):
    ran = review(folder, "i\ni\n")
    assert (ran.code, held(folder)) == (0, ([ALLOWED], 10))
    assert ran.stdout.startswith(blocks("docs/explore.md", "text")[-1].rstrip())
    assert "This replaces limits.maxSends: 3" in ran.stdout
    assert "\x1b" not in ran.stdout
    assert "# ours" in (folder / "shakeout.yaml").read_text()
    assert review(folder, "h\n").stdout == "shakeout.yaml is unchanged; 2 answered already.\n"


@pytest.mark.parametrize(
    ("keys", "code", "expected"),
    [
        ("Harmful\r\n", 0, ([NEVER], 3)),
        ("\ni", 0, (None, 10)),
        ("q\ni\n", 0, (None, 3)),
        ("", 0, (None, 3)),
        ("x\ni\n", 2, (None, 3)),
        ("i\nh\ni\n", 2, ([ALLOWED], 3)),
    ],
)
def test_piped_answers_reach_only_their_own_items(folder, keys, code, expected):
    assert (review(folder, keys).code, held(folder)) == (code, expected)


def test_a_terminal_asks_again_and_ctrl_c_keeps_what_was_chosen(folder):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*SHAKEOUT, "review"],
        cwd=folder,
        env=environment(),
        stdin=theirs,
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        os.write(ours, b"x\nh\n")
        shown = b""
        while shown.count(b"[q]uit?") < 3:
            more = process.stdout.read1()
            assert more, shown
            shown += more
        process.send_signal(signal.SIGINT)
        assert b"Wrote 1 answer to shakeout.yaml; 1 left open." in process.stdout.read()
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, held(folder)) == (130, ([NEVER], 3))


def test_an_answer_that_does_not_fit_is_printed_and_the_review_goes_on(folder):
    save(folder, questions=[replace(QUESTION, answer={"services": {"A": {"url": 1}}}).to_json()])
    ran = review(folder, "i\ni\n", "--json")
    assert (ran.code, held(folder)) == (3, (None, 10))
    assert "by hand:\nservices:\n  A:\n    url: 1\n" in ran.stderr
    outcomes = [(each["kind"], each["choice"], each["written"]) for each in ran.json["items"]]
    assert outcomes == [("question", "intended", False), ("finding", "intended", True)]


def test_the_scenario_and_the_lines_are_found_from_any_folder(folder):
    ran = review(folder.parent, "i\n", f"{folder.name}/shakeout-out")
    assert f"{folder.name}/agent.py:31" in ran.stdout
    assert held(folder) == ([ALLOWED], 3)


def test_a_bare_command_needs_a_scenario(folder):
    save(folder, scenario=None)
    ran = review(folder, "i\n")
    assert (ran.code, "shakeout init" in ran.stderr) == (2, True)
    assert review(folder, "i\n", "--scenario", "shakeout.yaml").code == 0
    assert held(folder) == ([ALLOWED], 3)


def test_a_result_of_the_first_release_has_nothing_to_review(folder):
    old = {"schemaVersion": 1, "findings": [{"oracle": "hang", "message": "harm", "story": []}]}
    (folder / "shakeout-out/result.json").write_text(json.dumps(old))
    ran = review(folder, "")
    assert (ran.code, ran.stdout.startswith("Nothing to review")) == (0, True)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"schemaVersion": 2}, "upgrade it"),
        ({"questions": [{"about": "a", "question": "b", "answer": []}]}, "questions.0.answer"),
        ({"scenario": "gone.yaml"}, "--scenario FILE"),
    ],
)
def test_a_bad_result_gets_one_message(folder, changes, said):
    save(folder, **changes)
    ran = review(folder, "i\n")
    assert (ran.code, ran.stderr.count("\n"), said in ran.stderr) == (2, 1, True)


def test_no_result_says_to_explore_first(tmp_path):
    ran = shakeout("review", cwd=tmp_path)
    assert (ran.code, "shakeout explore" in ran.stderr) == (2, True)
