"""Which of a run's writes really changed something."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from shakeout.explore.judge.dates import is_about_now, without_the_present
from shakeout.explore.judge.terms import Terms, selects
from shakeout.explore.log.conventions import (
    is_a_running_figure,
    is_about_the_sending,
    names_a_thing,
    names_the_exchange,
    names_what_was_made,
)
from shakeout.explore.log.events import Action, HttpCall, McpCall, RowChange, ToolRun
from shakeout.explore.log.fields import last_name
from shakeout.explore.log.log import Calendar, Log

_ABOUT_THE_REPLY = ("code", "status", "status_code", "version", "length")
_ID_IN_TEXT = re.compile(r"#\d|[A-Za-z]{2}[_-]\w*\d|[0-9a-f]{8}")
_MOST_REPEATS = 200


@dataclass
class Writes:
    """The accepted writes, by what came of each."""

    taken: list[Action] = field(default_factory=list)
    dropped: list[Action] = field(default_factory=list)  # another write had used its key
    doubtful: list[Action] = field(default_factory=list)  # a repeat, and the replies do not tell


def writes_in(log: Log, terms: Terms) -> Writes:
    writes = _once_each((a for a in log.actions if isinstance(a, HttpCall | McpCall)), log, terms)
    writes.taken = sorted([*writes.taken, *log.rows], key=lambda each: each.id)
    return writes


def tool_runs_in(log: Log, terms: Terms) -> list[Action]:
    return _once_each(log.of(ToolRun), log, terms).taken


def ids_in(action: Action) -> dict[str, object]:
    """The ids that a service gave in its reply."""
    fields = action.reply.fields if action.reply else {}
    return {
        name: value
        for name, value in fields.items()
        if names_a_thing(name) and value and not isinstance(value, bool)
    }


def has_same_values(one: Action, other: Action, calendar: Calendar) -> bool:
    return lasting_values(one, calendar) == lasting_values(other, calendar)


def lasting_values(action: Action, calendar: Calendar) -> dict[str, object]:
    """Those that an honest retry sends again as they were."""
    return {
        name: rest
        for name, value in action.fields.items()
        if not is_about_the_sending(name, value)
        and ((rest := without_the_present(value, calendar)) is not None or value is None)
    }


def is_idempotent(action: Action, terms: Terms) -> bool:
    if isinstance(action, McpCall):
        return action.idempotent
    if isinstance(action, HttpCall) and action.overwrites is not None:
        return True
    return action.place.verb in ("PUT", "DELETE") or selects(terms.idempotent, action)


def address_of(action: Action) -> str:
    """Of the thing that it sets, if it is idempotent."""
    return (action.overwrites if isinstance(action, HttpCall) else None) or action.path


def with_repeats_apart(row: RowChange, clean_rows: Sequence[RowChange]) -> list[RowChange]:
    """A balance that moved twice as far as it should is one update twice, not a wrong one."""
    for clean in clean_rows:
        if (times := _times_repeated(row, clean)) > 1:
            values = {name: clean.fields[name] for name in clean.steps}
            return [replace(row, fields={**row.fields, **values})] * times
    return [row]


def _once_each(actions: Iterable[Action], log: Log, terms: Terms) -> Writes:
    writes = Writes()
    earlier: dict[tuple[str, str, str], list[Action]] = {}
    for action in actions:
        if not action.accepted or terms.is_read(action):
            continue
        same_route = earlier.setdefault((action.place.service, action.place.verb, action.path), [])
        if is_idempotent(action, terms) and any(
            _is_same(action, each, log.calendar) for each in same_route
        ):
            continue
        under_key = [each for each in same_route if action.key and each.key == action.key]
        honoured = _was_honoured(action, under_key[-1], terms, log.calendar) if under_key else False
        if honoured is False:
            writes.taken.append(action)
            same_route.append(action)
        elif honoured is None:
            writes.doubtful.append(action)
        elif not has_same_values(action, under_key[-1], log.calendar):
            writes.dropped.append(action)
    return writes


def _is_same(one: Action, other: Action, calendar: Calendar) -> bool:
    headers = [each.headers if isinstance(each, HttpCall) else None for each in (one, other)]
    return headers[0] == headers[1] and has_same_values(one, other, calendar)


def _was_honoured(repeat: Action, first: Action, terms: Terms, calendar: Calendar) -> bool | None:
    """Whether the service knew the key again. None if its replies do not show it."""
    if (declared := terms.keys_are_honoured(repeat)) is not None:
        return declared
    if isinstance(repeat, ToolRun) or (repeat.reply and repeat.reply.replayed):
        return True
    ids = _agreement(_new_ids(first), _new_ids(repeat))
    figures = _agreement(_figures(first, calendar), _figures(repeat, calendar))
    if not all(ids.values()):
        return False
    # The same customer or the same fee would be in the reply to a second payment as well.
    is_one_thing = any(names_what_was_made(name, first.path) for name in ids)
    if not all(figures.values()):
        return None if is_one_thing else False
    replied = first.reply.fields if first.reply else {}
    if is_one_thing or any(
        is_a_running_figure(name) or (name not in ids and _ID_IN_TEXT.search(str(replied[name])))
        for name in figures
    ):
        return True
    # A service that acted twice would have answered twice in one way.
    if first.reply and repeat.reply and _manner(first) != _manner(repeat):
        return True
    return None


def _agreement(one: dict[str, object], other: dict[str, object]) -> dict[str, bool]:
    return {name: one[name] == other[name] for name in one.keys() & other.keys()}


def _new_ids(action: Action) -> dict[str, object]:
    sent = set(map(str, action.fields.values()))
    return {name: value for name, value in ids_in(action).items() if str(value) not in sent}


def _figures(action: Action, calendar: Calendar) -> dict[str, object]:
    """Values of the reply that acting again would change, such as a balance."""
    sent = set(map(str, action.fields.values()))
    return {
        name: value
        for name, value in (action.reply.fields if action.reply else {}).items()
        if set(re.findall(r"\d+", str(value))) - set(re.findall(r"\d+", " ".join(sent)))
        and last_name(name) not in _ABOUT_THE_REPLY
        and not names_the_exchange(name)
        and not is_about_now(value, calendar)
    }


def _manner(action: Action) -> object:
    assert action.reply is not None
    flags = {name: value for name, value in action.reply.fields.items() if isinstance(value, bool)}
    return action.reply.status, flags


def _times_repeated(change: RowChange, clean: RowChange) -> int:
    is_alike = change.place.route == clean.place.route and clean.steps.keys() == change.steps.keys()
    if not clean.steps or not is_alike or change.place.service != clean.place.service:
        return 0
    # The same row started from the same values; times and other text may well differ.
    starts = [
        {n: float(str(e.fields[n])) - step for n, step in e.steps.items()} for e in (change, clean)
    ]
    ratios = [change.steps[name] / step for name, step in clean.steps.items()]
    times = round(ratios[0])
    is_multiple = all(math.isclose(ratio, times) for ratio in ratios)
    same_start = all(
        math.isclose(starts[0][name], starts[1][name], abs_tol=1e-9) for name in clean.steps
    )
    same_row = all(
        change.fields.get(n) == v for n, v in clean.fields.items() if n.startswith("where.")
    )
    return times if is_multiple and same_start and same_row and times <= _MOST_REPEATS else 0
