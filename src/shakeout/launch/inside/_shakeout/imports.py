"""Learning which libraries a program imports, so that a parent can import them ahead."""

import contextlib
import glob
import json
import os
import site
import sys
from types import FrameType

from .channel import Channel
from .hooks import on_event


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
