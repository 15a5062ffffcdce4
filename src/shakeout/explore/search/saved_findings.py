"""Saving findings as experiment files, and reading such files back."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from shakeout.base.documents import Document
from shakeout.base.errors import InputError, suggest
from shakeout.base.files import write_text
from shakeout.explore.explain.result import Finding
from shakeout.explore.faults import find_type
from shakeout.explore.faults.model import ModelFault
from shakeout.explore.faults.moves import Move
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import ORACLES
from shakeout.explore.log.events import FileChange, ProcessRun
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import (
    MCP_OVER_STDIO,
    PYTHON_TOOLS,
    SUBPROCESSES,
    Fault,
    Schedule,
    Site,
    fault_json,
)
from shakeout.explore.log.stored import save_log
from shakeout.explore.scenario.reading import Scenario, scenario_in
from shakeout.explore.standin.prose import answer_opening

if TYPE_CHECKING:  # a search saves findings, and has no use for the runner
    from shakeout.chaos.loader import ExperimentFile

ADAPTER = "agent"

_ASKS_AGAIN = "askAgain"
_SEES_FILES = "files"
# A fault's place may hold a made-up argument, so a finding replays with those that it was found
# with. A file that a search wrote without this mark had the plain ones, and plain answers.
_INFORMED = {"madeUpArguments": "informed"}
_FILLER = {"the", "reply", "that", "calls", "with", "of", "to", "at", "in", "call"}
# A phase may be the clean runs, with a cold import in each.
_PHASE_TIMEOUT_MS = 600_000


@dataclass(frozen=True)
class SavedFinding:
    scenario: Scenario
    schedule: Schedule
    # False if its search saw no file change and no subprocess: they have no say in its replay.
    sees_files: bool = True


@dataclass
class Archive:
    """Where a search keeps what it has confirmed. Earlier files stay, with the user's edits."""

    scenario: Scenario
    out: Path
    seed: str
    redact: Callable[[str], str]
    saved: int = 0
    _clean_has_files: bool = False

    @staticmethod
    def folders_in(out: Path) -> list[Path]:
        return [out / "chaos", out / "logs"]

    def save_clean_runs(self, baseline: Baseline) -> None:
        self._clean_has_files = _has_files(baseline.log)
        names = ("clean", "clean-later", "clean-further")
        for name, log in zip(names, (*baseline.recorded, baseline.further), strict=True):
            if log is not None:
                save_log(log, self.out / "logs" / f"{name}.json", self.redact)

    def save(self, finding: Finding, log: Log) -> None:
        """Sets the finding's `fixture` and `log`."""
        layer = _layer_of(finding.schedule)
        folder = self.out / "chaos" / layer
        reference = _reference(self.scenario, folder, self.redact)
        content = _experiment(
            finding, layer, reference, self.seed, self._clean_has_files or _has_files(log)
        )
        steps = self.scenario.settings.script
        makes_up = steps is None or any(c.args is None for step in steps for c in step.calls)
        if makes_up or any(answer_opening(each.turn.request) for each in log.model_calls):
            content["target"]["selector"] = dict(_INFORMED)
        paths = (folder / f"{name}.yaml" for name in _names(finding))
        path = next(each for each in paths if not each.exists() or _holds(each, content))
        if not path.exists():
            document = {"schemaVersion": 1, "id": path.stem} | content
            text = yaml.dump(
                document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000
            )
            write_text(path, text)
        log_path = self.out / "logs" / f"{path.stem}.json"
        save_log(log, log_path, self.redact)
        finding.fixture, finding.log = str(path), str(log_path)
        self.saved += 1


