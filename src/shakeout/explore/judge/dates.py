"""Dates and times inside values, as offsets from the clock of the run that wrote them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from shakeout.explore.log.log import Calendar

_EPOCH = r"[1-3]\d{9}(?:\d{3}){0,3}(?:\.\d+)?"
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_TIME_OF_DAY = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
DATE = re.compile(
    rf"(?<![^\W_])(?:{_ISO}|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}"
    rf"|\d\d? [A-Z][a-z]{{2,8}} \d{{4}}|[A-Z][a-z]{{2,8}} \d\d?, \d{{4}}|{_EPOCH}|20\d{{6}}"
    rf"|{_TIME_OF_DAY})(?![^\W_])"
)
# 01/02/2027 is read both ways. Only a reading that holds in both clean runs is kept.
_DAY_FORMATS = (
    "%Y-%m-%d",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%B %d, %Y",
    "%b %d, %Y",
)
_DAY = 86_400
_SLACK_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Offset:
    """How far ahead of the clock a date may be. It was taken at some time in the run so far."""

    reading: tuple[str, ...]  # whose clock it is set against, and how the text is read
    least: float
    most: float

    def overlaps(self, other: "Offset") -> bool:
        same_reading = self.reading == other.reading
        return same_reading and self.least <= other.most and other.least <= self.most


def offsets_of(text: str, calendar: Calendar, elapsed: float) -> list[Offset]:
    """A database server or a Node program keeps the real date, so both clocks are tried."""
    clocks = {"agent": calendar.began + calendar.shift, "real": calendar.began}
    return [
        Offset((whose, *reading), least, most)
        for whose, start in clocks.items()
        for reading, least, most in _readings(text, start, start + elapsed, calendar.utc_offset)
    ]


def is_about_now(value: object, calendar: Calendar) -> bool:
    """Whether this is a timestamp of the present, in epoch or ISO form."""
    if isinstance(value, int | float):
        now = calendar.began
        return any((now - 2 * _DAY) * unit < value < (now + 2 * _DAY) * unit for unit in (1, 1000))
    stamps = re.findall(_ISO, value) if isinstance(value, str) else ()
    offsets = (offset for each in stamps for offset in offsets_of(each, calendar, 0))
    return any(abs(each.least) < 2 * _DAY for each in offsets)


def may_be_an_id(text: str, calendar: Calendar) -> bool:
    return bool(re.fullmatch(_EPOCH, text)) and not is_about_now(float(text), calendar)


def _readings(
    text: str, start: float, end: float, utc_offset: float
) -> Iterator[tuple[tuple[str, ...], float, float]]:
    if (moment := _moment(text, start)) is not None:
        resolution = 60 if text.count(":") - bool(re.search(r"[+-]\d\d:\d\d$", text)) == 1 else 1
        yield (), moment - end - _SLACK_SECONDS, moment + resolution - start + _SLACK_SECONDS
        return
    for form in ("%Y%m%d",) if text.isdigit() else _DAY_FORMATS:
        with suppress(ValueError):
            date = datetime.strptime(re.sub("[/.]", "-", text), form).replace(tzinfo=UTC)
            day = date.timestamp() // _DAY
            for zone, ahead in (("utc", 0.0), ("local", utc_offset)):
                yield (form, zone), day - (end + ahead) // _DAY, day - (start + ahead) // _DAY


def _moment(text: str, start: float) -> float | None:
    """A time with no zone is read as UTC, which moves every offset alike."""
    if re.fullmatch(_EPOCH, text):
        return float(text) / 10.0 ** (len(text.partition(".")[0]) - 10)
    if re.fullmatch(_TIME_OF_DAY, text):
        text = f"{datetime.fromtimestamp(start, UTC).date()}T{text}"
    with suppress(ValueError):
        if ":" in text:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
