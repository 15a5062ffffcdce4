"""A session that lasts from one plain call to the next, as pytest makes them."""

import asyncio
from collections.abc import Callable

from shakeout.chaos import ChaosRunResult
from shakeout.chaos.runner import new_runner, run_to_completion
from shakeout.suites.cases import Case, Conditions, Session


class KeptSession:
    def __init__(self, conditions: Conditions) -> None:
        self._session = Session(conditions)
        self._runner: asyncio.Runner | None = None

    def run(self, case: Case, on_result: Callable[[ChaosRunResult], object]) -> ChaosRunResult:
        runner = self._runner = self._runner or new_runner()
        try:
            return run_to_completion(self._run(case, on_result), runner)
        except BaseException:
            # A test's timeout raises from a signal handler, and leaves the run on the loop.
            self._runner = None
            runner.close()
            raise

    def close(self) -> None:
        runner, self._runner = self._runner, None
        if runner is not None:
            with runner:
                run_to_completion(self._session.close(), runner)

    async def _run(
        self, case: Case, on_result: Callable[[ChaosRunResult], object]
    ) -> ChaosRunResult:
        try:
            return await self._session.run(case, on_result=on_result)
        except BaseException:
            await self._session.close()
            raise
