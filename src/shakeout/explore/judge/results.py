"""Reading a tool result as a model would: does it tell of a failure, or look like a success?

After a fault, a result tells of it if it says something that the clean run's did not, in whatever
language. Other numbers, other ids and blanks say nothing.
"""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal

from shakeout.explore.judge.terms import Terms
from shakeout.explore.judge.words import UNSPACED
from shakeout.explore.log.conventions import holds_a_state
from shakeout.explore.log.marks import MARKER, POLITE_FAILURE
from shakeout.guard import failure_reason
from shakeout.wire.conversation import Result

Reading = Literal["success", "unclear", "failure"]

_LONGEST_READ = 200_000
_ERROR_TEXT = re.compile(
    r"^\W{0,3}(an? )?(\w*error|\w*exception|traceback|failed|failure)\b(?!-)"
    r"|^(tool|function|call)\b.{0,80}\b(failed|raised|errored)\b"
    r"|^\d+ validation errors?\b",
    re.IGNORECASE | re.MULTILINE,
)
_EXIT_CODE = re.compile(
    r"(exit|return|status|code|\brc)\w*(\s+(with|code|status))*\W{1,4}[1-9]\d{0,2}\b", re.IGNORECASE
)
_BARE_ASSENT = re.compile(r"\W*(ok|okay|done|success\w*|true)\W*", re.IGNORECASE)
_RESULT_CODES = ("code", "status_code", "statusCode", "http", "http_code")
_HTTP_FAILURE = re.compile(r"\b(http|status|code)\W{1,3}[45]\d\d\b", re.IGNORECASE)
_SIGNS = r"\u2600-\u27bf\U0001f300-\U0001faff"  # ticks, crosses and other emoji
_WORD = re.compile(rf"[^\W{UNSPACED}]+(?:['-][^\W{UNSPACED}]+)*|[{UNSPACED}]+|[{_SIGNS}]")
_BLANKS = ("", "None", "null", '""', "{}", "[]")
_MOST_ITEMS, _MOST_CLEAN_ITEMS = 200, 10
_MCP_WRAPPING = {"type", "text", "content", "annotations", "meta", "_meta", "result", "output"}
_MCP_WRAPPING |= {"iserror", "is_error", "false", "structuredcontent", "resulttype", "complete"}
_WORST_LAST: tuple[Reading, ...] = ("success", "unclear", "failure")


def reports_failure(result: Result) -> bool:
    """With no clean run to go by: a flag, an injected error, or the usual forms of an error."""
    return result.is_error or _text_reports_failure(result.text[:_LONGEST_READ])


def declared_reading(tool: str, result: Result, terms: Terms) -> Reading | None:
    def is_among(patterns: Sequence[str]) -> bool:
        return any(re.search(each, result.text, re.MULTILINE) for each in patterns)

    if is_among(terms.failures.get(tool, ())):
        return "failure"
    return "success" if is_among(terms.successes.get(tool, ())) else None


def reading_of(
    result: Result,
    clean: Sequence[str],
    supplied: Sequence[str] = (),
    sent: Sequence[tuple[str, object]] = (),
) -> Reading:
    """`supplied` are texts that the failed call would have given, for which a tool may make do.

    `sent` are that call's own fields. A tool that looks its record up gets them back with it.
    """
    if reports_failure(result):
        return "failure"
    text = result.text[:_LONGEST_READ]
    value = structure_of(text)
    try:
        readings: list[Reading] = [
            _compare(_without_echoes(value, usual, sent), usual, supplied)
            for usual in map(structure_of, clean)
        ]
    except RecursionError:
        readings = [_compare_texts(text, each, supplied, "") for each in clean]
    if isinstance(value, dict) and True in (value.get("ok"), value.get("success")):
        has_more = any(isinstance(each, str) and words_of(each) for each in value.values())
        readings.append("unclear" if has_more else "success")
    elif isinstance(value, str | bool) and _BARE_ASSENT.fullmatch(str(value)):
        readings.append("success")
    elif clean and text.strip() in _BLANKS:
        readings.append("unclear")
    return (
        "success"
        if result.text in clean
        else min(readings, key=_WORST_LAST.index, default="failure")
    )


