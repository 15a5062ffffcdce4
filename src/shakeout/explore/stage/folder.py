"""Reads the trial's folder: which files have changed since the last look, and what they hold."""

import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from shakeout.explore.log.file_changes import Content
from shakeout.explore.stage.bookkeeping import is_bookkeeping_table
from shakeout.explore.stage.databases import read_sqlite
from shakeout.explore.stage.services import ServiceDown
from shakeout.launch.workspace import Stamp, Workspace, stamp_of

_MOST_TEXT_BYTES = 1 << 20
_MOST_DATABASE_BYTES = 32 << 20
_SQLITE = b"SQLite format 3\0"


class Folder:
    """Files are named by their paths within it."""

    def __init__(
        self,
        workspace: Workspace,
        original: Path,
        matters: Callable[[str], bool],
        ignored_tables: list[str],
    ) -> None:
        self._workspace = workspace
        self._original = original
        self._root = f"{workspace.copy_of(original)}{os.sep}"
        self._matters = matters
        self._ignored_tables = ignored_tables
        self._stamps: dict[str, tuple[Stamp, Stamp]] = {}

    def name_of(self, path: str) -> str | None:
        """None if it is not a file to watch."""
        name = path.removeprefix(self._root)
        return name if name != path and self._matters(name) else None

    def everything(self) -> set[str]:
        restored = (self.name_of(path) for path in self._workspace.copied_files)
        return {*self._files_in(""), *filter(None, restored), *self._stamps}

    def changed(self, names: Iterable[str]) -> Iterator[str]:
        for name in sorted(names):
            path = self._root + name
            before = self._stamps.get(name) or (self._workspace.copied_files.get(path), None)
            now = _stamp_of_file(path)
            is_known = name in self._stamps or now != before[0] or _may_be_sqlite(name)
            # A commit may go to the write-ahead log, and leave the database's own file alone.
            stamps = now, _stamp_of_file(f"{path}-wal") if is_known else None
            if stamps != before:
                self._stamps[name] = stamps
                yield name

    def content(self, name: str) -> Content:
        return self._read(self._root + name)

    def original_content(self, name: str) -> Content:
        return self._read(str(self._original / name))

    def _files_in(self, folder: str) -> Iterator[str]:
        with suppress(OSError), os.scandir(self._root + folder) as entries:
            for entry in entries:
                name = folder + entry.name
                if entry.is_dir(follow_symlinks=False):
                    yield from self._files_in(f"{name}/") if self._matters(f"{name}/") else ()
                elif entry.is_file(follow_symlinks=False) and self._matters(name):
                    yield name

    def _read(self, path: str) -> Content:
        if not os.path.isfile(path):
            return None
        with suppress(OSError, UnicodeDecodeError, ServiceDown), open(path, "rb") as file:
            size, start = os.path.getsize(path), file.read(len(_SQLITE))
            if start == _SQLITE and size <= _MOST_DATABASE_BYTES:
                return self._tables(path)
            if size <= _MOST_TEXT_BYTES and b"\0" not in start:
                return (start + file.read()).decode("utf-8-sig")
        return ""

    def _tables(self, path: str) -> Content:
        """Of a copy, since the agent may hold a lock, and even a reader makes files beside it."""
        with tempfile.TemporaryDirectory(dir=self._workspace.home) as folder:
            for suffix in ("", "-wal", "-journal"):
                with suppress(FileNotFoundError):
                    shutil.copyfile(path + suffix, f"{folder}/copy{suffix}")
            return read_sqlite(f"{folder}/copy", self._ignored_tables, is_bookkeeping_table)


def _stamp_of_file(path: str) -> Stamp:
    stamp = stamp_of(path)
    return stamp if stamp and stat.S_ISREG(stamp[0]) else None


def _may_be_sqlite(name: str) -> bool:
    return "." not in name or name.rpartition(".")[2].startswith(("db", "sqlite", "s3db"))
