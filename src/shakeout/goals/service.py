"""Each way in which a goal can change, as one transaction under the goal's lock.

Whatever changes a goal also advances it before committing, and stores when it is next due. So no
crash can fall between a completion or an answer and what should follow from it.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shakeout.base.errors import InputError
from shakeout.goals.goal_file import GoalFile
from shakeout.goals.graph import Graph
from shakeout.goals.jobs import Job, job_for
from shakeout.goals.records import Actor, Completion, Event, Lease
from shakeout.goals.rules import calls, decisions, intake, leases, lifecycle, notices, ticks
from shakeout.goals.rules.moves import Outcome
from shakeout.goals.storage.database import Database
from shakeout.goals.storage.store import Batch, Clock, Store

Listener = Callable[[Graph, Sequence[Event]], object]


@dataclass(frozen=True)
class Exchange:
    """What a worker gets for its completions."""

    jobs: list[Job]
    settled: Collection[str]  # goals; the completions for any others were not taken in
    moved: bool
    damaged: list[InputError]  # one for each goal that was set aside
    with_news: list[str]  # goals that have a notice to send


class Service:
    def __init__(self, address: str, *, create: bool = True, clock: Clock | None = None) -> None:
        self.store = Store(Database(address, create=create), clock)
        self.listener: Listener | None = None  # told of each change once it is committed

    def close(self) -> None:
        self.store.database.close()

    @contextmanager
    def changing(self, goal_id: str, actor: Actor) -> Iterator[Graph]:
        with self.store.locked(goal_id) as graph:
            graph.actor = actor
            yield graph
            graph.actor = "system"
            lifecycle.refresh_status(graph)
        self._tell(graph)

    def _tell(self, graph: Graph) -> None:
        if self.listener is not None and graph.events:
            self.listener(graph, graph.events)

    def submit(self, spec: GoalFile, folder: Path, *, update: bool = False) -> None:
        """Submitting a goal again changes nothing, so a restart can simply do so."""
        graph = self.store.blank(spec.id)
        graph.actor = "user"
        lifecycle.create(graph, spec, str(folder))
        ticks.advance(graph)
        if self.store.create(graph):
            self._tell(graph)
            return
        with self.changing(spec.id, "user") as graph:
            if (spec, str(folder)) != (graph.spec, graph.definition.folder):
                if not update:
                    what = "another folder" if spec == graph.spec else "another definition"
                    advice = "" if graph.ended else "pass --update to go on with this one, or "
                    raise InputError(
                        f"the goal `{spec.id}` is stored with {what}, and is {graph.goal.status};"
                        f" {advice}pass --id to start a new goal"
                    )
                lifecycle.redefine(graph, spec, str(folder))
            notices.hurry(graph)
            ticks.advance(graph)

    def tick(self, goal_id: str) -> Outcome:
        with self.changing(goal_id, "system") as graph:
            return ticks.tick(graph)

    def advance(self, goal_id: str) -> Outcome:
        with self.changing(goal_id, "system") as graph:
            return ticks.advance(graph)

    def sweep(self, worker: str, queue: str, goal_id: str | None = None) -> tuple[bool, Job | None]:
        """Advances the next goal that is due. Tells whether one was, and leases its next job."""
        exchange = self.exchange(worker, queue, goal_id, free_slots=1)
        if exchange.damaged:
            raise exchange.damaged[0]
        return exchange.moved, next(iter(exchange.jobs), None)

    def exchange(
        self,
        worker: str,
        queue: str,
        goal_id: str | None = None,
        *,
        free_slots: int,
        completions: Sequence[Completion] = (),
    ) -> Exchange:
        """Takes in completions, advances due goals and leases jobs, all in one transaction.

        Each completion that is taken in frees one more slot.
        """
        ended: dict[str, list[Completion]] = {}
        for completion in completions:
            ended.setdefault(completion.lease.goal, []).append(completion)
        with self.store.batch(queue, free_slots + len(completions), ended, goal_id) as batch:
            for name, graph in list(batch.graphs.items()):
                with batch.guarding(name):
                    for completion in ended.get(name, ()):
                        _complete(graph, completion)
                    if name not in ended:
                        ticks.advance(graph)
            free_slots += sum(len(ended.get(name, ())) for name in batch.graphs)
            jobs = _claim(batch, worker, None if goal_id else queue, max(0, free_slots))
        for graph in batch.graphs.values():
            self._tell(graph)
        return Exchange(
            jobs=[job for job in jobs if job.lease.goal in batch.graphs],
            settled=batch.graphs.keys(),
            moved=any(graph.changed for graph in batch.graphs.values()),
            damaged=list(batch.damaged.values()),
            with_news=[name for name, graph in batch.graphs.items() if notices.any_due(graph)],
        )

    def take_over(self, worker_mark: str) -> None:
        """Ends the leases of a worker that is known to be dead. Its name ends in this mark."""
        for goal_id in self.store.unfinished_of(worker_mark):
            with self.changing(goal_id, "system") as graph:
                for operation in graph.live_operations():
                    is_held = (operation.worker or "").endswith(f":{worker_mark}")
                    if is_held and operation.status == "running":
                        graph.remark(operation, f"the process of {operation.worker} has ended")
                        leases.expire(graph, operation)
                for notice in notices.unsent(graph):
                    if (notice.sender or "").endswith(f":{worker_mark}"):
                        notices.hurry(graph, notice.sender)

    def renew(
        self, lease: Lease, cost: float = 0, spent: Mapping[str, float] | None = None
    ) -> bool:
        with self.changing(lease.goal, "agent") as graph:
            return leases.renew(graph, lease, cost, spent)

    def complete(self, completion: Completion) -> bool:
        with self.changing(completion.lease.goal, "agent") as graph:
            return _complete(graph, completion)

    def begin_call(self, lease: Lease, request: calls.Request) -> calls.Permit:
        with self.changing(lease.goal, "agent") as graph:
            return calls.begin_call(graph, lease, request)

    def finish_call(self, lease: Lease, key: str, status: str, result: Any = None) -> None:
        with self.changing(lease.goal, "agent") as graph:
            calls.finish_call(graph, lease, key, status, result)

    def decide(self, goal_id: str, decision: str, option: str, note: str, by: str) -> None:
        with self.changing(goal_id, "user") as graph:
            decisions.answer(graph, decision, option, note, by)
            ticks.advance(graph)

    def pause(self, goal_id: str) -> None:
        with self.changing(goal_id, "user") as graph:
            lifecycle.pause(graph)

    def resume(self, goal_id: str) -> None:
        with self.changing(goal_id, "user") as graph:
            lifecycle.resume(graph)
            ticks.advance(graph)

    def cancel(self, goal_id: str, why: str) -> None:
        with self.changing(goal_id, "user") as graph:
            lifecycle.cancel(graph, why)


def _complete(graph: Graph, completion: Completion) -> bool:
    graph.actor = "agent"
    counted = intake.take_completion(graph, completion)
    ticks.advance(graph)
    return counted


def _claim(batch: Batch, worker: str, queue: str | None, most: int) -> list[Job]:
    """The Operations that have waited longest, so that no goal keeps a slot to itself."""
    waiting: list[tuple[float, str]] = []
    for name, graph in list(batch.graphs.items()):
        with batch.guarding(name):
            # An update may have moved a goal to another queue while its job ran.
            if (idle := leases.queued(graph)) and queue in (None, graph.spec.queue):
                waiting += [(operation.queued_at, name) for operation in idle]
    jobs = []
    for _, name in sorted(waiting, key=lambda each: each[0])[:most]:
        with batch.guarding(name):
            if name in batch.graphs and (lease := leases.claim(batch.graphs[name], worker)):
                jobs.append(job_for(batch.graphs[name], lease))
    return jobs
