"""The real command on real pytest and Go projects, and the commands that the docs show."""

import asyncio
import json
import re
import shlex
import signal
import subprocess
import sys
import threading

import pytest
import typer
from flaky_suites import tree
from investigate.cast import TEST, answers, edit, evaluation, proposal, verdict
from support import ROOT, SHAKEOUT, environment, require, shakeout

from shakeout.base.errors import InputError
from shakeout.cli.main import app
from shakeout.flaky.investigate.models import Models, choose_models
from shakeout.flaky.investigate.patches.patch import Change, Patch
from shakeout.flaky.investigate.runs import Runner
from shakeout.flaky.options import Options

PAGE = (ROOT / "docs/investigate.md").read_text()
EXAMPLE = re.findall(r"```python\n(.*?)```", PAGE, re.S)[0]
[SHOWN_DIFF] = re.findall(r"```diff\n(.*?)```", PAGE, re.S)
[COMMAND] = (shlex.split(each)[1:] for each in re.findall(r"```sh\n(.*?)```", PAGE, re.S))
SHOP = ["investigate", TEST, "--iterations", "2", "--junit-xml", "junit.xml"]
RUNNER = ["--", "sh", "run.sh", "{iter}"]
LEAKY_CONFTEST = (
    "import os\ndef pytest_runtest_call(): print('the key is', os.environ['OPENAI_API_KEY'])"
)


