"""Findings as GitHub's workflow commands, which it shows at their lines in a pull request."""

import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from shakeout.chaos.result import ChaosRunResult
from shakeout.chaos.results_file import is_deferred
from shakeout.explore.explain.result import ExploreResult
from shakeout.explore.log.frames import Frames
from shakeout.report import phrases
from shakeout.report.experiments import explain
from shakeout.report.style import inert

_IN_A_MESSAGE = {ord("%"): "%25", ord("\n"): "%0A"}
_IN_A_PROPERTY = _IN_A_MESSAGE | {ord(":"): "%3A", ord(","): "%2C"}

Place = tuple[str | Path, int | None]


@contextmanager
def annotating(wanted: bool, *, on_stderr: bool) -> Iterator[list[str]]:
    """Prints, as it ends, the annotations that were put in its list.

    Until then the runner is told to obey no command, since a report quotes the agent's own words.
    """
    stream, lines = sys.stderr if on_stderr else sys.stdout, list[str]()
    token = wanted and os.environ.get("GITHUB_ACTIONS") == "true" and secrets.token_hex(16)
    if token:
        print(f"::stop-commands::{token}", file=stream, flush=True)
    try:
        yield lines
    finally:
        for line in [f"::{token}::"] * bool(token) + (lines if wanted else []):
            print(line, file=stream, flush=True)


def of_exploration(result: ExploreResult, scenario: Path | None) -> Iterator[str]:
    def place(origin: Frames) -> Place | None:
        if origin:
            return phrases.path_of(origin[0], result.folder), origin[0].line
        return (scenario, None) if scenario else None

    if result.problem:
        yield annotation("error", "Nothing could be explored", [result.problem], place(()))
    for finding in (*result.findings, *result.unstable):
        level = "error" if result.counts(finding) and finding.is_stable else "warning"
        facts = phrases.facts(finding, result.folder)
        if replay := phrases.replay_command(finding):
            facts["Replay"] = replay
        lines = [f"{label}: {text}" for label, text in facts.items()] + [finding.snippet or ""]
        yield annotation(level, finding.headline, lines, place(finding.origin))
    for question in result.questions:
        facts = phrases.question_facts(question, result.folder)
        lines = [f"{label}: {text}" for label, text in facts.items()]
        level = "warning" if result.strict else "notice"
        yield annotation(level, f"Question: {question.about}", lines, place(question.origin))


def of_run(result: ChaosRunResult, experiment: Path, agent_folder: Path | None) -> Iterator[str]:
    """A saved finding that fails points at the agent's line, and anything else at its own file."""
    if result.status == "passed" or is_deferred(result):
        return
    place: Place = (experiment, None)
    for evidence in (each for oracle in result.oracle_results for each in oracle.evidence):
        file, _, line = evidence.id.rpartition(":")
        if agent_folder is not None and line.isdigit():
            place = (agent_folder / file, int(line))
            break
    level = "error" if result.status == "failed" else "warning"
    yield annotation(level, f"{result.experiment_id} {result.status}", explain(result), place)


def annotation(level: str, title: str, lines: Iterable[str], place: Place | None) -> str:
    properties = {}
    if place is not None:
        # GitHub takes paths from the top of the repository, wherever the step runs.
        top = os.path.realpath(os.environ.get("GITHUB_WORKSPACE") or ".")
        properties["file"] = os.path.relpath(os.path.realpath(place[0]), top)
        properties |= {"line": str(place[1])} if place[1] else {}
    properties["title"] = title
    listed = ",".join(f"{k}={inert(v).translate(_IN_A_PROPERTY)}" for k, v in properties.items())
    message = inert("\n".join(filter(None, lines))).translate(_IN_A_MESSAGE)
    return f"::{level} {listed}::{message}"
