"""The files that `shakeout explore` leaves for people and for CI, read as their readers do."""

import os
import shlex
import shutil
from collections import Counter
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from support import SCRIPT, Project, listener, require, shakeout

from shakeout.explore.explain.result import (
    Cell,
    ExploreResult,
    Finding,
    Moment,
    Question,
    Trigger,
    Unknown,
)
from shakeout.explore.log.frames import Frame
from shakeout.explore.log.schedule import Fault, Schedule, Site
from shakeout.report.exploration import show_exploration
from shakeout.report.files import write_reports
from shakeout.report.style import console

pytestmark = pytest.mark.xdist_group("reports")  # one browser, and one search
HASTY = """
    def is_good(self, reply, finish):
        return True

    def refund(self, **arguments):
        for _ in range(2):
            try:
                return shop("/refunds", arguments)
            except OSError:
                pass
        return {"error": "failed"}

    def call(self, function):
        text = function["arguments"]
        return getattr(self, function["name"])(**json.loads(text if "}" in text else text + "}"))
"""
MARKUP = "\"'><script>document.title='owned'</script><img src=x>]]>{{7*7}}"
HOSTILE = f"{MARKUP} `` [a](b) @all \x00\x1b[31m\u202e\uffff\ud800\n\n# heading\n```"
FAULT = Fault("refuse", "once", Site("POST /refunds", "SHOP_URL"))
ORIGIN = (
    Frame("shop/tools.py", 12, "refund"),
    Frame("shop/tools.py", 40, "call"),
    Frame("agent.py", 7, "main"),
)
QUESTION = Question(
    "POST /tickets",
    "The agent opened a ticket. Is that intended?",
    {"rules": [{"effect": "POST /tickets", "allowed": "on-failure"}]},
    "a ticket is allowed on failure",
    {"rules": [{"never": "POST /tickets"}]},
    "a ticket must never be opened",
    causes=["the refund is declined"],
    origin=(Frame("agent.py", 31, "escalate"),),
)
END = Moment(1, "process", "exit 0")


@pytest.fixture(scope="module")
def browser():
    require("chromium")
    with sync_playwright() as playwright:
        # Playwright passes --no-sandbox unless told otherwise, and only root needs it.
        chromium = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), chromium_sandbox=os.geteuid() != 0
        )
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens a report, and holds it to loading nothing else and breaking none of its own policy."""
    pages, requests, complaints = [], [], []

    def open_report(out, width=1200, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        pages.append(page)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto((out / "report.html").as_uri())
        return page

    yield open_report
    for page in pages:
        page.close()
    assert all(url.endswith("/report.html") for url in requests)
    assert complaints == []


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("hasty"))
    project.broken(HASTY)
    ran = project.explore()
    assert ran.code == 1, ran.stderr
    return project, ran.json["findings"]


def junit(out):
    """Each case's verdict and message, by its class and name."""
    suite = ElementTree.parse(out / "junit.xml").find("testsuite")
    cases = {
        (case.get("classname"), case.get("name")): (
            (case[0].tag, case[0].get("message")) if len(case) else ("passed", "")
        )
        for case in suite.iter("testcase")
    }
    tally = Counter(verdict for verdict, _ in cases.values())
    stated = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert stated == [len(cases), tally["failure"], tally["error"], tally["skipped"]]
    return cases


def verdicts(out):
    return Counter(verdict for verdict, _ in junit(out).values())


def summary(out):
    return (out / "summary.md").read_text(encoding="utf-8")


def finding(**fields):
    usual = Finding(
        "hang", None, "Hangs", Schedule((FAULT,)), "harm", ["a 503"], ["left"], "Fix.", []
    )
    return replace(usual, **{"replays": 4, "failed_replays": 4} | fields)


def write(what, detail="", fault=None):
    return Moment(0, "SHOP_URL", what, detail, fault, is_effect=True)


@pytest.fixture
def views(tmp_path, capsys, visit):
    """The text of each report of a result, with white space made plain."""

    def of(**fields):
        result = ExploreResult("0", **{"strict": False} | fields)
        write_reports(result, tmp_path)
        show_exploration(console(), result, tmp_path)
        root = ElementTree.parse(tmp_path / "junit.xml").getroot()
        texts = {
            "terminal": capsys.readouterr().out,
            "html": visit(tmp_path).locator("body").text_content(),
            "junit": " ".join(root.itertext()),
            "markdown": summary(tmp_path).replace("`", ""),
        }
        return {name: " ".join(text.split()) for name, text in texts.items()}

    return of


