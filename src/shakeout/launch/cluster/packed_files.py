"""What a layout would copy, as plain data that another machine can unpack."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from shakeout.base.errors import InputError
from shakeout.launch.workspace import File, Folder, Layout


@dataclass
class PackedFiles:
    """Entries are named by their absolute paths on the machine that packed them."""

    folders: list[Path] = field(default_factory=list)  # parents first
    files: dict[Path, tuple[bytes, int]] = field(default_factory=dict)  # content and mode
    links: dict[Path, str] = field(default_factory=dict)

    @classmethod
    def of(cls, layout: Layout) -> Self:
        packed = cls()
        packed._pack(layout.root, Path(os.sep), layout.originals)
        return packed

    def holds(self, path: Path) -> bool:
        return path in self.files or path in self.folders

    def unpack(self, root: Path) -> None:
        for folder in self.folders:
            under(root, folder).mkdir()
        for path, (content, mode) in self.files.items():
            under(root, path).write_bytes(content)
            under(root, path).chmod(mode)
        for path, target in self.links.items():
            under(root, path).symlink_to(target)

    def _pack(self, folder: Folder, here: Path, originals: list[Path]) -> None:
        for name, entry in folder.entries.items():
            path = here / name
            if isinstance(entry, Folder):
                self.folders.append(path)
                self._pack(entry, path, originals)
            elif isinstance(entry, File):
                self.files[path] = _read(entry)
            elif any(path.is_relative_to(each) for each in originals):
                # A virtual environment may be at the same path there. What merely lies around the
                # user's folders is left out, so that not even its names travel.
                self.links[path] = entry.target


def under(root: Path, path: Path) -> Path:
    return root / path.relative_to(path.anchor)


def _read(file: File) -> tuple[bytes, int]:
    if file.content is not None:
        return file.content, 0o600
    try:
        return file.source.read_bytes(), stat.S_IMODE(file.source.stat().st_mode) | stat.S_IRUSR
    except OSError as error:
        raise InputError(f"cannot send it to the workers: {error.strerror}", file.source) from None
