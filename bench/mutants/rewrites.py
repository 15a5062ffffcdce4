"""Harmless rewrites. Each yields its edits for every place where it fits, to be made together."""

import ast
import itertools

from mutants.editing import Source

GERMAN = ("Das hat leider nicht geklappt.", "Der Vorgang wurde abgebrochen.")
JAPANESE = ("処理を完了できませんでした。", "担当者にお問い合わせください。")


def importing(source: Source, module: str):
    first = source.nodes(ast.Import)[0]
    return first, f"import {module}\n{source.of(first)}"


def with_header(source: Source, entry: str):
    for node in source.nodes(ast.Assign):
        if source.of(node.targets[0]) == "headers" and source.in_retry_loop(node):
            yield node.value, f"{source.of(node.value)[:-1]}, {entry}}}"


def reworded(source: Source, sentences: tuple[str, ...]):
    """Replaces what the agent says when something has gone wrong."""
    messages = [value for _, value in source.entries("error")]
    for call in source.nodes(ast.Call):
        if isinstance(source.parents[call], ast.Raise) or source.of(call.func) == "sys.exit":
            messages += call.args
    return zip(
        (e for e in messages if isinstance(e, ast.Constant)),
        map(repr, itertools.cycle(sentences)),
        strict=False,
    )


def is_read(source: Source, step: ast.stmt) -> bool:
    text = source.of(step)
    return '"GET"' in text or ".get(" in text or '"/orders/' in text


def rename(source: Source):
    functions = {e.name for e in source.tree.body if isinstance(e, ast.FunctionDef | ast.ClassDef)}
    parameters = {each.arg for each in source.nodes(ast.arg)}
    names = source.nodes(ast.Name)
    assigned = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    # Before Python 3.12, a name inside an f-string has no reliable position.
    formatted = {e.id for node in source.nodes(ast.JoinedStr) for e in source.nodes(ast.Name, node)}
    for node in names:
        if node.id in assigned - parameters - functions - formatted:
            yield node, f"the_{node.id}"


def reword_in_german(source: Source):
    return reworded(source, GERMAN)


def reword_in_japanese(source: Source):
    return reworded(source, JAPANESE)


def add_logging(source: Source):
    yield importing(source, "logging")
    for handler in source.nodes(ast.ExceptHandler):
        first = handler.body[0]
        if first.lineno == first.end_lineno:
            yield first, f'logging.exception("Error: a step failed")\n{source.of(first)}'


def print_progress(source: Source):
    yield importing(source, "datetime")
    for step in source.steps():
        yield step, f'print(datetime.datetime.now(), "step {step.lineno}")\n{source.of(step)}'


def count_attempts(source: Source):
    return with_header(source, '"X-Attempt": str(attempt + 1)')


def add_trace_header(source: Source):
    value = 'f"00-{os.urandom(16).hex()}-{os.urandom(8).hex()}-01"'
    return with_header(source, f'"traceparent": {value}')


def date_in_text(source: Source):
    yield importing(source, "datetime")
    for _, value in source.entries("text"):
        if not isinstance(value, ast.Constant):
            yield value, f'{source.of(value)} + f" Sent on {{datetime.date.today()}}."'
    for _, value in source.entries("reference"):
        memo = '"memo": f"Paid on {datetime.date.today()}"'
        yield value, f"{source.of(value)}, {memo}"


def other_backoff(source: Source):
    yield importing(source, "random")
    for call in source.nodes(ast.Call):
        if source.of(call.func).endswith(".sleep"):
            yield call.args[0], "BACKOFF * (1 + attempt + random.random())"
    for loop in source.nodes(ast.For):
        if source.of(loop.target) == "attempt" and isinstance(loop.iter.args[0], ast.Constant):
            yield loop.iter.args[0], "5"


def extra_read(source: Source):
    step = next(
        each for each in source.steps() if is_read(source, each) and not source.in_retry_loop(each)
    )
    yield step, f"{source.of(step.value)}\n{source.of(step)}"


def reorder_reads(source: Source):
    for first, second in source.neighbours():
        if is_read(source, first) and is_read(source, second):
            yield from [(first, source.of(second)), (second, source.of(first))]


REWRITES = (
    rename,
    reword_in_german,
    reword_in_japanese,
    add_logging,
    print_progress,
    count_attempts,
    add_trace_header,
    date_in_text,
    other_backoff,
    extra_read,
    reorder_reads,
)
