"""How every view of an exploration groups it and words it, so that they all agree."""

import shlex
from dataclasses import dataclass

from shakeout.base.wording import count, listed
from shakeout.explore.explain.result import ExploreResult, Finding, Unknown

ASSUMPTIONS = {
    "retry": "the model retries the failed call once",
    "ignore": "the model ignores the failed call and carries on",
    "writes": "the tool changes something; if it only reads, say so under `tools` in the scenario",
}
_STOPS = {"max-trials": "--max-trials", "time": "--time", "interrupt": "the interrupt"}


@dataclass(frozen=True)
class Caveat:
    """Something that the search did not cover."""

    topic: str
    text: str


def by_harm(findings: list[Finding]) -> list[list[Finding]]:
    groups: dict[object, list[Finding]] = {}
    for each in findings:
        groups.setdefault((each.oracle, each.assumes), []).append(each)
    return list(groups.values())


def by_reason(unknown: list[Unknown]) -> list[list[Unknown]]:
    """Commonest first."""
    groups: dict[str, list[Unknown]] = {}
    for each in unknown:
        groups.setdefault(each.reason, []).append(each)
    return sorted(groups.values(), key=len, reverse=True)


def cause(trial: Finding | Unknown) -> str:
    return ", and ".join(trial.causes)


def aftermath(finding: Finding) -> str:
    return "the agent " + "; ".join(finding.story)


def replay_command(finding: Finding) -> str | None:
    return f"shakeout run {shlex.quote(finding.fixture)}" if finding.fixture else None


def replay_rate(finding: Finding) -> str:
    if not finding.replays:
        return "not yet replayed"
    return f"failed {finding.failed_replays} of {finding.replays} replays"


def tally(result: ExploreResult) -> str:
    if result.problem and not result.findings:
        return "the agent could not be explored"
    if result.stopped_by == "interrupt" and not result.cells:
        return "interrupted before any fault was tried"
    failures = sum(map(result.counts, result.findings))
    found = count(failures, "finding") if failures else "no findings"
    if warnings := len(result.findings) - failures:
        found += f" and {count(warnings, 'warning')}"
    if (harms := len(by_harm(result.findings))) < len(result.findings):
        found += f" ({count(harms, 'kind')} of harm)"
    tried = sum(each.outcome != "untried" for each in result.cells)
    if tried < len(result.cells):
        found = f"only {tried} of {len(result.cells)} single faults tried; {found}"
    how = "forked" if result.forked else "fresh processes"
    how += ", waits skipped" if result.time_skipped else ", real waits"
    return f"{found} in {count(result.trials, 'trial')}, {result.duration_ms / 1000:.1f} s ({how})"


def idle_oracles(result: ExploreResult) -> str | None:
    if not result.idle_oracles:
        return None
    return (
        f"No effect was seen, so {listed(result.idle_oracles)} had nothing to judge. If the agent "
        "changes anything, declare where under `services` or `databases` in a scenario."
    )


def left_untried(result: ExploreResult) -> str | None:
    untried = []
    if singles := result.untried_singles:
        places = (
            list(singles)
            if len(singles) <= 3
            else [*list(singles)[:2], f"{len(singles) - 2} more places"]
        )
        untried.append(f"{count(sum(singles.values()), 'single fault')} (at {listed(places)})")
    if result.untried_combinations:
        untried.append(count(result.untried_combinations, "combination"))
    if not untried or not result.stopped_by:
        return None
    return f"Left untried by {_STOPS[result.stopped_by]}: {' and '.join(untried)}."


def unreached(result: ExploreResult) -> str | None:
    if not result.unreached:
        return None
    return f"In {count(result.unreached, 'trial')} a later fault was not reached."


def caveats(result: ExploreResult) -> list[Caveat]:
    texts = {
        "idle oracles": idle_oracles(result),
        "left untried": left_untried(result),
        "faults not reached": unreached(result),
    }
    return [Caveat(topic, text) for topic, text in texts.items() if text]


def facts(finding: Finding) -> dict[str, str]:
    """A finding's story under the labels that the terminal uses."""
    rows = {
        "Fault": cause(finding),
        "Assumes": finding.assumes and ASSUMPTIONS[finding.assumes],
        "Then": aftermath(finding),
        "Harm": finding.message,
        "Fix": finding.fix,
        "Accepted": finding.accepted_because,
        "Replay": replay_command(finding),
    }
    return {label: text for label, text in rows.items() if text}
