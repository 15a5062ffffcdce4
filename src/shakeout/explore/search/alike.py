"""Calls that are alike, so that a fault need be tried only on the first and the last of them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from shakeout.explore.faults import type_of, worth_trying
from shakeout.explore.faults.moves import Move
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.events import Action, Attempt, ModelCall
from shakeout.explore.log.schedule import Fault, Schedule, Site

Ends = tuple[Site, Site]


def calls_in_between(baseline: Baseline) -> dict[Site, Ends]:
    """Each call that has its like before and after it, with the first and the last of those."""
    groups: dict[Hashable, list[Site]] = defaultdict(list)
    effects = [(each.action.id, each.action.place.route) for each in baseline.required]
    for call in baseline.log.attempts:
        done = frozenset(route for number, route in effects if number < call.id)
        to_come = frozenset(route for number, route in effects if number > call.id)
        # With no frames, nothing shows that two calls come from the same code.
        if call.frames and (what := _what(call, baseline)):
            faults = frozenset(worth_trying(call, baseline))
            groups[call.frames, what, done, to_come, faults].append(call.site)
    return {site: (sites[0], sites[-1]) for sites in groups.values() for site in sites[1:-1]}


def all_at_once(
    faults: list[Fault], between: Mapping[Site, Ends], absorbed: set[Fault]
) -> list[Schedule]:
    """For each fault that the ends absorb, one trial that has it at every call in between."""
    batches: dict[tuple[str, str | None], list[Fault]] = defaultdict(list)
    for fault in (each for each in faults if each.site in between):
        kind, ends = type_of(fault), between[fault.site]
        is_passing = kind.act == "wait" if isinstance(kind, Move) else not kind.lasting
        # A retry would take the number of the next call to the same place, and so be struck too.
        is_apart = fault.site.occurrence == 1 and ends[0].place != fault.site.place
        if (
            is_passing
            and is_apart
            and all(Fault(kind.kind, kind.variant, s) in absorbed for s in ends)
        ):
            batches[kind.kind, kind.variant].append(fault)
    return [Schedule(tuple(each)) for each in batches.values()]


def _what(call: Attempt, baseline: Baseline) -> Hashable:
    if isinstance(call, ModelCall):
        turn = call.turn
        called = tuple(each.name for each in turn.reply.calls)
        asked = (turn.request.model, tuple(turn.request.tools), turn.request.items[:1])
        return call.place.step, called, asked, turn.only_reads
    if not isinstance(call, Action):
        return None
    tools = tuple(each.call.name for each in baseline.log.calls_behind(call))
    # /orders/7 and /orders/8 are one route.
    segments = tuple("*" if any(map(str.isdigit, each)) else each for each in call.path.split("/"))
    where = (
        call.place.service,
        call.place.verb,
        segments if call.layer == "http" else tools or call.path,
    )
    return where, tools, frozenset(call.fields)
