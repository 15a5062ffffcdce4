"""A log while it is being written."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, cast

from shakeout.explore.log.events import AnyEvent, Event, ToolCall
from shakeout.explore.log.log import Calendar, Log
from shakeout.explore.log.schedule import Schedule

E = TypeVar("E", bound=Event)


class Recorder:
    def __init__(
        self,
        schedule: Schedule,
        now: Callable[[], float] = lambda: 0.0,
        calendar: Calendar | None = None,
    ) -> None:
        self.schedule = schedule
        self.calendar = calendar or Calendar()
        self.events: list[Event] = []
        self.tool_calls: dict[str, ToolCall] = {}
        self._now = now

    def add(self, event: E) -> E:
        numbered = replace(event, id=len(self.events), time=self._now())
        self.events.append(numbered)
        return self._indexed(numbered)

    def complete(self, event: E, **outcome: Any) -> E:
        """An event is added as it begins, and what came of it is known only later."""
        completed = self.events[event.id] = replace(cast(E, self.events[event.id]), **outcome)
        return self._indexed(completed)

    def so_far(self) -> Log:
        return Log(self.schedule, cast(tuple[AnyEvent, ...], tuple(self.events)), self.calendar)

    def _indexed(self, event: E) -> E:
        if isinstance(event, ToolCall):
            self.tool_calls[event.call.id] = event
        return event
