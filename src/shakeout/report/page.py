"""An exploration as a page."""

from shakeout.explore.explain.result import Cell, ExploreResult, Finding
from shakeout.report import alignment, grid, phrases
from shakeout.report.html import render


def html_page(result: ExploreResult, review: str) -> str:
    everything = (*result.findings, *result.unstable, *result.accepted)
    anchors = {id(each): f"finding-{number}" for number, each in enumerate(everything, 1)}

    def anchor(finding: Finding) -> str:
        return anchors[id(finding)]

    def target(cell: Cell) -> str | None:
        if cell.outcome == "unknown":
            return "unknown"
        return anchors.get(id(cell.finding))

    return render(
        "report.html",
        result=result,
        alignment=alignment,
        grid=grid,
        phrases=phrases,
        anchor=anchor,
        target=target,
        review=review,
    )