def lacking(texts, *phrases):
    return [(name, each) for name, text in texts.items() for each in phrases if each not in text]


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def assert_inert(out, page):
    assert page.locator("script, img").count() == 0
    assert MARKUP in page.locator("main").text_content()
    assert not set("\x00\x1b\u202e") & set(page.content())
    assert MARKUP in "".join(ElementTree.parse(out / "junit.xml").getroot().itertext())
    blocks = MarkdownIt().parse(summary(out))
    pieces = [piece for block in blocks for piece in block.children or ()]
    assert {each.type for each in pieces} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert [each.type for each in blocks if each.type in ("html_block", "fence")] == ["html_block"]
    prose = " ".join(each.content for each in pieces if each.type == "text")
    assert not any(word in prose for word in ("script", "@all", "heading"))
    assert any(MARKUP in each.content for each in pieces)


def test_findings_come_worst_first_and_read_without_javascript(hasty, visit):
    project, findings = hasty
    page = visit(project.out, java_script_enabled=False)
    assert page.locator("h1").inner_text() == "Failed"
    assert page.locator(".harm h2 code").all_inner_texts() == [each["oracle"] for each in findings]
    cards = page.locator("article").all_inner_texts()
    assert len(cards) == len(findings)
    for each in findings:
        (card,) = [text for text in cards if each["fixture"] in text]
        assert each["message"] in card
        assert each["fix"] in card


def test_the_replay_command_shows_the_failure_again(hasty, visit):
    project, _ = hasty
    program, *arguments = shlex.split(visit(project.out).locator(".command").first.inner_text())
    assert program == "shakeout"
    assert shakeout(*arguments, cwd=project.folder).code == 1


def test_every_harmful_square_leads_to_a_finding_of_its_own_harm(hasty, visit):
    page = visit(hasty[0].out)
    assert page.locator("td span.failed, td span.warning").count() == 0
    for square in page.locator("td a").all():
        harm = page.locator(f"section:has({square.get_attribute('href')}) h2 code")
        assert harm.inner_text() in square.get_attribute("title")
    page.get_by_role("link", name="failed (duplicate-effect): POST /refunds").last.click()
    assert "took effect twice" in page.locator(":target").inner_text()
    assert page.locator("tr:has-text('the final answer') td:empty").count() > 0


def test_the_fault_and_the_differing_effect_stand_out(hasty, visit):
    page = visit(hasty[0].out)
    twice = page.locator("section:has(h2:has-text('duplicate-effect')) .timeline").first
    assert twice.locator(".flag").all_inner_texts() == ["Fault", "Extra effect"]
    assert "POST /refunds" in twice.locator(".pair:has(.struck) .clean").inner_text()
    wrong = page.locator("section:has(h2:has-text('wrong-effect')) .pair:has(.differs)").first
    assert wrong.locator(".faulty mark").all_inner_texts() == ["49"]
    assert "4999" in wrong.locator(".clean mark").first.inner_text()
    assert page.get_by_text("Missing effect").count() > 0


def test_the_page_fits_a_phone_in_light_and_dark(hasty, visit):
    pages = [visit(hasty[0].out, width=360, color_scheme=each) for each in ("light", "dark")]
    assert all(map(fits, pages))
    colours = {each.evaluate("getComputedStyle(document.body).backgroundColor") for each in pages}
    assert len(colours) == 2


def test_ci_sees_findings_as_failures_and_warnings_as_skipped(hasty):
    project, findings = hasty
    warnings = sum(each["assumes"] is not None for each in findings)
    tally = verdicts(project.out)
    skipped = [message for verdict, message in junit(project.out).values() if verdict == "skipped"]
    assert tally["failure"] == len(findings) - warnings
    assert sum(each.startswith("Warning: ") for each in skipped) == warnings
    assert min(warnings, tally["passed"]) > 0
    text = summary(project.out)
    assert "## Shakeout: failed" in text
    assert "Warning: " in text
    assert f"`shakeout run {findings[0]['fixture']}`" in text


