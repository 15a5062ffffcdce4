"""What a provider's error says about trying again, whichever library has wrapped it."""

import math
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from shakeout.guard.core.classifier import fields_of
from shakeout.guard.core.errors import BadReplyError

_DEEPEST_CAUSE = 8
# Some frameworks keep an error from inside a reply only as text.
_QUOTED_CODE = re.compile(r"""\bcode['"]?[=:] ?['"]?(\w+)""")
_LASTING = frozenset(
    (
        "invalid_request_error",
        "authentication_error",
        "permission_error",
        "not_found_error",
        "request_too_large",
        "invalid_image",
        "invalid_image_format",
        "invalid_image_mode",
        "invalid_image_url",
        "invalid_base64_image",
        "image_too_large",
        "image_too_small",
        "image_parse_error",
        "image_file_too_large",
        "image_file_not_found",
        "empty_image_file",
        "unsupported_image_media_type",
    )
)
_PERMANENT_CODES = frozenset(
    (
        "context_length_exceeded",
        "content_filter",
        "invalid_prompt",
        "bio_policy",
        "misalignment_policy_violation",
        "image_content_policy_violation",
        "data_residency_mismatch",
        "insufficient_quota",
        "billing_error",
        "billing_hard_limit_reached",
        "credit_balance_exhausted",
        "enforced_spend_limit_reached",
        "organization_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "project_spend_limit_exceeded",
        # A discarded reply uses up its thread. Given this error, the SDK sends the whole history.
        "thread_already_continued",
    )
)
# By name, so that no framework is imported to rule it out.
_PERMANENT_CLASSES = frozenset(
    (
        "ContentFilterError",
        "ContentFilterFinishReasonError",
        "ContextOverflowError",
        "ContextWindowExceededError",
        "ModelContextWindowExceededError",
        "ModelQuotaExceededError",
        "ModelRefusalError",
        "OpenAIRefusalError",
    )
)
# Where the provider gives no code, or a framework keeps none.
_PERMANENT_WORDS = (
    "prompt is too long",
    "maximum context length",
    "exceeds the context window",
    "exceeds the maximum number of tokens allowed",
    "credit balance is too low",
    "PerDayPerProject",  # Gemini's daily quota
    "reason='content_filter'",  # a whole reply of Responses, in the OpenAI Agents SDK
)


def is_permanent(error: Exception) -> bool:
    """A refusal, a content filter, an exhausted quota, or a context that is too long."""
    for each in _chain(error):
        if isinstance(each, BadReplyError):
            return each.flaw in ("filtered", "refused") or each.code in _PERMANENT_CODES
        if (
            _PERMANENT_CODES & _codes(each)
            or any(kind.__name__ in _PERMANENT_CLASSES for kind in type(each).__mro__)
            or any(words in str(each) for words in _PERMANENT_WORDS)
        ):
            return True
    return False


def is_transient(error: Exception) -> bool:
    """A `retry_if` that turns down what would only fail again, such as a bad key or request."""
    if is_permanent(error):
        return False
    for each in _chain(error):
        if isinstance(each, BadReplyError):
            return each.code not in _LASTING
        if (hint := _headers(each).get("x-should-retry")) in ("true", "false"):
            return hint == "true"
        status = getattr(each, "status_code", None) or getattr(each, "code", None)
        # Some vendors give a rate limit the type of an invalid request.
        if _LASTING & _codes(each) and status != 429:
            return False
        if isinstance(status, int) and 400 <= status < 600:
            return status in (408, 409, 429) or status >= 500
    return not isinstance(error, TypeError | AttributeError | NotImplementedError)


def retry_after(error: object) -> float:
    """The seconds that an error, or a tool's failure, asks us to wait, or 0."""
    if not isinstance(error, BaseException):
        return _number((fields_of(error) or {}).get("retry_after"))
    for each in _chain(error):
        headers = _headers(each)
        hints = (
            _number(headers.get("retry-after-ms")) / 1000,
            _number(headers.get("retry-after")) or _seconds_until(headers.get("retry-after")),
            _number(getattr(each, "retry_after", None)),
        )
        if seconds := next(filter(None, hints), 0.0):
            return seconds
    return 0.0


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(_DEEPEST_CAUSE):
        if error is None:
            return
        yield error
        error = error.__cause__


def _codes(error: BaseException) -> set[str]:
    codes = [getattr(error, name, None) for name in ("type", "code", "provider_error_code")]
    detail = getattr(error, "body", None)
    for key in ("error", "details", "error_code"):  # where Anthropic puts it
        detail = detail.get(key) if isinstance(detail, Mapping) else None
    codes += _QUOTED_CODE.findall(str(error))
    return {each for each in (*codes, detail) if isinstance(each, str)}


def _headers(error: BaseException) -> Mapping[str, str]:
    for holder in (error, getattr(error, "response", None)):
        if items := getattr(getattr(holder, "headers", None), "items", None):
            return {str(name).lower(): value for name, value in items()}
    return {}


def _number(value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        return 0.0 if math.isnan(number := float(value)) else max(number, 0.0)
    return 0.0


def _seconds_until(date: str | None) -> float:
    if not date:
        return 0.0
    from email.utils import mktime_tz, parsedate_tz

    with suppress(ValueError, OverflowError):
        if parsed := parsedate_tz(date):
            return max(mktime_tz(parsed) - time.time(), 0.0)
    return 0.0
