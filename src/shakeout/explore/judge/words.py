"""What the model said in a run, so that its words are known where the agent passes them on."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from shakeout.explore.log.events import ModelCall
from shakeout.explore.log.fields import last_name, leaves_of

WORDS = "\0"  # stands for the model's words in a text
# A shorter text turns up inside others by chance, so it counts only as a whole value.
_SHORTEST_QUOTE = 8


@dataclass(frozen=True)
class Words:
    texts: tuple[str, ...] = ()  # longest first
    fields: frozenset[tuple[str, object]] = frozenset()  # of structured answers

    @classmethod
    def of(cls, calls: Iterable[ModelCall]) -> "Words":
        texts: set[str] = set()
        fields: set[tuple[str, object]] = set()
        for said in (text for call in calls for text in _said_in(call)):
            texts.add(said)
            with suppress(ValueError, RecursionError):
                fields |= {(last_name(name), value) for name, value in leaves_of(json.loads(said))}
        texts |= {value for _, value in fields if isinstance(value, str)}
        spellings = {each.strip() for text in texts for each in (text, json.dumps(text)[1:-1])}
        ordered = sorted(spellings - {""}, key=lambda each: (-len(each), each))
        return cls(tuple(ordered), frozenset(fields))

    def masked(self, text: str) -> str:
        if text.strip() in self.texts:
            return text.replace(text.strip(), WORDS)
        for each in self.texts:
            if len(each) >= _SHORTEST_QUOTE:
                text = text.replace(each, WORDS)
        return text

    def are_in(self, text: object) -> bool:
        return isinstance(text, str) and self.masked(text) != text


def _said_in(call: ModelCall) -> Iterator[str]:
    if reply := call.delivery.reply:
        yield reply.text
        if call.turn.purpose != "call":
            yield from (each.arguments for each in reply.calls)
