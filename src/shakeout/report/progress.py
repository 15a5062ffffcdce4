"""Progress on standard error: a bar on a terminal, and an occasional line anywhere else."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from shakeout.report.style import say

_SECONDS_BETWEEN_LINES = 15


class ProgressBar:
    def __init__(self, to: Console, first_state: str) -> None:
        self._console = to
        self._bar = Progress(
            SpinnerColumn(),
            BarColumn(),
            TextColumn("{task.description}"),
            TimeElapsedColumn(),
            console=to,
            transient=True,
            redirect_stdout=False,
            disable=not to.is_terminal,
        )
        self._task = self._bar.add_task(first_state, total=None)
        self._last_line = time.monotonic()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def note(self, text: str) -> None:
        say(self._console, f"Note: {text}", "yellow")

    def show(self, state: str, done: int, expected: int | None) -> None:
        self._bar.update(self._task, completed=done, total=expected, description=state)
        if (
            not self._console.is_terminal
            and time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES
        ):
            self._last_line = time.monotonic()
            say(self._console, state)
