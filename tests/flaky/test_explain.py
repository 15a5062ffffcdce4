"""Causes found by experiment, and the documentation's commands."""

import asyncio
import io
import itertools
import json
import re
import shutil
import subprocess
from datetime import datetime

import pytest
from flaky_suites import BARE, Suite, diagnose, names, tree
from rich.console import Console
from support import ROOT, environment

from shakeout.base.errors import InputError
from shakeout.flaky.explain.case import Case, Verdict
from shakeout.flaky.explain.lab import Seen
from shakeout.flaky.explain.wording import leaks_in
from shakeout.flaky.options import Options
from shakeout.flaky.report import Conditions
from shakeout.report.flaky import show_diagnosis
from shakeout.report.flaky_page import html_page

PLANTED = {
    "test_prices.py::test_price_tag": ("polluted", "test_prices.py::test_price_tag_in_dollars"),
    "test_catalogue.py::test_tea_is_on_sale": ("needs-setup", "test_catalogue.py::test_stocking"),
    "test_orders.py::test_invoice": ("not-idempotent", None),
    "test_catalogue.py::test_labels": ("hash-order", None),
    "test_prices.py::test_discount_is_worth_having": ("randomness", None),
    "test_orders.py::test_warranty_lasts_a_year": ("clock", None),
    "test_orders.py::test_receipt_is_sent": ("timing", None),
    "test_orders.py::test_order_number_starts_with_a_digit": ("unknown", None),
}


@pytest.fixture
def suite(tmp_path):
    return Suite(tmp_path)


def shell(script, folder):
    options = {"capture_output": True, "text": True, "timeout": 1800}
    return subprocess.run(["sh", "-c", script], cwd=folder, env=environment(**BARE), **options)


def causes(report):
    return {each.test.partition("::")[2]: each.cause for each in report.causes}


def test_the_documented_commands_on_the_planted_suite(tmp_path):
    folder = shutil.copytree(ROOT / "examples/flaky", tmp_path / "flaky")
    page = (ROOT / "docs/flaky.md").read_text()
    explain, measure = re.findall(r"```sh\n(?:cd examples/flaky\n)?(.*?)```", page, re.DOTALL)
    before = tree(folder)
    ran = shell(explain, folder)
    assert ran.returncode == 1, ran.stderr
    found = {
        c["test"]: c
        for c in json.loads((folder / "diagnose-why/report.json").read_text())["causes"]
    }
    assert {test: (c["cause"], c.get("culprit")) for test, c in found.items()} == PLANTED
    assert {k: v for k, v in tree(folder).items() if not k.startswith("diagnose-")} == before
    assert "shop.SETTINGS" in found["test_prices.py::test_price_tag"]["detail"]
    assert "invoice-1042.txt" in found["test_orders.py::test_invoice"]["detail"]
    # These two use the copy of the plugin, and nothing else of Shakeout's.
    for test in ("test_orders.py::test_warranty_lasts_a_year", "test_orders.py::test_invoice"):
        assert f"FAILED {test}" in shell(found[test]["reproduce"], folder).stdout
    assert not list(folder.glob("diagnose-why/[!.]*/**/*.py"))  # which pytest could collect
    compared = shell(f"export PYTHONHASHSEED=1\n{measure}", folder)  # so that they are forked
    assert re.search(r"Better \(1\)\n +test_catalogue.py::test_tea_is_on_sale", compared.stdout)


def test_subtler_causes_and_false_leads(suite):
    suite.write("test_b.py", "import os\nos.environ['MODE'] = 'loud'\ndef test_unrelated(): pass")
    suite.write("test_c.py", """
        import random
        def test_seeded_for_all(): assert random.random() > 0.9
        def setup_module(): random.seed(2)
    """)  # fmt: skip
    suite.tests("""
        import pytest, time, unittest
        FLAGS = set()
        def test_quiet(): assert "MODE" not in os.environ
        def test_needs_two(): assert len(FLAGS) < 2
        def test_one(): FLAGS.add(1)
        def test_two(): FLAGS.add(2)
        def test_zone(): assert abs(time.localtime().tm_gmtoff) < 13 * 3600
        @pytest.fixture(scope="session")
        def once():
            yield not os.path.exists("mark")
            open("mark", "w").close()
        def test_folder(once): assert once
        class TestFresh(unittest.TestCase):
            def test_instance(self):
                assert not hasattr(self, "used")
                self.used = True
    """)
    report = suite.diagnose(explain=True, env={"TZ": "UTC", "PYTHONHASHSEED": "1"})
    assert causes(report) == {
        "test_quiet": "polluted",
        "test_needs_two": "polluted",
        "test_zone": "clock",
        "test_folder": "not-idempotent",
    }
    details = " ".join(each.detail for each in report.causes)
    for said in (
        "test_b.py::test_unrelated",
        "::test_one",
        "::test_two",
        "TZ=Pacific",
        "same folder",
    ):
        assert said in details
    # It failed in the one iteration, but it is not broken, and each report has it once.
    assert (names(report.flakes), report.failures) == (["test_quiet"], [])
    show_diagnosis(Console(file=(shown := io.StringIO()), width=500), report)
    for text in (shown.getvalue(), html_page(report)):
        assert not re.search(r"(Broken|Flaky) \(", text)
        assert "failed 1 of 1 run" in text


