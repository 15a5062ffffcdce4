"""The one look of Shakeout's terminal output."""

import re
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

LABEL_WIDTH = 7
STATUS_STYLES = {
    "passed": "bold green",
    "failed": "bold red",
    "inconclusive": "bold yellow",
    "aborted": "bold yellow",
}

# Control characters, and the marks that reorder text, could rewrite what the terminal shows.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    made.width = min(made.width, 120) if made.is_terminal else 110
    return made


def inert(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def plain(text: str, style: str = "") -> Text:
    """Text from users and agents, which is shown and never interpreted."""
    return Text(inert(text), style)


def say(to: Console, text: str, style: str = "", indent: int = 0) -> None:
    """One line that is never wrapped by us, so that a path or a command can be copied whole."""
    to.print(plain(" " * indent + text, style), soft_wrap=True)


def labelled(
    to: Console,
    rows: Iterable[tuple[str, RenderableType]],
    indent: int = 3,
    width: int = LABEL_WIDTH,
) -> None:
    table = Table.grid(padding=(0, 1))
    table.add_column(style="dim", width=width, no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    for line in to.render_lines(Padding(table, (0, 0, 0, indent), expand=False), pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        to.print(text, soft_wrap=True)
