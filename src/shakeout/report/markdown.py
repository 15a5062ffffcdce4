"""An exploration as a short Markdown summary for a CI job's page."""

import re
from collections.abc import Iterable, Iterator

from shakeout.base.wording import clip, count
from shakeout.explore.explain.result import ExploreResult, Finding
from shakeout.report import phrases
from shakeout.report.grid import outcome_counts
from shakeout.report.style import inert

_MOST_LISTED = 5
_MOST_TRIGGERS = 3
_LONGEST_QUOTE = 300


def markdown_summary(result: ExploreResult, review: str) -> str:
    return "\n\n".join(_blocks(result, review)) + "\n"


def _blocks(result: ExploreResult, review: str) -> Iterator[str]:
    yield "<!-- Shakeout summary, format 1 -->"
    yield f"## Shakeout: {result.status}"
    tally = phrases.tally(result)
    agent = f" Agent: {_quoted(result.command)}" if result.command else ""
    yield f"{tally[0].upper()}{tally[1:]}.{agent}"
    if counts := outcome_counts(result.cells):
        yield f"Single faults: {', '.join(f'{outcome} {n:,}' for outcome, n in counts.items())}."
    if result.stopped_by == "interrupt":
        yield "The search was interrupted."
    if result.problem:
        yield _list([_quoted(line) for line in result.problem.splitlines() if line.strip()])
    for number, finding in enumerate(result.findings, 1):
        warning = "" if result.counts(finding) else "Warning: "
        yield f"### {number}. {warning}{_title(finding.headline)} ({_code(finding.oracle)})"
        yield _story(finding, result.folder, review)
    for number, question in enumerate(result.questions, 1):
        yield f"### Question {number}: {_quoted(question.about)}"
        facts = phrases.question_facts(question, result.folder)
        yield _rows({label: _quoted(text) for label, text in facts.items()})
    if result.questions:
        yield f"{phrases.about_questions(result)} To answer: {_code(review)}"
    if kinds := phrases.resilience(result):
        yield "### Under each kind of fault"
        yield _rows({label: _code(text) for label, text in kinds.items()})
    if result.coverage:
        yield "### Tools"
        lines = phrases.tool_lines(result)
        yield _bullets(f"{_quoted(tools)}: {phrases.TOOL_STATES[state]}" for tools, state in lines)
    for title, items in _remarks(result).items():
        if items:
            yield f"### {title}"
            yield _list(items)
    if result.notes:
        yield "### Notes"
        yield _bullets(_code(" ".join(each.split())) for each in result.notes)
    yield "The rest is in `report.html`, beside this file."


def _story(finding: Finding, folder: str, review: str) -> str:
    facts = phrases.facts(finding, folder)
    rows = {label: _quoted(text) for label, text in facts.items() if label != "Then"}
    rows |= {label: _escaped(facts[label]) for label in ("Assumes", "Fix") if label in facts}
    if others := phrases.some_other_triggers(finding, _MOST_TRIGGERS):
        rows["Also"] = "; ".join(map(_quoted, others))
    if command := phrases.replay_command(finding):
        more = len(finding.fixtures) - 1
        rows["Replay"] = _code(command) + (f" (and {count(more, 'more file')})" if more else "")
    if advice := phrases.if_intended(finding, review):
        rows["Review"] = _code(advice)
    if not finding.guard:
        return _rows(rows)
    return f"{_rows(rows | {'Guard': finding.guard})}\n\n```python\n{finding.snippet}\n```"


def _remarks(result: ExploreResult) -> dict[str, list[str]]:
    return {
        "Unstable": [f"{_brief(each)}: {phrases.replay_rate(each)}" for each in result.unstable],
        "Unknown": [
            f"{count(len(group), 'trial')} could not be judged: {_quoted(group[0].reason)}"
            for group in phrases.by_reason(result.unknown)
        ],
        "Accepted": [
            f"{_brief(each)}: {_quoted(each.accepted_because or 'no reason given')}"
            for each in result.accepted
        ],
        "Not covered": [_quoted(each.text) for each in phrases.caveats(result)],
    }


def _brief(finding: Finding) -> str:
    return f"{_code(finding.oracle)} when {_quoted(phrases.cause(finding))}"


def _list(items: list[str]) -> str:
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 1], f"and {len(items) - _MOST_LISTED + 1:,} more"]
    return _bullets(items)


def _rows(rows: dict[str, str]) -> str:
    return _bullets(f"**{label}:** {text}" for label, text in rows.items())


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {each}" for each in items)


def _title(headline: str) -> str:
    """A headline may name a route or a tool, and those are the user's text."""
    return headline if re.fullmatch(r"[A-Za-z ,'/-]+", headline) else _quoted(headline)


def _quoted(text: str) -> str:
    return _code(clip(text, _LONGEST_QUOTE))


def _code(text: str) -> str:
    """A code span is the one place where CI sites do not link addresses, @names and #numbers."""
    line = inert(text).replace("\n", r"\n")
    fence = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    padding = " " if "`" in line or not line else ""
    return f"{fence}{padding}{line}{padding}{fence}"


def _escaped(advice: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$]", r"\\\g<0>", inert(" ".join(advice.split())))
