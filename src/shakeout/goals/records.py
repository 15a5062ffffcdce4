"""The records of a goal. Their fields are a stored format: add to them only with a default."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Actor = Literal["agent", "user", "system"]
Step = Literal["plan", "work", "verify"]

GOAL_ENDED = ("achieved", "failed", "canceled")
WORK_FINISHED = ("resolved", "rejected", "retired")
OPERATION_LIVE = ("idle", "running", "waiting_for_human")


@dataclass(frozen=True, kw_only=True)
class Record:
    id: str
    status: str


@dataclass(frozen=True, kw_only=True)
class Definition(Record):
    """The goal file. It is a record of its own so that no other change rewrites it."""

    status: Literal["current"] = "current"
    text: str
    folder: str


@dataclass(frozen=True, kw_only=True)
class Goal(Record):
    status: Literal[
        "planning", "running", "verifying", "review", "paused", "achieved", "failed", "canceled"
    ]
    created_at: float
    rounds: int = 0
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Work(Record):
    status: Literal["proposed", "active", "waiting", "resolved", "rejected", "retired"] = "proposed"
    kind: Literal["work", "plan", "repair", "acceptance"] = "work"
    instructions: str = ""
    priority: int = 0
    depends_on: list[str] = field(default_factory=list)
    repairs: str | None = None  # the failed Check
    task: str | None = None
    owner: str | None = None  # the latest Operation


@dataclass(frozen=True, kw_only=True)
class Task(Record):
    """It has the id of the Work that it executes."""

    status: Literal["backlog", "scheduled", "running", "paused", "completed", "failed", "canceled"]
    step: Step
    owner: str | None = None
    claimed_at: float = 0
    attempts: int = 0
    forgiven: int = 0  # the attempts made before a person last asked for a retry
    continues: bool = False  # whether the next start goes on with the attempt, spending none
    retries: dict[str, int] = field(default_factory=dict)
    wake_at: float | None = None
    reason: str = ""
    error: str = ""
    note: str = ""
    output: str = ""
    acceptance: str | None = None


@dataclass(frozen=True, kw_only=True)
class Topic(Record):
    status: Literal["running", "completed", "timeout", "failed", "canceled"] = "running"
    task: str
    operation: str


@dataclass(frozen=True, kw_only=True)
class Operation(Record):
    status: Literal[
        "idle", "running", "waiting_for_human", "done", "error", "interrupted", "abandoned"
    ] = "idle"
    task: str
    topic: str
    step: Step
    queued_at: float
    worker: str | None = None
    fence: int = 0  # grows with each claim, so that an earlier holder is told from the present one
    renewed_at: float = 0
    cost: float = 0
    reason: str = ""
    checkpoint: str | None = None
    spent: dict[str, float] = field(default_factory=dict)  # of its cost, after each stored call


@dataclass(frozen=True, kw_only=True)
class Decision(Record):
    status: Literal["pending", "resolved", "canceled"] = "pending"
    kind: Literal["approval", "doubt", "review", "failure"]
    work: str
    question: str
    options: list[str]
    subject: str | None = None  # the Call or the Check in question
    dependents: list[str] = field(default_factory=list)
    answer: str | None = None
    note: str = ""
    answered_by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Acceptance(Record):
    status: Literal[
        "pending",
        "planned",
        "verifying",
        "repairing",
        "delivered",
        "accepted",
        "closed",
        "rejected",
        "errored",
    ] = "pending"
    work: str
    delivery: str | None  # the Operation whose result is judged
    checks: list[str]
    evidence: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Check(Record):
    status: Literal["pending", "running", "passed", "failed", "errored", "skipped"] = "pending"
    work: str
    criterion: str
    required: bool
    detail: str = ""
    successor: str | None = None  # the Work that takes up this gap
    decision: str | None = None  # or the Decision that does


@dataclass(frozen=True, kw_only=True)
class Call(Record):
    """A tool call that needs approval or must not repeat. Its id is a digest of the exact call."""

    status: Literal["asked", "ready", "denied", "started", "done", "in_doubt"]
    work: str
    shown: str
    holder: str = ""
    result: Any = None
    note: str = ""
    function: str = ""  # the one behind the tool when a person was last asked to approve


@dataclass(frozen=True, kw_only=True)
class Notice(Record):
    """News for the goal's `notify`. It has the id of its Decision, or else tells of the ending."""

    status: Literal["pending", "sent", "canceled"] = "pending"
    due_at: float
    sender: str | None = None  # the worker that is delivering it
    tries: int = 0  # that failed
    error: str = ""


KINDS: dict[str, type[Record]] = {
    kind.__name__.lower(): kind
    for kind in (
        Definition,
        Goal,
        Work,
        Task,
        Topic,
        Operation,
        Decision,
        Acceptance,
        Check,
        Call,
        Notice,
    )
}


class Event(NamedTuple):
    at: float
    actor: Actor
    kind: str
    id: str
    status: str | None  # None when the record stayed as it was
    why: str


@dataclass(frozen=True)
class Lease:
    goal: str
    operation: str
    fence: int


Verdict = Literal["passed", "failed", "errored", "skipped"]
Transient = Literal["device_offline", "quota_limited", "transient_failed"]
Ending = Transient | Literal["done", "failed", "interrupted", "sleeping"]


@dataclass(frozen=True)
class Finding:
    """What a verifier saw for one criterion. `skipped` means that the evidence cannot settle it."""

    criterion: str
    verdict: Verdict
    detail: str = ""


@dataclass(frozen=True)
class PlannedWork:
    id: str
    instructions: str
    depends_on: list[str] = field(default_factory=list)
    priority: int = 0


@dataclass(frozen=True)
class Completion:
    """A worker's message that a run has ended. It may arrive twice, late or never."""

    lease: Lease
    ending: Ending
    text: str = ""
    cost: float = 0
    wait: float = 0  # seconds, at least, before the next start
    findings: tuple[Finding, ...] = ()
    plan: tuple[PlannedWork, ...] = ()
