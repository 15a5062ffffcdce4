"""What the scenario says about judging, in the form that the oracles ask for."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from shakeout.explore.log.events import Action, HttpCall, McpCall, ToolRun
from shakeout.explore.log.fields import last_name
from shakeout.explore.log.routes import EffectPattern

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_GRAPHQL_NOISE = re.compile(r'"""(?s:.*?)"""|"(?:[^"\\]|\\.)*"|#.*')
_GRAPHQL_QUERY = re.compile(r"\s*(\{\s*\w|(query|fragment)\b[^{]*\{)")


@dataclass(frozen=True)
class Selector:
    text: str
    pattern: EffectPattern
    service: str | None = None

    def matches(self, action: Action) -> bool:
        is_there = self.service in (None, action.place.service)
        return is_there and self.pattern.matches(action.place.verb, action.path, action.fields)


Pairs = tuple[tuple[Selector, Selector], ...]


@dataclass(frozen=True)
class Terms:
    services: tuple[str, ...] = ()
    stubs: frozenset[str] = frozenset()
    reads: tuple[Selector, ...] = ()
    writes: tuple[Selector, ...] = ()
    idempotent: tuple[Selector, ...] = ()
    honours_keys: tuple[tuple[Selector, bool], ...] = ()
    key_names: Mapping[str, str | None] = field(default_factory=dict)  # by service
    never: tuple[Selector, ...] = ()
    optional: tuple[Selector, ...] = ()
    allowed_on_failure: tuple[Selector, ...] = ()
    needs: Pairs = ()
    independent: Pairs = ()
    substitutes: Pairs = ()
    ignored_fields: tuple[str, ...] = ()
    reading_tools: frozenset[str] = frozenset()
    failures: Mapping[str, list[str]] = field(default_factory=dict)  # patterns, by tool
    successes: Mapping[str, list[str]] = field(default_factory=dict)
    has_success: bool = False
    success_output: str | None = None
    success_status: int | None = None
    max_sends: int | None = None
    can_resume: bool = False
    is_server: bool = False
    request_texts: frozenset[str] = frozenset()  # in the bodies of the requests to it
    redelivers: bool = False
    must_recover: frozenset[str] = frozenset()  # kinds of fault
    approved: tuple[Selector, ...] = ()  # effects that the user is asked about
    needs_answer: tuple[tuple[Selector, str], ...] = ()  # with the words of that conversation

    def is_read(self, action: Action) -> bool:
        if isinstance(action, HttpCall):
            if selects(self.writes, action):
                return False
            is_safe = action.place.verb in _SAFE_METHODS or action.read_only
            is_safe = is_safe or selects(self.reads, action)
            return is_safe or _is_graphql_query(action) or _asks_for_a_token(action)
        if isinstance(action, McpCall) and action.read_only:
            return True
        return isinstance(action, McpCall | ToolRun) and action.path in self.reading_tools

    def keys_are_honoured(self, action: Action) -> bool | None:
        """None where neither the scenario nor a stand-in says."""
        known = action.honours_keys if isinstance(action, HttpCall) else None
        return next((said for each, said in self.honours_keys if each.matches(action)), known)

    def ignores(self, name: str) -> bool:
        return any(
            name.startswith((f"{pattern}.", f"{pattern}["))
            or pattern == name
            or any(fnmatchcase(each, pattern) for each in (name, last_name(name)))
            for pattern in self.ignored_fields
        )


def selects(selectors: Iterable[Selector], action: Action) -> bool:
    return any(each.matches(action) for each in selectors)


def relates(pairs: Pairs, one: Action, other: Action) -> bool:
    return any(first.matches(one) and second.matches(other) for first, second in pairs)


def is_graphql(request: Action) -> bool:
    document = str(request.fields.get("query", ""))
    return bool(re.match(r"\s*((query|mutation|fragment)\b[^{]*)?\{", document))


def _is_graphql_query(request: HttpCall) -> bool:
    names = (name for name in request.fields if re.fullmatch(r"(\[\d+\]\.)?query", name))
    documents = [_GRAPHQL_NOISE.sub('""', str(request.fields[name])) for name in names]
    return bool(documents) and all(
        _GRAPHQL_QUERY.match(each.lstrip('" \r\n\t'))
        and not re.search(r"(^|[}\s\"])mutation\b", each)
        for each in documents
    )


def _asks_for_a_token(request: HttpCall) -> bool:
    return "grant_type" in request.fields or "?grant_type" in request.fields
