"""What a search shows while it runs."""

from rich.console import Console

from shakeout.base.wording import count
from shakeout.explore.explain.result import ExploreResult
from shakeout.report import phrases
from shakeout.report.progress import ProgressBar
from shakeout.report.style import say


class TrialProgress(ProgressBar):
    def __init__(self, to: Console) -> None:
        super().__init__(to, "running the agent without faults")
        self._shown: set[str] = set()

    def show_new_findings(self, result: ExploreResult) -> None:
        """One line for each kind, as soon as it is confirmed. The report has the rest."""
        for finding in filter(result.counts, result.findings):
            if finding.headline not in self._shown:
                self._shown.add(finding.headline)
                line = "".join(f" ({phrases.place(e, result.folder)})" for e in finding.origin[:1])
                say(self._console, f"Found: {finding.headline}{line}", "red")

    def update(self, done: int, expected: int, findings: int) -> None:
        self.show(f"{done:,} of {expected:,} trials, {count(findings, 'finding')}", done, expected)
