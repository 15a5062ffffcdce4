"""Records how rows change, commit by commit, so that each belongs to the commit that wrote it."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from shakeout.explore.log.events import Commit, RowChange
from shakeout.explore.log.recorder import Recorder
from shakeout.explore.stage.database_copies import DatabaseCopies
from shakeout.explore.stage.services import ServiceDown

_MOST_READS = 100  # each reads the whole database


class RowWatch:
    def __init__(
        self, databases: DatabaseCopies, recorder: Recorder, clean: Callable[[str], str]
    ) -> None:
        self._databases = databases
        self._recorder = recorder
        self._clean = clean
        self._standing: dict[str, list[RowChange]] = defaultdict(list)  # by database
        self._unread: dict[str, list[Commit]] = defaultdict(list)
        self._reads = 0

    def note_commit(self, commit: Commit) -> None:
        """Call while the agent waits, so that its next transaction cannot get in first."""
        name = commit.place.service
        self._unread[name].append(commit)
        self._reads += 1
        if name in self._databases.by_name and self._reads <= _MOST_READS:
            with suppress(ServiceDown):  # another of its connections holds a lock
                self._record(name, self._databases.changes_in(name, self._clean))

    async def finish(self) -> None:
        for name, rows in (await self._databases.all_changes(self._clean)).items():
            self._record(name, rows)

    def _record(self, name: str, rows: list[RowChange]) -> None:
        commits = self._unread.pop(name, [])
        commit = commits[0] if len(commits) == 1 else None
        # A row whose commit was not seen may belong to any tool call.
        during = commit.during if commit else tuple(self._recorder.tool_calls)
        before: dict[object, list[RowChange]] = defaultdict(list)
        for row in self._standing.pop(name, ()):
            before[_identity(row)].append(row)
        for row in rows:
            if known := before[_identity(row)]:
                self._standing[name].append(known.pop(0))
                continue
            cause, frames = (commit.id, commit.frames) if commit else (None, ())
            row = replace(row, cause=cause, frames=frames, during=during)
            self._standing[name].append(self._recorder.add(row))
        for row in (each for group in before.values() for each in group):
            self._recorder.complete(row, lasting=False)


def _identity(row: RowChange) -> object:
    return row.place, tuple(row.fields.items())
