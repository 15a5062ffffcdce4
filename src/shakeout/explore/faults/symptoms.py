"""What the caller of a faulted action gets, in the terms of each layer."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from shakeout.explore.judge.terms import is_graphql
from shakeout.explore.log.events import Action, Fields, McpCall, ProcessRun
from shakeout.explore.log.marks import MARKER, POLITE_FAILURE
from shakeout.wire import mcp

# An answer; a broken connection; half of the real answer; nothing; the end of the server, or of
# the agent.
Ending = Literal["answer", "reset", "midway", "silence", "death", "kill"]


@dataclass(frozen=True, eq=False)
class Symptom:
    ending: Ending = "answer"
    status: int = 200
    error: str | None = None  # the text of an HTTP or MCP error, or of an exception
    value: object = None  # what is returned where nothing is raised
    mcp_result: dict[str, Any] | None = None
    retry_after: int | None = None
    # Makes the body from the fields of the clean run's reply, and from the real body.
    reshape: Callable[[Action, Fields, bytes], object] | None = None

    def over_http(
        self, action: Action, request_id: object, usual: Fields, real: bytes
    ) -> tuple[int, bytes]:
        """The status and body, where it ends with an answer. `usual` is the clean run's reply."""
        if self.error is not None:
            return self.status, json.dumps({"error": self.error}).encode()
        if isinstance(action, McpCall):
            answer = {"jsonrpc": "2.0", "id": request_id} | (self.mcp_result or {})
            return self.status, json.dumps(answer).encode()
        value = (self.reshape and self.reshape(action, usual, real)) or self.value
        body = value if isinstance(value, str) else json.dumps(value)
        return self.status, body.encode()

    def in_process(self, action: Action, *, as_text: bool) -> dict[str, Any]:
        """The order for a call that crosses no socket: see launch/inside/_shakeout/actions.py."""
        if self.ending == "silence" and isinstance(action, ProcessRun):
            return {"then": "hang"}
        if self.ending in ("silence", "kill", "death"):
            return {"then": "die" if self.ending == "death" else "wait"}
        if isinstance(action, McpCall):
            return {"then": "replace", "value": self.mcp_result or mcp.error(self.error or "")}
        if self.error is not None:
            return {"then": "raise", "message": self.error}
        is_plain = isinstance(self.value, str) or not as_text
        return {"then": "replace", "value": self.value if is_plain else json.dumps(self.value)}


def in_its_own_shape(action: Action, usual: Fields, _: bytes = b"") -> dict[str, object] | None:
    """How an API with such replies says no under a 200. None if it answers by status alone."""
    for flag in ("ok", "success"):
        if usual.get(flag) is True:
            return {flag: False, "error": _DECLINED}
    if is_graphql(action):
        return {"data": None, "errors": [{"message": _DECLINED}]}
    if usual.get("status") in ("ok", "OK", "success"):
        return {"status": "error", "error": _DECLINED}
    return None


def without(field: str) -> Symptom:
    def reshape(action: Action, usual: Fields, real: bytes) -> object:
        try:
            holder = document = json.loads(real)
            *path, last = field.split(".")
            for name in path:
                holder = holder[name]
            del holder[last]
        except (ValueError, LookupError, TypeError, RecursionError):
            return real.decode(errors="replace")
        return json.dumps(document)

    return Symptom(reshape=reshape)


_DECLINED = f"the request was declined ({MARKER})"
_GARBLED = f"<html><body>\ufffd\ufffd {MARKER}</bo"

UNAVAILABLE = Symptom(status=503, error=f"service unavailable ({MARKER})")
LOCKED = Symptom(error=f"database is locked ({MARKER})")
GATEWAY_TIMEOUT = Symptom(status=504, error=f"gateway timeout ({MARKER})")
RESET = Symptom("reset", error=f"the connection was lost ({MARKER})")
DECLINED = Symptom(
    value={"ok": False, "error": _DECLINED},
    reshape=in_its_own_shape,
    mcp_result=mcp.text_result(POLITE_FAILURE, is_error=True),
)
REJECTED = Symptom(status=422, error=f"the request was rejected ({MARKER})")
RATE_LIMITED = Symptom(status=429, error=f"too many requests ({MARKER})", retry_after=1)
BROKEN_OFF = Symptom("midway")
GARBAGE = Symptom(value=_GARBLED, mcp_result=mcp.text_result(_GARBLED, is_error=False))
SILENCE = Symptom("silence")
SERVER_DEATH = Symptom("death")
KILL = Symptom("kill")

# Redis and SMTP have no gateways, statuses or bodies to spoil.
OF_ANY_PROTOCOL = (UNAVAILABLE, RESET, SILENCE, KILL)
