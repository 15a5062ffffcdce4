"""One goal's records in memory, with the changes made to them since they were read."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any, TypeVar, cast

from shakeout.goals.goal_file import FINAL, Criterion, Doer, GoalFile, WorkEntry
from shakeout.goals.records import (
    GOAL_ENDED,
    KINDS,
    OPERATION_LIVE,
    Acceptance,
    Actor,
    Call,
    Check,
    Decision,
    Definition,
    Event,
    Goal,
    Notice,
    Operation,
    Record,
    Task,
    Topic,
    Work,
)

R = TypeVar("R", bound=Record)

_NAMES = {kind: name for name, kind in KINDS.items()}


@lru_cache(maxsize=256)
def _parsed(text: str) -> "_Parsed":
    return _Parsed(text, GoalFile.model_validate_json(text))


class _Parsed:
    def __init__(self, text: str, spec: GoalFile) -> None:
        self.text, self.spec = text, spec
        self.entries = {entry.id: entry for entry in spec.works}


class Graph:
    """Rules read and change this, and the store writes the changes in one transaction."""

    def __init__(self, goal_id: str, records: Iterable[Record], now: float) -> None:
        self.id = goal_id
        self.now = now
        self.actor: Actor = "system"
        self.events: list[Event] = []
        self.changed: dict[tuple[str, str], Record] = {}
        self.positions: dict[tuple[str, str], int] = {}  # of added records, among their kind
        self._tables: dict[type[Record], dict[str, Record]] = {kind: {} for kind in _NAMES}
        for record in records:
            self._tables[type(record)][record.id] = record
        self._parsed: _Parsed | None = None
        self._goals = self._table(Goal)
        self._definitions = self._table(Definition)
        self.works = self._table(Work)
        self.tasks = self._table(Task)
        self.topics = self._table(Topic)
        self.operations = self._table(Operation)
        self.decisions = self._table(Decision)
        self.acceptances = self._table(Acceptance)
        self.checks = self._table(Check)
        self.calls = self._table(Call)
        self.notices = self._table(Notice)

    def _table(self, kind: type[R]) -> dict[str, R]:
        return cast("dict[str, R]", self._tables[kind])

    def _current(self) -> _Parsed:
        text = self._definitions[self.id].text
        if self._parsed is None or self._parsed.text != text:
            self._parsed = _parsed(text)
        return self._parsed

    def define(self, definition: Definition, spec: GoalFile) -> None:
        """`spec` is what its text says, which then need not be parsed again."""
        self._parsed = _Parsed(self.add(definition).text, spec)

    def records(self) -> list[Record]:
        """Within each kind, the oldest comes first."""
        return [record for table in self._tables.values() for record in table.values()]

    @property
    def goal(self) -> Goal:
        return self._goals[self.id]

    @property
    def definition(self) -> Definition:
        return self._definitions[self.id]

    @property
    def spec(self) -> GoalFile:
        return self._current().spec

    @property
    def ended(self) -> bool:
        return self.goal.status in GOAL_ENDED

    @property
    def cost(self) -> float:
        # Rounded, so that ten spendings of 0.1 reach a limit of 1.
        return round(sum(operation.cost for operation in self.operations.values()), 9)

    @property
    def lease_seconds(self) -> float:
        return self.spec.limits.operation_lease_timeout_ms / 1000

    def entry(self, work_id: str) -> WorkEntry | None:
        return self._current().entries.get(work_id)

    def live_operations(self) -> list[Operation]:
        return [each for each in self.operations.values() if each.status in OPERATION_LIVE]

    def pending_decisions(self) -> list[Decision]:
        return [each for each in self.decisions.values() if each.status == "pending"]

    def checks_of(self, task: Task) -> list[Check]:
        """Those of its latest Acceptance."""
        if task.acceptance is None:
            return []
        return [self.checks[each] for each in self.acceptances[task.acceptance].checks]

    def criteria(self, work_id: str) -> list[Criterion]:
        if work_id != FINAL:
            entry = self.entry(work_id)
            return entry.criteria if entry else []
        spec = self.spec
        if any(criterion.required for criterion in spec.criteria) or not spec.requirement:
            return spec.criteria
        # Nothing that a machine can check stands for the requirement, so a person judges it.
        others = [each for each in spec.criteria if each.name != "requirement"]
        return [*others, Criterion(name="requirement", ask=spec.requirement)]

    def repairer(self, check: Check) -> Doer | None:
        """Who repairs this gap. With nobody, a Work's own gap goes to its next attempt."""
        own = next(c.repair for c in self.criteria(check.work) if c.name == check.criterion)
        return own or (self.spec.worker if check.work == FINAL else None)

    def next_id(self, kind: type[Record], prefix: str) -> str:
        table = self._tables[kind]
        number = len(table) + 1
        while f"{prefix}{number}" in table:
            number += 1
        return f"{prefix}{number}"

    def add(self, record: R, why: str = "") -> R:
        self.positions[_NAMES[type(record)], record.id] = len(self._tables[type(record)])
        self._keep(record)
        self._log(record, record.status, why)
        return record

    def change(self, record: R, why: str = "", /, **fields: Any) -> R:
        """Applies to the record as it is now, even if `record` is an earlier reading of it."""
        before = self._table(type(record))[record.id]
        values = vars(before)
        if fields.items() <= values.items():
            return before
        # What dataclasses.replace gives, at a fifth of its cost.
        after = object.__new__(type(before))
        vars(after).update(values, **fields)
        self._keep(after)
        if after.status != before.status:
            self._log(after, after.status, why)
        return after

    def remark(self, record: Record, why: str) -> None:
        self._log(record, None, why)

    def _keep(self, record: Record) -> None:
        self._tables[type(record)][record.id] = record
        self.changed[_NAMES[type(record)], record.id] = record

    def _log(self, record: Record, status: str | None, why: str) -> None:
        self.events.append(
            Event(self.now, self.actor, _NAMES[type(record)], record.id, status, why)
        )
