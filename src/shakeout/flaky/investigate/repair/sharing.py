"""Edits that stop an object from being shared in the first place."""

import ast

import libcst as cst
import libcst.matchers as m

from shakeout.flaky.investigate.repair.source import CannotEdit, Names, Source, parameters_of

_EMPTY = m.List([]) | m.Dict([]) | m.Call(m.Name("list") | m.Name("dict") | m.Name("set"), [])
_PATCH = m.Name("patch") | m.Attribute(attr=m.Name("patch"))
# Given a replacement, by position or as `new`, a patch passes the test nothing.
_OPTIONS = m.ZeroOrMore(m.Arg(keyword=m.Name(m.MatchIfTrue(lambda name: name != "new"))))
_GIVES_A_MOCK = m.Decorator(
    m.Call(_PATCH, [m.Arg(), _OPTIONS])
    | m.Call(m.Attribute(_PATCH, m.Name("object")), [m.Arg(), m.Arg(), _OPTIONS])
)
_MUTABLE_ANSWER = m.Arg(
    m.Call() | m.List() | m.Dict() | m.Set() | m.GeneratorExp() | m.ListComp() | m.DictComp(),
    keyword=m.Name("side_effect") | m.Name("return_value"),
)


def narrow_fixture(source: Source, names: Names) -> None:
    """Every test then gets a value of its own."""
    for decorator in source.function(names).decorators:
        call = decorator.decorator
        if isinstance(call, cst.Call) and source.code(call.func).endswith("fixture"):
            kept = [it for it in call.args if not m.matches(it, m.Arg(keyword=m.Name("scope")))]
            if len(kept) < len(call.args):
                kept[-1:] = [it.with_changes(comma=call.args[-1].comma) for it in kept[-1:]]
                new: cst.BaseExpression = call.with_changes(args=kept) if kept else call.func
                return source.replace(call, new)
    raise CannotEdit


def copy_fixture(source: Source, test: Names, name: str) -> None:
    if name not in parameters_of(source.function(test)):
        raise CannotEdit
    source.begin_with(test, [f"{name} = {source.use('copy')}.deepcopy({name})"])


def mocks_given_values(source: Source, test: Names) -> list[tuple[str, cst.Call, cst.Arg]]:
    """The parameter, decorator and argument of each mock that answers with something mutable."""
    function = source.function(test)
    patches = [each.decorator for each in function.decorators if m.matches(each, _GIVES_A_MOCK)]
    calls = [cst.ensure_type(each, cst.Call) for each in reversed(patches)]
    parameters = [each for each in parameters_of(function) if each != "self"]
    return [
        (parameter, call, argument)
        for parameter, call in zip(parameters, calls, strict=False)
        for argument in call.args
        if m.matches(argument, _MUTABLE_ANSWER)
    ]


def fresh_answer(source: Source, test: Names, index: int) -> None:
    """A decorator's arguments are made once, so a second run finds them changed or used up."""
    parameter, call, argument = mocks_given_values(source, test)[index]
    keyword = cst.ensure_type(argument.keyword, cst.Name).value
    line = f"{parameter}.{keyword} = {ast.unparse(ast.parse(source.code(argument.value)))}"
    kept = [each for each in call.args if each is not argument]
    last = call.args[-1]
    kept[-1] = kept[-1].with_changes(
        comma=last.comma, whitespace_after_arg=last.whitespace_after_arg
    )
    source.replace(call, call.with_changes(args=kept))
    source.begin_with(test, [line])


def set_up_for_each_test(source: Source, owner: Names) -> None:
    """Turns a class's one set-up, and its tear-down, into those of each test."""
    renamed = {
        "setUpClass": "setUp",
        "tearDownClass": "tearDown",
        "setup_class": "setup_method",
        "teardown_class": "teardown_method",
    }
    present = {old: new for old, new in renamed.items() if source.find([*owner, old])}
    if not present or any(source.find([*owner, new]) for new in present.values()):
        raise CannotEdit
    for old, new in present.items():
        method = source.function([*owner, old])
        words = {old: new, "cls": "self", "addClassCleanup": "addCleanup"}
        changed = m.replace(
            method.with_changes(decorators=[]),
            m.Name(m.MatchIfTrue(words.__contains__)),
            lambda name, _, words=words: cst.Name(words[name.value]),  # type: ignore[misc]
        )
        source.replace(method, cst.ensure_type(changed, cst.FunctionDef))


def fresh_default(source: Source, names: Names, index: int) -> None:
    """`def f(items=[])` shares one list between all its calls."""
    with_default = [each for each in source.function(names).params.params if each.default]
    parameter = with_default[index] if index < len(with_default) else None
    if not (parameter and parameter.default and m.matches(parameter.default, _EMPTY)):
        raise CannotEdit
    name, value = parameter.name.value, source.code(parameter.default)
    new = parameter.with_changes(default=cst.Name("None"))
    if parameter.annotation:
        optional = (
            f"{source.use('typing.Optional')}[{source.code(parameter.annotation.annotation)}]"
        )
        new = new.with_changes(annotation=cst.Annotation(cst.parse_expression(optional)))
    source.replace(parameter, new)
    source.begin_with(names, [f"if {name} is None:\n    {name} = {value}"])
