"""Shrinking, confirming, bounds, determinism, and replaying saved findings."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from support import ROOT, SCRIPT, SHAKEOUT, environment, shakeout, verdict

# Only once the model has failed does this agent drop its idempotency key.
TWO_FAULT_BUG = """
    shaken = False

    def back_off(self, error):
        self.shaken = True
        super().back_off(error)

    def refund(self, **arguments):
        try:
            return super().refund(**arguments)
        except OSError:
            return shop("/refunds", arguments) if self.shaken else super().refund(**arguments)
"""
SLOPPY = """
    timeout = None

    def is_good(self, *_):
        return True

    def refund(self, **arguments):
        try:
            return shop("/refunds", arguments)
        except OSError:
            return shop("/refunds", arguments)
"""
LOST_REFUND = [{"kind": "lost-reply", "at": "POST /refunds"}]


def steady(ran):
    return {key: value for key, value in ran.json.items() if key not in ("durationMs", "forked")}


@pytest.mark.soak  # test_kills.py has a quicker case
def test_a_bug_that_needs_two_faults_is_shrunk_to_exactly_those(project):
    project.broken(TWO_FAULT_BUG)
    assert project.explore().found == set()
    ran = project.explore("--depth", 3, "--max-trials", 400)
    finding = ran.finding("duplicate-effect", "server-error", "lost-reply")
    assert all(len(each["faults"]) == 2 for each in ran.json["findings"])
    for fault in finding["faults"]:
        assert verdict(project.replay([fault], "duplicate-effect"))[0] == "passed"


def test_a_fault_that_adds_nothing_is_shrunk_away(project):
    project.broken(SLOPPY)
    ran = project.explore("--depth", 2, "--max-trials", 260)
    duplicates = {each for each in ran.found if each[0] == "duplicate-effect"}
    assert duplicates == {("duplicate-effect", None, kind) for kind in ("lost-reply", "silent")}


def test_a_saved_finding_fails_20_of_20_replays_wherever_the_folder_moves(project, tmp_path):
    project.broken(SLOPPY)
    project.out = project.folder / "out"
    ran = project.explore("--max-trials", 15)
    fixture = Path(ran.finding("duplicate-effect", "lost-reply")["fixture"])
    saved = yaml.safe_load(fixture.read_text())
    assert saved["faults"][0]["at"] == "POST /refunds"
    assert saved["discoveredFrom"]
    shutil.rmtree(project.out)
    fixture.parent.mkdir(parents=True)
    for n in range(20):
        fixture.with_name(f"{n}.yaml").write_text(
            yaml.safe_dump(saved | {"id": f"n{n}", "seed": str(n)})
        )
    moved = project.folder.rename(tmp_path / "moved")
    ran = shakeout("run", moved / "out", "--json")
    assert [each["status"] for each in ran.json["results"]] == ["failed"] * 20


def test_one_seed_gives_one_result_on_any_number_of_jobs(project):
    project.broken(SLOPPY)
    results = [
        steady(project.explore("--depth", 2, "--max-trials", 220, "--seed", 7, "--jobs", n))
        for n in (1, 5)
    ]
    assert results[0] == results[1]
    assert results[0]["findings"]
    assert results[0]["untried"]["singles"] == {}  # so pairs were tried too


def test_fresh_processes_find_what_forks_find(project):
    project.broken(SLOPPY)
    forked, cold = project.explore(), project.explore("--cold")
    assert (forked.json["forked"], cold.json["forked"]) == (True, False)
    assert forked.json["findings"] == cold.json["findings"] != []


def test_a_failure_that_does_not_replay_is_unstable_and_not_saved(project):
    project.broken("""
        def refund(self, **arguments):
            try:
                return super().refund(**arguments)
            except ConnectionError:
                with open(os.environ["TALLY"], "a") as tally:
                    tally.write("x")
                if os.path.getsize(os.environ["TALLY"]) % 2:
                    return shop("/refunds", arguments)
                raise
    """)
    project.scenario(env={"TALLY": str(project.folder.parent / "tally")})
    ran = project.explore("--jobs", 1)
    assert (ran.code, ran.json["status"], ran.found) == (3, "inconclusive", set())
    assert [(each["replays"], each["fixture"]) for each in ran.json["unstable"]] == [
        ({"failed": 2, "of": 4}, None)
    ]


def test_max_trials_counts_every_run_and_the_rest_is_listed(project):
    tally = project.folder.parent / "tally"
    project.agent(f"open({str(tally)!r}, 'a').write('x')\nAgent().run()")
    project.scenario(script=SCRIPT[1:])  # no tool fails without ending it, so no trial adds more
    ran = project.explore("--max-trials", 30)
    assert 25 < ran.json["trials"] == len(tally.read_text()) <= 30
    assert (ran.code, ran.json["stoppedBy"]) == (3, "max-trials")
    left = sum(ran.json["untried"]["singles"].values()) + ran.json["untried"]["combinations"]
    assert ran.json["trials"] + left == project.explore().json["trials"]
    assert project.explore("--max-trials", 5, "--partial").code == 0


def test_a_search_that_is_killed_has_saved_what_it_confirmed(project):
    project.broken(SLOPPY)
    command = [*SHAKEOUT, "explore", "--out", project.out]
    temp = {"TMPDIR": str(project.folder.parent)}
    with subprocess.Popen(
        command, cwd=project.folder, env=environment(**temp), stderr=subprocess.PIPE, text=True
    ) as search:
        next(line for line in search.stderr if line.startswith("Found: "))
        search.kill()
    result = json.loads((project.out / "result.json").read_text())
    assert (result["status"], result["stoppedBy"]) == ("failed", "interrupt")
    assert Path(result["findings"][0]["log"]).exists()
    assert shakeout("run", result["findings"][0]["fixture"]).code == 1


def test_two_routes_are_two_findings_and_mending_one_leaves_the_other_failing(project):
    source = """
        def refund(self, **arguments):
            for route, key in (("/refunds", {}), ("/credits", {CREDITS})):
                try:
                    shop(route, arguments, **key)
                except ConnectionError:
                    shop(route, arguments, **key)
            return {}
    """
    project.broken(source.replace("CREDITS", ""))
    project.scenario(services={"SHOP_URL": {"routes": {"POST /*": {}}}}, script=SCRIPT[1:])
    findings = project.explore("--max-trials", 25).json["findings"]
    assert sorted((each["effect"], each["origin"][2]["function"]) for each in findings) == [
        ("POST /credits", "refund"),
        ("POST /refunds", "refund"),
    ]
    project.broken(source.replace("CREDITS", "'Idempotency_Key': 'k'"))
    results = shakeout("run", project.out / "chaos", "--json").json["results"]
    assert {("refunds" in each["experimentId"], each["status"]) for each in results} == {
        (True, "failed"),
        (False, "passed"),
    }


def test_time_ends_the_search(project):
    ran = project.explore("--time", "0.001s")
    assert (ran.json["stoppedBy"], ran.json["seed"]) == ("time", "0")
    assert "--time ran out" in ran.problem
    assert json.loads((project.out / "result.json").read_text()) == ran.json


@pytest.mark.parametrize(
    ("faults", "words"),
    [
        (
            [{"kind": "cut", "at": "the reply that calls refnud"}],
            "did you mean `the reply that calls refund`",
        ),
        ([{"kind": "bad-arguments", "at": "the final answer"}], "does not suit"),
        (
            [{"kind": "refuse", "at": "POST /refunds", "occurrence": 2}],
            "did not get there that often",
        ),
        ([*LOST_REFUND, {"kind": "refuse", "at": "POST /nowhere"}], "no such call"),
        (
            [{"kind": "refuse", "at": "POST /refunds", "service": "tool"}],
            "needs `service: SHOP_URL`",
        ),
    ],
)
def test_a_fault_that_never_fires_is_never_a_pass(project, faults, words):
    result = project.replay(faults)
    assert (result["status"], result["oracleResults"]) == ("failed", [])
    assert result["error"]["name"] == "ChaosInjectionNotActivatedError"
    assert words in result["error"]["message"]


def test_a_repair_that_stops_before_the_second_fault_passes_and_says_so(project):
    result = project.replay(
        [*LOST_REFUND, {"kind": "refuse", "at": "POST /refunds", "occurrence": 2}]
    )
    assert verdict(result) == (
        "passed",
        "no harm under the fault; the agent no longer gets as far as POST /refunds (2nd time)",
    )


def test_replaying_against_a_broken_agent_is_inconclusive(project):
    project.agent("raise SystemExit('out of order')")
    ran = shakeout("run", project.experiment(LOST_REFUND))
    assert (ran.code, "out of order" in ran.stdout) == (3, True)


def test_a_finding_without_a_scenario_file_replays_too(project):
    project.broken("timeout = None\ndef call(self, function): return {}")
    ran = shakeout(
        "explore", "--json", "--depth", 1, "--", "python", "agent.py", cwd=project.folder
    )
    fixture = project.folder / ran.finding("hang", "stall")["fixture"]
    assert shakeout("run", fixture, cwd="/").code == 1


def test_neither_an_edited_finding_nor_another_scenarios_is_overwritten(project):
    project.broken("timeout = None")

    def fixture(*scenario):
        return project.explore(*scenario, "--max-trials", 25).finding("hang", "stall")["fixture"]

    first = fixture()
    edited = Path(first).read_text() + "# Ticket 12\n"
    Path(first).write_text(edited)
    other = shutil.copy(project.folder / "shakeout.yaml", project.folder / "other.yaml")
    assert fixture(other) != first
    assert fixture() == first
    assert Path(first).read_text() == edited
    assert shakeout("validate", project.out).code == 0


def test_a_scenario_and_a_finding_of_version_1_still_replay(project):
    shutil.copytree(ROOT / "tests/samples/explore", project.folder, dirs_exist_ok=True)
    project.agent((ROOT / "src/shakeout/demo/hasty.py").read_text())
    (result,) = shakeout("run", project.folder / "saved", "--json").json["results"]
    assert verdict(result) == ("failed", "POST /refunds took effect twice; in the clean run, once")
