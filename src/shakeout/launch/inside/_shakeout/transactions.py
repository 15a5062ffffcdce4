"""Puts faults around write transactions, for sqlite3, psycopg, psycopg2 and asyncpg.

A transaction is announced at its first write, where `locked` strikes, and ends when the connection
leaves it, where `lost-commit` does.
"""

import contextlib
import functools
import os
import re
from collections.abc import Callable
from typing import Any

from .actions import COROUTINE, Actions
from .blocking import saw_wait
from .channel import Message
from .hooks import after_import

_WRITES = re.compile(
    r"(?:^|[;()]|\*/)\s*(?:insert|update|delete|replace|merge|truncate|call)\s",
    re.IGNORECASE | re.MULTILINE,
)
_UNDOES = re.compile(r"\s*(?:rollback|abort)\b", re.IGNORECASE)


class Driver:
    def __init__(
        self,
        actions: Actions,
        database_of: Callable[[Any], str | None],
        is_open: Callable[[Any], object],
        errors: tuple[type[Exception], type[Exception]],
        *,
        has_timeout: bool = False,
    ) -> None:
        """`errors` are what the driver raises for a lock, and for a connection that broke."""
        self._actions = actions
        self._database_of = database_of
        self._is_open = is_open
        self._errors = errors
        self._has_timeout = has_timeout  # of its own, as SQLite has for a lock
        self._orders: dict[int, Message] = {}  # by connection

    def guard(
        self,
        owner: Any,
        name: str,
        connection_of: Callable[[Any], Any] = lambda c: c,
        sql_of: Callable[[Any], str] | None = None,
    ) -> None:
        """Wrap a method that runs SQL or ends a transaction. `sql_of` is for one given no SQL."""
        real = getattr(owner, name)

        def statement(this: Any, args: tuple[Any, ...], options: dict[str, Any]) -> str:
            if sql_of is not None:
                return sql_of(this)
            if name in ("__exit__", "__aexit__"):
                return "commit" if args[0] is None else "rollback"
            text = next(iter((*args, *options.values())), name)
            with contextlib.suppress(Exception):
                text = text if isinstance(text, str) else text.as_string(this)  # composed SQL
            return text.decode(errors="replace") if isinstance(text, bytes) else str(text)

        def run(this: Any, *args: Any, **options: Any) -> Any:
            if not self._has_timeout:
                saw_wait()
            connection, sql = connection_of(this), statement(this, args, options)
            if not (order := self._before(connection, sql)):
                with self._closing_on_error(connection):
                    result = real(this, *args, **options)
                if not (order := self._after(connection, sql)):
                    return result
            if order["then"] == "wait":
                self._actions.wait_for_ever(order)
            raise self._errors[order["acts"]](order["message"])

        async def run_async(this: Any, *args: Any, **options: Any) -> Any:
            connection, sql = connection_of(this), statement(this, args, options)
            if not (order := self._before(connection, sql)):
                with self._closing_on_error(connection):
                    result = await real(this, *args, **options)
                if not (order := self._after(connection, sql)):
                    return result
            if order["then"] == "wait":
                await self._actions.await_for_ever(order)
            raise self._errors[order["acts"]](order["message"])

        is_async = getattr(getattr(real, "__code__", None), "co_flags", 0) & COROUTINE
        setattr(owner, name, functools.wraps(real)(run_async if is_async else run))

    def _before(self, connection: Any, sql: str) -> Message | None:
        """The order, if it stops the statement."""
        if id(connection) in self._orders and not self._in_transaction(connection):
            self._finish(connection, ok=False)  # closed, or ended in a way that we did not see
        if id(connection) in self._orders or not _WRITES.search(sql):
            return None
        if database := self._database_of(connection):
            order = self._actions.begin("database", database, None, self._actions.frames.here())
            self._orders[id(connection)] = order
            if not order["acts"]:
                return self._finish(connection, ok=False)
        return None

    def _after(self, connection: Any, sql: str) -> Message | None:
        """The order, if it spoils a commit."""
        if id(connection) not in self._orders or self._in_transaction(connection):
            return None
        committed = not _UNDOES.match(sql)
        order = self._finish(connection, ok=committed)
        return order if committed and order["then"] != "return" else None

    @contextlib.contextmanager
    def _closing_on_error(self, connection: Any) -> Any:
        try:
            yield
        except BaseException:
            if id(connection) in self._orders and not self._in_transaction(connection):
                self._finish(connection, ok=False)
            raise

    def _in_transaction(self, connection: Any) -> bool:
        with contextlib.suppress(Exception):
            return bool(self._is_open(connection))
        return False

    def _finish(self, connection: Any, *, ok: bool) -> Message:
        order = self._orders.pop(id(connection))
        self._actions.end(order, ok=ok)
        return order


