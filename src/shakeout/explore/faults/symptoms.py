"""What the caller of a faulted action gets, in the terms of each layer."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from shakeout.explore.log.events import Action, McpCall
from shakeout.explore.log.marks import MARKER, POLITE_FAILURE
from shakeout.wire import mcp

# An answer; a broken connection; nothing; the end of the server; the end of the agent.
Ending = Literal["answer", "reset", "silence", "death", "kill"]


@dataclass(frozen=True, eq=False)
class Symptom:
    ending: Ending = "answer"
    status: int = 200
    error: str | None = None  # the text of an HTTP or MCP error, or of an exception
    value: object = None  # what is returned where nothing is raised
    mcp_result: dict[str, Any] | None = None

    def over_http(self, action: Action, request_id: object) -> tuple[int, bytes]:
        """The status and body, where it ends with an answer."""
        if self.error is not None:
            return self.status, json.dumps({"error": self.error}).encode()
        if isinstance(action, McpCall):
            answer = {"jsonrpc": "2.0", "id": request_id} | (self.mcp_result or {})
            return self.status, json.dumps(answer).encode()
        body = self.value if isinstance(self.value, str) else json.dumps(self.value)
        return self.status, body.encode()

    def in_process(self, action: Action, *, as_text: bool) -> dict[str, Any]:
        """The order for a call that crosses no socket: see launch/inside/_shakeout/actions.py."""
        if self.ending in ("silence", "kill", "death"):
            return {"then": "die" if self.ending == "death" else "wait"}
        if isinstance(action, McpCall):
            return {"then": "replace", "value": self.mcp_result or mcp.error(self.error or "")}
        if self.error is not None:
            return {"then": "raise", "message": self.error}
        is_plain = isinstance(self.value, str) or not as_text
        return {"then": "replace", "value": self.value if is_plain else json.dumps(self.value)}


_GARBLED = f"<html><body>\ufffd\ufffd {MARKER}</bo"

UNAVAILABLE = Symptom(status=503, error=f"service unavailable ({MARKER})")
LOCKED = Symptom(error=f"database is locked ({MARKER})")
GATEWAY_TIMEOUT = Symptom(status=504, error=f"gateway timeout ({MARKER})")
RESET = Symptom("reset", error=f"the connection was lost ({MARKER})")
DECLINED = Symptom(
    value={"ok": False, "error": f"the request was declined ({MARKER})"},
    mcp_result=mcp.text_result(POLITE_FAILURE, is_error=True),
)
GARBAGE = Symptom(value=_GARBLED, mcp_result=mcp.text_result(_GARBLED, is_error=False))
SILENCE = Symptom("silence")
SERVER_DEATH = Symptom("death")
KILL = Symptom("kill")
