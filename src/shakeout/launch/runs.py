"""What a launcher is asked for, and what it reports back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

# Library names and variable settings in the order of one run, and the user's own module names.
ImportPlan = dict[str, Any]


class Timekeeper(Protocol):
    """Decides whether a process whose threads are all waiting may skip ahead."""

    skipped: float

    def is_quiet(self, ports: Sequence[int], timer: float | None, child_seen: float | None) -> bool:
        """Whether nothing is on its way to the process.

        `ports` are the connections that it reads, `timer` the seconds to its next timeout, and
        `child_seen` the seconds since it started or polled a child that is still there.
        """

    def skip(self, timer: float | None) -> float:
        """The seconds by which its clocks move on."""


@dataclass(frozen=True)
class RunOptions:
    learn: bool = False  # report imports, for warming a parent
    stdin: str = ""
    seed: str | None = None  # for Python's `random`
    shift: float = 0.0  # seconds by which the date is moved
    timekeeper: Timekeeper | None = None
    substitute: Mapping[str, str] = field(default_factory=dict)  # in arguments and variables
    command: Sequence[str] | None = (
        None  # in place of the launcher's; forked if only arguments differ
    )
    on_action: Callable[[dict[str, Any]], dict[str, Any]] | None = None  # see inside/.../actions.py
    watch_tools: bool = False
    env: Mapping[str, str] = field(default_factory=dict)  # set after the fork, if there is one
    fresh: bool = False  # not forked, even if there is a warm parent
    output: Path | None = None  # takes all that is printed, in place of `Exit`


@dataclass
class Exit:
    code: int = 0  # negative for a signal
    stdout: str = ""
    stderr: str = ""
    output_bytes: int = 0
    flooded: bool = False
    leftovers: int = 0  # descendants that outlived it, and were ended
    hooked: bool = False  # it was a Python that loaded our hooks
    reports_waits: bool = False  # that, or a Node that loaded its own
    read_stdin: bool = False
    imports: ImportPlan | None = None
    refused: list[str] = field(default_factory=list)  # addresses
    diverted: list[str] = field(default_factory=list)  # and those that led to Shakeout instead
    wrote_outside: list[str] = field(default_factory=list)
    stale_variables: list[str] = field(default_factory=list)
    printed_last: str = ""  # the part of `stdout` after the last read of standard input


class ParentLost(Exception):
    """The process that runs are forked from has died, or never came up."""
