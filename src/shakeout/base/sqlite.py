"""Making a SQLite file fit for several processes at once."""

import sqlite3

import tenacity


def use_write_ahead_log(connection: sqlite3.Connection, seconds: float) -> None:
    """Changing the journal mode does not wait for a rival's lock, as other statements do."""
    patiently = tenacity.Retrying(
        retry=tenacity.retry_if_exception_message(match=".*locked"),
        stop=tenacity.stop_after_delay(seconds),
        wait=tenacity.wait_random(0, 0.05),
        reraise=True,
    )
    patiently(connection.execute, "pragma journal_mode = wal")
