"""What a diagnosis is asked to do, and whom it tells how far it has come."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.flaky.report import Conditions, IterationSummary

FAIL_FAST_CATEGORIES = ("failure", "timeout", "slow", "any")


class NoSuchTest(InputError):
    """`only` names a test that the command does not run."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """Times are in seconds. Most fields are the flags of `shakeout diagnose`."""

    iterations: int = 1
    parallel_iterations: int | None = None  # one, or on a cluster as many as it has threads
    slow_threshold: float = 30.0
    timeout: float | None = None  # of an iteration: ten minutes, or for Go its own
    fail_fast: bool = False
    fail_fast_on: tuple[str, ...] = ()
    shuffle: bool = False
    cold: bool = False
    global_setup: str | None = None
    global_teardown: str | None = None
    iteration_setup: str | None = None
    iteration_teardown: str | None = None
    junit_xml: tuple[str, ...] = ()  # patterns
    postgres: str | None = None  # the URL of a template database
    postgres_env: str = "DATABASE_URL"
    scheduler: str | None = None
    out: Path | None = None  # the results folder is made in it; by default in the tests' folder
    name: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)  # on top of our own variables

    explain: bool = False
    only: tuple[str, ...] = ()  # node ids, or their beginnings: explain no other test
    jobs: int | None = None  # experiments side by side
    seed_budget: float = 20.0  # for trying seeds on the tests that draw random numbers

    # A cause's conditions, to hold every iteration to. Each then starts from a clean scratch copy.
    conditions: Conditions | None = None
    # The project that the folder is a copy of. What is installed from there in editable mode, or
    # named in the command, is taken from the copy instead.
    stands_for: Path | None = None


class Watcher:
    """Hears of progress. This one does nothing with it."""

    def started(self, results: Path) -> None:
        pass

    def iteration(self, summary: IterationSummary, done: int) -> None:
        pass

    def experiments(self, runs: int, causes: int) -> None:
        pass

    def note(self, text: str) -> None:
        pass
