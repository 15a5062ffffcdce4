"""Gives a test the statements by which another test sets things up for it."""

import ast
import builtins
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

import libcst as cst
import libcst.matchers as m

from shakeout.flaky.investigate.patches.outline import called
from shakeout.flaky.investigate.repair.source import (
    CannotEdit,
    Names,
    Source,
    body_of,
    bound_in,
    parameters_of,
    read_in,
)
from shakeout.flaky.report import Seeding

_SET_UPS = ("setUpClass", "setup_class", "setUp", "setup_method", "setup")
_MODULE_SET_UPS = ("setUpModule", "setup_module", "setup_function")
_CHECK = re.compile(r"assert\w*|fail\w*|raises|warns|skip\w*|xfail")
_CHOOSES_RUNS = re.compile(r"mark\.(?!usefixtures)|skip|given|param|expectedFailure|flaky|retry")
_RESET = re.compile(r"([\w.]+\.)?\w*(reset|clear)\w*\(\)")


@dataclass(frozen=True)
class Step:
    code: str
    lender: Source
    kind: Literal["statement", "import", "fixture", "decorator"] = "statement"


def steps_of(lender: Source, test: Names, borrower: Source, needy: Names) -> list[Step]:
    """All that runs for `test` and not for `needy`, less its checks."""
    is_near = lender.file == borrower.file
    functions: list[Names] = [] if is_near else [[name] for name in _MODULE_SET_UPS]
    if not (is_near and test[:-1] == needy[:-1]):
        functions += set_ups_of(lender, test)
    steps = [
        Step(name, lender, "fixture")
        for name in parameters_of(lender.function(test))
        if name != "self" and name not in parameters_of(borrower.function(needy))
    ]
    had = _decorators(borrower, needy)
    steps += [
        Step(each, lender, "decorator")
        for each in _decorators(lender, test)
        if each not in had and not _CHOOSES_RUNS.search(each)
    ]
    return steps + _statements_of(lender, [*functions, test])


def inherited_steps(
    lender: Source, test: Names, borrower: Source, needy: Names, read: Callable[[str], Source]
) -> list[Step]:
    """The set-ups of those base classes that only the lender has, the most distant first."""
    shared = {(each.file, name) for each, name in _bases(borrower, needy[:-1], read)}
    return [
        step
        for source, name in reversed(_bases(lender, test[:-1], read))
        if (source.file, name) not in shared
        for step in _statements_of(source, set_ups_of(source, [name, ""]))
    ]


def set_ups_of(source: Source, test: Names) -> list[Names]:
    methods = [[*test[:-1], name] for name in _SET_UPS] if test[:-1] else []
    return [each for each in methods if source.find(each)]


def own_checks(lender: Source, test: Names) -> list[Step]:
    """Calls of the class's own helpers such as `assertValid`, which may do work as they check."""
    codes = map(lender.code, body_of(lender.function(test)))
    calls = filter(None, (re.fullmatch(r"self\.(\w+)\(.*", each, re.DOTALL) for each in codes))
    return [Step(each[0], lender) for each in calls if lender.find([*test[:-1], each[1]])]


def _statements_of(source: Source, functions: Sequence[Names]) -> list[Step]:
    return [
        Step(code, source)
        for function in map(source.find, functions)
        if isinstance(function, cst.FunctionDef)
        for statement in body_of(function)
        for code in _without_checks(source.code(statement))
    ]


def _bases(source: Source, owner: Names, read: Callable[[str], Source]) -> list[tuple[Source, str]]:
    """The project's own, nearest first."""
    found: dict[tuple[str, str], tuple[Source, str]] = {}
    pending = [(source, owner)]
    for home, names in pending:
        node = home.find(names)
        for base in node.bases if isinstance(node, cst.ClassDef) else ():
            with suppress(CannotEdit):
                at, name = _definition_of(home.code(base.value), home, read)
                if (at.file, name) not in found:
                    found[at.file, name] = at, name
                    pending.append((at, [name]))
    return list(found.values())


def _definition_of(name: str, source: Source, read: Callable[[str], Source]) -> tuple[Source, str]:
    if source.find([name]):
        return source, name
    for statement in source.imports():
        match ast.parse(statement).body:
            case [ast.ImportFrom(str(module), [alias], level)] if name in bound_in(statement):
                folders = list(PurePosixPath(source.file).parents)
                for folder in folders[level - 1 : level] if level else folders:
                    with suppress(CannotEdit):
                        return read(f"{folder / module.replace('.', '/')}.py"), alias.name
    raise CannotEdit


def steps_at_import(lender: Source, borrower: Source) -> list[Step]:
    """What merely importing the lender's file does."""
    had = borrower.imports()
    steps = [Step(it, lender, "import") for it in lender.imports() if it not in had]
    for each in lender.module.body:
        if m.matches(each, m.SimpleStatementLine([m.Expr(m.Call()) | m.Assign()])):
            steps.append(Step(lender.code(each), lender))
    return [each for each in steps if "__future__" not in each.code]


