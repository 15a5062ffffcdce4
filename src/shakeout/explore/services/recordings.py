"""Answers from a HAR file or a VCR cassette."""

import base64
import re
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from shakeout.base.errors import InputError
from shakeout.explore.log.events import Source as SourceKind
from shakeout.explore.services import exported
from shakeout.explore.services.messages import MAX_BODY_BYTES, HttpRequest, HttpResponse, json_in
from shakeout.explore.services.source import Traits
from shakeout.explore.services.store import Store

# No other is passed on, since any may hold a credential.
_KEPT_HEADERS = ("content-type", "etag", "last-modified", "link", "location", "retry-after")


@dataclass(frozen=True)
class Exchange:
    method: str
    host: str
    path: str
    query: frozenset[tuple[str, str]]
    response: HttpResponse


class Recording:
    kind: SourceKind = "recording"

    def __init__(self, exchanges: list[Exchange], store: Store) -> None:
        self._exchanges = exchanges
        self._store = store
        self._played: Counter[int] = Counter()

    async def traits_of(self, request: HttpRequest) -> Traits | None:
        return Traits() if self._nearest(request) else None

    async def answer(self, request: HttpRequest) -> HttpResponse:
        """Answers to one request come in their order, and then the last one again."""
        nearest = self._nearest(request)
        response = nearest[min(self._played[id(nearest[0])], len(nearest) - 1)].response
        self._played[id(nearest[0])] += 1
        if request.method not in ("GET", "HEAD", "OPTIONS") and response.status < 300:
            self._store.note_write(request, json_in(response.body))
        return replace(response, headers=list(response.headers))

    def _nearest(self, request: HttpRequest) -> list[Exchange]:
        route, query = (request.method, request.path), request.query.items()
        fitting = [each for each in self._exchanges if (each.method, each.path) == route]
        least = min((len(each.query ^ query) for each in fitting), default=0)
        return [each for each in fitting if len(each.query ^ query) == least]


def read_recording(path: Path) -> list[Exchange]:
    document = exported.read_exported(path)
    entries = None
    with suppress(*exported.MALFORMED):
        entries = document.get("interactions", document.get("http_interactions"))
        entries = document["log"]["entries"] if entries is None else entries
    if not isinstance(entries, list):
        raise InputError("this is neither a HAR file nor a VCR cassette", path)
    exchanges = []
    for number, entry in enumerate(entries, 1):
        try:
            exchanges.append(_exchange(entry["request"], entry["response"]))
        except exported.MALFORMED:
            cause = f"request {number} of the recording lacks its method, address or response"
            raise InputError(cause, path) from None
    # A browser also lists requests that were blocked or answered from its cache.
    return [e for e in exchanges if 200 <= e.response.status < 600 and e.response.status != 304]


def _exchange(request: Any, response: Any) -> Exchange:
    url = urlsplit(request.get("url") or request["uri"])
    status = response.get("status", response.get("status_code"))
    given = response.get("headers") or {}
    pairs = given.items() if isinstance(given, dict) else ((e["name"], e["value"]) for e in given)
    texts = {name.lower(): str(each[0] if isinstance(each, list) else each) for name, each in pairs}
    headers = [
        (name, exported.without_secrets(text.strip()))
        for name, text in texts.items()
        if name in _KEPT_HEADERS and re.fullmatch(r"[ -~]*", text)
    ]
    answer = HttpResponse(
        int(status["code"] if isinstance(status, dict) else status),
        exported.body_without_secrets(_body(response)),
        headers,
    )
    method, query = request["method"].upper(), frozenset(parse_qsl(url.query))
    return Exchange(method, url.hostname or "", unquote(url.path).rstrip("/"), query, answer)


def _body(response: Any) -> bytes:
    body = response.get("content", response.get("body")) or ""
    if isinstance(body, dict):
        text = body.get("text") or body.get("string") or body.get("base64_string") or ""
        is_encoded = body.get("encoding") == "base64" or "base64_string" in body
        body = base64.b64decode(text) if is_encoded else text
    data = body if isinstance(body, bytes) else body.encode(errors="replace")
    with suppress(zlib.error):
        if data.startswith((b"\x1f\x8b", b"\x78\x9c")):
            return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, MAX_BODY_BYTES)
    return data
