"""Dates and times inside values, as offsets from the clock of the run that wrote them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from shakeout.explore.judge.words import IN_A_WORD
from shakeout.explore.log.log import Calendar

_EPOCH = r"[1-3]\d{9}(?:\d{3}){0,3}(?:\.\d+)?"
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?"
_COMPACT = r"20\d{6}T\d{6}Z?"
_TIME_OF_DAY = r"\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?"
DATE = re.compile(
    rf"(?<!{IN_A_WORD})(?:{_ISO}|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}"
    rf"|\d\d? [A-Z][a-z]{{2,8}} \d{{4}}|[A-Z][a-z]{{2,8}} \d\d?, \d{{4}}|{_EPOCH}"
    rf"|{_COMPACT}|20\d{{6}}|{_TIME_OF_DAY})(?!{IN_A_WORD})|\d{{4}}年\d\d?月\d\d?日"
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
    "%Y年%m月%d日",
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


def is_the_time_of_writing(value: object, calendar: Calendar, elapsed: float) -> bool:
    """Whether this is nothing but a timestamp from within the run, in UTC or local time."""
    if not re.fullmatch(f"{_ISO}|{_EPOCH}", str(value)):
        return False
    now = (
        Offset((c, "moment"), at, at) for c in ("agent", "real") for at in (0, calendar.utc_offset)
    )
    offsets = offsets_of(str(value), calendar, elapsed)
    return any(each.overlaps(other) for each in now for other in offsets)


def without_the_present(value: object, calendar: Calendar) -> object:
    """What is left without its timestamps of the present; None if it is one."""
    if not is_about_now(value, calendar):
        return value
    if not isinstance(value, str):
        return None
    return re.sub(_ISO, lambda at: "" if is_about_now(at[0], calendar) else at[0], value) or None


def may_be_an_id(text: str, calendar: Calendar) -> bool:
    return bool(re.fullmatch(_EPOCH, text)) and not is_about_now(float(text), calendar)


def _readings(
    text: str, start: float, end: float, utc_offset: float
) -> Iterator[tuple[tuple[str, ...], float, float]]:
    def in_days(how: str, moment: float) -> Iterator[tuple[tuple[str, ...], float, float]]:
        day = moment // _DAY
        for zone, ahead in (("utc", 0.0), ("local", utc_offset)):
            yield (how, zone), day - (end + ahead) // _DAY, day - (start + ahead) // _DAY

    if (moment := _moment(text, start)) is not None:
        resolution = 60 if text.count(":") - bool(re.search(r"[+-]\d\d:\d\d$", text)) == 1 else 1
        least, most = moment - end - _SLACK_SECONDS, moment + resolution - start + _SLACK_SECONDS
        if re.fullmatch(_TIME_OF_DAY, text):  # of today, or from across midnight
            yield from ((("time",), least + days, most + days) for days in (-_DAY, 0, _DAY))
        else:
            yield ("moment",), least, most
            # A deadline such as "23:59:59, in 30 days" follows the date and not the time.
            yield from in_days(f"at {moment % _DAY}", moment)
        return
    for form in ("%Y%m%d",) if text.isdigit() else _DAY_FORMATS:
        with suppress(ValueError):
            date = datetime.strptime(re.sub("[/.]", "-", text), form).replace(tzinfo=UTC)
            yield from in_days(form, date.timestamp())


def _moment(text: str, start: float) -> float | None:
    """A time with no zone is read as UTC, which moves every offset alike."""
    if re.fullmatch(_EPOCH, text):
        return float(text) / 10.0 ** (len(text.partition(".")[0]) - 10)
    if re.fullmatch(_TIME_OF_DAY, text):
        text = f"{datetime.fromtimestamp(start, UTC).date()}T{text}"
    with suppress(ValueError):
        if ":" in text or re.fullmatch(_COMPACT, text):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None
