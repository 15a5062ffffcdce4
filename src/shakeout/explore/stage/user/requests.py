"""A scenario's request as it is sent, with the values that it takes from the previous reply."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from shakeout.base.errors import suggest
from shakeout.explore.log.fields import leaves_of
from shakeout.explore.scenario.settings import Drive
from shakeout.explore.stage.server import HttpRequest, HttpResponse

_REFERENCE = re.compile(r"\{previous\.([^{}]+)\}")


class NoSuchValue(Exception):
    pass


def http_request(drive: Drive, previous: HttpResponse | None) -> HttpRequest:
    known = _fields_in(previous)

    def value_of(reference: re.Match[str]) -> object:
        if reference[1] not in known:
            hint = suggest(reference[1], known)
            raise NoSuchValue(f"the reply before {drive.route} has no `{reference[1]}`; {hint}")
        return known[reference[1]]

    def filled(text: str) -> object:
        whole = _REFERENCE.fullmatch(text)
        return value_of(whole) if whole else _REFERENCE.sub(lambda m: str(value_of(m)), text)

    method, target = drive.route.split(maxsplit=1)
    target = _REFERENCE.sub(lambda found: quote(str(value_of(found)), safe=""), target)
    headers = {name.lower(): str(filled(text)) for name, text in drive.headers.items()}
    body = b"" if drive.body is None else json.dumps(with_texts(drive.body, filled)).encode()
    return HttpRequest(
        method.upper(), target, {"content-type": "application/json"} | headers, 0, body
    )


def with_texts(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, dict):
        return {name: with_texts(each, change) for name, each in value.items()}
    if isinstance(value, list):
        return [with_texts(each, change) for each in value]
    return change(value) if isinstance(value, str) else value


def _fields_in(response: HttpResponse | None) -> dict[str, object]:
    """Of a JSON reply, or of the events in a stream, where the last has the say."""
    fields: dict[str, object] = {}
    body = response.body if response else b""
    for part in (body, *(line.removeprefix(b"data:") for line in body.splitlines())):
        with suppress(ValueError, RecursionError):
            fields.update(leaves_of(json.loads(part)))
            if part is body:
                break
    return fields
