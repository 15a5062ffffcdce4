"""What the user asked for, and what all the tickets of one run have in common."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from shakeout.base.secrets import Redactor
from shakeout.flaky.investigate.github import GitHub
from shakeout.flaky.investigate.models import Models
from shakeout.flaky.investigate.records import FixDraft
from shakeout.flaky.investigate.repository import Repository
from shakeout.flaky.investigate.result import Mode
from shakeout.flaky.options import Options

MOST_ITERATIONS = 500


@dataclass(frozen=True, kw_only=True)
class Request:
    tests: tuple[str, ...]
    out: Path
    command: tuple[str, ...] = ()
    tickets: tuple[str, ...] = ()
    models: Models | None = None
    mode: Mode | None = None
    interactive: bool = False
    ci_links: tuple[str, ...] = ()
    logs: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    ignore_artifact_errors: bool = False
    diagnose: Options = field(default_factory=Options)  # with the iterations of the first evidence
    verify_iterations: int = 150
    jobs: int = 4
    apply: bool = False
    patch: Path | None = None  # the user's own diff, to verify in place of writing one


class Person(Protocol):
    def tell(self, test: str, news: str) -> None: ...

    def show_progress(self, doing: str | None, done: int = 0, total: int = 0) -> None:
        """With `doing` None, nothing is under way."""

    async def ask(self, test: str, question: str) -> str:
        """An empty answer where none comes."""


class Abandon(Exception):
    def __init__(self, reason: str, next_step: str | None = None) -> None:
        super().__init__(reason)
        self.next_step = next_step


@dataclass(frozen=True)
class Setting:
    request: Request
    repository: Repository
    github: GitHub
    redact: Redactor
    person: Person
    given: FixDraft | None = None  # from `request.patch`
    # Tickets take turns to run tests, which may share a database, a port or the processor's time.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def choose(self, test: str, question: str, choices: Mapping[str, str]) -> str | None:
        """The key of the choice. None if nobody is there to ask, or the answer is empty."""
        menu = "".join(f"\n  {key}: {meaning}" for key, meaning in choices.items())
        while self.request.interactive:
            answer = (await self.person.ask(test, question + menu)).lower()
            if not answer:
                break
            if len(meant := [key for key in choices if key.startswith(answer)]) == 1:
                return meant[0]
        return None
