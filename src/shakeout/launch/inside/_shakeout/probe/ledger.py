"""Loaded with `-p`. Writes down what each test leaves changed, exactly enough to undo it in code.

SHAKEOUT_LEDGER holds its orders: the file to write, and perhaps `focus`, some leaks that an earlier
run found. Then only those are watched, and each is undone after every test, so that all the tests
that cause it show and not just the first.

PYTEST_DONT_REWRITE
"""

import json
import os
import sys
import tempfile
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import FrameType
from typing import Any

import pytest

from .holders import Holder, Place, holders, is_in, names_of

_NOT_THE_TESTS = ("__pycache__", ".pytest_cache", ".hypothesis", ".coverage", "pytest-of-", ".git")
_NAMING_A_PATH = {"open", "os.mkdir", "os.remove", "os.rename", "shutil.rmtree", "sqlite3.connect"}

Leak = dict[str, Any]
Stamps = dict[str, tuple[int, int] | None]  # by path; a folder has none


class Ledger:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._file, self._focus = orders["file"], orders.get("focus")
        self._root, self._temp = os.getcwd() + os.sep, tempfile.gettempdir() + os.sep
        self._entries: list[dict[str, Any]] = []
        self._holders: list[Holder] = []
        self._named_from_here: set[str] = set()  # paths that were given relative to the folder
        self._files_when_called: Stamps = {}
        self._made_by_set_up: list[Leak] = []
        self._called: dict[tuple[str, str], None] = {}
        sys.addaudithook(self._hear)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._holders, self._called = _saved(self._find()), {}
        files, folder, patches, had_loop = self._files(), _folder(), _patches(), _has_loop()
        aliases = self._aliases(item)
        self._files_when_called, self._made_by_set_up = files, []
        yield
        leaks = [leak for holder in self._holders for leak in holder.changes()]
        leaks = [leak | {"is_set_up": leak in self._made_by_set_up} for leak in leaks]
        leaks += self._changed_files(files, _named_paths(item))
        if _folder() != folder:
            leaks.append({"kind": "cwd"})
        if had_loop and not _has_loop():
            leaks.append({"kind": "loop"})
        started = (name for name, number in _patches().items() if number > patches.get(name, 0))
        leaks += [{"kind": "patches", "place": [name]} for name in started]
        if self._focus is not None:
            for holder in self._holders:
                with suppress(Exception):
                    if any(holder.changes()):
                        holder.undo()
            with suppress(OSError):
                os.chdir(folder)
        entry = {"test": item.nodeid, "leaks": leaks, "aliases": aliases}
        self._entries.append(entry | {"called": list(self._called), "fixtures": _shared(item)})

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        self._files_when_called = self._files()
        if self._focus is not None:
            yield
            return
        changes = (leak for holder in self._holders for leak in holder.changes())
        self._made_by_set_up = [leak for leak in changes if leak.get("existed") is False]
        # What a class's or a module's set-up has just made may outlive the test as well.
        known = {id(each.value) for each in self._holders}
        self._holders += _saved([it for it in self._find() if id(it.value) not in known])
        sys.setprofile(self._see_call)
        yield
        sys.setprofile(None)

    def pytest_sessionfinish(self) -> None:
        with open(self._file, "w", encoding="utf-8") as file:
            json.dump(self._entries, file)

    def _find(self) -> list[Holder]:
        if self._focus is None:
            return holders(self._root)
        found = []
        for leak in (each for each in self._focus if each["kind"] != "file"):
            with suppress(Exception):  # it is not there yet, or is no object
                only = (leak["name"],) if leak["name"] else ()
                place = tuple(leak["place"])
                found.append(Holder(place, _reach(place), leak["kind"], only=only))
        return found

    def _aliases(self, item: pytest.Item) -> dict[str, str]:
        """The names by which the test's own module knows things."""
        module = getattr(item, "module", None)
        names = {id(value): name for name, value in names_of(module).items() if name.isidentifier()}
        names[id(module)] = ""
        reached = [(each.place, each.value) for each in self._holders]
        for leak in self._focus or ():
            for length in range(1, len(leak["place"]) + 1):
                with suppress(Exception):
                    reached.append((leak["place"][:length], _reach(leak["place"][:length])))
        return {"".join(place): names[id(it)] for place, it in reached if id(it) in names}

    def _see_call(self, frame: FrameType, event: str, _: object) -> None:
        file = frame.f_code.co_filename
        if event == "call" and is_in(self._root, sys.modules.get(frame.f_globals.get("__name__"))):  # type: ignore[arg-type]
            self._called[os.path.relpath(file, self._root), frame.f_code.co_name] = None

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _NAMING_A_PATH:
            with suppress(TypeError, OSError):
                if not os.path.isabs(path := os.fsdecode(arguments[0])):
                    self._named_from_here.add(os.path.abspath(path))

    def _files(self) -> Stamps:
        found: Stamps = {}
        if self._focus is not None and not any(it["kind"] == "file" for it in self._focus):
            return found
        pending = [self._root, self._temp]
        for folder in pending:
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(_NOT_THE_TESTS):
                        continue
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                        found[entry.path] = None
                    else:
                        status = entry.stat(follow_symlinks=False)
                        found[entry.path] = status.st_size, status.st_mtime_ns
        return found

    def _changed_files(self, before: Stamps, named: dict[str, Place]) -> Iterator[Leak]:
        now, called = self._files(), self._files_when_called
        for path in sorted({*before, *now}):
            parent = os.path.dirname(path)
            is_set_up = path in called and path not in before
            is_with_its_folder = parent in now and parent not in (before if is_set_up else called)
            if before.get(path, ()) != now.get(path, ()) and not is_with_its_folder:
                place, start = self._start_of(path, named)
                yield {
                    "kind": "file",
                    "place": place,
                    "name": "" if path == start else os.path.relpath(path, start),
                    "existed": path in before,
                    "is_set_up": is_set_up,
                    "is_folder": {**before, **now}[path] is None,
                }

    def _start_of(self, path: str, named: dict[str, Place]) -> tuple[Place, str]:
        """Where to spell a path from, and the path of that."""
        is_ours = path.startswith(self._root)
        starts = [
            it for it in named if it == path or (path.startswith(it + os.sep) and not is_ours)
        ]
        if starts:
            return named[start := max(starts, key=len)], start
        if is_ours:
            return ("cwd" if path in self._named_from_here else "project",), self._root
        return ("temp",), self._temp


