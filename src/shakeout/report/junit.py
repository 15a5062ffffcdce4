"""An exploration as JUnit XML. Only what was tried and held is a pass."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from shakeout.explore.explain.result import ExploreResult, Finding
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


def junit_xml(result: ExploreResult) -> str:
    cases = [*_of_search(result), *_of_findings(result), *_of_cells(result)]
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
        _add_case(suite, case, case.name if repeat == 1 else f"{case.name} #{repeat}")
    if result.notes:
        SubElement(suite, "system-out").text = _legal("\n".join(result.notes))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_case(suite: Element, case: _Case, name: str) -> None:
    group = _legal(f"shakeout.{case.group}")
    element = SubElement(suite, "testcase", classname=group, name=_legal(name), time="0")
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
        yield _Case("search", caveat.topic, "skipped", caveat.text)
    for each in result.unknown:
        yield _Case("unknown", f"when {phrases.cause(each)}", "error", f"Unknown: {each.reason}")


def _of_findings(result: ExploreResult) -> Iterator[_Case]:
    for each in result.findings:
        if result.counts(each):
            yield _of_finding(each, "failure", "")
        else:
            yield _of_finding(each, "skipped", "Warning: ")
    for each in result.unstable:
        verdict: _Verdict = "error" if result.counts(each) else "skipped"
        yield _of_finding(each, verdict, f"Unstable, {phrases.replay_rate(each)}: ")
    for each in result.accepted:
        yield _of_finding(each, "skipped", "Accepted: ")


def _of_finding(finding: Finding, verdict: _Verdict, prefix: str) -> _Case:
    name = f"when {phrases.cause(finding)}"
    if finding.assumes:
        name += f", and {phrases.ASSUMPTIONS[finding.assumes]}"
    rows = (f"{label:<9}{text}" for label, text in phrases.facts(finding).items())
    text = "\n".join((finding.headline, *rows))
    if finding.guard:
        text += f"\n{'Guard':<9}{finding.guard}:\n\n{finding.snippet}"
    return _Case(finding.oracle, name, verdict, prefix + finding.message, text)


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
