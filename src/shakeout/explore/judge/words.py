"""What the model said in a run, so that its words are known where the agent passes them on."""

import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from shakeout.explore.log.events import ModelCall
from shakeout.explore.log.fields import last_name, leaves_of

WORDS = "\0"  # stands for the model's words in a text
# A shorter text turns up inside others by chance, so it counts only as a whole value.
_SHORTEST_QUOTE = 8
# Scripts in which a number or an id touches the words around it: Thai, Japanese, Chinese and so on.
UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
IN_A_WORD = rf"[^\W_{UNSPACED}]"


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
        spellings = {each.strip() for text in texts for each in _spellings(text)}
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


def whole_word(text: str) -> re.Pattern[str]:
    return re.compile(f"(?<!{IN_A_WORD}){re.escape(text)}(?!{IN_A_WORD})")


def _spellings(text: str) -> Iterator[str]:
    """As it is, in JSON, and in HTML or XML."""
    yield json.dumps(text)[1:-1]
    for each in (text, html.escape(text), html.escape(text, quote=False)):
        yield from (each.replace("\n", end) for end in ("\n", " ", "<br>", "<br/>", "<br />"))


def _said_in(call: ModelCall) -> Iterator[str]:
    if reply := call.delivery.reply:
        yield reply.text
        if call.turn.purpose != "call":
            yield from (each.arguments for each in reply.calls)
