"""Stages for one scenario: the clean runs, the choice of forked or fresh, and trials on demand."""

import asyncio
import hashlib
import os
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shakeout.explore.explain import troubles
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import judge
from shakeout.explore.log.history import History
from shakeout.explore.log.schedule import Schedule
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.stage.environment import Environment
from shakeout.explore.stage.server import Handler
from shakeout.explore.stage.stage import Conditions, Stage
from shakeout.launch.runs import RunOptions
from shakeout.launch.workspace import Layout, remove

# Over a day, and changing every smaller unit too.
_DATE_SHIFT = 86_400 + 3_600 + 60 + 1.5
_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")


@dataclass(frozen=True)
class LabOptions:
    jobs: int = 1
    seed: str = "0"
    cold: bool = False
    real_time: bool = False
    skip: Sequence[Path] = ()  # folders that the agent has no use for, such as our results


class CleanRunFailed(Exception):
    def __init__(self, cause: str, history: History) -> None:
        super().__init__(cause)
        self.output = troubles.output_of(history)


class Lab:
    def __init__(
        self, scenario: Scenario, options: LabOptions, note: Callable[[str], None] = lambda _: None
    ) -> None:
        self.scenario = scenario
        self.environment = Environment(scenario, os.environ)
        self.trials = 0
        self.forked = False
        self.real_time = options.real_time
        self.notes: list[str] = []
        self._options = options
        self._on_note = note
        self._stages: list[Stage] = []
        self._free: list[Stage] = []
        self._waiting: deque[asyncio.Future[Stage]] = deque()
        self._baseline: Baseline | None = None
        self._preparing: asyncio.Future[Baseline] | None = None

    async def __aenter__(self) -> Self:
        self._home = Path(tempfile.mkdtemp(prefix="shakeout-", dir=_temp_folder())).resolve()
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await asyncio.gather(*(stage.close() for stage in self._stages))
        finally:
            remove(self._home)

    async def prepare(self) -> Baseline:
        """Run the agent without faults until its normal behaviour is known."""
        # Later callers get the first one's outcome, a failure included.
        if self._preparing is None:
            self._preparing = asyncio.ensure_future(self._prepare())
        elif self._preparing.cancelled():
            raise CleanRunFailed("it ran out of time", History(Schedule()))
        return await self._preparing

    async def _prepare(self) -> Baseline:
        await self._open_stages()
        now = time.time()
        fresh = await self._first_clean_run()
        baseline = await self._try_forking(fresh, now) or await self._stay_fresh(fresh, now)
        baseline.history.exit.imports = fresh.exit.imports  # a forked run does not report them
        judgement = judge(baseline.history, baseline)
        for reason in judgement.crashes.values():
            raise CleanRunFailed(reason, baseline.history)
        for oracle, harm in judgement.harms.items():
            raise CleanRunFailed(f"it fails the oracle `{oracle}`: {harm}", baseline.history)
        self._baseline, self._free = baseline, list(self._stages)
        return baseline

    async def run(self, schedule: Schedule, *, seed: str = "", urgent: bool = False) -> History:
        """One trial, on the next free stage. `urgent` ones do not queue behind the others."""
        stage = await self._next_free_stage(urgent)
        try:
            options = RunOptions(seed=self._seed_for(f"{schedule}{seed}"))
            history = await self._run_on(stage, schedule, options)
        finally:
            self._release(stage)
        return history

    async def run_once(self, model: Handler | None = None) -> History:
        """In place of `prepare`: one run without faults, which is not judged."""
        await self._open_stages()
        options = RunOptions(learn=True, seed=self._seed_for("once"))
        conditions = Conditions(options, self.real_time, baseline=None, model=model)
        return await self._stages[0].run(Schedule(), conditions)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self._on_note(text)

    async def _open_stages(self) -> None:
        settings = self.scenario.settings
        folders = [self.scenario.folder, *_script_folders(self.scenario)]
        skipped = [self._home, *(each.resolve() for each in self._options.skip)]
        self.layout = layout = Layout(folders, self.environment.rewrite_file, skipped)
        # Trials on a shared service would disturb each other, and results would depend on timing.
        shared = any(service.url for service in settings.services.values())
        for index in range(1 if shared else self._options.jobs):
            home = self._home / str(index)
            home.mkdir()
            self._stages.append(Stage(self.scenario, self.environment, layout, home))
            await self._stages[-1].open()
        for text in troubles.notes_on_setup(self.scenario, layout):
            self.note(text)

    async def _first_clean_run(self) -> History:
        history = await self._clean_run(learn=True)
        if self._why_failed(history) and history.skipped and not self.real_time:
            self.real_time = True
            if not self._why_failed(unhurried := await self._clean_run(learn=True)):
                self.note("Waits are real, because the clean run fails when they are skipped.")
                history = unhurried
        if cause := self._why_failed(history):
            raise CleanRunFailed(cause, history)
        self.real_time |= not history.exit.hooked
        for text in troubles.notes_on_clean_run(history, self.scenario):
            self.note(text)
        return history

    async def _try_forking(self, fresh: History, now: float) -> Baseline | None:
        if self._options.cold:
            return None
        first, plan = self._stages[0], fresh.exit.imports
        await asyncio.gather(*(stage.warm_services(first) for stage in self._stages))
        if plan is None:
            obstacle: str | None = troubles.why_not_forked(fresh)
        else:
            for stage in self._stages:
                stage.reset_folder()
            obstacles = await asyncio.gather(*(s.warm_agent(plan, first) for s in self._stages))
            obstacle = next(filter(None, obstacles), None)
        if obstacle is None:
            forked, moved = await self._clean_run(), await self._clean_run(moved=True)
            baseline = Baseline(forked, moved, self.scenario.settings.ignore.fields, now)
            obstacle = self._how_forks_differ(fresh, forked, moved, baseline)
            if obstacle is None:
                self.forked = True
                return baseline
            await asyncio.gather(*(stage.cool_down() for stage in self._stages))
        self.note(f"Every trial starts a fresh process, which is slower: {obstacle}.")
        return None

    async def _stay_fresh(self, fresh: History, now: float) -> Baseline:
        moved = await self._clean_run(moved=True)
        if cause := self._why_failed(moved):
            raise CleanRunFailed(f"it passed once, but not again a day later: {cause}", moved)
        baseline = Baseline(fresh, moved, self.scenario.settings.ignore.fields, now)
        if difference := _effects_differ(moved, baseline):
            raise CleanRunFailed(f"two runs without faults do not agree: {difference}", moved)
        return baseline

    def _how_forks_differ(
        self, fresh: History, forked: History, moved: History, baseline: Baseline
    ) -> str | None:
        for history in (forked, moved):
            for name in history.exit.stale_variables:
                return f"a library reads {name} as it is imported, and it changes from run to run"
            if cause := self._why_failed(history):
                return f"the clean run fails when forked ({cause.splitlines()[0]})"
        difference = _effects_differ(moved, baseline) or _effects_differ(fresh, baseline)
        asked = [_questions(history) for history in (fresh, forked, moved)]
        if not difference and (
            asked[0].total() != asked[1].total() or asked[1] & asked[2] - asked[0]
        ):
            difference = "the model is sent something else"
        return difference and f"forked and fresh clean runs differ ({difference})"

    async def _clean_run(self, *, learn: bool = False, moved: bool = False) -> History:
        seed, shift = self._seed_for(f"clean{moved}"), _DATE_SHIFT * moved
        options = RunOptions(learn=learn, seed=seed, shift=shift)
        return await self._run_on(self._stages[0], Schedule(), options)

    async def _run_on(self, stage: Stage, schedule: Schedule, options: RunOptions) -> History:
        self.trials += 1
        return await stage.run(schedule, Conditions(options, self.real_time, self._baseline))

    def _why_failed(self, history: History) -> str | None:
        return troubles.why_clean_run_failed(history, self.scenario)

    def _seed_for(self, trial: str) -> str:
        return hashlib.sha256(f"{self._options.seed}/{trial}".encode()).hexdigest()

    async def _next_free_stage(self, urgent: bool) -> Stage:
        if self._free:
            return self._free.pop()
        turn: asyncio.Future[Stage] = asyncio.get_running_loop().create_future()
        (self._waiting.appendleft if urgent else self._waiting.append)(turn)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled():
                self._release(turn.result())
            raise

    def _release(self, stage: Stage) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                return turn.set_result(stage)
        return self._free.append(stage)


