"""Small edits to one Python file, which leave the rest of it exactly as it was."""

import ast
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

import libcst as cst
import libcst.matchers as m

_BOM = "\ufeff"
_IMPORT = m.SimpleStatementLine([m.Import() | m.ImportFrom(), m.ZeroOrMore()])
_PREAMBLE = m.SimpleStatementLine([m.Expr(m.SimpleString()) | m.Global()])
_UNITTEST = re.compile(r"TestCase\b|\bself\.assert[A-Z]|\bdef setUp\(")

_Node = TypeVar("_Node", bound=cst.CSTNode)
Names = Sequence[str]  # of a function or class, after those of the classes around it


class CannotEdit(Exception):
    """The code is not of a shape that this edit suits."""


def names_of(test: str) -> list[str]:
    return test.partition("[")[0].split("::")[1:]


def read_in(code: str) -> set[str]:
    nodes = ast.walk(ast.parse(code))
    return {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Load)}


def bound_in(code: str) -> set[str]:
    """In its own scope."""
    found: set[str] = set()
    pending: list[ast.AST] = [ast.parse(code)]
    for node in pending:
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                found.add(name)
            case ast.alias(name=name, asname=asname):
                found.add(asname or name.partition(".")[0])
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                found.add(name)
            case _:
                pending += ast.iter_child_nodes(node)
    return found


def parameters_of(function: cst.FunctionDef) -> list[str]:
    return [each.name.value for each in function.params.params]


def body_of(node: cst.FunctionDef | cst.ClassDef) -> list[cst.BaseStatement]:
    if not isinstance(node.body, cst.IndentedBlock):
        raise CannotEdit
    return list(node.body.body)


