"""The SQL that the store runs."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pydantic_core import PydanticSerializationError, to_json

from shakeout.goals.storage.database import Cursor, Database


class Change(NamedTuple):
    """What one transaction writes for one goal. It begins with the goal's row."""

    id: str
    status: str
    queue: str
    created_at: float
    due_at: float | None
    revision: int
    stamp: str
    events: str
    records: list[tuple[str, str, str, int, str]]  # rows: goal, kind, id, position, data


_ROW = Change._fields[:7]
# Rows are changed by upserts, which find them by their key however many are written at once.
_OVER_RECORD = "on conflict (goal, kind, id) do update set data = excluded.data"
_OVER_GOAL = "on conflict (id) do update set " + ", ".join(
    f"{name} = excluded.{name}" for name in ("status", "queue", "due_at", "revision", "stamp")
)
_SERVER_TIME = "date_part('epoch', statement_timestamp())"


class Statements:
    def __init__(self, database: Database, *, own_clock: bool) -> None:
        sql = database.statement
        # On PostgreSQL the server's clock times all leases, so hosts need not agree on the time.
        now = ":now" if own_clock else _SERVER_TIME
        select = f"select id, revision, stamp, due_at, {now} from shakeout_goals where"
        if database.is_sqlite:
            lock = skip = ""  # it has no locks on rows: a transaction holds the whole file
            listed = "in (select value from json_each(:ids))"
        else:
            lock, skip = " for update", " for update skip locked"
            listed = "= any(array(select json_array_elements_text(cast(:ids as json))))"
        self.find = sql(f"{select} id = :id")
        self.lock = sql(f"{select} id = :id{lock}")
        self.lock_if_due = sql(f"{select} id = :id and due_at <= {now}{lock}")
        # Whoever locks several goals waits for none, so there can be no deadlock.
        self.lock_listed_and_due = sql(
            f"with listed as ({select} id {listed}{skip}),"
            f" due as ({select} queue = :queue and due_at <= {now}"
            f" order by due_at limit :most{skip})"
            " select * from due union all select * from listed"
        )
        self.server_time = f"select {_SERVER_TIME}"
        self.set_due = sql("update shakeout_goals set due_at = :due where id = :id")
        self.records = sql(
            f"select goal, kind, data from shakeout_goal_records where goal {listed}"
            " order by position"
        )
        self.log = sql("select events from shakeout_goal_log where goal = :id order by revision")
        self.newest = sql(
            "select id, status, queue, created_at from shakeout_goals"
            " order by created_at desc limit :most"
        )
        self.with_a_due_time = sql(
            "select id from shakeout_goals where queue = :queue and due_at is not null"
            " order by due_at"
        )
        self.mentioning = sql(
            "select id from shakeout_goals where (due_at is not null"
            " or status not in ('achieved', 'failed', 'canceled')) and exists ("
            "select 1 from shakeout_goal_records where goal = shakeout_goals.id"
            " and kind in ('operation', 'notice') and data like :pattern)"
        )


class SqliteWriter:
    _GOAL = "insert into shakeout_goals values (?, ?, ?, ?, ?, ?, ?)"
    _RECORDS = (
        "insert into shakeout_goal_records select "
        + ", ".join(f"json_extract(value, '$[{index}]')" for index in range(5))
        + f" from json_each(?) where true {_OVER_RECORD}"
    )

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, change: Change) -> bool:
        """Tells whether the goal was new. If not, nothing is written."""
        with self._database.transaction() as cursor:
            if not cursor.execute(f"{self._GOAL} on conflict do nothing", change[:7]).rowcount:
                return False
            self._add_contents(cursor, [change])
            return True

    def save(self, cursor: Cursor, changes: Sequence[Change]) -> None:
        cursor.executemany(f"{self._GOAL} {_OVER_GOAL}", [each[:7] for each in changes])
        self._add_contents(cursor, changes)

    def _add_contents(self, cursor: Cursor, changes: Sequence[Change]) -> None:
        cursor.execute(self._RECORDS, [_records(changes)])
        entries = [(each.id, each.revision, each.events) for each in changes if each.events != "[]"]
        cursor.executemany("insert into shakeout_goal_log values (?, ?, ?)", entries)


class PostgresWriter:
    """Each write is one statement, because a round trip to the server costs more than it does."""

    _RECORDS = (
        "insert into shakeout_goal_records"
        " select value->>0, value->>1, value->>2, cast(value->>3 as integer), value->>4"
        " from jsonb_array_elements(cast(%s as jsonb))"
    )
    _CREATE = (
        "with goal as (insert into shakeout_goals values (%s, %s, %s, %s, %s, %s, %s)"
        " on conflict do nothing returning id, revision),"
        f" records as ({_RECORDS} where exists (select from goal))"
        " insert into shakeout_goal_log select id, revision, %s from goal"
    )
    _SAVE = (
        "with goals as (select * from jsonb_to_recordset(cast(%s as jsonb)) as goal(id text,"
        " status text, queue text, created_at float8, due_at float8, revision integer,"
        " stamp text, events text)),"
        f" records as ({_RECORDS} {_OVER_RECORD}),"
        " log as (insert into shakeout_goal_log"
        " select id, revision, events from goals where events <> '[]')"
        f" insert into shakeout_goals select {', '.join(_ROW)} from goals {_OVER_GOAL}"
    )

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self, change: Change) -> bool:
        """Tells whether the goal was new. If not, nothing is written."""
        with self._database.cursor() as cursor:
            values = (*change[:7], _records([change]), change.events)
            return bool(cursor.execute(self._CREATE, values).rowcount)

    def save(self, cursor: Cursor, changes: Sequence[Change]) -> None:
        goals = as_json([each._replace(records=[])._asdict() for each in changes])
        cursor.execute(self._SAVE, (goals, _records(changes)))


def _records(changes: Sequence[Change]) -> str:
    return as_json([row for each in changes for row in each.records])


def as_json(value: object) -> str:
    """In ASCII, which any database can hold. pydantic is faster, but cannot escape all text."""
    with suppress(PydanticSerializationError, UnicodeError):
        return to_json(value).decode("ascii")
    return json.dumps(value)
