"""Real runs of `go test`."""

import re
import shlex

import pytest
from flaky_suites import Suite, first_log, names, only_problem
from support import require

from shakeout.flaky.command import Command
from shakeout.flaky.explain.go_lab import words_for
from shakeout.flaky.report import Conditions

HEAD = 'package shop\nimport ("os"; "runtime"; "testing"; "time")\nvar _, _, _, _ = os.Exit, runtime.GC, time.Sleep, testing.Short\n'


@pytest.fixture
def go(tmp_path):
    require("go")
    suite = Suite(tmp_path)
    suite.write("go.mod", "module example.com/shop\ngo 1.19\n")

    def run(source, *arguments, **options):
        suite.write("shop_test.go", HEAD + source)
        env = {"GOPROXY": "off", "GOTOOLCHAIN": "local", "GOFLAGS": "-vet=off", "GOMAXPROCS": "4"}
        return suite.diagnose(*arguments, "./...", command=["go", "test"], env=env, **options)

    return run


def test_flakes_subtests_and_shuffling(go):
    source = """
        func TestStable(t *testing.T) {}
        func TestSkipped(t *testing.T) { t.Skip() }
        func TestFlaky(t *testing.T) {
            t.Run("half", func(t *testing.T) {
                if os.Getenv("SHAKEOUT_ITERATION") == "1" { t.Fatal("out of stock") }
            })
        }
    """
    report = go(source, iterations=2, shuffle=True)
    assert (names(report.flakes), report.failures) == (["TestFlaky", "TestFlaky/half"], [])
    assert report.flakes[1].logs[0].path == "logs/shop_TestFlaky_half_iter-{iter}.log"
    assert "out of stock" in first_log(report, report.flakes[1])
    seed = report.iteration_summaries[0].shuffle_seed
    assert f"-test.shuffle {seed}" in (report.folder / "iteration-0.log.jsonl").read_text()


def test_causes(go):
    source = """
        var unit, stocked, runs = "m", false, 0
        func TestStocks(t *testing.T) { stocked = true }
        func TestSwitches(t *testing.T) { unit = "ft" }
        func TestOnSale(t *testing.T) { if !stocked { t.Fail() } }
        func TestUnit(t *testing.T) { t.Run("metres", func(t *testing.T) { if unit != "m" { t.Fail() } }) }
        func TestOnce(t *testing.T) { if runs++; runs > 1 { t.Fail() } }
        func TestCores(t *testing.T) { if runtime.GOMAXPROCS(0) == 16 { t.Fail() } }
        func TestBroken(t *testing.T) { t.Fail() }
        func TestRaces(t *testing.T) {
            total, done := 0, make(chan bool)
            go func() { total++; done <- true }()
            time.Sleep(time.Millisecond)
            total++
            <-done
        }
    """
    report = go(source, explain=True)
    found = {each.test.partition("::")[2]: each for each in report.causes}
    assert {test: (each.cause, each.culprit) for test, each in found.items()} == {
        "TestOnSale": ("needs-setup", "example.com/shop::TestStocks"),
        "TestUnit": ("polluted", "example.com/shop::TestSwitches"),
        "TestOnce": ("not-idempotent", None),
        "TestCores": ("timing", None),
        "TestRaces": ("race", None),
    }
    assert "-cpu=16" in found["TestCores"].detail
    assert sorted(re.findall(r"at shop_test.go:(\d+)", found["TestRaces"].detail)) == ["15", "17"]
    assert "'-run=^(TestSwitches|TestUnit)$' example.com/shop" in found["TestUnit"].reproduce
    assert (names(report.failures), report.unexplained["flake"]) == (["TestBroken"], [])


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("-race -shuffle on -tags db ./a ./b -v", "-count=2 -run=^(T)$ p -tags db -v"),
        ("-C sub -run T/x -short . -update -args -run y", "-C sub -count=2 -run=^(T)$/x p -short -update -args -run y"),
    ],
)  # fmt: skip
def test_an_experiment_keeps_the_users_other_flags(given, used):
    command = Command.parse(["go", "test", *shlex.split(given)], writes_junit=False)
    assert words_for(command, Conditions(order=("p::T", "p::T")))[2:] == used.split()


def test_a_timeout_is_charged_to_the_test_still_running(go):
    source = (
        "func TestQuick(t *testing.T) {}\nfunc TestHangs(t *testing.T) { time.Sleep(time.Hour) }"
    )
    report = go(source, "--timeout", "3s")
    assert (names(report.timeouts), report.failures) == (["TestHangs"], [])
    assert "test timed out" in first_log(report, report.timeouts[0])


def test_a_race(go):
    source = """
        func TestRaces(t *testing.T) {
            total, done := 0, make(chan bool)
            go func() { total++; done <- true }()
            time.Sleep(50 * time.Millisecond)
            total++
            <-done
        }
    """
    report = go(source, "--race")
    (iteration,) = report.iteration_summaries
    assert (names(report.races), report.failures, report.run.race) == (["TestRaces"], [], True)
    assert (iteration.result, iteration.racing_tests) == ("race", ["TestRaces"])
    assert "DATA RACE" in first_log(report, report.races[0])


@pytest.mark.parametrize(
    ("source", "kind", "said"),
    [
        ("func TestIt(t *testing.T) { nothing() }", "build", "undefined: nothing"),
        ("func TestIt(t *testing.T) { os.Exit(3) }", "crash", "shop::TestIt"),
        ("", "no-tests", "no tests ran"),
    ],
)
def test_trouble_is_named(go, source, kind, said):
    report = go(source, iterations=3 if kind == "build" else 1)
    assert (only_problem(report)[0], report.iterations) == (kind, 1)
    assert said in only_problem(report)[1]
