"""Putting a question to a person, and acting on the answer."""

from shakeout.base.errors import InputError, suggest
from shakeout.base.wording import clip
from shakeout.goals.goal_file import FINAL
from shakeout.goals.graph import Graph
from shakeout.goals.records import WORK_FINISHED, Decision, Task
from shakeout.goals.rules import lifecycle, notices, verification

_OPTIONS = {
    "approval": ["approve", "reject"],
    "doubt": ["done", "retry", "retire"],
    "review": ["accept", "reject"],
    "failure": ["retry", "retire"],
}
_OPEN_TO = {
    "approve": ("asked",),
    "reject": ("asked", "ready"),
    "done": ("in_doubt",),
    "retry": ("in_doubt",),
}


def ask(graph: Graph, kind: str, task: Task, question: str, subject: str | None = None) -> Decision:
    final = kind == "failure" and task.id == FINAL
    options = ["retry", "fail", "retire"] if final else _OPTIONS[kind]
    decision = Decision(
        id=graph.next_id(Decision, "d"),
        kind=kind,  # type: ignore[arg-type]
        work=task.id,
        question=question,
        options=options,
        subject=subject,
        dependents=_dependents(graph, task.id) if "retire" in options else [],
    )
    graph.change(graph.works[task.id], status="waiting")
    graph.add(decision, question)
    notices.post(graph)
    return decision


def ask_about_task(graph: Graph, task: Task, obstacle: str) -> None:
    if task.reason == "unsettled":
        check = verification.required_checks(graph, task, "skipped")[0]
        question = f"Does `{check.criterion}` hold? {check.detail}"
        graph.change(check, decision=ask(graph, "review", task, question, check.id).id)
        return
    question = f"`{task.id}` stopped: {task.error}"
    if obstacle:
        question += f"\nIt was not tried again: {obstacle}."
    decision = ask(graph, "failure", task, question)
    graph.change(task, status="failed")
    for check in graph.checks_of(task):
        if check.required and check.status in ("failed", "errored") and not check.successor:
            graph.change(check, decision=decision.id)


def _dependents(graph: Graph, work_id: str) -> list[str]:
    """The unfinished Works that need it, directly or not. The person is shown them."""
    needed_by: dict[str, list[str]] = {}
    for work in graph.works.values():
        for need in work.depends_on if work.status not in WORK_FINISHED else ():
            needed_by.setdefault(need, []).append(work.id)
    found, frontier = set(), [work_id]
    while frontier:
        for dependent in needed_by.pop(frontier.pop(), ()):
            found.add(dependent)
            frontier.append(dependent)
    return [name for name in graph.works if name in found]


def why_not_answer(graph: Graph, decision: Decision) -> str | None:
    if decision.status == "resolved":
        return f"{decision.id} was already answered `{decision.answer}` by {decision.answered_by}"
    if graph.ended:
        return f"the goal `{graph.id}` has ended: it is {graph.goal.status}"
    return f"{decision.id} was canceled" if decision.status == "canceled" else None


def answer(graph: Graph, decision_id: str, option: str, note: str, by: str) -> None:
    decision = graph.decisions.get(decision_id)
    if decision is None:
        advice = suggest(decision_id, [each.id for each in graph.pending_decisions()])
        raise InputError(f"the goal `{graph.id}` has no Decision `{clip(decision_id)}`; {advice}")
    if cause := why_not_answer(graph, decision):
        raise InputError(cause)
    if option not in decision.options:
        advice = suggest(option, decision.options)
        raise InputError(f"`{clip(option)}` does not answer {decision.id}; {advice}")
    said = f"{by} answered `{option}`" + (f": {note}" if note else "")
    graph.change(decision, said, status="resolved", answer=option, note=note, answered_by=by)
    task = graph.tasks[decision.work]
    if option == "retire":
        _retire(graph, decision, said)
    elif option == "fail":
        lifecycle.give_up(graph, graph.works[task.id], "rejected", said)
        lifecycle.end(graph, "failed", said)
    elif decision.kind == "failure":
        _retry(graph, task, note)
    elif decision.kind == "review":
        verdict = "passed" if option == "accept" else "failed"
        graph.change(graph.checks[decision.subject or ""], said, status=verdict, detail=said)
        verification.conclude(graph, task)
    else:
        _settle_call(graph, decision, option, said)


def _retire(graph: Graph, decision: Decision, said: str) -> None:
    names = [decision.work, *decision.dependents]
    for name in names:
        if graph.works[name].status not in WORK_FINISHED:
            lifecycle.give_up(graph, graph.works[name], "retired", said)
    if FINAL in names:
        lifecycle.end(graph, "canceled", said)


def _retry(graph: Graph, task: Task, note: str) -> None:
    for call in list(graph.calls.values()):
        if call.status == "denied":
            graph.change(call, "it may be put to a person again", status="asked")
    graph.change(
        task, status="backlog", note=note, forgiven=task.attempts, retries={}, continues=False
    )


def _settle_call(graph: Graph, decision: Decision, option: str, said: str) -> None:
    """The same Operation goes back to the queue, so waiting for a person spends no attempt."""
    call, task = graph.calls[decision.subject or ""], graph.tasks[decision.work]
    # The call may have moved on: a late result settles a doubt, and repairs can share a call.
    if call.status in _OPEN_TO[option]:
        status = {"reject": "denied", "done": "done"}.get(option, "ready")
        graph.change(call, said, status=status, note=said)
    graph.change(graph.operations[task.owner or ""], status="idle", queued_at=graph.now)
    graph.change(task, status="running", reason="", claimed_at=graph.now)
    graph.change(graph.works[task.id], status="active")
