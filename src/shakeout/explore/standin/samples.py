"""Values that are valid for a JSON Schema, for calls and answers that no script spells out."""

import importlib
import json
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from shakeout.base.json_types import PYTHON_TYPES
from shakeout.base.yaml_tree import WrittenFloat
from shakeout.wire.conversation import Json

_DEEPEST = 8
_LONGEST_TEXT = 100_000
_NUMBER = 42  # two digits, so that a stream can be cut inside it
_FORMATS = {
    "date": "2026-01-15",
    "date-time": "2026-01-15T12:00:00Z",
    "time": "12:00:00Z",
    "duration": "P1D",
    "email": "someone@example.com",
    "uri": "https://example.test/",
    "url": "https://example.test/",
    "hostname": "example.test",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "00000000-0000-4000-8000-000000000042",
    "id": "1042",
}
_MORE_FORMATS = {
    "uri-reference": _FORMATS["uri"],
    "iri": _FORMATS["uri"],
    "idn-email": _FORMATS["email"],
    "uuid4": _FORMATS["uuid"],
    "byte": "ZXhhbXBsZQ==",
    "phone": "+15555550142",
    "currency": "usd",
    "timezone": "UTC",
}
_BOUNDS = frozenset(
    (
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
        *("minLength", "maxLength", "minItems", "maxItems"),
    )
)
# What reading an invalid schema raises. The tool's own complaint will show in the clean run.
_INVALID = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, re.error)
_regex_parser = importlib.import_module("re._parser")


# From a field's schema and name, a better value than a plain one, or None.
Choose = Callable[[Json, str], Any]


@dataclass
class _Effort:
    """A few lines of schema can describe billions of values. Past this, all are plain text."""

    left: int = 20_000


def sample(
    schema: Json, text: str | None = None, truth: bool = True, choose: Choose | None = None
) -> Any:
    """`text` goes into free text fields, and `truth` into booleans."""
    try:
        return _Sampler(schema, text, truth, choose).value(schema, "", 0, 0)
    except _INVALID:
        return {}


def fits(value: object, schema: Json) -> bool:
    """Whether a value other than null has the type, and is within the bounds, of a plain schema."""
    kind = _type_of(schema) or "string"
    if type(value) not in PYTHON_TYPES.get(kind, ()) or value not in schema.get("enum", [value]):
        return False
    if isinstance(value, str):
        is_long_enough = schema.get("minLength", 0) <= len(value)
        is_short_enough = len(value) <= schema.get("maxLength", math.inf)
        matches = re.search(schema.get("pattern", ""), value)
        return bool(is_long_enough and is_short_enough and matches)
    if isinstance(value, int | float):
        low, high = schema.get("minimum", -math.inf), schema.get("maximum", math.inf)
        above = schema.get("exclusiveMinimum", -math.inf)
        return bool(
            low <= value <= high and above < value < schema.get("exclusiveMaximum", math.inf)
        )
    return True


def as_declared(value: Any, schema: Json) -> Any:
    """`value`, with numbers and booleans as text wherever the schema allows only text."""
    try:
        return _as_declared(value, schema, schema)
    except _INVALID:
        return value


def _as_declared(value: Any, schema: Json, root: Json) -> Any:
    choices = [each for each in choices_of(schema, root) if each.get("type") != "null"] or [{}]
    if isinstance(value, dict):
        known = choices[0].get("properties") or {}
        return {key: _as_declared(each, known.get(key, {}), root) for key, each in value.items()}
    if isinstance(value, list):
        return [_as_declared(each, choices[0].get("items", {}), root) for each in value]
    if isinstance(value, int | float) and all(_type_of(each) == "string" for each in choices):
        return value.spelling if isinstance(value, WrittenFloat) else json.dumps(value)
    return value


def choices_of(schema: object, root: Json) -> list[Json]:
    """The plain alternatives of a schema, with references followed and `allOf` merged."""
    return _choices(schema, root, 0, _Effort())


def _choices(schema: object, root: Json, depth: int, effort: _Effort) -> list[Json]:
    effort.left -= 1
    if effort.left < 0 or not isinstance(schema, dict) or depth > _DEEPEST:
        return [{}]
    rest = {k: v for k, v in schema.items() if k not in ("$ref", "allOf", "anyOf", "oneOf")}
    rest = _with_plain_bounds(rest)
    if "$ref" in schema:
        target: Any = root
        for part in str(schema["$ref"]).split("/")[1:]:
            target = target.get(part, {}) if isinstance(target, dict) else {}
        return [each | rest for each in _choices(target, root, depth + 1, effort)]
    for part in schema.get("allOf") or ():
        other = _choices(part, root, depth + 1, effort)[0]
        properties = other.get("properties", {}) | rest.get("properties", {})
        required = list(dict.fromkeys(other.get("required", []) + rest.get("required", [])))
        rest = (
            other | rest | ({"properties": properties, "required": required} if properties else {})
        )
    options = schema.get("anyOf") or schema.get("oneOf")
    if options:
        return [
            rest | each for option in options for each in _choices(option, root, depth + 1, effort)
        ]
    if isinstance(rest.get("type"), list):
        return [rest | {"type": kind} for kind in rest["type"]]
    return [rest]


