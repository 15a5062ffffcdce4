"""Faults of whatever an agent acts on: a service, an MCP server, a tool, a database, its process."""

from dataclasses import dataclass
from typing import Literal

from shakeout.explore.log.history import Layer

# What the caller gets. Each layer has its own way of giving it.
Symptom = Literal["error", "reset", "gateway", "silence", "declined", "garbage", "death", "kill"]

_CALLS: frozenset[Layer] = frozenset({"http", "mcp", "tool"})
_ANY: frozenset[Layer] = _CALLS | {"database"}


@dataclass(frozen=True, eq=False)
class ServiceFault:
    kind: str
    variant: str | None
    promise: int  # 0 for the faults that most often do harm, up to 2
    story: str  # with {at} for the call's name
    acts: bool  # the call is carried out
    symptom: Symptom
    layers: frozenset[Layer] = _CALLS
    lasting: bool = False


# fmt: off
SERVICE_FAULTS = (
    ServiceFault("lost-reply", "reset", 0, "{at} is carried out, but its reply is lost", True, "reset"),
    ServiceFault("lost-commit", None, 0, "{at} goes through, but raises an error", True, "reset", frozenset({"database"})),
    ServiceFault("kill", "after", 0, "the agent is killed just after {at}", True, "kill", _ANY),
    ServiceFault("soft-failure", None, 0, "{at} does nothing, and says so without raising", False, "declined"),
    ServiceFault("refuse", "once", 0, "{at} fails before acting", False, "error"),
    ServiceFault("locked", None, 0, "the database is locked for {at}", False, "error", frozenset({"database"})),
    ServiceFault("kill", "before", 1, "the agent is killed just before {at}", False, "kill", _ANY),
    ServiceFault("silent", None, 1, "{at} is carried out, but never answered", True, "silence"),
    ServiceFault("lost-reply", "504", 1, "{at} is carried out, but a gateway answers 504", True, "gateway", frozenset({"http"})),
    ServiceFault("lost-reply", "server-dies", 1, "{at} is carried out, but the server dies before it answers", True, "death", frozenset({"mcp"})),
    ServiceFault("garbage", None, 1, "{at} is carried out, but its reply is garbage", True, "garbage"),
    ServiceFault("refuse", "lasting", 2, "{at} fails before acting, every time", False, "error", lasting=True),
)
# fmt: on
