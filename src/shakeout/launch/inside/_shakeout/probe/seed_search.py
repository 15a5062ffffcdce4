"""Runs one test under seed after seed in one process, which is far quicker than one for each."""

from collections.abc import Iterator
from typing import Any

import pytest

from ..clock import real_monotonic
from .seeds import Seeds


class SeedSearch:
    def __init__(self, seeds: Seeds, orders: dict[str, Any]) -> None:
        self._seeds = seeds
        self._seconds, self._fewest, self._most = (orders[n] for n in ("seconds", "fewest", "most"))
        self._first: int = orders["first"]
        self._outcomes: set[str] = set()  # of the phases of the latest run

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._outcomes.add(report.outcome)

    def turns(self) -> Iterator[None]:
        """Sets the next seed for as long as another run of the test could tell something new."""
        deadline, failed = real_monotonic() + self._seconds, set()
        for tried in range(self._most):
            if tried >= self._fewest and real_monotonic() > deadline:
                return
            # As for a first run, so that the seed gives the same numbers in a process of its own.
            self._seeds.seed = self._first + tried
            self._seeds.runs.clear()
            self._outcomes.clear()
            yield
            failed.add("failed" in self._outcomes)
            if len(failed) > 1 or "skipped" in self._outcomes or not self._seeds.has_met_chance:
                return
