"""The turns of a chat loop, whose exit code says nothing about any one of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

from shakeout.explore.log.events import Event, InputRead, ModelCall, Started, UserRequest
from shakeout.explore.log.log import Log
from shakeout.explore.log.places import FURTHER_ANSWER

OPENING = -1  # the number of the turn before the first line of input


@dataclass
class ChatTurn:
    events: list[Event]
    printed: str = ""
    is_last: bool = False  # the process ended in it


class Turns:
    """A turn has the number of the line of input that began it in the clean run."""

    def __init__(self, clean: Log) -> None:
        self.is_chat = False
        self._lines: set[int] = set()
        last: ModelCall | None = None
        for event in clean.events:
            last = event if isinstance(event, ModelCall) else last
            # A line that is read while the model waits for a tool is an approval, or the like.
            if _is_scripted(event) and (last is None or last.turn.purpose != "call"):
                self._lines.add(event.line)
                self.is_chat |= last is not None
        self.clean = self.of(clean)
        self._numbers = {e.id: number for number, turn in self.clean.items() for e in turn.events}

    def of(self, log: Log) -> dict[int, ChatTurn]:
        """A turn that is taken again after a kill stands in place of the first try."""
        if not self.is_chat:
            return {OPENING: ChatTurn(list(log.events), log.ended.stdout, is_last=True)}
        turn = ChatTurn([])
        turns = {OPENING: turn}
        for event in log.events:
            if isinstance(event, Started):
                turn = turns[OPENING] = ChatTurn([])
            elif isinstance(event, InputRead):
                turn.printed += event.printed
                if event.role == "scripted" and event.line in self._lines:
                    turn = turns[event.line] = ChatTurn([])
            turn.events.append(event)
        turn.printed, turn.is_last = turn.printed + log.ended.printed_last, True
        return turns

    def ends_on_a_word(self, lines: int) -> bool:
        """Whether the last of so many lines only ends the chat, as `quit` does."""
        last = self.clean.get(lines - 1)
        return bool(
            last and last.is_last and not any(isinstance(e, ModelCall) for e in last.events)
        )

    def number_of(self, clean_event: Event) -> int:
        return self._numbers.get(clean_event.id, OPENING)


def further_turns(log: Log) -> list[list[Event]]:
    """The events of each turn that follows the scenario's own, its message first."""
    starts = {each.id for each in log.further_messages if each.role == "further"}
    turns: list[list[Event]] = []
    for event in log.events:
        if event.id in starts:
            turns.append([])
        if turns:
            turns[-1].append(event)
    return turns


def is_answered(turn: Sequence[Event]) -> bool:
    if isinstance(turn[0], UserRequest) and not turn[0].succeeded:
        return False
    calls = (each for each in turn if isinstance(each, ModelCall))
    return any(FURTHER_ANSWER in each.turn.labels and each.arrived_whole for each in calls)


def _is_scripted(event: Event) -> TypeGuard[InputRead]:
    return isinstance(event, InputRead) and event.role == "scripted"
