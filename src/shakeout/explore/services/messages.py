"""HTTP requests and responses, whole."""

import json
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from shakeout.base.forwarding import CONNECTION_HEADERS

MAX_BODY_BYTES = 64 * 1024 * 1024
HOP_BY_HOP = {*CONNECTION_HEADERS, "content-length", "host", "http2-settings"}
_DEEPEST = 20

Json = dict[str, Any]


@dataclass
class HttpRequest:
    method: str
    target: str
    headers: dict[str, str]  # names in lower case
    port: int  # ours
    body: bytes = b""
    host: str = ""  # that it was meant for, if the agent did not take the address from us

    def decoded_body(self) -> bytes:
        if self.headers.get("content-encoding") in ("gzip", "deflate"):
            with suppress(zlib.error):
                return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(self.body, MAX_BODY_BYTES)
        return self.body

    @property
    def path(self) -> str:
        return unquote(self.target.partition("?")[0]).rstrip("/")

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2]))

    def values(self) -> Json:
        """Those of a JSON object or a form. Any other body has none."""
        body = self.decoded_body()
        if isinstance(document := json_in(body), dict):
            return document
        if "x-www-form-urlencoded" in self.headers.get("content-type", ""):
            return _nested(parse_qsl(body.decode(errors="replace")))
        return {}


@dataclass
class HttpResponse:
    status: int
    body: bytes
    headers: list[tuple[str, str]] = field(
        default_factory=lambda: [("content-type", "application/json")]
    )
    chunked: bool = False


def json_response(status: int, body: object) -> HttpResponse:
    return HttpResponse(status, json.dumps(body).encode())


def json_in(body: bytes) -> Any:
    """None unless it is JSON, and shallow enough to be walked."""
    try:
        level = [document := json.loads(body)]
    except (ValueError, RecursionError):
        return None
    for _ in range(5 * _DEEPEST):
        holders = (each for each in level if isinstance(each, dict | list))
        level = [v for each in holders for v in (each.values() if isinstance(each, dict) else each)]
        if not level:
            return document
    return None


def _nested(pairs: list[tuple[str, str]]) -> Json:
    """Forms spell an object's member as `metadata[order]`."""
    values: Json = {}
    for name, text in pairs:
        *outer, last = re.findall(r"[^\[\]]+", name)[:_DEEPEST] or [name]
        holder = values
        for part in outer:
            if not isinstance(holder.get(part), dict):
                holder[part] = {}
            holder = holder[part]
        holder[last] = text
    return values
