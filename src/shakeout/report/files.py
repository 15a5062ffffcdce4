"""The reports that an exploration leaves beside its result."""

from pathlib import Path

from shakeout.base.files import write_text
from shakeout.explore.explain.result import ExploreResult
from shakeout.report.junit import junit_xml
from shakeout.report.markdown import markdown_summary
from shakeout.report.page import html_page
from shakeout.report.phrases import review_command


def write_reports(result: ExploreResult, out: Path) -> None:
    review = review_command(result, out)
    write_text(out / "report.html", html_page(result, review))
    write_text(out / "junit.xml", junit_xml(result, review))
    write_text(out / "summary.md", markdown_summary(result, review))
