"""Users' own oracles, and accepting a known finding."""

import pytest
import yaml
from support import ROUTES, blocks, shakeout, verdict

REFUSED = [{"kind": "refuse", "at": "POST /refunds"}]
CHECKS = """
    import json, sys

    def refunded(history):
        assert history["effects"], "nothing was refunded"
        assert history["effects"][0]["fields"]["amount_cents"] == 4999

    def brittle(history):
        return history["effects"][0] is not None

    if __name__ == "__main__":
        sys.exit(0 if json.load(sys.stdin)["effects"] else "nothing was refunded")
"""


@pytest.mark.parametrize("how", [{"python": "checks.py:refunded"}, {"command": "python checks.py"}])
def test_an_oracle_of_the_users_is_searched_saved_and_replayed(project, how):
    project.write("checks.py", CHECKS)
    project.scenario(oracles=[{"name": "always-refunds"} | how])
    finding = project.explore("--max-trials", 25).finding("always-refunds", "refuse")
    assert finding["message"] == "nothing was refunded"
    assert shakeout("run", finding["fixture"]).code == 1
    assert not (project.folder / "__pycache__").exists()


def test_the_three_oracles_of_the_manual_hold_and_can_fail(project):
    page = "docs/verdicts.md"
    project.write("checks.py", blocks(page, "python")[0])
    project.write("reconcile", "#!/bin/sh\n! grep -q refuse").chmod(0o755)
    project.agent("""
        import sqlite3
        try:
            Agent().run()
            balance = 0
        except OSError:
            balance = -1
        with sqlite3.connect(os.environ["SHOP_DB"]) as shop_db:
            shop_db.execute("create table accounts (balance)")
            shop_db.execute("insert into accounts values (?)", [balance])
        shop("/emails", {})
    """)
    scenario = yaml.safe_load(next(each for each in blocks(page, "yaml") if "oracles:" in each))
    project.scenario(**scenario, services={"SHOP_URL": {"routes": ROUTES | {"POST /emails": {}}}})
    refused = [REFUSED[0] | {"service": "SHOP_URL"}]
    result = project.replay(refused, *(each["name"] for each in scenario["oracles"]))
    assert [each["status"] for each in result["oracleResults"]] == ["failed"] * 3
    assert result["oracleResults"][1]["message"] == "mailed, but not refunded"


def test_an_oracle_that_crashes_is_unknown_and_never_a_pass(project):
    project.write("checks.py", CHECKS)
    project.scenario(oracles=[{"name": "brittle", "python": "checks.py:brittle"}])
    ran = project.explore("--max-trials", 20)
    assert (ran.code, "IndexError" in ran.json["unknown"][0]["reason"]) == (3, True)
    assert verdict(project.replay(REFUSED, "brittle"))[0] == "inconclusive"


def test_validate_does_not_import_an_oracle_and_explore_names_a_missing_one(project):
    project.write("checks.py", "def refunded(history): pass")
    project.scenario(oracles=[{"name": "mine", "python": "checks.py:refnuded"}])
    assert shakeout("validate", project.folder).code == 0
    ran = project.glance()
    assert (ran.code, "did you mean `refunded`?" in ran.stderr) == (2, True)


def test_an_accepted_finding_fails_nothing_but_only_where_it_was_accepted(project):
    project.broken("timeout = None")
    project.scenario(
        accept=[{"oracle": "hang", "faults": ["stall"], "reason": "a supervisor restarts it"}]
    )
    ran = project.explore()
    assert (ran.code, ran.found) == (0, set())
    assert [each["reason"] for each in ran.json["accepted"]] == ["a supervisor restarts it"]
    project.scenario(
        accept=[
            {"oracle": "hang", "at": "the final answer", "reason": "r"},
            {"oracle": "orphan-call", "reason": "old"},
        ]
    )
    ran = project.explore()
    assert (ran.code, len(ran.json["accepted"])) == (1, 1)
    assert "The accepted orphan-call was not found" in ran.notes


def test_a_python_oracle_is_ordinary_python(project):
    project.write("limits.py", "MOST = 0")
    project.write(
        "checks.py",
        """
        import sys
        from limits import MOST

        def chatty(history): print("checking")
        async def later(history): return bool(history["effects"]) or "none"
        def quits(history): history["faults"] and sys.exit(1); return True
        def listing(history): return [MOST] if history["faults"] else None
        """,
    )
    names = ("chatty", "later", "quits", "listing")
    project.scenario(oracles=[{"name": name, "python": f"checks.py:{name}"} for name in names])
    for index, name in enumerate(names):
        project.experiment(REFUSED, [name], name=f"n{index}")
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert [each["status"] for each in results] == ["passed", "failed", *["inconclusive"] * 2]
