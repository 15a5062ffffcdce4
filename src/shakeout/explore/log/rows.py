"""Changed database rows, as effects."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from shakeout.explore.log.events import RowChange
from shakeout.explore.log.fields import fields_of
from shakeout.explore.log.places import ActionPlace
from shakeout.explore.log.routes import DELETE, INSERT, UPDATE

Row = dict[str, object]


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    key: tuple[str, ...]  # empty if it has none, so that an update reads as a delete and an insert
    generated: tuple[str, ...]  # counters, by which a repeated insert differs from the first
    references: dict[str, str] = field(default_factory=dict)  # the table that a column points into


Snapshot = dict[str, Table]


def changed_rows(
    database: str, before: Snapshot, after: Snapshot, clean: Callable[[str], str]
) -> list[RowChange]:
    changes = []
    after = _without_new_counters(before, after)
    for name in sorted(before.keys() | after.keys()):
        shape = after.get(name) or before[name]
        old, new = (each[name].rows if name in each else [] for each in (before, after))
        for verb, row, steps in _differences(old, new, shape) if old != new else ():
            fields = fields_of("", "", _text(row).encode(), clean) | {"/0": name}
            place = ActionPlace(database, verb, name)
            changes.append(
                RowChange(place=place, path=name, fields=fields, accepted=True, steps=steps)
            )
    return changes


def _without_new_counters(before: Snapshot, after: Snapshot) -> Snapshot:
    """A repeated or undone insert uses up a number, and so shifts every later foreign key."""

    def counters(tables: Snapshot, name: str) -> set[str]:
        table = tables.get(name, Table([], (), ()))
        return {str(row[each]) for row in table.rows for each in table.generated}

    def plain(table: Table) -> Table:
        rows = table.rows
        for column, parent in table.references.items():
            if new := counters(after, parent) - counters(before, parent):
                named = {column: f"<a new row of {parent}>"}
                rows = [row | named if str(row.get(column)) in new else row for row in rows]
        return replace(table, rows=rows)

    return {name: plain(table) for name, table in after.items()}


def _differences(
    old: list[Row], new: list[Row], shape: Table
) -> Iterator[tuple[str, Row, dict[str, float]]]:
    def by_key(rows: list[Row]) -> dict[object, Row]:
        seen: Counter[str] = Counter()
        keyed: dict[object, Row] = {}
        for row in rows:
            key = _text({name: row.get(name) for name in shape.key} or row)
            seen[key] += 1
            keyed[key, seen[key]] = row
        return keyed

    was, now = by_key(old), by_key(new)
    for key, row in now.items():
        if key not in was:
            yield INSERT, {n: v for n, v in row.items() if n not in shape.generated}, {}
        elif changed := {name: value for name, value in row.items() if was[key].get(name) != value}:
            where = {"where": {name: row.get(name) for name in shape.key}}
            yield UPDATE, where | changed, steps_between(was[key], changed)
    for key, row in was.items():
        if key not in now:
            yield (
                DELETE,
                {"where": {name: row.get(name) for name in shape.key} or row},
                {},
            )


def steps_between(old: Row, changed: Row) -> dict[str, float]:
    steps = {}
    for name, value in changed.items():
        start = old.get(name)
        if type(value) in (int, float) and type(start) in (int, float):
            steps[name] = float(str(value)) - float(str(start))
    return steps


def _text(row: Row) -> str:
    return json.dumps(row, default=lambda blob: bytes(blob).hex())
