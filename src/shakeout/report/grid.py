"""Single faults as tables of calls by faults."""

from collections import Counter
from dataclasses import dataclass
from typing import get_args

from shakeout.explore.explain.result import Cell, Outcome
from shakeout.explore.log.schedule import Fault, Site

Column = tuple[str, str | None]  # a fault's kind and variant


@dataclass(frozen=True)
class Row:
    number: int  # the call's place in the clean run
    site: Site
    cells: list[Cell | None]  # None where the fault does not suit the call


@dataclass(frozen=True)
class Table:
    parties: list[str]
    columns: list[Column]
    rows: list[Row]


def party_of(site: Site) -> str:
    return site.service or "model"


def fault_name(fault: Fault) -> str:
    return f"{fault.kind} ({fault.variant})" if fault.variant else fault.kind


def outcome_counts(cells: list[Cell]) -> dict[Outcome, int]:
    counts = Counter(each.outcome for each in cells)
    return {outcome: counts[outcome] for outcome in get_args(Outcome) if counts[outcome]}


def tables_of(cells: list[Cell]) -> list[Table]:
    """Parties that have no fault in common get a table each: one for all would be mostly blank."""
    calls: dict[Site, dict[Column, Cell]] = {}
    for cell in cells:
        calls.setdefault(cell.fault.site, {})[cell.fault.kind, cell.fault.variant] = cell
    tables = []
    for family in _families(calls):
        members = [(n, site) for n, site in enumerate(calls, 1) if site.service in family]
        used = {column for _, site in members for column in calls[site]}
        columns = sorted(used, key=lambda column: (column[0], column[1] or ""))
        rows = [Row(n, site, [calls[site].get(each) for each in columns]) for n, site in members]
        tables.append(Table(list(dict.fromkeys(party_of(r.site) for r in rows)), columns, rows))
    return sorted(tables, key=lambda table: table.rows[0].number)


def _families(calls: dict[Site, dict[Column, Cell]]) -> list[set[str]]:
    suited: dict[str, set[Column]] = {}
    for site, row in calls.items():
        suited.setdefault(site.service, set()).update(row)
    families: list[set[str]] = []
    for party, columns in suited.items():
        related = [each for each in families if any(columns & suited[other] for other in each)]
        families = [each for each in families if each not in related]
        families.append({party}.union(*related))
    return families
