"""Finds the objects that hold a process's state, each with an expression that reaches it."""

import collections
import os
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .leaks import _names_in as names_in

_DEPTH, _MOST_HOLDERS, _MOST_ITEMS = 5, 30_000, 200
_PLAIN = (str, bytes, int, float, bool, type(None))
_LONGEST_LITERAL = 60
_NOT_STATE = ("@", "_pytest", "pytestmark", "_abc_", "_class_cleanups", "tearDown_exceptions")
# Python and pytest keep changing these themselves.
_PYTHONS_OWN = {*dir(type), *dir(types), "__annotations__", "__slotnames__", "__warningregistry__"}
_NOT_WATCHED = {"_pytest", "pytest", "_shakeout", "pluggy", "warnings", "tempfile", "logging"}
_CAPTURED = ("std", "last_", "excepthook", "unraisablehook")  # of `sys`
_LOGGER_SETTINGS = ("level", "propagate", "disabled")
_MISSING = object()

Place = tuple[str, ...]  # a module's name, then steps such as `.name` and `['key']`


@dataclass
class Holder:
    place: Place
    value: Any
    kind: str
    is_own: bool = True
    only: tuple[str, ...] = ()  # the attributes that count, if not all do
    saved: Any = None

    def save(self) -> "Holder":
        self.saved = self._contents()
        return self

    def changes(self) -> Iterator[dict[str, Any]]:
        """Since `save`."""
        before, now = self.saved, self._contents()
        leak = {"kind": self.kind, "place": self.place, "is_own": self.is_own}
        if self.value is sys.modules:  # to import is no leak, but to put in a stand-in is
            now = {n: it for n, it in now.items() if n in before or _is_stand_in(it)}
            before, now = ({name: id(it[name]) for name in sorted(it)} for it in (before, now))
        if self.kind != "attribute":
            if not _same_contents(before, now):
                yield leak | {"was": None if before else "empty"}
            return
        if _same_contents(before, now):
            return
        if before.get("__spec__") is not now.get("__spec__"):  # a module that was reloaded
            yield leak | {"kind": "dict", "place": (*self.place, ".__dict__")}
            return
        for name in self.only or {**before, **now}:
            old, new = before.get(name, _MISSING), now.get(name, _MISSING)
            is_import = old is _MISSING and type(new) is types.ModuleType
            is_captured = self.value is sys and str(name).startswith(_CAPTURED)
            if _is_state(name) and not (_same(old, new) or is_import or is_captured):
                yield leak | {
                    "name": name,
                    "existed": old is not _MISSING,
                    "was": _literal(old),
                    "is_descriptor": isinstance(old, staticmethod | classmethod),
                }

    def undo(self) -> None:
        if self.kind == "attribute":
            for name in self.only:
                if name in self.saved:
                    setattr(self.value, name, self.saved[name])
                elif name in names_of(self.value):
                    delattr(self.value, name)
        elif self.kind in ("dict", "set", "list"):
            self.value.clear()
            (self.value.extend if self.kind == "list" else self.value.update)(self.saved)

    def _contents(self) -> Any:
        value = self.value
        if self.place[:2] == ("decimal", ".getcontext()"):
            return {name: getattr(value, name) for name in self.only}
        if self.kind == "attribute":
            return dict(names_of(value))
        if self.kind == "cache":
            return value.cache_info().currsize
        if self.kind == "mock":
            return len(value.mock_calls)
        if value is os.environ:
            return {name: text for name, text in value.items() if name != "PYTEST_CURRENT_TEST"}
        if self.kind == "dict":
            return dict(dict.items(value) if issubclass(type(value), dict) else value.items())
        return list(value)


def names_of(value: object) -> Any:
    return vars(value) if issubclass(type(value), type) else names_in(value)


def is_in(root: str, module: object) -> bool:
    file = names_in(module).get("__file__")
    return isinstance(file, str) and file.startswith(root) and "-packages" not in file


def holders(root: str) -> list[Holder]:
    """The project's own first, each by its shortest way. None is saved yet."""
    modules = [
        (name, module)
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in _NOT_WATCHED and name != "__main__"
    ]
    own = [each for each in modules if is_in(root, each[1])]
    found = list(_of_the_process())
    seen = {id(each.value) for each in found}
    # What a test imports is named after the module that it comes from.
    for are_tests in (False, True):
        level: list[tuple[Place, Any]] = [
            ((name,), module)
            for name, module in sorted(own, key=lambda each: -each[0].count("."))
            if ("test" in name.rpartition(".")[2]) == are_tests
        ]
        for _ in range(_DEPTH + 1):
            below: list[tuple[Place, Any]] = []
            for place, value in level:
                if id(value) not in seen and len(found) < _MOST_HOLDERS:
                    seen.add(id(value))
                    found += [Holder(place, value, kind) for kind in _kinds(value)]
                    below += [
                        ((*place, step), part)
                        for step, part in _parts(value)
                        if _is_followed(part, root)
                    ]
            level = below
    for name, module in modules:
        if id(module) not in seen and not name.startswith("_"):
            seen.add(id(module))
            found += _of_a_library(name, module, seen)
    return found


