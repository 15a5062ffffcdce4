"""Runs tests under given conditions, each time from a clean copy of the project."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from shakeout.flaky.hooks import Hooks
from shakeout.flaky.report import Conditions
from shakeout.flaky.suite import Suite
from shakeout.flaky.testbed import DEFAULT_TIMEOUT, Testbed
from shakeout.launch.runs import ImportPlan


@dataclass
class Seen:
    """One experiment. A test that was skipped, or never reached, has no outcome."""

    conditions: Conditions
    failures: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    messages: dict[str, str] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # that it left changed
    imports: ImportPlan | None = None

    def failed(self, test: str) -> bool | None:
        outcomes = self.failures.get(test)
        return outcomes[-1] if outcomes else None


class Lab(ABC):
    def __init__(self, suite: Suite, testbeds: list[Testbed], ran: Callable[[], None]) -> None:
        """`ran` is called after each experiment."""
        self._suite, self._ran = suite, ran
        self._testbeds = testbeds
        self._free: asyncio.Queue[Testbed] = asyncio.Queue()
        for testbed in self._testbeds:
            self._free.put_nowait(testbed)
        self.timeout = suite.options.timeout or DEFAULT_TIMEOUT
        self.jobs = len(testbeds)
        self.reached: set[str] = set()  # the tests that some experiment has run, or skipped

    async def close(self) -> None:
        for testbed in self._testbeds:
            await testbed.close()

    @abstractmethod
    async def run(self, conditions: Conditions) -> Seen: ...

    @asynccontextmanager
    async def _testbed(self) -> AsyncIterator[Testbed]:
        testbed, options = await self._free.get(), self._suite.options
        scripts = options.iteration_setup, options.iteration_teardown
        try:
            testbed.workspace.restore()
            if testbed.database:
                await testbed.database.reset()
            async with Hooks("iteration", *scripts, testbed.folder, testbed.env).around(_ignore):
                yield testbed
            self._ran()
        finally:
            self._free.put_nowait(testbed)


async def gathered(work: Iterable[Awaitable[Any]]) -> list[Any]:
    """Like `asyncio.gather`, but nothing is left running when one fails."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return list(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _ignore(_failure: str) -> None:
    """A teardown that fails has been reported by the iterations."""
