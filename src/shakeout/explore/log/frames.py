"""Lines of the user's own code."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Frame:
    file: str  # relative to the scenario's folder, where it is inside it
    line: int
    function: str
    library: str = ""  # the installed package that this line calls, if any

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


Frames = tuple[Frame, ...]  # innermost first; empty where unknown