def _effects_differ(history: History, baseline: Baseline) -> str | None:
    happened, required = baseline.count_effects(history), baseline.required
    for effect in (required - happened) + (happened - required):
        return f"{baseline.name_of(effect)} is not sent alike"
    return "one has more effects" if len(history.effects) != required.total() else None


def _questions(history: History) -> Counter[object]:
    """Each request's model and tools. Its text may hold a stage's address, a date or an id."""
    turns = (each.turn for each in history.model_exchanges if each.turn)
    return Counter(
        (t.labels, t.request.model, tuple(t.request.tools), t.request.items[:1]) for t in turns
    )


def _script_folders(scenario: Scenario) -> list[Path]:
    """A script outside the scenario's folder may keep files beside it, so those are copied too."""
    scripts = (scenario.folder / word for word in scenario.settings.command)
    folders = (
        s.parent.resolve() for s in scripts if s.suffix in _SCRIPT_SUFFIXES and os.path.isfile(s)
    )
    return [each for each in folders if not each.is_relative_to(scenario.folder)]


def _temp_folder() -> str:
    """Control sockets live under it, and a socket's path may have only about 100 bytes."""
    usual = os.path.realpath(tempfile.gettempdir())
    return usual if len(os.fsencode(usual)) <= 70 else "/tmp"
