"""An exploration as a page."""

from shakeout.explore.explain.result import Cell, ExploreResult, Finding
from shakeout.explore.log.schedule import Schedule
from shakeout.report import alignment, grid, phrases
from shakeout.report.html import render


def html_page(result: ExploreResult) -> str:
    everything = (*result.findings, *result.unstable, *result.accepted)
    anchors = {id(each): f"finding-{number}" for number, each in enumerate(everything, 1)}
    causes = {cell.fault: cell.cause for cell in result.cells}

    def anchor(finding: Finding) -> str:
        return anchors[id(finding)]

    def target(cell: Cell) -> str | None:
        if cell.outcome == "unknown":
            return "unknown"
        finding = grid.finding_behind(cell, result)
        return anchor(finding) if finding else None

    def in_words(schedule: Schedule) -> str:
        return ", and ".join(
            causes.get(fault) or f"{grid.fault_name(fault)} strikes {fault.site}"
            for fault in schedule.faults
        )

    return render(
        "report.html",
        result=result,
        alignment=alignment,
        grid=grid,
        phrases=phrases,
        anchor=anchor,
        target=target,
        in_words=in_words,
    )
