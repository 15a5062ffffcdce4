"""The SQLite file or PostgreSQL database that holds the journal and stored runs.

A lock is one that the operating system or the server drops when its holder dies. So a crash is
known at once, and a slow tool is never taken for a dead one, as it could be with a lease.
"""

import fcntl
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from shakeout.base.errors import InputError, missing_extra
from shakeout.base.secrets import Redactor

VERSION = 1
_BUSY_SECONDS = 60
_FIRST_WITH_IDLE_TIMEOUT = 140_000
_TABLES = (
    "create table if not exists shakeout_guard (version integer primary key)",
    "create table if not exists shakeout_effects (key text primary key, tool text not null,"
    " arguments text not null, state text not null, detail text not null,"
    " changed_at double precision not null)",
    "create table if not exists shakeout_run_events (run text not null, number integer not null,"
    " event text not null, primary key (run, number))",
)

Location = str | os.PathLike[str]


class Session(ABC):
    """One connection, in which each statement commits by itself."""

    connection: Any

    def execute(self, sql: str, *values: object) -> Any:
        return self.connection.execute(sql, values)

    @abstractmethod
    def try_lock(self, key: str) -> bool:
        """Take the lock for `key` until this session closes."""

    @abstractmethod
    def prepare(self) -> None: ...

    def close(self) -> None:
        self.connection.close()

    def _create_tables(self, where: str, has_versions: bool = False) -> None:
        if not has_versions:
            self.execute(_TABLES[0])
        found = self.execute("select max(version) from shakeout_guard").fetchone()[0]
        if found is None:
            for statement in _TABLES[1:]:
                self.execute(statement)
            self.execute("insert into shakeout_guard values (?)", VERSION)
        elif found > VERSION:
            raise InputError(
                f"{where}: this journal has format {found}, from a newer Shakeout; "
                f"this one reads format {VERSION}"
            )


class Database:
    """`location` is a path, or a `postgresql://` URL. Nothing is opened until it is used."""

    def __init__(self, location: Location) -> None:
        text = os.fspath(location)
        self._url = text if text.startswith(("postgresql://", "postgres://")) else None
        if self._url is None and ("://" in text or text in ("", ":memory:")):
            shown = Redactor()(text)
            raise InputError(f"`{shown}` is neither a file's path nor a postgresql:// URL")
        self._path = Path(text).expanduser().absolute()  # the process may change its folder later
        self._is_prepared = False

    @contextmanager
    def session(self) -> Iterator[Session]:
        with closing(_Postgres(self._url) if self._url else _Sqlite(self._path)) as session:
            if not self._is_prepared:
                session.prepare()
                self._is_prepared = True
            yield session


class _Sqlite(Session):
    def __init__(self, path: Path) -> None:
        import sqlite3

        self._path = path = path.resolve()
        self._lock: tuple[int, Path] | None = None
        try:
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
            # An async tool's steps run one after another, but on any thread.
            self.connection = sqlite3.connect(
                path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot open this journal: {error}", path) from None

    def prepare(self) -> None:
        import sqlite3

        from shakeout.base.sqlite import use_write_ahead_log

        try:
            if self._path.stat().st_size == 0:
                self._path.chmod(0o600)  # it will hold tools' results
            use_write_ahead_log(self.connection, _BUSY_SECONDS)
            with self.connection:
                self.execute("begin immediate")
                self._create_tables(str(self._path))
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"cannot use this as a journal: {error}", self._path) from None

    def try_lock(self, key: str) -> bool:
        # An intent must outlive a power cut, whatever default this SQLite was built with.
        self.execute("pragma synchronous = full")
        path = self._path.with_name(f"{self._path.name}-{key}.lock")
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder removes the file, perhaps just after it was opened here.
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                self._lock = (descriptor, path)
        except (BlockingIOError, FileNotFoundError):
            pass
        finally:
            if self._lock is None:
                os.close(descriptor)
        return self._lock is not None

    def close(self) -> None:
        if self._lock is not None:
            descriptor, path = self._lock
            with suppress(OSError):
                path.unlink()
            os.close(descriptor)
        super().close()


class _Postgres(Session):
    _is_locked = False

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError:
            raise missing_extra("a journal in PostgreSQL", "postgres") from None
        self._shown = Redactor()(url)
        patience = {} if "connect_timeout" in url else {"connect_timeout": _BUSY_SECONDS}
        try:
            self.connection = psycopg.connect(url, autocommit=True, **patience)  # type: ignore[arg-type]
        except psycopg.Error as error:
            cause = Redactor()(str(error).strip().splitlines()[0])
            raise InputError(f"cannot reach the journal at {self._shown}: {cause}") from None

    def execute(self, sql: str, *values: object) -> Any:
        return super().execute(sql.replace("?", "%s"), *values)

    def prepare(self) -> None:
        import psycopg

        try:
            with self.connection.transaction():
                # `create table if not exists` fails when two sessions run it at once.
                self.execute("select pg_advisory_xact_lock(hashtext('shakeout_guard'))")
                # It also needs the right to create, even if the table is there.
                (found,) = self.execute("select to_regclass('shakeout_guard')").fetchone()
                self._create_tables(self._shown, has_versions=found is not None)
        except psycopg.errors.InsufficientPrivilege as error:
            raise InputError(
                f"cannot use the journal at {self._shown}: {str(error).splitlines()[0]}; open it "
                "once as a role that may create tables, and grant this one the use of them"
            ) from None

    def try_lock(self, key: str) -> bool:
        number = int(key[:15], 16)
        sql = "select pg_try_advisory_lock(?::bigint)"
        if self.connection.info.server_version >= _FIRST_WITH_IDLE_TIMEOUT:
            # This session is idle while the tool runs, and its lock must last that long.
            sql += ", set_config('idle_session_timeout', '0', false)"
        row = self.execute(sql, number).fetchone()
        self._is_locked = bool(row[0])
        return self._is_locked

    def close(self) -> None:
        # The server would drop the lock too, but only some time after `close` has returned.
        if self._is_locked:
            with suppress(Exception):
                self.execute("select pg_advisory_unlock_all()")
        super().close()
