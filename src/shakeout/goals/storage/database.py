"""Connecting, migrating, and turning the database's failures into one clear error."""

import select
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from shakeout.base.errors import InputError, missing_extra
from shakeout.base.secrets import Redactor
from shakeout.base.sqlite import use_write_ahead_log
from shakeout.base.wording import clip
from shakeout.goals.errors import StoreError

Cursor = Any  # sqlite3's or psycopg's

HEAD = "0002"
LOCK_WAIT_SECONDS = 15.0
FROZEN_SECONDS = 30  # for which a worker may hold a goal's lock without a word

_VERSION_TABLE = "shakeout_goals_version"
_MIGRATION_LOCK = 0x5348414B
# Alembic keeps the migration in progress in a module global.
_migrating = threading.Lock()


def parse_url(address: str, folder: Path) -> sa.URL:
    """`address` is a PostgreSQL or SQLite URL, or a SQLite file's path from `folder`."""
    if "://" not in address:
        url = sa.URL.create("sqlite", database=address)
    else:
        try:
            url = sa.make_url(address)
        except (sa.exc.ArgumentError, ValueError):
            raise InputError(f"`{Redactor()(address)}` is not a database URL") from None
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite":
        raise InputError(f"`{backend}` databases are not supported; use SQLite or PostgreSQL")
    if url.database in (None, "", ":memory:"):
        raise InputError("a SQLite database needs a file, as in sqlite:///goals.db")
    return sa.URL.create("sqlite", database=str(folder / Path(url.database or "").expanduser()))


def make_engine(url: sa.URL, **options: Any) -> sa.Engine:
    try:
        return sa.create_engine(url, **options)
    except ImportError:
        raise missing_extra("PostgreSQL", "postgres") from None


def cause_of(error: Exception) -> str:
    """The driver's own words, without the statement and its parameters."""
    return Redactor()(clip(str(getattr(error, "orig", None) or error), 300))


class Database:
    def __init__(self, address: str, *, create: bool = True) -> None:
        self.url = parse_url(address, Path.cwd())
        self.is_sqlite = self.url.drivername == "sqlite"
        shown = self.url.set(drivername="postgresql", query={}).render_as_string()
        self.name = address if self.is_sqlite else shown
        self._engine = self._open_sqlite(create) if self.is_sqlite else self._open_postgres()
        # SQLite makes a second writer sleep and poll. Our own threads can queue more cheaply.
        self._writing = threading.RLock() if self.is_sqlite else nullcontext()
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    def _open_sqlite(self, create: bool) -> sa.Engine:
        path = Path(self.url.database or "")
        if not create and not path.exists():
            raise InputError("there is no such database; `shakeout goal run` makes one", path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot make this folder: {error.strerror}", path.parent) from None
        engine = make_engine(
            self.url,
            paramstyle="named",
            connect_args={"timeout": LOCK_WAIT_SECONDS, "isolation_level": None},
        )
        sa.event.listen(engine, "connect", lambda connection, _: _prepare_sqlite(connection))
        return engine

    def _open_postgres(self) -> sa.Engine:
        settings = (
            f"set lock_timeout = {LOCK_WAIT_SECONDS * 1000:.0f};"
            f" set idle_in_transaction_session_timeout = {FROZEN_SECONDS * 1000};"
            " set default_transaction_isolation = 'read committed';"
            # Each statement has one good plan, by an index. Left to its statistics, the server
            # plans some afresh every time, and scans a table that was empty when it last looked.
            " set plan_cache_mode = force_generic_plan; set jit = off;"
            " set enable_seqscan = off; set enable_bitmapscan = off"
        )
        patience = {"connect_timeout": 10, "keepalives_idle": 15, "tcp_user_timeout": 30_000}
        engine = make_engine(
            self.url,
            connect_args={
                key: value for key, value in patience.items() if key not in self.url.query
            },
            isolation_level="AUTOCOMMIT",
        )
        sa.event.listen(engine, "connect", lambda connection, _: connection.execute(settings))
        sa.event.listen(engine, "checkout", _replace_if_closed)
        return engine

    def statement(self, sql: str) -> str:
        """`sql` with its `:name` parameters spelt as the driver wants them."""
        return str(sa.text(sql).compile(dialect=self._engine.dialect))

    @contextmanager
    def transaction(self) -> Iterator[Cursor]:
        with self._writing, self.cursor() as cursor:
            cursor.execute("begin immediate" if self.is_sqlite else "begin")
            yield cursor
            cursor.connection.commit()

    @contextmanager
    def cursor(self) -> Iterator[Cursor]:
        """Each statement is a transaction of its own, so what must be consistent is one statement.

        This is the driver's own cursor: SQLAlchemy's costs more than the rest of a tick.
        """
        with self._explained():
            connection = self._engine.raw_connection()
            try:
                yield connection.cursor()
            except BaseException as error:
                # After a lost connection the pool's others are lost too, and after Ctrl-C nobody
                # knows what state this one is in.
                if not isinstance(error, Exception) or getattr(connection, "broken", False):
                    connection.invalidate()
                    self._engine.dispose()
                raise
            finally:
                connection.close()  # the pool rolls back what was not committed

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._engine.dialect.loaded_dbapi.Error, sa.exc.SQLAlchemyError) as error:
            cause = cause_of(error)
            if "locked" in cause or "lock timeout" in cause:
                cause = f"another program has kept it locked for {LOCK_WAIT_SECONDS:g} s"
            elif "disk I/O" in cause:
                cause += "; the disk may be full"
            raise StoreError(f"cannot use the database {self.name}: {cause}") from error

    def _migrate(self) -> None:
        with self._explained(), self._engine.connect() as connection:
            if self._version(connection) == HEAD:
                return
        # Importing Alembic takes longer than most commands do, so it waits until it is needed.
        from alembic import command
        from alembic.config import Config

        config = Config()
        scripts = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", scripts.replace("%", "%%"))
        with _migrating, self._explained(), self._engine.begin() as connection:
            alone = f"begin; select pg_advisory_xact_lock({_MIGRATION_LOCK})"
            connection.exec_driver_sql("begin immediate" if self.is_sqlite else alone)
            config.attributes.update(connection=connection, version_table=_VERSION_TABLE)
            command.upgrade(config, HEAD)

    def _version(self, connection: sa.Connection) -> str | None:
        if not sa.inspect(connection).has_table(_VERSION_TABLE):
            return None
        found = connection.exec_driver_sql(f"select version_num from {_VERSION_TABLE}").scalar()
        if found is not None and found > HEAD:
            raise InputError(
                f"the database {self.name} is at version {found}, and this Shakeout reads up to"
                f" {HEAD}; upgrade it"
            )
        return None if found is None else str(found)


def _replace_if_closed(connection: Any, *_: object) -> None:
    """On an idle connection a server says only goodbye. Looking costs no round trip."""
    news = select.poll()
    news.register(connection.fileno(), select.POLLIN)
    if news.poll(0):
        raise sa.exc.InvalidatePoolError("the server closed this connection")


def _prepare_sqlite(connection: sqlite3.Connection) -> None:
    use_write_ahead_log(connection, LOCK_WAIT_SECONDS)
    connection.execute("pragma synchronous = full")
