"""A stage's copies of the scenario's databases, from one trial to the next."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from shakeout.explore.log.events import RowChange
from shakeout.explore.log.rows import Snapshot, changed_rows
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.stage.databases import Database, Postgres, Sqlite
from shakeout.explore.stage.environment import Environment
from shakeout.explore.stage.services import ServiceDown
from shakeout.launch.workspace import Workspace


class DatabaseCopies:
    def __init__(self, scenario: Scenario, environment: Environment, workspace: Workspace) -> None:
        self.by_name: dict[str, Database] = {}
        self.servers: list[tuple[str, int | None]] = []  # that the agent may connect to
        self.particulars: dict[str, str] = {}  # names that differ from stage to stage
        self._ignored = scenario.settings.ignore.tables
        self._untouched: dict[str, Snapshot] = {}
        for name, source in scenario.settings.databases.items():
            if source.postgres is None:
                original = Path(os.path.normpath(scenario.folder / (source.sqlite or "")))
                self.by_name[name] = _sqlite(name, original, workspace)
            else:
                self.by_name[name] = copy = Postgres(name, environment.expand(source.postgres))
                self.servers.append(copy.server)
                self.particulars[copy.key] = f"<{name}>"

    async def reset(self) -> None:
        def work() -> None:
            for name, database in self.by_name.items():
                database.reset()
                if name not in self._untouched:
                    self._untouched[name] = database.read(self._ignored)

        await self._in_thread(work)

    def changes_in(self, name: str, clean: Callable[[str], str]) -> list[RowChange]:
        now = self.by_name[name].read(self._ignored)
        return changed_rows(name, self._untouched[name], now, clean)

    async def all_changes(self, clean: Callable[[str], str]) -> dict[str, list[RowChange]]:
        changes: dict[str, list[RowChange]] = {}
        await self._in_thread(
            lambda: changes.update({n: self.changes_in(n, clean) for n in self.by_name})
        )
        return changes

    def drop(self) -> None:
        for database in self.by_name.values():
            with suppress(ServiceDown):
                database.drop()

    async def _in_thread(self, work: Callable[[], None]) -> None:
        """The work is seen through even if we are cancelled, so that no copy is left behind."""
        if self.by_name:
            doing = asyncio.ensure_future(asyncio.to_thread(work))
            try:
                await asyncio.shield(doing)
            finally:
                await asyncio.wait([doing])


def _sqlite(name: str, original: Path, workspace: Workspace) -> Sqlite:
    # In the file's own place where that is ours, so that a hard-coded name finds it too.
    copy = workspace.copy_of(original)
    if not copy.parent.is_dir() or copy.parent.resolve() != copy.parent:
        copy = workspace.home / f"{name}.db"
    return Sqlite(name, original, copy, workspace.home / f"{name}.template")
