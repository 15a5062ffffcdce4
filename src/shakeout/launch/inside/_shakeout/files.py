"""Writes to the working folder: links to the user's files become copies, and Shakeout is told."""

import os
import re
import sys
from typing import Any

from .actions import Actions
from .channel import Channel, Message
from .commands import is_called_by
from .frames import Stack
from .hooks import on_event

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


class FileGuard:
    def __init__(self, settings: Message, channel: Channel) -> None:
        self._channel = channel
        self._mirror: str = settings["mirror"] + os.sep
        self._private_folder: str = settings["private"]
        self._originals = tuple(folder + os.sep for folder in settings["originals"])
        self._reported: set[str] = set()

    def install(self) -> None:
        on_event("open", self._before_open)
        on_event("os.chdir os.chmod os.truncate os.utime shutil.rmtree", self._before_change)
        on_event("os.mkdir os.remove os.rmdir", self._before_entry_change)
        on_event("os.link os.symlink", lambda _, new, *rest: self._before_entry_change(new))
        on_event("os.rename", self._before_rename)
        on_event("sqlite3.connect", self._before_sqlite)
        on_event("subprocess.Popen", lambda _, words, cwd, env: self._before_command(words, cwd))
        on_event("os.system", self._before_command)

    def _before_open(self, path: Any, _mode: object, flags: int) -> None:
        if flags & _WRITING:
            self._before_change(path)
            self._report_if_original(path)

    def _before_change(self, path: Any, *_: object) -> None:
        if not isinstance(path, int):
            self._detach(os.path.abspath(os.fsdecode(path)))

    def _before_entry_change(self, path: Any, *_: object) -> None:
        self._detach(os.path.dirname(os.path.abspath(os.fsdecode(path))))

    def _before_rename(self, old: Any, new: Any, *_: object) -> None:
        self._before_entry_change(old)
        self._before_entry_change(new)

    def _before_sqlite(self, database: Any) -> None:
        path = os.fsdecode(database).removeprefix("file:").partition("?")[0]
        for suffix in ("", "-wal", "-shm", "-journal"):
            self._before_change(path + suffix)

    def _before_command(self, command: object, cwd: Any = None) -> None:
        folder = os.path.abspath(os.fsdecode(cwd or ""))
        while re.search(r"\bgit\b", str(command)) and folder.startswith(self._mirror):
            link = os.path.join(folder, ".git")
            if os.path.islink(link) and os.path.isdir(os.path.join(link, "objects")):
                _detach_repository(link)
            folder = os.path.dirname(folder)

    def _detach(self, path: str) -> None:
        """Replace each link on the way to `path` that leads out with a copy one level deep."""
        # Python's bytecode cache inside a virtual environment is not the user's work.
        if not path.startswith(self._mirror) or path.startswith(sys.prefix + os.sep):
            return
        here = self._mirror
        for part in path[len(self._mirror) :].split(os.sep):
            here = os.path.join(here, part)
            if not os.path.islink(here):
                continue
            target = os.path.realpath(here)
            if target.startswith(self._private_folder):
                continue
            if os.path.isdir(target):
                os.unlink(here)
                os.mkdir(here)
                for name in os.listdir(target):
                    os.symlink(os.path.join(target, name), os.path.join(here, name))
            elif os.path.isfile(target):
                import shutil

                os.unlink(here)
                shutil.copy2(target, here)
            elif not os.path.exists(target):
                os.unlink(here)

    def _report_if_original(self, path: Any) -> None:
        name = "" if isinstance(path, int) else os.fsdecode(path)
        outside = name.startswith(self._originals) and not name.startswith(self._private_folder)
        if outside and "__pycache__" not in name and name not in self._reported:
            self._reported.add(name)
            self._channel.tell(op="wrote", path=name)


def _detach_repository(link: str) -> None:
    """Give git a repository of its own, which borrows the user's objects and adds to none."""
    import shutil

    original = os.path.realpath(link)
    bulky = ["objects", "lfs", "modules", "worktrees", "logs", "fsmonitor--daemon.ipc"]
    os.unlink(link)
    shutil.copytree(original, link, True, lambda folder, _: bulky if folder == original else [])
    os.makedirs(os.path.join(link, "objects", "info"))
    with open(os.path.join(link, "objects", "info", "alternates"), "w") as alternates:
        alternates.write(os.path.join(original, "objects") + "\n")
    if os.path.isdir(modules := os.path.join(original, "modules")):
        os.symlink(modules, os.path.join(link, "modules"))


class Writes:
    """Announces which lines write to which file, so that Shakeout need not search the folder."""

    def __init__(self, actions: Actions, mirror: str) -> None:
        self._actions = actions
        self._mirror = mirror + os.sep
        self._announced: dict[str | None, Stack] = {}

    def install(self) -> None:
        on_event("open", lambda path, _, flags: self._note(path) if flags & _WRITING else None)
        on_event("os.remove os.truncate sqlite3.connect", self._note)
        on_event("os.rename os.link", self._note_both)
        # These change files that they do not name.
        others = "subprocess.Popen os.system os.fork os.posix_spawn shutil.rmtree"
        on_event(others, lambda *_: self._announce(None, ()))
        self._actions.ask("will-tell-of-writes")

    def _note_both(self, old: Any, new: Any, *_: object) -> None:
        if os.path.isdir(old):
            self._announce(None, ())
        self._note(old)
        self._note(new)

    def _note(self, path: Any, *_: object) -> None:
        if isinstance(path, int):
            return
        name = os.fsdecode(path)
        name = os.path.abspath(name[5:].partition("?")[0] if name.startswith("file:") else name)
        if name.startswith(self._mirror) and "__pycache__" not in name:
            self._announce(name, self._actions.frames.here())

    def _announce(self, path: str | None, frames: Stack) -> None:
        if self._announced.get(path) != frames:
            self._announced[path] = frames
            is_log = is_called_by(_is_a_logger)
            self._actions.ask("writing", path=path, frames=frames, is_log=is_log)


def _is_a_logger(frame: Any) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in ("logging", "loguru")
