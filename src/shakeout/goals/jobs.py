"""What a worker is handed with a lease: everything it needs, so that it reads nothing else."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shakeout.base.wording import clip
from shakeout.goals.goal_file import Criterion, Doer, GoalFile
from shakeout.goals.graph import Graph
from shakeout.goals.records import Lease, Step, Work
from shakeout.goals.rules import calls, verification


@dataclass(frozen=True)
class Job:
    lease: Lease
    lease_seconds: float
    spec: GoalFile
    folder: Path
    step: Step
    work: str
    doer: Doer | None
    criteria: list[Criterion]
    attempt: int
    instructions: str
    inputs: dict[str, Any]
    outputs: dict[str, str]
    gaps: list[str]
    note: str
    earlier_calls: list[str]
    cost: float
    checkpoint: str | None
    spent: dict[str, float]  # by earlier runs, after each stored call
    is_read: bool  # whether another Work gets its output

    @property
    def brief(self) -> str:
        """The job in words, for a model or a coding agent."""
        parts = [
            ("", self.instructions),
            ("The whole goal", self.spec.requirement),
            ("Inputs", "\n".join(f"{key}: {value}" for key, value in self.inputs.items())),
            *((f"What `{name}` reported", output) for name, output in self.outputs.items()),
            ("Verification found these gaps", "\n".join(self.gaps)),
            ("These calls were made already. Do not redo them", "\n".join(self.earlier_calls)),
            ("A person added", self.note),
        ]
        told = [f"{title}:\n{text}" if title else text for title, text in parts if text.strip()]
        return "\n\n".join(told) or f"Do the Work `{self.work}`."


def job_for(graph: Graph, lease: Lease) -> Job:
    operation = graph.operations[lease.operation]
    work, task = graph.works[operation.task], graph.tasks[operation.task]
    if work.repairs is None:
        subject, gaps = task, verification.required_checks(graph, task, "failed")
    else:
        gaps = [graph.checks[work.repairs]]
        subject = graph.tasks[gaps[0].work]
    entry, own = graph.entry(subject.id), graph.entry(work.id)
    doer = _doer(graph, work) if operation.step == "work" else None
    return Job(
        lease=lease,
        lease_seconds=graph.lease_seconds,
        spec=graph.spec,
        folder=Path(graph.definition.folder),
        step=operation.step,
        work=work.id,
        doer=doer,
        criteria=graph.criteria(work.id),
        attempt=task.attempts,
        instructions=own.instructions if own else work.instructions,
        inputs=entry.inputs if entry else {},
        outputs={name: graph.tasks[name].output for name in work.depends_on if name in graph.tasks},
        gaps=[verification.describe(gap) for gap in gaps],
        note=task.note or subject.note,
        earlier_calls=_earlier_calls(graph, subject.id) if doer and doer.agent else [],
        cost=operation.cost,
        checkpoint=operation.checkpoint,
        spent={at: cost for each in graph.operations.values() for at, cost in each.spent.items()},
        is_read=any(work.id in each.depends_on for each in graph.works.values()),
    )


def _earlier_calls(graph: Graph, work_id: str) -> list[str]:
    """A model that starts afresh may word a call differently, and so escape its replay."""
    told = []
    for call in graph.calls.values():
        tool = graph.spec.tools.get(call.shown.partition("(")[0])
        if tool is None or tool.repeatable or calls.accountable(graph, call.work) != work_id:
            continue
        if call.status == "done":
            result = json.dumps(call.result, ensure_ascii=False)
            told.append(f"{clip(call.shown, 2000)} returned {clip(result, 500)}")
        elif call.status in ("started", "in_doubt"):
            advice = "to have a person check, call it with exactly these arguments"
            told.append(f"{call.shown} may have taken effect; {advice}")
    return told


def _doer(graph: Graph, work: Work) -> Doer | None:
    if work.repairs is not None:
        return graph.repairer(graph.checks[work.repairs])
    entry, usual = graph.entry(work.id), graph.spec.worker
    if entry is None or usual is None or entry.is_given:
        return entry or usual
    own = {"approval": entry.approval or usual.approval}
    return usual.model_copy(update=own | {"timeout_ms": entry.timeout_ms or usual.timeout_ms})
