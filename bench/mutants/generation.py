"""Applies every operator and rewrite to a careful agent."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from mutants.defects import OPERATORS
from mutants.editing import Source
from mutants.rewrites import REWRITES
from mutants.styles import Style


@dataclass(frozen=True)
class Mutant:
    style: Style
    change: str
    origin: str  # "careful", "operator" or "rewrite"
    source: str

    @property
    def name(self) -> str:
        return f"{self.style.name}/{self.change}"

    @property
    def diff(self) -> str:
        lines = difflib.unified_diff(self.style.source.splitlines(), self.source.splitlines(), n=0)
        return "\n".join(line.rstrip() for line in list(lines)[2:])


def generate(style: Style) -> Iterator[Mutant]:
    source = Source(style.source)
    yield Mutant(style, "careful", "careful", source.text)
    for operator in OPERATORS:
        for number, edits in enumerate(operator(source), 1):
            change = f"{operator.__name__}_{number}".replace("_", "-")
            yield Mutant(style, change, "operator", source.edited(edits))
    for rewrite in REWRITES:
        if edits := list(rewrite(source)):
            yield Mutant(style, rewrite.__name__.replace("_", "-"), "rewrite", source.edited(edits))
