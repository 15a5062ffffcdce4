"""A failure in words: its faults, what the agent did next, and how to fix it."""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter

from shakeout.base.wording import clip, times
from shakeout.explore.explain.remedies import remedy_for
from shakeout.explore.explain.result import Finding, Moment, Question
from shakeout.explore.explain.timeline import telling_line, timeline_of
from shakeout.explore.faults import type_of
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Doubt, Harm, Oracle
from shakeout.explore.log.events import Action, Attempt, ModelCall, RejectedCall
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.log import Log
from shakeout.explore.log.marks import for_readers
from shakeout.explore.log.places import Place
from shakeout.explore.log.schedule import Schedule

_MOST_STEPS = 6


def causes_of(schedule: Schedule) -> list[str]:
    causes = [type_of(fault).story.format(at=fault.site) for fault in schedule.faults]
    return causes + ["the user writes once more"] * schedule.asks_again or ["nothing is faulted"]


@dataclass(frozen=True)
class Narrator:
    modules: Set[str] | None  # that the agent imports, if it is written in Python
    # Logs come without secrets, but for what the stand-in model took from the script.
    redact: Callable[[str], str]

    def tell(self, oracle: Oracle, harm: Harm, run: Comparison, assumes: str | None) -> Finding:
        schedule = replace(run.log.schedule, faults=run.log.fired)
        guard, snippet = remedy_for(harm, run, self.modules)
        return Finding(
            oracle=oracle.name,
            assumes=assumes,
            headline=harm.cause.headline,
            schedule=schedule,
            message=self._shown(harm.message),
            causes=causes_of(schedule),
            story=[self._shown(each) for each in story_of(run)],
            fix=harm.cause.fix,
            timeline=self.timeline(run),
            guard=guard,
            snippet=snippet,
            effect=harm.effect,
            origin=blamed_lines(harm, run.log),
            library=_library_behind(harm),
            answer=harm.answer.fragment if harm.answer else None,
            answer_means=self._shown(harm.answer.means) if harm.answer else None,
        )

    def ask(self, doubt: Doubt, log: Log) -> Question:
        return Question(
            about=doubt.about,
            question=self._shown(f"{doubt.seen}. {doubt.question}"),
            answer=doubt.intended.fragment,
            answer_means=self._shown(doubt.intended.means),
            otherwise=doubt.harmful.fragment,
            otherwise_means=self._shown(doubt.harmful.means),
            schedule=log.schedule,
            causes=causes_of(log.schedule),
            origin=doubt.at.frames if doubt.at else (),
        )

    def timeline(self, run: Comparison) -> list[Moment]:
        return [replace(each, detail=self._shown(each.detail)) for each in timeline_of(run)]

    def _shown(self, text: str) -> str:
        return for_readers(self.redact(text))


def blamed_lines(harm: Harm, log: Log) -> Frames:
    """Where the code of the call to blame is not known, that of the fault is the next best."""
    origins = (harm.origin, *(each.frames for each in reversed(log.struck)))
    return next(filter(None, origins), ())


def _library_behind(harm: Harm) -> str | None:
    """The one that the user's code called. A tool's own HTTP client is not to blame."""
    frames = harm.origin[1:] if isinstance(harm.at, Action) else harm.origin
    return next((each.library for each in frames if each.library), None)


def story_of(run: Comparison) -> list[str]:
    log = run.log
    first = log.struck[0].id if log.struck else -1
    before = {each.place for each in log.attempts if each.id <= first}
    # Sorted within a batch of parallel calls, whose order is chance.
    later: list[Attempt] = []
    after = (each for each in log.attempts if each.id > first)
    for during, batch in groupby(after, lambda e: e.during if isinstance(e, Action) else ()):
        later += sorted(batch, key=attrgetter("site" if len(during) > 1 else "id"))
    steps = ["was resumed"] if log.fired and log.fired[0].kind == "kill" else []
    for step, same in groupby(filter(None, (_step(each, before, run) for each in later))):
        repeats = len(list(same))
        steps.append(step if repeats == 1 else f"{step}, {times(repeats)}")
    if len(steps) > _MOST_STEPS:
        steps[_MOST_STEPS - 1 :] = ["and so on"]
    return [*steps, _ending(run)]


def _step(attempt: Attempt, before: set[Place], run: Comparison) -> str | None:
    again = " again" if attempt.place in before else ""
    if isinstance(attempt, Action):
        verb = {"tool": "ran", "process": "ran", "http": "sent"}.get(attempt.layer, "made")
        is_routine = run.terms.is_read(attempt) and attempt.place in run.baseline.places
        return f"{verb} {attempt.place}{again}" if again or not is_routine else None
    if not isinstance(attempt, ModelCall):
        return (
            "sent a request that the provider rejects"
            if isinstance(attempt, RejectedCall)
            else None
        )
    if again:
        return f"asked for {attempt.place} again"
    return {
        "admission": "got the model's admission of failure",
        "retries": "followed the model in calling the tool again",
    }.get(attempt.place.step)


def _ending(run: Comparison) -> str:
    ended = run.log.ended
    if ended.stop is not None:
        return "was stopped by Shakeout"
    how = f"answered {ended.http_status}" if ended.http_status else f"exited {ended.code}"
    how += " and sent an error event" * (ended.stream_errors > run.baseline.log.ended.stream_errors)
    if line := telling_line(run):
        is_aside = not ended.code and ended.stdout.strip() and line not in ended.stdout
        return f'{how}{", and logged" if is_aside else ":"} "{clip(for_readers(line), 90)}"'
    if not ended.stdout.strip():
        return f"{how}, silently"
    is_whole = len(ended.stdout.split()) >= len(run.baseline.log.ended.stdout.split())
    return f"{how}, with {'the' if is_whole else 'part of the'} output of the clean run"
