"""Patterns that users write: routes such as `GET /orders/{id}`, and the effects of rules."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from urllib.parse import parse_qsl, unquote, urlencode

from shakeout.base.errors import suggest
from shakeout.explore.log.fields import last_name

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_OPERATION = re.compile(r"([A-Z][A-Za-z0-9]*) +([A-Za-z*][\w.*]*)")
_WILDCARD = re.compile(r"\{[^/{}]*\}|\*")

# How effects other than requests are named: each of these, and then a tool, a table or a file.
MCP_CALL, TOOL_RUN = "the MCP call", "the tool"
INSERT, UPDATE, DELETE = "the insert into", "the update of", "the delete from"
FILE_WRITE, FILE_REMOVAL, FILE_DELETION = "the write to", "the removal from", "the deletion of"
FILE_VERBS = (FILE_WRITE, FILE_REMOVAL, FILE_DELETION)
COMMAND = "the command"
_VERBS = (MCP_CALL, TOOL_RUN, INSERT, UPDATE, DELETE, *FILE_VERBS, COMMAND)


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


@dataclass(frozen=True)
class EffectPattern:
    """A route, an operation, a tool or a table, and perhaps one value that is sent there."""

    verb: str
    target: Route | str
    condition: tuple[str, str] | None

    def matches(self, verb: str, path: str, fields: Mapping[str, object]) -> bool:
        if isinstance(self.target, Route):
            query = {name[1:]: value for name, value in fields.items() if name.startswith("?")}
            is_there = self.target.matches(verb, f"{path}?{urlencode(query)}")
        else:
            is_there = verb == self.verb and fnmatchcase(path, self.target)
        if not is_there or self.condition is None:
            return is_there
        wanted, text = self.condition
        return any(
            wanted in (name.lstrip("?"), last_name(name))
            and text in (str(value), json.dumps(value))
            for name, value in fields.items()
        )


def parse_operation(text: str) -> EffectPattern | None:
    """A request that has a name of its own, such as `SQS SendMessage`."""
    named = _OPERATION.fullmatch(text.strip())
    is_operation = named is not None and named[1].upper() not in _METHODS
    return EffectPattern(named[1], named[2], None) if named and is_operation else None


@cache
def parse_effect(text: str) -> EffectPattern:
    """Raises ValueError with a message for the user."""
    what, with_, condition = text.strip().partition(" with ")
    name, _, value = condition.strip().partition(" ")
    if with_ and not value:
        raise ValueError(f"`{text}` needs a field and a value after `with`, as in `with id B8`")
    wanted = (name, value.strip()) if with_ else None
    for verb in _VERBS:
        if what.startswith(f"{verb} "):
            return EffectPattern(verb, what.removeprefix(verb).strip(), wanted)
    if operation := parse_operation(what):
        return EffectPattern(operation.verb, operation.target, wanted)
    if len(what.split()) != 2 or what.startswith("the "):
        raise ValueError(
            f"`{text}` must name an effect, such as `POST /refunds`, `POST /refunds with id B8`, "
            f"`SQS SendMessage`, `{MCP_CALL} refund`, `{INSERT} refunds` or "
            f"`{FILE_WRITE} ledger.txt`"
        )
    route = parse_route(what)
    return EffectPattern(route.method, route, wanted)