class Source:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self._bom = _BOM * text.startswith(_BOM)
        try:
            self.module = cst.parse_module(text.removeprefix(_BOM))
        except (cst.ParserSyntaxError, RecursionError):
            raise CannotEdit from None
        plain = re.sub(r'"""|\'\'\'', "", text)
        self._quote = "'" if plain.count("'") > plain.count('"') else '"'

    @property
    def text(self) -> str:
        return self._bom + self.module.code

    def code(self, node: cst.CSTNode) -> str:
        if isinstance(node, cst.SimpleStatementLine | cst.BaseCompoundStatement):
            node = node.with_changes(leading_lines=[])
        return self.module.code_for_node(node).replace("\r\n", "\n").rstrip()

    def find(self, names: Names) -> cst.FunctionDef | cst.ClassDef | None:
        body: Sequence[cst.CSTNode] = self.module.body
        found = None
        for name in names:
            definitions = (it for it in body if isinstance(it, cst.FunctionDef | cst.ClassDef))
            # A later definition replaces an earlier one.
            found = {it.name.value: it for it in definitions}.get(name)
            if found is None:
                return None
            body = found.body.body
        return found

    def function(self, names: Names) -> cst.FunctionDef:
        if not isinstance(found := self.find(names), cst.FunctionDef):
            raise CannotEdit
        return found

    def is_unittest(self, names: Names) -> bool:
        """Whether the test is a method of a `TestCase`."""
        owner = self.find(names[:-1])
        if not isinstance(owner, cst.ClassDef) or not owner.bases:
            return False
        bases = [self.code(base.value) for base in owner.bases]
        return bool(_UNITTEST.search(self.code(owner))) or any(
            self.is_unittest([base, ""]) for base in bases if base != owner.name.value
        )

    def has(self, name: str) -> bool:
        return name in bound_in(self.module.code)

    def unused(self, name: str) -> str:
        taken = set(re.findall(r"\w+", self.module.code))
        return next(
            it for n in range(1, 999) if (it := f"{name}_{n}" if n > 1 else name) not in taken
        )

    def imports(self) -> list[str]:
        """One statement for each name."""
        found = []
        for node in ast.parse(self.module.code).body:
            if isinstance(node, ast.Import):
                found += [ast.unparse(ast.Import([alias])) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                each = (ast.ImportFrom(node.module, [alias], node.level) for alias in node.names)
                found += map(ast.unparse, each)
        return found

    def use(self, dotted: str) -> str:
        """Imports a module, or a name from one, unless the file has. Returns what to call it."""
        package, _, name = dotted.rpartition(".")
        if not all(part.isidentifier() for part in dotted.split(".")):
            raise CannotEdit
        imports = self.imports()
        if f"import {dotted}" in imports:
            return dotted
        statement = f"from {package} import {name}" if package else f"import {name}"
        if statement not in imports and self.has(name):
            statement += f" as {(name := self.unused(name))}"
        self.add_import(statement)
        return name

    def add_import(self, statement: str) -> None:
        if statement in self.imports():
            return
        body = list(self.module.body)
        places = [at for at, each in enumerate(body) if m.matches(each, _IMPORT)]
        first_definition = next(
            (at for at, it in enumerate(body) if isinstance(it, cst.FunctionDef | cst.ClassDef)),
            len(body),
        )
        places = [at for at in places if at < first_definition]
        rank, new = _rank(statement), cst.parse_statement(statement)
        ranks = {at: _rank(self.code(body[at])) for at in places}
        alike = [at for at in places if ranks[at][0] == rank[0]]
        earlier = [at for at in places if ranks[at] <= rank]
        blank = [cst.EmptyLine()]
        if rank[0] == _OTHERS and places:
            # Last, since what comes before may be what makes it importable.
            at = places[-1] + 1
            if statement == "import pytest":
                at = next((it for it in places if ranks[it][0] > rank[0] or it in alike), at)
        else:
            at = earlier[-1] + 1 if earlier else places[0] if places else self._after_docstring()
        starts_a_group = at in places and (not alike or at == alike[0])
        if starts_a_group and alike:
            new = new.with_changes(leading_lines=body[at].leading_lines)
            body[at] = body[at].with_changes(leading_lines=[])
        elif not alike:
            new = new.with_changes(leading_lines=blank if at else [])
            if at < len(body) and not body[at].leading_lines:
                body[at] = body[at].with_changes(
                    leading_lines=blank * (1 + (at == first_definition))
                )
        self.module = self.module.with_changes(body=[*body[:at], new, *body[at:]])

    def quoted(self, name: str) -> str:
        return self._quote + name + self._quote

    def statements(self, lines: Iterable[str]) -> list[cst.BaseStatement]:
        """With the file's own quotes."""
        try:
            parsed = cst.parse_module("\n".join(lines) + "\n")
        except cst.ParserSyntaxError:
            raise CannotEdit from None
        return list(parsed.visit(_Quotes(self._quote)).body)

    def replace(self, old: _Node, new: _Node) -> None:
        self.module = cst.ensure_type(self.module.deep_replace(old, new), cst.Module)

    def set_body(self, node: cst.FunctionDef | cst.ClassDef, body: Sequence[cst.CSTNode]) -> None:
        self.replace(node, node.with_changes(body=node.body.with_changes(body=body)))

    def begin_with(self, names: Names, lines: Sequence[str]) -> None:
        body = body_of(function := self.function(names))
        at = next((at for at, it in enumerate(body) if not m.matches(it, _PREAMBLE)), len(body))
        self.set_body(function, [*body[:at], *self.statements(lines), *body[at:]])

    def request(self, names: Names, fixture: str) -> None:
        function = self.function(names)
        given = list(function.params.params)
        if fixture in parameters_of(function):
            return
        if self.is_unittest(names) or any(each.default for each in given):
            raise CannotEdit
        params = function.params.with_changes(params=[*given, cst.Param(cst.Name(fixture))])
        self.replace(function, function.with_changes(params=params))

    def decorate(self, names: Names, decorator: str) -> None:
        function = self.function(names)
        [model] = self.statements([f"@{decorator}", "def f(): pass"])
        decorators = [*cst.ensure_type(model, cst.FunctionDef).decorators, *function.decorators]
        self.replace(function, function.with_changes(decorators=decorators))

    def define_before(self, names: Names, lines: Sequence[str]) -> None:
        """Puts a function just above another definition, in the same class or module."""
        owner, neighbour = self.find(names[:-1]), self.find(names)
        body: Sequence[cst.BaseStatement] = body_of(owner) if owner else self.module.body
        if neighbour is None:
            raise CannotEdit
        at = next(at for at, each in enumerate(body) if each is neighbour)
        gap = [cst.EmptyLine(indent=False)] * (1 if owner else 2)
        [new] = self.statements(lines)
        above = list(neighbour.leading_lines)
        comments = next((n for n, line in enumerate(above) if line.comment), len(above))
        new = new.with_changes(leading_lines=above[:comments])
        below = neighbour.with_changes(leading_lines=[*gap, *above[comments:]])
        body = [*body[:at], new, below, *body[at + 1 :]]
        if owner:
            self.set_body(owner, body)
        else:
            self.module = self.module.with_changes(body=body)

    def _after_docstring(self) -> int:
        return int(self.module.get_docstring() is not None)


class _Quotes(cst.CSTTransformer):
    def __init__(self, quote: str) -> None:
        self._quote = quote

    def visit_FormattedString(self, node: cst.FormattedString) -> bool:
        return False

    def leave_SimpleString(
        self, original_node: cst.SimpleString, updated_node: cst.SimpleString
    ) -> cst.SimpleString:
        text = updated_node.raw_value
        if len(updated_node.quote) > 1 or updated_node.prefix or set(text) & set("'\"\\"):
            return updated_node
        return updated_node.with_changes(value=self._quote + text + self._quote)


_FUTURE, _STANDARD, _OTHERS = range(3)


def _rank(statement: str) -> tuple[int, bool, str]:
    """As isort orders imports."""
    word, module = statement.split()[:2]
    top = module.partition(".")[0]
    group = _STANDARD if top in sys.stdlib_module_names else _OTHERS
    return _FUTURE if top == "__future__" else group, word == "from", module
