"""Creating, changing, pausing and ending a goal as a whole."""

from shakeout.base.errors import InputError
from shakeout.goals.goal_file import FINAL, PLAN, GoalFile
from shakeout.goals.graph import Graph
from shakeout.goals.records import WORK_FINISHED, Definition, Goal, Work
from shakeout.goals.rules import leases, notices


def stored_text(spec: GoalFile) -> str:
    return spec.model_dump_json(by_alias=True, exclude_defaults=True)


def create(graph: Graph, spec: GoalFile, folder: str) -> None:
    graph.define(Definition(id=graph.id, text=stored_text(spec), folder=folder), spec)
    status = "running" if spec.works else "planning"
    graph.add(Goal(id=graph.id, status=status, created_at=graph.now))  # type: ignore[arg-type]
    for entry in spec.works:
        graph.add(Work(id=entry.id, priority=entry.priority, depends_on=entry.depends_on))


def redefine(graph: Graph, spec: GoalFile, folder: str) -> None:
    """Commands, tools and limits may change. What the stored records refer to may not."""
    _refuse_if_ended(graph)
    if _shape(spec) != _shape(graph.spec):
        raise InputError(
            f"the goal `{graph.id}` has begun, so its Works, dependencies and criteria cannot be"
            " added, removed or renamed; start it afresh under another id"
        )
    graph.change(graph.definition, text=stored_text(spec), folder=folder)
    for entry in spec.works:
        graph.change(graph.works[entry.id], priority=entry.priority)
    graph.remark(graph.goal, "its definition was updated")
    notices.post(graph)


def _shape(spec: GoalFile) -> object:
    works = {
        work.id: (set(work.depends_on), {(each.name, each.required) for each in work.criteria})
        for work in spec.works
    }
    return works, {(each.name, each.required) for each in spec.criteria}, bool(spec.requirement)


def _refuse_if_ended(graph: Graph) -> None:
    if graph.ended:
        raise InputError(f"the goal `{graph.id}` has ended: it is {graph.goal.status}")


def pause(graph: Graph) -> None:
    _refuse_if_ended(graph)
    graph.change(graph.goal, status="paused")


def resume(graph: Graph) -> None:
    _refuse_if_ended(graph)
    if graph.goal.status != "paused":
        return
    for operation in graph.live_operations():  # the pause does not count as waiting for a verdict
        graph.change(graph.tasks[operation.task], claimed_at=graph.now)
    graph.change(graph.goal, "resumed", status=_phase(graph))


def cancel(graph: Graph, why: str) -> None:
    if graph.goal.status != "canceled":
        _refuse_if_ended(graph)
        end(graph, "canceled", why)


def end(graph: Graph, status: str, why: str) -> None:
    for work in list(graph.works.values()):
        if work.status not in WORK_FINISHED:
            give_up(graph, work, "retired", f"the goal is {status}")
    graph.change(graph.goal, why, status=status, reason=why)
    notices.post(graph)


def give_up(graph: Graph, work: Work, status: str, why: str) -> None:
    for operation in graph.live_operations():
        if operation.task == work.id:
            leases.end_operation(graph, operation, "interrupted", why)
    for decision in graph.pending_decisions():
        if decision.work == work.id:
            graph.change(decision, why, status="canceled")
    if task := graph.tasks.get(work.id):
        graph.change(task, status="canceled", wake_at=None)
        acceptance = graph.acceptances.get(task.acceptance or "")
        if acceptance and acceptance.status not in ("accepted", "rejected"):
            graph.change(acceptance, status="closed")
    graph.change(work, why, status=status)


def refresh_status(graph: Graph) -> None:
    if not graph.ended and graph.goal.status != "paused":
        graph.change(graph.goal, status=_phase(graph))


def _phase(graph: Graph) -> str:
    if graph.pending_decisions():
        return "review"
    plan, final = graph.works.get(PLAN), graph.works.get(FINAL)
    if not graph.works or (plan and plan.status not in WORK_FINISHED):
        return "planning"
    return "verifying" if final and final.status != "waiting" else "running"
