"""The tests to diagnose: their command, their folder, and what a scratch copy of them holds."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shakeout.base.secrets import Redactor
from shakeout.flaky.command import Command
from shakeout.flaky.options import Options
from shakeout.launch.workspace import Layout

_ROOM = 25  # times what the explorer copies
_PROJECT_MARKS = ("pytest.ini", "pyproject.toml", "setup.py", "setup.cfg", "tox.ini", ".git")


@dataclass(frozen=True)
class Suite:
    command: Command
    folder: Path
    options: Options

    @property
    def env(self) -> dict[str, str]:
        return {**os.environ, **self.options.env}

    @property
    def root(self) -> Path:
        return project_of(self.folder)

    def redactor(self) -> Redactor:
        return Redactor.of_environment(self.env)

    def layout(self, skip: Sequence[Path] = ()) -> Layout:
        earlier_results = (each.parent for each in self.folder.glob("diagnose-*/report.json"))
        return layout_of([self.root], [*skip, *earlier_results])


def project_of(folder: Path) -> Path:
    """What a scratch copy holds."""
    for each in (folder, *folder.parents):
        if each in (Path.home(), Path(each.anchor)):
            break
        if any((each / mark).exists() for mark in (*_PROJECT_MARKS, "go.mod")):
            return each
    return folder


def layout_of(folders: Sequence[Path], skip: Sequence[Path]) -> Layout:
    # On the way down to a folder these would be linked, and the copy's bytecode written into them.
    caches = (above / "__pycache__" for folder in folders for above in folder.parents)
    return Layout(folders, lambda _: None, [*skip, *caches], _ROOM)