@pytest.fixture
def prices(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # ours would take most of the time
    (tmp_path / "test_prices.py").write_text(EXAMPLE)
    return tmp_path


def runner_for(shop, test, command):
    caseload = shop.caseload(test, command=command, models=None, diagnose=Options())
    return Runner(caseload._setting, caseload.results[0])


def test_the_base_install_gives_the_verdict_asks_its_questions_and_says_how_to_add_a_model(
    shop, github, tmp_path
):
    (tmp_path / "pydantic_ai.py").write_text("raise ImportError")
    env = {"PYTHONPATH": str(tmp_path)}
    command = [
        *SHAKEOUT,
        *SHOP,
        "--interactive",
        "--ci",
        f"{github.url}/acme/shop/actions/runs/404",
        *RUNNER,
    ]
    ran = subprocess.run(
        command,
        cwd=shop.root,
        env=environment(**env),
        input="c\n",
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "continue: go on without it" in ran.stderr
    assert ran.returncode == 1
    assert all(words in ran.stdout for words in ("failed in 1 of 2 iterations", "SHAKEOUT_MODEL"))
    ran = shakeout(*SHOP, "--model", "openai:any", *RUNNER, cwd=shop.root, env=env)
    assert (ran.code, "needs the models extra" in ran.stderr) == (2, True)


def test_the_docs_example_is_repaired_without_asking_the_model(prices, cast):
    # The key is the model's own, and a failing test's report shows it.
    key = "planted-value-4417-of-a-key"
    (prices / "conftest.py").write_text(LEAKY_CONFTEST)
    env = {"SHAKEOUT_MODEL": "openai:any", "OPENAI_API_KEY": key}
    ran = shakeout(*COMMAND, "--json", "--apply", cwd=prices, env=env)
    (prices / "conftest.py").unlink()
    written = "".join(path.read_text() for path in prices.rglob("*") if path.is_file())
    assert "the key is [redacted]" in written
    assert key not in written + ran.stdout + ran.stderr
    [result] = ran.json["results"]
    assert (ran.code, result["status"], result["classification"]) == (0, "verified", "TEST")
    assert (result["fix"]["author"], cast.order) == ("shakeout", [])
    assert [
        (each["purpose"], each["under_conditions"], each["failures"], each["iterations"])
        for each in result["measurements"]
    ] == [
        ("measuring", False, 0, 5),
        ("reproducing", True, 10, 10),
        ("verifying", True, 0, 30),
        ("verifying", False, 0, 30),
        ("running the suite", False, 0, 1),
        ("searching again", False, 0, 1),
    ]
    assert json.loads((prices / result["folder"] / "result.json").read_text()) == result
    assert sorted(path.name for path in prices.iterdir()) == ["shakeout-out", "test_prices.py"]
    assert SHOWN_DIFF in (prices / result["fix"]["diff"]).read_text()
    subprocess.run(["git", "apply", "--reverse", result["fix"]["diff"]], cwd=prices, check=True)
    assert (prices / "test_prices.py").read_text() == EXAMPLE
    assert result["cause"]["culprit"] == "test_prices.py::test_sale"
    again = subprocess.run(
        result["cause"]["reproduce"], shell=True, cwd=prices, env=environment(), capture_output=True
    )
    assert (again.returncode, b"1 failed" in again.stdout) == (1, True)


def test_the_patched_copy_is_what_runs_though_the_original_is_on_the_path(shop, monkeypatch):
    (shop.root / "src").mkdir()
    (shop.root / "src/tax.py").write_text("RATE = 2\n")
    (shop.root / "test_tax.py").write_text(
        "import tax\ndef test_rate():\n    assert tax.RATE == 3\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(shop.root / "src"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = (sys.executable, "-m", "pytest")
    patch = Patch((Change("src/tax.py", "RATE = 2\n", "RATE = 3\n"),))
    runner = runner_for(shop, "test_tax.py::test_rate", command)
    assert asyncio.run(runner.run("trying", command, 1, patch=patch)).report.status == "passed"
    assert (shop.root / "src/tax.py").read_text() == "RATE = 2\n"


def test_from_a_subfolder_the_test_is_found_and_nothing_of_the_users_is_written(shop, monkeypatch):
    for name in ("__pycache__", "data", "tests/unit"):
        (shop.root / name).mkdir(parents=True)
    (shop.root / "pytest.ini").write_text("[pytest]\npythonpath = .\n")
    (shop.root / "tax.py").write_text("")
    source = "import tax\ndef test_it():\n    open('../data/left', 'w')\n"
    (shop.root / "tests/unit/test_tax.py").write_text(source)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    project, before = shop.root, tree(shop.root)
    shop.root, shop.out = project / "tests", project.parent / "out"
    command = (sys.executable, "-m", "pytest")
    patch = Patch((Change("unit/test_tax.py", source, f"{source}\n"),))
    runner = runner_for(shop, "unit/test_tax.py::test_it", command)
    run = asyncio.run(runner.run("trying", command, 1, patch=patch))
    assert [(each.name, each.successes) for each in run.entries] == [
        ("tests/unit/test_tax.py::test_it", 1)
    ]
    assert tree(project) == before


def test_a_command_that_leaves_the_test_out_is_no_error_of_the_users(prices, shop):
    shop.root = prices
    command = (sys.executable, "-m", "pytest", "test_prices.py", "-k", "sale")
    runner = runner_for(shop, "test_prices.py::test_full_price", command)
    assert asyncio.run(runner.explain("searching the suite", command)).lacks_the_test


@pytest.mark.soak
def test_a_fix_for_one_of_two_polluters_is_not_verified_and_our_own_stands(prices, shop, cast):
    (shop.root / "test_a.py").write_text(
        "SEEN = []\ndef test_victim():\n    assert not SEEN\n"
        "def test_one():\n    SEEN.append(1)\ndef test_two():\n    SEEN.append(2)\n"
    )

    def tidy_the_culprit(request):
        old = f"append({1 if 'Culprit: test_a.py::test_one' in str(request.body) else 2})"
        return edit(f"{old}\n    SEEN.clear()", old, "test_a.py")

    useless = edit("SEEN = []  # shared", "SEEN = []", "test_a.py")
    third_party = answers({"hypothesis": "theirs", "change": "none", "third_party_cause": "a bug"})
    cast.script(Arbiter=[verdict("PROCEED")], Fixer=[tidy_the_culprit, useless, third_party])
    result = shop.investigate("test_a.py::test_victim", command=(), diagnose=Options(iterations=2))
    ours, partial, no_better = result.attempts
    assert "after the 2 tests that change it" in ours.experiment
    assert partial.result.startswith("with the patch, it is still flaky: polluted")
    assert "failed in 1 of 1 iteration under the cause's conditions" in no_better.result
    assert (result.status, result.fix.author) == ("verified", "shakeout")
    assert "+def restore_seen" in str(cast.messages("Proposer")[0])


@pytest.mark.soak
def test_a_culprit_in_another_file_is_found_and_a_fix_that_breaks_a_third_fails(prices, shop, cast):
    for name, text in {
        "rates.py": "RATES = {'EUR': 1}\nSALE = 0.5\n",
        "test_a.py": "import rates\ndef test_price():\n    assert rates.RATES['EUR'] == 1\n",
        "test_b.py": "import rates\ndef test_sale():\n    rates.RATES['EUR'] = rates.SALE\n",
        "test_c.py": "import rates\ndef test_half():\n    assert rates.SALE == 0.5\n",
    }.items():
        (shop.root / name).write_text(text)
    tidy = edit("SALE\n    rates.RATES['EUR'] = 1\n", "SALE\n", "test_b.py")
    cast.script(Arbiter=[verdict("PROCEED")], Fixer=[edit("1", "0.5", "rates.py"), tidy])
    result = shop.investigate("test_a.py::test_price", command=(), diagnose=Options(iterations=2))
    assert result.fix.author == "model"
    assert (result.cause.culprit, result.status) == ("test_b.py::test_sale", "verified")
    assert (
        result.attempts[1].result
        == "the patch breaks test_c.py::test_half, which failed in 5 of 5 runs"
    )


@pytest.mark.soak
def test_a_go_race_shows_in_the_broader_run_and_is_verified_under_the_race_detector(shop, cast):
    require("go")
    (shop.root / "go.mod").write_text("module shop\n\ngo 1.19\n")
    (shop.root / "total_test.go").write_text(
        'package shop\n\nimport "testing"\n\nfunc TestTotal(t *testing.T) {\n\tn, done := 0, make(chan bool, 1)\n'
        "\tgo func() { n = 3; done <- true }()\n\tn = 3\n\t<-done\n\tif n != 3 {\n\t\tt.Fatal(n)\n\t}\n}\n"
    )
    cast.script(
        Arbiter=[
            verdict("GIVE_UP", recommended_next_step="3 iterations with -race and -trace"),
            verdict("PROCEED"),
        ],
        Fixer=[edit("\t<-done\n\tn = 3\n", "\tn = 3\n\t<-done\n", "total_test.go")],
    )
    result = shop.investigate(command=("go", "test", "."), diagnose=Options(iterations=1))
    assert (result.status, result.measurements[0].failures) == ("verified", 0)
    assert "DATA RACE" in str(cast.messages("Proposer")[1])
    assert all("-race" in each.command for each in result.fix.after)
    assert list((shop.root / result.folder).glob("trace-*.out"))


def test_ctrl_c_releases_every_ticket_and_saves_what_there_is(shop, cast, jira, github):
    both_are_waiting, interrupted = threading.Barrier(3, timeout=300), threading.Event()

    def hang(_):
        both_are_waiting.wait()
        interrupted.wait(300)
        return evaluation()

    cast.script(Proposer=[proposal("\x1b[2Jrandom")], Challenger=[hang])
    tickets = ["TestTax", "--ticket", "SHOP-7", "--ticket", "acme/shop#7"]
    command = [*SHAKEOUT, *SHOP, *tickets, "--json", "--autonomous", *RUNNER]
    env = environment(SHAKEOUT_MODEL="openai:any")
    with subprocess.Popen(
        command, cwd=shop.root, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        both_are_waiting.wait()
        claimed = jira.status, github.assignees
        run.send_signal(signal.SIGINT)
        printed, shown = run.communicate()
    interrupted.set()
    assert (claimed, run.returncode) == (("In Progress", ["Flake-Bot"]), 130)
    assert (jira.assignee, jira.status, github.assignees) == (None, "Open", [])
    assert "ABANDONED (interrupted)" in github.comments[0]
    assert [len(each["debates"][0]["rounds"]) for each in json.loads(printed)["results"]] == [1, 1]
    assert b"\x1b" not in shown


@pytest.mark.parametrize(
    ("tests", "more", "words"),
    [
        (["test_sale"], {"command": ()}, "as in test_prices.py::test_sale"),
        (["test_price.py::test_sale"], {"command": ()}, "did you mean `test_prices.py`"),
        (["A", "B"], {"tickets": ("local",)}, "1 ticket for 2 tests"),
        (["A", "A"], {}, "A is given twice"),
        (["A"], {"logs": (ROOT / "missing.log",)}, "there is no such log"),
        (["A"], {"models": Models(*["opnai:x"] * 4)}, "did you mean `openai`"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(shop, tests, more, words):
    (shop.root / "test_prices.py").write_text(EXAMPLE)
    with pytest.raises(InputError, match=re.escape(words)):
        shop.caseload(*tests, **more | ({"diagnose": Options()} if "command" in more else {}))
    assert not shop.out.exists()


def test_each_role_falls_back_to_the_standard_model(monkeypatch):
    assert choose_models(None, None, None, None) is None
    assert choose_models(None, "p:p", "c:c", None) == Models("p:p", "p:p", "c:c", "p:p")
    with pytest.raises(InputError, match="the Proposer needs a model"):
        choose_models(None, None, "c:c", None)
    monkeypatch.setenv("SHAKEOUT_MODEL", "e:e")
    assert choose_models(None, None, None, "a:a") == Models("e:e", "e:e", "e:e", "a:a")


def test_the_docs_name_every_flag():
    flags = [
        flag
        for each in typer.main.get_command(app).commands["investigate"].params
        for flag in each.opts
    ]
    assert [flag for flag in flags if flag.startswith("--") and f"`{flag}`" not in PAGE] == []