def _of_the_process() -> Iterator[Holder]:
    yield Holder(("os", ".environ"), os.environ, "dict")
    yield Holder(("sys", ".path"), sys.path, "list")
    yield Holder(("sys", ".argv"), sys.argv, "list")
    yield Holder(("sys", ".modules"), sys.modules, "dict")
    if decimal := sys.modules.get("decimal"):
        place: Place = ("decimal", ".getcontext()")
        yield Holder(place, decimal.getcontext(), "attribute", only=("prec", "rounding"))
    if logging := sys.modules.get("logging"):
        manager = logging.root.manager
        yield Holder(("logging", ".root.manager"), manager, "attribute", only=("disable",))
        for name, logger in [("", logging.root), *manager.loggerDict.items()]:
            if isinstance(logger, logging.Logger):
                place = ("logging", f".getLogger({name!r})" if name else ".getLogger()")
                yield Holder(place, logger, "attribute", only=_LOGGER_SETTINGS)
                yield Holder((*place, ".handlers"), logger.handlers, "list")


def _of_a_library(name: str, module: object, seen: set[int]) -> Iterator[Holder]:
    """What a test may replace or register there."""
    yield Holder((name,), module, "attribute", is_own=False)
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    for key, value in list(names_in(module).items()):
        kind = type(value)
        is_class = issubclass(kind, type) and vars(value).get("__module__") == name
        is_registry = kind in (dict, list, set) and not is_standard
        if (is_class or is_registry) and _is_state(key) and id(value) not in seen:
            seen.add(id(value))
            yield Holder((name, f".{key}"), value, _kinds(value)[0], is_own=False)


def _kinds(value: object) -> list[str]:
    kind = type(value)
    if _is_mock(kind):
        return ["mock"]
    if "cache_info" in vars(kind):
        return ["cache"]
    containers = {"dict": dict, "list": (list, collections.deque), "set": set}
    kinds = [name for name, bases in containers.items() if issubclass(kind, bases)]  # type: ignore[arg-type]
    if kind.__module__ == "weakref" and kind.__name__.endswith("Dictionary"):
        return ["dict"]
    return kinds + ["attribute"] * (kind.__dictoffset__ != 0 or issubclass(kind, type))


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if _is_mock(kind) or kind.__module__ == "weakref":
        return
    if kind is types.FunctionType:
        yield from ((f".__defaults__[{n}]", it) for n, it in enumerate(value.__defaults__ or ()))
    elif issubclass(kind, dict):
        pairs = list(dict.items(value))[:_MOST_ITEMS]
        yield from ((f"[{key!r}]", item) for key, item in pairs if type(key) in (str, int))
    elif kind in (list, tuple):
        yield from ((f"[{index}]", item) for index, item in enumerate(value[:_MOST_ITEMS]))
    for name, item in list(names_of(value).items()):
        if _is_state(name) or name == "__init__":
            yield f".{name}", item.__func__ if type(item) is staticmethod else item


def _is_followed(value: Any, root: str) -> bool:
    kind = type(value)
    if kind in _PLAIN or issubclass(kind, types.ModuleType):
        return False
    if issubclass(kind, type) or kind is types.FunctionType:
        return is_in(root, sys.modules.get(str(value.__module__)))
    return str(kind.__module__).partition(".")[0] not in _NOT_WATCHED


def _is_stand_in(module: object) -> bool:
    return names_in(module).get("__spec__") is None


def _is_mock(kind: type) -> bool:
    return any(base.__name__ == "NonCallableMock" for base in kind.__mro__)


def _is_state(name: object) -> bool:
    if not (isinstance(name, str) and name.isidentifier()):
        return False
    return not (name.startswith(_NOT_STATE) or (name.startswith("__") and name in _PYTHONS_OWN))


def _same(old: object, new: object) -> bool:
    """It runs none of the user's code."""
    return old is new or (type(old) is type(new) and type(old) in _PLAIN and old == new)


def _same_contents(old: Any, new: Any) -> bool:
    if isinstance(old, int):
        return bool(old == new)
    if isinstance(old, dict):
        old, new = [*old, *old.values()], [*new, *new.values()]
    return len(old) == len(new) and all(map(_same, old, new))


def _literal(value: Any) -> str | None:
    is_empty = type(value) in (dict, list, set, tuple) and not value
    if type(value) in _PLAIN or is_empty:
        return text if len(text := repr(value)) <= _LONGEST_LITERAL else None
    return None
