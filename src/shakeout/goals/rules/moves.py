"""Choosing a goal's next move, as a pure function of its stored state and the time."""

from typing import Literal, NamedTuple

from shakeout.goals.goal_file import FINAL
from shakeout.goals.graph import Graph
from shakeout.goals.records import OPERATION_LIVE, WORK_FINISHED, Task, Work
from shakeout.goals.rules import budgets, leases, verification

Outcome = Literal[
    "advanced", "no_progress", "waiting_human", "waiting_external", "achieved", "failed"
]
Action = Literal[
    "create_task",
    "report",
    "resolve",
    "recover",
    "repair",
    "ask",
    "give_up_verifying",
    "requeue",
    "dispatch",
    "plan",
    "add_acceptance",
    "finish",
    "abandon",
]


class Move(NamedTuple):
    action: Action | None
    outcome: Outcome
    work: str = ""
    why: str = ""
    until: float | None = None  # when time alone will change the choice


def choose(graph: Graph) -> Move:
    if graph.goal.status == "paused":
        return Move(None, "no_progress", why="the goal is paused")
    if graph.ended:
        return Move(None, "achieved" if graph.goal.status == "achieved" else "failed")
    asked = {decision.work for decision in graph.pending_decisions()}
    if asked and graph.spec.while_deciding == "wait":
        return Move(None, "waiting_human")
    works = [work for work in candidates(graph) if work.id not in asked]
    if asked and not works:
        return Move(None, "waiting_human")
    for work in works:
        if work.task is None:
            return Move("create_task", "advanced", work.id)
        if work.task not in graph.tasks:
            return Move("report", "failed", work.id, f"the Task of `{work.id}` is missing")
    tasks = [graph.tasks[work.id] for work in works]
    for task in tasks:
        if task.status == "completed":
            return Move("resolve", "advanced", task.id)
    troubles = [move for task in tasks if (move := _trouble(graph, task))]
    if troubles:
        return min(troubles, key=lambda move: move.outcome == "waiting_human")
    return _start_or_wait(graph, tasks) if tasks else _without_candidates(graph)


def candidates(graph: Graph) -> list[Work]:
    works = graph.works
    ready = [
        work
        for work in works.values()
        if work.status not in WORK_FINISHED
        and all(works[need].status == "resolved" for need in work.depends_on)
    ]
    return sorted(ready, key=lambda work: -work.priority)  # stable, so the oldest comes first


def _trouble(graph: Graph, task: Task) -> Move | None:
    if task.status in ("backlog", "scheduled"):
        return None
    operation = graph.operations.get(task.owner or "")
    if task.status == "running":
        if operation is None or operation.status not in OPERATION_LIVE:
            lapsed = graph.now > task.claimed_at + graph.lease_seconds
            return Move("requeue", "advanced", task.id) if lapsed else None
        if not leases.is_stale(graph, operation):
            limit = _verification_limit(graph, task)
            if limit is not None and graph.now > limit:
                return Move("give_up_verifying", "waiting_human", task.id)
            return None
    if task.status == "failed" or task.reason == "unsettled":
        return Move("ask", "waiting_human", task.id)
    rejected = task.reason == "verification_failed"
    obstacle = verification.why_not_repair(graph, task) if rejected else None
    if obstacle := obstacle or budgets.why_not_recover(graph, task):
        return Move("ask", "waiting_human", task.id, obstacle)
    return Move("repair" if rejected else "recover", "waiting_external", task.id)


def _verification_limit(graph: Graph, task: Task) -> float | None:
    if task.step != "verify":
        return None
    return task.claimed_at + graph.spec.limits.verification_timeout_ms / 1000


def _start_or_wait(graph: Graph, tasks: list[Task]) -> Move:
    running = [task for task in tasks if task.status == "running"]
    moments = [moment for task in running for moment in _moments(graph, task)]
    has_a_slot = len(running) < graph.spec.limits.max_concurrent_tasks
    spent = None
    for task in tasks:
        if task.status == "running":
            continue
        if obstacle := budgets.why_not_start(graph, task):
            spent = obstacle
        elif task.wake_at is not None and task.wake_at > graph.now:
            moments.append(task.wake_at)
        elif has_a_slot:
            return Move("dispatch", "advanced", task.id)
        else:
            break
    until = min(moments, default=None)
    if spent:
        return Move(None, "no_progress", why=spent, until=until)
    return Move(None, "waiting_external", until=until)


def _moments(graph: Graph, task: Task) -> list[float]:
    operation, limit = graph.operations.get(task.owner or ""), _verification_limit(graph, task)
    moments = [] if limit is None else [limit]
    if operation is None or operation.status not in OPERATION_LIVE:
        moments.append(task.claimed_at + graph.lease_seconds)
    elif operation.status == "running":
        moments.append(operation.renewed_at + graph.lease_seconds)
    return moments


def _without_candidates(graph: Graph) -> Move:
    works = graph.works.values()
    if not works:
        return Move("plan", "advanced")
    if any(work.status not in WORK_FINISHED for work in works):
        return Move(None, "no_progress", why="every remaining Work needs one that was retired")
    if graph.criteria(FINAL) and FINAL not in graph.works:
        return Move("add_acceptance", "advanced")
    if not any(work.status == "resolved" and work.kind != "plan" for work in works):
        return Move("abandon", "failed", why="every Work was retired")
    return Move("finish", "achieved")


def next_due(graph: Graph) -> float | None:
    """When a worker should next look at this goal. It is stored, so no wake can be lost."""
    move, idle = choose(graph), leases.claimable(graph)
    moments = (graph.now if move.action else move.until, idle.queued_at if idle else None)
    return min((moment for moment in moments if moment is not None), default=None)
