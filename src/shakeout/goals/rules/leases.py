"""Starting Operations, and who holds them.

Every rule runs under its goal's lock. So a condition that a rule tests still holds when its
changes are written, and of a renewal and a settlement one always sees the other.
"""

from collections.abc import Mapping

from shakeout.goals.graph import Graph
from shakeout.goals.records import Acceptance, Check, Lease, Operation, Task, Topic
from shakeout.goals.rules import budgets

_TOPIC_AFTER = {
    "done": "completed",
    "error": "failed",
    "interrupted": "canceled",
    "abandoned": "timeout",
}


def start_attempt(graph: Graph, task: Task, why: str = "") -> None:
    """Claims the Task and queues its Operation together, so that neither exists alone."""
    if not task.continues:
        task = graph.change(task, attempts=task.attempts + 1)
        if task.step != "verify":
            graph.change(graph.goal, rounds=graph.goal.rounds + 1)
    if task.step == "verify" and not _awaits_a_verdict(graph, task):
        task = open_acceptance(graph, task, delivery=None)
    start_operation(graph, task, why or f"attempt {task.attempts}")


def start_operation(graph: Graph, task: Task, why: str) -> None:
    name, topic = graph.next_id(Operation, "op"), graph.next_id(Topic, "t")
    graph.change(
        task,
        why,
        status="running",
        owner=name,
        claimed_at=graph.now,
        continues=False,
        wake_at=None,
        reason="",
    )
    graph.change(graph.works[task.id], status="active", owner=name)
    graph.add(Topic(id=topic, task=task.id, operation=name))
    operation = Operation(id=name, task=task.id, topic=topic, step=task.step, queued_at=graph.now)
    graph.add(operation, f"{task.step} `{task.id}`")
    if task.step == "verify":
        _set_verification(graph, task, "planned", "pending")


def open_acceptance(graph: Graph, task: Task, delivery: str | None) -> Task:
    if task.acceptance is not None:
        graph.change(graph.acceptances[task.acceptance], "a later one replaces it", status="closed")
    name = graph.next_id(Acceptance, "a")
    checks = [
        Check(id=f"{name}/{each.name}", work=task.id, criterion=each.name, required=each.required)
        for each in graph.criteria(task.id)
    ]
    acceptance = Acceptance(
        id=name,
        work=task.id,
        delivery=delivery,
        checks=[check.id for check in checks],
    )
    graph.add(acceptance, f"for `{task.id}`")
    for check in checks:
        graph.add(check)
    return graph.change(task, acceptance=name, step="verify")


def _awaits_a_verdict(graph: Graph, task: Task) -> bool:
    return task.acceptance is not None and graph.acceptances[task.acceptance].status == "pending"


def _set_verification(graph: Graph, task: Task, status: str, of_checks: str) -> None:
    assert task.acceptance is not None
    graph.change(graph.acceptances[task.acceptance], status=status)
    for check in graph.checks_of(task):
        graph.change(check, status=of_checks)


def queued(graph: Graph) -> list[Operation]:
    if graph.goal.status == "paused":
        return []
    idle = [each for each in graph.operations.values() if each.status == "idle"]
    if idle and graph.spec.while_deciding == "continue":
        # Others may have taken the slot of one that has waited for a person.
        running = sum(each.status == "running" for each in graph.operations.values())
        idle = idle[: max(0, graph.spec.limits.max_concurrent_tasks - running)]
    # Time and money can run out while an Operation waits for a worker.
    if idle and budgets.out_of_time_or_money(graph):
        return [each for each in idle if each.step == "verify"]
    return idle


def claimable(graph: Graph) -> Operation | None:
    return min(queued(graph), key=lambda operation: operation.queued_at, default=None)


def claim(graph: Graph, worker: str) -> Lease | None:
    operation = claimable(graph)
    if operation is None:
        return None
    fence = operation.fence + 1
    graph.change(
        operation,
        f"claimed by {worker}",
        status="running",
        worker=worker,
        fence=fence,
        renewed_at=graph.now,
    )
    if operation.step == "verify":
        _set_verification(graph, graph.tasks[operation.task], "verifying", "running")
    return Lease(graph.id, operation.id, fence)


def holds(graph: Graph, lease: Lease) -> bool:
    operation = graph.operations.get(lease.operation)
    return operation is not None and (operation.status, operation.fence) == ("running", lease.fence)


def record_cost(graph: Graph, lease: Lease, total: float) -> None:
    """Money is spent even by a worker that has lost its lease, and a total never decreases."""
    operation = graph.operations.get(lease.operation)
    if operation is not None and total > operation.cost:
        graph.change(operation, cost=total)


def renew(
    graph: Graph, lease: Lease, cost: float = 0, spent: Mapping[str, float] | None = None
) -> bool:
    record_cost(graph, lease, cost)
    if spent and (payer := graph.operations.get(lease.operation)):
        graph.change(payer, spent={**payer.spent, **spent})
    if not holds(graph, lease):
        return False
    operation = graph.operations[lease.operation]
    # A renewal that waited for the lock can carry an earlier time than one that overtook it.
    graph.change(operation, renewed_at=max(operation.renewed_at, graph.now))
    return True


def end_operation(graph: Graph, operation: Operation, status: str, reason: str = "") -> None:
    graph.change(operation, reason, status=status, reason=reason, checkpoint=None)
    graph.change(graph.topics[operation.topic], status=_TOPIC_AFTER[status])
    if operation.step == "verify" and status != "done" and operation.task in graph.tasks:
        # A verifier that could not run has not rejected the delivery.
        _set_verification(graph, graph.tasks[operation.task], "pending", "pending")


def is_stale(graph: Graph, operation: Operation) -> bool:
    return operation.status == "running" and operation.renewed_at < graph.now - graph.lease_seconds


def expire(graph: Graph, operation: Operation) -> None:
    graph.change(
        operation, renewed_at=min(operation.renewed_at, graph.now - graph.lease_seconds - 1)
    )


def settle_stale_running(graph: Graph, operation: Operation) -> bool:
    if not is_stale(graph, operation):
        return False
    end_operation(graph, operation, "abandoned", "lease_expired")
    error = f"the worker {operation.worker} stopped renewing its lease"
    task = graph.tasks[operation.task]
    graph.change(task, error, status="paused", reason="lease_expired", error=error)
    return True


def recover_abandoned_work(graph: Graph, task: Task) -> None:
    """The tick has ruled out a person's pause, an ended goal and a spent budget."""
    if (task.status, task.reason) == ("paused", "lease_expired"):
        start_attempt(graph, task, f"attempt {task.attempts + 1} replaces {task.owner}")
