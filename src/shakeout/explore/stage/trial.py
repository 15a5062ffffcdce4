"""One run in progress: gives each call its place and its fault, and records it with its cause."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

from shakeout.explore.faults import FaultType, can_strike, type_of
from shakeout.explore.faults.moves import Move
from shakeout.explore.faults.service import ServiceFault
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.naming import plain_place
from shakeout.explore.judge.terms import Terms
from shakeout.explore.log.events import (
    Action,
    Attempt,
    Event,
    ModelCall,
    Started,
    Stop,
    ToolCall,
)
from shakeout.explore.log.fields import leaves_of
from shakeout.explore.log.frames import Frame, Frames
from shakeout.explore.log.marks import without_our_ids
from shakeout.explore.log.places import Place
from shakeout.explore.log.recorder import Recorder
from shakeout.explore.log.schedule import Fault
from shakeout.explore.stage.server import HttpResponse, Line, json_response
from shakeout.explore.stage.timing import TrialClock
from shakeout.launch.launcher import Launcher

A = TypeVar("A", bound=Attempt)

MOST_STRIKES = 100
_MOST_POLLS = 1_000


@dataclass(frozen=True)
class Scrubbing:
    """Takes out of a text what must not be recorded."""

    particulars: Callable[[str], str]  # this stage's folders and ports
    secrets: Callable[[str], str]
    own_file: Callable[[str], str]  # a file of the working folder, as the user knows it


class User(Protocol):
    """Whoever plays the user: see stage/user."""

    def on_input(self, printed: str, frames: Frames, *, whole: bool) -> dict[str, Any]: ...

    async def make(self, move: Move, at: Attempt) -> bool:
        """Whether the call is to wait for what the move sets going."""

    def delays_next_call(self) -> bool: ...


class Files(Protocol):
    """Whoever watches the folder: see stage/file_watch.py."""

    def look(self) -> None: ...

    def note_service(self) -> None: ...


class Trial:
    user: User
    files: Files

    def __init__(
        self,
        recorder: Recorder,
        terms: Terms,
        baseline: Baseline | None,
        clock: TrialClock,
        scrubbing: Scrubbing,
        agent: Launcher,
    ) -> None:
        self.recorder = recorder
        self.terms = terms
        self.baseline = baseline
        self.clock = clock
        self.agent = agent
        self.stopped: Stop | None = None
        self.killed_at: Attempt | None = None
        self.offered_tools: dict[str, None] = {}
        self.open_calls: dict[Place, tuple[str, ...]] = {}  # ids, by the reply that made them
        self.open_at_kill: list[Place] = []
        self._scrubbing = scrubbing
        self._due = {fault.site: fault for fault in recorder.schedule.faults}
        self._visits: Counter[Place] = Counter()
        self._lasting: dict[Place, Fault] = {}
        self._strikes: Counter[Fault] = Counter()
        self._senders: dict[int, Frames] = {}  # by the client's port
        self.latest: int | None = None  # the last thing that the agent was told

    def stop(self, cause: Stop) -> None:
        self.stopped = self.stopped or cause
        self.agent.stop()

    def neutral(self, text: str) -> str:
        return self._scrubbing.secrets(self._scrubbing.particulars(text))

    def comparable(self, text: str) -> str:
        return self.neutral(without_our_ids(text))

    def plain(self, text: str) -> str:
        """As `comparable`, but with its secrets, for a digest."""
        return self._scrubbing.particulars(without_our_ids(text))

    def own_frames(self, frames: Sequence[Sequence[Any]]) -> Frames:
        return tuple(Frame(self._scrubbing.own_file(file), *rest) for file, *rest in frames)

    def note_sender(self, port: int, frames: Sequence[Sequence[Any]]) -> None:
        self._senders[port] = self.own_frames(frames)

    def frames_of(self, connection: Line) -> Frames:
        return self._senders.get(connection.client_port, ())

    def note_start(self) -> None:
        self.latest = self.recorder.add(
            Started(cause=self.killed_at.id if self.killed_at else None)
        ).id
        self.killed_at, self._senders = None, {}

    @property
    def calls_under_way(self) -> tuple[str, ...]:
        calls = self.recorder.tool_calls
        return tuple(i for ids in self.open_calls.values() for i in ids if not calls[i].result)

    def begin_action(self, draft: Action, frames: Frames) -> tuple[Action, ServiceFault | None]:
        """Give an action its place, record it, and tell which fault strikes it."""
        self.files.look()
        place = self.baseline.naming.place_of(draft) if self.baseline else plain_place(draft)
        placed = replace(draft, place=place, frames=frames, cause=self.cause_of(draft, frames))
        action, kind = self.strike(placed)
        if isinstance(kind, ServiceFault) and kind.lasting and action.fault:
            self._lasting[place] = action.fault
        return self.record(action), kind if isinstance(kind, ServiceFault) else None

    def strike(self, attempt: A, lasting: Fault | None = None) -> tuple[A, FaultType | None]:
        """Count the visit to its place, and give it the fault that is due there, if that can be."""
        self._visits[attempt.place] += 1
        attempt = replace(attempt, occurrence=self._visits[attempt.place])
        fault = lasting or self._lasting.get(attempt.place) or self._due.get(attempt.site)
        if fault is None or self.baseline is None:
            return attempt, None
        kind = type_of(fault)
        if not can_strike(kind, attempt, self.baseline):
            return attempt, None
        if isinstance(kind, Move):
            return replace(attempt, move=fault), kind
        return replace(attempt, fault=fault, is_lasting=kind.lasting), kind

    async def before_answering(self, attempt: Attempt, connection: Line) -> None:
        """Make the move that is due while this call waits for its answer."""
        if attempt.move is None and not self.user.delays_next_call():
            return
        kind = type_of(attempt.move) if attempt.move else None
        if isinstance(kind, Move) and not await self.user.make(kind, attempt):
            return
        await self.clock.let_others_pass(connection, hooked=self.agent.is_hooked)
        self.recorder.complete(attempt, answered_after=len(self.recorder.events) - 1)

    def record(self, attempt: A) -> A:
        attempt = self.recorder.add(replace(attempt, skipped=self.clock.skipped))
        self.clock.note_activity(fault=attempt.struck_by is not None)
        if not isinstance(attempt, Action):
            self.latest = attempt.id
        if attempt.fault:
            self._strikes[attempt.fault] += 1
            is_poll = isinstance(attempt, Action) and self.terms.is_read(attempt)
            most = max(_MOST_POLLS if is_poll else MOST_STRIKES, self.terms.max_sends or 0)
            if self._strikes[attempt.fault] > most:
                self.stop(Stop("storm", _about_storm(attempt, most)))
        return attempt

    def kill_when_idle(self, at: Attempt) -> None:
        """Its other threads get to finish first, so that the kill lands alike every time."""

        async def kill() -> None:
            await self.clock.until_idle(hooked=self.agent.is_hooked)
            self.killed_at, self.open_at_kill = at, list(self.open_calls)
            self.clock.is_dying = True
            self.agent.stop()

        self.clock.spawn(kill())

    def cause_of(self, action: Action, frames: Frames) -> int | None:
        """Of the tool calls under way, the one whose function or arguments show in the action."""
        calls = [self.recorder.tool_calls[each] for each in action.during]
        functions = {each.function for each in frames} | {action.path}
        if len(calls) > 1:
            calls = [each for each in calls if each.call.name in functions] or calls
        if len(calls) > 1:
            calls = [each for each in calls if _carries(action, each)] or calls
        cause: Event | None = calls[0] if len(calls) == 1 else None
        return cause.id if cause else calls[-1].cause if calls else self.latest


def not_served(what: str) -> HttpResponse:
    return json_response(404, {"error": {"message": f"Shakeout does not serve {what}"}})


def _carries(action: Action, call: ToolCall) -> bool:
    sent = set(map(str, action.fields.values()))
    with suppress(ValueError, RecursionError):
        arguments = [str(value) for _, value in leaves_of(json.loads(call.call.arguments))]
        return bool(arguments) and sent.issuperset(arguments)
    return False


def _about_storm(attempt: Attempt, most: int) -> str:
    if not isinstance(attempt, ModelCall):
        return f"{attempt.place} was sent over {most:,} times"
    if attempt.arrived_whole:
        return f"the agent followed a looping model past {most} turns"
    return f"the request for {attempt.place} was sent over {most} times"
