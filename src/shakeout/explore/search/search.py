"""The search: which trials to start, within which bounds, and what follows from each.

Trials run side by side, but their results are taken in the order in which they were started, and
what starts next depends only on results already taken. So the outcome is the same on any number
of jobs.
"""

import asyncio
import math
import shlex
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from shakeout.base.wording import listed
from shakeout.explore.explain import stand_ins, troubles
from shakeout.explore.explain.result import Cell, ExploreResult, Unknown
from shakeout.explore.explain.story import Narrator, causes_of
from shakeout.explore.judge import coverage
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.oracles import ORACLES, Judgement
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import Fault, Schedule, Site
from shakeout.explore.search.alike import Ends, all_at_once, calls_in_between
from shakeout.explore.search.candidates import Level, single_faults
from shakeout.explore.search.clean_runs import CleanRunFailed, is_rejected
from shakeout.explore.search.findings import OTHER_REACTIONS, REPLAYS, Findings
from shakeout.explore.search.lab import Lab
from shakeout.explore.search.saved_findings import Archive
from shakeout.explore.search.shrinking import Outcome, Shrinker
from shakeout.explore.standin.script import Script
from shakeout.launch.runs import ParentLost

USUAL_BUDGET = 1000
_WINDOW = 32  # trials started ahead of the one whose result is awaited; bounds useful jobs


@dataclass(frozen=True)
class Bounds:
    depth: int = 2
    max_trials: int | None = None  # by default USUAL_BUDGET, or as many as the single faults take
    seconds: float | None = None
    exhaustive: bool = False  # calls that are alike are all tried


