"""Running or hunting many cases in turn, and showing each result as it comes."""

import time
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from shakeout.chaos import ChaosRunResult
from shakeout.chaos.results_file import Hunt
from shakeout.report.experiments import show_experiment, show_hunt
from shakeout.report.style import console, say
from shakeout.suites.cases import Case, Conditions, Session
from shakeout.suites.hunting import hunt

_SECONDS_BETWEEN_LINES = 15


class Suite:
    def __init__(self, conditions: Conditions, to: Console) -> None:
        self.results: list[ChaosRunResult] = []
        self.hunts: list[Hunt] = []
        self._conditions = conditions
        self._console = to
        self._last_line = time.monotonic()

    async def run(self, cases: Sequence[Case]) -> None:
        async with Session(self._conditions) as session:
            for case in cases:
                await session.run(case, on_result=self._take)

    async def hunt(self, cases: Sequence[Case], seeds: int, out: Path | None) -> None:
        async with Session(self._conditions) as session:
            for case in cases:
                self.hunts.append(record := Hunt(case.file.experiment.id, seeds))
                try:
                    await hunt(session, case, record, out, self._show_progress)
                finally:
                    if record.result:
                        self._take(record.result)
                        show_hunt(self._console, record)

    def _take(self, result: ChaosRunResult) -> None:
        self.results.append(result)
        show_experiment(self._console, result)

    def _show_progress(self, record: Hunt) -> None:
        if time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            state = f"{record.experiment_id}: {record.tried:,} of {record.seeds:,} seeds"
            say(console(stderr=True), state)
