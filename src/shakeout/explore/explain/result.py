"""The result of an exploration."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from shakeout.explore.log.schedule import Fault, Schedule

Outcome = Literal["passed", "warning", "failed", "accepted", "unknown", "untried"]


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


@dataclass
class Finding:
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
    also_at: list[Schedule] = field(default_factory=list)  # merged into this finding
    fixture: str | None = None
    accepted_because: str | None = None
    guard: str | None = None  # the one of shakeout.guard that fixes it
    snippet: str | None = None  # Python, for the agent's own framework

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
            "alsoAt": [_faults_json(each) for each in self.also_at],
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
    trials: int = 0
    duration_ms: int = 0
    findings: list[Finding] = field(default_factory=list)  # worst first
    unstable: list[Finding] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)  # known, and failing nothing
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
        doubt = self.unknown or any(self.counts(each) for each in self.unstable)
        return (
            "inconclusive" if doubt or self.problem or self.stopped_by == "interrupt" else "passed"
        )

    def hide_secrets(self, redact: Callable[[str], str]) -> None:
        """Histories come redacted, but for what the stand-in model took from the script."""
        findings = (*self.findings, *self.unstable, *self.accepted)
        for each in findings:
            each.message = redact(each.message)
        for timeline in (self.clean_timeline, *(each.timeline for each in findings)):
            timeline[:] = [replace(each, detail=redact(each.detail)) for each in timeline]
        self.command = redact(self.command)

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
            "unstable": [each.to_json() for each in self.unstable],
            "accepted": [e.to_json() | {"reason": e.accepted_because} for e in self.accepted],
            "unknown": [
                {"faults": _faults_json(each.schedule), "reason": each.reason}
                for each in self.unknown
            ],
            "untried": {"singles": self.untried_singles, "combinations": self.untried_combinations},
            "pruned": self.pruned,
            "unreached": self.unreached,
            "stoppedBy": self.stopped_by,
            "idleOracles": self.idle_oracles,
            "forked": self.forked,
            "timeSkipped": self.time_skipped,
            "notes": self.notes,
            "problem": self.problem and {"message": self.problem, "output": self.agent_output},
        }


def fault_json(fault: Fault) -> dict[str, Any]:
    site = fault.site
    fields = {"kind": fault.kind, "variant": fault.variant, "at": site.at, "service": site.service}
    repeat = {"occurrence": site.occurrence} if site.occurrence > 1 else {}
    return {name: value for name, value in fields.items() if value} | repeat


def _faults_json(schedule: Schedule) -> list[dict[str, Any]]:
    return [fault_json(each) for each in schedule.faults]
