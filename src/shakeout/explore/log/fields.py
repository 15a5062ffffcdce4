"""A service request as a flat set of named values, which is how effects are compared."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from urllib.parse import parse_qs, unquote

from shakeout.base.secrets import HIDDEN, is_credential_field
from shakeout.explore.log.history import Fields

_BOUNDARY = re.compile(r"boundary=\"?([^\";]+)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?=[T ]\d\d:)")
_DAY = 86_400
_DEEPEST = 20


def fields_of(target: str, content_type: str, body: bytes, clean: Callable[[str], str]) -> Fields:
    """Names are `/1` for a path segment, `?page` for the query, and `items[0].sku` in the body."""
    path, _, query = target.partition("?")
    pairs: list[tuple[str, object]] = [
        (f"/{index}", unquote(segment)) for index, segment in enumerate(path.split("/")[1:])
    ]
    pairs += [(f"?{name}", value) for name, value in _form(query).items()]
    if body:
        pairs += _leaves("", _parsed(content_type, body), 0)
    return {clean(name): _cleaned(name, value, clean) for name, value in pairs}


def is_path_field(name: str) -> bool:
    return name.startswith("/")


def last_name(name: str) -> str:
    """`created_at` for `items[0].created_at` and for `?created_at`."""
    return re.sub(r"\[\d+\]", "", name).rpartition(".")[2].lstrip("?")


def is_about_now(value: object, now: float) -> bool:
    """Whether this is a timestamp of the present, in epoch seconds, milliseconds or ISO form."""
    if isinstance(value, int | float):
        return any((now - 2 * _DAY) * unit < value < (now + 2 * _DAY) * unit for unit in (1, 1000))
    days = {datetime.fromtimestamp(now + n * _DAY, UTC).date().isoformat() for n in (-1, 0, 1)}
    return isinstance(value, str) and not days.isdisjoint(_DATE.findall(value))


def _form(text: str) -> dict[str, str]:
    return {name: ",".join(each) for name, each in parse_qs(text, keep_blank_values=True).items()}


def _parsed(content_type: str, body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        pass
    if boundary := _BOUNDARY.search(content_type):
        body = body.replace(boundary[1].encode(), b"")  # random in every request
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return f"{len(body)} bytes, SHA-256 {hashlib.sha256(body).hexdigest()[:12]}"
    return _form(text) if "x-www-form-urlencoded" in content_type and "=" in text else text


def _leaves(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    if not isinstance(value, dict | list):
        yield name or "body", value
    elif depth > _DEEPEST:
        yield name, json.dumps(value, sort_keys=True)
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _leaves(f"{name}.{key}" if name else key.lstrip("/?"), child, depth + 1)
    else:
        yield f"{name or 'body'}.length", len(value)
        for index, child in enumerate(value):
            yield from _leaves(f"{name}[{index}]", child, depth + 1)


def _cleaned(name: str, value: object, clean: Callable[[str], str]) -> object:
    if is_credential_field(name):
        return HIDDEN
    return clean(value) if isinstance(value, str) else value
