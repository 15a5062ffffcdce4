"""Iterations of pytest: what is counted, what is written, and what can go wrong."""

import csv
import json
import signal
import subprocess
import sys

import psycopg
import pytest
from dask_cluster import Cluster, outcome
from flaky_suites import BARE, PYTEST, Suite, first_log, names, only_problem, saved
from support import SHAKEOUT, environment, shakeout, wait_until

from shakeout.base.errors import InputError
from shakeout.flaky.command import Command
from shakeout.flaky.statistics import wilson


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def test_every_list_file_and_figure(suite):
    suite.tests("""
        import pytest, time
        def test_stable(): pass
        def test_flaky():
            print("said in", ITERATION)
            assert ITERATION not in (0, 3, 4, 5)
        def test_broken(): assert False
        def test_skipped(): pytest.skip()
        def test_slow(): time.sleep(0.3 * (ITERATION == 1))
        @pytest.fixture
        def leaky():
            yield
            assert ITERATION != 2
        def test_teardown(leaky): pass
    """)
    report = suite.diagnose(
        iterations=20,
        slow_threshold=0.2,
        parallel_iterations=2,
        name="all",
        env={"PYTHONHASHSEED": "1"},
    )
    document = saved(report)
    assert (report.status, report.folder.name) == ("failed", "diagnose-all")
    assert names(report.flakes) == ["test_flaky", "test_teardown"]
    assert names(report.failures) == ["test_broken"]
    assert "test_slow" in names(report.slow)
    assert not {"races", "timeouts", "causes"} & document.keys()
    flake = document["flakes"][0]
    assert (flake["runs"], flake["successes"], flake["fails"]) == (20, 16, 4)
    assert (flake["fail_rate_lower"], flake["fail_rate_upper"]) == wilson(4, 20)
    path = "logs/test_a_test_flaky_iter-{iter}.log"
    assert flake["logs"] == [{"type": "fail", "iters": "0,3-5", "path": path}]
    assert "said in 4" in (report.folder / path.format(iter=4)).read_text()
    summary = report.summary
    assert (summary.distinct_named_tests, summary.flake_prevalence) == (6, 2 / 6)
    assert (summary.flake_fail_runs, summary.flake_total_runs) == (5, 40)
    assert (summary.flake_iteration_fail_rate, summary.fail_rate_ceiling) == (5 / 20, None)
    assert report.iteration_summaries[3].failing_tests == ["test_broken", "test_flaky"]
    assert {each.test: each.skips for each in report.tests}["test_skipped"] == 20
    assert names(report.slowest_packages) == ["test_a.py"]
    with (report.folder / "report.csv").open() as file:
        rows = list(csv.reader(file))
    assert (
        ",".join(rows[0]) == "package,test,category,runs,successes,fails,skips,timeouts,min,max,p50"
    )
    assert [row[1:3] for row in rows[1:3]] == [["test_broken", "failure"], ["test_flaky", "flake"]]
    events = map(json.loads, (report.folder / "iteration-19.log.jsonl").read_text().splitlines())
    assert any("short test summary" in each.get("Output", "") for each in events)


def test_forked_iterations_still_vary_by_chance(suite):
    suite.tests("""
        import numpy.random, pathlib
        def test_draws():
            with open("draws", "a") as file:
                print(hash("a"), numpy.random.random(), file=file)
    """)
    report = suite.diagnose("-W", "error", iterations=24)
    hashes, draws = zip(*map(str.split, (suite.folder / "draws").open()), strict=True)
    assert report.status == "passed"
    assert sum(each.forked for each in report.iteration_summaries) == 23
    assert (len(set(hashes)), len(set(draws))) == (8, 24)
    assert report.summary.fail_rate_ceiling == pytest.approx(0.117, abs=0.001)


def test_forking_is_given_up_if_it_changes_an_outcome(suite):
    suite.tests("import gc\ndef test_heap(): assert gc.get_freeze_count() < 5000")
    report = suite.diagnose(iterations=9, env={"PYTHONHASHSEED": "1"})
    assert (report.status, report.iterations) == ("passed", 9)
    assert not any(each.forked for each in report.iteration_summaries)
    assert "Forking changes test_a.py::test_heap" in report.notes[0]
    assert not list(report.folder.glob("logs/*"))