def install(actions: Actions, databases: dict[str, str]) -> None:
    """`databases` maps the path or name of each trial's copy to its variable.

    Other databases get no faults, but a tool that uses one is still seen to wait.
    """
    for module, patch in (
        ("sqlite3", _patch_sqlite),
        ("psycopg", _patch_psycopg),
        ("psycopg2", _patch_psycopg2),
        ("asyncpg", _patch_asyncpg),
    ):
        after_import(module, functools.partial(patch, actions, databases))


def _subclasses(driver: Driver, methods: str, connection_of: Any = lambda c: c) -> Any:
    """C types cannot be patched, so their drivers are handed guarded subclasses."""

    @functools.cache
    def guarded(base: type) -> Any:
        subclass = type(base.__name__, (base,), {"__module__": base.__module__})
        for name in methods.split():
            driver.guard(subclass, name, connection_of)
        return subclass

    return guarded


def _patch_sqlite(actions: Actions, databases: dict[str, str], sqlite3: Any) -> None:
    errors = (sqlite3.OperationalError, sqlite3.OperationalError)
    driver = Driver(
        actions, lambda c: c.shakeout_name, lambda c: c.in_transaction, errors, has_timeout=True
    )
    statements = "execute executemany executescript"
    connections = _subclasses(driver, "commit rollback __exit__")
    cursors = _subclasses(driver, statements, lambda cursor: cursor.connection)
    real_connect = sqlite3.connect

    def connect(database: Any, *args: Any, **options: Any) -> Any:
        path = os.fsdecode(database).removeprefix("file:").partition("?")[0]
        name = databases.get(os.path.realpath(path))
        if len(args) > 4:
            return real_connect(database, *args, **options)
        base = options.pop("factory", sqlite3.Connection)

        class Connection(connections(base)):  # type: ignore[misc]
            shakeout_name = name

            def cursor(self, factory: type = sqlite3.Cursor) -> Any:
                return super().cursor(cursors(factory))

            # The C versions pass over the methods of the cursor that they make.
            def execute(self, *args: Any) -> Any:
                return self.cursor().execute(*args)

            def executemany(self, *args: Any) -> Any:
                return self.cursor().executemany(*args)

            def executescript(self, *args: Any) -> Any:
                return self.cursor().executescript(*args)

        return real_connect(database, *args, factory=Connection, **options)

    sqlite3.connect = sqlite3.dbapi2.connect = connect


def _libpq_driver(actions: Actions, databases: dict[str, str], module: Any) -> Driver:
    errors = (module.errors.LockNotAvailable, module.OperationalError)
    return Driver(
        actions,
        lambda c: databases.get(c.info.dbname),
        lambda c: c.info.transaction_status in (1, 2, 3),
        errors,
    )


def _patch_psycopg(actions: Actions, databases: dict[str, str], psycopg: Any) -> None:
    driver = _libpq_driver(actions, databases, psycopg)
    for name in ("execute", "executemany"):
        driver.guard(psycopg.Cursor, name, lambda cursor: cursor.connection)
        driver.guard(psycopg.AsyncCursor, name, lambda cursor: cursor.connection)
    for name in ("commit", "rollback"):
        driver.guard(psycopg.Connection, name)
        driver.guard(psycopg.AsyncConnection, name)
    driver.guard(psycopg.Transaction, "__exit__", lambda block: block.connection)
    driver.guard(psycopg.AsyncTransaction, "__aexit__", lambda block: block.connection)


def _patch_psycopg2(actions: Actions, databases: dict[str, str], psycopg2: Any) -> None:
    __import__("psycopg2.errors")
    driver = _libpq_driver(actions, databases, psycopg2)
    connections = _subclasses(driver, "commit rollback")
    cursors = _subclasses(driver, "execute executemany", lambda cursor: cursor.connection)
    real_connect, plain = psycopg2.connect, psycopg2.extensions

    def connect(dsn: Any = None, connection_factory: Any = None, *args: Any, **options: Any) -> Any:
        class Connection(connections(connection_factory or plain.connection)):  # type: ignore[misc]
            def cursor(self, name: Any = None, cursor_factory: Any = None, **more: Any) -> Any:
                base = cursor_factory or self.cursor_factory or plain.cursor
                return super().cursor(name, cursor_factory=cursors(base), **more)

        return real_connect(dsn, Connection, *args, **options)

    psycopg2.connect = connect


def _patch_asyncpg(actions: Actions, databases: dict[str, str], asyncpg: Any) -> None:
    errors = (asyncpg.LockNotAvailableError, asyncpg.ConnectionDoesNotExistError)
    driver = Driver(
        actions,
        lambda c: databases.get(c._params.database),
        lambda c: c.is_in_transaction(),
        errors,
    )
    for name in ("execute", "executemany", "fetch", "fetchrow", "fetchval"):
        driver.guard(asyncpg.Connection, name)
    for name in ("copy_records_to_table", "copy_to_table"):
        driver.guard(asyncpg.Connection, name, sql_of=lambda _: "insert into")
    prepared = asyncpg.prepared_stmt.PreparedStatement
    for name in ("executemany", "fetch", "fetchrow", "fetchval"):
        driver.guard(prepared, name, lambda each: each._connection, lambda each: each._query)
