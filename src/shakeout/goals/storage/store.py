"""Reading a goal under its lock, and writing its changes in the same transaction."""

import json
import math
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from shakeout.base.errors import InputError, suggest
from shakeout.base.wording import clip
from shakeout.goals.errors import StoreError
from shakeout.goals.goal_file import name_problem
from shakeout.goals.graph import Graph
from shakeout.goals.records import KINDS, Event, Record
from shakeout.goals.rules import moves, notices
from shakeout.goals.storage.database import Cursor, Database
from shakeout.goals.storage.statements import (
    Change,
    PostgresWriter,
    SqliteWriter,
    Statements,
    as_json,
)

Clock = Callable[[], float]

_REMEMBERED_GOALS = 256
_SET_ASIDE_SECONDS = 60
_CLOCK_READING_SECONDS = 1  # for which we count on from a reading of the server's clock


class Listing(NamedTuple):
    id: str
    status: str
    queue: str
    created_at: float


class _Head(NamedTuple):
    id: str
    revision: int
    stamp: str
    due_at: float | None
    now: float


class _Stored(NamedTuple):
    remembered: list[Record]
    rows: list[tuple[str, str]]  # or else each record's kind and text


_Outcome = Change | float | None  # for a goal that did not change, only when it is next due


class Batch:
    """Goals that are locked together. One that is damaged drops out, and the others go on."""

    def __init__(self) -> None:
        self.graphs: dict[str, Graph] = {}
        self.damaged: dict[str, InputError] = {}

    @contextmanager
    def guarding(self, goal_id: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.graphs.pop(goal_id, None)
            self.damaged[goal_id] = (
                error if isinstance(error, InputError) else _damaged(goal_id, error)
            )


class Store:
    def __init__(self, database: Database, clock: Clock | None = None) -> None:
        self.database = database
        self._clock = clock or (time.time if database.is_sqlite else None)
        self._sql = Statements(database, own_clock=self._clock is not None)
        self._writer = SqliteWriter(database) if database.is_sqlite else PostgresWriter(database)
        self._clock_reading = (-math.inf, 0.0)  # our monotonic time, and the server's just before
        # Each goal's records as we last left them. A stamp tells whether anyone has written since.
        self._remembered: dict[str, tuple[str, list[Record]]] = {}

    def blank(self, goal_id: str) -> Graph:
        """An empty graph, to be filled and given to `create`."""
        return Graph(goal_id, [], self._clock() if self._clock else self._server_time())

    def create(self, graph: Graph) -> bool:
        """Tells whether the goal was new. If not, nothing is written."""
        change = _change(graph, revision=1)
        if created := self._writer.create(change):
            self._remember(graph, change.stamp)
        return created

    @contextmanager
    def locked(self, goal_id: str) -> Iterator[Graph]:
        with self.database.transaction() as cursor:
            head = self._existing(cursor, self._sql.lock, goal_id)
            graph = _graph(head, self._load(cursor, [head])[goal_id])
            yield graph
            self._save(cursor, [(head, graph, _outcome(head, graph))])

    @contextmanager
    def batch(
        self, queue: str, most: int, also: Collection[str], only: str | None = None
    ) -> Iterator[Batch]:
        """The `most` goals that have waited longest for a worker, and the goals in `also`.

        Those that others hold are passed over. With `only`, that one goal is waited for.
        """
        if only is None:
            statement = self._sql.lock_listed_and_due
        else:
            statement = self._sql.lock if only in also else self._sql.lock_if_due
        batch, outcomes = Batch(), []
        with self.database.transaction() as cursor:
            values = {"id": only, "queue": queue, "most": most, "ids": json.dumps(list(also))}
            heads = {head.id: head for head in self._heads(cursor, statement, **values)}
            for name, stored in self._load(cursor, heads.values()).items():
                with batch.guarding(name):
                    batch.graphs[name] = _graph(heads[name], stored)
            yield batch
            for name, graph in list(batch.graphs.items()):
                with batch.guarding(name):
                    outcomes.append((heads[name], graph, _outcome(heads[name], graph)))
            self._save(cursor, outcomes)
            # Left at the head of the queue, damaged goals would hold up all the others.
            for name in batch.damaged:
                later = heads[name].now + _SET_ASIDE_SECONDS
                cursor.execute(self._sql.set_due, {"id": name, "due": later})

    def read(self, goal_id: str) -> Graph:
        with self.database.cursor() as cursor:
            head = self._existing(cursor, self._sql.find, goal_id)
            return _graph(head, self._load(cursor, [head])[goal_id])

    def events(self, goal_id: str) -> list[Event]:
        with self.database.cursor() as cursor:
            self._existing(cursor, self._sql.find, goal_id)
            batches = cursor.execute(self._sql.log, {"id": goal_id}).fetchall()
        return [Event(*event) for (batch,) in batches for event in json.loads(batch)]

    def newest(self, most: int) -> list[Listing]:
        with self.database.cursor() as cursor:
            return [Listing(*row) for row in cursor.execute(self._sql.newest, {"most": most})]

    def expects_work(self, queue: str) -> bool:
        """Whether any goal can still move without a person."""
        with self.database.cursor() as cursor:
            rows = cursor.execute(self._sql.with_a_due_time, {"queue": queue}).fetchall()
        try:
            return any(can_move(self.read(name)) for (name,) in rows)
        except StoreError:
            raise
        except InputError:  # a damaged goal, which is tried again
            return True

    def unfinished_of(self, worker_mark: str) -> list[str]:
        """The goals in which that worker may hold something."""
        with self.database.cursor() as cursor:
            rows = cursor.execute(self._sql.mentioning, {"pattern": f"%{worker_mark}%"}).fetchall()
        return [name for (name,) in rows]

    def _server_time(self) -> float:
        """It lags by up to a round trip, which is harmless to a goal that has no lease yet."""
        if time.monotonic() > self._clock_reading[0] + _CLOCK_READING_SECONDS:
            with self.database.cursor() as cursor:
                (now,) = cursor.execute(self._sql.server_time).fetchone()
            self._clock_reading = time.monotonic(), now
        read_at, then = self._clock_reading
        return then + (time.monotonic() - read_at)

    def _heads(self, cursor: Cursor, statement: str, **values: object) -> list[_Head]:
        values["now"] = self._clock() if self._clock else None
        return [_Head(*row) for row in cursor.execute(statement, values).fetchall()]

    def _existing(self, cursor: Cursor, statement: str, goal_id: str) -> _Head:
        heads = [] if name_problem(goal_id) else self._heads(cursor, statement, id=goal_id)
        if not heads:
            others = [row[0] for row in cursor.execute(self._sql.newest, {"most": 20})]
            advice = suggest(goal_id, others)
            raise InputError(f"{self.database.name} has no goal `{clip(goal_id)}`; {advice}")
        return heads[0]

    def _load(self, cursor: Cursor, heads: Collection[_Head]) -> dict[str, _Stored]:
        """A statement of its own: one that locks rows can see the other tables as they were."""
        found, unknown = {}, []
        for head in heads:
            stamp, records = self._remembered.get(head.id, (None, []))
            found[head.id] = _Stored(records if stamp == head.stamp else [], [])
            if stamp != head.stamp:
                unknown.append(head.id)
        if unknown:
            rows = cursor.execute(self._sql.records, {"ids": json.dumps(unknown)}).fetchall()
            for goal_id, kind, data in rows:
                found[goal_id].rows.append((kind, data))
        return found

    def _save(self, cursor: Cursor, outcomes: Sequence[tuple[_Head, Graph, _Outcome]]) -> None:
        changes = []
        for head, graph, outcome in outcomes:
            if isinstance(outcome, Change):
                changes.append(outcome)
                self._remember(graph, outcome.stamp)
            elif outcome != head.due_at:
                cursor.execute(self._sql.set_due, {"id": head.id, "due": outcome})
        if changes:
            self._writer.save(cursor, changes)

    def _remember(self, graph: Graph, stamp: str) -> None:
        if len(self._remembered) >= _REMEMBERED_GOALS:
            self._remembered.clear()
        if graph.ended:
            self._remembered.pop(graph.id, None)
        else:
            self._remembered[graph.id] = stamp, graph.records()


def _graph(head: _Head, stored: _Stored) -> Graph:
    try:
        read = [KINDS[kind](**json.loads(data)) for kind, data in stored.rows]
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(head.id, error) from error
    return Graph(head.id, stored.remembered or read, head.now)


def can_move(graph: Graph) -> bool:
    """Without a person, and without the return of a receiver of notices that is away."""
    return moves.next_due(graph) is not None or notices.are_worth_staying_for(graph)


def _next_due(graph: Graph) -> float | None:
    moments = (moves.next_due(graph), notices.next_due(graph))
    return min((each for each in moments if each is not None), default=None)


def _outcome(head: _Head, graph: Graph) -> _Outcome:
    if graph.changed or graph.events:
        return _change(graph, head.revision + 1)
    return _next_due(graph)


def _change(graph: Graph, revision: int) -> Change:
    return Change(
        id=graph.id,
        status=graph.goal.status,
        queue=graph.spec.queue,
        created_at=graph.goal.created_at,
        due_at=_next_due(graph),
        revision=revision,
        # Random, so that what we remember of a transaction that failed never matches.
        stamp=secrets.token_hex(8),
        events=as_json(graph.events),
        records=[
            (graph.id, kind, name, graph.positions.get((kind, name), 0), as_json(vars(record)))
            for (kind, name), record in graph.changed.items()
        ],
    )


def _damaged(goal_id: str, error: Exception) -> InputError:
    return InputError(f"the records of the goal `{goal_id}` are damaged: {clip(repr(error))}")
