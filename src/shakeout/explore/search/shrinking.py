"""From a failing trial to the fewest faults that do the same harm, and replays of those."""

import asyncio
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace

from shakeout.base.shrink import shrink
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import Judgement, judge
from shakeout.explore.judge.verdicts import Harm, Oracle, root_of
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import Fault, Schedule
from shakeout.explore.search.candidates import aftermath
from shakeout.explore.search.lab import Lab


@dataclass(frozen=True, slots=True)
class Sighting:
    """A harm, less all that is particular to one trial."""

    oracle: str
    root: Hashable
    effect: str | None
    assumes: str | None  # apart from the model's reaction
    per_effect: bool

    @classmethod
    def of(cls, oracle: Oracle, harm: Harm, log: Log) -> "Sighting":
        return cls(
            oracle.name, root_of(harm, log), harm.effect, harm.assumes, harm.cause.per_effect
        )

    def resembles(self, other: "Sighting") -> bool:
        """A fault that adds nothing may still change how a harm comes about."""
        is_about_one_effect = self.per_effect or other.per_effect
        return self.oracle == other.oracle and (
            self.effect == other.effect or not is_about_one_effect
        )


@dataclass(frozen=True, slots=True)
class Outcome:
    """All that is kept of a trial. Logs are let go, so memory stays flat."""

    sightings: tuple[Sighting, ...]
    saw_failed_call: bool
    aftermath: int
    succeeded: bool
    skipped_a_tool: bool


class Shrinker:
    def __init__(self, lab: Lab, baseline: Baseline) -> None:
        self.outcomes: dict[Schedule, Outcome] = {}
        self.trials = 0  # run here, for shrinking and confirming
        self._lab = lab
        self._baseline = baseline
        self._known: dict[Sighting, Sighting] = {}
        self._replayed: tuple[Schedule, list[Judgement]] = (Schedule(), [])
        # A harm that any clean run shows is not the doing of a fault.
        self.clean = [self.judge(each) for each in lab.clean_logs]
        seen = (Sighting.of(o, harm, e.run.log) for e in self.clean for o, harm in e.primary_harms)
        self.outcomes[Schedule()] = replace(
            self.outcomes[Schedule()], sightings=tuple(dict.fromkeys(seen))
        )

    def judge(self, log: Log) -> Judgement:
        judgement = judge(log, self._baseline)
        seen = (Sighting.of(oracle, harm, log) for oracle, harm in judgement.primary_harms)
        sightings = tuple(dict.fromkeys(self._known.setdefault(each, each) for each in seen))
        saw_failed_call = any(
            each.failed and not each.is_answer for each in log.tool_calls.values()
        )
        run = judgement.run
        outcome = Outcome(
            sightings, saw_failed_call, aftermath(run), run.claims.succeeds, run.skips_a_tool
        )
        self.outcomes.setdefault(log.schedule, outcome)
        return judgement

    async def shrink(self, sighting: Sighting, schedule: Schedule) -> tuple[Sighting, Schedule]:
        found = sighting, schedule

        async def shows_it(candidate: Schedule) -> bool:
            nonlocal found
            alike = [each for each in await self._sightings(candidate) if each.resembles(sighting)]
            if alike:
                found = (sighting if sighting in alike else alike[0]), candidate
            return bool(alike)

        async def still_fails(faults: tuple[Fault, ...]) -> bool:
            for each in dict.fromkeys((faults, _renumbered(faults))):
                for reaction in dict.fromkeys(("admit", schedule.reaction)):
                    if await shows_it(Schedule(each, reaction, found[1].asks_again)):
                        return True
            return False

        # An assumption about the model goes first, if the failure does not need it.
        if schedule.reaction != "admit" or schedule.asks_again:
            await shows_it(Schedule(schedule.faults))
        # A delay only settles a race that the clean run has too, and so makes it replay.
        if [each.kind for each in schedule.faults] != ["slow"]:
            await shrink(schedule.faults, still_fails)
        return found

    async def replay(self, schedule: Schedule, times: int) -> list[Judgement]:
        """One trial often does several harms, and the same replays confirm them all."""
        done = self._replayed[1] if self._replayed[0] == schedule else []
        runs = [
            asyncio.create_task(self._lab.run(schedule, seed=str(n), urgent=True))
            for n in range(len(done), times)
        ]
        self.trials += len(runs)
        try:
            self._replayed = (schedule, done + [judge(await each, self._baseline) for each in runs])
        finally:
            for each in runs:
                each.cancel()
            await asyncio.gather(*runs, return_exceptions=True)
        return self._replayed[1][:times]

    async def _sightings(self, schedule: Schedule) -> tuple[Sighting, ...]:
        if schedule not in self.outcomes:
            usual = self.outcomes.get(Schedule(schedule.faults))
            if usual is not None and not usual.saw_failed_call and not schedule.asks_again:
                return usual.sightings  # the model never gets to react
            if schedule.faults and not any(
                fault.site in self._baseline.sites for fault in schedule.faults
            ):
                return ()  # nothing would lead the run to any of these places
            self.trials += 1
            self.judge(await self._lab.run(schedule, urgent=True))
        return self.outcomes[schedule].sightings


def _renumbered(faults: tuple[Fault, ...]) -> tuple[Fault, ...]:
    """The faults on first attempts: a second attempt may have been due to one that was removed."""
    seen: Counter[tuple[str, str]] = Counter()
    renumbered = []
    for fault in faults:
        seen[fault.site.place] += 1
        renumbered.append(
            replace(fault, site=replace(fault.site, occurrence=seen[fault.site.place]))
        )
    return tuple(renumbered)
