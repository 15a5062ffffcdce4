"""Reading a goal from a file or a mapping, and checking what it refers to without running it."""

import ast
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shakeout.base.documents import Document, Location
from shakeout.base.errors import InputError, missing_extra, suggest
from shakeout.goals.goal_file import GoalFile


def goal_in(document: Document) -> GoalFile:
    spec = document.parse(GoalFile)
    for at, cause in _bad_references(spec, document.path.parent):
        raise document.error(cause, at)
    return spec


def goal_from(mapping: Mapping[str, Any], folder: Path) -> GoalFile:
    try:
        spec = GoalFile.model_validate(dict(mapping))
    except ValidationError as failure:
        error = failure.errors()[0]
        place = ".".join(map(str, error["loc"]))
        raise InputError(f"{place}: {error['msg']}" if place else error["msg"]) from None
    for _, cause in _bad_references(spec, folder):
        raise InputError(cause)
    return spec


def function_references(spec: GoalFile) -> Iterator[tuple[Location, str]]:
    users = [
        *spec.doers(),
        *spec.all_criteria(),
        *((("tools", n), t) for n, t in spec.tools.items()),
    ]
    for at, user in users:
        if reference := getattr(user, "python", None):
            yield (*at, "python"), reference
    for name, tool in spec.tools.items():
        if tool.failed_if:
            yield ("tools", name, "failedIf"), tool.failed_if


def check_extras(spec: GoalFile) -> None:
    needs_a_model = spec.planner or any(doer.agent for _, doer in spec.doers())
    if needs_a_model and find_spec("pydantic_ai") is None:
        raise missing_extra("an `agent` or a `planner`", "models")


def _bad_references(spec: GoalFile, folder: Path) -> Iterator[tuple[Location, str]]:
    """A slip in a file's or a function's name is better found now than hours into the goal."""
    names: dict[str, set[str]] = {}
    for at, reference in function_references(spec):
        source, _, name = reference.rpartition(":")
        if not source.endswith(".py"):
            continue
        path = folder / source
        try:
            if source not in names:
                names[source] = _names_bound(ast.parse(path.read_bytes()))
        except OSError as error:
            nearby = suggest(path.name, (each.name for each in path.parent.glob("*.py")))
            yield at, f"cannot read {source}: {error.strerror}; {nearby}"
        except (SyntaxError, ValueError) as error:
            yield at, f"{source} is not valid Python: {error}"
        else:
            if names[source].isdisjoint((name, "*", "__getattr__")):
                yield (
                    at,
                    f"{source} has no function `{name}`; {suggest(name, sorted(names[source]))}",
                )


def _names_bound(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names
