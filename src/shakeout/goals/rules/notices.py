"""The outbox. A notice is stored with the change that it tells of, and stays until it is sent."""

from shakeout.goals.graph import Graph
from shakeout.goals.records import Notice

ENDING = "ending"
RETRY_WAITS = (1, 2, 30, 120, 600, 1800, 3600)  # seconds; the last is repeated without end

_TRIES_WORTH_STAYING_FOR = 3
_SECONDS_TO_REPORT = 30  # after its delivery's timeout, a silent sender is taken for dead


def post(graph: Graph) -> None:
    """Adds whatever is not in the outbox yet."""
    if graph.spec.notify is None:
        return
    for name in [ENDING] if graph.ended else [each.id for each in graph.pending_decisions()]:
        if name not in graph.notices:
            graph.add(Notice(id=name, due_at=graph.now))


def unsent(graph: Graph) -> list[Notice]:
    return [each for each in graph.notices.values() if each.status == "pending"]


def next_due(graph: Graph) -> float | None:
    return min((each.due_at for each in unsent(graph)), default=None)


def any_due(graph: Graph) -> bool:
    return any(each.due_at <= graph.now for each in unsent(graph))


def are_worth_staying_for(graph: Graph) -> bool:
    """A command that has nothing else to do must not wait out a receiver's long outage."""
    is_fresh = (each.tries < _TRIES_WORTH_STAYING_FOR for each in unsent(graph))
    return any_due(graph) or any(is_fresh)


def claim(graph: Graph, sender: str) -> Notice | None:
    for notice in unsent(graph):
        notify, decision = graph.spec.notify, graph.decisions.get(notice.id)
        if notify is None or (decision and decision.status != "pending"):
            graph.change(notice, "it is no longer needed", status="canceled")
        elif notice.due_at <= graph.now:
            later = graph.now + notify.timeout_ms / 1000 + _SECONDS_TO_REPORT
            return graph.change(notice, sender=sender, due_at=later)
    return None


def settle(graph: Graph, notice_id: str, error: str | None) -> None:
    notice = graph.notices[notice_id]
    if error is None:
        graph.change(notice, status="sent", sender=None, error="")
    elif notice.status == "pending":
        later = graph.now + RETRY_WAITS[min(notice.tries, len(RETRY_WAITS) - 1)]
        graph.change(notice, sender=None, tries=notice.tries + 1, error=error, due_at=later)
        graph.remark(notice, error)


def hurry(graph: Graph, sender: str | None = None) -> None:
    """Makes due at once those that a dead `sender` held, or else those that wait for a retry."""
    for notice in unsent(graph):
        if notice.sender == sender:
            graph.change(notice, sender=None, due_at=min(notice.due_at, graph.now))
