"""A tool call's outcome, in the form that each layer needs. All of them ask the one classifier."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from shakeout.base.secrets import HIDDEN, Redactor, is_credential_field
from shakeout.guard.core.classifier import failure_reason, fields_of

Kind = Literal["success", "terminal_failure", "denied"]

redact = Redactor()


@dataclass(frozen=True, slots=True)
class Outcome:
    """One line of a run's ledger."""

    call_id: str
    tool: str
    args_digest: str
    kind: Kind
    summary: str  # the reason, for a failure
    result: Any = None  # what the tool returned or raised

    @property
    def success(self) -> bool:
        return self.kind == "success"

    @property
    def failed(self) -> bool:
        return self.kind == "terminal_failure"

    def event(self) -> dict[str, Any]:
        """The `tool-result` event. A failure has `error` and never `result`."""
        about = {"toolCallId": self.call_id, "toolName": self.tool, "argsDigest": self.args_digest}
        body = {"error": self.summary} if self.failed else {"result": plain(self.result)}
        return {"type": "tool-result", **about, **body}

    def for_model(self) -> str:
        """The result as text. A failure is JSON that begins with `"success": false`."""
        if self.failed:
            return failure_text(self.summary, self.result)
        if isinstance(self.result, str):
            return self.result
        return json.dumps(plain(self.result), ensure_ascii=False)


def submission(call_id: str, result: object) -> dict[str, Any]:
    """What a remote tool runner sends to `Run.settle`, for what its tool returned or raised."""
    reason = failure_reason(result)
    body = {"result": plain(result)} if reason is None else {"error": reason}
    return {"toolCallId": call_id, **body}


def failure_text(reason: str, result: object = None) -> str:
    """The failure's other fields come along, as they may tell the model how to do better."""
    fields = fields_of(result) or {}
    details = plain({k: v for k, v in fields.items() if k not in ("success", "ok")})
    if not isinstance(details.get("error"), dict):
        # The text of an exception was not written for the model, and may quote a credential.
        details["error"] = redact(reason)
    return json.dumps({"success": False, **details}, ensure_ascii=False)


def read_json(text: object) -> Any:
    """The object that JSON text holds, or else `text` itself."""
    if isinstance(text, str) and text.lstrip().startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            pass
    return text


def plain(value: object) -> Any:
    """`value` in JSON's own types, with text for whatever has no such form."""
    if value is None or isinstance(value, str | int):
        return value
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(value, fallback=str, inf_nan_mode="strings")
    except ValueError:  # it contains itself, or bytes that are not text
        if isinstance(value, Mapping):
            return {str(key): str(each) for key, each in value.items()}
        return str(value)


def without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: HIDDEN if is_credential_field(key) else without_secrets(each)
            for key, each in value.items()
        }
    if isinstance(value, list):
        return [without_secrets(each) for each in value]
    return redact(value) if isinstance(value, str) else value


_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), default=plain).encode


def digest(value: object) -> str:
    try:
        text = _canonical(value)
    except (TypeError, ValueError):  # keys that cannot be sorted or are not text
        text = _canonical(plain(value))
    return hashlib.sha256(text.encode()).hexdigest()