def test_each_iteration_has_an_order_of_its_own(suite):
    suite.tests("""
        import pytest
        @pytest.mark.parametrize("n", range(12))
        def test_n(n):
            with open(f"order-{ITERATION}", "a") as file:
                print(n, file=file)
    """)
    report = suite.diagnose(iterations=2, shuffle=True)
    first, second = ((suite.folder / f"order-{n}").read_text() for n in (0, 1))
    assert first != second
    assert len({each.shuffle_seed for each in report.iteration_summaries} - {None}) == 2


@pytest.mark.parametrize(
    ("options", "iterations"),
    [({"fail_fast": True}, 2), ({"fail_fast_on": ("timeout",)}, 3), ({"fail_fast_on": ("slow",), "slow_threshold": 1e-9}, 1)],
)  # fmt: skip
def test_failing_fast(suite, options, iterations):
    suite.tests("def test_it(): assert ITERATION != 1")
    report = suite.diagnose(iterations=3, env={"PYTHONHASHSEED": "1"}, **options)
    assert report.iterations == iterations


def test_a_hanging_test_is_a_timeout_with_its_stack(suite):
    suite.tests("""
        import time
        def test_first(): pass
        def test_hangs(): time.sleep(10_000)
    """)
    # The limit grows until a loaded machine has got as far as the test.
    reports = (suite.diagnose(timeout=seconds) for seconds in (2, 10, 60))
    report = next(each for each in reports if each.timeouts)
    assert names(report.timeouts) == ["test_hangs"]
    assert (report.status, report.iteration_summaries[0].result) == ("failed", "timeout")
    assert not report.failures
    assert "in test_hangs" in first_log(report, report.timeouts[0])


def test_a_collection_error_stops_at_once(suite):
    suite.tests("import nowhere_to_be_found")
    report = suite.diagnose(iterations=5)
    kind, message = only_problem(report)
    assert (kind, report.iterations, report.status) == ("build", 1, "failed")
    assert "No module named 'nowhere_to_be_found'" in message
    assert "test" not in saved(report)["failures"][0]


@pytest.mark.parametrize(
    ("death", "said"), [("os.kill(os.getpid(), 9)", "killed by SIGKILL"), ("os._exit(0)", "exited with 0")]
)  # fmt: skip
def test_a_crash_is_charged_to_the_running_test(suite, death, said):
    suite.tests(f"def test_first(): pass\ndef test_dies(): {death}")
    report = suite.diagnose()
    kind, message = only_problem(report)
    assert (kind, names(report.failures)) == ("crash", ["test_dies"])
    assert said in message


@pytest.mark.parametrize(
    ("conftest", "said", "charged"),
    [
        ("", "with ValueError: I/O operation on closed file", ["test_closes"]),
        ("def pytest_collection_finish(): 1 / 0", "with ZeroDivisionError", []),
        ("def pytest_addoption(): 1 / 0", "as it started", []),
    ],
)
def test_a_crash_of_pytest_itself(suite, conftest, said, charged):
    suite.write("conftest.py", conftest)
    suite.tests("import sys\ndef test_closes(): sys.stdout.close()\ndef test_innocent(): pass")
    report = suite.diagnose(iterations=1 if charged else 5)
    kind, message = only_problem(report)
    assert (kind, names(report.failures), report.iterations) == ("crash", charged, 1)
    assert message.startswith(f"pytest itself crashed {said}")
    assert "Error: " in message.splitlines()[-1]


def test_a_python_too_old_for_the_plugin_is_named(suite):
    start = (
        "import pytest, sys, _pytest.config; _pytest.config.get_config(); "
        "sys.version_info = (3, 9, 18); pytest.main(sys.argv[2:])"
    )
    with pytest.raises(InputError, match=r"on Python 3\.9, and .* --junit-xml"):
        suite.diagnose(command=[sys.executable, "-c", start, "pytest"])
    assert not list(suite.out.iterdir())


def test_each_attempt_of_a_retried_test_is_one_run(suite):
    # The hooks are called as pytest-rerunfailures calls them.
    suite.write("conftest.py", """
        from _pytest.runner import runtestprotocol
        def pytest_runtest_protocol(item, nextitem):
            for last in (False, True):
                item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
                for report in runtestprotocol(item, nextitem=nextitem, log=False):
                    if report.failed and not last:
                        report.outcome = "rerun"
                    item.ihook.pytest_runtest_logreport(report=report)
                item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
            return True
    """)  # fmt: skip
    suite.tests("def test_it(): assert False")
    (entry,) = suite.diagnose().failures
    assert (entry.runs, entry.fails) == (2, 2)


