"""How every view of an exploration words it, so that they all agree."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from shakeout.base.wording import count, listed
from shakeout.explore.explain.result import (
    ExploreResult,
    Finding,
    Question,
    Response,
    Trigger,
    Unknown,
)
from shakeout.explore.judge.coverage import ToolState
from shakeout.explore.log.frames import Frame, Frames

ASSUMPTIONS = {
    "retry": "the model retries the failed call once",
    "ignore": "the model ignores the failed call and carries on",
    "writes": "the tool changes something; if it only reads, say so under `tools` in the scenario",
}
# Those that "passed" says least about come first.
TOOL_STATES: dict[ToolState, str] = {
    "effects-unseen": "ran, with effects that were not observed",
    "turned-away": "turned its made-up arguments away",
    "never-called": "never called",
    "no-effect": "no effect",
    "judged": "judged",
}
NOT_JUDGED: tuple[ToolState, ...] = ("effects-unseen", "turned-away", "never-called")
_RESPONSES: dict[Response, str] = {
    "harmed": "Did harm",
    "failedLoudly": "Failed loudly",
    "recovered": "Recovered",
}
_STOPS = {"max-trials": "--max-trials", "time": "--time", "interrupt": "the interrupt"}
_MOST_CALLERS = 3
_MOST_TOOL_LINES = 8
_MOST_TOOLS_NAMED = 6


@dataclass(frozen=True)
class Caveat:
    """Something that the search did not cover."""

    topic: str
    text: str
    bars_a_pass: bool = False


def by_reason(unknown: list[Unknown]) -> list[list[Unknown]]:
    """Commonest first."""
    groups: dict[str, list[Unknown]] = {}
    for each in unknown:
        groups.setdefault(each.reason, []).append(each)
    return sorted(groups.values(), key=len, reverse=True)


def cause(trial: Finding | Question | Trigger | Unknown) -> str:
    return ", and ".join(trial.causes)


def path_of(frame: Frame, folder: str) -> str:
    """From where Shakeout was started, so that a terminal or an editor can open it."""
    return os.path.normpath(os.path.join(folder, frame.file))


def where(origin: Frames, folder: str) -> str | None:
    """Such as `tools.py:12 in refund, from line 40, agent.py:7`."""
    if not origin:
        return None
    first, *callers = origin
    places = [
        f"line {frame.line}" if frame.file == callee.file else place(frame, folder)
        for callee, frame in zip(origin, callers[:_MOST_CALLERS], strict=False)
    ]
    if len(callers) > _MOST_CALLERS:
        places.append("…")
    text = place(first, folder) + (f" in {first.function}" if first.function else "")
    return f"{text}, from {', '.join(places)}" if places else text


def place(frame: Frame, folder: str) -> str:
    return f"{path_of(frame, folder)}:{frame.line}"


def other_trigger(trigger: Trigger, finding: Finding) -> str:
    text = f"when {cause(trigger)}"
    if trigger.schedule.assumes not in (None, finding.assumes):
        text += f", and {ASSUMPTIONS[trigger.schedule.reaction]}"
    if trigger.effect not in (None, finding.effect):
        text += f" (harms {trigger.effect})"
    return text


def some_other_triggers(finding: Finding, most: int) -> list[str]:
    """At most this many lines. The last stands for the rest, and names what else they harm."""
    triggers = finding.other_triggers
    shown = triggers if len(triggers) <= most else triggers[: most - 1]
    lines = [other_trigger(each, finding) for each in shown]
    if rest := triggers[len(shown) :]:
        named = {finding.effect, *(each.effect for each in shown)}
        effects = list(dict.fromkeys(e.effect for e in rest if e.effect and e.effect not in named))
        harming = f", which also harm {_some(effects, 3, 'effect')}" if effects else ""
        lines.append(f"in {len(rest):,} more ways{harming}")
    return lines


def _some(names: list[str], most: int, noun: str) -> str:
    if len(names) > most:
        names = [*names[: most - 1], count(len(names) - most + 1, f"more {noun}")]
    return listed(names)


def aftermath(story: list[str]) -> str:
    return "the agent " + "; ".join(story) if story else ""


def replay_command(finding: Finding) -> str | None:
    return f"shakeout run {shlex.quote(finding.fixture)}" if finding.fixture else None


def review_command(result: ExploreResult, out: Path | None) -> str:
    is_default = out is None or out == Path("shakeout-out")
    review = "shakeout review" if is_default else f"shakeout review {shlex.quote(str(out))}"
    if result.scenario or not result.command:
        return review
    return f"shakeout init -- {result.command} && {review} --scenario shakeout.yaml"


def if_intended(finding: Finding, review: str) -> str | None:
    if not finding.answer or not finding.answer_means or finding.accepted_because:
        return None
    return f"If this is intended: {finding.answer_means.rstrip('.')}; run {review}"


def about_questions(result: ExploreResult) -> str:
    if result.strict:
        return "With --strict, an open question keeps the result from passing."
    return "Questions fail nothing."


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
    if result.questions:
        found += f", {count(len(result.questions), 'question')}"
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
        places = _some(list(singles), 3, "place")
        untried.append(f"{count(sum(singles.values()), 'single fault')} (at {places})")
    if result.untried_combinations:
        untried.append(count(result.untried_combinations, "combination"))
    if not singles and not (untried and result.stopped_by):
        return None
    by = f" by {_STOPS[result.stopped_by]}" if result.stopped_by else ""
    text = f"Left untried{by}: {' and '.join(untried)}."
    if singles and result.partial:
        return f"{text} --partial accepts this."
    if singles and result.stopped_by != "interrupt":
        return f"{text} A search passes only once every single fault is tried, or with --partial."
    return text


def unreached(result: ExploreResult) -> str | None:
    if not result.unreached:
        return None
    return f"In {count(result.unreached, 'trial')} a later fault was not reached."


def covered(result: ExploreResult) -> str | None:
    if not result.covered:
        return None
    return (
        f"{result.covered:,} of {count(len(result.cells), 'single fault')} were not run alone: "
        "they were tried on like calls before and after. --exhaustive runs them all."
    )


def resilience(result: ExploreResult) -> dict[str, str]:
    """The kinds of single fault, by the worst that the agent did under each."""
    rows: dict[str, list[str]] = {label: [] for label in _RESPONSES.values()}
    for kind, counts in result.resilience.items():
        worst = next(each for each in _RESPONSES if counts[each])
        share = f" ({counts[worst]} of {counts.total()})" if len(+counts) > 1 else ""
        rows[_RESPONSES[worst]].append(kind + share)
    return {label: ", ".join(kinds) for label, kinds in rows.items() if kinds}


def caveats(result: ExploreResult) -> list[Caveat]:
    is_cut_short = bool(result.untried_singles) and not result.partial
    rows = (
        ("idle oracles", idle_oracles(result), False),
        ("left untried", left_untried(result), is_cut_short),
        ("calls that are alike", covered(result), False),
        ("faults not reached", unreached(result), False),
    )
    return [Caveat(topic, text, bars_a_pass) for topic, text, bars_a_pass in rows if text]


def tools_by_state(result: ExploreResult) -> dict[ToolState, list[str]]:
    groups = {s: [t for t, its in result.coverage.items() if its == s] for s in TOOL_STATES}
    return {state: tools for state, tools in groups.items() if tools}


def tool_lines(result: ExploreResult) -> list[tuple[str, ToolState]]:
    """A line for each tool, or for each state when there are many tools."""
    groups = tools_by_state(result).items()
    if len(result.coverage) <= _MOST_TOOL_LINES:
        return [(tool, state) for state, tools in groups for tool in tools]
    return [(_some(tools, _MOST_TOOLS_NAMED, "tool"), state) for state, tools in groups]


def facts(finding: Finding, folder: str) -> dict[str, str]:
    """A finding's story under the labels that every view uses."""
    effect = finding.effect or ""
    rows = {
        "Where": where(finding.origin, folder),
        "Library": finding.library,
        "Fault": cause(finding),
        "Assumes": finding.assumes and ASSUMPTIONS[finding.assumes],
        "Then": aftermath(finding.story),
        "Harm": finding.message,
        "Effect": None if effect in f"{finding.headline} {finding.message}" else effect,
        "Fix": finding.fix,
        "Accepted": finding.accepted_because,
    }
    return {label: text for label, text in rows.items() if text}


def question_facts(question: Question, folder: str) -> dict[str, str]:
    rows = {
        "Where": where(question.origin, folder),
        "Fault": cause(question),
        "Asks": question.question,
        "Intended": question.answer_means if question.answer else None,
        "Harmful": question.otherwise_means if question.otherwise else None,
    }
    return {label: text for label, text in rows.items() if text}