class Search:
    def __init__(
        self,
        lab: Lab,
        bounds: Bounds,
        result: ExploreResult,
        archive: Archive,
        progress: Callable[[int, int, int], None] = lambda *_: None,
        on_saved: Callable[[], None] = lambda: None,
    ) -> None:
        """Fills in `result`. `progress` gets the trials run, those expected, and the findings.

        `on_saved` is called when a finding has been saved, with `result` up to date.
        """
        self._lab = lab
        self._bounds = bounds
        self._result = result
        self._archive = archive
        self._progress = progress
        self._on_saved = on_saved
        self._budget: float = bounds.max_trials or math.inf
        self._levels: list[Level] = []
        self._reactions: deque[Schedule] = deque()
        self._window: deque[tuple[Schedule, asyncio.Task[Log]]] = deque()
        self._between: dict[Site, Ends] = {}
        self._started = 0

    async def run(self) -> None:
        limit = asyncio.timeout(self._bounds.seconds)
        try:
            async with limit:
                await self._search(await self._lab.prepare())
        except TimeoutError:
            if not limit.expired():
                raise
            self._result.stopped_by = "time"
            if self._started <= len(self._window):
                self._result.problem = troubles.OUT_OF_TIME
        except CleanRunFailed as failure:
            self._result.problem = f"The clean run failed: {failure}"
            self._result.agent_output = failure.output
        except ParentLost as failure:
            self._result.problem = f"The search could not go on: {failure}"
        except asyncio.CancelledError:
            self._result.stopped_by = "interrupt"
            raise
        finally:
            for _, task in self._window:
                task.cancel()
            await asyncio.gather(*(task for _, task in self._window), return_exceptions=True)
            self._conclude()

    async def _search(self, baseline: Baseline) -> None:
        lab = self._lab
        self._say_what_is_covered(baseline)
        self._archive.save_clean_runs(baseline)
        narrator, clean = (
            Narrator(lab.modules, lab.environment.redact),
            Comparison(baseline.log, baseline),
        )
        self._result.clean_timeline = narrator.timeline(clean)
        faults = single_faults(baseline)
        self._result.cells = [Cell(each, causes_of(Schedule((each,)))[0]) for each in faults]
        self._clean_runs, self._shrinker = lab.trials, Shrinker(lab, baseline)
        self._findings = Findings(
            self._shrinker, narrator, self._archive, lab.scenario.settings.accept
        )
        self._between = {} if self._bounds.exhaustive else calls_in_between(baseline)
        self._levels = [
            Level(baseline, self._result.seed, self._between) for _ in range(self._bounds.depth)
        ]
        for judgement in self._shrinker.clean:
            await self._take_findings(judgement)
        if is_rejected(baseline.log, baseline.terms):
            self._result.cells = []
            lab.note("No fault was tried, since the agent fails without any.")
            return
        self._levels[0].extend(clean, did_harm=False)
        for level in self._levels:
            candidates = iter(level)
            while True:
                while self._has_room() and (
                    schedule := self._reactions.popleft()
                    if self._reactions
                    else next(candidates, None)
                ):
                    self._start(schedule)
                if not self._window:
                    break
                await asyncio.wait([self._window[0][1]])
                await self._take(self._window.popleft()[1].result())
                self._report_progress()
            if self._reactions or level.left.total():
                self._result.stopped_by = "max-trials"
                return
            if level is self._levels[0]:
                await self._try_all_at_once(faults)
            self._budget = self._bounds.max_trials or USUAL_BUDGET

    async def _try_all_at_once(self, faults: list[Fault]) -> None:
        """A call in between may yet differ by its data. If harm shows, shrinking finds which."""
        outcomes = ((each, self._shrinker.outcomes.get(Schedule((each,)))) for each in faults)
        absorbed = {
            fault for fault, seen in outcomes if seen and seen.succeeded and not seen.sightings
        }
        batches = deque(all_at_once(faults, self._between, absorbed))
        while batches or self._window:
            while batches and self._has_room():
                self._start(batches.popleft())
            if not self._window:
                return
            await asyncio.wait([self._window[0][1]])
            judgement = self._shrinker.judge(self._window.popleft()[1].result())
            await self._take_findings(replace(judgement, doubts=[]))

    def _start(self, schedule: Schedule) -> None:
        self._started += 1
        self._window.append((schedule, asyncio.create_task(self._lab.run(schedule))))

    def _say_what_is_covered(self, baseline: Baseline) -> None:
        result, scenario = self._result, self._lab.scenario
        if not is_rejected(baseline.log, baseline.terms) and (
            reason := troubles.why_it_proves_nothing(baseline.log, scenario)
        ):
            if scenario.settings.script is not None:
                raise CleanRunFailed(reason, baseline.log)
            # Made-up arguments may not suit one tool, and the others can still be explored.
            self._list_unknown(Schedule(), f"in the clean run, {reason}")
        script = Script(scenario.settings.script)
        requests = [each.turn.request for each in baseline.log.model_calls]
        offered = {n: None for r in requests for n in r.tools if n != script.answer_tool(r)}
        for text in stand_ins.labels(baseline.log):
            self._lab.note(text)
        result.coverage = coverage.tool_states(baseline, list(offered))
        if uncallable := sorted({name for each in requests for name in each.uncallable_tools}):
            result.coverage |= dict.fromkeys(uncallable, "never-called")
            self._lab.note(f"The stand-in model cannot call {listed(uncallable)}.")
        result.coverage |= dict.fromkeys(
            troubles.turned_away(baseline.log, scenario), "turned-away"
        )
        result.notes = [*coverage.assumed_keys(baseline), *coverage.limits_of_comparison(baseline)]
        if not baseline.required:
            busy = ["duplicate-effect"] if baseline.presumed else []
            busy += ["hidden-failure"] if baseline.log.actions else []  # reads too
            idle = (name for name, oracle in ORACLES.items() if oracle.needs_effects)
            result.idle_oracles = [name for name in idle if name not in busy]

    @property
    def _spent(self) -> int:
        return self._clean_runs + self._started + self._shrinker.trials

    def _has_room(self) -> bool:
        """Leaves enough of the budget to confirm whatever each started trial may find."""
        if not self._started:
            return True  # however small the budget, passing on no fault at all would be a lie
        reserved = (len(self._window) + 1) * REPLAYS
        return len(self._window) < _WINDOW and self._spent + 1 + reserved <= self._budget

    async def _take(self, log: Log) -> None:
        schedule = log.schedule
        judgement = self._shrinker.judge(log)
        outcome = self._shrinker.outcomes[schedule]
        guesses = stand_ins.labels(log, besides=judgement.run.baseline.log)
        for text in (*troubles.notes_on_any_run(log), *guesses):
            self._lab.note(text)
        if log.remarks.waited_for_real and not self._lab.real_time:
            self._lab.note(troubles.SOME_WAITS_WERE_REAL)
        if not log.fired:
            reason = log.stop.detail if log.stop else "the run went another way"
            return self._list_unknown(schedule, f"the fault never fired: {reason}")
        if log.fired != schedule.faults:
            self._result.unreached += 1
            return None
        stop = log.stop
        for reason in judgement.crashes.values():
            self._list_unknown(schedule, reason)
        if stop and stop.cause == "unknown":
            self._list_unknown(schedule, stop.detail)
        if schedule.asks_again:
            return await self._take_findings(judgement)
        if schedule.reaction == "admit" and _may_leave_it_stuck(judgement):
            self._reactions.append(replace(schedule, asks_again=True))
        if schedule.reaction == "admit" and outcome.saw_failed_call:
            self._try_other_reactions(schedule, outcome)
        if len(schedule.faults) < self._bounds.depth and stop is None:
            self._levels[len(schedule.faults)].extend(judgement.run, did_harm=bool(judgement.harms))
        return await self._take_findings(judgement)

    async def _take_findings(self, judgement: Judgement) -> None:
        try:
            is_saved = await self._findings.take(judgement, self._bounds.depth)
        except asyncio.CancelledError:
            reason = "it did harm, and the search was stopped before that was confirmed"
            self._list_unknown(judgement.run.log.schedule, reason)
            raise
        if is_saved:
            self._findings.report_to(self._result)
            self._on_saved()

    def _try_other_reactions(self, schedule: Schedule, outcome: Outcome) -> None:
        alone = (self._shrinker.outcomes.get(Schedule((fault,))) for fault in schedule.faults)
        if len(schedule.faults) > 1 and any(a and a.aftermath == outcome.aftermath for a in alone):
            self._result.pruned += len(OTHER_REACTIONS)  # tried already, on that fault alone
        else:
            self._reactions.extend(replace(schedule, reaction=each) for each in OTHER_REACTIONS)

    def _list_unknown(self, schedule: Schedule, reason: str) -> None:
        self._result.unknown.append(Unknown(schedule, causes_of(schedule), reason))

    def _report_progress(self) -> None:
        waiting = len(self._reactions) + sum(level.left.total() for level in self._levels)
        if self._budget == math.inf:  # the single faults come first, however many they are
            singles = len(self._reactions) + self._levels[0].left.total()
            waiting = max(singles, min(waiting, USUAL_BUDGET - self._spent))
        expected = int(min(self._spent + waiting, self._budget))
        done = self._spent - len(self._window)  # the clean runs alone may pass a tiny limit
        self._progress(done, max(done, expected), len(self._findings))

    def _conclude(self) -> None:
        result = self._result
        if self._levels:
            self._findings.report_to(result)
        tried = {each.fault for each in result.cells if each.outcome != "untried"}
        for cell in (each for each in result.cells if each.fault not in tried):
            ends = self._between.get(cell.fault.site, ())
            if ends and tried.issuperset(replace(cell.fault, site=each) for each in ends):
                cell.outcome = "covered"
        is_complete = self._levels and not result.stopped_by
        for entry in self._lab.scenario.settings.accept if is_complete else ():
            if not any(each.accepted_because == entry.reason for each in result.accepted):
                self._lab.note(f"The accepted {entry.oracle} was not found; it may be fixed.")
        singles = +self._levels[0].left if self._levels else Counter()
        result.untried_combinations = sum(level.left.total() for level in self._levels[1:])
        for schedule in (*self._reactions, *(each for each, _ in self._window)):
            if schedule == Schedule(schedule.faults[:1]):
                singles[schedule.faults[0].site] += 1
            else:
                result.untried_combinations += 1
        result.untried_singles = {str(site): number for site, number in singles.items()}
        result.command = self._lab.environment.redact(
            shlex.join(self._lab.scenario.settings.command)
        )
        result.pruned += sum(level.pruned for level in self._levels)
        result.trials, result.notes = self._lab.trials, self._lab.notes + result.notes
        result.forked, result.time_skipped = self._lab.forked, not self._lab.real_time


def _may_leave_it_stuck(judgement: Judgement) -> bool:
    """Whether one more message is worth sending after these faults."""
    log, baseline = judgement.run.log, judgement.run.baseline
    is_over = log.stop or any(each.is_lasting for each in log.struck)
    has_gone_on = any(each.role == "further" for each in log.further_messages)
    return baseline.further_turn_works and len(log.fired) == 1 and not is_over and not has_gone_on
