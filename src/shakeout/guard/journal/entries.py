"""The record of once-only effects: the intent before a tool runs, and its result afterwards."""

import json
import os
import time
from dataclasses import dataclass
from typing import Any, Literal

from shakeout.guard.core.outcomes import plain, redact, without_secrets
from shakeout.guard.journal.database import Database, Location, Session

JOURNAL_VARIABLE = "SHAKEOUT_JOURNAL"
DEFAULT_JOURNAL = "shakeout-journal.db"

# `started` means running while its lock is held, and crashed once it is not.
State = Literal["started", "done", "in-doubt"]
_CUT_SHORT = "it was cancelled, or its process ended"
_COLUMNS = "key, tool, arguments, state, detail, changed_at"


@dataclass(frozen=True)
class Effect:
    key: str
    tool: str
    arguments: Any  # with credentials hidden
    state: State
    detail: Any  # the result once done, or else why it is in doubt
    changed_at: float  # seconds since the epoch; of the first try, while only a key protects it


class Journal:
    """`location` is a SQLite file's path or a `postgresql://` URL.

    The default is the SHAKEOUT_JOURNAL variable, or else shakeout-journal.db in this folder.
    """

    def __init__(self, location: Location | None = None) -> None:
        default = os.environ.get(JOURNAL_VARIABLE) or DEFAULT_JOURNAL
        self._database = Database(default if location is None else location)

    def in_doubt(self) -> list[Effect]:
        """The effects that may or may not have happened, oldest first, but for running ones."""
        with self._database.session() as session:
            keys = session.execute(
                "select key from shakeout_effects where state <> 'done' order by changed_at"
            ).fetchall()
        found = []
        for (key,) in keys:
            with self._database.session() as session:
                effect = read(session, key) if session.try_lock(key) else None
            if effect is not None and effect.state != "done":
                found.append(effect)
        return found

    def resolve(self, key: str, *, happened: bool, result: object = None) -> None:
        """Say what became of an effect in doubt. A repeat then returns `result`, or runs again."""
        with self._database.session() as session:
            effect = read(session, key)
            if effect is not None and not session.try_lock(key):
                raise ValueError(f"{effect.tool} is running under the key {key}")
            if (effect := read(session, key)) is None or effect.state == "done":
                raise ValueError(f"no effect is in doubt under the key {key}")
            if happened:
                complete(session, key, result)
            else:
                withdraw(session, key)

    def prune(self, *, older_than: float) -> int:
        """Forget effects completed over `older_than` seconds ago, which may then happen again."""
        with self._database.session() as session:
            sql = "delete from shakeout_effects where state = 'done' and changed_at < ?"
            return int(session.execute(sql, time.time() - older_than).rowcount)


def read(session: Session, key: str) -> Effect | None:
    row = session.execute(f"select {_COLUMNS} from shakeout_effects where key = ?", key).fetchone()
    return row and Effect(row[0], row[1], json.loads(row[2]), row[3], json.loads(row[4]), row[5])


def intend(session: Session, key: str, tool: str, arguments: object) -> None:
    """The primary key refuses a second intent, even if a lock was somehow lost."""
    shown, why = json.dumps(without_secrets(arguments)), json.dumps(_CUT_SHORT)
    sql = f"insert into shakeout_effects ({_COLUMNS}) values (?, ?, ?, 'started', ?, ?)"
    session.execute(sql, key, tool, shown, why, time.time())


def restart(session: Session, key: str, keep_time: bool = False) -> bool:
    """False if the effect has been settled since it was read."""
    return _update(session, key, "started", _CUT_SHORT, keep_time)


def complete(session: Session, key: str, result: object) -> None:
    _update(session, key, "done", plain(result))


def doubt(session: Session, key: str, why: str, keep_time: bool = False) -> None:
    _update(session, key, "in-doubt", redact(why), keep_time)


def withdraw(session: Session, key: str) -> None:
    session.execute("delete from shakeout_effects where key = ? and state <> 'done'", key)


def _update(
    session: Session, key: str, state: State, detail: object, keep_time: bool = False
) -> bool:
    """A result is final, since a caller that has lost its lock still writes one."""
    sql = (
        "update shakeout_effects set state = ?, detail = ?, changed_at = coalesce(?, changed_at)"
        " where key = ? and state <> 'done'"
    )
    now = None if keep_time else time.time()
    return bool(session.execute(sql, state, json.dumps(detail), now, key).rowcount)
