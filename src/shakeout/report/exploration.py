"""An exploration as short stories, worst first."""

from rich.console import Console, RenderableType
from rich.text import Text

from shakeout.base.wording import count
from shakeout.explore.explain.result import ExploreResult, Finding
from shakeout.report import phrases
from shakeout.report.style import STATUS_STYLES, labelled, plain, say

_MOST_LISTED = 5


def show_exploration(to: Console, result: ExploreResult) -> None:
    if result.problem:
        first, *hints = result.problem.splitlines()
        say(to, first, "bold red")
        for line in hints:
            say(to, line, indent=2)
        if result.agent_output:
            say(to, f"\n{result.agent_output}")
        to.print()
    snippets: dict[str | None, int] = {}
    for number, group in enumerate(phrases.by_harm(result.findings), 1):
        shown_at = snippets.setdefault(group[0].snippet, number)
        _show_group(to, number, group, result.counts(group[0]), shown_at)
    _show_doubts(to, result)
    _show_summary(to, result)


def _show_group(
    to: Console, number: int, group: list[Finding], counts: bool, snippet_at: int
) -> None:
    first, *others = group
    colour, warning = ("red", "") if counts else ("yellow", "Warning: ")
    to.print(
        Text.assemble(
            (f"{number}. {warning}{first.headline}", f"bold {colour}"), (f"  {first.oracle}", "dim")
        )
    )
    rows: list[tuple[str, RenderableType]] = [("Fault", plain(phrases.cause(first)))]
    if first.assumes:
        rows.append(("Assumes", plain(phrases.ASSUMPTIONS[first.assumes])))
    rows += [
        ("Then", plain(phrases.aftermath(first))),
        ("Harm", plain(first.message, "bold")),
        ("Fix", plain(first.fix)),
    ]
    if first.guard and snippet_at != number:
        rows.append(("Guard", plain(f"{first.guard}, with the lines under {snippet_at}")))
    elif first.guard:
        rows += [("Guard", plain(f"{first.guard}:")), ("", plain(first.snippet or "", "green"))]
    also = [_also(each, first) for each in others]
    if len(also) > _MOST_LISTED:
        also[_MOST_LISTED - 1 :] = [f"in {len(also) - _MOST_LISTED + 1} more ways"]
    if also:
        rows.append(("Also", plain("\n".join(also))))
    labelled(to, rows)
    if command := phrases.replay_command(first):
        to.print(Text.assemble(("   Replay  ", "dim"), plain(command, "cyan")), soft_wrap=True)
    to.print()


def _also(finding: Finding, first: Finding) -> str:
    needs_another = finding.guard and finding.snippet != first.snippet
    guard = f" (needs {finding.guard}; the report has its lines)" if needs_another else ""
    return f"when {phrases.cause(finding)}{guard}"


def _show_doubts(to: Console, result: ExploreResult) -> None:
    for each in result.unstable:
        say(to, f"Unstable: {each.oracle}, {phrases.replay_rate(each)}", "bold yellow")
        labelled(to, [("Fault", plain(phrases.cause(each))), ("Harm", plain(each.message))])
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


def _show_summary(to: Console, result: ExploreResult) -> None:
    status = (f"{result.status.capitalize()}: ", STATUS_STYLES[result.status])
    to.print(Text.assemble(status, phrases.tally(result)))
    for text, style in (
        (phrases.idle_oracles(result), "yellow"),
        (phrases.left_untried(result), "dim"),
        (phrases.unreached(result), "dim"),
    ):
        if text:
            say(to, text, style)
