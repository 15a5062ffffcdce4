"""Gives an order to a set, at the place where its own order first comes to matter."""

import libcst as cst
import libcst.matchers as m

from shakeout.flaky.investigate.repair.source import Source

_MAKES_A_SET = m.Set() | m.SetComp() | m.Call(m.Name("set") | m.Name("frozenset"))
_KEEPS_ORDER: "m.OneOf[m.Name | m.Attribute]" = m.OneOf(
    *map(m.Name, ("list", "tuple", "enumerate")),
    m.Attribute(attr=m.Name("join") | m.Name("extend")),
)


def sets_read_in_order(source: Source, function_name: str) -> list[cst.BaseExpression]:
    """Each is the set, or the `list(...)` around it."""
    found: list[cst.BaseExpression] = []
    for function in m.findall(source.module, m.FunctionDef(m.Name(function_name))):
        variables = {
            source.code(cst.ensure_type(each, cst.Assign).targets[0].target)
            for each in m.findall(function, m.Assign(value=_MAKES_A_SET))
        }
        for node in m.findall(function, m.For() | m.CompFor() | m.Call(_KEEPS_ORDER, [m.Arg()])):
            assert isinstance(node, cst.For | cst.CompFor | cst.Call)
            read = node.args[0].value if isinstance(node, cst.Call) else node.iter
            if _is_set(source, read, variables):
                is_list = isinstance(node, cst.Call) and source.code(node.func) == "list"
                found.append(node if is_list and isinstance(node, cst.Call) else read)
    return found


def sort(source: Source, function_name: str, index: int) -> None:
    node = sets_read_in_order(source, function_name)[index]
    if m.matches(node, m.Call(m.Name("list"))):
        source.replace(node, node.with_changes(func=cst.Name("sorted")))
    else:
        source.replace(node, cst.Call(cst.Name("sorted"), [cst.Arg(node)]))


def _is_set(source: Source, node: cst.BaseExpression, variables: set[str]) -> bool:
    match node:
        case cst.BinaryOperation(left=left, right=right):
            return _is_set(source, left, variables) or _is_set(source, right, variables)
        case cst.Call(cst.Attribute(owner, cst.Name("union" | "intersection" | "difference"))):
            return _is_set(source, owner, variables)
    return m.matches(node, _MAKES_A_SET) or source.code(node) in variables