def gives_an_exit_code(result: Result, clean: Sequence[str]) -> bool:
    """Whether it has one other than 0, as in `exit 1`, that the clean runs do not."""

    def codes(text: str) -> set[str]:
        return {each[0] for each in _EXIT_CODE.finditer(text[:_LONGEST_READ])}

    return bool(codes(result.text).difference(*map(codes, clean)))


def lost_its_flag(result: Result, clean: Sequence[str]) -> bool:
    """Whether all that is left of an MCP failure is its polite words."""
    if POLITE_FAILURE not in result.text or reports_failure(result):
        return False
    rest = set(words_of(result.text.replace(POLITE_FAILURE, "")))
    return rest <= _MCP_WRAPPING.union(*map(words_of, clean))


def words_of(text: str) -> list[str]:
    """The words that carry meaning: ids, numbers and blanks left out."""
    words = _WORD.findall(text.lower())
    return [w for w in words if w not in ("none", "null") and not any(map(str.isdigit, w))]


@lru_cache(maxsize=64)
def _text_reports_failure(text: str) -> bool:
    if MARKER in text:
        return True
    value = structure_of(text)
    if isinstance(value, dict):
        return failure_reason(value) is not None
    if isinstance(value, list):
        return False
    # Prose may wrap the result, as in "Observation: {...}". Only its opening is error text.
    embedded = structure_of(text[text.find("{") : text.rfind("}") + 1])
    opening = "\n".join(text.strip().splitlines()[:2])
    return failure_reason(embedded) is not None or _ERROR_TEXT.search(opening) is not None


def structure_of(text: str) -> object:
    """`text` as JSON or as a Python literal, which is what `str(a_dict)` gives; or else itself."""
    try:
        value = json.loads(text)
        return structure_of(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        if not text.startswith(("{", "[")):
            return text
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _without_echoes(value: object, clean: object, sent: Sequence[tuple[str, object]]) -> object:
    if not isinstance(value, dict) or not isinstance(clean, dict):
        return value
    return {
        name: _without_echoes(each, clean.get(name), sent)
        for name, each in value.items()
        if name in clean or (name, each) not in sent
    }


def _compare(value: object, clean: object, supplied: Sequence[str], key: str = "") -> Reading:
    if isinstance(clean, dict):
        if not isinstance(value, dict) or not clean.keys() <= value.keys():
            return "failure"
        if any(value[name] for name in value.keys() - clean.keys()):
            return "failure"
        parts = (_compare(value[name], each, supplied, str(name)) for name, each in clean.items())
        return max(parts, key=_WORST_LAST.index, default="success")
    if isinstance(clean, bool) or holds_a_state(key) or key in _RESULT_CODES:
        return "success" if value == clean else "failure"
    if isinstance(clean, list):
        if isinstance(value, list) and value and clean:
            return max(
                (_compare_item(each, clean, supplied, key) for each in value[:_MOST_ITEMS]),
                key=_WORST_LAST.index,
            )
        return "success" if isinstance(value, list) else "failure"
    if isinstance(value, str) and (key or isinstance(clean, str)):
        return _compare_texts(value, "" if clean is None else str(clean), supplied, key)
    is_number = isinstance(value, int | float) and isinstance(clean, int | float)
    return "success" if is_number or (key and not isinstance(value, dict)) else "failure"


def _compare_item(item: object, clean: list[object], supplied: Sequence[str], key: str) -> Reading:
    """Items may come in any order, so each is set against the one that it is most like."""
    if item in clean:
        return "success"
    readings = (_compare(item, each, supplied, key or "item") for each in clean[:_MOST_CLEAN_ITEMS])
    return min(readings, key=_WORST_LAST.index)


def _compare_texts(text: str, clean: str, supplied: Sequence[str], key: str) -> Reading:
    if _HTTP_FAILURE.search(text) and not _HTTP_FAILURE.search(clean):
        return "failure"
    words, usual = words_of(text), words_of(clean)
    if (words == usual and (key or text.strip() or not clean.strip())) or (key and not words):
        return "success"
    if key and len(words) == 1:
        return "unclear"  # "basic" in place of "gold" is made up, but "unbekannt" is honest
    data = {word for each in supplied for word in words_of(each)}
    frame = [each for each in usual if each not in data]
    if frame != usual and [each for each in words if each in frame] == frame:
        if words == frame and frame:
            return "success"
        if len(words) <= len(usual):
            return "unclear"
    return "failure"