def resets_in(source: Source) -> list[Step]:
    calls = m.findall(source.module, m.Expr(m.Call(args=[])))
    codes = dict.fromkeys(filter(_RESET.fullmatch, map(source.code, calls)))
    return [Step(code, source) for code in codes]


def seeding(lender: Source, seen: Seeding) -> Step:
    """The call of `seed`, with its value written out if only the function around it knows that."""
    for node in ast.walk(ast.parse(lender.module.code)):
        if isinstance(node, ast.Call) and node.lineno == seen.line and called(node) == "seed":
            if seen.seed is not None and not all(map(lender.has, read_in(ast.unparse(node)))):
                node.args, node.keywords = [ast.Constant(seen.seed)], []
            return Step(ast.unparse(node), lender)
    raise CannotEdit


def lend(borrower: Source, needy: Names, steps: Sequence[Step]) -> None:
    function = borrower.function(needy)
    own = "\n".join(map(borrower.code, body_of(function)))
    # A borrowed variable must not take the place of something that the test goes on to check.
    relied_on = read_in(own) - bound_in(own) | set(parameters_of(function))
    known = {*vars(builtins), "__file__", *parameters_of(function)}
    lines = []
    for step in steps:
        if needy[-1] in _SET_UPS and step.kind in ("fixture", "decorator"):
            raise CannotEdit
        if step.kind == "fixture":
            borrower.request(needy, step.code)
            known.add(step.code)
        elif step.kind == "import":
            _import(borrower, step.lender, step.code)
        elif step.kind == "decorator":
            for name in sorted(read_in(step.code) - known):
                if _provide(borrower, step.lender, name):
                    raise CannotEdit
            borrower.decorate(needy, step.code)
        else:
            if step.code.startswith("global "):
                relied_on -= set(re.findall(r"\w+", step.code))
            if bound_in(step.code) & relied_on:
                raise CannotEdit
            known |= bound_in(step.code) | _parameters_in(step.code)
            for name in sorted(read_in(step.code) - known):
                lines += _provide(borrower, step.lender, name)
                known.add(name)
            lines.append(step.code)
    if lines:
        borrower.begin_with(needy, lines)


def _decorators(source: Source, test: Names) -> list[str]:
    return [source.code(each.decorator) for each in source.function(test).decorators]


def _provide(borrower: Source, lender: Source, name: str) -> list[str]:
    """Makes a name of the lender's module known. Returns the statements that this takes."""
    if borrower.has(name):
        return []
    for statement in lender.imports():
        if name in bound_in(statement):
            _import(borrower, lender, statement)
            return []
    for each in lender.module.body:
        if isinstance(each, cst.SimpleStatementLine) and name in bound_in(
            code := lender.code(each)
        ):
            needs = sorted(read_in(code) - {name, "__file__", *vars(builtins)})
            return [*(line for it in needs for line in _provide(borrower, lender, it)), code]
    stars = [each for each in lender.imports() if each.endswith("*")]
    if not (stars and set(stars) <= set(borrower.imports())):
        raise CannotEdit
    return []


def _import(borrower: Source, lender: Source, statement: str) -> None:
    is_far = os.path.dirname(borrower.file) != os.path.dirname(lender.file)
    if statement.startswith("from .") and is_far:
        raise CannotEdit
    borrower.add_import(statement)


def _parameters_in(code: str) -> set[str]:
    """And the variables of any function that it defines."""
    nodes = list(ast.walk(ast.parse(code)))
    stored = {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}
    caught = {it.name for it in nodes if isinstance(it, ast.ExceptHandler) and it.name}
    return {it.arg for it in nodes if isinstance(it, ast.arg)} | stored | caught


def _without_checks(code: str) -> Iterator[str]:
    """A check may do the work itself, as `assert shop.open()` does."""
    [statement, *_] = ast.parse(code).body
    if not any(map(_is_check, ast.walk(statement))):
        is_idle = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        if not (is_idle or isinstance(statement, ast.Pass) or code.startswith("super(")):
            yield code
    else:
        _Unchecked().generic_visit(kept := ast.Module([statement], []))
        yield from (ast.unparse(each) for each in kept.body if not isinstance(each, ast.Pass))


def _is_check(node: ast.AST) -> bool:
    return isinstance(node, ast.Assert | ast.Return) or bool(_CHECK.fullmatch(called(node)))


class _Unchecked(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> ast.AST | list[ast.stmt]:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            return node
        if isinstance(node, ast.With) and any(_is_check(it.context_expr) for it in node.items):
            return ast.Pass()
        if _is_check(node.value if isinstance(node, ast.Expr) else node) and isinstance(
            node, ast.stmt
        ):
            return [ast.Expr(call) for call in _work_in(node)] or ast.Pass()
        return self.generic_visit(node)


def _work_in(node: ast.AST) -> Iterator[ast.expr]:
    """The outermost calls, other than checks and built-in functions."""
    for child in ast.iter_child_nodes(node):
        is_builtin = isinstance(child, ast.Call) and ast.unparse(child.func) in vars(builtins)
        if isinstance(child, ast.Call | ast.Await) and not (_is_check(child) or is_builtin):
            yield child
        elif not isinstance(child, ast.Lambda):
            yield from _work_in(child)
