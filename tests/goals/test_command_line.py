"""The commands, the example and the manual, as a user meets them."""

import io
import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest
from goals.desk import Desk, work
from rich.console import Console
from support import ROOT, SHAKEOUT, shakeout
from typer.testing import CliRunner

from shakeout.base.documents import Document
from shakeout.cli.main import app
from shakeout.goals import InputError, goal_file
from shakeout.goals.campaigns.oracles import ORACLES
from shakeout.goals.campaigns.running import campaigns_of
from shakeout.goals.loading import goal_in
from shakeout.goals.views import status_of
from shakeout.report.goals import show_status

MANUAL = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("goals", "goals-reference"))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SHAKEOUT_DATABASE", raising=False)


def goal(*words):
    return CliRunner().invoke(app, ["goal", *words], catch_exceptions=False)


def blocks(page, kind):
    return re.findall(rf"```{kind}\n(.*?)```", page, re.S)


def test_the_manuals_sessions_go_as_shown(tmp_path):
    for name in ("goal.yaml", "jobs.py"):
        shutil.copy(ROOT / "examples/goal" / name, tmp_path)
    codes, told = [], ""
    for session in blocks(MANUAL, "console"):
        for step in session.split("$ shakeout ")[1:]:
            command, _, shown = step.partition("\n")
            ran = shakeout(*shlex.split(command), cwd=tmp_path)
            assert shown in ran.stdout, ran.stdout + ran.stderr
            codes.append(ran.code)
            told += ran.stderr
    assert codes == [3, 0, 0, 0, 0]
    assert "draft: nothing-left-out failed: the query gave 0, missing 1043" in told


def test_the_manuals_code_and_file_work(tmp_path):
    (code,), (text,) = blocks(MANUAL, "python"), blocks(MANUAL, "ya?ml")
    names = {}
    exec(code, names)
    assert names["sent"] == ["Version 2 is out"]
    (tmp_path / "goal.yaml").write_text(text)
    assert goal_in(Document(tmp_path / "goal.yaml")).works[1].approval


def test_the_manual_names_every_key_campaign_and_oracle():
    sections = [
        each
        for each in vars(goal_file).values()
        if isinstance(each, type) and issubclass(each, goal_file.GoalSection)
    ]
    assert [key for each in sections for key in each.known_keys() if f"`{key}" not in MANUAL] == []
    names = [*ORACLES, *(each.id for each in campaigns_of("nightly"))]
    assert [name for name in names if f"`{name}`" not in MANUAL] == []


def test_a_goal_is_stored_paused_resumed_worked_and_canceled(tmp_path):
    (tmp_path / "jobs.py").write_text("def job():\n    print('not JSON')\n")
    (tmp_path / "goal.yaml").write_text("id: g\nworks: [{id: a, python: jobs.py:job}]")
    assert goal("run", "goal.yaml", "--detach").exit_code == 0
    assert json.loads(goal("pause", "g", "--json").stdout)["status"] == "paused"
    assert goal("run", "goal.yaml").exit_code == 3
    assert "waits for a worker" in goal("resume", "g").stdout
    worked = goal("worker", "--until-idle", "--json")
    assert "[g] goal g achieved" in worked.stderr
    assert json.loads(worked.stdout) == {
        "schemaVersion": 1,
        "queue": "default",
        "ended": {"achieved": 1, "failed": 0, "canceled": 0},
        "interrupted": False,
    }
    assert (
        json.loads(goal("run", "goal.yaml", "--id", "h", "--json").stdout)["status"] == "achieved"
    )
    goal("run", "goal.yaml", "--id", "i", "--detach")
    goal("cancel", "i")
    assert goal("run", "goal.yaml", "--id", "i").exit_code == 1
    listed = json.loads(goal("status", "--json").stdout)["goals"]
    assert [(each["id"], each["status"]) for each in listed] == [
        ("i", "canceled"),
        ("h", "achieved"),
        ("g", "achieved"),
    ]
    assert re.match(r"i +canceled +created", goal("status").stdout)
    assert {each["actor"] for each in json.loads(goal("log", "g", "--json").stdout)["events"]} == {
        "user",
        "agent",
        "system",
    }
    with pytest.raises(InputError, match="has no goal `gg`; did you mean `g`"):
        goal("status", "gg")


