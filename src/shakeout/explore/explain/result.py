"""The result of an exploration."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from shakeout.explore.judge.coverage import ToolState
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.schedule import Fault, Schedule, fault_json

Outcome = Literal["passed", "warning", "failed", "accepted", "unknown", "covered", "untried"]
Response = Literal["recovered", "failedLoudly", "harmed"]
# Part of a scenario. It is merged into one with mappings by key, and lists appended.
Fragment = dict[str, Any]


@dataclass(frozen=True)
class Moment:
    """One step of a run, for showing two runs side by side."""

    seconds: float  # on the agent's clock
    party: str  # "model", a service's or database's name, "tool" or "process"
    what: str  # equal for the same step of two runs
    detail: str = ""
    fault: str | None = None  # the fault that struck here, in words
    is_effect: bool = False


@dataclass
class Cell:
    """One single fault at one call of the clean run."""

    fault: Fault
    cause: str  # the fault in words
    outcome: Outcome = "untried"
    oracles: tuple[str, ...] = ()  # those that it failed
    finding: "Finding | None" = None  # the worst that explains its outcome
    # Whether the run claimed success. None if it did so without a tool whose effects are unseen.
    recovered: bool | None = False


@dataclass
class Trigger:
    """Faults that bring a finding about."""

    schedule: Schedule
    causes: list[str]  # each fault, in words
    effect: str | None = None  # the one that is harmed under these faults
    fixture: str | None = None


@dataclass
class Finding:
    """One root cause, told through the most ordinary faults that trigger it."""

    oracle: str
    assumes: str | None
    headline: str
    schedule: Schedule
    message: str
    causes: list[str]  # each fault, in words
    story: list[str]  # what the agent did next
    fix: str
    timeline: list[Moment]
    replays: int = 0
    failed_replays: int = 0
    other_triggers: list[Trigger] = field(default_factory=list)  # most ordinary first
    fixture: str | None = None
    accepted_because: str | None = None
    guard: str | None = None  # the one of shakeout.guard that fixes it
    snippet: str | None = None  # Python, for the agent's own framework
    effect: str | None = None  # the harmed one, such as "POST /refunds"
    origin: Frames = ()
    library: str | None = None  # in which the harm arose
    answer: Fragment | None = None  # says that this is intended
    answer_means: str | None = None  # in a sentence, such as "POST /search only reads"
    log: str | None = None  # the stored log of the run

    @property
    def fixtures(self) -> list[str]:
        paths = (self.fixture, *(each.fixture for each in self.other_triggers))
        return list(dict.fromkeys(filter(None, paths)))

    @property
    def is_stable(self) -> bool:
        return 0 < self.replays == self.failed_replays

    def to_json(self) -> dict[str, Any]:
        return {
            "oracle": self.oracle,
            "assumes": self.assumes,
            "message": self.message,
            "faults": _faults_json(self.schedule),
            "fixture": self.fixture,
            "story": self.story,
            "fix": self.fix,
            "guard": self.guard,
            "snippet": self.snippet,
            "replays": {"failed": self.failed_replays, "of": self.replays},
            "alsoAt": [_faults_json(each.schedule) for each in self.other_triggers],
            "headline": self.headline,
            "causes": self.causes,
            "effect": self.effect,
            "origin": _origin_json(self.origin),
            "library": self.library,
            "fixtures": self.fixtures,
            "answer": self.answer,
            "answerMeans": self.answer_means,
            "log": self.log,
        }


@dataclass(frozen=True)
class Question:
    """A difference from the clean run that only the user can call intended or harmful."""

    about: str  # the effect
    question: str  # what was seen, and then a question to answer with yes or no
    answer: Fragment | None  # says that it is intended
    answer_means: str
    otherwise: Fragment | None  # makes it a finding
    otherwise_means: str
    schedule: Schedule = field(default_factory=Schedule)  # of the first trial that raised it
    causes: list[str] = field(default_factory=list)
    origin: Frames = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "about": self.about,
            "question": self.question,
            "answer": self.answer,
            "answerMeans": self.answer_means,
            "otherwise": self.otherwise,
            "otherwiseMeans": self.otherwise_means,
            "faults": _faults_json(self.schedule),
            "causes": self.causes,
            "origin": _origin_json(self.origin),
        }


@dataclass(frozen=True)
class Unknown:
    """A trial that could not be judged."""

    schedule: Schedule
    causes: list[str]
    reason: str


@dataclass
class ExploreResult:
    seed: str
    strict: bool
    command: str = ""  # the agent's
    partial: bool = False  # untried single faults do not keep it from passing
    scenario: str | None = None  # its file, from the folder of the result
    folder: str = "."  # the scenario's, from where Shakeout was started; origins are inside it
    trials: int = 0
    duration_ms: int = 0
    findings: list[Finding] = field(default_factory=list)  # worst first
    unstable: list[Finding] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)  # known, and failing nothing
    questions: list[Question] = field(default_factory=list)
    coverage: dict[str, ToolState] = field(default_factory=dict)  # by each tool on offer
    unknown: list[Unknown] = field(default_factory=list)
    cells: list[Cell] = field(default_factory=list)  # in the order of the clean run's calls
    clean_timeline: list[Moment] = field(default_factory=list)
    untried_singles: dict[str, int] = field(default_factory=dict)  # by place
    untried_combinations: int = 0
    pruned: int = 0
    unreached: int = 0
    stopped_by: Literal["max-trials", "time", "interrupt"] | None = None
    idle_oracles: list[str] = field(default_factory=list)
    forked: bool = False
    time_skipped: bool = False
    notes: list[str] = field(default_factory=list)
    problem: str | None = None  # why nothing could be explored
    agent_output: str = ""

    @property
    def status(self) -> Literal["passed", "failed", "inconclusive"]:
        if any(self.counts(each) for each in self.findings):
            return "failed"
        doubts = (
            self.problem,
            self.stopped_by == "interrupt",
            self.unknown,
            any(self.counts(each) for each in self.unstable),
            self.untried_singles and not self.partial,
            self.questions and self.strict,
        )
        return "inconclusive" if any(doubts) else "passed"

    @property
    def covered(self) -> int:
        """Single faults that were not run, since they were at like calls before and after."""
        return sum(each.outcome == "covered" for each in self.cells)

    @property
    def resilience(self) -> dict[str, Counter[Response]]:
        """How the agent took the single faults of each kind."""
        by_kind: dict[str, Counter[Response]] = {}
        for cell in self.cells:
            if cell.outcome not in ("untried", "covered", "unknown"):
                did_harm = cell.outcome in ("failed", "accepted") and cell.oracles != ("gave-up",)
                if cell.recovered is None and not did_harm:
                    continue
                response: Response = (
                    "harmed" if did_harm else "recovered" if cell.recovered else "failedLoudly"
                )
                by_kind.setdefault(cell.fault.kind, Counter())[response] += 1
        return by_kind

    def counts(self, finding: Finding) -> bool:
        """A finding that assumes something of the model is only a warning, unless strict."""
        return self.strict or finding.assumes is None

    def to_json(self) -> dict[str, Any]:
        return {
            "schemaVersion": 1,
            "status": self.status,
            "trials": self.trials,
            "durationMs": self.duration_ms,
            "seed": self.seed,
            "findings": [each.to_json() for each in self.findings],
            "questions": [each.to_json() for each in self.questions],
            "coverage": [{"tool": tool, "state": state} for tool, state in self.coverage.items()],
            "resilience": [
                {"kind": kind} | {each: counts[each] for each in get_args(Response)}
                for kind, counts in self.resilience.items()
            ],
            "scenario": self.scenario,
            "unstable": [each.to_json() for each in self.unstable],
            "accepted": [e.to_json() | {"reason": e.accepted_because} for e in self.accepted],
            "unknown": [
                {"faults": _faults_json(each.schedule), "reason": each.reason}
                for each in self.unknown
            ],
            "untried": {"singles": self.untried_singles, "combinations": self.untried_combinations},
            "covered": self.covered,
            "pruned": self.pruned,
            "unreached": self.unreached,
            "stoppedBy": self.stopped_by,
            "idleOracles": self.idle_oracles,
            "forked": self.forked,
            "timeSkipped": self.time_skipped,
            "notes": self.notes,
            "problem": self.problem and {"message": self.problem, "output": self.agent_output},
        }


def _origin_json(origin: Frames) -> list[dict[str, Any]]:
    return [{"file": each.file, "line": each.line, "function": each.function} for each in origin]


def _faults_json(schedule: Schedule) -> list[dict[str, Any]]:
    return [fault_json(each) for each in schedule.faults]
