"""What a diagnosis found, as `report.json` holds it. Durations are whole nanoseconds."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, FailFast, Field

from shakeout.flaky.names import Origin

FORMAT_VERSION = 1

CauseName = Literal[
    "polluted",
    "needs-setup",
    "not-idempotent",
    "hash-order",
    "randomness",
    "clock",
    "timing",
    "race",
    "unknown",
]
Timing = Literal["slow-workers", "slow-first-worker", "slow-main", "busy-switching"]
ProblemKind = Literal["build", "crash", "timeout", "no-tests", "bad-report", "setup", "teardown"]
Category = Literal["race", "timeout", "failure", "flake", "slow"]

_T = TypeVar("_T")
# In a damaged file, an error for each item would take far more memory than the file does.
Many = Annotated[list[_T], FailFast()]
Count = Annotated[int, Field(ge=0, le=100_000_000)]
Nanoseconds = Annotated[int, Field(ge=0, lt=2**63)]


class _Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Conditions(_Record):
    """What a run is held to. Whatever is not set is left to chance, as it usually is."""

    model_config = ConfigDict(frozen=True)

    order: tuple[str, ...] = ()  # the only node ids to run; one may come twice
    processes: int = 1  # how many run them, one after another in the same folder
    hash_seed: int | None = None
    random_seed: int | None = None
    timezone: str | None = None
    moment: str | None = None  # the local time at which each test starts, in ISO 8601
    timing: Timing | None = None
    # For Go, which runs the tests of `order` as they are written or as this seed shuffles them.
    shuffle_seed: int | None = None
    cpu: int | None = None
    race: bool | None = None


class Experiment(_Record):
    """One that made a test fail. It is fit to be run again, so nothing in it is redacted."""

    command: tuple[str, ...]
    conditions: Conditions
    culprits: tuple[str, ...] = ()


class Seeding(_Record):
    """A call of `seed` outside a test, on which that test's random numbers depend."""

    generator: Literal["random", "numpy.random"]
    seed: int | None = None  # if it was a whole number
    file: str  # from pytest's root folder
    line: int


class Cause(_Record):
    test: str
    cause: CauseName
    culprit: str | None = None
    detail: str
    reproduce: str
    conditions: Conditions = Conditions()  # those of `reproduce`
    seeded: tuple[Seeding, ...] = ()  # where a generator's state is proved to be what leaks
    experiment: Experiment | None = Field(default=None, exclude=True)


class Log(_Record):
    type: str
    iters: str
    path: str

    @property
    def iterations(self) -> list[int]:
        spans = ([int(end) for end in span.split("-")] for span in self.iters.split(","))
        return [index for span in spans for index in range(span[0], span[-1] + 1)]

    def path_of(self, iteration: int) -> str:
        return self.path.replace("{iter}", str(iteration))


class Entry(_Record):
    package: str
    test: str | None = None
    runs: Count = 0
    successes: Count = 0
    fails: Count = 0
    skips: Count = 0
    timeouts: Count = 0
    fail_rate_lower: float = 0.0
    fail_rate_upper: float = 1.0
    min_elapsed: Nanoseconds = 0
    max_elapsed: Nanoseconds = 0
    p50_elapsed: Nanoseconds = 0
    logs: Many[Log] = []

    @property
    def name(self) -> str:
        """For pytest, the node id."""
        return "::".join(filter(None, (self.package, self.test)))

    @property
    def bad_runs(self) -> int:
        return self.fails + self.timeouts

    @property
    def judged_runs(self) -> int:
        return self.successes + self.bad_runs


class Problem(_Record):
    """Something that befell an iteration as a whole."""

    kind: ProblemKind
    message: str


class IterationSummary(_Record):
    index: int
    duration: Nanoseconds = 0
    result: Literal["pass", "fail", "timeout", "race", "fail+race", "timeout+race"]
    failing_tests: Many[str] = []
    races: int = 0
    racing_tests: Many[str] = []
    shuffle_seed: int | None = None
    hash_seed: int | None = None
    forked: bool = False
    problem: Problem | None = None