def _with_plain_bounds(schema: Json) -> Json:
    """Each bound as a finite number, or not at all, so that one slip does not cost every field."""
    plain = {key: value for key, value in schema.items() if key not in _BOUNDS}
    for key in schema.keys() & _BOUNDS:
        value = schema[key]
        if isinstance(value, bool):  # in OpenAPI 3.0, `exclusiveMinimum` only qualifies `minimum`
            value = schema.get(key.removeprefix("exclusive").lower()) if value else None
        with suppress(*_INVALID):
            if math.isfinite(number := json.loads(value) if isinstance(value, str) else value):
                plain[key] = number
    return plain


def _type_of(schema: Json) -> str | None:
    kind = schema.get("type", "object" if "properties" in schema else None)
    return kind.lower() if isinstance(kind, str) else None


@dataclass
class _Sampler:
    root: Json
    text: str | None
    truth: bool
    choose: Choose | None
    effort: _Effort = field(default_factory=_Effort)

    def value(self, schema: object, name: str, depth: int, nth: int) -> Any:
        """`nth` tells apart the items of one array."""
        # Null comes last, until it is the way out of a recursive schema.
        shallow = depth < _DEEPEST // 2
        chosen = min(
            _choices(schema, self.root, 0, self.effort),
            key=lambda s: (_type_of(s) == "null") == shallow,
        )
        if "const" in chosen:
            return chosen["const"]
        if self.choose and depth and not nth and (better := self.choose(chosen, name)) is not None:
            return better
        if listed := chosen.get("enum") or chosen.get("examples"):
            return listed[nth % len(listed)]
        match _type_of(chosen):
            case "object":
                known = chosen.get("properties") or {}
                names = chosen.get("required") or (known if self.text and not depth else ())
                names = names if depth < _DEEPEST else ()
                return {key: self.value(known.get(key), key, depth + 1, nth) for key in names}
            case "array":
                fixed = chosen.get("prefixItems") or []
                size = max(chosen.get("minItems", 0), len(fixed), int(shallow))
                size = min(int(size), int(chosen.get("maxItems") or size), 1000)
                size = size if depth < _DEEPEST else 0
                kinds = [*fixed, *[chosen.get("items")] * size][:size]
                return [self.value(each, name, depth + 1, nth + i) for i, each in enumerate(kinds)]
            case "integer" | "number":
                return _number(chosen, nth)
            case "boolean":
                return self.truth
            case "null":
                return None
        return self._string(chosen, name, nth)

    def _string(self, schema: Json, name: str, nth: int) -> str:
        formats = _FORMATS | _MORE_FORMATS if self.choose else _FORMATS
        if known := formats.get(schema.get("format", "")):
            return known
        hinted = None if self.text else formats.get(name.lower().rpartition("_")[2])
        text = (hinted or self.text or "example") + (str(nth) if nth else "")
        text = text.ljust(min(schema.get("minLength", 0), _LONGEST_TEXT), "x")[
            : schema.get("maxLength")
        ]
        if "pattern" in schema and not re.search(schema["pattern"], text):
            text = _matching(_regex_parser.parse(schema["pattern"]), schema.get("minLength", 0))
        self.effort.left -= len(text) // 100
        return text


def _number(schema: Json, nth: int) -> float:
    whole = _type_of(schema) == "integer"
    above, below = (
        schema.get("exclusiveMinimum", -math.inf),
        schema.get("exclusiveMaximum", math.inf),
    )
    low, high = (
        max(schema.get("minimum", -math.inf), above),
        min(schema.get("maximum", math.inf), below),
    )
    step = schema.get("multipleOf", 1)
    near = round(min(max(_NUMBER, low), high) / step)
    steps = sorted(range(near - nth - 2, near + nth + 3), key=lambda each: abs(each - near))
    valid = [
        value
        for value in (each * step for each in steps)
        if low <= value <= high and above < value < below
    ]
    if not valid:
        return float(low + high) / 2
    value: float = valid[nth % len(valid)]
    return int(value) if whole else value


def _matching(parts: Any, at_least: int) -> str:
    """A short text that a parsed regular expression matches."""
    text = ""
    for operation, detail in parts:
        match str(operation):
            case "LITERAL":
                text += chr(detail)
            case "ANY" | "NOT_LITERAL":
                text += "y" if detail == ord("x") else "x"
            case "IN":
                text += "_" if str(detail[0][0]) == "NEGATE" else _matching(detail[:1], 0)
            case "RANGE":
                text += chr(detail[0])
            case "CATEGORY":
                text += {"CATEGORY_DIGIT": "4", "CATEGORY_SPACE": " "}.get(str(detail), "x")
            case "BRANCH":
                text += _matching(detail[1][0], at_least)
            case "SUBPATTERN":
                text += _matching(detail[3], at_least)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, inner = detail
                once = _matching(inner, 0)
                fitting = min(most, 1000, _LONGEST_TEXT // max(len(once), 1))
                text += once * min(max(least, at_least - len(text), 1), fitting)
        text = text[:_LONGEST_TEXT]
    return text
