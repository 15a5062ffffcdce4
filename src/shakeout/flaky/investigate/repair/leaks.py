"""What the ledger saw a test do, as the process that ran it wrote it down."""

import re
from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal[
    "attribute", "dict", "list", "set", "cache", "mock", "file", "cwd", "loop", "patches"
]


class Leak(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: Kind
    # A module, then steps such as `.name` and `['key']`. A file's may be cwd, project or temp.
    place: tuple[str, ...] = ()
    name: str = ""  # of the attribute or the file
    existed: bool = True
    was: str | None = None  # an attribute's literal, or `empty` for a container
    is_own: bool = True
    is_set_up: bool = False  # made for the test, and perhaps on purpose for the next ones too
    is_descriptor: bool = False
    is_folder: bool = False

    @property
    def key(self) -> tuple[str, tuple[str, ...], str]:
        """The same for whichever test causes it."""
        return self.kind, self.place, self.name

    @property
    def is_default_argument(self) -> bool:
        return any(step.startswith(".__defaults__") for step in self.place)

    @property
    def shown(self) -> str:
        fixed = {
            "cwd": "the working folder",
            "loop": "the event loop",
            "patches": "started patches",
        }
        if self.kind == "file":
            return f"the {'folder' if self.is_folder else 'file'} {self.name or self.place[-1][1:]}"
        return fixed.get(self.kind) or "".join(self.place) + f".{self.name}" * bool(self.name)

    @property
    def word(self) -> str:
        """For the names of variables."""
        if self.kind == "file":
            return "files"
        last = re.findall(r"[A-Za-z]\w*", self.name or self.shown.removesuffix(".__dict__"))[-1:]
        return last[0].lower().strip("_") if last and self.kind != "patches" else self.kind


class Entry(BaseModel):
    """One run of one test."""

    test: str
    leaks: list[Leak]
    aliases: dict[str, str]  # by place, the name in the test's module; "" is that module itself
    called: list[tuple[str, str]]  # the project's files and functions
    fixtures: list[str]  # those that outlive the test