class Run(_Record):
    results_dir_basename: str = ""
    name: str | None = None
    started_at: str = ""
    finished_at: str | None = None
    command: Many[str] = []
    runner: Literal["pytest", "go", "junit"] = "go"
    go_test_args: list[str] | None = []  # the runner's arguments, whichever it is
    target_slug: str = ""
    diagnose_iterations: int = 0
    parallel_iterations: int = 1
    slow_threshold: int = 0
    fail_fast: bool = False
    fail_fast_on: Many[str] = []
    shuffle: bool = False
    race: bool = False
    explain: bool = False
    experiments: int = 0  # runs made for `explain`
    stopped_by: Literal["interrupt", "fail-fast", "problem"] | None = None


class Summary(_Record):
    distinct_named_tests: int = 0
    flake_named_count: int = 0
    race_named_count: int = 0
    slow_count: int = 0
    flake_prevalence: float | None = None
    race_prevalence: float | None = None
    slow_prevalence: float | None = None
    flake_fail_runs: int = 0
    flake_total_runs: int = 0
    flake_failing_iterations: int = 0
    flake_iteration_total: int = 0
    flake_execution_fail_rate: float | None = None
    flake_execution_fail_rate_lower: float | None = None
    flake_execution_fail_rate_upper: float | None = None
    flake_iteration_fail_rate: float | None = None
    flake_iteration_fail_rate_lower: float | None = None
    flake_iteration_fail_rate_upper: float | None = None
    iteration_duration_min: Nanoseconds = 0
    iteration_duration_max: Nanoseconds = 0
    iteration_duration_p50: Nanoseconds = 0
    fail_rate_ceiling: float | None = None  # about 95% sure, if every iteration was clean


class Report(_Record):
    format_version: int = FORMAT_VERSION
    status: Literal["passed", "failed", "inconclusive"] = "inconclusive"
    run: Run = Field(default_factory=Run)
    iterations: Count
    slow_threshold: int
    summary: Summary = Field(default_factory=Summary)
    notes: Many[str] = []
    error: str | None = None  # what kept the diagnosis itself from finishing
    causes: Many[Cause] = []
    races: Many[Entry] = []
    timeouts: Many[Entry] = []
    failures: Many[Entry] = []
    flakes: Many[Entry] = []
    slow: Many[Entry] = []
    slowest_packages: Many[Entry] = []
    iteration_summaries: Many[IterationSummary] = []
    tests: Many[Entry] = []  # every one that ran or was skipped
    folder: Path = Field(default=Path(), exclude=True)  # of the results; logs' paths start here
    origin: Origin = Field(default=Origin(), exclude=True)  # of pytest's node ids

    @property
    def lists(self) -> dict[Category, list[Entry]]:
        """In order of precedence."""
        return {
            "race": self.races,
            "timeout": self.timeouts,
            "failure": self.failures,
            "flake": self.flakes,
            "slow": self.slow,
        }

    @property
    def unexplained(self) -> dict[Category, list[Entry]]:
        """The lists without the tests that are shown with their causes."""
        explained = {cause.test for cause in self.causes}
        return {
            category: [each for each in entries if self.owner_of(each) not in explained]
            for category, entries in self.lists.items()
        } | {"slow": self.slow}

    def owner_of(self, entry: Entry) -> str:
        """The test that would have the entry's cause. A subtest of Go's shares its parent's."""
        if self.run.runner == "go" and entry.test:
            return f"{entry.package}::{entry.test.partition('/')[0]}"
        return entry.name

    @property
    def flagged(self) -> list[tuple[Category, Entry]]:
        """Each flagged test once, worst first."""
        found: dict[tuple[str, str], tuple[Category, Entry]] = {}
        for category, entries in self.lists.items():
            for entry in entries:
                found.setdefault((entry.package, entry.test or ""), (category, entry))
        return sorted(found.values(), key=lambda row: (-row[1].bad_runs, row[1].name))

    @property
    def problems(self) -> list[tuple[int, Problem]]:
        return [(each.index, each.problem) for each in self.iteration_summaries if each.problem]

    def to_json(self) -> dict[str, Any]:
        document: dict[str, Any] = _without_empty_lists(self.model_dump(exclude_none=True))
        return document


def _without_empty_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_empty_lists(v) for k, v in value.items() if v not in ([], ())}
    return list(map(_without_empty_lists, value)) if isinstance(value, list | tuple) else value
