"""JUnit XML. The samples are what Jest, Vitest and Surefire wrote for one small suite."""

import pytest
from flaky_suites import PYTEST, Suite, names, only_problem
from support import ROOT, require

from shakeout.base.errors import InputError
from shakeout.flaky.events import Reading
from shakeout.flaky.junit import junit_events

SAMPLES = ROOT / "tests/samples/flaky"
ONE_PASS = '<testsuite name="s"><testcase name="é" time="1,204.5"/></testsuite>'


def read(path):
    reading = Reading(slow=10**18)
    for event in junit_events([path]):
        reading.take(event)
    return reading.results


@pytest.mark.parametrize(
    ("runner", "expected"),
    [
        ("jest", "cart::cart adds pass, cart::cart rounds fail, cart::cart adds #2 pass, cart::cart ships skip, cart::cart waits timeout, j/broken.test.js fail"),
        ("vitest", "v/broken.test.mjs fail, F::cart > adds pass, F::cart > rounds fail, F::cart > adds #2 pass, F::cart > ships skip, F::cart > waits timeout"),
        ("surefire", "C::rounds fail, C::rounds fail, C::adds pass, C::ships skip, C::waits timeout, C::waits timeout, C::settles fail, C::settles pass"),
    ],
)  # fmt: skip
def test_samples(runner, expected):
    found = ", ".join(f"{each.name} {each.outcome}" for each in read(SAMPLES / f"{runner}.xml"))
    assert found == expected.replace("F::", "v/cart.test.mjs::").replace("C::", "shop.CartTest::")


@pytest.mark.parametrize(
    "data",
    [
        ONE_PASS.encode("utf-8-sig"),
        ONE_PASS.encode("utf-16"),
        f'<?xml version="1.0" encoding="ISO-8859-1"?>\r\n{ONE_PASS}'.encode("latin-1"),
        ONE_PASS.replace("/>", "><system-out>\x1b[31m&#27;&#x0;</system-out></testcase>").encode(),
    ],
)
def test_files_as_they_are_saved(tmp_path, data):
    (tmp_path / "r.xml").write_bytes(data)
    assert [(e.name, e.elapsed) for e in read(tmp_path / "r.xml")] == [("s::é", 1204_500_000_000)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("<html/>", "r.xml:1: this is not JUnit XML"),
        ("<testsuite>\n<a></b>", "r.xml:2: the XML is malformed"),
        ('<!DOCTYPE x [<!ENTITY a "b">]><testsuite/>', "declares entities"),
        ("<testsuite>" * 100, "nested more than 50 deep"),
    ],
)
def test_refusals(tmp_path, text, said):
    (tmp_path / "r.xml").write_text(text)
    with pytest.raises(InputError, match=said):
        read(tmp_path / "r.xml")


def test_a_skip_outweighs_a_failure_but_not_an_error(tmp_path):
    case = '<testsuite><testcase name="t"><skipped/><{}/></testcase></testsuite>'
    for tag, outcome in (("failure", "skip"), ("error", "fail")):
        (tmp_path / "r.xml").write_text(case.format(tag))
        assert [each.outcome for each in read(tmp_path / "r.xml")] == [outcome]


def test_nodes_own_runner(tmp_path):
    require("node")
    suite = Suite(tmp_path)
    suite.write("a.test.js", """
        const { test } = require('node:test');
        test('known bug', { todo: true }, () => { throw new Error('not yet'); });
        test('hangs', { timeout: 1 }, t => new Promise(() => {
            const timer = setInterval(() => t.signal.aborted && clearInterval(timer), 5);
        }));
    """)  # fmt: skip
    flags = ("--test", "--test-reporter=junit", "--test-reporter-destination=r.xml")
    report = suite.diagnose(*flags, command=["node"])
    assert (names(report.timeouts), report.failures) == (["hangs"], [])
    assert {each.test: each.skips for each in report.tests} == {"known bug": 1, "hangs": 0}


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    whole = (SAMPLES / "surefire.xml").read_bytes().rstrip()
    for length in range(0, len(whole), 37):
        (tmp_path / "r.xml").write_bytes(whole[:length])
        with pytest.raises(InputError, match="truncated"):
            read(tmp_path / "r.xml")


def test_pytests_own_xml_side_by_side(tmp_path):
    suite = Suite(tmp_path)
    suite.tests("def test_flaky(): assert ITERATION\ndef test_stable(): pass")
    options = {"iterations": 2, "parallel_iterations": 2, "junit_xml": ("r-{iter}.xml",)}
    assert names(suite.diagnose("--junitxml=r-{iter}.xml", **options).flakes) == ["test_flaky"]
    suite.tests("import nowhere")
    report = suite.diagnose("--junitxml=r.xml", command=PYTEST, junit_xml=("r.xml",))
    assert only_problem(report)[0] == "build"


@pytest.mark.parametrize(
    ("script", "kind", "said"),
    [
        ("head -c 30 old.xml > new.xml", "bad-report", "new.xml:1: the XML is truncated"),
        ("echo '<coverage/>' > new.xml", "bad-report", "wrote no JUnit XML"),
        ("echo '<testsuites/>' > new.xml", "no-tests", "no tests ran"),
        ("echo oops; exit 4", "crash", "exited with 4 and wrote no JUnit XML"),
        ("cp old.xml new.xml; exit 1", "crash", "although no test failed"),
        ("kill -9 $$", "crash", "SIGKILL"),
    ],
)
def test_a_run_without_a_sound_report_of_its_own_is_no_pass(tmp_path, script, kind, said):
    suite = Suite(tmp_path)
    suite.write("old.xml", ONE_PASS)
    report = suite.diagnose(script, command=["sh", "-c"])
    assert (report.status, only_problem(report)[0]) == ("inconclusive", kind)
    assert said in only_problem(report)[1]