def read_finding(file: "ExperimentFile") -> SavedFinding:
    """Checks everything that can be checked without running the agent."""
    experiment, document = file.experiment, file.document
    scenario = _scenario_of(file)
    settings = scenario.settings
    if experiment.discovered_from and not _INFORMED.items() <= experiment.target.selector.items():
        scenario = replace(scenario, plain_arguments=True)
    oracles = [*ORACLES, *(each.name for each in settings.oracles)]
    for index, entry in enumerate(experiment.oracles):
        if entry.name not in oracles:
            cause = f"unknown oracle `{entry.name}`; {suggest(entry.name, oracles)}"
            raise document.error(cause, ("oracles", index, "name"))
    faults: list[Fault] = []
    for index, fault in enumerate(experiment.faults):
        try:
            kind = find_type(fault.kind, fault.variant, of_a_service=bool(fault.service))
        except LookupError as error:
            raise document.error(str(error), ("faults", index, "kind")) from None
        service = ""
        if kind.kind == "kill" and settings.resume is None:
            raise document.error(
                "`kill` needs a `resume` command in the scenario", ("faults", index, "kind")
            )
        # A kill and a move can also strike a reply of the model, which has no service.
        strikes_anywhere = kind.kind == "kill" or isinstance(kind, Move)
        if not isinstance(kind, ModelFault) and (fault.service or not strikes_anywhere):
            declared = [*settings.services, *settings.databases]
            services = [*declared, PYTHON_TOOLS, MCP_OVER_STDIO, SUBPROCESSES]
            service = fault.service or (declared[0] if len(declared) == 1 else "")
            if service not in services and not settings.may_stand_in_for(service):
                cause = f"`service` must name one of the scenario's; {suggest(service, services)}"
                raise document.error(cause, ("faults", index, "service"))
        elif fault.service:
            cause = f"`{fault.kind}` is a fault of the model, so it takes no `service`"
            raise document.error(cause, ("faults", index, "service"))
        site = Site(fault.at, service, fault.occurrence)
        if any(each.site == site for each in faults):
            raise document.error(f"another fault already strikes {site}", ("faults", index, "at"))
        faults.append(Fault(kind.kind, kind.variant, site))
    reaction = experiment.assumes if experiment.assumes in ("retry", "ignore") else "admit"
    asks_again = any(each.params.get(_ASKS_AGAIN) is True for each in experiment.oracles)
    sees_files = experiment.discovered_from is None or any(
        each.params.get(_SEES_FILES) is True for each in experiment.oracles
    )
    return SavedFinding(scenario, Schedule(tuple(faults), reaction, asks_again), sees_files)


def _has_files(log: Log) -> bool:
    return bool(log.of(ProcessRun)) or any(each.lasting for each in log.of(FileChange))


def _layer_of(schedule: Schedule) -> str:
    if any(fault.kind in ("kill", "locked", "lost-commit") for fault in schedule.faults):
        return "L0-infra"
    in_model = all(not fault.site.service for fault in schedule.faults)
    return "L1-model-runtime" if in_model else "L2-agent-runtime"


def _scenario_of(file: "ExperimentFile") -> Scenario:
    reference = file.experiment.scenario
    if not isinstance(reference, str):
        return scenario_in(file.document, ("scenario",))
    path = Path(os.path.normpath(file.document.path.resolve().parent / reference))
    if not path.is_file():
        cause = f"scenario: there is no file {path}; the path is relative to this file"
        raise file.document.error(cause, ("scenario",))
    return scenario_in(Document(path))


def _reference(scenario: Scenario, folder: Path, redact: Callable[[str], str]) -> object:
    if scenario.path is not None:
        return os.path.relpath(
            scenario.path.parent.resolve() / scenario.path.name, folder.resolve()
        )
    command = [redact(word) for word in scenario.settings.command]
    relative = os.path.relpath(scenario.folder, folder.resolve())
    return scenario.written_keys | {
        "command": command,
        "folder": relative,
        "standIns": scenario.settings.stand_ins,
    }


def _experiment(
    finding: Finding, layer: str, scenario: object, seed: str, sees_files: bool
) -> dict[str, Any]:
    assumes = {"assumes": finding.assumes} if finding.assumes else {}
    flags = {_ASKS_AGAIN: finding.schedule.asks_again, _SEES_FILES: sees_files}
    params = (
        {"params": {name: True for name in flags if flags[name]}} if any(flags.values()) else {}
    )
    return {
        "description": f"When {', and '.join(finding.causes)}: {finding.message}",
        "discoveredFrom": f"shakeout explore --seed {seed}",
        "seed": seed,
        "layer": layer,
        "scenario": scenario,
        "faults": [fault_json(each) for each in finding.schedule.faults],
        **assumes,
        "oracles": [{"name": finding.oracle} | params],
        "target": {"adapter": ADAPTER, "selector": {}},
        "trigger": {"when": "before"},
        "timeoutMs": _PHASE_TIMEOUT_MS,
        "safety": {"allowedEnvironments": ["test", "ci", "local", "development"]},
    }


def _names(finding: Finding) -> Iterator[str]:
    faults = finding.schedule.faults
    at = faults[0].site.at if faults else "no fault"
    place = unicodedata.normalize("NFKD", at).encode("ascii", "ignore").decode()
    words = [each for each in re.findall(r"[a-z0-9]+", place.lower()) if each not in _FILLER]
    parts = [finding.oracle, *(fault.kind for fault in faults), *(w[:20] for w in words[:4])]
    name = "-".join(parts + ([finding.assumes] if finding.assumes else []))
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def _holds(path: Path, content: dict[str, Any]) -> bool:
    """Whether this file is the very same finding."""
    try:
        there = Document(path).unchecked()
    except InputError:
        return False
    keys = ("scenario", "faults", "assumes", "oracles")
    return isinstance(there, dict) and all(there.get(key) == content.get(key) for key in keys)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)  # lists indent under their key
