"""A scenario as it is read from a file or made for a bare command."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from shakeout.base.documents import Document, Location
from shakeout.base.errors import suggest
from shakeout.explore.faults import KINDS
from shakeout.explore.judge.oracles import ORACLES
from shakeout.explore.judge.terms import Terms
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.scenario.terms import terms_of


@dataclass(frozen=True)
class Scenario:
    settings: Settings
    folder: Path  # absolute; what the agent's working folder is a copy of
    path: Path | None = None  # None when there is no file of its own
    is_draft: bool = False  # made for a bare command, so Shakeout may add what the agent needs
    plain_arguments: bool = False  # made-up ones ignore defaults, descriptions and earlier results

    @property
    def written_keys(self) -> dict[str, Any]:
        """The settings as a file would give them."""
        return self.settings.model_dump(by_alias=True, exclude_unset=True)

    def with_keys(self, keys: dict[str, Any]) -> Self:
        return replace(self, settings=Settings.model_validate(self.written_keys | keys))

    @cached_property
    def terms(self) -> Terms:
        return terms_of(self.settings)

    @property
    def stdin(self) -> str:
        if self.settings.stdin is not None:
            return self.settings.stdin
        return "".join(f"{step.user}\n" for step in self.settings.script or () if step.user)


def scenario_in(document: Document, at: Location = ()) -> Scenario:
    settings = document.parse(Settings, at)
    folder = (document.path.parent / settings.folder).resolve()
    if not folder.is_dir():
        raise document.error(f"folder: there is no folder {folder}", (*at, "folder"))
    _check_names(settings, document, at)
    return Scenario(settings, folder, None if at else document.path)


def _check_names(settings: Settings, document: Document, at: Location) -> None:
    oracles, kinds = list(ORACLES), list(KINDS)
    for index, check in enumerate(settings.oracles):
        if check.name in oracles:
            raise document.error(
                f"there is already an oracle `{check.name}`", (*at, "oracles", index)
            )
        oracles.append(check.name)
    for index, kind in enumerate(settings.must_recover):
        if kind not in kinds:
            cause = f"unknown fault `{kind}`; {suggest(kind, kinds)}"
            raise document.error(cause, (*at, "mustRecover", index))
    for index, entry in enumerate(settings.accept):
        names = [
            ("oracle", entry.oracle, oracles),
            *(("fault", k, kinds) for k in entry.faults or ()),
        ]
        for what, name, known in names:
            if name not in known:
                raise document.error(
                    f"unknown {what} `{name}`; {suggest(name, known)}", (*at, "accept", index)
                )


def scenario_for(command: list[str]) -> Scenario:
    settings = Settings.model_validate({"command": command, "standIns": "auto"})
    return Scenario(settings, Path.cwd().resolve(), is_draft=True)
