"""The place of each action: a name that is the same from run to run.

Saved findings hold these names, so the rules for them must not change.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from shakeout.base.wording import clip
from shakeout.explore.judge.dates import is_about_now
from shakeout.explore.judge.terms import Terms
from shakeout.explore.log.conventions import counts_attempts
from shakeout.explore.log.events import Action, Fields, FileChange
from shakeout.explore.log.fields import is_path_field
from shakeout.explore.log.log import Calendar
from shakeout.explore.log.places import ActionPlace

_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{16,}", re.IGNORECASE)

Outline = tuple[str, str, int]  # the service, the verb, and how many segments the path has


@dataclass(frozen=True)
class _Known:
    """An action of the clean run, less the values that vary."""

    place: ActionPlace
    fields: tuple[tuple[str, object], ...]

    def differences(self, action: Action) -> list[str]:
        sent = action.fields
        return [name for name, value in self.fields if name not in sent or sent[name] != value]


class Naming:
    def __init__(
        self, twins: Iterable[tuple[Action, Action]], terms: Terms, calendar: Calendar
    ) -> None:
        self._known: dict[Outline, dict[_Known, None]] = defaultdict(dict)
        for action, twin in twins:
            self._known[outline_of(action)][_steady_part(action, twin, terms, calendar)] = None
        self._telling = _telling_fields(each for group in self._known.values() for each in group)

    def place_of(self, action: Action) -> ActionPlace:
        if isinstance(action, FileChange):
            return action.place
        alike = [
            (each, each.differences(action)) for each in self._known.get(outline_of(action), ())
        ]
        same = (each for each, differences in alike if not differences)
        on_route = (each for each, differences in alike if not any(map(is_path_field, differences)))
        known = max(same, key=lambda each: len(each.fields), default=None) or next(on_route, None)
        place = known.place if known else plain_place(action)
        name = self._telling.get(place)
        if name is None or name not in action.fields:
            return place
        return replace(place, telling=(name.lstrip("?"), clip(str(action.fields[name]), 60)))


def plain_place(action: Action) -> ActionPlace:
    """For an action that no clean run has."""
    return ActionPlace(action.place.service, action.place.verb, _RANDOM_ID.sub("*", action.path))


def outline_of(action: Action) -> Outline:
    return action.place.service, action.place.verb, sum(map(is_path_field, action.fields))


def pair_up(first: Iterable[Action], second: Iterable[Action]) -> list[tuple[Action, Action]]:
    """Pair by likeness, not by order: parallel calls arrive in any order."""
    unpaired: dict[Outline, list[Action]] = defaultdict(list)
    for each in second:
        unpaired[outline_of(each)].append(each)
    pairs = []
    for action in first:
        alike = unpaired[outline_of(action)]
        shared = [len(action.fields.items() & each.fields.items()) for each in alike]
        pairs.append((action, alike.pop(shared.index(max(shared))) if alike else action))
    return pairs


def _steady_part(action: Action, twin: Action, terms: Terms, calendar: Calendar) -> _Known:
    steady = {
        name: value
        for name, value in action.fields.items()
        if name in twin.fields
        and twin.fields[name] == value
        and not is_about_now(value, calendar)  # the date cannot be moved in every language
        and not counts_attempts(name)
        and not terms.ignores(name)
    }
    service, verb, segments = outline_of(action)
    path = "/".join(str(steady.get(f"/{index}", "*")) for index in range(segments))
    is_a_route = verb.isupper() and action.path.startswith("/")
    return _Known(ActionPlace(service, verb, "/" * is_a_route + path), tuple(steady.items()))


def _telling_fields(actions: Iterable[_Known]) -> dict[ActionPlace, str]:
    """For each route with several different requests, a field that tells them all apart."""
    by_route: dict[ActionPlace, list[Fields]] = defaultdict(list)
    for each in actions:
        by_route[each.place].append(dict(each.fields))
    telling = {}
    for route, group in by_route.items():
        for name in sorted(group[0]) if len(group) > 1 else ():
            if len({clip(str(each[name]), 60) for each in group if name in each}) == len(group):
                telling[route] = name
                break
    return telling
