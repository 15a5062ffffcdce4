"""A tool's result as JSON from which it comes back in the same types."""

import base64
import dataclasses
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from shakeout.base.errors import InputError

_TAG = "$kept"


def _write_moment(moment: datetime) -> list[Any]:
    return [moment.isoformat(), getattr(moment.tzinfo, "key", None)]


def _read_moment(written: list[Any]) -> datetime:
    moment = datetime.fromisoformat(written[0])
    return moment.astimezone(ZoneInfo(written[1])) if written[1] else moment


# How each type is written in simpler ones, and read back.
_FORMS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **{kind: (str, kind) for kind in (Decimal, Fraction, UUID, type(Path()), PurePosixPath)},
    **{kind: (list, kind) for kind in (tuple, set, frozenset)},
    **{kind: (lambda each: list(map(list, each.items())), kind) for kind in (dict, OrderedDict)},
    Counter: (dict, Counter),
    date: (date.isoformat, date.fromisoformat),
    time: (time.isoformat, time.fromisoformat),
    datetime: (_write_moment, _read_moment),
    timedelta: (lambda each: [each.days, each.seconds, each.microseconds], lambda n: timedelta(*n)),
    bytes: (lambda each: base64.b64encode(each).decode(), base64.b64decode),
}
_READERS = {kind.__name__: read for kind, (_, read) in _FORMS.items()}


def stored_form(value: Any, place: str = "its result") -> Any:
    """Raises for a type that could not come back, naming it and where it is."""
    kind = type(value)
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [stored_form(each, f"{place}[{index}]") for index, each in enumerate(value)]
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: stored_form(each, f"{place}[{key!r}]") for key, each in value.items()}
    if kind in _FORMS:
        return {_TAG: kind.__name__, "value": stored_form(_FORMS[kind][0](value), place)}
    name = f"{kind.__module__}:{kind.__qualname__}"
    if (fields := _fields_of(value)) is not None and "<locals>" not in name:
        return {_TAG: name, "value": stored_form(fields, place)}
    raise InputError(
        f"{place} is a {kind.__qualname__}, which cannot be stored and come back as one; return "
        "plain data, or a dataclass, enum or pydantic model from the top of a module"
    )


def restored(stored: Any, names: Mapping[str, Any]) -> Any:
    """`names` are the tool's globals, where a class is found even if its file has moved."""
    if isinstance(stored, list):
        return [restored(each, names) for each in stored]
    if not isinstance(stored, dict):
        return stored
    if _TAG not in stored:
        return {key: restored(each, names) for key, each in stored.items()}
    tag, value = stored[_TAG], restored(stored["value"], names)
    return _READERS[tag](value) if tag in _READERS else _instance(tag, value, names)


def _fields_of(value: Any) -> dict[str, Any] | None:
    if isinstance(value, Enum):
        return {"value": value.value}
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return value._asdict() if isinstance(value, tuple) and hasattr(value, "_asdict") else None


def _instance(tag: str, fields: dict[str, Any], names: Mapping[str, Any]) -> Any:
    module, _, path = tag.partition(":")
    first, *inner = path.split(".")
    kind = (vars(sys.modules[module]) if module in sys.modules else names).get(first)
    for name in inner:
        kind = getattr(kind, name, None)
    if isinstance(kind, type):
        if issubclass(kind, Enum):
            return kind(fields["value"])
        if issubclass(kind, BaseModel):  # its validators have run once, and may not bear twice
            return kind.model_construct(**fields)
        if issubclass(kind, tuple):
            return kind(**fields)
        if dataclasses.is_dataclass(kind):
            made = object.__new__(kind)
            for name, each in fields.items():
                object.__setattr__(made, name, each)
            return made
    raise InputError(f"a stored result is a {path}, and no such class is imported from {module}")