def test_a_search_cut_short_does_not_pass_what_it_left_untried(project, visit):
    ran = shakeout("explore", "--max-trials", "1", "--out", project.out, cwd=project.folder)
    assert ran.code == 3, ran.stderr
    assert "--partial" in ran.stdout
    assert str(project.out / "report.html") in ran.stdout.splitlines()[-1]
    saved = {path.name for path in project.out.iterdir()}
    assert saved >= {"result.json", "report.html", "junit.xml", "summary.md"}
    page = visit(project.out)
    assert page.locator("h1").inner_text() == "Inconclusive"
    assert (page.locator("td .passed").count(), page.locator("article").count()) == (1, 0)
    untried = page.locator("td .untried").count()
    assert verdicts(project.out) == {"passed": 2, "skipped": untried, "error": 1}
    assert "Left untried by --max-trials" in page.inner_text("#notes")
    assert "Left untried by --max-trials" in summary(project.out)


def test_a_failed_clean_run_is_an_error_that_shows_the_output(project, visit):
    project.agent("sys.exit('no configuration')")
    assert project.explore().code == 3
    page = visit(project.out, width=360)
    assert page.locator("h1").inner_text() == "Inconclusive"
    assert "no configuration" in page.inner_text("#problem")
    assert page.locator("table").count() == 0
    assert verdicts(project.out) == {"error": 1}
    assert "The clean run failed" in summary(project.out)


def test_hostile_text_from_a_real_agent_stays_text(project, visit):
    project.broken(f"""
        def refund(self, **arguments):
            try:
                return shop("/refunds", arguments | {{"note": "ok"}})
            except OSError:
                return shop("/refunds", arguments | {{"note": {HOSTILE!r}}})
    """)
    project.scenario(script=[*SCRIPT[:2], {"say": MARKUP}])
    assert project.explore("--seed", MARKUP).code == 1
    page = visit(project.out)
    assert page.locator("script, img").count() == 0
    assert MARKUP in page.locator("article").first.inner_text()
    assert verdicts(project.out)["failure"] > 0
    assert "<script" not in MarkdownIt().render(summary(project.out))


def test_a_key_in_the_script_is_not_in_the_timelines(project):
    arguments = {"note": "sk-proj-0123456789abcdef", "password": "planted-4f9a8b7c6d"}
    project.broken(HASTY)
    project.scenario(script=[{"call": "refund", "args": arguments}, SCRIPT[2]])
    assert project.explore("--max-trials", "20").code == 1
    page = (project.out / "report.html").read_text(encoding="utf-8")
    assert "[redacted]" in page
    assert not any(secret in page for secret in arguments.values())


def test_hostile_text_in_every_field_stays_text(tmp_path, visit, capsys):
    text = HOSTILE + "W" * 300
    fault = Fault(text, text, Site(text, text))
    schedule, moment = Schedule((fault,)), Moment(0, text, text, text, text, is_effect=True)
    origin = (Frame(text, 1, text), Frame(text + "2", 2, text))
    harm = finding(
        schedule=schedule,
        message=text,
        causes=[text],
        story=[text],
        timeline=[moment, END],
        other_triggers=[Trigger(schedule, [text], text, text + "2")],
        headline=text,
        effect=text + "3",
        origin=origin,
        answer={text: text},
        answer_means=text,
        fixture=text,
    )
    result = ExploreResult(
        text,
        strict=False,
        command=text,
        folder=text,
        findings=[harm],
        questions=[
            Question(text, text, {text: 1}, text, {text: 2}, text, schedule, [text], origin)
        ],
        coverage={text: "never-called"},
        unstable=[replace(harm, failed_replays=1)],
        accepted=[replace(harm, accepted_because=text)],
        unknown=[Unknown(schedule, [text], text)],
        cells=[Cell(fault, text, "failed", ("hang",), harm), Cell(replace(fault, kind="x"), text)],
        clean_timeline=[replace(moment, detail="other", fault=None), END],
        untried_singles={text: 1},
        stopped_by="time",
        notes=[text],
        problem=text,
        agent_output=text,
    )
    write_reports(result, tmp_path)
    page = visit(tmp_path, width=360)
    assert_inert(tmp_path, page)
    show_exploration(console(), result)
    assert not set("\x00\x1b\u202e") & set(capsys.readouterr().out)
    assert fits(page)


