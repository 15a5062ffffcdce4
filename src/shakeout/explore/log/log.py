"""All that one trial recorded, and the ways of looking things up in it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, TypeVar

from pydantic import Field

from shakeout.explore.log.events import (
    Action,
    AnyEvent,
    Attempt,
    Ended,
    Event,
    InputRead,
    ModelCall,
    RowChange,
    Started,
    Stop,
    ToolCall,
    UserRequest,
)
from shakeout.explore.log.schedule import Fault, Schedule

E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class Calendar:
    """What the date was as the run began."""

    began: float = 0.0  # in seconds since 1970
    shift: float = 0.0  # by which the agent's own clock was ahead
    utc_offset: float = 0.0


@dataclass(frozen=True)
class Listening:
    """A server that was sent no request."""

    port: int
    api_document: str = ""  # in OpenAPI's JSON


@dataclass(frozen=True)
class Remarks:
    """How the run went for Shakeout. No verdict depends on these."""

    hooked: bool = False  # it was a Python that loaded our hooks
    read_stdin: bool = False
    output_bytes: int = 0
    leftovers: int = 0  # child processes that outlived it
    refused: tuple[str, ...] = ()  # addresses
    wrote_outside: tuple[str, ...] = ()
    stale_variables: tuple[str, ...] = ()
    unserved: tuple[str, ...] = ()  # requests to parts of the model's API that we lack
    model_hosts: tuple[str, ...] = ()  # no provider's, but asked in a model's dialect
    skipped: float = 0.0
    longest_silence: float = 0.0  # real seconds, start-up aside
    waited_for_real: bool = False
    listening: Listening | None = None
    found_tools: tuple[str, ...] = ()  # those whose Python functions are watched


@dataclass(frozen=True)
class Log:
    schedule: Schedule = field(default_factory=Schedule)
    events: tuple[Annotated[AnyEvent, Field(discriminator="kind")], ...] = ()
    calendar: Calendar = Calendar()
    remarks: Remarks = Remarks()

    def of(self, kind: type[E]) -> list[E]:
        return [each for each in self.events if isinstance(each, kind)]

    @cached_property
    def attempts(self) -> list[Attempt]:
        return [each for each in self.of(Attempt) if not isinstance(each, RowChange)]

    @cached_property
    def actions(self) -> list[Action]:
        return [each for each in self.attempts if isinstance(each, Action)]

    @cached_property
    def model_calls(self) -> list[ModelCall]:
        return self.of(ModelCall)

    @cached_property
    def tool_calls(self) -> dict[str, ToolCall]:
        """By the id that the model gave each."""
        return {each.call.id: each for each in self.of(ToolCall)}

    @cached_property
    def rows(self) -> list[RowChange]:
        return [each for each in self.of(RowChange) if each.lasting]

    @cached_property
    def ended(self) -> Ended:
        return next(iter(self.of(Ended)), Ended())

    @property
    def stop(self) -> Stop | None:
        return self.ended.stop

    @cached_property
    def struck(self) -> list[Attempt]:
        return [each for each in self.attempts if each.struck_by]

    @cached_property
    def fired(self) -> tuple[Fault, ...]:
        faults = {each.struck_by for each in self.struck}
        return tuple(fault for fault in self.schedule.faults if fault in faults)

    @cached_property
    def standing_faults(self) -> list[Action]:
        """Faulted actions that no later attempt within the same tool call made good."""
        latest = {(each.place, each.during): each for each in self.actions}
        return [each for each in latest.values() if each.fault]

    @cached_property
    def further_messages(self) -> list[InputRead | UserRequest]:
        """Those that the user sent beyond the scenario's own."""
        messages = (each for each in self.events if isinstance(each, InputRead | UserRequest))
        return [each for each in messages if each.role in ("overlapping", "further")]

    def causes_of(self, event: Event) -> Iterator[Event]:
        """The chain that led to `event`, nearest first."""
        while event.cause is not None and event.cause in self._by_id:
            event = self._by_id[event.cause]
            yield event

    def behind(self, event: Event, kind: type[E]) -> E | None:
        return next((each for each in self.causes_of(event) if isinstance(each, kind)), None)

    def calls_behind(self, action: Action) -> list[ToolCall]:
        """The tool call that an action is part of, or all that it may be part of."""
        call = self.behind(action, ToolCall)
        if call is not None and call.call.id in action.during:
            return [call]
        return [self.tool_calls[each] for each in action.during]

    def calls_around(self, action: Action) -> list[ToolCall]:
        """Those behind it, and those that they are nested in, as with an agent that is a tool."""
        behind = self.calls_behind(action)
        replies = {each.cause for each in behind}
        under_way = (self.tool_calls[each] for each in action.during)
        return behind + [each for each in under_way if each.cause not in replies]

    def process_of(self, event: Event) -> int:
        """0 for the first, and one more after each kill."""
        return sum(each.id < event.id for each in self._starts[1:])

    @cached_property
    def _by_id(self) -> dict[int, Event]:
        return {each.id: each for each in self.events}

    @cached_property
    def _starts(self) -> list[Started]:
        return self.of(Started)
