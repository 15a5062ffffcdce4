"""An investigation on a terminal: its news and questions on the way, and its result."""

import asyncio
import os
import shlex
import threading
from contextlib import suppress
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.text import Text

from shakeout.base.wording import clip
from shakeout.flaky.investigate.result import Investigation
from shakeout.report.progress import ProgressBar
from shakeout.report.style import STATUS_STYLES, labelled, plain, say

_LONGEST_DIFF_SHOWN = 80
_AUTHORS = {"shakeout": "Shakeout, with no model", "model": "the model", "user": "you"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


class Terminal:
    def __init__(self, to: Console, *, several: bool) -> None:
        self._console = to
        self._several = several
        self._bar: ProgressBar | None = None
        self._question = asyncio.Lock()
        self._held_back: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hide_bar()

    def tell(self, test: str, news: str) -> None:
        line = self._about(test, clip(news, 600))
        if self._question.locked():
            self._held_back.append(line)
        else:
            say(self._console, line, "dim")

    def show_progress(self, doing: str | None, done: int = 0, total: int = 0) -> None:
        if doing is None or self._question.locked():
            return self._hide_bar()
        if self._bar is None:
            self._bar = ProgressBar(self._console, doing).__enter__()
        state = f"{doing}: {done:,} " + (f"of {total:,} iterations" if total else "runs")
        return self._bar.show(state, done, total or done + 1)

    async def ask(self, test: str, question: str) -> str:
        """One at a time. Other tickets work on meanwhile, and their news waits."""
        async with self._question:
            self._hide_bar()
            say(self._console, self._about(test, question), "bold")
            self._console.print("> ", end="")
            try:
                return await _next_line()
            finally:
                if not os.isatty(0):
                    self._console.print()
                while self._held_back:
                    say(self._console, self._held_back.pop(0), "dim")

    def _about(self, test: str, words: str) -> str:
        return f"{test.rpartition('::')[2]}: {words}" if self._several else words

    def _hide_bar(self) -> None:
        if self._bar:
            self._bar.__exit__()
            self._bar = None


async def _next_line() -> str:
    """Read in a thread that nothing waits for, so that Ctrl-C ends a question at once."""
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue()

    def read() -> None:
        line = b""
        with suppress(OSError):
            while (byte := os.read(0, 1)) not in (b"", b"\n"):
                line += byte
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lines.put_nowait, line)

    threading.Thread(target=read, daemon=True).start()
    return (await lines.get()).decode(errors="replace").strip()


def show_investigation(to: Console, result: Investigation) -> None:
    if result.status == "bad-input":
        say(to, f"error: {result.reason}", "red")
    else:
        _show_findings(to, result)
    for problem in result.problems:
        say(to, f"Warning: {problem}", "bold red")


def _show_findings(to: Console, result: Investigation) -> None:
    status = (result.status.capitalize(), STATUS_STYLES[result.verdict])
    to.print(Text.assemble("\n", status, "  ", plain(result.test_name, "bold")), soft_wrap=True)
    cause, fix, rows = result.cause, result.fix, []
    for each in result.measurements:
        if each.purpose.startswith("measuring"):
            rows.append(("Seen", each.summary))
    if cause:
        rows.append(("Cause", f"{cause.cause}: {cause.detail}"))
        rows += [("Culprit", cause.culprit)] if cause.culprit else []
    elif result.status == "diagnosed" and not result.reproduced:
        rows.append(("Cause", "none found; it never failed here"))
    rows += [("Tried", f"{it.experiment}: {it.result}") for it in result.attempts if it.failed]
    if fix:
        rows += [("Why", fix.hypothesis)] if fix.author == "model" else []
        rows += [("Fix", fix.change), ("By", _AUTHORS[fix.author])]
    rows.append(("Result", result.reason + (". It is applied." if fix and fix.applied else "")))
    rows += [("Next", result.next_step)] if result.next_step and result.status != "verified" else []
    labelled(to, [(label, plain(text)) for label, text in rows])
    if fix:
        _show_diff(to, Path(fix.diff), applied=fix.applied)
    elif cause:
        say(to, f"\n   To see it fail:  {cause.reproduce}")
    if os.path.isdir(result.folder):
        say(to, f"\nSaved in {result.folder}; the ticket is {result.ticket}", "dim")


def _show_diff(to: Console, path: Path, *, applied: bool) -> None:
    text = path.read_text(encoding="utf-8")
    lines = text.removesuffix("\n").split("\n")
    to.print()
    for line in lines[:_LONGEST_DIFF_SHOWN]:
        say(to, line, _DIFF_STYLES.get(line[:1], ""), indent=3)
    if len(lines) > _LONGEST_DIFF_SHOWN:
        say(to, "…", indent=3)
    if not applied:
        lacks_context = any("\n " not in hunk for hunk in text.split("\n@@ ")[1:])
        flag = "--unidiff-zero " if lacks_context else ""
        say(to, f"\n   To apply it:  git apply {flag}{shlex.quote(str(path))}")
