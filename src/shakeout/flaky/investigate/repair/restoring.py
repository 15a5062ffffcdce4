"""Ways to keep a test's leaks from other tests. Each edits one file, or raises CannotEdit."""

import textwrap
from collections.abc import Mapping, Sequence

import libcst as cst
import libcst.matchers as m

from shakeout.flaky.investigate.repair.leaks import Leak
from shakeout.flaky.investigate.repair.source import CannotEdit, Names, Source, body_of
from shakeout.flaky.investigate.repair.undoing import Speller

Aliases = Mapping[str, str]
_LINE = m.SimpleStatementLine([m.DoNotCare()])


def by_monkeypatch(source: Source, test: Names, leaks: Sequence[Leak], aliases: Aliases) -> None:
    """Where the test makes each change itself, `monkeypatch` makes it instead."""
    if all(leak.place == ("cwd",) and not leak.existed for leak in leaks):
        source.request(test, "tmp_path")
        source.begin_with(test, ["monkeypatch.chdir(tmp_path)"])
    else:
        for leak in leaks:
            holder = "" if leak.kind in ("cwd", "file") else Speller(source, aliases).holder(leak)
            function = new = source.function(test)
            for line in m.findall(function, _LINE):
                assert isinstance(line, cst.SimpleStatementLine)
                if call := _as_monkeypatch(source, line.body[0], leak, holder):
                    made = cst.parse_statement(f"monkeypatch.{call}")
                    body = cst.ensure_type(made, cst.SimpleStatementLine).body
                    # Found anew, since every replacement makes new nodes of all the others.
                    old = next(it for it in m.findall(new, _LINE) if it.deep_equals(line))
                    new = new.with_deep_changes(old, body=body)
            if new is function:
                raise CannotEdit
            source.replace(function, new)
    source.request(test, "monkeypatch")


def after_the_test(source: Source, test: Names, leaks: Sequence[Leak], aliases: Aliases) -> None:
    source.function(test)
    if source.is_unittest(test):
        source.begin_with(test, _cleanups(source, test, leaks, aliases, "self.addCleanup"))
    else:
        name = _add_fixture(source, test[0], leaks, aliases, "")
        source.decorate(test, f"{source.use('pytest')}.mark.usefixtures({name!r})")


def after_each_test(source: Source, test: Names, leaks: Sequence[Leak], aliases: Aliases) -> None:
    """Of its class in unittest, and of its file in pytest."""
    if source.is_unittest(test):
        _set_up(source, test, "setUp", _cleanups(source, test, leaks, aliases, "self.addCleanup"))
    else:
        _add_fixture(source, _first_test(source), leaks, aliases, "(autouse=True)")


def after_the_group(source: Source, test: Names, leaks: Sequence[Leak], aliases: Aliases) -> None:
    """For tests that build on one another, or on a set-up that they share."""
    if source.is_unittest(test):
        _set_up(
            source,
            test,
            "setUpClass",
            _cleanups(source, test, leaks, aliases, "cls.addClassCleanup"),
        )
    else:
        _add_fixture(source, _first_test(source), leaks, aliases, "(autouse=True, scope='module')")


def before_the_test(source: Source, test: Names, leaks: Sequence[Leak], aliases: Aliases) -> None:
    speller = Speller(source, aliases)
    source.begin_with(test, [line for leak in leaks for line in speller.as_reset(leak)])


def before_each_test(source: Source, test: Names, leaks: Sequence[Leak], aliases: Aliases) -> None:
    """For a test whose class's own set-up already meets the leak."""
    present = (name for name in ("setUp", "setup_method") if source.find([*test[:-1], name]))
    before_the_test(source, [*test[:-1], next(present, "setUp")], leaks, aliases)


def _as_monkeypatch(
    source: Source, statement: cst.BaseSmallStatement, leak: Leak, holder: str
) -> str | None:
    code = source.code
    match statement:
        case cst.Expr(cst.Call(func, [folder])) if leak.kind == "cwd":
            return f"chdir({code(folder.value)})" if code(func) in ("os.chdir", "chdir") else None
        case cst.Assign([cst.AssignTarget(cst.Attribute(owner, attr))], value):
            if (code(owner), attr.value) == (holder, leak.name):
                lenient = "" if leak.existed else ", raising=False"
                name = source.quoted(leak.name)
                return f"setattr({holder}, {name}, {_argument(source, value)}{lenient})"
        case cst.Assign([cst.AssignTarget(cst.Subscript(owner, [key]))], value):
            if leak.kind == "dict" and code(owner) == holder:
                start = "setenv(" if leak.place == ("os", ".environ") else f"setitem({holder}, "
                return f"{start}{code(key)}, {_argument(source, value)})"
        case cst.Del(cst.Subscript(owner, [key])) if leak.kind == "dict" and code(owner) == holder:
            start = "delenv(" if leak.place == ("os", ".environ") else f"delitem({holder}, "
            return f"{start}{code(key)})"
    return None


def _argument(source: Source, value: cst.BaseExpression) -> str:
    is_bare = isinstance(value, cst.Tuple) and not value.lpar
    return f"({source.code(value)})" if is_bare else source.code(value)


def _cleanups(
    source: Source, test: Names, leaks: Sequence[Leak], aliases: Aliases, add: str
) -> list[str]:
    speller = Speller(source, aliases, inside=(test[-2], add.partition(".")[0]))
    return [line for leak in leaks for line in speller.as_cleanups(leak, add)]


def _set_up(source: Source, test: Names, method: str, lines: list[str]) -> None:
    owner = source.find(test[:-1])
    if source.find([*test[:-1], method]):
        return source.begin_with([*test[:-1], method], lines)
    methods = [it for it in body_of(owner) if isinstance(it, cst.FunctionDef)] if owner else []
    if not (methods and isinstance(owner, cst.ClassDef)):
        raise CannotEdit
    if not all(
        source.code(base.value) in ("TestCase", "unittest.TestCase") for base in owner.bases
    ):
        lines = [*lines, f"super().{method}()"]
    head = ["def setUp(self):"] if method == "setUp" else ["@classmethod", f"def {method}(cls):"]
    return source.define_before([*test[:-1], methods[0].name.value], [*head, *_indented(lines)])


def _add_fixture(
    source: Source, before: str, leaks: Sequence[Leak], aliases: Aliases, options: str
) -> str:
    speller, words = Speller(source, aliases), [leak.word for leak in leaks]
    name = source.unused(f"restore_{words[0] if len(set(words)) == 1 else 'state'}")
    saved = (
        ["saved"]
        if len(leaks) == 1
        else [
            f"saved_{word}" + f"_{at + 1}" * (words.count(word) > 1)
            for at, word in enumerate(words)
        ]
    )
    undos = list(map(speller.in_fixture, leaks, saved))
    body = [line for each in undos for line in each.save]
    body += ["yield", *(line for each in undos for line in each.restore)]
    head = [f"@{source.use('pytest')}.fixture{options}", f"def {name}():"]
    source.define_before([before], [*head, *_indented(body)])
    return name


def _first_test(source: Source) -> str:
    for each in source.module.body:
        if isinstance(each, cst.FunctionDef | cst.ClassDef) and "test" in each.name.value.lower():
            return each.name.value
    raise CannotEdit


def _indented(lines: Sequence[str]) -> list[str]:
    return [textwrap.indent(line, "    ") for line in lines]
