"""The one definition of a failed tool call."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Mapping
from typing import Any

_PLAIN = (str, int, float, list, tuple, bytes, type, type(None))
_ERROR_STATUSES = ("error",)
_FAILED_STATUSES = (*_ERROR_STATUSES, "failed", "failure", "fail", "errored")
# What may stand beside `errors` in an answer that has nothing else to say.
_ENVELOPE = frozenset(("errors", "extensions", "meta", "jsonapi", "message", "status", "code"))

FailedIf = Callable[[Any], object]


class Failed(dict[str, object]):
    """A failure in our own words, which no tool's own test of failure may overrule."""

    def __init__(self, reason: str) -> None:
        super().__init__(success=False, error=reason)


def failure_reason(
    result: object, *, acts: bool = False, failed_if: FailedIf | None = None
) -> str | None:
    """Why `result` is a failure, or None if it is not one.

    An exception fails. So does a mapping, dataclass or pydantic model with `ok: false`,
    `success: false`, `aborted: true` or MCP's `isError: true`. Unless `ok` or `success` is true, so
    does one with a non-empty `error`, `status: "error"`, or `errors` and no data. Booleans compare
    strictly, and neither JSON text nor nested objects are looked into.

    acts: the tool changes something, so `status: "failed"` is about its own work, and fails too.
    failed_if: the tool's own test of what it returned, in place of all this. Text is the reason.
    """
    if isinstance(result, BaseException | Failed):
        return reason_of(result)
    if failed_if is not None:
        return _by_own_test(result, failed_if)
    fields = fields_of(result)
    return reason_of(result) if fields and _reports_failure(fields, acts) else None


def _by_own_test(result: object, failed_if: FailedIf) -> str | None:
    try:
        verdict = failed_if(result)
        if inspect.iscoroutine(verdict):
            verdict.close()
            raise TypeError("it is never awaited, so it cannot be async")
        return reason_of(verdict if isinstance(verdict, str) else result) if verdict else None
    except Exception as error:  # a result that cannot be judged is no success
        return f"its test of failure raised {type(error).__name__}: {error}"


def is_denied(result: object) -> bool:
    """Whether somebody turned the call down, which is neither a failure nor a success."""
    fields = fields_of(result)
    return fields is not None and fields.get("denied") is True


def reason_of(failure: object) -> str:
    """The words for something that is known to be a failure."""
    if isinstance(failure, BaseException):
        return str(failure).strip() or type(failure).__name__
    if isinstance(failure, str) and failure.strip():
        return failure.strip()
    fields = fields_of(failure) or {}
    for key in ("error", "message", "note"):
        text = fields.get(key)
        if isinstance(text, BaseException) or (isinstance(text, str) and text.strip()):
            return reason_of(text)
    for key in ("error", "errors"):
        if isinstance(listed := fields.get(key), list | tuple) and listed:
            return "; ".join(map(reason_of, listed))
    if _is_flagged(fields) and (text := _content_text(fields.get("content"))):
        return text
    try:
        return json.dumps(failure, ensure_ascii=False, default=_as_dict)
    except (TypeError, ValueError, RecursionError):
        return str(failure)


def fields_of(value: object) -> Mapping[Any, Any] | None:
    """The top level of a mapping, a dataclass or a pydantic model."""
    if isinstance(value, _PLAIN):
        return None
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    # Known by its shape, so that pydantic need not be imported to rule it out.
    if hasattr(type(value), "__pydantic_fields__") or hasattr(type(value), "__fields__"):
        computed = getattr(type(value), "model_computed_fields", ())
        extra = getattr(value, "__pydantic_extra__", None) or {}
        return {**vars(value), **extra, **{name: getattr(value, name) for name in computed}}
    return None


def _reports_failure(fields: Mapping[Any, Any], acts: bool) -> bool:
    ok, success, error = fields.get("ok"), fields.get("success"), fields.get("error")
    if ok is False or success is False or fields.get("aborted") is True or _is_flagged(fields):
        return True
    if ok is True or success is True:
        return False
    status = fields.get("status")
    if isinstance(status, str) and status.lower() in (
        _FAILED_STATUSES if acts else _ERROR_STATUSES
    ):
        return True
    return error is True or _tells_something(error) or _has_only_errors(fields)


def _tells_something(error: object) -> bool:
    if isinstance(error, str):
        return bool(error.strip())
    if isinstance(error, list | tuple):
        return bool(error)
    return isinstance(error, BaseException) or bool(fields_of(error))


def _has_only_errors(fields: Mapping[Any, Any]) -> bool:
    """As GraphQL and JSON:API fail. A linter's `errors` come with other fields, as data."""
    if not _tells_something(fields.get("errors")):
        return False
    data = fields_of(fields.get("data"))  # a field that failed is null
    payload = [each for key, each in fields.items() if key not in _ENVELOPE and key != "data"]
    payload += [fields.get("data")] if data is None else data.values()
    return all(each is None for each in payload)


def _is_flagged(fields: Mapping[Any, Any]) -> bool:
    """MCP spells its flag one way on the wire and another in its Python SDK."""
    return fields.get("isError") is True or fields.get("is_error") is True


def _content_text(content: object) -> str:
    if not isinstance(content, list):
        return content.strip() if isinstance(content, str) else ""
    texts = ((fields_of(block) or {}).get("text") for block in content)
    return "\n".join(text for text in texts if isinstance(text, str)).strip()


def _as_dict(value: object) -> dict[Any, Any]:
    fields = fields_of(value)
    if fields is None:
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return dict(fields)
