"""Recent traffic by route: what is usual, what is in trouble, and how well each is served."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from shakeout.heal.diagnosis import DOWN, UNKNOWN, Finding, diagnose, is_bad
from shakeout.heal.measures import Measure, is_suffering, measure
from shakeout.heal.settings import Config
from shakeout.heal.traffic import Arrival, Figures, Recorder, settled

QUIET_ROUTES = "(quiet routes)"
_HISTORY_SECONDS = 30
_TIMES_THE_USUAL = 4
_UNTIL_KNOWN = 3
# Latency that rises and stays up becomes the usual, but far more slowly than an outage unfolds.
_HABIT_SECONDS = 3600


class Evidence:
    def __init__(self, traffic: Recorder, config: Config) -> None:
        self.limits: dict[str, float] = {}
        """The seconds after which a reply on each route is late."""
        self._traffic, self._config, self._watch = traffic, config, config.watch
        self._changed_at: dict[str | None, float] = {}
        self._learnt_at: float | None = None

    def late_after(self, route: str) -> float:
        return self.limits.get(route, _UNTIL_KNOWN * self._watch.slow_ms / 1000)

    def changed(self, route: str | None, at: float) -> None:
        """Earlier traffic no longer describes this route, or with None any route."""
        self._changed_at[route] = at

    def by_route(self, since: float) -> dict[str, list[Arrival]]:
        routes = defaultdict(list)
        for each in self._traffic.recent(since):
            routes[each.route].append(each)
        return routes

    def learn(self, now: float) -> None:
        passed, self._learnt_at = now - (self._learnt_at or now), now
        for route, arrivals in self.by_route(now - self._watch.window_seconds).items():
            times = sorted(each.seconds for each in arrivals if each.ok)
            if len(times) >= self._watch.min_requests:
                usual = times[len(times) * 9 // 10]
                fitting = max(self._watch.slow_ms / 1000, _TIMES_THE_USUAL * usual)
                limit = self.late_after(route)
                drifted = limit + (fitting - limit) * min(1, passed / _HABIT_SECONDS)
                self.limits[route] = min(fitting, drifted)

    def findings(self, now: float, seconds: float = 0) -> list[Finding]:
        """One for each route that is in trouble, the busiest first."""
        since = now - max(seconds, self._watch.window_seconds)
        recent = self._current(since)
        quiet = [each for each in recent.values() if len(each) < self._watch.min_requests]
        troubled = [
            route
            for route in sorted(recent, key=lambda route: -len(recent[route]))
            if self._in_trouble(recent[route], self.late_after(route))
        ]
        history = self._current(since - _HISTORY_SECONDS) if troubled else {}
        found = [diagnose(route, history[route], self.late_after(route)) for route in troubled]
        return [each for each in (*found, self._among(quiet)) if each]

    def refusing(self, now: float) -> set[str]:
        """The routes on which a patch is still turning many away."""
        return {
            route
            for route, arrivals in self.by_route(now - self._watch.window_seconds).items()
            if sum(each.shed for each in arrivals) >= len(arrivals) * self._watch.error_rate
        }

    def before(self, now: float, findings: Iterable[Finding]) -> dict[str, Measure]:
        """A route in trouble is measured from when that began, so the calm does not flatter it.
        So is one that has begun to suffer with it, or the patch would be blamed for that."""
        troubled = {each.route: each for each in findings}
        window = now - self._watch.window_seconds
        starts = {route: each.since for route, each in troubled.items()}
        measures = self.measures(min([window, *starts.values()]), starts, window)
        if starts:
            began = min(starts.values())
            for route, lately in self.measures(began, {}, began).items():
                if route not in starts and is_suffering(measures.get(route), lately):
                    measures[route] = lately
        for route, each in troubled.items():
            if each.is_burst and route in measures:
                measures[route] = replace(measures[route], seconds=0)
        return measures

    def measures(
        self, earliest: float, starts: Mapping[str, float], otherwise: float
    ) -> dict[str, Measure]:
        measures = {}
        for route, arrivals in self.by_route(earliest).items():
            late_after = self.late_after(route)
            deadline = max(late_after, self._config.patches.max_wait_ms / 1000)
            seen = measure(arrivals, starts.get(route, otherwise), late_after, deadline)
            if seen.requests:
                measures[route] = seen
        return measures

    def figures(self, since: float) -> Figures | None:
        """Of all routes together. None if there were too few requests."""
        arrivals = [
            each
            for route, arrivals in self.by_route(since).items()
            for each in settled(arrivals, self.late_after(route))
            if each.at >= since
        ]
        return Figures.of(arrivals) if len(arrivals) >= self._watch.min_requests else None

    def _current(self, since: float) -> dict[str, list[Arrival]]:
        routes = self.by_route(since)
        for route, arrivals in routes.items():
            if changes := [self._changed_at[k] for k in (route, None) if k in self._changed_at]:
                routes[route] = [each for each in arrivals if each.at >= max(changes)]
        return routes

    def _in_trouble(self, arrivals: Sequence[Arrival], late_after: float) -> bool:
        marks = [is_bad(each, late_after) for each in settled(arrivals, late_after)]
        least, rate = self._watch.min_requests, self._watch.error_rate
        # Trouble that is over must not be treated, though it is still in the window.
        latest = marks[-max(least, len(marks) // 4) :]
        return len(marks) >= least and sum(marks) >= len(marks) * rate and any(latest)

    def _among(self, quiet: list[list[Arrival]]) -> Finding | None:
        """Routes with too little traffic to judge alone can still show that something is wrong."""
        pooled = sorted((each for route in quiet for each in route), key=lambda each: each.at)
        late_after = max((self.late_after(each.route) for each in pooled), default=0)
        if not self._in_trouble(pooled, late_after):
            return None
        found = diagnose(QUIET_ROUTES, pooled, late_after)
        if found is None or found.diagnosis == DOWN:
            return found
        return replace(found, diagnosis=UNKNOWN, reason="no one route has enough traffic to tell")
