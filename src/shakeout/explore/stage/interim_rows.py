"""The states that rows pass through in a clean run, such as `pending` on the way to `paid`.

A run that stops early leaves rows in one of them. That is work not finished, not wrong work.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress

from shakeout.explore.log.history import ServiceExchange
from shakeout.explore.log.rows import changed_rows
from shakeout.explore.stage.databases import Database
from shakeout.explore.stage.services import ServiceDown

_MOST_READS = 100  # each reads the whole database


class InterimRows:
    def __init__(
        self, databases: Mapping[str, Database], ignored: list[str], clean: Callable[[str], str]
    ) -> None:
        self._databases = databases
        self._ignored = ignored
        self._clean = clean
        self._untouched = {name: each.read(ignored) for name, each in databases.items()}
        self._seen: dict[object, ServiceExchange] = {}
        self._reads = 0

    def note_commit(self, name: str) -> None:
        """Call while the agent waits, so that its next transaction cannot get in first."""
        self._reads += 1
        if name in self._databases and self._reads <= _MOST_READS:
            with suppress(ServiceDown):  # another of its connections holds a lock
                now = self._databases[name].read(self._ignored)
                for row in changed_rows(name, self._untouched[name], now, self._clean):
                    self._seen[_identity(row)] = row

    def other_than(self, final: list[ServiceExchange]) -> list[ServiceExchange]:
        lasting = set(map(_identity, final))
        return [row for identity, row in self._seen.items() if identity not in lasting]


def _identity(row: ServiceExchange) -> object:
    return row.site, tuple(row.fields.items())
