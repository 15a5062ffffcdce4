"""A copy of each database for every trial, and the rows that the trial changed in it."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Protocol

from shakeout.base.errors import InputError
from shakeout.explore.log.rows import Snapshot, Table
from shakeout.explore.stage.services import ServiceDown
from shakeout.launch.postgres import PostgresCopy

_SIDECARS = ("", "-wal", "-shm", "-journal")


class Database(Protocol):
    address: str  # the value of its variable
    key: str  # how the agent's driver names it

    def reset(self) -> None: ...

    def read(self, ignored: list[str]) -> Snapshot: ...

    def query(self, sql: str) -> list[Any]: ...

    def drop(self) -> None: ...


class Sqlite:
    def __init__(self, name: str, original: Path, copy: Path, template: Path) -> None:
        self.address = self.key = str(copy)
        self._name = name
        self._template = template
        if original.exists():
            # Opening even for reading can make files beside it, so the bytes are copied first.
            for suffix in ("", "-wal", "-journal"):
                if os.path.isfile(f"{original}{suffix}"):
                    shutil.copyfile(f"{original}{suffix}", f"{template}{suffix}")
            try:
                with closing(sqlite3.connect(template)) as connection:
                    connection.execute("select count(*) from sqlite_master")
            except sqlite3.Error as error:
                raise InputError(f"{name} cannot be opened as SQLite: {error}", original) from None

    def reset(self) -> None:
        self.drop()
        if self._template.exists():
            shutil.copyfile(self._template, self.address)
        else:
            Path(self.address).touch()

    def read(self, ignored: list[str]) -> Snapshot:
        return read_sqlite(self.address, ignored, title=self._name)

    def query(self, sql: str) -> list[Any]:
        with _connection(self.address, self._name) as connection:
            return connection.execute(sql).fetchall()

    def drop(self) -> None:
        for suffix in _SIDECARS:
            Path(self.address + suffix).unlink(missing_ok=True)


def read_sqlite(
    path: str, ignored: list[str], leaves_out: Callable[[str], bool] | None = None, title: str = ""
) -> Snapshot:
    tables = {}
    with _connection(path, title) as connection:
        for name in _sqlite_tables(connection):
            try:
                if not _is_ignored(name, ignored) and not (leaves_out and leaves_out(name)):
                    tables[name] = _read_table(connection, name)
            except sqlite3.OperationalError as error:
                # An extension's virtual table. The plain ones that hold its data are read.
                if "no such module" not in str(error):
                    raise
    return tables


@contextmanager
def _connection(path: str, title: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield connection
    except sqlite3.Error as error:
        raise ServiceDown(f"the database {title} says: {error}") from None


def _sqlite_tables(connection: sqlite3.Connection) -> list[str]:
    # A full-text or spatial index keeps pages in tables, which differ even where its rows do not.
    listed = connection.execute("pragma main.table_list")  # empty before SQLite 3.37
    shadows = {name for _, name, kind, *_ in listed if kind == "shadow"}
    names = connection.execute("select name from sqlite_master where type = 'table'")
    return [name for (name,) in names if name not in shadows and not name.startswith("sqlite_")]


def _read_table(connection: sqlite3.Connection, name: str) -> Table:
    columns = connection.execute(
        "select name, type, pk from pragma_table_info(?)", (name,)
    ).fetchall()
    key = tuple(column for column, _, place in columns if place)
    is_counter = [kind.upper() for _, kind, place in columns if place] == ["INTEGER"]
    references = connection.execute(
        """select f."from", t.name from pragma_foreign_key_list(?) f
        join sqlite_master t on t.name = f."table" collate nocase""",
        (name,),
    ).fetchall()
    cursor = connection.execute(f"select {'' if key else 'rowid as rowid, '}* from {_quoted(name)}")
    names = [each[0] for each in cursor.description]
    rows = [dict(zip(names, row, strict=True)) for row in cursor]
    generated = key if is_counter else () if key else ("rowid",)
    return Table(rows, key or ("rowid",), generated, dict(references))


class Postgres(PostgresCopy):
    _COLUMNS = """
        select c.oid::regclass::text,
               coalesce(array_agg(a.attname::text) filter (where a.attnum = any(i.indkey)), '{}'),
               coalesce(array_agg(a.attname::text) filter (
                   where pg_get_serial_sequence(c.oid::regclass::text, a.attname) is not null
               ), '{}'),
               (
                   select coalesce(jsonb_object_agg(f.attname, k.confrelid::regclass::text), '{}')
                   from pg_constraint k
                   join pg_attribute f on f.attrelid = k.conrelid and array[f.attnum] = k.conkey
                   where k.conrelid = c.oid and k.contype = 'f'
               )
        from pg_class c
        join pg_namespace n on n.oid = c.relnamespace
        join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
        left join pg_index i on i.indrelid = c.oid and i.indisprimary
        where c.relkind = 'r' and n.nspname !~ '^(pg_|information_schema$)'
        group by c.oid
    """

    def __init__(self, name: str, template_url: str) -> None:
        super().__init__(name, template_url, ServiceDown)

    def read(self, ignored: list[str]) -> Snapshot:
        tables = {}
        with self.connection() as connection:
            connection.execute("set lock_timeout = '5s'")  # the agent may still be running
            for name, key, generated, references in connection.execute(self._COLUMNS).fetchall():
                if not _is_ignored(name, ignored):
                    rows = [
                        row for (row,) in connection.execute(f"select to_jsonb(t.*) from {name} t")
                    ]
                    tables[name] = Table(rows, tuple(key), tuple(generated), references)
        return tables


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _is_ignored(table: str, patterns: list[str]) -> bool:
    names = (table, table.replace('"', ""))  # PostgreSQL quotes a name with capitals
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)
