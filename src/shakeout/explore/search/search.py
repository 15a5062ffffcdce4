"""The search: which trials to start, within which bounds, and what follows from each.

Trials run side by side, but their results are taken in the order in which they were started, and
what starts next depends only on results already taken. So the outcome is the same on any number
of jobs.
"""

import asyncio
import shlex
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from shakeout.explore.explain import troubles
from shakeout.explore.explain.result import Cell, ExploreResult, Unknown
from shakeout.explore.explain.story import causes_of
from shakeout.explore.explain.timeline import timeline_of
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import ORACLES
from shakeout.explore.log.history import History
from shakeout.explore.log.schedule import Schedule
from shakeout.explore.search.candidates import Level, single_faults
from shakeout.explore.search.findings import OTHER_REACTIONS, REPLAYS, Findings, Outcome
from shakeout.explore.search.lab import CleanRunFailed, Lab
from shakeout.launch.runs import ParentLost

_WINDOW = 32  # trials started ahead of the one whose result is awaited; bounds useful jobs


@dataclass(frozen=True)
class Bounds:
    depth: int = 2
    max_trials: int = 1000
    seconds: float | None = None


class Search:
    def __init__(
        self,
        lab: Lab,
        bounds: Bounds,
        result: ExploreResult,
        progress: Callable[[int, int, int], None] = lambda *_: None,
    ) -> None:
        """Fills in `result`. `progress` gets the trials run, those expected, and the findings."""
        self._lab = lab
        self._bounds = bounds
        self._result = result
        self._progress = progress
        self._began = time.monotonic()
        self._levels: list[Level] = []
        self._reactions: deque[Schedule] = deque()
        self._window: deque[tuple[Schedule, asyncio.Task[History]]] = deque()
        self._started = 0

    async def run(self) -> None:
        try:
            await self._search(await self._lab.prepare())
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
        if not baseline.required:
            busy = ["duplicate-effect"] if baseline.presumed else []
            busy += ["hidden-failure"] if baseline.history.service_exchanges else []  # reads too
            idle = (name for name, oracle in ORACLES.items() if oracle.needs_effects)
            self._result.idle_oracles = [name for name in idle if name not in busy]
        self._result.clean_timeline = timeline_of(baseline.history)
        faults = single_faults(baseline.history)
        self._result.cells = [Cell(each, causes_of(Schedule((each,)))[0]) for each in faults]
        self._clean_runs, self._findings = self._lab.trials, Findings(self._lab, baseline)
        self._levels = [Level(baseline, self._result.seed) for _ in range(self._bounds.depth)]
        self._levels[0].extend(baseline.history, did_harm=False)
        for level in self._levels:
            candidates = iter(level)
            while True:
                while self._has_room() and (
                    schedule := self._reactions.popleft()
                    if self._reactions
                    else next(candidates, None)
                ):
                    self._started += 1
                    self._window.append((schedule, asyncio.create_task(self._lab.run(schedule))))
                if not self._window:
                    break
                if not await self._finishes_in_time(self._window[0][1]):
                    self._result.stopped_by = "time"
                    return
                await self._take(self._window.popleft()[1].result())
                self._report_progress()
            if self._reactions or level.left.total():
                self._result.stopped_by = "max-trials"
                return

    @property
    def _spent(self) -> int:
        return self._clean_runs + self._started + self._findings.trials

    def _has_room(self) -> bool:
        """Leaves enough of the budget to confirm whatever each started trial may find."""
        if not self._started:
            return True  # however small the budget, passing on no fault at all would be a lie
        reserved = (len(self._window) + 1) * REPLAYS
        return len(self._window) < _WINDOW and self._spent + 1 + reserved <= self._bounds.max_trials

    async def _finishes_in_time(self, trial: asyncio.Task[History]) -> bool:
        limit = self._bounds.seconds if len(self._findings.outcomes) > 1 else None
        left = None if limit is None else self._began + limit - time.monotonic()
        if left is not None and left <= 0:
            return False
        return trial.done() or bool((await asyncio.wait([trial], timeout=left))[0])

    async def _take(self, history: History) -> None:
        schedule = history.schedule
        judgement = self._findings.judge(history)
        outcome = self._findings.outcomes[schedule]
        for text in troubles.notes_on_any_run(history):
            self._lab.note(text)
        if history.waited_for_real and not self._lab.real_time:
            self._lab.note(troubles.SOME_WAITS_WERE_REAL)
        if not history.fired:
            reason = history.stop.detail if history.stop else "the run went another way"
            return self._list_unknown(schedule, f"the fault never fired: {reason}")
        if history.fired != schedule.faults:
            self._result.unreached += 1
            return None
        stop = history.stop
        for reason in judgement.crashes.values():
            self._list_unknown(schedule, reason)
        if stop and stop.cause == "unknown":
            self._list_unknown(schedule, stop.detail)
        if schedule.reaction == "admit" and outcome.saw_failed_call:
            self._try_other_reactions(schedule, outcome)
        if len(schedule.faults) < self._bounds.depth and stop is None:
            self._levels[len(schedule.faults)].extend(history, did_harm=bool(judgement.harms))
        for oracle, message in judgement.harms.items():
            await self._findings.take_failure(oracle, message, history)
        return None

    def _try_other_reactions(self, schedule: Schedule, outcome: Outcome) -> None:
        alone = (self._findings.outcomes.get(Schedule((fault,))) for fault in schedule.faults)
        if len(schedule.faults) > 1 and any(a and a.aftermath == outcome.aftermath for a in alone):
            self._result.pruned += len(OTHER_REACTIONS)  # tried already, on that fault alone
        else:
            self._reactions.extend(replace(schedule, reaction=each) for each in OTHER_REACTIONS)

    def _list_unknown(self, schedule: Schedule, reason: str) -> None:
        self._result.unknown.append(Unknown(schedule, causes_of(schedule), reason))

    def _report_progress(self) -> None:
        waiting = len(self._reactions) + sum(level.left.total() for level in self._levels)
        expected = min(self._spent + waiting, self._bounds.max_trials)
        done = self._spent - len(self._window)  # the clean runs alone may pass a tiny limit
        self._progress(done, max(done, expected), len(self._findings))

    def _conclude(self) -> None:
        result = self._result
        if self._levels:
            self._findings.report_to(result)
        is_complete = self._levels and not result.stopped_by
        for entry in self._lab.scenario.settings.accept if is_complete else ():
            if not any(each.accepted_because == entry.reason for each in result.accepted):
                self._lab.note(f"The accepted {entry.oracle} was not found; it may be fixed.")
        singles = +self._levels[0].left if self._levels else Counter()
        result.untried_combinations = sum(level.left.total() for level in self._levels[1:])
        for schedule in (*self._reactions, *(each for each, _ in self._window)):
            if len(schedule.faults) == 1 and schedule.reaction == "admit":
                singles[schedule.faults[0].site] += 1
            else:
                result.untried_combinations += 1
        result.untried_singles = {str(site): number for site, number in singles.items()}
        result.command = shlex.join(self._lab.scenario.settings.command)
        result.hide_secrets(self._lab.environment.redact)
        result.pruned += sum(level.pruned for level in self._levels)
        result.trials, result.notes = self._lab.trials, self._lab.notes
        result.forked, result.time_skipped = self._lab.forked, not self._lab.real_time
