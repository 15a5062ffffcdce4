"""The turns of a chat loop, whose exit code says nothing about any one of them."""

from dataclasses import dataclass

from shakeout.explore.log.events import Event, InputRead, ModelCall, Started
from shakeout.explore.log.log import Log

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
            if isinstance(event, InputRead) and (last is None or last.turn.purpose != "call"):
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
                if event.line in self._lines:
                    turn = turns[event.line] = ChatTurn([])
            turn.events.append(event)
        turn.printed, turn.is_last = turn.printed + log.ended.printed_last, True
        return turns

    def number_of(self, clean_event: Event) -> int:
        return self._numbers.get(clean_event.id, OPENING)
