"""Grouping paths into a bounded number of routes, such as `/seats/{id}` and `POST /orders`.

A path keeps its route for as long as that is in use, because patches are mounted by route.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

MOST_ROUTES = 200
OTHER = "(other)"
_MOST_NAMES = 32
_MOST_SEGMENTS = 8
_IDLE_SECONDS = 600
_WORD = re.compile(r"[A-Za-z_.-]{0,32}|v\d{1,2}")
_WRITES = ("POST", "PUT", "PATCH", "DELETE")


class Routes:
    def __init__(self, declared: Sequence[str] = ()) -> None:
        self._declared = [(_pattern(each), each) for each in declared]
        self._used_at: dict[str, float] = {}
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        """The words that have been seen after each prefix."""
        self._confirmed: set[str] = set()
        self._swept_at = 0.0

    def of(self, method: str, path: str, now: float) -> str:
        route = f"{method} " if method in _WRITES else ""
        for pattern, template in self._declared:
            if pattern.fullmatch(path):
                return route + template
        if now > self._swept_at + _IDLE_SECONDS:
            self._swept_at = now
            for idle in [name for name, at in self._used_at.items() if now > at + _IDLE_SECONDS]:
                self._forget(idle)
        for segment in path.split("/", _MOST_SEGMENTS)[1:]:
            names = self._names.get(route, ())
            if not _WORD.fullmatch(segment):
                segment = "{id}"
            elif segment not in names and len(names) >= _MOST_NAMES:
                segment = "*"
            route += f"/{segment}"
        if route not in self._used_at and len(self._used_at) >= MOST_ROUTES:
            return OTHER
        self.keep(route, now)
        return route

    def keep(self, route: str, now: float) -> None:
        if route not in self._used_at:
            self._learn(route)
        self._used_at[route] = now

    def answered(self, route: str, status: int) -> None:
        """Paths that were never found must not use up the room for real ones."""
        if route in self._used_at and route not in self._confirmed:
            self._forget(route) if status == 404 else self._confirmed.add(route)

    def _learn(self, route: str) -> None:
        prefix, *segments = route.split("/")
        for segment in segments:
            self._names[prefix].add(segment)
            prefix += f"/{segment}"

    def _forget(self, route: str) -> None:
        del self._used_at[route]
        self._confirmed.discard(route)
        self._names.clear()
        for each in self._used_at:
            self._learn(each)


def _pattern(template: str) -> re.Pattern[str]:
    return re.compile("[^/]+".join(map(re.escape, re.split(r"\{[^/{}]*\}", template))))
