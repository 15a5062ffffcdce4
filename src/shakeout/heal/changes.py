"""Everything that the loop can be asked to do, and what it is to be refused."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any

from shakeout.base.errors import suggest
from shakeout.base.wording import clip
from shakeout.heal.signing import Json

BUCKET, GENERATED, COALESCE, LIMIT = "token-bucket", "generated", "coalesce", "concurrency-limit"
BREAKER = "circuit-breaker"
RESTART, LESSON, RETIRE, SPECIALIST = "restart-pool", "add-lesson", "retire-lesson", "add-agent"

# In the order in which a request meets them.
PATCHES = (BREAKER, GENERATED, BUCKET, COALESCE, LIMIT)
CANARY, TOPOLOGY, DESTRUCTIVE = 1, 2, 3
SYMPTOMS = ("failedShare", "stalledShare", "seconds", "slowdown")
_WHOLE = ("limit", "maxLimit", "queue", "failures")
_ROUTE_FORM = re.compile(r"((POST|PUT|PATCH|DELETE) )?/\S{0,500}|\(other\)")
_LARGEST_NUMBER = 1e9


@dataclass(frozen=True)
class Action:
    tier: int
    numbers: tuple[str, ...] = ()
    texts: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()


_ROUTE = ("route",)
ACTIONS = {
    BUCKET: Action(CANARY, ("capacity", "refill"), _ROUTE, _ROUTE),
    GENERATED: Action(CANARY, ("capacity", "refill"), _ROUTE, _ROUTE),
    COALESCE: Action(CANARY, (), _ROUTE, _ROUTE),
    LIMIT: Action(
        CANARY,
        ("limit", "queue", "waitMs", "maxLimit", "burstMs"),
        _ROUTE,
        ("maxLimit", "burstMs", "route"),
    ),
    BREAKER: Action(CANARY, ("failures", "probeMs"), _ROUTE, _ROUTE),
    LESSON: Action(TOPOLOGY, SYMPTOMS, ("situation", "forbids", "advice"), SYMPTOMS),
    RETIRE: Action(TOPOLOGY, texts=("id",)),
    SPECIALIST: Action(TOPOLOGY, texts=("name", "parent")),
    RESTART: Action(DESTRUCTIVE),
}


class Refused(Exception):
    def __init__(self, gate: str, code: str, reason: str) -> None:
        super().__init__(f"{code}: {reason}")
        self.gate, self.code, self.reason = gate, code, reason

    def to_json(self) -> Json:
        return {"gate": self.gate, "code": self.code, "reason": self.reason}


@dataclass(frozen=True)
class Change:
    action: str
    params: dict[str, Any] = field(default_factory=dict)
    code: str | None = None
    gap: str | None = None
    """Why no existing tool will do. Generated code is refused without it."""
    origin: str | None = None
    """Who wrote the code: a model, an operator or the reviewed template."""
    exception: str | None = None
    """Why the policy should be waived. It makes any change need approval."""

    @property
    def tier(self) -> int:
        return max(ACTIONS[self.action].tier, TOPOLOGY if self.exception else 0)

    @property
    def route(self) -> str | None:
        """None stands for every route."""
        return self.params.get("route")

    def on(self, route: str) -> "Change":
        return replace(self, params=self.params | {"route": route})

    def __str__(self) -> str:
        values = (
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.params.items()
        )
        return clip(" ".join([self.action, *values]), 300)

    def to_json(self) -> Json:
        """JSON has no NaN, so a number that is not finite becomes text."""
        params = {
            name: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for name, value in self.params.items()
        }
        return {name: each for name, each in vars(self).items() if each} | {"params": params}

    @classmethod
    def from_json(cls, data: object) -> "Change":
        if (
            not isinstance(data, dict)
            or "action" not in data
            or not set(data) <= set(cls.__dataclass_fields__)
            or not isinstance(params := data.get("params", {}), dict)
            or not all(isinstance(data[name], str) for name in set(data) - {"params"})
            or any(isinstance(value, dict | list) for value in params.values())
        ):
            raise Refused("policy", "MALFORMED", 'expected {"action": text, "params": {...}}')
        return cls(**data)


def check_shape(change: Change) -> None:
    """What must hold whatever a user has done to the policy file."""

    def refuse(code: str, reason: str) -> Refused:
        return Refused("policy", code, clip(reason, 300))

    if change.action not in ACTIONS:
        raise refuse("ACTION_NOT_ALLOWED", f"`{change.action}`: {suggest(change.action, ACTIONS)}")
    action = ACTIONS[change.action]
    known = action.numbers + action.texts
    for name in change.params:
        if name not in known:
            raise refuse("MALFORMED", f"unknown parameter `{name}`; {suggest(name, known)}")
    for name in known:
        if name not in change.params and name not in action.optional:
            raise refuse("MALFORMED", f"{change.action} needs `{name}`")
    for name in filter(change.params.__contains__, action.numbers):
        value = change.params[name]
        if type(value) not in (int, float) or not abs(value) <= _LARGEST_NUMBER:
            raise refuse("NOT_A_FINITE_NUMBER", f"`{name}` is {value!r}")
        if name in _WHOLE and value != int(value):
            raise refuse("MALFORMED", f"`{name}` is a whole number, not {value}")
    for name in filter(change.params.__contains__, action.texts):
        if not isinstance(change.params[name], str) or not change.params[name].strip():
            raise refuse("MALFORMED", f"`{name}` is text")
    if change.params.get("maxLimit", math.inf) < change.params.get("limit", 0):
        raise refuse("MALFORMED", "`maxLimit` is under `limit`")
    if 0 < sum(name in change.params for name in SYMPTOMS) < len(SYMPTOMS):
        raise refuse("MALFORMED", f"give all of {', '.join(SYMPTOMS)}, or none")
    if change.route and not _ROUTE_FORM.fullmatch(change.route):
        raise refuse("MALFORMED", "`route` is written like /seats/{id} or POST /orders")
    if (change.action == GENERATED) != bool(change.code):
        raise refuse("MALFORMED", f"code goes with `{GENERATED}`, and with nothing else")
    if change.action == GENERATED and not (change.gap or "").strip():
        raise refuse("NO_RECORDED_GAP", "say why no existing tool will do")