def test_a_key_in_a_note_never_reaches_the_database(tmp_path, monkeypatch):
    keys = "hunter2-plainly-secret", "sk-planted0123456789abcdef"
    monkeypatch.setenv("SHOP_API_KEY", keys[0])
    (tmp_path / "goal.yaml").write_text("id: g\nworks: [{id: a, command: grep Use}]")
    goal("run", "goal.yaml")
    goal("decide", "g", "d1", "retry", "--note", "Use {} or {}".format(*keys))
    status = json.loads(goal("run", "goal.yaml", "--json").stdout)
    assert status["works"][0]["output"] == "Use [redacted] or [redacted]"
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".shakeout").iterdir())
    assert b"Use [redacted]" in stored
    assert not any(key.encode() in stored for key in keys)


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("works:\n  - id: a\n    comand: x", 4, "did you mean `command`"),
        ("works:\n  - {id: a}", 3, "needs `command`, `python` or `agent`"),
        ("works:\n  - {id: a, command: x, python: f}", 3, "not both"),
        ("works:\n  - {id: a, command: x}\n  - {id: a, command: x}", 4, "two Works named `a`"),
        (
            "works:\n  - {id: build, command: x}\n  - {id: b, command: x, dependsOn: [biuld]}",
            4,
            "did you mean `build`",
        ),
        (
            "works:\n  - {id: a, command: x, dependsOn: [b]}\n  - {id: b, command: x, dependsOn: [a]}",
            3,
            "wait for each other: a → b → a",
        ),
        ("works:\n  - {id: acceptance, command: x}", 3, "kept for the runtime"),
        ("works:\n  - {id: a b, command: x}", 3, "with no spaces"),
        ("works:\n  - {id: a, python: jobs.py:biuld}", 3, "did you mean `build`"),
        ("works:\n  - {id: a, python: job.py:build}", 3, "did you mean `jobs.py`"),
        ("works:\n  - {id: a, command: curl https://me:sesame-4711@host}", 3, "looks like a key"),
        ("works:\n  - {id: a, command: x, inputs: {password: sesame-4711}}", 3, "looks like a key"),
        ("works:\n  - {id: a, agent: {model: m, tools: [x]}}", 3, "unknown tool `x`"),
        ("works: [{id: a, command: x}]\ncriteria:\n  - {name: c, sql: select 1}", 4, "go together"),
        (
            "works: [{id: a, command: x}]\nlimits: {maxConcurrentTasks: 11}",
            3,
            "less than or equal to 10",
        ),
        ("works: [{id: a, command: x}]\nlimits: {deadline: 2030-01-01}", 3, "with its zone"),
        ("works: [{id: a, command: x}]\nschemaVersion: 2", 3, "upgrade it"),
        ("planner: {model: m}", 2, "needs a `requirement`"),
        ("requirement: Something.", 1, "`works` is required"),
    ],
)
def test_a_bad_file_is_refused_with_its_line_and_leaves_nothing(tmp_path, text, line, said):
    (tmp_path / "jobs.py").write_text("def build(): pass")
    (tmp_path / "goal.yaml").write_text(f"id: g\n{text}\n")
    with pytest.raises(InputError) as refused:
        goal("run", "goal.yaml")
    assert str(refused.value).startswith(f"goal.yaml:{line}: ")
    assert said in str(refused.value)
    assert not (tmp_path / ".shakeout").exists()


def test_a_file_is_read_as_people_save_it(tmp_path):
    text = "id: 1042\r\nworks:\r\n  - id: café\r\n    command: true\r\n    approval: no\r\ncriteria:\r\nlimits:\r\n  deadline: 2999-01-01T00:00:00Z\r\n"
    (tmp_path / "goal.yaml").write_bytes(text.encode("utf-16"))
    status = json.loads(goal("run", "goal.yaml", "--json").stdout)
    assert (status["id"], status["works"][0]["id"], status["status"]) == (
        "1042",
        "café",
        "achieved",
    )


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["status"], "there is no such database"),
        (["campaigns", "--tier", "nighty"], "did you mean `nightly`"),
        (["campaigns", "--tier", "production"], "which the production tier forbids"),
    ],
)
def test_bad_usage_is_explained(words, said):
    with pytest.raises(InputError, match=said):
        goal(*words)


def test_without_the_extra_the_install_command_is_given(tmp_path):
    (tmp_path / "goal.yaml").write_text("id: g\nworks: [{id: a, command: x}]")
    program = "import sys; sys.modules.update(sqlalchemy=None, alembic=None); from shakeout.cli.main import main; main()"
    for words in (["run", "goal.yaml"], ["campaigns"]):
        ran = subprocess.run(
            [sys.executable, "-c", program, "goal", *words], capture_output=True, text=True
        )
        assert (ran.returncode, "needs the goals extra" in ran.stderr) == (2, True), ran.stderr


def drawn(tmp_path, *works, failure=None):
    desk, screen = Desk("goals.db", tmp_path), io.StringIO()
    desk.submit(*works)
    if failure:
        desk.do(None, "failed", failure)
    show_status(
        Console(file=screen, markup=False), status_of(desk.graph), ["--database", "my goals.db"]
    )
    desk.service.close()
    return screen.getvalue()


def test_run_says_why_it_is_waiting(tmp_path):
    (tmp_path / "goal.yaml").write_text("id: g\nworks: [{id: a, command: x, delayMs: 3600000}]")
    with subprocess.Popen(
        [*SHAKEOUT, "goal", "run", "goal.yaml"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        said = process.stderr.readline()
        process.terminate()
        shown, _ = process.communicate()
    assert said.startswith("Note: a sleeps until")
    assert (process.returncode, "sleeps until" in shown) == (130, True)


def test_the_graph_shows_each_dependency(tmp_path):
    shown = drawn(
        tmp_path, work("e", "b", "c", "d"), work("a"), work("b", "a"), work("c", "a"), work("d")
    )
    assert [line[2:10].rstrip() for line in shown.splitlines()[2:]] == [
        "▶      a",
        "├─○    b",
        "○ │    c",
        "│ │ ▶  d",
        "○─┴─╯  e",
    ]
    wide = drawn(
        tmp_path, *(work(f"w{n}") for n in range(20)), work("z", *(f"w{n}" for n in range(20)))
    )
    assert "  ○ z    proposed  waits for w0, w1, w2 and 17 more\n" in wide


def test_a_workers_text_stays_text(tmp_path):
    shown = drawn(tmp_path, work("a"), failure="\x1b[2J[red]gone[/red]\u202e")
    assert "\\x1b[2J[red]gone[/red]\\u202e" in shown
    assert "d1 retry --database 'my goals.db'" in shown
