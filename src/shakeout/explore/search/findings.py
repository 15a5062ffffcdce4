"""What the trials showed: each failure shrunk, confirmed by replay and merged with its like."""

import asyncio
from collections import Counter
from dataclasses import dataclass, replace

from shakeout.base.shrink import shrink
from shakeout.explore.explain.result import ExploreResult, Finding, Trigger
from shakeout.explore.explain.story import causes_of, describe
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import ORACLES, Judgement, judge
from shakeout.explore.log.history import History
from shakeout.explore.log.schedule import Fault, Reaction, Schedule
from shakeout.explore.search.candidates import aftermath
from shakeout.explore.search.lab import Lab

REPLAYS = 4
_MOST_ALSO_AT = 20
_MOST_TRIES_TO_CONFIRM = 3
OTHER_REACTIONS: tuple[Reaction, ...] = ("retry", "ignore")

# The oracle, the assumption, the fault kinds, and why the user accepts it.
_Key = tuple[str, str | None, tuple[str, ...], str | None]


@dataclass(frozen=True, slots=True)
class Outcome:
    """All that is kept of a trial. Histories are let go, so memory stays flat."""

    harms: tuple[str, ...]  # oracle names
    saw_failed_call: bool
    aftermath: int


class Findings:
    def __init__(self, lab: Lab, baseline: Baseline) -> None:
        self.outcomes = {Schedule(): Outcome((), False, aftermath(baseline.history))}
        self.trials = 0  # run here, for shrinking and confirming
        self._lab = lab
        self._baseline = baseline
        self._findings: dict[_Key, Finding] = {}
        self._tries_to_confirm: Counter[_Key] = Counter()
        self._replayed: tuple[Schedule, list[History]] = (Schedule(), [])

    def __len__(self) -> int:
        return len(self._findings)

    def report_to(self, result: ExploreResult) -> None:
        order = list(ORACLES)
        for key, finding in self._findings.items():
            finding.accepted_because = key[-1]
        ranked = sorted(
            self._findings.values(),
            key=lambda f: (
                f.assumes is not None,
                order.index(f.oracle) if f.oracle in order else -1,  # the user's own come first
                len(f.schedule.faults),
            ),
        )
        result.accepted = [each for each in ranked if each.accepted_because]
        result.findings = [f for f in ranked if f.is_stable and not f.accepted_because]
        result.unstable = [f for f in ranked if not f.is_stable and not f.accepted_because]
        self._fill_in_cells(result)

    def judge(self, history: History) -> Judgement:
        judgement = judge(history, self._baseline)
        saw_failed_call = any(call.failed and not call.is_answer for call in history.calls.values())
        outcome = Outcome(tuple(judgement.harms), saw_failed_call, aftermath(history))
        self.outcomes.setdefault(history.schedule, outcome)
        return judgement

    async def take_failure(self, oracle: str, message: str, history: History) -> None:
        smallest = await self._shrink(oracle, history.schedule)
        assumes, excuse = self._assumption(oracle, smallest), self._excuse(oracle, smallest)
        key = (oracle, assumes, tuple(sorted(fault.kind for fault in smallest.faults)), excuse)
        known = self._findings.get(key)
        if known is None:
            # It is listed before its replays, so that an interrupt does not lose it.
            self._findings[key] = describe(oracle, message, history, assumes, self._baseline)
        elif smallest == known.schedule or smallest in _also_at(known):
            return None
        elif not self._may_improve_on(known, key, smallest):
            return _merge(known, [smallest])
        self._tries_to_confirm[key] += 1
        replays = await self._replay(smallest)
        failures = [(m, h) for h in replays if (m := judge(h, self._baseline).harms.get(oracle))]
        was_shrunk = smallest != history.schedule and failures
        example = failures[0] if was_shrunk else (message, history)
        finding = describe(oracle, *example, assumes, self._baseline)
        finding.replays, finding.failed_replays = len(replays), len(failures)
        if known is not None and not finding.is_stable:
            return _merge(known, [smallest])
        self._findings[key] = finding
        return _merge(finding, [known.schedule, *_also_at(known)] if known else [])

    def _assumption(self, oracle: str, schedule: Schedule) -> str | None:
        presumes_writes = oracle == "duplicate-effect" and self._baseline.presumed
        return schedule.assumes or ("writes" if presumes_writes else None)

    def _excuse(self, oracle: str, schedule: Schedule) -> str | None:
        accepted = self._lab.scenario.settings.accept
        return next((each.reason for each in accepted if each.covers(oracle, schedule)), None)

    def _may_improve_on(self, known: Finding, key: _Key, schedule: Schedule) -> bool:
        """The best example of a harm replays every time, and does no other harm besides."""
        if self._tries_to_confirm[key] >= _MOST_TRIES_TO_CONFIRM:
            return False
        harms = (self.outcomes.get(each) for each in (known.schedule, schedule))
        old, new = (len(each.harms) if each else 0 for each in harms)
        return not known.is_stable or new == 1 < old

    async def _replay(self, schedule: Schedule) -> list[History]:
        """One trial often fails several oracles, and the same replays confirm them all."""
        if self._replayed[0] != schedule:
            self.trials += REPLAYS
            runs = [
                asyncio.create_task(self._lab.run(schedule, seed=str(n), urgent=True))
                for n in range(REPLAYS)
            ]
            try:
                self._replayed = (schedule, [await each for each in runs])
            finally:
                for each in runs:
                    each.cancel()
                await asyncio.gather(*runs, return_exceptions=True)
        return self._replayed[1]

    async def _shrink(self, oracle: str, schedule: Schedule) -> Schedule:
        found = schedule

        async def still_fails(faults: tuple[Fault, ...]) -> bool:
            nonlocal found
            for each in dict.fromkeys((faults, _renumbered(faults))):
                for reaction in dict.fromkeys(("admit", schedule.reaction)):
                    if oracle in await self._harms_of(Schedule(each, reaction)):
                        found = Schedule(each, reaction)
                        return True
            return False

        # An assumption about the model goes first, if the failure does not need it.
        if schedule.reaction != "admit" and oracle in await self._harms_of(
            Schedule(schedule.faults)
        ):
            found = Schedule(schedule.faults)
        await shrink(schedule.faults, still_fails)
        return found

    async def _harms_of(self, schedule: Schedule) -> tuple[str, ...]:
        if schedule in self.outcomes:
            return self.outcomes[schedule].harms
        usual = self.outcomes.get(Schedule(schedule.faults))
        if usual is not None and not usual.saw_failed_call:
            return usual.harms  # the model never gets to react
        if not any(fault.site in self._baseline.sites for fault in schedule.faults):
            return ()  # nothing would lead the run to any of these places
        self.trials += 1
        return tuple(self.judge(await self._lab.run(schedule, urgent=True)).harms)

    def _fill_in_cells(self, result: ExploreResult) -> None:
        unknown = {each.schedule for each in result.unknown}
        for cell in result.cells:
            schedules = [Schedule((cell.fault,), each) for each in ("admit", *OTHER_REACTIONS)]
            tried = [each for each in schedules if each in self.outcomes]
            harms = [(oracle, each) for each in tried for oracle in self.outcomes[each].harms]
            cell.oracles = tuple(dict.fromkeys(oracle for oracle, _ in harms))
            if standing := [harm for harm in harms if not self._excuse(*harm)]:
                counts = result.strict or any(not self._assumption(*harm) for harm in standing)
                cell.outcome = "failed" if counts else "warning"
            elif unknown.intersection(tried):
                cell.outcome = "unknown"
            elif tried:
                cell.outcome = "accepted" if harms else "passed"


def _merge(finding: Finding, others: list[Schedule]) -> None:
    triggers = [Trigger(each, causes_of(each)) for each in others]
    finding.other_triggers = (finding.other_triggers + triggers)[:_MOST_ALSO_AT]


def _also_at(finding: Finding) -> list[Schedule]:
    return [each.schedule for each in finding.other_triggers]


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
