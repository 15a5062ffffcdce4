"""Sending a goal's notices."""

from collections.abc import Callable

from shakeout.base.notify import Notice, NotifyError, deliver
from shakeout.goals.graph import Graph
from shakeout.goals.rules import notices
from shakeout.goals.service import Service
from shakeout.goals.views import decision_json


def send_notices(
    service: Service, goal_id: str, sender: str, warn: Callable[[str], object]
) -> None:
    """Tries once each of those that are due. The goal is not locked while one is on its way."""
    for _ in notices.unsent(service.store.read(goal_id)):
        with service.changing(goal_id, "system") as graph:
            claimed = notices.claim(graph, sender)
        if claimed is None or graph.spec.notify is None:
            return
        error = None
        try:
            deliver(graph.spec.notify, _worded(graph, claimed.id), graph.definition.folder)
        except NotifyError as failure:
            error = str(failure)
            warn(f"nobody was told of {goal_id}'s {claimed.id} yet: {error}")
        with service.changing(goal_id, "system") as graph:
            notices.settle(graph, claimed.id, error)


def _worded(graph: Graph, name: str) -> Notice:
    goal = graph.goal
    # Another database may have a goal of this name.
    notice_id = f"{goal.id}:{round(goal.created_at * 1000)}:{name}"
    if name == notices.ENDING:
        text = f"The goal {goal.id} is {goal.status}" + (f": {goal.reason}" if goal.reason else ".")
        about = {"goal": goal.id, "status": goal.status, "reason": goal.reason}
        return Notice(notice_id, "ending", text, about)
    decision = graph.decisions[name]
    how = f"shakeout goal decide {goal.id} {name} {'|'.join(decision.options)}"
    text = f"The goal {goal.id} asks: {decision.question}\n{how}"
    return Notice(
        notice_id, "decision", text, {"goal": goal.id, "decision": decision_json(decision)}
    )