def test_the_policy_would_stop_markup_that_got_through(tmp_path, browser):
    write_reports(ExploreResult("0", strict=False), tmp_path)
    report = tmp_path / "report.html"
    with listener() as (port, arrivals), browser.new_page() as page:
        planted = f"<script>document.title='owned'</script><img src=http://127.0.0.1:{port}/>"
        report.write_bytes(report.read_bytes().replace(b"<main>", planted.encode()))
        page.goto(report.as_uri())
        assert (page.title(), arrivals) == ("Shakeout: passed", [])


def test_the_grid_takes_any_parties_and_faults_and_needs_no_colour(tmp_path, visit):
    outcomes = ("passed", "warning", "failed", "accepted", "unknown", "untried")
    cells = [
        Cell(Fault(f"{family}-{outcome}", None, Site(f"call {n}", party)), "it breaks", outcome)
        for n in range(14)
        for party, family in (("a.db", "sql"), ("b.db", "sql"), ("mcp", "rpc"))
        for outcome in outcomes
    ]
    write_reports(ExploreResult("0", strict=False, cells=cells), tmp_path)
    page = visit(tmp_path, width=360)
    tables = page.locator("table").all()
    assert [each.locator("th[scope=row]").count() for each in tables] == [28, 14]
    assert page.locator("td .cell").count() == len(cells)
    assert len({page.locator(f"td .{each}").first.inner_text() for each in outcomes}) == 6
    assert fits(page)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"unknown": [Unknown(Schedule((FAULT,)), ["a 503"], "why")] * 2}, {"error": 2}),
        ({"unstable": [finding(failed_replays=1)]}, {"error": 1}),
        ({"accepted": [finding(accepted_because="known")]}, {"skipped": 1}),
        ({"idle_oracles": ["wrong-effect"]}, {"skipped": 1}),
        ({"questions": [QUESTION]}, {"skipped": 1}),
        ({"questions": [QUESTION], "strict": True}, {"error": 1}),
        ({"untried_singles": {"POST /refunds": 2}}, {"error": 1}),
        ({"untried_singles": {"POST /refunds": 2}, "partial": True}, {"skipped": 1}),
        ({"coverage": {"a": "never-called", "b": "effects-unseen", "c": "judged"}}, {"skipped": 2}),
        ({"stopped_by": "interrupt"}, {"error": 1}),
        ({"findings": [finding(assumes="retry")]}, {"skipped": 1}),
        (
            {"findings": [finding(assumes="retry")], "strict": True},
            {"failure": 1},
        ),
    ],
)
def test_doubt_is_never_a_pass_in_junit(tmp_path, fields, expected):
    result = ExploreResult("0", **{"strict": False} | fields)
    write_reports(result, tmp_path)
    assert (result.status == "passed") == (set(expected) == {"skipped"})
    assert {name: n for name, n in verdicts(tmp_path).items() if name != "passed"} == expected


@pytest.mark.parametrize(
    ("faulty", "flags"),
    [
        pytest.param([write("B"), write("A")], [], id="parallel calls in another order"),
        pytest.param([write("A")], ["Missing effect"], id="left out"),
        pytest.param([write("A"), Moment(0, "process", "9 more steps")], [], id="abridged"),
        pytest.param(
            [replace(write("A", fault="a 503"), is_effect=False), write("A"), write("B")],
            ["Fault"],
            id="refused and then retried",
        ),
    ],
)
def test_only_effects_that_really_differ_are_flagged(tmp_path, visit, faulty, flags):
    shared = [write(f"PUT /{n}") for n in range(30)]
    result = ExploreResult("0", strict=False, findings=[finding(timeline=[*shared, *faulty, END])])
    result.clean_timeline = [*shared, write("A"), write("B"), END]
    write_reports(result, tmp_path)
    page = visit(tmp_path)
    assert page.locator(".flag").all_text_contents() == flags
    assert page.locator(".pair:visible").count() < 10


