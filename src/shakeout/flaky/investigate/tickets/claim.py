"""Holding a ticket for the length of an investigation, and always letting go of it."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from shakeout.base.errors import InputError
from shakeout.base.wording import listed
from shakeout.flaky.investigate.rest import ServiceError
from shakeout.flaky.investigate.tickets.update import Update

T = TypeVar("T")


@dataclass(frozen=True)
class Ticket:
    description: str
    comments: list[str]  # as Markdown, oldest first
    others: list[str]  # its assignees, apart from us
    closed: bool = False
    note: str = ""  # what the user should know about our claim


class Tracker(Protocol):
    """One ticket, wherever it is kept. `take` and `give_back` may safely be repeated."""

    name: str

    async def whoami(self) -> str: ...

    async def read(self) -> Ticket: ...

    async def take(self) -> None:
        """Assign it to us and mark it In Progress."""

    async def give_back(self) -> None:
        """Unassign us and undo that mark, unless somebody else has taken it or closed it."""

    async def comment(self, update: Update) -> None: ...


class Unavailable(Exception):
    """The ticket is closed, or is somebody else's."""


async def to_the_end(work: Coroutine[Any, Any, T]) -> T:
    """Lets `work` finish even if we are cancelled meanwhile, and only then passes that on."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:
        task.exception()
        raise cancelled
    return task.result()


class Claim:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self.was_read = False
        self._taken = False
        self._comments_seen = 0

    async def take(self) -> Ticket:
        self._check(await self.tracker.read())
        # Set first, since a claim that fails half-way must be undone too.
        self._taken = True
        # A request cut off in flight could still land after the release.
        await to_the_end(self.tracker.take())
        return self._check(await self.tracker.read())

    def _check(self, ticket: Ticket) -> Ticket:
        self.was_read, self._comments_seen = True, len(ticket.comments)
        if ticket.closed:
            raise Unavailable(f"{self.tracker.name} is closed")
        if ticket.others:
            raise Unavailable(f"{self.tracker.name} is assigned to {listed(ticket.others)}")
        return ticket

    async def release(self, update: Update) -> list[str]:
        """Returns what could not be done. One step's failure does not stop the other."""
        steps = {"was not released": self._give_back, "got no comment": self._comment}
        problems = []
        for problem, step in steps.items():
            try:
                try:
                    await step(update, again=False)
                except ServiceError as error:
                    if error.status is not None and error.status < 500:
                        raise
                    await step(update, again=True)
            except (ServiceError, InputError) as error:
                problems.append(f"{self.tracker.name} {problem}: {error}")
        return problems

    async def _give_back(self, _: Update, *, again: bool) -> None:
        if self._taken:
            await self.tracker.give_back()

    async def _comment(self, update: Update, *, again: bool) -> None:
        if again:
            since = (await self.tracker.read()).comments[self._comments_seen :]
            if any(update.heading in comment for comment in since):
                return
        await self.tracker.comment(update)
