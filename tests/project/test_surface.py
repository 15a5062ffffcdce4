"""What programs may be written against. `python tests/project/test_surface.py` prints it."""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import typer.main
from pydantic import BaseModel

import shakeout
from shakeout.cli.main import app

PINNED = Path(__file__).parent.parent / "surface.txt"


def command_lines(command, name):
    yield name
    for parameter in command.params:
        flags = [each for each in parameter.opts + parameter.secondary_opts if each[0] == "-"]
        yield from (f"{name} {flag}" for flag in flags)
    for word, inner in getattr(command, "commands", {}).items():
        yield from command_lines(inner, f"{name} {word}")


def parameters(name, function):
    """One line each, so that adding a parameter changes no other line."""
    given = inspect.signature(function).parameters.values()
    for position, each in enumerate(each for each in given if each.name not in ("self", "cls")):
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        place = "" if stars or each.kind == each.KEYWORD_ONLY else f"{position}: "
        yield f"{name}({place}{stars}{each.name}{'' if each.default is each.empty else '=...'})"


def python_names(name, value):
    yield name
    if inspect.isfunction(value):
        yield from parameters(name, value)
    if not inspect.isclass(value):
        return
    members = {}
    for base in reversed(value.__mro__):
        members |= vars(base) if base.__module__.startswith("shakeout") else {}
    if inspect.isfunction(members.get("__init__")):
        yield from parameters(name, members["__init__"])
    if issubclass(value, BaseModel):
        members = {key: None for key in members if not key.startswith("model_")}
        members |= dict.fromkeys(value.model_fields)
    elif dataclasses.is_dataclass(value):
        members |= dict.fromkeys(field.name for field in dataclasses.fields(value))
    for key, member in members.items():
        if not key.startswith("_"):
            yield from python_names(f"{name}.{key}", getattr(member, "__func__", member))


def surface():
    lines = set(command_lines(typer.main.get_command(app), "shakeout"))
    folder = Path(shakeout.__file__).parent
    for found in pkgutil.walk_packages(shakeout.__path__, "shakeout."):
        path = folder.joinpath(*found.name.split(".")[1:])
        source = path / "__init__.py" if found.ispkg else path.with_suffix(".py")
        if "\n__all__" in source.read_text():
            module = importlib.import_module(found.name)
            for name in module.__all__:
                lines.update(python_names(f"{found.name}.{name}", getattr(module, name)))
    return lines


def test_nothing_public_is_lost_and_nothing_becomes_public_by_accident():
    pinned, now = set(PINNED.read_text().splitlines()), surface()
    assert sorted(pinned - now) == [], "programs that use these would break"
    assert sorted(now - pinned) == [], "add these to surface.txt, if they are to stay for good"


if __name__ == "__main__":
    print(*sorted(surface()), sep="\n")
