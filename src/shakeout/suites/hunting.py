"""Trying an experiment under many seeds, and freezing the first failure that repeats."""

import json
import os
import re
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from shakeout.base.files import write_text
from shakeout.chaos import ChaosRunResult, Experiment
from shakeout.chaos.errors import ChaosInjectionNotActivatedError
from shakeout.chaos.randomness import SeededRandom
from shakeout.chaos.results_file import Hunt
from shakeout.suites.cases import Case, Session
from shakeout.suites.layout import nearest_host_file

_REPEATS = 3
# Any other text is quoted, so that no YAML reader takes it for a number or a switch.
_PLAIN_WORDS = re.compile(r"(?!(?i:null|true|false)$)[A-Za-z_][\w ./-]*")


async def hunt(
    session: Session,
    case: Case,
    record: Hunt,
    out: Path | None,
    on_progress: Callable[[Hunt], None],
) -> None:
    """Fills in `record` as it goes, so that an interrupted hunt still has its worst result."""
    experiment = case.file.experiment
    for number in range(record.seeds):
        seed = f"{experiment.seed}-{number}" if number else experiment.seed
        record.tried += 1
        # The draw needs only the seed, so no host is set up for a run that it passes over.
        if SeededRandom(seed)() >= experiment.trigger.probability:
            continue
        variant = experiment.model_copy(update={"seed": seed})
        result = await session.run(case, variant, record.take)
        on_progress(record)
        if _ends_the_hunt(result):
            return
        if not _is_a_find(result):
            continue
        frozen = _frozen(experiment, seed, number)
        for _ in range(_REPEATS):
            again = await session.run(case, frozen)
            if _ends_the_hunt(again):
                record.take(again)
                return
            if _signature(again) != _signature(result):
                record.unrepeatable.append(seed)
                break
        else:
            record.result, record.frozen = result, _save(case, frozen, out)
            return
    if record.result is None:
        await session.run(case, on_result=record.take)


def _ends_the_hunt(result: ChaosRunResult) -> bool:
    """No other seed would fare better, or the target is left in a state that nobody knows."""
    events = {each.type for each in result.timeline}
    dirty = "cleanup_started" in events and "cleanup_completed" not in events
    return dirty or result.reason is not None


def _is_a_find(result: ChaosRunResult) -> bool:
    unfired = result.error and result.error.name == ChaosInjectionNotActivatedError.__name__
    return result.status == "failed" and not unfired


def _signature(result: ChaosRunResult) -> object:
    verdicts = [(each.name, each.status) for each in result.oracle_results]
    return result.status, result.error and result.error.name, verdicts


def _frozen(experiment: Experiment, seed: str, number: int) -> Experiment:
    """The trigger draws even at probability 1, so the generator goes on as it did in the hunt."""
    trigger = experiment.trigger
    origin = f"a hunt of {experiment.id} at probability {trigger.probability:g}, with seed {seed}"
    if experiment.discovered_from:
        origin += f"; that came from {experiment.discovered_from}"
    changes = {
        "id": f"{experiment.id}-seed-{number}",
        "seed": seed,
        "discoveredFrom": origin,
        "trigger": {"when": trigger.when},
    }
    return Experiment.model_validate(experiment.to_json() | changes)


def _save(case: Case, frozen: Experiment, out: Path | None) -> Path:
    """Only a file with the very same contents is replaced."""
    folder = case.path.parent if out is None else out / "chaos" / frozen.layer
    contents = {"schemaVersion": 1} | dict.fromkeys(case.file.document.keys)  # in the same order
    contents |= frozen.to_json() | _references(case, folder.resolve())
    for number in count(1):
        name = frozen.id if number == 1 else f"{frozen.id}-{number}"
        plain = json.loads(json.dumps(contents | {"id": name}))
        text = yaml.dump(plain, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
        path = folder / f"{name}.yaml"
        if not path.exists() or (path.is_file() and path.read_bytes() == text.encode()):
            break
    write_text(path, text)
    return path


def _references(case: Case, folder: Path) -> dict[str, Any]:
    """The paths in the file, as seen from its new folder."""
    found: dict[str, Any] = {}
    if case.host_path:
        by_convention = folder.is_dir() and nearest_host_file(folder) == case.host_path
        if case.file.experiment.host or not by_convention:
            found["host"] = os.path.relpath(case.host_path, folder)
    if case.finding and (scenario := case.finding.scenario).path:
        found["scenario"] = os.path.relpath(scenario.path, folder)
    elif case.finding:
        settings = scenario.settings.model_dump(by_alias=True, exclude_unset=True)
        found["scenario"] = settings | {"folder": os.path.relpath(scenario.folder, folder)}
    return found


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if _PLAIN_WORDS.fullmatch(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