def test_each_root_cause_is_told_with_its_own_headline_line_and_guard(views, tmp_path):
    first = finding(
        headline="A call is repeated", origin=ORIGIN, guard="retries", snippet="retry()"
    )
    second = finding(
        headline="The run starts over",
        effect="POST /emails",
        guard="a journal",
        snippet="journal()",
    )
    texts = views(findings=[first, second], folder="../app")
    where = "../app/shop/tools.py:12 in refund, from line 40, ../app/agent.py:7"
    assert lacking(texts, where, "POST /emails", "retry()", "journal()") == []
    assert all(each.index(first.headline) < each.index(second.headline) for each in texts.values())
    cases = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase[failure]")
    places = [(each.get("file"), each.get("line")) for each in cases]
    assert places == [("../app/shop/tools.py", "12"), (None, None)]


def test_dozens_of_triggers_are_summed_up_or_listed_with_what_they_harm(views):
    effects = ["POST /refunds"] * 29 + ["POST /emails"]
    triggers = [Trigger(Schedule(), [f"fault {n}."], e, f"{n}.yaml") for n, e in enumerate(effects)]
    texts = views(findings=[finding(effect=effects[0], fixture="a.yaml", other_triggers=triggers)])
    assert lacking(texts, "when fault 0.", "POST /emails", "shakeout run a.yaml") == []
    full = {name: texts.pop(name) for name in ("html", "junit")}
    assert lacking(full, "when fault 29. (harms POST /emails)", "29.yaml") == []
    assert lacking(texts, "in 28 more ways, which also harm POST /emails") == []
    assert not any("harms POST /refunds" in each for each in (texts | full).values())


def test_a_square_leads_to_the_finding_that_its_cell_names(tmp_path, visit):
    findings = [finding(message="first"), finding(message="second")]
    cell = Cell(FAULT, "a 503", "failed", ("hang",), findings[1])
    write_reports(ExploreResult("0", strict=False, findings=findings, cells=[cell]), tmp_path)
    page = visit(tmp_path)
    page.locator("td a").click()
    assert "second" in page.locator(":target").inner_text()


def test_answering_for_a_bare_command_starts_with_a_scenario(views, tmp_path):
    steps = f"shakeout init -- python a.py && shakeout review {tmp_path} --scenario shakeout.yaml"
    for scenario in (None, "shakeout.yaml"):
        texts = views(questions=[QUESTION], command="python a.py", scenario=scenario)
        assert any(steps in each for each in texts.values()) == (scenario is None)


def test_questions_follow_findings_and_both_say_how_to_answer(views, tmp_path):
    harm = finding(answer={"tools": {"look": {"read": True}}}, answer_means="look only reads")
    texts = views(findings=[harm], questions=[QUESTION])
    advice = f"If this is intended: look only reads; run shakeout review {tmp_path}"
    asked = (QUESTION.question, QUESTION.answer_means, QUESTION.otherwise_means, *QUESTION.causes)
    assert lacking(texts, advice, "agent.py:31 in escalate", *asked) == []
    assert all(each.index(advice) < each.index(QUESTION.answer_means) for each in texts.values())


@pytest.mark.parametrize(("strict", "status"), [(False, "Passed"), (True, "Inconclusive")])
def test_questions_are_counted_in_the_headline(views, strict, status):
    texts = views(questions=[QUESTION], strict=strict)
    assert f"{status}: no findings, 1 question in " in texts["terminal"]
    assert f"{status} No findings, 1 question in " in texts["html"]
    assert f"{status.lower()} No findings, 1 question in " in texts["markdown"]


def test_every_report_says_what_a_pass_covers(views):
    coverage = {
        "pay": "judged",
        "mail": "never-called",
        "look": "no-effect",
        "run": "effects-unseen",
    }
    notes = [f"Assumption {n} was made." for n in range(9)]
    texts = views(coverage=coverage, notes=notes, untried_singles={"x": 3}, stopped_by="time")
    assert lacking(texts, *notes, "or with --partial") == []
    assert lacking({"html": texts.pop("html")}, "Never called: mail", "Judged: pay") == []
    lines = ("pay: judged", "mail: never called", "look: no effect", "run: ran, with effects that")
    assert lacking(texts, *lines) == []


def test_many_tools_are_folded_without_hiding_a_state(views):
    texts = views(coverage={f"tool{n}": "never-called" for n in range(50)} | {"pay": "judged"})
    full = {name: texts.pop(name) for name in ("html", "junit")}
    assert lacking(full, "tool49", "pay") == []
    assert lacking(texts, "tool4 and 45 more tools: never called", "pay: judged") == []
