"""Finds the user's functions behind the tool names that the model was offered."""

import contextlib
import gc
import os
import re
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from .imports import Libraries

_FURTHEST = 8  # references from a framework's tool object to the function inside it
_MOST_VISITED = 2_000
_ENTRY_METHODS = ("forward", "_run", "_arun", "run", "execute", "call", "__call__")
_OTHER_ENTRY_METHODS = ("invoke", "ainvoke", "arun", "run_async", "_execute", "handle", "apply")
_NAME_ATTRIBUTES = ("name", "tool_name", "NAME", "TOOL_NAME")


def find_tools(
    wanted: dict[str, str | None], libraries: Libraries
) -> dict[str, list[FunctionType]]:
    """`wanted` maps each name to the `module:function` that the scenario gives for it, if any."""

    def is_users(candidate: object) -> bool:
        if type(candidate) is not FunctionType:
            return False
        file = candidate.__code__.co_filename
        return (
            not libraries.holds(file)
            and (file == "<string>" or file.endswith(".py"))
            and "_shakeout" not in file
        )

    # In a forked child this lists only what the child made, which is where the user's code is.
    everything = gc.get_objects()
    functions: list[Any] = [each for each in everything if is_users(each)]
    found = {}
    for name, given in wanted.items():
        if given:
            found[name] = [each for each in functions if _is_called(each, given)]
        else:
            # By the code's name: decorators copy `__name__`, and a fault belongs inside a retry.
            found[name] = [each for each in functions if each.__code__.co_name == name]
    missing = {name for name, given in wanted.items() if not given and not found[name]}
    for holder in everything if missing else ():
        for name, start in _named_things(holder, missing):
            if not found[name]:
                found[name] = _nearest(start, is_users)
    # Tools that are offered as a group often get its name in front of their own.
    shorter = [
        (name, name[mark.end() :])
        for name in sorted(missing)
        if not found[name]
        for mark in re.finditer(r"[-_.]+", name)
    ]
    own_names = {own for _, own in shorter} - wanted.keys()
    objects = (each for each in everything if type(each) is not dict) if own_names else ()
    held = {own: start for each in objects for own, start in _named_things(each, own_names)}
    for name, own in shorter:
        if not found[name] and own in held:
            found[name] = _nearest(held[own], is_users)
    if missing := {name for name in missing if not found[name]}:
        found |= _by_class(missing, everything, is_users)
    return found


def _by_class(
    names: set[str], everything: list[Any], is_users: Any
) -> dict[str, list[FunctionType]]:
    """Tools that are classes named after them, such as `AddCreditTool`, or that hold a schema."""
    found: dict[str, list[FunctionType]] = {}
    plain = {_plain_name(name): name for name in names}
    for kind in everything:
        if issubclass(type(kind), type) and (methods := [*filter(is_users, _entry_methods(kind))]):
            schemas = (each for each in vars(kind).values() if type(each) is dict)
            said = (_name_in(each) for each in (vars(kind), *schemas))
            name = next((n for n in said if n in names), plain.get(_plain_name(kind.__name__)))
            if name is not None:
                found.setdefault(name, [_innermost(each, is_users) for each in methods])
    return found


def _plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower().removesuffix("tool")


def _name_in(schema: Any) -> str | None:
    inner = schema.get("function")
    name = (inner if type(inner) is dict else schema).get("name")
    return name if type(name) is str else None


def _entry_methods(kind: type) -> list[object]:
    """Only its own, since a base class's may serve every tool."""
    own = vars(kind)
    for names in (_ENTRY_METHODS, _OTHER_ENTRY_METHODS):
        if methods := [own[each] for each in names if each in own]:
            bound = (staticmethod, classmethod)
            return [each.__func__ if type(each) in bound else each for each in methods]
    return []


def _is_called(function: FunctionType, given: str) -> bool:
    module, _, name = given.rpartition(":")
    file = function.__code__.co_filename
    path = module if module.endswith(".py") else module.replace(".", os.sep) + ".py"
    in_module = not module or function.__module__ == module or file.endswith(os.sep + path)
    is_named = function.__qualname__.replace("<locals>.", "") == name or function.__name__ == name
    return in_module and is_named and function.__code__.co_name == name.rpartition(".")[2]


def _named_things(holder: Any, names: set[str]) -> Iterable[tuple[str, object]]:
    """Entries of a dict under one of the names, and objects whose `name` is one of them."""
    if type(holder) is dict:
        held = ((name, holder[name]) for name in names if name in holder)
        return [(name, start) for name, each in held if (start := _way_into(each))]
    # A handoff leads to callbacks and prompts, none of which gives the model its result.
    if type(holder).__module__ != "builtins" and not type(holder).__name__.endswith("Handoff"):
        # Not getattr(), which would run the `__getattr__` of lazy proxies.
        with contextlib.suppress(Exception):
            own = object.__getattribute__(holder, "__dict__")
            shared = vars(type(holder))
            for attribute in _NAME_ATTRIBUTES:
                name = own.get(attribute) or shared.get(attribute)
                if type(name) is str and name in names:
                    return [(name, [*_entry_methods(type(holder)), own])]
    return ()


def _way_into(tool: Any) -> list[object]:
    if issubclass(type(tool), type):
        return _entry_methods(tool)
    methods = _entry_methods(type(tool))
    return [*methods, tool] if methods or callable(tool) else []


def _nearest(start: object, is_users: Any) -> list[FunctionType]:
    level: list[Any] = [start]
    seen: set[int] = set()
    for _ in range(_FURTHEST):
        if functions := [each for each in level if is_users(each)]:
            return [_innermost(each, is_users) for each in dict.fromkeys(functions)]
        seen.update(map(id, level))
        level = [each for holder in level for each in _inside(holder) if id(each) not in seen]
        if len(seen) + len(level) > _MOST_VISITED:
            break
    return []


def _innermost(function: Any, is_users: Any) -> Any:
    while is_users(inner := vars(function).get("__wrapped__")):
        function = inner
    return function


def _inside(holder: Any) -> list[object]:
    kind = type(holder)
    if kind is FunctionType:
        return [*(holder.__closure__ or ()), vars(holder)]  # but not its globals
    if kind is MethodType:
        return [holder.__func__]
    if issubclass(kind, (type, ModuleType, str)):
        return []
    return list(holder.values()) if kind is dict else gc.get_referents(holder)
