"""Every action on the service is a trial, judged by what was measured before and after it."""

from dataclasses import dataclass, field

from shakeout.heal.changes import LIMIT, Change
from shakeout.heal.diagnosis import Symptoms
from shakeout.heal.evidence import Evidence
from shakeout.heal.measures import Measure, did_not_help, gain, regression
from shakeout.heal.settings import Config
from shakeout.heal.signing import Json
from shakeout.heal.traffic import ABANDONED, Arrival, Figures

ON_PROBATION, KEPT, ROLLED_BACK, ENDED = "on probation", "kept", "rolled back", "ended"
_LEAST_BLAME = -0.01
_LONGEST_SETTLING, _LONGEST_BACKLOG = 10.0, 30.0
_LAST_FEW = 10
_IDLE_WINDOWS = 6


@dataclass
class Trial:
    """Changes that were made together. None is unknown."""

    at: float
    before: dict[str, Measure]
    troubled: list[str]
    figures_before: Figures | None
    incident: str | None = None
    situation: str | None = None
    symptoms: Symptoms | None = None
    changes: list[Change] = field(default_factory=list)
    patches: list[str] = field(default_factory=list)
    replayed: Json | None = None
    """How replay would share a gain among the changes."""
    state: str = ON_PROBATION
    why: str | None = None
    after: dict[str, Measure] = field(default_factory=dict)
    figures_after: Figures | None = None
    measured_at: float | None = None

    @property
    def treated(self) -> list[str]:
        routes = {each.route for each in self.changes}
        return [route for route in self.troubled if routes & {route, None}]

    @property
    def gain(self) -> float | None:
        others = set(self.troubled) - set(self.treated)
        after = {route: each for route, each in self.after.items() if route not in others}
        measured = gain(self.before, after) if self.measured_at is not None else None
        return min(measured or 0, _LEAST_BLAME) if self.state == ROLLED_BACK else measured

    def steps(self) -> list[Json]:
        routes = {
            route: {"servedBefore": round(self.before[route].share, 3)}
            | {"servedAfter": round(after.share, 3)}
            for route, after in self.after.items()
            if route in self.before
        }
        return [
            {
                "action": change.action,
                "change": str(change),
                "before": self.figures_before and self.figures_before.to_json(),
                "after": self.figures_after and self.figures_after.to_json(),
                "routes": routes,
                "state": self.state,
                "why": self.why,
            }
            for change in self.changes
        ]


def judge(trial: Trial, evidence: Evidence, config: Config, since: float, now: float) -> None:
    """Brings the trial's measures and state up to date, from the traffic after `since`."""
    watch, since = config.watch, max(since, trial.at)
    cleared = trial.at + (_settling(trial, evidence) if trial.patches else 0)

    def measured(start: float) -> dict[str, Measure]:
        return evidence.measures(start, dict.fromkeys(trial.troubled, max(start, cleared)), start)

    after = measured(since)
    telling = [after[route] for route in trial.treated or after if route in after]
    if sum(each.requests for each in telling) >= watch.min_requests:
        trial.after, trial.figures_after = after, evidence.figures(since)
        if trial.measured_at is None:
            trial.measured_at = now
    if trial.measured_at is None:
        over = now > trial.at + _IDLE_WINDOWS * watch.window_seconds + _LONGEST_SETTLING
    else:
        over = now > trial.measured_at + config.patches.probation_seconds
    if trial.patches:
        # Harm that starts late would be lost in the average of the whole probation.
        lately = measured(max(since, now - watch.window_seconds))
        trial.why = regression(trial.before, lately, trial.troubled) or regression(
            trial.before, after, trial.troubled
        )
        if over and not trial.why:
            trial.why = did_not_help(trial.before, trial.after, trial.treated)
    if trial.why:
        trial.state, trial.after = ROLLED_BACK, after
        trial.measured_at = trial.measured_at or now
    elif over and trial.measured_at is not None:
        trial.state = KEPT
    elif over and (not trial.patches or now > trial.at + config.patches.ttl_seconds):
        trial.state = ENDED


def _settling(trial: Trial, evidence: Evidence) -> float:
    """What the requests under way still took. Twice that for those who left, since the service
    works on for them."""
    routes = evidence.by_route(trial.at)
    earlier = (a for route in trial.troubled for a in routes.get(route, ()) if a.at < trial.at)
    waits = ((a.end - trial.at) * (2 if a.status == ABANDONED else 1) for a in earlier)
    settling = min(max(waits, default=0), _LONGEST_SETTLING)
    if any(each.action == LIMIT for each in trial.changes):
        backlogs = (_backlog(routes.get(route, []), trial.at) for route in trial.treated)
        settling = max([settling, *backlogs])
    return settling


def _backlog(arrivals: list[Arrival], mounted_at: float) -> float:
    """If the last to come before a limit all gave up, nobody is served until the service has
    worked through them, with the limit or without it."""
    last = [each for each in arrivals if each.at < mounted_at and each.inside][-_LAST_FEW:]
    if not last or any(each.status != ABANDONED for each in last):
        return 0
    served = (each.end - mounted_at for each in arrivals if each.at >= mounted_at and each.ok)
    return min([_LONGEST_BACKLOG, *served])
