"""The request that most likely sets a server's agent going, from its OpenAPI document."""

import json
import re
from collections.abc import Iterator
from urllib.parse import quote, urlencode

from shakeout.explore.services.exported import without_secrets
from shakeout.explore.standin.arguments import made_up
from shakeout.explore.standin.samples import choices_of
from shakeout.wire.conversation import Json

FIRST_MESSAGE = "Hello, please do what you can for me."

_TALKS = re.compile(r"chat|messag|agent|ask|run|invoke|query|complet|respon|prompt|convers", re.I)
_HOLDS_WORDS = re.compile(r"(user_?)?(message|prompt|input|query|question|text|content|task)", re.I)
_MALFORMED = (AttributeError, LookupError, RecursionError, TypeError, ValueError)


def request_from(document: str) -> Json | None:
    """As it is written under `request`."""
    try:
        return max(_candidates(json.loads(document)), key=_promise, default=None)
    except _MALFORMED:
        return None


def _candidates(api: Json) -> Iterator[Json]:
    for path, item in api["paths"].items():
        for method in ("post", "get"):
            if path.startswith("/") and (operation := item.get(method)) is not None:
                shared = item.get("parameters", [])
                request = _request(method.upper(), path, operation, shared, api)
                if method == "post" or _has_words(request):
                    yield request


def _request(method: str, path: str, operation: Json, shared: list[Json], api: Json) -> Json:
    query, headers, schema = {}, {}, None
    for each in (choices_of(p, api)[0] for p in (*shared, *operation.get("parameters", []))):
        name, place = each["name"], each["in"]
        if place == "body":  # as Swagger 2 has it
            schema = each["schema"]
        elif each.get("required") or (place == "query" and _HOLDS_WORDS.fullmatch(name)):
            text = str(_value(name, each.get("schema", {"type": each.get("type")}), api))
            if place == "path":
                path = path.replace(f"{{{name}}}", quote(text, safe=""))
            elif place == "query":
                query[name] = text
            elif place == "header":
                headers[name] = text
    content = choices_of(operation.get("requestBody", {}), api)[0].get("content", {})
    schema = content.get("application/json", {}).get("schema", schema)
    target = quote(path, safe="/:%@") + (f"?{urlencode(query)}" if query else "")
    body = {} if schema is None else {"body": _value("", schema, api)}
    return {"route": f"{method} {target}"} | body | ({"headers": headers} if headers else {})


def _value(name: str, schema: Json, api: Json) -> object:
    # References are relative to the whole document, so the schema is put at its root.
    holder = api | {"type": "object", "properties": {name: schema}, "required": [name]}
    value = made_up(holder).get(name)
    if isinstance(value, dict):
        for key, field in choices_of(schema, api)[0].get("properties", {}).items():
            if key not in value and (_HOLDS_WORDS.fullmatch(key) or key == "messages"):
                value[key] = made_up(holder | {"properties": {key: field}, "required": [key]})[key]
    return without_secrets(_with_words(name, value), name)  # a default may be a real key


def _with_words(name: str, value: object) -> object:
    if isinstance(value, dict):
        return {key: _with_words(key, each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_words(name, each) for each in value]
    if name == "role" and isinstance(value, str):
        return "user"
    return FIRST_MESSAGE if value == "example" and _HOLDS_WORDS.fullmatch(name) else value


def _has_words(request: Json) -> bool:
    return (
        FIRST_MESSAGE in json.dumps(request) or urlencode({"": FIRST_MESSAGE}) in request["route"]
    )


def _promise(request: Json) -> tuple[int, bool, int]:
    path = request["route"].partition("?")[0]
    signs = _has_words(request) + bool(_TALKS.search(path))
    return signs, path.startswith("POST"), -len(path)
