"""A private copy of the user's folders that can be put back, quickly, after every run.

The copy sits at the folders' own absolute path under a private root, with links standing in for
everything around it. So `../data/prices.json` reads the same as it does in the original.
"""

import os
import shutil
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

# Every copied file is checked after every run, so a large tree is linked instead.
MAX_COPIED_FILES = 2_000
MAX_COPIED_BYTES = 200 * 1024 * 1024

_NEVER_COPIED = {".git", ".hg", "node_modules", ".mypy_cache", ".ruff_cache", ".tox"}
_BYTECODE = "__pycache__"
# Any change stamps a file with the present, so an old stamp reveals even a very quick one.
_LONG_AGO = (1_000_000_000, 1_000_000_000)

Stamp = tuple[int, ...] | None  # begins with the mode; None if nothing is there


@dataclass
class Link:
    target: str


@dataclass
class File:
    source: Path
    content: bytes | None = None  # stands in for the source's


@dataclass
class Folder:
    entries: dict[str, "Link | File | Folder"] = field(default_factory=dict)


class Layout:
    """What goes where. Planned once, and shared by all workspaces."""

    def __init__(
        self,
        folders: Iterable[Path],
        rewrite: Callable[[Path], bytes | None],
        skip: Iterable[Path],
        room: int = 1,  # multiplies the limits, for runs that are worth a longer check
    ) -> None:
        self.originals = list(dict.fromkeys(folders))
        self.too_large: list[Path] = []
        self.root = Folder()
        self._rewrite = rewrite
        self._skip = set(skip)
        self._files_left, self._bytes_left = MAX_COPIED_FILES * room, MAX_COPIED_BYTES * room
        for folder in self.originals:
            self._copy_into(self._open_path_to(folder), folder)

    def _open_path_to(self, folder: Path) -> Folder:
        node, here = self.root, Path(folder.anchor)
        for part in folder.parts[1:]:
            for path in _listing(here):
                if path.name not in node.entries and path not in self._skip:
                    content = self._rewrite(path)
                    entry = Link(str(path)) if content is None else File(path, content)
                    node.entries[path.name] = entry
            child = node.entries.get(part)
            if not isinstance(child, Folder):
                child = node.entries[part] = Folder()
            node, here = child, here / part
        return node

    def _copy_into(self, node: Folder, folder: Path) -> None:
        # Files come first, so that the scripts at the top are never crowded out.
        for path in sorted(_listing(folder), key=os.path.isdir):
            planned = isinstance(node.entries.get(path.name), Folder | File)
            if not planned and path.name != _BYTECODE and path not in self._skip:
                node.entries[path.name] = self._plan(path)

    def _plan(self, path: Path) -> Link | File | Folder:
        if (content := self._rewrite(path)) is not None:
            return File(path, content)
        if path.is_symlink():
            target = path.resolve()
            inside = any(target.is_relative_to(folder) for folder in self.originals)
            return Link(os.path.relpath(target, path.parent) if inside else str(target))
        ordinary = (path.is_file() or path.is_dir()) and os.access(path, os.R_OK)
        if not ordinary or _is_installed(path):
            return Link(str(path))
        if not self._fits(path):
            self.too_large.append(path)
            return Link(str(path))
        self._files_left -= 1
        if path.is_file():
            self._bytes_left -= path.stat().st_size
            return File(path)
        folder = Folder()
        self._copy_into(folder, path)
        return folder

    def _fits(self, path: Path) -> bool:
        files = size = 0
        pending = [path]
        while pending and files <= self._files_left and size <= self._bytes_left:
            each = pending.pop()
            with suppress(OSError):
                status = each.lstat()
                files, size = files + 1, size + status.st_size
                if stat.S_ISDIR(status.st_mode) and not (_is_installed(each) or each in self._skip):
                    pending += [entry for entry in _listing(each) if entry.name != _BYTECODE]
        return files <= self._files_left and size <= self._bytes_left


class Workspace:
    def __init__(self, layout: Layout, home: Path) -> None:
        self.layout = layout
        self.home = home
        self.mirror = home / "w"
        self.temp = home / "tmp"
        # An empty one would be removed by `os.removedirs`, as the real /tmp never is.
        self._top = Folder({"w": layout.root, "tmp": Folder({".keep": Folder()})})
        self._stamps: dict[str, tuple[int, ...]] = {}
        self.copied_files: dict[str, Stamp] = {}  # as they were last restored
        self.restore()

    def copy_of(self, path: Path) -> Path:
        return self.mirror / path.relative_to(path.anchor)

    def restore(self) -> None:
        for name, entry in self._top.entries.items():
            self._restore(f"{self.home}/{name}", entry)

    def changes(self) -> list[Path]:
        """What was made, changed or removed since the copy was last restored."""
        found: list[Path] = []
        pending: list[tuple[Path, Link | File | Folder]] = [
            (self.home / name, entry) for name, entry in self._top.entries.items()
        ]
        for path, entry in pending:
            if isinstance(entry, Folder) and path.is_dir():
                known = {*entry.entries, _BYTECODE}
                found += [each for each in _listing(path) if each.name not in known]
                pending += [(path / name, each) for name, each in entry.entries.items()]
            elif not isinstance(entry, Link) and stamp_of(str(path)) != self._stamps[str(path)]:
                found.append(path)
        return found

    def _restore(self, path: str, entry: Link | File | Folder) -> None:
        stamp = stamp_of(path)
        unchanged = stamp is not None and stamp == self._stamps.get(path)
        if isinstance(entry, Folder):
            self._restore_folder(path, entry, unchanged)
        elif isinstance(entry, Link):
            if stamp is None or not stat.S_ISLNK(stamp[0]) or os.readlink(path) != entry.target:
                remove(path)
                os.symlink(entry.target, path)
            return
        elif not unchanged:
            remove(path)
            if entry.content is None:
                shutil.copy2(entry.source, path)
            else:
                Path(path).write_bytes(entry.content)
                os.utime(path, _LONG_AGO)
        if not unchanged:
            self._stamps[path] = stamp_of(path) or ()
            if isinstance(entry, File):
                self.copied_files[path] = self._stamps[path]

    def _restore_folder(self, path: str, folder: Folder, unchanged: bool) -> None:
        if not unchanged:
            if os.path.islink(path) or not os.path.isdir(path):
                remove(path)
                os.mkdir(path)
            os.chmod(path, 0o755)
            for name in os.listdir(path):
                if name not in folder.entries and name != _BYTECODE:
                    remove(f"{path}/{name}")
        for name, entry in folder.entries.items():
            # A link cannot change unless its folder does.
            if not (unchanged and isinstance(entry, Link)):
                self._restore(f"{path}/{name}", entry)
        if not unchanged:
            os.utime(path, _LONG_AGO)


def remove(path: str | Path) -> None:
    """Remove whatever is there, read-only folders included. Links are never followed."""
    if os.path.isdir(path) and not os.path.islink(path):
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            remove(os.path.join(path, name))
        os.rmdir(path)
    elif os.path.lexists(path):
        os.unlink(path)


def stamp_of(path: str) -> Stamp:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def _is_installed(path: Path) -> bool:
    markers = ("pyvenv.cfg", "conda-meta")
    return path.name in _NEVER_COPIED or any(os.path.exists(path / name) for name in markers)
