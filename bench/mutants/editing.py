"""Finds places in a source by its syntax tree, and changes only their text."""

import ast
import textwrap
from collections.abc import Iterable, Iterator

Edit = tuple[ast.AST, str]  # a node, and the text that takes its place


class Source:
    def __init__(self, text: str):
        self.text, self.tree = text, ast.parse(text)
        self.parents = {
            child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)
        }

    def nodes(self, kind, within: ast.AST | None = None) -> list:
        """In the order of the text."""
        found = (node for node in ast.walk(within or self.tree) if isinstance(node, kind))
        return sorted(found, key=lambda node: (node.lineno, node.col_offset))

    def around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node := self.parents.get(node):
            yield node

    def of(self, node: ast.AST) -> str:
        return ast.get_source_segment(self.text, node)

    def in_function(self, node: ast.AST) -> bool:
        return any(isinstance(e, ast.FunctionDef | ast.AsyncFunctionDef) for e in self.around(node))

    def in_retry_loop(self, node: ast.AST) -> bool:
        loops = (each for each in self.around(node) if isinstance(each, ast.For))
        return any(self.of(loop.target) == "attempt" for loop in loops)

    def entries(self, key: str) -> Iterator[tuple[ast.Dict, ast.expr]]:
        """Each dict display that has this key, with its value there."""
        for node in self.nodes(ast.Dict):
            for each, value in zip(node.keys, node.values, strict=True):
                if isinstance(each, ast.Constant) and each.value == key:
                    yield node, value

    def steps(self) -> list[ast.stmt]:
        """The simple statements that call one of the agent's own functions."""
        own = {each.name for each in self.nodes(ast.FunctionDef | ast.AsyncFunctionDef)}

        def is_own(call: ast.Call) -> bool:
            name = self.of(call.func)
            is_method = isinstance(self.parents[call], ast.Await) or name.startswith("self.")
            return (name.rpartition(".")[2] if is_method else name) in own

        return [
            node
            for node in self.nodes(ast.Expr | ast.Assign | ast.AnnAssign | ast.Return)
            if self.in_function(node) and any(map(is_own, self.nodes(ast.Call, node)))
        ]

    def neighbours(self) -> Iterator[tuple[ast.stmt, ast.stmt]]:
        """Each two steps of which one directly follows the other."""
        steps = self.steps()
        for first in steps:
            for second in steps:
                if (second.lineno, second.col_offset) == (first.end_lineno + 1, first.col_offset):
                    yield first, second

    def edited(self, edits: Iterable[Edit]) -> str:
        """Later lines of a new text are indented to the column of its node."""
        lines = self.text.encode().splitlines(keepends=True)
        data = b"".join(lines)
        for node, text in sorted(edits, key=lambda e: (e[0].lineno, e[0].col_offset), reverse=True):
            start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
            end = sum(map(len, lines[: node.end_lineno - 1])) + node.end_col_offset
            text = textwrap.indent(text, " " * node.col_offset).lstrip(" ")
            data = data[:start] + text.encode() + data[end:]
        return data.decode()