def test_xdist_and_the_death_of_its_worker(suite):
    suite.tests("def test_first(): pass\ndef test_dies(): os._exit(1)")
    report = suite.diagnose("-p", "xdist.plugin", "-n", "1")
    assert (names(report.failures), len(report.tests)) == (["test_dies"], 2)


@pytest.mark.parametrize("source", ["", "import pytest\ndef test_it(): pytest.skip()"])
def test_running_no_tests_is_not_a_pass(suite, source):
    suite.tests(source)
    ran = shakeout("diagnose", "--json", "--exit-zero", "--", *PYTEST, cwd=suite.folder, env=BARE)
    (iteration,) = ran.json["iteration_summaries"]
    assert (ran.code, iteration["result"], iteration["problem"]["kind"]) == (3, "fail", "no-tests")


def test_hooks_surround_failing_tests(suite):
    suite.tests("def test_it(): assert False")
    flags = ("global_setup", "iteration_setup", "iteration_teardown", "global_teardown")
    hooks = {flag: f"echo {flag}$SHAKEOUT_ITERATION >> calls" for flag in flags}
    suite.diagnose(iterations=2, **hooks)
    each_time = [f"iteration_{phase}{n}" for n in (0, 1) for phase in ("setup", "teardown")]
    calls = (suite.folder / "calls").read_text().split()
    assert calls == ["global_setup", *each_time, "global_teardown"]


def test_a_failed_setup_runs_no_test(suite):
    report = suite.diagnose(
        iterations=3, iteration_setup="echo no; exit 7", iteration_teardown="touch end"
    )
    assert only_problem(report) == ("setup", "--iteration-setup exited with 7:\nno")
    assert (report.status, (suite.folder / "end").exists()) == ("inconclusive", True)
    report = suite.diagnose(global_setup="false")
    assert (report.status, report.iterations) == ("inconclusive", 0)
    assert "--global-setup" in report.error


def test_ctrl_c_leaves_a_partial_report(suite):
    suite.tests("""
        import time
        def test_it():
            if ITERATION:
                open("waiting", "w").close()
                time.sleep(10_000)
    """)
    flags = ["--iterations", "3", "--ai-output", "--iteration-teardown", "echo >> ends"]
    process = subprocess.Popen(
        [*SHAKEOUT, "diagnose", *flags, "--", *PYTEST],
        cwd=suite.folder,
        env=environment(**BARE),
        stdout=subprocess.PIPE,
        text=True,
    )
    wait_until((suite.folder / "waiting").exists)
    process.send_signal(signal.SIGINT)
    first, *progress, last = process.communicate(timeout=120)[0].splitlines()
    last = json.loads(last)
    assert (process.returncode, progress) == (130, ["iteration 0 pass (1/3)"])
    assert (last["event"], last["results"], last["iterations"]) == ("complete", first, 1)
    assert (last["status"], last["stopped_by"]) == ("inconclusive", "interrupt")
    assert (suite.folder / "ends").read_text() == "\n\n"


def test_text_stays_text_and_keys_stay_secret(suite):
    suite.write("pytest.ini", "[pytest]\ndisable_test_id_escaping_and_forfeit_all_rights_to_community_support = True")  # fmt: skip
    suite.tests(
        """
        import pytest
        @pytest.mark.parametrize("text", ["<script>\\x1b[2J", "é" * 300, "a/b", "a?b"])
        def test_it(text):
            assert False, os.environ["SHOP_API_KEY"][:99] + "<img src=x>\\ud800"
        """,
        "=cmd/test_a.py",
    )
    key = "planted-0123456789"
    ran = shakeout("diagnose", "--exit-zero", "--name", "x", "--", *PYTEST, "--tb=short", cwd=suite.folder, env=BARE | {"SHOP_API_KEY": key})  # fmt: skip
    results = suite.folder / "diagnose-x"
    files = {path.name: path.read_text() for path in results.rglob("*") if path.is_file()}
    assert ran.code == 0
    assert not [name for name, text in files.items() if key in text]
    assert "\x1b" not in ran.stdout + files["report.csv"] + files["report.html"]
    assert "&lt;script" in files["report.html"]
    assert "<script" not in files["report.html"]
    assert "<img" not in files["report.html"]
    assert files["report.csv"].splitlines()[1].startswith("'=cmd")
    logs = [path.name.encode() for path in (results / "logs").iterdir()]
    assert len(logs) == 4
    assert max(map(len, logs)) <= 240


