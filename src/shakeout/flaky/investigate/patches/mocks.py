"""Whether a change to Python tests puts a stand-in where the project's own code ran before.

Clocks, random numbers and libraries may be replaced, and so may the project's data.
"""

import ast
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath

from shakeout.flaky.investigate.patches.outline import called

Target = tuple[str, ...]  # the parts of a dotted name

_DEFINITION = re.compile(r"^[ \t]*(?:async )?(?:def|class) (\w+)", re.MULTILINE)
_IMPORT = re.compile(r"^[ \t]*(?:import|from) (\w+)", re.MULTILINE)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class Product:
    """The project's Python files other than tests. They are read only if something is replaced."""

    def __init__(self, sources: Iterable[tuple[str, str]]) -> None:
        self._sources = sources

    def holds(self, target: Target) -> bool:
        defined, libraries = self._names
        return target[-1] in defined and libraries.isdisjoint(target[:-1])

    @cached_property
    def _names(self) -> tuple[set[str], set[str]]:
        defined, imported, modules = set(), set(sys.stdlib_module_names), set[str]()
        for file, text in self._sources:
            defined.update(_DEFINITION.findall(text))
            imported.update(_IMPORT.findall(text))
            modules.update(PurePosixPath(file).with_suffix("").parts)
        return defined, imported - modules


def new_stand_ins(before: ast.Module, after: ast.Module, product: Product) -> Iterator[str]:
    had = {(test, target[-1]) for test, target in _replacements(before)}
    # A fixture may well put back what a test in its file has always replaced.
    had |= {("", name) for _, name in had}
    for test, target in _replacements(after):
        if (test, target[-1]) not in had and product.holds(target):
            yield f"mocks `{target[-1]}`, which is code under test"


def _replacements(tree: ast.Module) -> Iterator[tuple[str, Target]]:
    """Each with the test that makes it, or "" if something else does."""
    imported = {
        alias.asname or alias.name: (*(node.module or "").split("."), alias.name)
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    saved = _saved_values(tree)
    pending: list[tuple[str, ast.AST]] = [("", tree)]
    for test, node in pending:
        if _puts_back(node, saved.get(node, {})):
            continue
        for target in _targets(node):
            if target[0] in imported:
                yield test, imported[target[0]] + target[1:]
            elif target[1:]:
                yield test, target
        if not test and isinstance(node, _DEFINITIONS) and node.name.startswith("test"):
            test = node.name
        pending += [(test, child) for child in ast.iter_child_nodes(node)]


def _saved_values(tree: ast.Module) -> dict[ast.AST, dict[str, str]]:
    """For each statement of a function, what the names that it binds just once were given."""
    found: dict[ast.AST, dict[str, str]] = {}
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        names = (node for node in ast.walk(function) if isinstance(node, ast.Name))
        times = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
        values: dict[str, str] = {}
        for node in function.body:
            found[node] = values
            match node:
                case ast.Assign([ast.Name(name)], value) if times[name] == 1:
                    values[name] = ast.unparse(value)
    return found


def _puts_back(node: ast.AST, saved: dict[str, str]) -> bool:
    """Giving a name the value that it had replaces nothing."""
    match node:
        case ast.Assign([target], ast.Name(name)):
            return saved.get(name) == ast.unparse(target)
    return False


def _targets(node: ast.AST) -> list[Target]:
    if isinstance(node, _DEFINITIONS):
        return [(node.name,)]
    match node:
        case ast.Attribute(value=ast.Name(id="self" | "cls")):
            return []
        case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return [_dotted(node)]
        case ast.Call(args=[owner, *_], keywords=keywords) if called(node) == "multiple":
            return [(*_dotted(owner), each.arg) for each in keywords if each.arg]
        case ast.Call(args=[ast.Constant(str()) as whole, *_]):
            return [_dotted(whole)] if called(node) in ("patch", "setattr") else []
        case ast.Call(args=[owner, ast.Constant(str(name)), *_]):
            return [(*_dotted(owner), name)] if called(node) in ("object", "setattr") else []
    return []


def _dotted(node: ast.expr) -> Target:
    return tuple(
        (str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)).split(".")
    )
