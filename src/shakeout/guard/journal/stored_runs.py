"""The events of a stored run, which any process that knows its id may read and add to."""

from shakeout.guard.journal.database import Database, Location


class StoredRun:
    def __init__(self, location: Location, id: str) -> None:
        self._database, self._id = Database(location), id

    def events_from(self, number: int) -> list[str]:
        sql = "select event from shakeout_run_events where run = ? and number >= ? order by number"
        with self._database.session() as session:
            return [text for (text,) in session.execute(sql, self._id, number).fetchall()]

    def add(self, number: int, event: str) -> bool:
        sql = "insert into shakeout_run_events values (?, ?, ?) on conflict do nothing"
        with self._database.session() as session:
            return bool(session.execute(sql, self._id, number, event).rowcount)
