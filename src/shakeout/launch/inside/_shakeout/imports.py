"""Learning which libraries a program imports, and importing them in a parent ahead of time."""

import contextlib
import glob
import importlib
import json
import os
import site
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

from .channel import Channel, Message
from .hooks import on_event
from .skipping import native_threads


class Libraries:
    """Tells installed code from the user's own."""

    def __init__(self) -> None:
        installed = [*site.getsitepackages(), site.getusersitepackages()]
        installed += [
            path for path in sys.path if path.endswith(("site-packages", "dist-packages"))
        ]
        self._roots = tuple(root + os.sep for root in (os.path.dirname(os.__file__), *installed))
        self._users_files = {file for root in installed for file in _installed_from_folders(root)}
        scripts = [os.path.join(root, "..", "..", "..", "bin") for root in installed]
        scripts.append(os.path.dirname(sys.executable))
        self._script_folders = {os.path.realpath(folder) for folder in scripts}

    def holds(self, file: str) -> bool:
        if file.startswith("<frozen"):
            return True
        return file.startswith(self._roots) and file not in self._users_files

    def is_launcher(self, file: str) -> bool:
        """Whether an installer wrote this script, as it does `bin/uvicorn`."""
        return os.path.dirname(os.path.realpath(file)) in self._script_folders

    def is_importing(self) -> bool:
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_globals.get("__name__") != "__main__":
            if frame.f_code.co_name == "<module>":
                return self.holds(frame.f_code.co_filename)
            frame = frame.f_back
        return False


def _installed_from_folders(root: str) -> list[str]:
    """The files of `pip install .`: the user's own code, though it sits among the libraries."""
    files = []
    for origin in glob.glob(os.path.join(glob.escape(root), "*.dist-info", "direct_url.json")):
        record = os.path.join(os.path.dirname(origin), "RECORD")
        with contextlib.suppress(OSError, ValueError), open(origin) as file, open(record) as lines:
            if "dir_info" in json.load(file):
                files += [os.path.join(root, line.partition(",")[0]) for line in lines]
    return files


class Learner:
    """Records imports in order, and between them the variables that the program sets.

    A library may read a variable as it is imported, so the parent repeats both.
    """

    def __init__(self, channel: Channel, libraries: Libraries) -> None:
        self._channel = channel
        self._libraries = libraries
        self._seen = set(sys.modules)
        self._steps: list[list[str | None]] = []
        self._own: list[str] = []
        self._pid = os.getpid()
        on_event("os.putenv os.unsetenv", self._note_variable)

    def report(self, *_: object) -> None:
        if os.getpid() == self._pid:
            self._note_modules()
            self._channel.ask(op="imports", plan={"steps": self._steps, "own": self._own})

    def _note_variable(self, name: bytes, value: bytes | None = None) -> None:
        if not self._libraries.is_importing():
            self._note_modules()
            self._steps.append([os.fsdecode(name), None if value is None else os.fsdecode(value)])

    def _note_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            if name in self._seen:
                continue
            self._seen.add(name)
            # Lazy modules import things when asked for attributes, so read the bare namespace.
            try:
                file = object.__getattribute__(module, "__dict__").get("__file__")
            except AttributeError:
                continue
            if isinstance(file, str) and not name.endswith("__main__"):
                if self._libraries.holds(file):
                    self._steps.append([name])
                else:
                    self._own.append(name)


class CannotFork(BaseException):
    """Not an Exception, so that a library's own `except` clauses let it through."""


class _OwnModuleBlocker:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = set(names)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._names:
            raise CannotFork(f"a library imports your own module `{name}` as it loads")


def preload(plan: Message) -> dict[str, list[str | None]]:
    """Follow a learner's plan. Returns those of the program's variables that libraries read.

    Each comes with all the values that it had, since one may be set only for a while.
    """
    before = dict(os.environ)
    applied: dict[str, list[str | None]] = {}
    baked: dict[str, list[str | None]] = {}
    environ: Any = type(os.environ)
    real_read = environ.__getitem__

    def watched_read(self: object, name: str) -> object:
        if name in applied:
            baked[name] = applied[name]
        return real_read(self, name)

    blocker = _OwnModuleBlocker(plan["own"])
    sys.meta_path.insert(0, blocker)
    environ.__getitem__ = watched_read
    try:
        for name, *value in plan["steps"]:
            if value:
                earlier = applied.pop(name, [])
                _set_variable(name, value[0])
                applied[name] = [*earlier, value[0]]
            elif name not in sys.modules:
                # What fails here is imported by each trial instead, in its natural order.
                with contextlib.suppress(Exception):
                    importlib.import_module(name)
    finally:
        environ.__getitem__ = real_read
        sys.meta_path.remove(blocker)
    for name in applied:
        _set_variable(name, before.get(name))
    others = [t.name for t in threading.enumerate() if t is not threading.current_thread()]
    if others or len(native_threads()) > 1:
        which = f" ({', '.join(others)})" if others else ""
        raise CannotFork(f"a library starts a thread as it is imported{which}")
    return baked


def watch_baked_variables(baked: dict[str, list[str | None]], channel: Channel) -> None:
    """Report a variable that this run sets to another value than the libraries were given."""

    def check(name: bytes, value: bytes) -> None:
        if os.fsdecode(value) not in baked.pop(os.fsdecode(name), [os.fsdecode(value)]):
            channel.tell(op="stale", name=os.fsdecode(name))

    on_event("os.putenv", check)


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
