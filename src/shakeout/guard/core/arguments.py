"""Whether a call fits its tool, for loops in which no framework sees to that."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shakeout.base.errors import suggest
from shakeout.base.json_types import PYTHON_TYPES
from shakeout.guard.core.errors import BadReplyError


class Offer:
    """The tools in a request of Chat Completions, Responses or Messages."""

    _schemas: dict[str, Any]
    _is_whole: bool  # no other tool may be called

    def __init__(self, body: Mapping[str, Any], history: object, earlier: "Offer | None") -> None:
        """`earlier` is of the thread that the request continues without repeating its tools."""
        listed = body.get("tools")
        if _adds_tools(history):
            self._schemas, self._is_whole = {}, False
        elif earlier is not None:
            self._schemas, self._is_whole = earlier._schemas, earlier._is_whole
        else:
            tools = [each.get("function") or each for each in _mappings(listed)]
            self._schemas = {
                each["name"]: each.get("parameters") or each.get("input_schema")
                for each in tools
                if "name" in each and "tools" not in each
            }
            # A stored prompt, a namespace or a search brings tools that the request does not name.
            self._is_whole = 0 < len(self._schemas) == len(tools) and not body.get("prompt")

    def flaws(self, name: str, arguments: dict[str, Any]) -> Iterator[BadReplyError]:
        if name in self._schemas:
            schema = self._schemas[name]
            if misfit := next(_misfits(arguments, schema, schema, ""), None):
                yield BadReplyError("wrong-arguments", f"in the call to {name}, {misfit}")
        elif self._is_whole:
            message = f"there is no tool `{name}`; {suggest(name, self._schemas)}"
            yield BadReplyError("unknown-tool", message)


def _mappings(listed: object) -> list[Mapping[str, Any]]:
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def _adds_tools(history: object) -> bool:
    return any(
        each.get("type") in ("additional_tools", "tool_addition")
        for item in _mappings(history)
        for each in (item, *_mappings(item.get("content")))
    )


def _misfits(value: Any, schema: Any, root: Any, path: str) -> Iterator[str]:
    """Missing fields and wrong types. A schema's finer rules are the tool's to enforce."""
    if not isinstance(schema, dict):
        return
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#/"):
        target = root
        for key in reference.split("/")[1:]:
            target = target.get(key) if isinstance(target, dict) else None
        yield from _misfits(value, target, root, path)
    branches = schema.get("anyOf") or schema.get("oneOf") or ()
    found = [next(_misfits(value, each, root, path), "") for each in branches]
    if found and all(found):
        yield found[0]
    kinds = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type") or []
    if kinds and not any(_is_of(value, kind) for kind in kinds):
        yield f"`{path}` must be of the type {' or '.join(kinds)}"
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _misfits(each, schema.get("items"), root, f"{path}[{index}]")
    elif isinstance(value, dict):
        required = schema["required"] if isinstance(schema.get("required"), list) else []
        within = f"{path}." if path else ""
        yield from (f"`{within}{key}` is missing" for key in required if key not in value)
        for key, own in (schema.get("properties") or {}).items():
            # Models send null for an optional field that they mean to leave out.
            if key in value and (value[key] is not None or key in required):
                yield from _misfits(value[key], own, root, within + key)


def _is_of(value: object, kind: str) -> bool:
    if kind == "integer" and isinstance(value, float):
        return value.is_integer()
    return kind not in PYTHON_TYPES or type(value) in PYTHON_TYPES[kind]


def check_annotations(tool: Callable[..., Any], arguments: dict[str, Any]) -> None:
    """Raises if an argument's JSON type does not suit its annotation. Nothing is converted."""
    try:
        function = inspect.unwrap(tool)
        annotations, parameters = (
            typing.get_type_hints(function),
            inspect.signature(tool).parameters,
        )
    except (NameError, TypeError, ValueError):  # annotations that cannot be read say nothing
        return
    for name, value in arguments.items():
        if name in parameters and name in annotations and value is not parameters[name].default:
            schema = _schema_of(annotations[name])
            if misfit := next(_misfits(value, schema, schema, name), None):
                raise BadReplyError("wrong-arguments", misfit)


@functools.lru_cache(maxsize=1024)
def _schema_of(annotation: Any) -> dict[str, Any] | None:
    from pydantic import PydanticUserError, TypeAdapter

    try:
        return TypeAdapter(annotation).json_schema()
    except PydanticUserError:  # it has no JSON form
        return None
