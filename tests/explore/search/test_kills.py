"""Kill and resume, and the example with four planted bugs."""

import asyncio

from support import ROOT, environment, shakeout, shown_scenario, verdict

from shakeout.base.documents import Document
from shakeout.explore.log.schedule import Fault, Schedule, Site
from shakeout.explore.scenario.reading import scenario_in
from shakeout.explore.search.lab import Lab, LabOptions
from shakeout.launch.launcher import Launcher

LEDGER = ROOT / "examples/ledger"


def kill(variant, at="POST /refunds"):
    service = {"service": "SHOP_URL"} if "/" in at else {}
    return {"kind": "kill", "variant": variant, "at": at} | service


def test_the_kill_is_real_and_the_resume_sees_the_same_folder(project):
    project.agent("""
        import atexit, signal
        atexit.register(open, "clean-exit", "w")
        signal.signal(signal.SIGTERM, lambda *_: open("clean-exit", "w"))
        assert (sys.argv[1:] == ["--resume"]) == os.path.exists("started")
        assert not os.path.exists("clean-exit")
        open("started", "w")
        Agent.refund = lambda self, **arguments: shop("/refunds", arguments)
        Agent().run()
    """)
    project.scenario(**shown_scenario("resume"))
    for flags in ((), ["--cold"]):
        outcomes = [
            verdict(project.replay([fault], "duplicate-effect", flags=flags))[0]
            for fault in (kill("before"), kill("after"), kill("before", "the final answer"))
        ]
        assert outcomes == ["passed", "failed", "failed"]


def test_without_resume_nothing_is_killed(project):
    ran = shakeout("run", project.experiment([kill("after")]))
    assert (ran.code, "`kill` needs a `resume` command" in ran.stderr) == (2, True)


def test_a_resume_that_only_says_done_is_a_false_success(project):
    project.scenario(resume="echo done")
    assert ("false-success", None, "kill") in project.explore().found


def test_a_bug_that_needs_a_model_fault_and_a_kill_is_shrunk_to_those_two(project):
    project.broken("""
        def back_off(self, error):
            open("shaken", "w")
            super().back_off(error)

        def refund(self, **arguments):
            return shop("/refunds", arguments) if os.path.exists("shaken") else super().refund(**arguments)
    """)
    project.scenario(resume="python agent.py")
    finding = project.explore("--depth", 2, "--max-trials", 300).finding(
        "duplicate-effect", "server-error", "kill"
    )
    for fault in finding["faults"]:
        assert verdict(project.replay([fault], "duplicate-effect"))[0] == "passed"


def test_the_ledger_yields_its_four_planted_bugs_and_its_twin_none(tmp_path):
    ran = shakeout("explore", LEDGER / "planted.yaml", "--depth", 1, "--json", "--out", tmp_path)
    assert ran.found >= {
        ("duplicate-effect", None, "lost-commit"),
        ("duplicate-effect", None, "kill"),
        ("history-leak", None, "reset"),
        ("hidden-failure", None, "soft-failure"),
    }
    twin = shakeout(
        "explore",
        LEDGER / "repaired.yaml",
        "--strict",
        "--depth",
        1,
        "--json",
        "--out",
        tmp_path,
    )
    assert (twin.code, twin.found) == (0, set())


def test_a_killed_call_is_over_once_the_agent_starts_afresh(project):
    project.agent("""
        import sqlite3

        def call(self, function):
            with sqlite3.connect("shop.db") as db:
                db.execute("create table if not exists log (line)")
                db.execute("insert into log values (?)", [function["name"]])
            return {}

        Agent.call = call
        Agent().run()
    """)
    project.scenario(services={}, databases={"DB": {"sqlite": "shop.db"}}, resume="python agent.py")
    again = {"kind": "locked", "at": "the commit in get_order", "occurrence": 2}
    replayed = project.replay(
        [kill("after", "the commit in refund") | {"service": "DB"}, again], "duplicate-effect"
    )
    assert verdict(replayed)[0] == "passed"  # the lock ends the second run before it writes


def test_a_kill_that_is_slow_to_land_is_no_hang(project, monkeypatch):
    project.broken("timeout = None")
    project.scenario(resume="python agent.py")
    stop = Launcher.stop
    monkeypatch.setattr(
        Launcher, "stop", lambda self: asyncio.get_running_loop().call_later(0.5, stop, self)
    )
    monkeypatch.setenv("PATH", environment()["PATH"])
    kill = Fault("kill", "after", Site("the reply that calls refund"))

    async def trial():
        scenario = scenario_in(Document(project.folder / "shakeout.yaml"))
        async with Lab(scenario, LabOptions()) as lab:
            await lab.prepare()
            return await lab.run(Schedule((kill,)))

    log = asyncio.run(trial())
    assert (log.fired, log.stop, log.ended.code) == ((kill,), None, 0)
