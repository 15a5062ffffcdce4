"""An exploration as a short Markdown summary for a CI job's page."""

import re
from collections.abc import Iterator

from shakeout.base.wording import clip, count
from shakeout.explore.explain.result import ExploreResult, Finding
from shakeout.report import phrases
from shakeout.report.grid import outcome_counts
from shakeout.report.style import inert

_MOST_LISTED = 5
_LONGEST_QUOTE = 300


def markdown_summary(result: ExploreResult) -> str:
    return "\n\n".join(_blocks(result)) + "\n"


def _blocks(result: ExploreResult) -> Iterator[str]:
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
    for number, group in enumerate(phrases.by_harm(result.findings), 1):
        first = group[0]
        warning = "" if result.counts(first) else "Warning: "
        yield f"### {number}. {warning}{first.headline} ({_code(first.oracle)})"
        yield _story(group)
    for title, items in _remarks(result).items():
        if items:
            yield f"### {title}"
            yield _list(items)
    yield "The rest is in `report.html`, beside this file."


def _story(group: list[Finding]) -> str:
    first, *others = group
    rows = [f"**Fault:** {_quoted(phrases.cause(first))}"]
    if others:
        rows[0] += f" (and {count(len(others), 'more way')})"
    if first.assumes:
        rows.append(f"**Assumes:** {phrases.ASSUMPTIONS[first.assumes]}")
    rows += [f"**Harm:** {_quoted(first.message)}", f"**Fix:** {_escaped(first.fix)}"]
    if command := phrases.replay_command(first):
        rows.append(f"**Replay:** {_code(command)}")
    if not first.guard:
        return _list(rows)
    return f"{_list([*rows, f'**Guard:** {first.guard}'])}\n\n```python\n{first.snippet}\n```"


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
        "Notes": [_quoted(each) for each in result.notes],
    }


def _brief(finding: Finding) -> str:
    return f"{_code(finding.oracle)} when {_quoted(phrases.cause(finding))}"


def _list(items: list[str]) -> str:
    if len(items) > _MOST_LISTED:
        items = [*items[: _MOST_LISTED - 1], f"and {len(items) - _MOST_LISTED + 1:,} more"]
    return "\n".join(f"- {each}" for each in items)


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
