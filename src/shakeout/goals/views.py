"""A goal's state and log as JSON documents, including what is waiting on whom."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

from shakeout.base.wording import listed
from shakeout.goals.graph import Graph
from shakeout.goals.records import GOAL_ENDED, WORK_FINISHED, Acceptance, Decision, Event, Work
from shakeout.goals.rules import budgets, leases

Json = dict[str, Any]

_LAST_MOMENT = 253_402_300_799  # of the year 9999
_NO_SLOT = "waits for one of the maxConcurrentTasks slots"


def iso(moment: float) -> str:
    stamp = datetime.fromtimestamp(min(moment, _LAST_MOMENT), UTC)
    return stamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def status_of(graph: Graph) -> Json:
    goal, end = graph.goal, budgets.deadline(graph)
    return {
        "schemaVersion": 1,
        "id": goal.id,
        "status": goal.status,
        "reason": goal.reason,
        "requirement": graph.spec.requirement,
        "queue": graph.spec.queue,
        "createdAt": iso(goal.created_at),
        "deadline": None if end is None else iso(end),
        "rounds": goal.rounds,
        "maxRounds": graph.spec.limits.max_rounds,
        "cost": graph.cost,
        "maxTotalCost": graph.spec.limits.max_total_cost,
        "works": [_work(graph, work) for work in graph.works.values()],
        "acceptances": [_acceptance(graph, each) for each in graph.acceptances.values()],
        "decisions": [decision_json(each) for each in graph.decisions.values()],
        "waiting": list(waits_in(graph)),
        "notices": [
            {"id": each.id, "status": each.status, "failedTries": each.tries, "error": each.error}
            for each in graph.notices.values()
        ],
    }


def event_json(event: Event) -> Json:
    return event._asdict() | {"at": iso(event.at)}


def steps_in(graph: Graph, events: Sequence[Event]) -> Iterator[tuple[str, str, str, str]]:
    """The few events that someone watching wants: each a time, a subject, a state and a reason."""
    for event in events:
        at, status = iso(event.at), event.status or ""
        if event.kind == "operation" and status in ("running", "error", "abandoned", "interrupted"):
            operation = graph.operations[event.id]
            if status != "running":
                yield at, operation.task, status, event.why
            else:
                yield at, operation.task, "verifying" if operation.step == "verify" else status, ""
        elif event.kind == "check" and status not in ("pending", "running"):
            check = graph.checks[event.id]
            why = "" if status == "passed" else event.why
            yield at, f"{check.work}: {check.criterion}", status, why
        elif (event.kind, status) in (("work", "resolved"), ("task", "scheduled")):
            yield at, event.id, status, ""
        elif event.kind == "decision" or (event.kind == "goal" and status in GOAL_ENDED):
            yield at, f"{event.kind} {event.id}", status, event.why


def _work(graph: Graph, work: Work) -> Json:
    task = graph.tasks.get(work.id)
    return {
        "id": work.id,
        "kind": work.kind,
        "status": work.status,
        "priority": work.priority,
        "dependsOn": list(work.depends_on),
        "repairs": work.repairs,
        "task": task and task.status,
        "attempts": task.attempts if task else 0,
        "output": task.output if task else "",
        "error": task.error if task else "",
    }


def _acceptance(graph: Graph, acceptance: Acceptance) -> Json:
    checks = [graph.checks[name] for name in acceptance.checks]
    return {
        "id": acceptance.id,
        "work": acceptance.work,
        "status": acceptance.status,
        "checks": [
            {
                "id": check.id,
                "criterion": check.criterion,
                "required": check.required,
                "status": check.status,
                "detail": check.detail,
                "successor": check.successor,
                "decision": check.decision,
            }
            for check in checks
        ],
        "evidence": acceptance.evidence,
    }


def decision_json(decision: Decision) -> Json:
    return {
        "id": decision.id,
        "kind": decision.kind,
        "status": decision.status,
        "work": decision.work,
        "question": decision.question,
        "options": list(decision.options),
        "dependents": list(decision.dependents),
        "answer": decision.answer,
        "note": decision.note,
        "answeredBy": decision.answered_by,
    }


def waits_in(graph: Graph) -> Iterator[Json]:
    asked = {decision.work: decision.id for decision in graph.pending_decisions()}
    for work in graph.works.values():
        if work.status not in WORK_FINISHED:
            on, text = _wait(graph, work, asked)
            yield {"work": work.id, "on": on, "text": text}


def _wait(graph: Graph, work: Work, asked: dict[str, str]) -> tuple[str, str]:
    if work.id in asked:
        return "person", f"waits for a person to answer {asked[work.id]}"
    if needs := [each for each in work.depends_on if graph.works[each].status != "resolved"]:
        shown = needs if len(needs) <= 4 else [*needs[:3], f"{len(needs) - 3} more"]
        return "work", f"waits for {listed(shown)}"
    task, operation = graph.tasks.get(work.id), graph.operations.get(work.owner or "")
    if operation and operation.status == "running":
        if leases.is_stale(graph, operation):
            return "worker", f"waits for a worker, as {operation.worker} has gone silent"
        doing = "is being verified" if operation.step == "verify" else "runs"
        until = iso(operation.renewed_at + graph.lease_seconds)[11:19]
        return "worker", f"{doing} on {operation.worker}, leased until {until} UTC"
    if graph.goal.status == "paused":
        return "person", "waits for a person to resume the goal"
    if operation and operation.status == "idle":
        if operation not in leases.queued(graph):
            spent = budgets.out_of_time_or_money(graph)
            return "limit", f"cannot start: {spent}" if spent else _NO_SLOT
        return "worker", f"waits for a worker on the queue `{graph.spec.queue}`"
    if asked and graph.spec.while_deciding == "wait":
        return "person", f"waits for a person to answer {listed(asked.values())}"
    if task and (spent := budgets.why_not_start(graph, task)):
        return "limit", f"cannot start: {spent}"
    if task and task.wake_at is not None and task.wake_at > graph.now:
        moment = iso(task.wake_at)[:19].replace("T", " ")
        return "time", f"sleeps until {moment} UTC ({task.reason})"
    if (
        sum(each.status == "running" for each in graph.tasks.values())
        >= graph.spec.limits.max_concurrent_tasks
    ):
        return "limit", _NO_SLOT
    return "worker", f"waits for a worker on the queue `{graph.spec.queue}`"
