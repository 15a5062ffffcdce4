"""Puts psycopg and psycopg2 behind the connection guard: libpq opens its sockets in C."""

import functools
import os
from collections.abc import Callable
from typing import Any

from . import tripwire
from .hooks import after_import

Check = Callable[[str, int], None]


def install(check: Check) -> None:
    after_import("psycopg", functools.partial(_guard_psycopg, check))
    after_import("psycopg2", functools.partial(_guard_psycopg2, check))


def _guard_psycopg(check: Check, psycopg: Any) -> None:
    # Only its public methods are wrapped: the private ones change between minor versions.
    real, real_async = psycopg.Connection.connect.__func__, psycopg.AsyncConnection.connect.__func__

    def inspect(conninfo: str, options: dict[str, Any]) -> None:
        given = {key: options[key] for key in ("host", "hostaddr", "port") if options.get(key)}
        _check_settings(check, psycopg.conninfo.conninfo_to_dict(conninfo) | given, psycopg)

    def connect(cls: Any, /, conninfo: str = "", **options: Any) -> Any:
        inspect(conninfo, options)
        return real(cls, conninfo, **options)

    async def connect_async(cls: Any, /, conninfo: str = "", **options: Any) -> Any:
        inspect(conninfo, options)
        return await real_async(cls, conninfo, **options)

    psycopg.Connection.connect = classmethod(connect)
    psycopg.AsyncConnection.connect = classmethod(connect_async)
    psycopg.connect = psycopg.Connection.connect


def _guard_psycopg2(check: Check, psycopg2: Any) -> None:
    real = psycopg2._connect

    def connect(dsn: str, *args: Any, **options: Any) -> Any:
        _check_settings(check, psycopg2.extensions.parse_dsn(dsn), psycopg2)
        return real(dsn, *args, **options)

    psycopg2._connect = connect


def _check_settings(check: Check, settings: dict[str, str], driver: Any) -> None:
    tripwire.trip()
    hosts = settings.get("host") or settings.get("hostaddr") or os.environ.get("PGHOST", "")
    ports = str(settings.get("port") or os.environ.get("PGPORT", "")).split(",")
    for index, host in enumerate(hosts.split(",")):
        port = int(ports[index % len(ports)] or 5432)
        try:
            check(host if host and not host.startswith("/") else "localhost", port)
        except ConnectionRefusedError as refusal:
            raise driver.OperationalError(refusal.strerror) from None
