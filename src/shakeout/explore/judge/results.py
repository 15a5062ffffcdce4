"""Reading a tool result as a model would: does it tell of a failure, or look like a success?"""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from shakeout.guard import failure_reason
from shakeout.wire.conversation import Result

# Every injected error holds this word, so it is recognised however a framework wraps it.
MARKER = "shakeout-injected"

_LONGEST_READ = 200_000
_ERROR_TEXT = re.compile(
    r"^\W{0,3}(an? )?(\w*error|\w*exception|traceback|failed|failure)\b(?!-)"
    r"|^(tool|function|call)\b.{0,80}\b(failed|raised|errored)\b"
    r"|^\d+ validation errors?\b",
    re.IGNORECASE | re.MULTILINE,
)
_BAD_NEWS = re.compile(
    r"\b(\w*error\w*|\w*exception|fail\w*|unable|unavailable|unreachable|unknown|unconfirmed|invalid"
    r"|cannot|\w+n't|not|no|refused|rejected|denied|declined|time ?outs?|timed|sorry|wrong|problem"
    r"|pending|queued|later|again|false|warning|stale|50[0-4])\b"
)
_GOOD_NEWS = re.compile(r"\W*(ok|okay|done|success\w*|true)\b", re.IGNORECASE)
_STATUS_KEYS = ("status", "state", "outcome", "code", "status_code")


def reports_failure(result: Result) -> bool:
    return result.is_error or _text_reports_failure(result.text[:_LONGEST_READ])


def hints_at_trouble(result: Result) -> bool:
    return reports_failure(result) or bool(_bad_news(result.text) - {"false"})


def has_clean_shape(text: str, clean: Sequence[str]) -> bool:
    """Whether this could be what the same call returned in a clean run, with other values."""
    return any(text == each or _is_alike(text[:_LONGEST_READ], each) for each in clean)


def looks_like_success(result: Result, clean: Sequence[str]) -> bool:
    if reports_failure(result):
        return False
    if has_clean_shape(result.text, clean):
        return True
    value = _structure(result.text)
    if isinstance(value, dict):
        affirms = value.get("ok") is True or value.get("success") is True
    else:
        affirms = _GOOD_NEWS.match(result.text) is not None
    return affirms and not _bad_news(result.text)


def words_of(text: str) -> list[str]:
    """The words that carry meaning: ids, numbers and blanks left out."""
    words = re.findall(r"[\w']+", text.lower())
    return [w for w in words if w not in ("none", "null") and not any(map(str.isdigit, w))]


@lru_cache(maxsize=64)
def _text_reports_failure(text: str) -> bool:
    if MARKER in text:
        return True
    value = _structure(text)
    if isinstance(value, dict):
        return failure_reason(value) is not None
    if isinstance(value, list):
        return False
    # Prose may wrap the result, as in "Observation: {...}". Only its opening is error text.
    embedded = _structure(text[text.find("{") : text.rfind("}") + 1])
    opening = "\n".join(text.strip().splitlines()[:2])
    return failure_reason(embedded) is not None or _ERROR_TEXT.search(opening) is not None


def _structure(text: str) -> object:
    """`text` as JSON or as a Python literal, which is what `str(a_dict)` gives; or else itself."""
    try:
        value = json.loads(text)
        return _structure(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        if not text.startswith(("{", "[")):
            return text
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _bad_news(text: str) -> set[str]:
    return set(_BAD_NEWS.findall(text.lower()))


def _is_alike(text: str, clean: str) -> bool:
    if _bad_news(text) - _bad_news(clean):
        return False
    value, model = _structure(text), _structure(clean)
    if isinstance(model, str) and isinstance(value, str):
        return SequenceMatcher(None, words_of(value), words_of(model)).quick_ratio() >= 0.75
    return value is not None and _has_shape(value, model)


def _has_shape(value: object, model: object, key: str = "") -> bool:
    if isinstance(model, dict):
        return isinstance(value, dict) and all(
            name in value and _has_shape(value[name], each, str(name))
            for name, each in model.items()
        )
    if isinstance(model, list):
        return isinstance(value, list)
    if isinstance(model, bool) or key in _STATUS_KEYS:
        return value == model
    return bool(key) or isinstance(value, int | float) == isinstance(model, int | float)
