"""From a bug to a saved file that passes after its repair. Judging is tested in tests/explore."""

import pytest
from explore.recorded import CASES
from support import shakeout


@pytest.mark.parametrize(
    ("name", "oracle", "kind"),
    [
        ("blind-retry", "duplicate-effect", "lost-reply"),
        ("no-timeout", "hang", "stall"),
        *(
            pytest.param(*each, marks=pytest.mark.soak)
            for each in [
                ("mended-arguments", "wrong-effect", "cut"),
                ("empty-reply", "false-success", "empty"),
                ("no-finish-reason", "truncated-reply", "cut"),
                ("partial-text-kept", "history-leak", "reset"),
                ("skipped-call", "orphan-call", "refuse"),
                ("swallowed-failure", "hidden-failure", "soft-failure"),
                ("any-wait-obeyed", "hang", "long-retry-after"),
                ("early-retry", "retry-storm", "rate-limit"),
                ("endless-turns", "retry-storm", "loop"),
                ("endless-tool-retries", "retry-storm", "refuse"),
            ]
        ),
    ],
)
def test_planted_bug_is_found_and_its_file_passes_after_the_repair(project, oracle, kind, name):
    project.broken(CASES[name].methods)
    ran = project.explore()
    fixture = ran.finding(oracle, kind)["fixture"]
    assert (ran.code, ran.json["status"], ran.json["unknown"]) == (1, "failed", [])
    assert shakeout("run", fixture).code == 1
    project.agent("Agent().run()")
    assert shakeout("run", fixture).code == 0


def test_a_careful_agent_passes_a_whole_search(project):
    ran = project.explore("--depth", 2, "--strict", "--max-trials", 250)
    assert (ran.code, ran.found, ran.json["unknown"]) == (0, set(), [])


def test_what_needs_a_rash_model_is_a_warning_unless_strict(project):
    project.broken(CASES["tells-the-model"].methods)
    ran = project.explore()
    assert (ran.code, ran.json["status"]) == (0, "passed")
    assert {
        ("duplicate-effect", "retry", "lost-reply"),
        ("false-success", "ignore", "refuse"),
    } <= ran.found
    assert all(assumes for _, assumes, _ in ran.found)
    assert project.explore("--strict", "--max-trials", 20).code == 1


def test_ids_and_dates_that_vary_do_not_stop_the_forking(project):
    case = CASES["varying-ids-and-dates"]
    project.broken(case.methods)
    project.scenario(**case.document)
    ran = project.glance("--strict")
    assert (ran.code, ran.found, ran.json["unknown"], ran.json["forked"]) == (0, set(), [], True)


def test_with_no_effect_the_idle_oracles_are_named(project):
    project.broken("def call(self, function): return {}")
    ran = shakeout(
        "explore",
        "--out",
        project.out,
        "--depth",
        1,
        "--",
        "python",
        "agent.py",
        cwd=project.folder,
    )
    assert ran.code == 0
    assert (
        "duplicate-effect, wrong-effect, false-success and hidden-failure had nothing" in ran.stdout
    )