def _named_paths(item: pytest.Item) -> dict[str, Place]:
    """The paths that constants of the test's module and class hold."""
    found: dict[str, Place] = {}
    if module := getattr(item, "module", None):
        owners: list[tuple[Place, object]] = [((module.__name__,), module)]
        if owner := getattr(item, "cls", None):
            owners.append(((module.__name__, f".{owner.__name__}"), owner))
        for place, each in owners:
            for name, value in names_of(each).items():
                if issubclass(type(value), str | PurePath) and not name.startswith("__"):
                    with suppress(OSError):
                        found[os.path.abspath(value)] = (*place, f".{name}")
    return found


def _reach(place: Any) -> Any:
    return eval("module" + "".join(place[1:]), {"module": sys.modules[place[0]]})


def _saved(found: list[Holder]) -> list[Holder]:
    saved = []
    for holder in found:
        with suppress(Exception):  # a container of the user's own may refuse to be read
            saved.append(holder.save())
    return saved


def _shared(item: pytest.Item) -> list[str]:
    """The test's fixtures that outlive it."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return [name for name, each in definitions.items() if each and each[-1].scope != "function"]


def _folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return ""


def _patches() -> dict[str, int]:
    """How many have been started and not stopped, by the library that they come from."""
    homes = {"unittest.mock": "unittest.mock", "mock": "mock.mock"}
    patchers = {name: getattr(sys.modules.get(it), "_patch", None) for name, it in homes.items()}
    return {name: len(getattr(it, "_active_patches", ())) for name, it in patchers.items()}


def _has_loop() -> bool:
    """Whether `asyncio.get_event_loop()` would give one that works. Asking it would make one."""
    policy = getattr(sys.modules.get("asyncio.events"), "_event_loop_policy", None)
    local = getattr(policy, "_local", None)
    if loop := getattr(local, "_loop", None):
        return not loop.is_closed()
    return not getattr(local, "_set_called", False)


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(Ledger(json.loads(os.environ["SHAKEOUT_LEDGER"])))
