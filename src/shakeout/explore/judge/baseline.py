"""What the clean runs teach: the required effects, and which values vary by themselves."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from shakeout.base.wording import clip
from shakeout.explore.log.fields import is_about_now, is_path_field, last_name
from shakeout.explore.log.history import Exchange, Fields, History, ServiceExchange
from shakeout.explore.log.schedule import Site

# These count attempts or time, so they agree in two clean runs and differ on every honest retry.
_ABOUT_THE_ATTEMPT = re.compile(
    r"(attempt|retry|retries|try|tries)s?(_?(count|number|no|num))?|(elapsed|latency|took)\w*", re.I
)
RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,}", re.IGNORECASE)


@dataclass(frozen=True)
class Expected:
    """A request of the clean run, less the values that vary."""

    service: str
    method: str
    segments: int
    fields: tuple[tuple[str, object], ...]

    def has_route_of(self, request: ServiceExchange) -> bool:
        return self.has_shape_of(request) and not any(map(is_path_field, self.differences(request)))

    def has_shape_of(self, request: ServiceExchange) -> bool:
        return (self.service, self.method, self.segments) == _shape(request)

    def differences(self, request: ServiceExchange) -> list[str]:
        """Fields that the request adds do not count: it still does what the clean one did."""
        sent = request.fields
        return [name for name, value in self.fields if name not in sent or sent[name] != value]

    @property
    def route(self) -> str:
        known = dict(self.fields)
        path = "/".join(str(known.get(f"/{index}", "*")) for index in range(self.segments))
        return f"{self.method} {'/' * self.method.isupper()}{path}"


class Baseline:
    def __init__(self, first: History, second: History, ignored: Sequence[str], now: float) -> None:
        """`second` ran with another seed and date; `now` is the date of `first`."""
        self.history = first
        self.exit_code = first.exit.code
        tools = [each for each in first.service_exchanges if each.layer == "tool"]
        self.wrapper_tools = frozenset(each.path for each in tools if each.is_wrapper)
        self.text_tools = {each.path for each in tools if each.gave_text}
        self.has_tools = any(each.path not in self.wrapper_tools for each in tools)
        for history in (first, second):
            history.exchanges = [each for each in history.exchanges if not self._is_wrapper(each)]
        twins = _pair_up(*(each.service_exchanges + each.rows for each in (first, second)))
        self._expected = list(
            dict.fromkeys(_steady_part(request, twin, ignored, now) for request, twin in twins)
        )
        interim = _pair_up(first.interim_rows, second.interim_rows)
        self._interim = {_steady_part(row, twin, ignored, now) for row, twin in interim}
        self._by_shape: dict[tuple[str, str, int], list[Expected]] = defaultdict(list)
        for each in self._expected:
            self._by_shape[each.service, each.method, each.segments].append(each)
        self._telling_field = _telling_fields(self._expected)
        self.required = self.count_effects(first)
        # With nothing else to go by, any Python tool may be one that writes.
        self.presumed: Counter[Expected] = (
            Counter() if first.effects else self.count_tool_runs(first)
        )
        self.rename_sites(first)
        self.rename_sites(second)
        self.sites = {each.site for each in first.exchanges}
        self.results: dict[str, list[str]] = defaultdict(list)
        for call in (*first.calls.values(), *second.calls.values()):
            if call.result is not None:
                self.results[call.label].append(call.result.text)
        self.failing = {call.label for call in first.calls.values() if call.failed}
        self.writing = {first.calls[id_].label for each in first.effects for id_ in each.during}
        for exchange in first.model_exchanges:
            if turn := exchange.turn:
                exchange.turn = replace(turn, only_reads=self.writing.isdisjoint(turn.labels))

    def match(self, request: ServiceExchange) -> Expected | None:
        same = [each for each in self.alike(request) if not each.differences(request)]
        return max(same, key=lambda each: len(each.fields), default=None)

    def alike(self, request: ServiceExchange) -> list[Expected]:
        return self._by_shape.get(_shape(request), [])

    def passes_through(self, row: ServiceExchange) -> bool:
        """Whether the clean run had this row as it is, between two of its commits."""
        compared = {
            name for each in self.alike(row) if each.has_route_of(row) for name, _ in each.fields
        }
        return any(
            each.has_shape_of(row)
            and not each.differences(row)
            and compared & row.fields.keys() <= dict(each.fields).keys()
            for each in self._interim
        )

    def count_effects(self, history: History) -> Counter[Expected]:
        return Counter(filter(None, map(self.match, history.effects)))

    def count_tool_runs(self, history: History) -> Counter[Expected]:
        return Counter(filter(None, map(self.match, history.writes("tool"))))

    def _is_wrapper(self, exchange: Exchange) -> bool:
        is_tool = isinstance(exchange, ServiceExchange) and exchange.layer == "tool"
        return is_tool and getattr(exchange, "path", "") in self.wrapper_tools

    def name_of(self, expected: Expected) -> str:
        return self._name(expected.route, expected.service, dict(expected.fields))

    def place_of(self, request: ServiceExchange) -> str:
        """The name by which faults address this request, the same from run to run."""
        on_route = (each for each in self.alike(request) if each.has_route_of(request))
        expected = self.match(request) or next(on_route, None)
        route = expected.route if expected else plain_route(request)
        return self._name(route, request.site.service, request.fields)

    def rename_sites(self, history: History) -> None:
        """A clean run is recorded before it is known which of its values vary."""
        seen: Counter[tuple[str, str]] = Counter()
        for each in history.service_exchanges:
            site = Site(self.place_of(each), each.site.service)
            seen[site.place] += 1
            each.site = replace(site, occurrence=seen[site.place])

    def _name(self, route: str, service: str, fields: Fields) -> str:
        name = self._telling_field.get((service, route))
        if name is None or name not in fields:
            return route
        return f"{route} with {name.lstrip('?')} {clip(str(fields[name]), 60)}"


def plain_route(request: ServiceExchange) -> str:
    return f"{request.method} {RANDOM_ID.sub('*', request.path)}"


def _shape(request: ServiceExchange) -> tuple[str, str, int]:
    return request.site.service, request.method, sum(map(is_path_field, request.fields))


def _pair_up(
    first: list[ServiceExchange], second: list[ServiceExchange]
) -> list[tuple[ServiceExchange, ServiceExchange]]:
    """Pair by likeness, not by order: parallel calls arrive in any order."""
    unpaired, pairs = list(second), []
    for request in first:
        shape = _shape(request)
        alike = [each for each in unpaired if _shape(each) == shape]
        shared = [len(request.fields.items() & each.fields.items()) for each in alike]
        twin = alike[shared.index(max(shared))] if alike else request
        unpaired = [each for each in unpaired if each is not twin]
        pairs.append((request, twin))
    return pairs


def _steady_part(
    request: ServiceExchange, twin: ServiceExchange, ignored: Sequence[str], now: float
) -> Expected:
    def is_steady(name: str, value: object) -> bool:
        short = last_name(name)
        return (
            name in twin.fields
            and twin.fields[name] == value
            and not is_about_now(value, now)  # the date cannot be moved in every language
            and not _ABOUT_THE_ATTEMPT.fullmatch(short)
            and not any(_names(pattern, name, short) for pattern in ignored)
        )

    return Expected(*_shape(request), tuple(f for f in request.fields.items() if is_steady(*f)))


def _names(pattern: str, name: str, short: str) -> bool:
    within = name.startswith((f"{pattern}.", f"{pattern}["))
    return within or pattern == name or fnmatchcase(name, pattern) or fnmatchcase(short, pattern)


def _telling_fields(requests: Iterable[Expected]) -> dict[tuple[str, str], str]:
    """For each route with several different requests, a field that tells them all apart."""
    by_route: dict[tuple[str, str], list[Fields]] = defaultdict(list)
    for each in requests:
        by_route[each.service, each.route].append(dict(each.fields))
    telling = {}
    for route, group in by_route.items():
        for name in sorted(group[0]) if len(group) > 1 else ():
            if len({clip(str(each[name]), 60) for each in group if name in each}) == len(group):
                telling[route] = name
                break
    return telling
