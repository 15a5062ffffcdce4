"""Route patterns such as `GET /orders/{id}`."""

import re
from dataclasses import dataclass
from functools import cache
from urllib.parse import parse_qsl, unquote

from shakeout.base.errors import suggest

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_WILDCARD = re.compile(r"\{[^/{}]*\}|\*")


@dataclass(frozen=True)
class Route:
    method: str
    path: re.Pattern[str]
    query: frozenset[tuple[str, str]]
    looseness: tuple[int, int]  # of two routes that match, the one with less wins

    def matches(self, method: str, target: str) -> bool:
        path, _, query = target.partition("?")
        return (
            method == self.method
            and self.path.fullmatch(unquote(path).rstrip("/")) is not None
            and (not self.query or self.query <= set(parse_qsl(query)))
        )


@cache
def parse_route(text: str) -> Route:
    """Raises ValueError with a message for the user."""
    words = text.split(maxsplit=1)
    if len(words) != 2 or not words[1].startswith("/"):
        raise ValueError(f"`{text}` must be a method and a path, such as `POST /refunds`")
    method, (path, _, query) = words[0].upper(), words[1].strip().partition("?")
    if method not in _METHODS:
        raise ValueError(f"unknown method `{words[0]}`; {suggest(method, _METHODS)}")
    literals = _WILDCARD.split(path.rstrip("/"))
    pattern = re.compile("[^/]+".join(re.escape(unquote(each)) for each in literals))
    wanted = frozenset(parse_qsl(query))
    return Route(method, pattern, wanted, (len(literals), -len(wanted)))
