"""A log as the steps that a report shows."""

import re

from shakeout.base.wording import clip
from shakeout.explore.explain.result import Moment
from shakeout.explore.faults import type_of
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.results import words_of
from shakeout.explore.log.events import Action, Attempt, ModelCall, RejectedCall, RowChange
from shakeout.explore.log.fields import is_path_field
from shakeout.explore.log.places import UserPlace

_MOST_STEPS = 60
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception)\b")


def timeline_of(run: Comparison) -> list[Moment]:
    log, effects = run.log, {each.id for each in run.writes.taken}
    attempts = log.attempts[:_MOST_STEPS]
    moments = [_moment(each, each.id in effects) for each in attempts]
    last = log.attempts[-1].time if log.attempts else 0.0
    if more := len(log.attempts) - len(moments):
        moments.append(Moment(last, "process", f"{more} more steps"))
    moments += [_moment(each, True, last) for each in log.rows[:_MOST_STEPS]]
    if log.stop:
        return [*moments, Moment(last, "process", "stopped by Shakeout", log.stop.detail)]
    said = telling_line(run) or log.ended.stdout.strip().rpartition("\n")[2]
    return [*moments, Moment(last, "process", f"exit {log.ended.code}", clip(said))]


def telling_line(run: Comparison) -> str | None:
    """A line of output that the clean runs do not have."""
    ended, cleans = run.log.ended, (run.baseline.log.ended, run.baseline.later.ended)
    first, second = (set(f"{each.stdout}\n{each.stderr}".splitlines()) for each in cleans)
    varying = {tuple(words_of(line)) for line in first ^ second}
    for output in (ended.stdout, ended.stderr)[:: -1 if ended.code else 1]:
        lines = [
            line
            for line in output.splitlines()
            if line not in first and tuple(words_of(line)) not in varying
            if any(map(str.isalnum, line))
        ]
        # Notes may follow the exception that ends a traceback.
        if lines := [each for each in lines if ended.code and _EXCEPTION.match(each)] or lines:
            return lines[-1]
    return None


def _moment(attempt: Attempt, is_effect: bool, time: float | None = None) -> Moment:
    struck = attempt.struck_by
    fault = type_of(struck).story.format(at=attempt.place) if struck else None
    what, parts = str(attempt.place), []
    if isinstance(attempt, Action):
        fields = (
            f"{k.lstrip('?')}={v!r}" for k, v in attempt.fields.items() if not is_path_field(k)
        )
        what, parts = (
            attempt.place.route if isinstance(attempt, RowChange) else what,
            [", ".join(fields)],
        )
    elif isinstance(attempt, RejectedCall):
        parts = [attempt.reason]
    elif isinstance(attempt, ModelCall) and (reply := attempt.delivery.reply):
        parts = [reply.text, *(f"{each.name}({each.arguments})" for each in reply.calls)]
    party, seconds = (
        "user" if isinstance(attempt.place, UserPlace) else attempt.place.service or "model",
        attempt.time if time is None else time,
    )
    return Moment(seconds, party, what, clip(" ".join(parts), 200), fault, is_effect)
