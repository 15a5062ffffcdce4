"""Arguments as a model would choose them: from earlier results, and from what the schema says."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from shakeout.explore.judge.results import structure_of
from shakeout.explore.log.fields import last_name, leaves_of
from shakeout.explore.standin.samples import fits, sample
from shakeout.wire.conversation import Json

Answer = tuple[str, str]  # a tool's name, and the text of its result

_LONGEST_READ = 20_000
_ID_WORDS = ("id", "ids", "uuid", "number", "ref", "reference", "sku", "arn")
_IS_AN_ID = re.compile(r"(the )?(\w+ )?(id|identifier)\b", re.IGNORECASE)
_EXAMPLE = re.compile(
    r"""(?:\be\.g\.|\bfor example|\bsuch as|\bexample:|\blike)[,:\s]*(["'`])(.{1,80}?)\1""", re.I
)
_DATE_LAYOUT = re.compile(
    r"(YYYY[-/.]MM[-/.]DD|DD[-/.]MM[-/.]YYYY|MM[-/.]DD[-/.]YYYY)([ T]HH:MM(:SS)?)?|\bHH:MM(:SS)?",
    re.IGNORECASE,
)
_DATE_PARTS = (
    ("HH:MM", "12:00"),
    ("SS", "00"),
    ("YYYY", "2026"),
    ("MM", "01"),
    ("DD", "15"),
)
_ID_IN_PROSE = re.compile(
    r"""\b((?:[a-z]{1,30}[ _])?(?:id|number|reference))\b(?: is)?[\s:=*"'`]{1,6}"""
    r"(#?(?=[\w-]{0,80}\d)[\w-]{1,80})",
    re.IGNORECASE,
)


def made_up(schema: Json, earlier: Sequence[Answer] = (), prompts: Sequence[str] = ()) -> Any:
    """`earlier` are the results that the conversation holds, oldest first."""
    told = [("", each) for each in prompts]

    def choose(field: Json, name: str) -> Any:
        if _IS_AN_ID.match(str(field.get("description"))) and not _names_an_id(name):
            name += "_id"  # as Stripe has `customer`
        choices = (*_ids_for(name, earlier), *_ids_for(name, told), *_described(field))
        return next((each for each in _in_either_type(choices) if fits(each, field)), None)

    return sample(schema, choose=choose)


def _described(field: Json) -> Iterator[object]:
    examples = field.get("examples")
    yield from examples if isinstance(examples, list) else ()
    yield from (field[key] for key in ("example", "default") if field.get(key, "") not in ("", []))
    description = str(field.get("description", ""))[:_LONGEST_READ]
    if "format" in field:
        return
    if layout := _DATE_LAYOUT.search(description):
        date = layout[0].upper()
        for letters, digits in _DATE_PARTS:
            date = date.replace(letters, digits)
        yield date
    quoted = [found[2] for found in _EXAMPLE.finditer(description)]
    yield from quoted
    if isinstance(items := field.get("items"), dict):
        yield from ([each] for each in _in_either_type(quoted) if fits(each, items))


def _names_an_id(argument: str) -> bool:
    return any(word in _ID_WORDS for word in _words(argument)[-1:])


def _ids_for(argument: str, earlier: Sequence[Answer]) -> Iterator[object]:
    """For `order_id`: a field of that name, or else the `id` of something called an order."""
    if not _names_an_id(argument):
        return
    *thing, last = _words(argument)
    kind = last.removesuffix("s")
    found = [
        (tool, name, value)
        for tool, text in reversed(earlier)
        for name, value in _values_in(text[:_LONGEST_READ])
        if isinstance(value, str | int) and value != ""
    ]
    yield from (value for _, name, value in found if _words(last_name(name)) == [*thing, kind])
    for tool, name, value in found:
        around = {word.removesuffix("s") for word in _words(f"{tool} {name}")}
        is_in_prose = " " in name and _words(name)[-1] == kind
        if (is_in_prose or _words(last_name(name)) == [kind]) and around >= {*thing[-1:]}:
            yield value


def _values_in(text: str) -> Iterator[tuple[str, object]]:
    value = structure_of(text)
    for name, leaf in leaves_of(value):
        yield name, leaf
        if isinstance(leaf, str):
            if isinstance(inner := structure_of(leaf), dict | list):  # as MCP wraps a result
                yield from leaves_of(inner)
            else:
                yield from _ID_IN_PROSE.findall(leaf)


def _in_either_type(values: Sequence[object]) -> Iterator[object]:
    for value in values:
        yield value
        if type(value) is int:
            yield str(value)
        elif isinstance(value, str):
            with suppress(ValueError, RecursionError):
                yield json.loads(value)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