def test_neither_redaction_nor_a_coverage_threshold_changes_a_verdict(suite):
    # As pytest-cov does it.
    suite.write("conftest.py", """
        import argparse
        class Coverage:
            options = argparse.Namespace(cov_fail_under=90)
        def pytest_addoption(pluginmanager): pluginmanager.register(Coverage(), "_cov")
    """)  # fmt: skip
    suite.tests("""
        import pytest
        @pytest.mark.parametrize("header", ["Bearer good-0123456789", "Bearer bad-0123456789"])
        def test_login(header): assert "good" in header
        def test_threshold(pytestconfig):
            assert not pytestconfig.pluginmanager.get_plugin("_cov").options.cov_fail_under
    """)
    report = suite.diagnose()
    assert (len(report.tests), len(report.failures), report.flakes) == (3, 1, [])
    assert "0123456789" not in str(saved(report))


def test_a_package_named_pytest_is_not_the_runner():
    words = ["uv", "run", "--with", "pytest", "pytest", "tests"]
    assert Command.parse(words, writes_junit=False).arguments == ("tests",)


def test_each_iteration_has_a_fresh_database(suite, postgres):
    template = postgres.new_database()
    with psycopg.connect(template, autocommit=True) as database:
        database.execute("create table orders (note text, password text)")
    suite.tests("""
        import psycopg
        def test_it():
            with psycopg.connect(os.environ["SHOP_DB"]) as db:
                assert db.execute("select count(*) from orders").fetchone() == (0,)
                db.execute("insert into orders values (%s, 'hunter2')", [f"run|{ITERATION}"])
    """)
    report = suite.diagnose(iterations=2, postgres=template, postgres_env="SHOP_DB")
    state = (report.folder / "postgres-state-1.md").read_text()
    assert report.status == "passed"
    assert "## orders: 1 row" in state
    assert "run\\|1" in state
    assert "hunter2" not in state
    with psycopg.connect(template) as database:
        assert not database.execute(
            "select 1 from pg_database where datname ~ '^shakeout_'"
        ).rowcount
    missing = suite.diagnose(postgres=f"{postgres.url}/nowhere")
    assert only_problem(missing)[0] == "setup"


def test_iterations_on_a_cluster(suite, tmp_path):
    suite.tests("def test_it(): assert 'WORKER_PID' in os.environ and ITERATION != 2")
    cluster = Cluster(tmp_path)
    try:
        cluster.add_worker(threads=2, **BARE)
        flags = ["--json", "--iterations", "4", "--name", "x", "--scheduler", cluster.address]
        client = "from shakeout.cli.main import main; main()"
        arguments = ["diagnose", *flags, "--", *PYTEST]
        ran = outcome(cluster._start(client, arguments, suite.folder, subprocess.PIPE, {}))
    finally:
        cluster.close()
    assert (ran.code, ran.json["run"]["parallel_iterations"]) == (1, 2)
    assert ran.json["flakes"][0]["logs"][0]["iters"] == "2"
    assert len(list(suite.folder.glob("diagnose-x/iteration-*.log.jsonl"))) == 4


@pytest.mark.parametrize(
    ("command", "options", "said"),
    [
        ([], {}, "put the test command after `--`"),
        (["pytset"], {}, "cannot run `pytset`"),
        (PYTEST, {"parallel_iterations": 2}, "between 1 and --iterations"),
        (PYTEST, {"fail_fast_on": ("timout",)}, "did you mean `timeout`"),
        (PYTEST, {"name": "../up"}, "--name may hold"),
        (PYTEST, {"only": ("test_a.py",)}, "needs --explain"),
        (PYTEST, {"postgres": "postgresql://[::1"}, "names the template"),
        (["go", "test", "-count", "5"], {}, "use --iterations"),
        ([sys.executable], {"explain": True}, "--explain needs `pytest`"),
        ([sys.executable], {"shuffle": True}, "must be given the seed"),
        ([sys.executable], {"iterations": 2, "parallel_iterations": 2}, "overwrite each other"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(suite, command, options, said):
    with pytest.raises(InputError, match=said):
        suite.diagnose(command=command, **options)
    assert not suite.out.exists()
