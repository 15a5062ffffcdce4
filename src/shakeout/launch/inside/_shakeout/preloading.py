"""Importing a program's libraries in a parent, and finding those that cannot be imported there."""

import contextlib
import importlib
import os
import sys
import threading
from types import FrameType
from typing import Any

from .channel import Channel, Message
from .hooks import on_event
from .skipping import native_threads


class CannotFork(BaseException):
    """Not an Exception, so that a library's own `except` clauses let it through.

    `libraries` are those without which another parent might do, each with what it does wrong.
    """

    def __init__(self, reason: str, libraries: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.libraries = libraries or {}


class Preloader:
    """Follows a learner's plan. A process in which a library has objected is of no further use."""

    def __init__(self, plan: Message) -> None:
        self._steps = plan["steps"]
        self._own = set(plan["own"])
        self._left_out = set(plan.get("left_out", ()))
        self._changing = set(plan.get("changing", ()))  # variables that differ from run to run
        self._applied: set[str] = set()
        self._baked: set[str] = set()  # the program's variables that libraries have read
        self._objections: dict[str, str] = {}
        self._thread_starters: list[str] = []
        self._is_loading = False
        on_event("_thread.start_new_thread _thread.start_joinable_thread", self._note_thread)

    def load(self) -> None:
        before = dict(os.environ)
        environ: Any = type(os.environ)
        real_read = environ.__getitem__

        def watched_read(variables: object, name: str) -> object:
            if name in self._applied:
                self._note_read(name)
            return real_read(variables, name)

        sys.meta_path.insert(0, self)
        environ.__getitem__, self._is_loading = watched_read, True
        try:
            for name, *value in self._steps:
                if value:
                    self._applied.discard(name)
                    _set_variable(name, value[0])
                    self._applied.add(name)
                else:
                    self._import(name)
        finally:
            environ.__getitem__, self._is_loading = real_read, False
            sys.meta_path.remove(self)
        for name in self._applied:
            _set_variable(name, before.get(name))
        if self._objections:
            raise self._refusal()

    def watch_variables(self, channel: Channel) -> None:
        """Report a variable that this run sets to a value that the libraries were never given."""
        given = {tuple(step) for step in self._steps if step[0] in self._baked}

        def check(name: bytes, value: bytes) -> None:
            setting = os.fsdecode(name), os.fsdecode(value)
            if setting[0] in self._baked and setting not in given:
                self._baked.remove(setting[0])
                channel.tell(op="stale", name=setting[0])

        if given:
            on_event("os.putenv", check)

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name in self._own:
            self._object(f"imports your own module `{name}` as it loads")
        if (package := name.partition(".")[0]) in self._left_out:
            self._object(f"imports `{package}`")

    def _import(self, name: str) -> None:
        package = name.partition(".")[0]
        if name in sys.modules or package in self._left_out or package in self._objections:
            return
        self._thread_starters = []
        # What fails here is imported by each trial instead, in its natural order.
        with contextlib.suppress(Exception, CannotFork):
            importlib.import_module(name)
        others = [t.name for t in threading.enumerate() if t is not threading.current_thread()]
        if others or len(native_threads()) > 1:
            which = f" ({', '.join(others)})" if others else ""
            self._blame(
                self._thread_starters or [package], f"starts a thread as it is imported{which}"
            )
            raise self._refusal()

    def _note_read(self, name: str) -> None:
        self._baked.add(name)
        if name in self._changing:
            self._object(f"reads {name} as it is imported, and it changes from run to run")

    def _note_thread(self, *_: object) -> None:
        if self._is_loading:
            self._thread_starters = _packages_being_imported()

    def _object(self, reason: str) -> None:
        self._blame(_packages_being_imported() or ["?"], reason)
        raise CannotFork(reason)

    def _blame(self, packages: list[str], reason: str) -> None:
        for package in packages:
            self._objections.setdefault(package, reason)
            reason = f"imports `{package}`"

    def _refusal(self) -> CannotFork:
        return CannotFork(f"a library {next(iter(self._objections.values()))}", self._objections)


def _packages_being_imported() -> list[str]:
    """Innermost first, and without the standard library's."""
    names = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code is not Preloader.load.__code__:
        if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
            names.append(str(frame.f_globals.get("__name__")).partition(".")[0])
        frame = frame.f_back
    return [each for each in dict.fromkeys(names) if each not in sys.stdlib_module_names]


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
