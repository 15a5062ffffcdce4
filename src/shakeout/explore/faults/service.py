"""Faults of whatever an agent acts on: a service, an MCP server, a tool, a database, its process."""

from dataclasses import dataclass
from functools import cache

from shakeout.explore.faults import symptoms
from shakeout.explore.faults.symptoms import Symptom
from shakeout.explore.log.events import Layer

MISSING_FIELD = "missing-field"

_HTTP: frozenset[Layer] = frozenset({"http"})
_CALLS: frozenset[Layer] = frozenset({"http", "mcp", "tool"})
_PROCESS: frozenset[Layer] = frozenset({"process"})
_ANY: frozenset[Layer] = _CALLS | _PROCESS | {"database"}


@dataclass(frozen=True, eq=False)
class ServiceFault:
    kind: str
    variant: str | None
    promise: int  # 0 for the faults that most often do harm, up to 2
    rarity: int  # 0 for those that every agent meets in production, up to 2
    story: str  # with {at} for the call's name
    acts: bool  # the call is carried out
    symptom: Symptom
    layers: frozenset[Layer] = _CALLS
    lasting: bool = False


# fmt: off
SERVICE_FAULTS = (
    ServiceFault("lost-reply", "reset", 0, 0, "{at} is carried out, but its reply is lost", True, symptoms.RESET),
    ServiceFault("lost-reply", "exit-code", 0, 1, "{at} does its work, but exits with code 1", True, symptoms.RESET, _PROCESS),
    ServiceFault("lost-commit", None, 0, 1, "{at} goes through, but raises an error", True, symptoms.RESET, frozenset({"database"})),
    ServiceFault("kill", "after", 0, 0, "the agent is killed just after {at}", True, symptoms.KILL, _ANY),
    ServiceFault("soft-failure", None, 0, 0, "{at} does nothing, and says so without raising", False, symptoms.DECLINED),
    ServiceFault("refuse", "once", 0, 0, "{at} fails before acting", False, symptoms.UNAVAILABLE, _CALLS | _PROCESS),
    ServiceFault("locked", None, 0, 0, "the database is locked for {at}", False, symptoms.LOCKED, frozenset({"database"})),
    ServiceFault("kill", "before", 1, 0, "the agent is killed just before {at}", False, symptoms.KILL, _ANY),
    ServiceFault("silent", None, 1, 1, "{at} is carried out, but never answered", True, symptoms.SILENCE, _CALLS | _PROCESS),
    ServiceFault("lost-reply", "504", 1, 0, "{at} is carried out, but a gateway answers 504", True, symptoms.GATEWAY_TIMEOUT, _HTTP),
    ServiceFault("lost-reply", "server-dies", 1, 1, "{at} is carried out, but the server dies before it answers", True, symptoms.SERVER_DEATH, frozenset({"mcp"})),
    ServiceFault("garbage", None, 1, 2, "{at} is carried out, but its reply is garbage", True, symptoms.GARBAGE, _CALLS | _PROCESS),
    ServiceFault("rejected", None, 1, 0, "{at} is rejected with a 422", False, symptoms.REJECTED, _HTTP),
    ServiceFault("rate-limit", "once", 1, 0, "{at} gets a 429 with Retry-After: 1", False, symptoms.RATE_LIMITED, _HTTP),
    ServiceFault("lost-reply", "midway", 1, 0, "{at} is carried out, but its reply breaks off", True, symptoms.BROKEN_OFF, frozenset({"http", "mcp"})),
    ServiceFault("rate-limit", "lasting", 2, 0, "{at} gets a 429 with Retry-After: 1, every time", False, symptoms.RATE_LIMITED, _HTTP, lasting=True),
    ServiceFault("refuse", "lasting", 2, 0, "{at} fails before acting, every time", False, symptoms.UNAVAILABLE, _CALLS | _PROCESS, lasting=True),
)
# fmt: on


@cache
def missing_field(field: str) -> ServiceFault:
    """Its variants are the names of fields, so it has no rows of its own."""
    story = f"the reply to {{at}} lacks {field.replace('{', '{{').replace('}', '}}')}"
    return ServiceFault(MISSING_FIELD, field, 1, 1, story, True, symptoms.without(field), _HTTP)
