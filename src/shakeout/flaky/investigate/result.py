"""What an investigation found and did, as `result.json` holds it."""

from typing import Any, Literal

from pydantic import BaseModel

from shakeout.base.secrets import Redactor
from shakeout.base.wording import count
from shakeout.flaky.investigate.attempts import Attempt, Kind
from shakeout.flaky.investigate.records import (
    CiAnalysis,
    Debate,
    DiscussionResultRecord,
    Evidence,
    Outcome,
    RefusedRead,
)
from shakeout.flaky.investigate.tickets.update import Classification
from shakeout.flaky.report import Cause

SCHEMA_VERSION = 1

Mode = Literal["simple", "complex"]
Author = Literal["shakeout", "model", "user"]
Status = Literal["verified", "unproven", "unfixed", "diagnosed", "abandoned", "bad-input"]


class Measurement(BaseModel):
    """One run of `diagnose`, as far as it concerns the test."""

    purpose: str
    command: str
    under_conditions: bool  # those of the cause
    results: str
    iterations: int
    failures: int  # iterations in which the test failed, raced or timed out

    @property
    def rate(self) -> float:
        return self.failures / self.iterations if self.iterations else 0.0

    @property
    def summary(self) -> str:
        iterations = count(self.iterations, "iteration")
        how = "under the cause's conditions" if self.under_conditions else f"of `{self.command}`"
        return f"failed in {self.failures:,} of {iterations} {how}"


class Solution(BaseModel):
    author: Author = "model"
    hypothesis: str
    change: str
    files: list[str]
    diff: str  # its path
    before: Measurement  # where the test failed most often
    after: list[Measurement]
    chance_of_luck: float  # of so many passes, had the patch changed nothing
    applied: bool = False


class Investigation(BaseModel):
    test_name: str
    ticket: str
    folder: str
    status: Status = "abandoned"
    outcome: Outcome = "ABANDONED"
    reason: str = ""
    next_step: str | None = None
    mode: Mode | None = None
    kind: Kind = "flake"
    classification: Classification = "AMBIGUOUS"
    reproduced: bool = False
    cause: Cause | None = None
    measurements: list[Measurement] = []
    evidence: list[Evidence] = []
    ci_analysis: CiAnalysis | None = None
    debates: list[Debate] = []
    discussion_result_record: DiscussionResultRecord | None = None
    refused_reads: list[RefusedRead] = []
    attempts: list[Attempt] = []
    fix: Solution | None = None
    problems: list[str] = []  # left for a person to put right

    @property
    def verdict(self) -> str:
        """In the terms that exit codes are chosen by."""
        if self.status == "verified" and not self.problems:
            return "passed"
        found = self.status == "unfixed" or (self.status == "diagnosed" and self.reproduced)
        return "failed" if found else "inconclusive"

    def to_json(self, redact: Redactor) -> dict[str, Any]:
        def clean(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: clean(each) for key, each in value.items()}
            if isinstance(value, list | tuple):
                return list(map(clean, value))
            return redact(value) if isinstance(value, str) else value

        return {"schemaVersion": SCHEMA_VERSION, **clean(self.model_dump())}
