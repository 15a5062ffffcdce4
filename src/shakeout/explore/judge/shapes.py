"""What a value must look like, learnt from two clean runs. Only the part that varies is masked."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from operator import eq

from shakeout.explore.judge.dates import DATE, Offset, may_be_an_id, offsets_of
from shakeout.explore.judge.encodings import readable
from shakeout.explore.judge.words import IN_A_WORD, UNSPACED, WORDS, Words
from shakeout.explore.log.log import Calendar

_UUID = r"[0-9a-fA-F]{8}-[0-9a-fA-F-]{27}"
_TOKEN = re.compile(
    rf"{_UUID}|{DATE.pattern}|-?\d+\.\d+(?:e-?\d+)?|{IN_A_WORD}+|[{UNSPACED}]+|\s+|.", re.DOTALL
)
_SEPARATOR = re.compile(r"[\s,;&|<>\"]")  # between values, and never inside an id
_NOTHING = ("None", "null", "undefined")
_JOINER = re.compile(r"[-_+/=.:]{0,2}")  # random tokens hold these, at times in the same place
_SOME_WORDS = re.compile(rf"{WORDS}(?:\s*{WORDS})*")
_ANY_WORDS = re.compile(rf"(?:{_SOME_WORDS.pattern}|{'|'.join(_NOTHING)})?")
_TIME_TAKEN = re.compile(r"\b\d+\.\d+(?= ?(?:s|secs?|seconds)\b)|\b\d+(?:\.\d+)?(?= ?ms\b)")
_MOST_TOKENS_ALIGNED = 2_000
_LONG_ID = 8


@dataclass(frozen=True)
class Setting:
    """When a value was written, and what the model had to say in that run."""

    calendar: Calendar = field(default_factory=Calendar)
    elapsed: float = 0.0
    words: Words = field(default_factory=Words)

    def text_of(self, value: object) -> str:
        if not isinstance(value, str):
            return json.dumps(value)
        return _SOME_WORDS.sub(WORDS, self.words.masked(readable(self.words.masked(value))))


@dataclass(frozen=True)
class _Gap:
    first: str
    second: str

    def holds(self, text: str) -> bool:
        # "None" or nothing in place of an id is a difference, though ids do vary.
        seen = self.first + self.second
        has_room = WORDS in self.first or any(map(str.isspace, seen))
        is_one_value = has_room or all(each in seen for each in _SEPARATOR.findall(text))
        return len(text) >= self.least and is_one_value and (text not in _NOTHING or text in seen)

    @property
    def least(self) -> int:
        shortest = min(len(self.first), len(self.second))
        is_decimal = bool(re.fullmatch(r"-?\d+\.\d+", self.first))
        return shortest // 2 if shortest >= _LONG_ID and not is_decimal else min(shortest, 1)


@dataclass(frozen=True)
class _Date:
    text: str
    offsets: tuple[Offset, ...]

    def holds(self, text: str, setting: Setting) -> bool:
        if text == self.text:
            return True
        offsets = offsets_of(text, setting.calendar, setting.elapsed)
        return any(mine.overlaps(each) for mine in self.offsets for each in offsets)


_Part = str | _Gap | _Date  # a text stands for itself, and WORDS for whatever the model said


@dataclass(frozen=True)
class Shape:
    example: object
    parts: tuple[_Part, ...] | None = None  # None if only the example will do

    @classmethod
    def learn(
        cls,
        first: object,
        at_first: Setting,
        second: object,
        at_second: Setting,
        *,
        is_output: bool = False,
    ) -> "Shape":
        one, other = at_first.text_of(first), at_second.text_of(second)
        if is_output:  # two runs often take the same time by chance, and a third does not
            other = _TIME_TAKEN.sub(r"\g<0>1", other)
        if one == other and first == second and WORDS not in one and not DATE.search(one):
            return cls(first)
        pairs = _aligned(_TOKEN.findall(one), _TOKEN.findall(other))
        parts = _joined([_part(a, at_first, b, at_second) for a, b in pairs])
        is_text = isinstance(first, str) and isinstance(second, str)
        if not is_text and any(isinstance(each, _Gap) for each in parts):
            return cls(first, (_Gap("0", "0"),))
        return cls(first, parts)

    @property
    def has_gaps(self) -> bool:
        return any(isinstance(each, _Gap) for each in self.parts or ())

    @property
    def is_all_gap(self) -> bool:
        return self.has_gaps and not any(map(str.isalnum, "".join(self.steady_texts)))

    @property
    def holds_words(self) -> bool:
        return WORDS in (self.parts or ())

    @property
    def steady_texts(self) -> list[str]:
        parts = (str(self.example),) if self.parts is None else self.parts
        return [each for each in parts if isinstance(each, str) and each != WORDS]

    def fits(self, value: object, setting: Setting, *, or_no_words: bool = False) -> bool:
        """With `or_no_words`, the model's words may be missing, as after an empty reply."""
        if value == self.example:
            return True
        if value is None:
            return or_no_words and self.parts == (WORDS,)
        if self.parts is None or isinstance(value, str) != isinstance(self.example, str):
            return False
        words = _ANY_WORDS if or_no_words else _SOME_WORDS
        # Now and then a random id is valid base64, so a text is also tried as it stands.
        texts = {setting.text_of(value), *([value] if isinstance(value, str) else [])}
        return any(_follows(each, self.parts, setting, words) for each in texts)


