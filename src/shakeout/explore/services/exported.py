"""Reading the JSON or YAML that another tool has written, and leaving its secrets behind."""

import json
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
    # In a reply, a `key` is far more often a name, such as an issue's or an object's.
    is_secret = is_credential_field(name) or (name.lower() != "key" and looks_secret(name, value))
    return dummy_for(value) if is_secret else _redact(value)


def body_without_secrets(body: bytes) -> bytes:
    if (document := json_in(body)) is not None:
        return json.dumps(without_secrets(document)).encode()
    try:
        return _redact(body.decode()).encode()
    except UnicodeDecodeError:
        return body


def _plain(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _plain(child) for key, child in node.value.items()}
    return [_plain(each) for each in node.value] if isinstance(node.value, list) else node.value
