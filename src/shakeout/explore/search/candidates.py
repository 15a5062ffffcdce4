"""Which schedules to try, in order of promise, with equivalent ones left out."""

import random
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache

from shakeout.explore.faults import CATALOGUE, FaultType, worth_trying
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.log.events import Action, Attempt, ModelCall
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import Fault, Schedule, Site

# How far down the order a further fault goes, by where it lands.
_IN_RECOVERY, _IN_OTHER_LAYER, _IN_SAME_LAYER, _AFTER_HARM = 0, 0, 2, 4


@dataclass(frozen=True)
class _Opening:
    site: Site
    types: frozenset[FaultType]
    distance: int
    is_admission: bool


# Thousands of parents share a few dozen openings.
_opening = cache(_Opening)


class Level:
    """The schedules that have one fault more than their parents, generated on demand."""

    def __init__(self, baseline: Baseline, seed: str, spared: Container[Site]) -> None:
        """No fault is tried at the `spared` calls, for which their like stand."""
        self.pruned = 0
        self._spared = spared
        self._baseline = baseline
        self._random = random.Random(seed)
        self._parents: list[tuple[Schedule, tuple[_Opening, ...]]] = []
        self._kinds = dict.fromkeys(CATALOGUE)  # and then those that are made for one call
        self._signatures: set[int] = set()
        self.left: Counter[Site] = Counter()  # schedules not yet handed out, by their last site

    def extend(self, run: Comparison, *, did_harm: bool) -> None:
        """Take on every further fault that could strike this run."""
        openings = self._openings(run.log, did_harm)
        signature = _signature(run, openings)
        if signature in self._signatures:
            self.pruned += sum(len(each.types) for each in openings)
        elif openings:
            self._signatures.add(signature)
            self._parents.append((run.log.schedule, openings))
            self.left.update({each.site: len(each.types) for each in openings})

    def __iter__(self) -> Iterator[Schedule]:
        self._random.shuffle(self._parents)
        handed_out: set[int] = set()
        for score in range(_AFTER_HARM + 3):
            for kind in list(self._kinds):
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

    def _openings(self, log: Log, did_harm: bool) -> tuple[_Opening, ...]:
        faults = log.schedule.faults
        openings = []
        for call in _after_last_fault(log):
            if (site := call.site) in self._spared:
                continue
            if not faults:
                distance = 0
            elif did_harm:
                distance = _AFTER_HARM
            elif site not in self._baseline.sites:
                distance = _IN_RECOVERY
            else:
                crosses = site.service != faults[-1].site.service or faults[-1].kind == "kill"
                distance = _IN_OTHER_LAYER if crosses else _IN_SAME_LAYER
            if types := frozenset(suitable := worth_trying(call, self._baseline)):
                self._kinds |= dict.fromkeys(suitable)
                is_admission = isinstance(call, ModelCall) and call.place.step == "admission"
                openings.append(
                    (self._rank(call, log), _opening(site, types, distance, is_admission))
                )
        # Sorted by name too, since parallel requests arrive in any order.
        return tuple(each for _, each in sorted(openings, key=lambda pair: (pair[0], pair[1].site)))

    def _rank(self, call: Attempt, log: Log) -> tuple[bool, int]:
        """Calls that lead to effects come first, earliest first: that is where harm is done."""
        if isinstance(call, ModelCall):
            return call.turn.only_reads, len(call.turn.request.items)
        if not isinstance(call, Action):
            return False, 0
        steps_before = (len(log.tool_calls[each].earlier) for each in call.during)
        return self._baseline.terms.is_read(call), min(steps_before, default=0)


def single_faults(baseline: Baseline) -> list[Fault]:
    """Every fault that suits each call of the clean run, in the order of the calls."""
    return [
        Fault(kind.kind, kind.variant, call.site)
        for call in baseline.log.attempts
        for kind in worth_trying(call, baseline)
    ]


def aftermath(run: Comparison) -> int:
    """A fingerprint of how a run came out, whatever its faults were."""
    log = run.log
    effects = sorted((each.place.service, str(each.place)) for each in run.all_effects)
    failed = sorted(call.label for call in log.tool_calls.values() if call.failed)
    stop = log.stop and log.stop.cause
    return hash((tuple(effects), tuple(failed), log.ended.code, run.claims.succeeds, stop))


def _after_last_fault(log: Log) -> list[Attempt]:
    faults, calls = log.schedule.faults, log.attempts
    if not faults:
        return calls
    index = next(i for i, each in enumerate(calls) if each.struck_by == faults[-1])
    struck = calls[index]
    # Requests of parallel calls may come before it in one run and after it in the next.
    batch = struck.during if isinstance(struck, Action) and len(struck.during) > 1 else None
    beside = [each for each in calls[:index] if isinstance(each, Action) and each.during == batch]
    return [each for each in (*beside, *calls[index + 1 :]) if each.struck_by is None]


def _signature(run: Comparison, openings: tuple[_Opening, ...]) -> int:
    """Equal for two runs that an agent could not tell apart, or has given up on alike."""
    schedule = run.log.schedule
    if not schedule.faults or all(each.is_admission for each in openings):
        return hash((aftermath(run), openings))
    *earlier, last = schedule.faults
    # Where in a reply it breaks off makes no difference to an agent that then carries on alike.
    symptom = (last.kind, last.variant if last.site.service else None)
    return hash((tuple(earlier), last.site, symptom, schedule.reaction, aftermath(run), openings))
