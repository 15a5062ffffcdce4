"""Answers in the shapes of an OpenAPI or Swagger document, with what has been written since."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from shakeout.base.errors import InputError
from shakeout.explore.log.conventions import is_key_name
from shakeout.explore.log.events import Source as SourceKind
from shakeout.explore.log.routes import Route, parse_route
from shakeout.explore.services import exported
from shakeout.explore.services.messages import HttpRequest, HttpResponse, json_response
from shakeout.explore.services.source import Traits
from shakeout.explore.services.store import Store, list_in
from shakeout.explore.standin.arguments import made_up
from shakeout.explore.standin.samples import choices_of

_METHODS = ("get", "post", "put", "patch", "delete")
_MOST_REFERENCES = 20
# A value in one of these would tell of a failure, or of pages without end.
_BLANK_FIELDS = re.compile(r"(has_?|is_?)?(errors?|fail|more$|next|truncated|deleted$)", re.I)


@dataclass(frozen=True)
class Endpoint:
    route: Route
    status: int
    takes_keys: bool
    is_item: bool
    example: Any
    schema: dict[str, Any] | None  # with the document's definitions beside it


class OpenApi:
    kind: SourceKind = "openapi"

    def __init__(self, endpoints: list[Endpoint], store: Store) -> None:
        self._endpoints = endpoints
        self._store = store

    async def traits_of(self, request: HttpRequest) -> Traits | None:
        endpoint = self._endpoint_for(request)
        return Traits(honours_keys=endpoint.takes_keys) if endpoint else None

    async def answer(self, request: HttpRequest) -> HttpResponse:
        endpoint, store, path = self._endpoint_for(request), self._store, request.path
        assert endpoint is not None
        body = endpoint.example
        if body is None and endpoint.schema is not None:
            body = _made_up_answer(endpoint.schema)
        body, name = exported.without_secrets(body), path.rpartition("/")[2]
        if request.method == "GET" and not endpoint.is_item:
            # With made-up members, a check before a retry would find what was never written.
            member = list_in(body, path) if name.endswith("s") else None
            if endpoint.example is None:
                body = [] if isinstance(body, list) else body | {member: []} if member else body
            return json_response(endpoint.status, store.with_written(body, request))
        if request.method == "GET" and store.was_deleted(path):
            return json_response(404, {"error": "Not Found"})
        if isinstance(body, dict):
            if "id" in body:
                own = name if endpoint.is_item else str(store.next_number(path))
                is_number = isinstance(body["id"], int) and own.isdecimal() and len(own) < 19
                body["id"] = int(own) if is_number else own
            written = (store.find(path) or {}) | request.values()
            body |= {each: value for each, value in written.items() if each in body}
        if request.method != "GET":
            store.note_write(request, body)
        return json_response(endpoint.status, {} if body is None else body)

    def _endpoint_for(self, request: HttpRequest) -> Endpoint | None:
        fitting = (e for e in self._endpoints if e.route.matches(request.method, request.target))
        return next(fitting, None)


def _made_up_answer(schema: dict[str, Any]) -> Any:
    """With the optional fields too, since many documents mark none as required."""
    with suppress(*exported.MALFORMED):
        names = choices_of(schema, schema)[0].get("properties", ())
        schema = schema | {"required": list(names)} if names else schema
    answer = made_up(schema)
    if isinstance(answer, dict):
        for name in filter(_BLANK_FIELDS.match, list(answer)):
            answer[name] = type(answer[name])() if isinstance(answer[name], int | list) else None
    return answer


def read_openapi(path: Path) -> list[Endpoint]:
    document = exported.read_exported(path)
    if not isinstance(document, dict) or not isinstance(document.get("paths"), dict):
        raise InputError("this is not an OpenAPI document: it has no `paths`", path)
    endpoints: list[Endpoint] = []
    for template, item in document["paths"].items():
        try:
            if not template.startswith("x-"):
                endpoints += _endpoints(document, template, _resolved(document, item))
        except exported.MALFORMED:
            cause = f"`{template:.80}` is malformed, or refers to something outside this file"
            raise InputError(cause, path) from None
    return sorted(endpoints, key=lambda each: each.route.looseness)


def _endpoints(document: Any, template: str, item: Any) -> list[Endpoint]:
    roots = [_root_of(each) for each in item.get("servers") or document.get("servers") or ()]
    roots = [each.rstrip("/") for each in (*roots, document.get("basePath", ""), "")]
    shared = {name: document[name] for name in ("components", "definitions") if name in document}
    endpoints = []
    for method in (each for each in _METHODS if each in item):
        responses = item[method].get("responses") or {}
        code = min((each for each in responses if each.startswith("2")), default="default")
        response = _resolved(document, responses.get(code) or {})
        forms = (each for kind, each in response.get("content", {}).items() if "json" in kind)
        form = next(forms, response)
        examples = [_resolved(document, each) for each in form.get("examples", {}).values()]
        examples = examples if form is response else [each.get("value") for each in examples]
        schema = _resolved(document, form.get("schema") or {})
        example = form.get("example", next(iter(examples), schema.get("example")))
        given = (*item.get("parameters", ()), *item[method].get("parameters", ()))
        takes_keys = any(is_key_name(_resolved(document, each)["name"]) for each in given)
        status = int(code) if code.isdecimal() and len(code) == 3 else 200
        about = (status, takes_keys, "{" in template.rstrip("/").rpartition("/")[2], example)
        endpoints += [
            Endpoint(
                parse_route(f"{method} {root}{template}"),
                *about,
                (schema or None) and schema | shared,
            )
            for root in dict.fromkeys(roots)
            if root[:1] in ("", "/")
        ]
    return endpoints


def _root_of(server: Any) -> str:
    url: str = server["url"]
    for name, variable in (server.get("variables") or {}).items():
        url = url.replace(f"{{{name}}}", str(variable.get("default", "")))
    return urlsplit(url).path


def _resolved(document: Any, node: Any) -> Any:
    for _ in range(_MOST_REFERENCES):
        if not isinstance(node, dict) or "$ref" not in node:
            return node
        file, _mark, pointer = node["$ref"].partition("#/")
        node = {} if file else document
        for part in unquote(pointer).split("/"):
            name = part.replace("~1", "/").replace("~0", "~")
            node = node[int(name) if isinstance(node, list) else name]
    raise ValueError("a circle of references")