def test_child_processes_start_late_as_threads_do(suite):
    # Only the least that a child takes is asserted, which no load on the machine can lower.
    suite.tests("""
        import multiprocessing, pickle, subprocess, time
        def test_program():
            began = time.monotonic()
            assert subprocess.run(["sh", "-c", "read line"], input=b"\\n").returncode == 0
            assert time.monotonic() - began >= 0.3
        def test_sleep_can_be_sent_to_a_child():
            assert pickle.loads(pickle.dumps(time.sleep)) is time.sleep
        def test_fork():
            began = time.monotonic()
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[0.03])
            child.start()
            child.join()
            assert child.exitcode == 0 and time.monotonic() - began >= 0.6
    """)
    report = suite.diagnose(conditions=Conditions(timing="slow-workers"))
    assert (report.status, len(report.tests)) == ("passed", 3)


def test_a_culprit_may_follow_the_test_that_needs_it():
    class Lab:
        """The class's teardown fails unless `sets_up` has run, and pytest blames the last test."""

        async def run(self, conditions):
            order = conditions.order
            return Seen(conditions, {"a::t": [order[-1] == "a::t" and "a::sets_up" not in order]})

    case = Case("a::t", Lab(), Conditions(), datetime.now())
    usual = Conditions(order=("a::t", "a::sets_up", "a::other"))
    verdict = asyncio.run(case.follow([(usual, False)], ()))
    assert (verdict.cause, verdict.culprits) == ("needs-setup", ("a::sets_up",))


def test_a_long_value_is_shown_where_it_changed():
    before = str(list(range(100)))
    watched = Seen(Conditions(), facts={"leaks": [("shop.IDS", before, f"{before[:-1]}, 777]")]})
    assert leaks_in(watched, [], "")[0].endswith("99, 777]")


def test_an_erratic_test_is_sampled_alone_until_it_shows_both_outcomes():
    outcomes = iter([False] * 12 + [True, False])

    class Lab:
        async def run(self, conditions):
            return Seen(conditions, {"t": [next(outcomes)]})

    case = Case("t", Lab(), Conditions(), datetime.now())
    case.is_erratic = True  # as when a repeat in company has gone the other way
    asyncio.run(case.sample_alone())
    assert case.outcomes_alone == [False] * 12 + [True]


@pytest.mark.parametrize(("cycle", "holds"), [([True, False, False], False), ([False], True)])
def test_a_cause_is_tried_again_if_the_test_also_fails_without_it(cycle, holds):
    by_chance, asked = itertools.cycle(cycle), []

    class Lab:
        async def run(self, conditions):
            asked.append(conditions)
            return Seen(conditions, {"t": [next(by_chance) or (holds and conditions == failing)]})

    case, failing = Case("t", Lab(), Conditions(), datetime.now()), Conditions(hash_seed=1)
    case.outcomes_alone.append(False)
    verdict = Verdict("hash-order", failing, case.alone, factors=("hash_seed",))
    runs = [(failing, True), (Conditions(random_seed=5), False)]
    assert (asyncio.run(case.withstands(verdict, runs)), asked) == (True, [])
    assert asyncio.run(case.withstands(verdict, [*runs, (case.alone, True)])) == holds


def test_a_test_that_no_experiment_can_run_is_not_called_stable(suite):
    suite.tests("import pytest\n@pytest.mark.parametrize('n', [os.getpid()])\ndef test_it(n): pass")
    report = suite.diagnose(explain=True, env={"PYTHONHASHSEED": "1"})
    assert (report.status, report.causes) == ("inconclusive", [])
    assert "could not run 1 test, such as test_a.py::test_it[" in report.notes[-1]


def test_a_fix_is_verified_under_the_causes_conditions_in_a_copy(suite, tmp_path):
    # Each of these settings would change the experiments, or the summary of `reproduce`.
    flags = ("-p", "xdist.plugin", "-n1", "--color=yes", "-rs")
    suite.write("unit/pytest.ini", "[pytest]\n")
    suite.write("src/shop.py", "STATE = []\ndef note(): STATE.append(1)")
    suite.tests("""
        import pytest, shop
        @pytest.mark.parametrize("header", ["Bearer 0123456789"])
        def test_victim(header): assert not shop.STATE
        def test_polluter(): shop.note()
        def test_broken(): assert False
    """, "unit/test_a.py")  # fmt: skip
    installed = {"PYTHONPATH": str(suite.folder / "src")}  # as an editable install is
    only = ("unit/test_a.py::test_victim",)
    (cause,) = suite.diagnose(*flags, explain=True, only=only, env=installed).causes
    copy = shutil.copytree(suite.folder, tmp_path / "copy")

    def verify():
        options = Options(
            conditions=cause.experiment.conditions, stands_for=suite.folder, env=BARE | installed
        )
        return diagnose(cause.experiment.command, copy, options)

    assert [each.name for each in verify().failures] == [cause.test]
    assert "0123456789" not in cause.model_dump_json()
    (copy / "src/shop.py").write_text("STATE = []\ndef note(): pass")
    fixed = verify()
    assert (fixed.status, len(fixed.tests)) == ("passed", 2)
    with pytest.raises(InputError, match=r"did you mean `unit/test_a\.py::test_polluter`"):
        suite.diagnose(explain=True, only=("unit/test_a.py::test_poluter",), env=installed)
