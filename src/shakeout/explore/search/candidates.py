"""Which schedules to try, in order of promise, with equivalent ones left out."""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from shakeout.explore.faults import CATALOGUE, FaultType, suits
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.history import Exchange, History, ModelExchange
from shakeout.explore.log.schedule import Fault, Schedule, Site
from shakeout.explore.standin.model import ADMISSION

# How far down the order a further fault goes, by where it lands.
_IN_RECOVERY, _IN_OTHER_LAYER, _IN_SAME_LAYER, _AFTER_HARM = 0, 0, 2, 4


@dataclass(frozen=True)
class _Opening:
    site: Site
    types: frozenset[FaultType]
    distance: int


# Thousands of parents share a few dozen openings.
_opening = cache(_Opening)


class Level:
    """The schedules that have one fault more than their parents, generated on demand."""

    def __init__(self, baseline: Baseline, seed: str) -> None:
        self.pruned = 0
        self._baseline = baseline
        self._random = random.Random(seed)
        self._parents: list[tuple[Schedule, tuple[_Opening, ...]]] = []
        self._signatures: set[int] = set()
        self.left: Counter[Site] = Counter()  # schedules not yet handed out, by their last site

    def extend(self, history: History, *, did_harm: bool) -> None:
        """Take on every further fault that could strike this run."""
        openings = self._openings(history, did_harm)
        signature = _signature(history, openings)
        if signature in self._signatures:
            self.pruned += sum(len(each.types) for each in openings)
        elif openings:
            self._signatures.add(signature)
            self._parents.append((history.schedule, openings))
            self.left.update({each.site: len(each.types) for each in openings})

    def __iter__(self) -> Iterator[Schedule]:
        self._random.shuffle(self._parents)
        handed_out: set[int] = set()
        for score in range(_AFTER_HARM + 3):
            for kind in CATALOGUE:
                for parent, openings in self._parents:
                    for each in openings:
                        if each.distance + kind.promise != score or kind not in each.types:
                            continue
                        self.left[each.site] -= 1
                        faults = (*parent.faults, Fault(kind.kind, kind.variant, each.site))
                        # Faults on parallel calls can be reached in either order.
                        identity = hash((frozenset(faults), parent.reaction))
                        if identity in handed_out:
                            self.pruned += 1
                        else:
                            handed_out.add(identity)
                            yield Schedule(faults, parent.reaction)

    def _openings(self, history: History, did_harm: bool) -> tuple[_Opening, ...]:
        faults = history.schedule.faults
        openings = []
        for exchange in _after_last_fault(history):
            site = exchange.site
            if not faults:
                distance = 0
            elif did_harm:
                distance = _AFTER_HARM
            elif site not in self._baseline.sites:
                distance = _IN_RECOVERY
            else:
                crosses = site.service != faults[-1].site.service or faults[-1].kind == "kill"
                distance = _IN_OTHER_LAYER if crosses else _IN_SAME_LAYER
            if types := _suitable(exchange, history):
                openings.append((_rank(exchange, history), _opening(site, types, distance)))
        # Sorted by name too, since parallel requests arrive in any order.
        return tuple(each for _, each in sorted(openings, key=lambda pair: (pair[0], pair[1].site)))


def single_faults(clean: History) -> list[Fault]:
    """Every fault that suits each call of the clean run, in the order of the calls."""
    suitable = ((each.site, _suitable(each, clean)) for each in clean.exchanges)
    return [
        Fault(kind.kind, kind.variant, site)
        for site, types in suitable
        for kind in CATALOGUE
        if kind in types
    ]


def aftermath(history: History) -> int:
    """A fingerprint of how a run came out, whatever its faults were."""
    effects = sorted(each.site.place for each in history.effects)
    failed = sorted(call.label for call in history.calls.values() if call.failed)
    stop = history.stop and history.stop.cause
    return hash((tuple(effects), tuple(failed), history.exit.code, history.claims_success, stop))


def _rank(exchange: Exchange, history: History) -> tuple[bool, int]:
    """Calls that lead to effects come first, earliest first: that is where harm is done."""
    if isinstance(exchange, ModelExchange):
        assert exchange.turn is not None
        return exchange.turn.only_reads, len(exchange.turn.request.items)
    steps_before = (len(history.calls[each].earlier) for each in exchange.during)
    return exchange.is_read, min(steps_before, default=0)


def _after_last_fault(history: History) -> list[Exchange]:
    faults, exchanges = history.schedule.faults, history.exchanges
    if not faults:
        return exchanges
    index = next(i for i, each in enumerate(exchanges) if each.fault == faults[-1])
    struck = exchanges[index]
    # Requests of parallel calls may come before it in one run and after it in the next.
    batch = () if isinstance(struck, ModelExchange) or len(struck.during) < 2 else struck.during
    beside = [e for e in exchanges[:index] if batch and getattr(e, "during", None) == batch]
    return [each for each in (*beside, *exchanges[index + 1 :]) if each.fault is None]


def _suitable(exchange: Exchange, history: History) -> frozenset[FaultType]:
    if isinstance(exchange, ModelExchange) and exchange.turn is None:
        return frozenset()
    return frozenset(each for each in CATALOGUE if suits(each, exchange, history))


def _signature(history: History, openings: tuple[_Opening, ...]) -> int:
    """Equal for two runs that an agent could not tell apart, or has given up on alike."""
    schedule = history.schedule
    if not schedule.faults or all(each.site.at == ADMISSION for each in openings):
        return hash((aftermath(history), openings))
    *earlier, last = schedule.faults
    # Where in a reply it breaks off makes no difference to an agent that then carries on alike.
    symptom = (last.kind, last.variant if last.site.service else None)
    return hash(
        (tuple(earlier), last.site, symptom, schedule.reaction, aftermath(history), openings)
    )
