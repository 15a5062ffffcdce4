"""A diagnosis in the terminal, and the phrases that its page shares."""

from collections import defaultdict

from rich.console import Console

from shakeout.base.durations import duration_text
from shakeout.base.wording import count, listed
from shakeout.flaky.report import Category, Entry, Report
from shakeout.flaky.tally import spans
from shakeout.report.style import STATUS_STYLES, say

TITLES: dict[Category, str] = {
    "race": "Racing",
    "timeout": "Timed out",
    "failure": "Broken",
    "flake": "Flaky",
    "slow": "Slow",
}
_PROBLEMS = {
    "build": "Build failure",
    "crash": "Crash",
    "timeout": "Timeout",
    "no-tests": "No tests",
    "bad-report": "Unreadable report",
    "setup": "Setup failure",
    "teardown": "Teardown failure",
}
_STOPPED = {
    "interrupt": "Interrupted, so this report is partial.",
    "fail-fast": "Stopped early, as asked.",
    "problem": "Stopped early, since further iterations would fare no better.",
}
_MOST_SHOWN = 20
_MOST_PROBLEMS = 5


def show_diagnosis(to: Console, report: Report) -> None:
    for title, message in problems(report)[:_MOST_PROBLEMS]:
        say(to, title, "bold yellow")
        for line in message.splitlines():
            say(to, line, indent=3)
        to.print()
    for category, entries in report.unexplained.items():
        if entries:
            say(
                to,
                f"{TITLES[category]} ({len(entries)})",
                "bold" if category == "slow" else "bold red",
            )
            for entry in entries[:_MOST_SHOWN]:
                say(to, _one_line(entry.name), indent=3)
                say(to, _figures_and_log(category, entry), "dim", indent=6)
            if len(entries) > _MOST_SHOWN:
                say(to, f"and {len(entries) - _MOST_SHOWN:,} more, in report.csv", "dim", indent=3)
            to.print()
    rows = measured(report)
    for cause in report.causes:
        say(to, f"{cause.cause}: {_one_line(cause.test)}", "bold red")
        say(to, cause.detail, indent=3)
        if row := rows.get(cause.test):
            say(to, _figures_and_log(*row), "dim", indent=3)
        say(to, f"$ {cause.reproduce}", "dim", indent=3)
        to.print()
    say(to, f"{report.status.capitalize()}: {tally(report)}", STATUS_STYLES[report.status])
    for sentence in remarks(report):
        say(to, sentence)


def measured(report: Report) -> dict[str, tuple[Category, Entry]]:
    """What the iterations saw of each test that went wrong in them."""
    return {entry.name: (kind, entry) for kind, entry in report.flagged if kind != "slow"}


def problems(report: Report) -> list[tuple[str, str]]:
    """Titles and messages. Iterations with the same trouble share one."""
    alike: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for index, problem in report.problems:
        alike[problem.kind, problem.message.partition("\n")[0]].append((index, problem.message))
    found = [("The diagnosis could not finish", report.error)] if report.error else []
    for (kind, _), cases in alike.items():
        where = f"iteration{'s' * (len(cases) > 1)} {spans([index for index, _ in cases])}"
        found.append((f"{_PROBLEMS[kind]} in {where}", cases[0][1]))
    return found


def tally(report: Report) -> str:
    found = [f"{len(e):,} {TITLES[name].lower()}" for name, e in report.unexplained.items() if e]
    if report.run.experiments:
        causes = count(len(report.causes), "cause")
        found.append(f"{causes} from {count(report.run.experiments, 'experiment')}")
    tests = count(report.summary.distinct_named_tests, "test")
    return f"{tests} in {count(report.iterations, 'iteration')}" + (
        f"; {listed(found)}." if found else "."
    )


def remarks(report: Report) -> list[str]:
    summary, found = report.summary, []
    if report.run.stopped_by:
        found.append(_STOPPED[report.run.stopped_by])
    if summary.flake_failing_iterations:
        bounds = interval(
            summary.flake_iteration_fail_rate_lower, summary.flake_iteration_fail_rate_upper
        )
        found.append(
            f"Flaky tests failed {summary.flake_failing_iterations:,} of "
            f"{count(report.iterations, 'iteration')} ({bounds})."
        )
    if summary.fail_rate_ceiling and not report.causes:
        found.append(
            f"After {count(report.iterations, 'clean iteration')}, the failure rate is below about "
            f"{percent(summary.fail_rate_ceiling)}, with 95% confidence. A test that fails once in "
            f"100 runs had a {percent(0.99**report.iterations)} chance of going unseen."
        )
    if forked := sum(each.forked for each in report.iteration_summaries):
        seeds = count(len({each.hash_seed for each in report.iteration_summaries}), "hash seed")
        found.append(
            f"{count(forked, 'iteration')} ran from a warm parent, which left {seeds} in all; "
            "--cold starts each afresh."
        )
    return found


def figures(category: Category, entry: Entry) -> str:
    if category == "slow":
        return (
            f"up to {duration_text(entry.max_elapsed)}, usually {duration_text(entry.p50_elapsed)}"
        )
    runs = count(entry.judged_runs, "run")
    if category == "race":
        return f"raced in {len(entry.logs[0].iterations):,} of {runs}"
    if category == "timeout":
        return f"timed out in {entry.timeouts:,} of {runs}"
    bounds = interval(entry.fail_rate_lower, entry.fail_rate_upper)
    return f"failed {entry.fails:,} of {runs} ({bounds})"


def interval(lower: float | None, upper: float | None) -> str:
    return f"95% interval {percent(lower or 0)} to {percent(upper or 0)}"


def percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or not share else f"{max(share, 1e-6) * 100:.2g}%"


def _figures_and_log(category: Category, entry: Entry) -> str:
    log = entry.logs[0]
    return f"{figures(category, entry)}; see {log.path_of(log.iterations[0])}"


def _one_line(name: str) -> str:
    return name.replace("\n", "\\n")
