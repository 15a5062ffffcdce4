"""Which routes are in trouble together, and what has been tried for them."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from shakeout.heal.changes import LIMIT
from shakeout.heal.diagnosis import DOWN, OVERLOAD, UNKNOWN, Finding, Symptoms
from shakeout.heal.signing import Json


@dataclass
class Incident:
    diagnosis: str
    reason: str
    situation: str
    symptoms: Symptoms
    routes: list[str]
    seen_at: float
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    rolled_back: list[tuple[str, str | None]] = field(default_factory=list)
    """Each action, with its route. It is not mounted again, whatever its parameters."""
    diagnosed_at: float = 0.0
    unloaded: dict[str, float] = field(default_factory=dict)
    """Each route's latency before the trouble."""

    def __str__(self) -> str:
        return f"{self.id}: {self.diagnosis} on {', '.join(self.routes)}: {self.reason}"

    def has_tried(self, action: str, route: str) -> bool:
        """Overloaded routes may share a pool, where a limit on one alone would starve it."""
        places = [where for tried, where in self.rolled_back if tried == action]
        return any(action == LIMIT or where in (route, None) for where in places)

    def gives_way_to(self, found: Finding) -> bool:
        """The onset is the best evidence, and it passes out of sight in a long incident. Without
        it, a pool that stays full looks just like a broken dependency."""
        if found.diagnosis in (self.diagnosis, UNKNOWN):
            return False
        if self.diagnosis in (UNKNOWN, DOWN) or found.diagnosis == DOWN:
            return True
        if found.calm_until is None:
            return False
        return found.diagnosis == OVERLOAD or found.calm_until > self.diagnosed_at

    def explain(self, found: Finding) -> Finding:
        """The route's fresh traffic, with what was learnt at the onset."""
        found = replace(found, unloaded=found.unloaded or self.unloaded.get(found.route))
        if found.diagnosis == self.diagnosis:
            return found
        return replace(found, diagnosis=self.diagnosis, reason=self.reason, symptoms=self.symptoms)

    def to_json(self) -> Json:
        return {
            "id": self.id,
            "diagnosis": self.diagnosis,
            "routes": list(self.routes),
            "reason": self.reason,
            "situation": self.situation,
        }


def incident_of(route: str | None, incidents: Iterable[Incident]) -> Incident | None:
    return next((each for each in incidents if route is None or route in each.routes), None)


def file_under(
    incidents: list[Incident], found: Finding, now: float
) -> tuple[Incident, str | None]:
    """Routes with one diagnosis share an incident. Returns it, and `opened` or `changed` if so."""
    own, news = incident_of(found.route, incidents), None
    if own and own.gives_way_to(found):
        if own.routes == [found.route]:
            own.diagnosis, own.reason, news = found.diagnosis, found.reason, "changed"
            own.situation, own.symptoms = found.situation, found.symptoms
        else:
            own.routes.remove(found.route)
            tried = [each for each in own.rolled_back if each[1] in (found.route, None)]
            moved, news = file_under(incidents, found, now)
            moved.rolled_back += tried
            return moved, news
    if own is None:
        own = next((each for each in incidents if each.diagnosis == found.diagnosis), None)
        if own is None:
            own = Incident(found.diagnosis, found.reason, found.situation, found.symptoms, [], now)
            incidents.append(own)
        news = "changed" if own.routes else "opened"
        own.routes.append(found.route)
    own.seen_at = now
    if news:
        own.diagnosed_at = now
    if found.unloaded:
        own.unloaded.setdefault(found.route, found.unloaded)
    return own, news
