"""The stages of one scenario, which run trials on demand."""

import asyncio
import hashlib
import os
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shakeout.explore.explain import troubles
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import Schedule
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.search.clean_runs import CleanRunFailed, CleanRuns
from shakeout.explore.stage.environment import Environment
from shakeout.explore.stage.server import Handler
from shakeout.explore.stage.stage import Conditions, Stage
from shakeout.launch.runs import RunOptions
from shakeout.launch.workspace import Layout, remove

_SCRIPT_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")


@dataclass(frozen=True)
class LabOptions:
    jobs: int = 1
    seed: str = "0"
    cold: bool = False
    real_time: bool = False
    skip: Sequence[Path] = ()  # folders that the agent has no use for, such as our results


class Lab:
    def __init__(
        self, scenario: Scenario, options: LabOptions, note: Callable[[str], None] = lambda _: None
    ) -> None:
        self.scenario = scenario
        self.environment = Environment(scenario, os.environ)
        self.trials = 0
        self.on_first_run: Callable[[Log], None] = lambda _: None  # may raise, to start over
        self.forked = False
        self.real_time = options.real_time
        self.notes: list[str] = []
        self.clean_logs: list[Log] = []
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
            raise CleanRunFailed("it ran out of time", Log())
        return await self._preparing

    async def _prepare(self) -> Baseline:
        await self._open_stages()
        clean = CleanRuns(
            self.scenario,
            self._stages,
            self._seed_for,
            self.note,
            self.environment.replaced,
            cold=self._options.cold,
            real_time=self.real_time,
            on_first_run=self.on_first_run,
        )
        try:
            self._baseline = await clean.learn()
        except CleanRunFailed as failure:
            if not await self._supplies_an_address(failure.output):
                raise
        finally:
            self.trials, self.forked, self.real_time = clean.trials, clean.forked, clean.real_time
        if self._baseline is None:
            self.real_time = self._options.real_time
            return await self._prepare()
        self._free = list(self._stages)
        self.clean_logs = [
            self._baseline.as_trial(each) for each in (clean.first, *self._baseline.recorded)
        ]
        return self._baseline

    @property
    def modules(self) -> frozenset[str] | None:
        """Those that the agent imports, if it is written in Python."""
        return self._stages[0].modules if self._stages else None

    async def run(self, schedule: Schedule, *, seed: str = "", urgent: bool = False) -> Log:
        """One trial, on the next free stage. `urgent` ones do not queue behind the others."""
        stage = await self._next_free_stage(urgent)
        try:
            self.trials += 1
            options = RunOptions(seed=self._seed_for(f"{schedule}{seed}"))
            return await stage.run(schedule, Conditions(options, self.real_time, self._baseline))
        finally:
            self._release(stage)

    async def run_once(self, model: Handler | None = None) -> Log:
        """In place of `prepare`: one run without faults, which is not judged."""
        await self._open_stages()
        options = RunOptions(learn=True, seed=self._seed_for("once"))
        conditions = Conditions(options, self.real_time, baseline=None, model=model)
        log = await self._stages[0].run(Schedule(), conditions)
        if model is None and log.ended.code and await self._supplies_an_address(log.ended.stderr):
            return await self.run_once()
        return log

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self._on_note(text)

    async def _supplies_an_address(self, error: str) -> bool:
        """If so, the stages are taken down, since each has its variables from the start."""
        if not (names := self.environment.supply_addresses_named_in(error)):
            return False
        for name in names:
            self.note(f"{name} is not set, so it gets the address of the stand-in model.")
        stages, self._stages = self._stages, []
        await asyncio.gather(*(stage.close() for stage in stages))
        for index in range(len(stages)):
            remove(self._home / str(index))
        return True

    async def _open_stages(self) -> None:
        settings = self.scenario.settings
        folders = [self.scenario.folder, *_script_folders(self.scenario)]
        skipped = [self._home, *(each.resolve() for each in self._options.skip)]
        self.layout = layout = Layout(folders, self.environment.rewrite_file, skipped)
        # Trials on a shared service would disturb each other, and results would depend on timing.
        shared = settings.port or any(service.url for service in settings.services.values())
        for index in range(1 if shared else self._options.jobs):
            home = self._home / str(index)
            home.mkdir()
            self._stages.append(Stage(self.scenario, self.environment, layout, home))
            await self._stages[-1].open()
        for text in troubles.notes_on_setup(self.scenario, layout):
            self.note(text)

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
