"""Reading the JSON or YAML that another tool has written, and leaving its secrets behind."""

import json
import re
from pathlib import Path
from typing import Any

from shakeout.base.files import read_json
from shakeout.base.secrets import Redactor, dummy_for, is_credential_field, looks_secret
from shakeout.base.yaml_tree import Node, read_yaml
from shakeout.explore.services.messages import json_in

MAX_JSON_BYTES = 64 * 1024 * 1024
MAX_YAML_BYTES = 16 * 1024 * 1024
# What looking something up in a document of the wrong shape raises.
MALFORMED = (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError)

_redact = Redactor()
# A `key` is far more often a name, such as an issue's, and a page's token only leads to that page.
_ADDRESSES = re.compile(
    r"keys?|idempotency_key|(\w*_)?(next|page|paging|pagination|continuation)_?token", re.IGNORECASE
)
_PARAMETER = re.compile(r"(^|[?&#])([\w-]{1,60})=([^&#\s\"'<>]+)")
_ELEMENT = re.compile(r"(<(?:\w{1,20}:)?([\w-]{1,60})(?: [^<>]{0,200})?>)([^<]+)(?=</)")
_SIGNATURE = re.compile(r"(.*[-_])?(sig|signature)", re.IGNORECASE)


def read_exported(path: Path) -> Any:
    if path.suffix.lower() in (".json", ".har"):
        return read_json(path, MAX_JSON_BYTES)
    return _plain(read_yaml(path, MAX_YAML_BYTES, any_tag=True))


def without_secrets(value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return {key: without_secrets(each, str(key)) for key, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each, name) for each in value]
    if not isinstance(value, str):
        return value
    if holds_a_secret(name, value):
        return dummy_for(value)
    if isinstance(inner := json_in(value.encode(errors="replace")), dict | list):
        safe = without_secrets(inner, name)
        return value if safe == inner else json.dumps(safe)
    return _ELEMENT.sub(_safe_element, _PARAMETER.sub(_safe_parameter, _redact(value)))


def holds_a_secret(name: str, value: str) -> bool:
    """For a field or a header, in any of the ways in which its name may be spelt."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name)
    return is_credential_field(name) or (
        looks_secret(words, value) and not _ADDRESSES.fullmatch(words)
    )


def body_without_secrets(body: bytes) -> bytes:
    if (document := json_in(body)) is not None:
        return json.dumps(without_secrets(document)).encode()
    try:
        return str(without_secrets(body.decode())).encode()
    except UnicodeDecodeError:
        return body


def _safe_parameter(found: re.Match[str]) -> str:
    """One of a form, or of an address's query."""
    before, name, value = found.groups()
    is_secret = holds_a_secret(name, value) or _SIGNATURE.fullmatch(name)
    return f"{before}{name}={dummy_for('')}" if is_secret else found[0]


def _safe_element(found: re.Match[str]) -> str:
    """One of XML, in which AWS and SOAP services hand out their credentials."""
    tag, name, value = found.groups()
    return tag + dummy_for("") if holds_a_secret(name, value.strip()) else found[0]


def _plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, child in node.value.items()}
    return [_plain(each) for each in node.value] if isinstance(node.value, list) else node.value
