"""A request or a reply as a flat set of named values, which is how effects are compared."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from urllib.parse import parse_qs, unquote

from shakeout.base.secrets import HIDDEN, is_credential_field

_BOUNDARY = re.compile(r"boundary=\"?([^\";]+)")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_DEEPEST = 20


def fields_of(
    target: str, content_type: str, body: bytes, clean: Callable[[str], str]
) -> dict[str, object]:
    """Names are `/1` for a path segment, `?page` for the query, and `items[0].sku` in the body."""
    path, _, query = target.partition("?")
    pairs: list[tuple[str, object]] = [
        (f"/{index}", unquote(segment)) for index, segment in enumerate(path.split("/")[1:])
    ]
    pairs += [(f"?{name}", value) for name, value in _form(query).items()]
    if body:
        pairs += leaves_of(_parsed(content_type, body))
        if text := _legacy_text(content_type, body):
            pairs.append(("body.text", text))
    return {clean(name): _cleaned(name, value, clean) for name, value in pairs}


def is_path_field(name: str) -> bool:
    return name.startswith("/")


def last_name(name: str) -> str:
    """`created_at` for `items[0].created_at` and for `?created_at`."""
    return re.sub(r"\[\d+\]", "", name).rpartition(".")[2].lstrip("?")


def digest_of(data: str | bytes) -> str:
    encoded = data.encode(errors="replace") if isinstance(data, str) else data
    return hashlib.sha256(encoded).hexdigest()[:12]


def leaves_of(value: object, name: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    if not isinstance(value, dict | list):
        yield name or "body", value
    elif depth > _DEEPEST:
        yield name, json.dumps(value, sort_keys=True, default=str)
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from leaves_of(
                child, f"{name}.{key}" if name else f"{key}".lstrip("/?"), depth + 1
            )
    else:
        yield f"{name or 'body'}.length", len(value)
        for index, child in enumerate(value):
            yield from leaves_of(child, f"{name}[{index}]", depth + 1)


def _form(text: str) -> dict[str, str]:
    return {name: ",".join(each) for name, each in parse_qs(text, keep_blank_values=True).items()}


def _parsed(content_type: str, body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        pass
    if boundary := _BOUNDARY.search(content_type):  # it is random in every request
        return "".join(map(_text_or_digest, body.split(boundary[1].encode())))
    text = _text_or_digest(body)
    return _form(text) if "x-www-form-urlencoded" in content_type and "=" in text else text


def _legacy_text(content_type: str, body: bytes) -> str:
    """The parts that are text, though not in UTF-8. Their digest changes with any id in them."""
    boundary = _BOUNDARY.search(content_type)
    parts = body.split(boundary[1].encode()) if boundary else [body]
    texts = (each for each in parts if not _CONTROL_BYTE.search(each))
    return "".join(e.decode("latin-1") for e in texts if e.decode(errors="ignore").encode() != e)


def _text_or_digest(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"{len(data)} bytes, SHA-256 {digest_of(data)}"


def _cleaned(name: str, value: object, clean: Callable[[str], str]) -> object:
    if is_credential_field(name):
        return HIDDEN
    return clean(value) if isinstance(value, str) else value