def _aligned(one: list[str], other: list[str]) -> Iterator[tuple[str, str]]:
    """Value by value where both have the same separators, as two tables do, however long."""
    (ours, our_frame), (theirs, their_frame) = _runs_of(one), _runs_of(other)
    if our_frame == their_frame:
        for a, b in zip(ours, theirs, strict=True):
            yield from _aligned_freely(a, b)
    else:
        yield from _aligned_freely(one, other)


def _runs_of(tokens: list[str]) -> tuple[list[list[str]], list[object]]:
    """The values and the separators between them, and what is left without the values."""
    groups = groupby(tokens, lambda each: bool(_SEPARATOR.match(each)))
    runs = [(separates, list(run)) for separates, run in groups]
    return [run for _, run in runs], [separates and run for separates, run in runs]


def _aligned_freely(one: list[str], other: list[str]) -> Iterator[tuple[str, str]]:
    head = _shared_length(one, other)
    tail = _shared_length(one[head:][::-1], other[head:][::-1])
    a, b = one[head : len(one) - tail], other[head : len(other) - tail]
    yield from zip(one[:head], other[:head], strict=True)
    # Texts of one layout are paired in place: 11:47 and 12:11 have no 11 in common.
    is_alike = list(map(_layout, a)) == list(map(_layout, b))
    if is_alike or max(len(a), len(b)) > _MOST_TOKENS_ALIGNED:
        blocks = [(0, len(a), 0, len(b))]
    else:
        blocks = [each[1:] for each in SequenceMatcher(None, a, b, autojunk=False).get_opcodes()]
    for a_start, a_end, b_start, b_end in blocks:
        ours, theirs = a[a_start:a_end], b[b_start:b_end]
        if len(ours) == len(theirs):
            yield from zip(ours, theirs, strict=True)
        else:
            yield "".join(ours), "".join(theirs)
    yield from ((each, each) for each in one[len(one) - tail :])


def _shared_length(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in takewhile(bool, map(eq, one, other)))


def _layout(token: str) -> str:
    return "" if token[-1].isalnum() else token


def _part(one: str, at_first: Setting, other: str, at_second: Setting) -> _Part:
    if DATE.fullmatch(one) and not (one == other and may_be_an_id(one, at_first.calendar)):
        later = offsets_of(other, at_second.calendar, at_second.elapsed)
        offsets = offsets_of(one, at_first.calendar, at_first.elapsed)
        if steady := tuple(each for each in offsets if any(map(each.overlaps, later))):
            return _Date(one, steady)
    return one if one == other else _Gap(one, other)


def _joined(parts: Sequence[_Part]) -> tuple[_Part, ...]:
    """Runs of text become one. So does a gap with whatever touches it, but for steady text."""
    runs: list[_Part] = []
    for is_text, run in groupby(parts, lambda each: isinstance(each, str) and each != WORDS):
        members = list(run)
        runs += ["".join(map(str, members))] if is_text else members
    joined: list[_Part] = []
    for part in runs:
        between = joined[-1] if len(joined) > 1 and isinstance(part, _Gap) else None
        if isinstance(between, str) and _JOINER.fullmatch(between) and isinstance(joined[-2], _Gap):
            part = _spanning(joined.pop(), part)
        if (
            joined
            and isinstance(joined[-1], _Gap)
            and not (isinstance(part, str) and part != WORDS)
        ):
            part = _spanning(joined.pop(), part)
        joined.append(part)
    return tuple(joined)


def _spanning(*parts: _Part) -> _Gap:
    def sides(part: _Part) -> tuple[str, str]:
        if isinstance(part, _Gap):
            return part.first, part.second
        return (part, part) if isinstance(part, str) else (part.text, part.text)

    firsts, seconds = zip(*map(sides, parts), strict=True)
    return _Gap("".join(firsts), "".join(seconds))


def _follows(text: str, parts: Sequence[_Part], setting: Setting, words: re.Pattern[str]) -> bool:
    """Without backtracking, so that no value can make it slow."""
    at = 0
    for index, part in enumerate(parts):
        if isinstance(part, _Gap):
            rest = parts[index + 1 : index + 3]
            follower = str(rest[0]) if rest else ""
            end = (
                len(text) - len(follower) if len(rest) < 2 else text.find(follower, at + part.least)
            )
            if end < at or not part.holds(text[at:end]):
                return False
            at = end
        elif isinstance(part, _Date) or part == WORDS:
            found = (words if part == WORDS else DATE).match(text, at)
            if found is None or (isinstance(part, _Date) and not part.holds(found[0], setting)):
                return False
            at = found.end()
        elif text.startswith(part, at):
            at += len(part)
        else:
            return False
    return at == len(text)
