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
    packed_with: str | None = None  # a compression that hides the body, and its secrets, from us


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
            cause = f"request {number} of the recording lacks its method, address or status"
            raise InputError(cause, path) from None
    # A browser also lists requests that were blocked or answered from its cache.
    return [e for e in exchanges if 200 <= e.response.status < 600 and e.response.status != 304]


def _exchange(request: Any, response: Any) -> Exchange:
    url = urlsplit(request.get("url") or request["uri"])
    status = response.get("code") or response.get("status", response.get("status_code"))
    given = response.get("headers") or {}
    pairs = given.items() if isinstance(given, dict) else ((e["name"], e["value"]) for e in given)
    texts = {name.lower(): str(each[0] if isinstance(each, list) else each) for name, each in pairs}
    headers = [
        (name, exported.without_secrets(text.strip()))
        for name, text in texts.items()
        if name in _KEPT_HEADERS and re.fullmatch(r"[ -~]*", text)
    ]
    # A HAR file keeps the header, though its bodies are already unpacked.
    packing = texts.get("content-encoding", "").lower() if "body" in response else ""
    body = _unpacked(_body(response), packing)
    is_packed = packing in ("br", "zstd") and body.decode(errors="ignore").encode() != body
    answer = HttpResponse(
        int(status["code"] if isinstance(status, dict) else status),
        exported.body_without_secrets(body),
        headers,
    )
    method, query = request["method"].upper(), frozenset(parse_qsl(url.query))
    path = unquote(url.path).rstrip("/")
    return Exchange(method, url.hostname or "", path, query, answer, packing if is_packed else None)


def _body(response: Any) -> bytes:
    body = response.get("content", response.get("body")) or ""
    if isinstance(body, dict):
        text = body.get("text") or body.get("string") or ""
        encoded = text if body.get("encoding") == "base64" else body.get("base64_string")
        body = base64.b64decode(encoded) if encoded else text
    return body if isinstance(body, bytes) else str.encode(body, errors="replace")


def _unpacked(data: bytes, packing: str) -> bytes:
    """Whatever the header says, some recorders have unpacked the body and some have not."""
    bare_deflate = [-zlib.MAX_WBITS] * (packing == "deflate" and json_in(data) is None)
    for window in (zlib.MAX_WBITS | 32, *bare_deflate):
        with suppress(zlib.error):
            stream = zlib.decompressobj(window)
            plain = stream.decompress(data, MAX_BODY_BYTES)
            if stream.eof or len(plain) == MAX_BODY_BYTES:
                return plain
    return data
