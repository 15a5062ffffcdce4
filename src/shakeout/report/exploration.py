"""An exploration as short stories, worst first."""

from pathlib import Path

from rich.console import Console
from rich.text import Text

from shakeout.base.wording import count
from shakeout.explore.explain.result import ExploreResult, Finding
from shakeout.report import phrases
from shakeout.report.style import LABEL_WIDTH, STATUS_STYLES, labelled, plain, say

_MOST_LISTED = 5
_MOST_TRIGGERS = 3
_MOST_FILES = 2
_STYLES = {"Where": "cyan", "Harm": "bold", "Asks": "bold", "Replay": "cyan", "": "green"}
_COPIED = ("Where", "Replay", "Saved", "Review")  # these hold paths, so they are never wrapped


def show_exploration(to: Console, result: ExploreResult, out: Path | None = None) -> None:
    """`out` is where the result is saved."""
    if result.problem:
        first, *hints = result.problem.splitlines()
        say(to, first, "bold red")
        for line in hints:
            say(to, line, indent=2)
        if result.agent_output:
            say(to, f"\n{result.agent_output}")
        to.print()
    review = phrases.review_command(result, out)
    snippets: dict[str | None, int] = {}
    for number, finding in enumerate(result.findings, 1):
        snippet_at = snippets.setdefault(finding.snippet, number)
        _show_finding(to, result, number, snippet_at, review)
    _show_questions(to, result, review)
    _show_doubts(to, result)
    _show_coverage(to, result)
    _show_summary(to, result)


def show_facts(to: Console, facts: dict[str, str]) -> None:
    width = max([LABEL_WIDTH, *map(len, facts)])
    for label, text in facts.items():
        if label not in _COPIED:
            labelled(to, [(label, plain(text, _STYLES.get(label, "")))], width=width)
            continue
        for index, line in enumerate(text.split("\n")):
            margin = f"   {'' if index else label:<{width}} "
            row = Text.assemble((margin, "dim"), plain(line, _STYLES.get(label, "")))
            to.print(row, soft_wrap=True)


def _show_finding(
    to: Console, result: ExploreResult, number: int, snippet_at: int, review: str
) -> None:
    finding = result.findings[number - 1]
    colour, warning = ("red", "") if result.counts(finding) else ("yellow", "Warning: ")
    title = plain(f"{number}. {warning}{finding.headline}", f"bold {colour}")
    to.print(Text.assemble(title, plain(f"  {finding.oracle}", "dim")))
    facts = phrases.facts(finding, result.folder)
    if finding.guard and snippet_at != number:
        facts["Guard"] = f"{finding.guard}, with the lines under {snippet_at}"
    elif finding.guard:
        facts |= {"Guard": f"{finding.guard}:", "": finding.snippet or ""}
    more = {
        "Also": "\n".join(phrases.some_other_triggers(finding, _MOST_TRIGGERS)),
        "Replay": phrases.replay_command(finding),
        "Saved": finding.fixture and _other_files(finding),
        "Review": phrases.if_intended(finding, review),
    }
    show_facts(to, facts | {label: text for label, text in more.items() if text})
    to.print()


def _other_files(finding: Finding) -> str:
    files = finding.fixtures[1:]
    if len(files) > _MOST_FILES:
        files[_MOST_FILES - 1 :] = [f"and {len(files) - _MOST_FILES + 1} more, named in the report"]
    return "\n".join(files)


def _show_questions(to: Console, result: ExploreResult, review: str) -> None:
    for number, question in enumerate(result.questions, 1):
        say(to, f"Question {number}: {question.about}", "bold blue")
        show_facts(to, phrases.question_facts(question, result.folder))
        to.print()
    if result.questions:
        say(to, f"{phrases.about_questions(result)} To answer:  {review}\n")


def _show_doubts(to: Console, result: ExploreResult) -> None:
    for each in result.unstable:
        say(to, f"Unstable: {each.oracle}, {phrases.replay_rate(each)}", "bold yellow")
        facts = phrases.facts(each, result.folder)
        show_facts(to, {name: facts[name] for name in ("Where", "Fault", "Harm") if name in facts})
    for each in result.accepted:
        say(
            to,
            f"Accepted: {each.oracle}, when {phrases.cause(each)} ({each.accepted_because})",
            "dim",
        )
    if result.unknown:
        say(
            to, f"Unknown: {count(len(result.unknown), 'trial')} could not be judged", "bold yellow"
        )
        for example, *others in phrases.by_reason(result.unknown)[:_MOST_LISTED]:
            more = f" (and {len(others)} more)" if others else ""
            say(to, f"When {phrases.cause(example)}: {example.reason}{more}", indent=3)
    if result.unstable or result.unknown or result.accepted:
        to.print()


def _show_coverage(to: Console, result: ExploreResult) -> None:
    if kinds := phrases.resilience(result):
        say(to, "Under each kind of fault, the agent", "bold")
        show_facts(to, kinds)
    if result.coverage:
        say(to, "Tools", "bold")
    for tools, state in phrases.tool_lines(result):
        style = "yellow" if state in phrases.NOT_JUDGED else ""
        say(to, f"{tools}: {phrases.TOOL_STATES[state]}", style, indent=3)
    for note in result.notes:
        say(to, f"Note: {note}", "dim")
    if kinds or result.coverage or result.notes:
        to.print()


def _show_summary(to: Console, result: ExploreResult) -> None:
    status = (f"{result.status.capitalize()}: ", STATUS_STYLES[result.status])
    to.print(Text.assemble(status, phrases.tally(result)))
    for text, style in (
        (phrases.idle_oracles(result), "yellow"),
        (phrases.left_untried(result), "yellow" if result.untried_singles else "dim"),
        (phrases.unreached(result), "dim"),
    ):
        if text:
            say(to, text, style)
