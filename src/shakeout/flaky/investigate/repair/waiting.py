"""Makes a test wait for the thing itself, where it slept and hoped."""

import ast
from collections.abc import Callable, Iterator
from functools import partial

import libcst as cst
import libcst.matchers as m

from shakeout.flaky.investigate.patches.outline import called
from shakeout.flaky.investigate.repair.source import CannotEdit, Names, Source, body_of

_PATIENCE = 10  # seconds
_SLEEP = m.SimpleStatementLine(
    [m.Expr(m.Call(m.Name("sleep") | m.Attribute(m.Name("time"), m.Name("sleep"))))]
)
# Asking again changes nothing.
_ONLY_LOOKS = {"len", "set", "sorted", "list", "all", "any", "exists", "isfile", "is_file", "poll"}
_ONLY_LOOKS |= {"is_set", "is_alive", "done", "empty", "qsize"}


def ways_to_wait(source: Source, test: Names) -> Iterator[tuple[str, Callable[[Source], None]]]:
    """Each with what it does, in words."""
    body = body_of(source.function(test))
    for at in (at for at, each in enumerate(body) if at and m.matches(each, _SLEEP)):
        for method in ("join", "wait"):
            yield f"{method} what it started", partial(_join, test=test, at=at, method=method)
        yield "wait until what it asserts has happened", partial(_poll, test=test, at=at)


def _join(source: Source, test: Names, at: int, method: str) -> None:
    body = body_of(function := source.function(test))
    wait = f".{method}(timeout={_PATIENCE})"
    match ast.parse(source.code(body[at - 1])).body:
        case [ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "start")))] | [
            ast.Assign([ast.Name(name)], ast.Call())
        ]:
            first, line = at, name + wait
        case [ast.Expr(ast.Call())]:
            started = cst.ensure_type(body[at - 1], cst.SimpleStatementLine).body[0]
            first, line = at - 1, source.code(started) + wait
        case _:
            raise CannotEdit
    [new] = source.statements([line])
    kept = cst.ensure_type(new, cst.SimpleStatementLine).body
    body[first : at + 1] = [body[first].with_changes(body=kept)]
    source.set_body(function, body)


def _poll(source: Source, test: Names, at: int) -> None:
    """The sleep stays, since the test may also be showing that nothing more happens in it."""
    time, deadline = source.use("time"), source.unused("deadline")
    body = body_of(function := source.function(test))
    match ast.parse(source.code(body[at + 1]) if body[at + 1 :] else "").body:
        case [ast.Assert(condition)]:
            pass
        case [ast.Expr(ast.Call(ast.Attribute(attr="assertTrue"), [condition, *_]))]:
            pass
        case [ast.Expr(ast.Call(ast.Attribute(attr="assertEqual"), [left, right, *_]))]:
            condition = ast.Compare(left, [ast.Eq()], [right])
        case _:
            raise CannotEdit
    if not {called(it) for it in ast.walk(condition) if isinstance(it, ast.Call)} <= _ONLY_LOOKS:
        raise CannotEdit
    in_time = ast.parse(f"{time}.monotonic() < {deadline}", mode="eval").body
    not_yet: ast.expr = ast.UnaryOp(ast.Not(), condition)
    if isinstance(condition, ast.Compare) and list(map(type, condition.ops)) == [ast.Eq]:
        not_yet = ast.Compare(condition.left, [ast.NotEq()], condition.comparators)
    loop = (
        f"while {ast.unparse(ast.BoolOp(ast.And(), [not_yet, in_time]))}:\n    {time}.sleep(0.01)"
    )
    lines = [f"{deadline} = {time}.monotonic() + {_PATIENCE}", loop]
    source.set_body(function, [*body[: at + 1], *source.statements(lines), *body[at + 1 :]])
