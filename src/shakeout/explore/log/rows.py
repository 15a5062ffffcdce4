"""Changed database rows, as effects."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from shakeout.explore.log.fields import fields_of
from shakeout.explore.log.history import ServiceExchange
from shakeout.explore.log.schedule import Site

Row = dict[str, object]

_UPDATE = "the update of"
_MOST_REPEATS = 200


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    key: tuple[str, ...]  # empty if it has none, so that an update reads as a delete and an insert
    generated: tuple[str, ...]  # counters, by which a repeated insert differs from the first
    references: dict[str, str] = field(default_factory=dict)  # the table that a column points into


Snapshot = dict[str, Table]


def changed_rows(
    database: str, before: Snapshot, after: Snapshot, clean: Callable[[str], str]
) -> list[ServiceExchange]:
    changes = []
    after = _without_new_counters(before, after)
    for name in sorted(before.keys() | after.keys()):
        shape = after.get(name) or before[name]
        old, new = (each[name].rows if name in each else [] for each in (before, after))
        for verb, row, steps in _differences(old, new, shape) if old != new else ():
            fields = fields_of("", "", _text(row).encode(), clean) | {"/0": name}
            site = Site(f"{verb} {name}", database)
            changes.append(
                ServiceExchange(
                    0.0,
                    site,
                    verb,
                    name,
                    fields,
                    False,
                    (),
                    layer="database",
                    accepted=True,
                    steps=steps,
                )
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


def with_repeats_apart(
    changes: Sequence[ServiceExchange], required: Sequence[ServiceExchange]
) -> list[ServiceExchange]:
    """A balance that moved twice as far as it should is one update twice, not a wrong one."""
    apart = []
    for change in changes:
        repeats = ((each, _times_repeated(change, each)) for each in required)
        clean, times = next(((each, n) for each, n in repeats if n > 1), (change, 1))
        values = {name: clean.fields[name] for name in clean.steps}
        repeat = replace(change, fields=change.fields | values)
        apart += [*[repeat] * (times - 1), replace(repeat, as_left=change.fields)]
    return apart


def _times_repeated(change: ServiceExchange, clean: ServiceExchange) -> int:
    if change.site != clean.site or not clean.steps or clean.steps.keys() != change.steps.keys():
        return 0
    # The same row started from the same values; times and other text may well differ.
    starts = [
        {n: float(str(e.fields[n])) - step for n, step in e.steps.items()} for e in (change, clean)
    ]
    ratios = [change.steps[name] / step for name, step in clean.steps.items()]
    times = round(ratios[0])
    is_multiple = all(math.isclose(ratio, times) for ratio in ratios)
    same_start = all(
        math.isclose(starts[0][name], starts[1][name], abs_tol=1e-9) for name in clean.steps
    )
    same_row = all(
        change.fields.get(n) == v for n, v in clean.fields.items() if n.startswith("where.")
    )
    return times if is_multiple and same_start and same_row and times <= _MOST_REPEATS else 0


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
            yield "the insert into", {n: v for n, v in row.items() if n not in shape.generated}, {}
        elif changed := {name: value for name, value in row.items() if was[key].get(name) != value}:
            where = {"where": {name: row.get(name) for name in shape.key}}
            yield _UPDATE, where | changed, _steps(was[key], changed)
    for key, row in was.items():
        if key not in now:
            yield (
                "the delete from",
                {"where": {name: row.get(name) for name in shape.key} or row},
                {},
            )


def _steps(old: Row, changed: Row) -> dict[str, float]:
    steps = {}
    for name, value in changed.items():
        start = old.get(name)
        if type(value) in (int, float) and type(start) in (int, float):
            steps[name] = float(str(value)) - float(str(start))
    return steps


def _text(row: Row) -> str:
    return json.dumps(row, default=lambda blob: bytes(blob).hex())
