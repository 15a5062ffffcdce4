"""Mutation operators. Each yields the edits of one mutant for every place where it fits.

None knows whether its mutant does harm: that is for the ground truth to say.
"""

import ast

from mutants.editing import Source

KEY = "Idempotency-Key"
DEFAULTS = {"int": "1000", "str": '"default"'}


def is_exit(source: Source, node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and source.of(node).startswith("sys.exit(")


def guarded(source: Source, step: ast.stmt, otherwise: str):
    return [(step, f"try: {source.of(step)}\nexcept Exception: {otherwise}")]


def drop_key(source: Source):
    for node, value in source.entries(KEY):
        pairs = zip(node.keys, node.values, strict=True)
        kept = [f"{source.of(k)}: {source.of(v)}" for k, v in pairs if v is not value]
        yield [(node, "{" + ", ".join(kept) + "}")]
    for node in source.nodes(ast.keyword):
        if node.arg == "key":
            yield [(node.value, '""')]


def fresh_key(source: Source):
    for _, value in source.entries(KEY):
        yield [(value, "os.urandom(16).hex()")]
        if source.in_retry_loop(value):
            yield [(value, f'f"{{{source.of(value)}}}-{{attempt}}"')]


def forget_on_retry(source: Source):
    for node in source.nodes(ast.Assign):
        if isinstance(node.value, ast.Dict) and source.in_retry_loop(node):
            yield [(node.value, f"{{}} if attempt else {source.of(node.value)}")]


def widen_except(source: Source):
    for handler in source.nodes(ast.ExceptHandler):
        yield [(handler.type, "Exception")]


def swallow_error(source: Source):
    for node in source.nodes(ast.Raise | ast.Expr):
        if isinstance(node, ast.Raise):
            yield [(node, "pass")]
        elif is_exit(source, node):
            yield [(node.value.func, "print")]
    for step in source.steps():
        if isinstance(step, ast.Expr):
            yield guarded(source, step, "pass")


def default_value(source: Source):
    for step in source.steps():
        if isinstance(step, ast.AnnAssign):
            default = DEFAULTS[source.of(step.annotation)]
            yield guarded(source, step, f"{source.of(step.target)} = {default}")
        elif isinstance(step, ast.Return):
            yield guarded(source, step, "return {}")


def retry_blindly(source: Source):
    for step in source.steps():
        if isinstance(step, ast.Expr) or isinstance(step.value, ast.Await):
            yield guarded(source, step, source.of(step))


def retry_for_ever(source: Source):
    for loop in source.nodes(ast.For):
        if source.of(loop.iter).startswith("range("):
            yield [(loop.iter, "range(10**9)")]


def swap_order(source: Source):
    for first, second in source.neighbours():
        yield [(first, source.of(second)), (second, source.of(first))]


def drop_step(source: Source):
    for step in source.steps():
        if isinstance(step, ast.Expr):
            yield [(step, "pass")]


def drop_check(source: Source):
    for node in source.nodes(ast.If):
        # A check either guards against a case, or lets the good case through.
        yield [(node.test, "False")]
        yield [(node.test, "True")]
        if isinstance(node.test, ast.BoolOp):
            for operand in node.test.values:
                yield [(node.test, source.of(operand))]


def drop_timeout(source: Source):
    for node in source.nodes(ast.keyword):
        if node.arg == "timeout":
            yield [(node.value, "None")]


def flip_flag(source: Source):
    for node in source.nodes(ast.Constant):
        if isinstance(node.value, bool) and isinstance(source.parents[node], ast.Dict | ast.Assign):
            yield [(node, str(not node.value))]


OPERATORS = (
    drop_key,
    fresh_key,
    forget_on_retry,
    widen_except,
    swallow_error,
    default_value,
    retry_blindly,
    retry_for_ever,
    swap_order,
    drop_step,
    drop_check,
    drop_timeout,
    flip_flag,
)
