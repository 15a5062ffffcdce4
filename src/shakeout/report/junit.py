"""An exploration as JUnit XML. Only what was tried and held is a pass."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from shakeout.explore.explain.result import ExploreResult, Finding, Question
from shakeout.explore.log.frames import Frames
from shakeout.report import phrases
from shakeout.report.grid import fault_name, party_of
from shakeout.report.style import inert

_Verdict = Literal["failure", "error", "skipped"]

# XML forbids these two, besides the characters that `inert` spells out.
_NONCHARACTERS = {0xFFFE: r"\ufffe", 0xFFFF: r"\uffff"}


@dataclass(frozen=True)
class _Case:
    group: str
    name: str
    verdict: _Verdict | None = None
    message: str = ""
    text: str = ""
    origin: Frames = ()


def junit_xml(result: ExploreResult, review: str) -> str:
    cases = [
        *_of_search(result),
        *_of_findings(result, review),
        *(_of_question(each, result, review) for each in result.questions),
        *_of_tools(result),
        *_of_cells(result),
    ]
    verdicts = Counter(each.verdict for each in cases)
    totals = {
        "tests": str(len(cases)),
        "failures": str(verdicts["failure"]),
        "errors": str(verdicts["error"]),
        "time": f"{result.duration_ms / 1000:.3f}",
    }
    root = Element("testsuites", totals, name="shakeout")
    suite = SubElement(
        root, "testsuite", totals, name="shakeout explore", skipped=str(verdicts["skipped"])
    )
    properties = SubElement(suite, "properties")
    for name, value in (
        ("schemaVersion", "1"),
        ("status", result.status),
        ("command", result.command),
        ("seed", result.seed),
        ("trials", str(result.trials)),
    ):
        SubElement(properties, "property", name=name, value=_legal(value))
    seen: Counter[tuple[str, str]] = Counter()
    for case in cases:
        # CI systems keep one case of each name, and could keep the one that passed.
        seen[case.group, case.name] += 1
        repeat = seen[case.group, case.name]
        _add_case(
            suite, case, case.name if repeat == 1 else f"{case.name} #{repeat}", result.folder
        )
    tools = (f"Tool {tool}: {phrases.TOOL_STATES[s]}" for tool, s in result.coverage.items())
    if remarks := [*tools, *result.notes]:
        SubElement(suite, "system-out").text = _legal("\n".join(remarks))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_case(suite: Element, case: _Case, name: str, folder: str) -> None:
    group = _legal(f"shakeout.{case.group}")
    element = SubElement(suite, "testcase", classname=group, name=_legal(name), time="0")
    if case.origin:
        element.set("file", _legal(phrases.path_of(case.origin[0], folder)))
        element.set("line", str(case.origin[0].line))
    if case.verdict:
        verdict = SubElement(element, case.verdict, message=_legal(case.message))
        verdict.text = _legal(case.text or case.message)


def _of_search(result: ExploreResult) -> Iterator[_Case]:
    name = "the agent can be explored"
    if result.problem:
        text = f"{result.problem}\n\n{result.agent_output}".strip()
        yield _Case("search", name, "error", result.problem.splitlines()[0], text)
    elif result.stopped_by == "interrupt":
        yield _Case("search", name, "error", "The search was interrupted.")
    else:
        yield _Case("search", name)
    for caveat in phrases.caveats(result):
        yield _Case(
            "search", caveat.topic, "error" if caveat.bars_a_pass else "skipped", caveat.text
        )
    for each in result.unknown:
        yield _Case("unknown", f"when {phrases.cause(each)}", "error", f"Unknown: {each.reason}")


def _of_findings(result: ExploreResult, review: str) -> Iterator[_Case]:
    def case(finding: Finding, verdict: _Verdict, prefix: str) -> _Case:
        name = f"when {phrases.cause(finding)}"
        if finding.assumes:
            name += f", and {phrases.ASSUMPTIONS[finding.assumes]}"
        text = _story(finding, result.folder, review)
        return _Case(finding.oracle, name, verdict, prefix + finding.message, text, finding.origin)

    for each in result.findings:
        yield (
            case(each, "failure", "") if result.counts(each) else case(each, "skipped", "Warning: ")
        )
    for each in result.unstable:
        verdict: _Verdict = "error" if result.counts(each) else "skipped"
        yield case(each, verdict, f"Unstable, {phrases.replay_rate(each)}: ")
    for each in result.accepted:
        yield case(each, "skipped", "Accepted: ")


def _story(finding: Finding, folder: str, review: str) -> str:
    rows = [
        *phrases.facts(finding, folder).items(),
        *(("Also", phrases.other_trigger(each, finding)) for each in finding.other_triggers),
        ("Replay", phrases.replay_command(finding)),
        *(("Saved", each) for each in finding.fixtures if each != finding.fixture),
        ("Review", phrases.if_intended(finding, review) if finding.is_stable else None),
        ("Guard", finding.guard and f"{finding.guard}:\n\n{finding.snippet}"),
    ]
    return f"{finding.headline}\n{_labelled(rows)}"


def _of_question(question: Question, result: ExploreResult, review: str) -> _Case:
    text = _labelled([*phrases.question_facts(question, result.folder).items(), ("Review", review)])
    verdict: _Verdict = "error" if result.strict else "skipped"
    message = f"Question: {question.question}"
    return _Case("questions", question.about, verdict, message, text, question.origin)


def _labelled(rows: Iterable[tuple[str, str | None]]) -> str:
    return "\n".join(f"{label:<9}{text}" for label, text in rows if text)


def _of_tools(result: ExploreResult) -> Iterator[_Case]:
    """A tool that was judged is no case: its verdicts are the findings and the single faults."""
    for tool, state in result.coverage.items():
        if state in phrases.NOT_JUDGED:
            yield _Case("tools", tool, "skipped", f"Not judged: {phrases.TOOL_STATES[state]}")


def _of_cells(result: ExploreResult) -> Iterator[_Case]:
    """The other outcomes are cases already, as findings or as unknown trials."""
    for cell in result.cells:
        group = f"faults.{party_of(cell.fault.site)}"
        name = f"{fault_name(cell.fault)} at {cell.fault.site}"
        if cell.outcome == "passed":
            yield _Case(group, name)
        elif cell.outcome == "untried":
            yield _Case(group, name, "skipped", f"Untried: {cell.cause}")


def _legal(text: str) -> str:
    return inert(text).translate(_NONCHARACTERS)
