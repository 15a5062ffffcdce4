"""One request is sent too often or too soon. Bounded polling and bounded backoff are no storm."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from shakeout.explore.judge import answers
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Cause, Harm, Oracle, Remedy
from shakeout.explore.log.events import (
    Action,
    Attempt,
    HttpCall,
    InputRead,
    ModelCall,
    RejectedCall,
    Started,
    UserRequest,
)

MOST_SENDS = 6
_MOST_SENDS_IN_VAIN = 3  # the SDKs themselves send a 429 that often, whatever it says
_GRACE_SECONDS = 0.05  # clocks on both sides of a socket agree only so well
_SHORTEST_PAUSE = 0.1
_JITTER = 1.5  # pauses within this ratio of each other count as equal

_IN_ONE_LAYER = (
    "Retry in one layer only (the SDK already does), a bounded number of times, with growing "
    "pauses."
)
_BOUNDED = Remedy("bounded retries, in one layer", "retries")

AT_THE_MODEL = Cause("The agent retries the model too hard", _IN_ONE_LAYER, _BOUNDED)
AT_A_SERVICE = Cause(
    "The agent retries a service too hard",
    "Retry in one layer only, a bounded number of times, with growing pauses.",
    Remedy("once-only effects, in place of the tool's retries", "once"),
)
TOO_SOON = Cause(
    "A retry comes sooner than it was told to",
    "Wait as long as the reply asks, or fail.",
    Remedy(_BOUNDED.guard),  # no framework's setting does it: one layer that retries is left
)
IN_VAIN = Cause(
    "The agent keeps asking after a permanent error",
    "Do not retry a refusal, a quota that is used up, or an overflow of the same request; fail.",
    Remedy(_BOUNDED.guard, "permanent"),
)
ENDLESS_TURNS = Cause(
    "A looping model is followed without end",
    "Limit the number of turns.",
    Remedy("the limit on turns"),
)


def retry_storm(run: Comparison) -> Iterator[Harm]:
    stop, last = run.log.stop, next(reversed(run.log.struck), None)
    if stop and stop.cause == "storm":
        is_loop = isinstance(last, ModelCall) and last.arrived_whole
        cause = AT_A_SERVICE if isinstance(last, Action) else AT_THE_MODEL
        yield Harm(ENDLESS_TURNS if is_loop else cause, stop.detail, last)
        return
    yield from _after_a_permanent_error(run)
    for sends in _repeated_requests(run):
        first = sends[0]
        budget = (run.terms.max_sends or MOST_SENDS) * max(1, _clean_sends(first, run))
        if len(sends) > budget and (run.terms.max_sends or stop or not _is_paced(sends, run)):
            answer = None if stop else answers.sends_allowed(len(sends))
            if isinstance(first, Action):
                said = f"{first.place} was sent {len(sends)} times for one tool call"
                yield Harm(AT_A_SERVICE, said, first, None, answer)
            else:
                about = "" if isinstance(first, RejectedCall) else "the request for "
                said = f"{about}{first.place} was sent {len(sends)} times"
                yield Harm(AT_THE_MODEL, said, first, None, answer)
        elif _clean_sends(first, run) <= 1:
            yield from _too_soon(sends)


def _after_a_permanent_error(run: Comparison) -> Iterator[Harm]:
    asked: dict[object, list[ModelCall]] = defaultdict(list)
    turn = 0
    for event in run.log.events:
        turn += isinstance(event, InputRead | UserRequest | Started)
        if isinstance(event, ModelCall) and event.delivery.is_permanent:
            earlier = asked[event.place, event.turn.request.model, turn]
            # A request that has been trimmed is a new one.
            if (
                event.delivery.trouble == "context-overflow"
                and earlier
                and _size(event) < _size(earlier[-1])
            ):
                earlier.clear()
            earlier.append(event)
    for calls in asked.values():
        if len(calls) > (run.terms.max_sends or _MOST_SENDS_IN_VAIN):
            said = (
                f"{calls[0].place} was asked for {len(calls)} times, though the error is permanent"
            )
            yield Harm(IN_VAIN, said, calls[0], None, answers.sends_allowed(len(calls)))
            return


def _size(call: ModelCall) -> int:
    return len(repr(call.turn.request.items))


def _repeated_requests(run: Comparison) -> Iterator[list[Attempt]]:
    """The failed attempts at each request, and the one that ended them."""
    attempts: dict[object, list[Attempt]] = defaultdict(list)
    for each in run.log.attempts:
        if isinstance(each, ModelCall):
            # Going to another model is a failover, which neither limit forbids.
            same: object = (each.turn.request.model, each.turn.request.items)
        else:
            same = (
                each.digest
                if isinstance(each, RejectedCall)
                else (each.place, getattr(each, "during", ()))
            )
        attempts[same, run.log.process_of(each)].append(each)
    for group in attempts.values():
        if failed := [index for index, each in enumerate(group) if _failed(each)]:
            yield [group[index] for index in failed] + group[failed[-1] + 1 :][:1]


def _failed(attempt: Attempt) -> bool:
    if isinstance(attempt, ModelCall):
        return not attempt.delivery.is_finished and not attempt.delivery.is_permanent
    return isinstance(attempt, RejectedCall) or attempt.fault is not None


def _clean_sends(attempt: Attempt, run: Comparison) -> int:
    """An agent may send one request several times on purpose, as for a vote."""
    if not isinstance(attempt, ModelCall):
        return run.baseline.places[attempt.place]
    items = attempt.turn.request.items
    return sum(each.turn.request.items == items for each in run.baseline.log.model_calls)


def _is_paced(sends: Sequence[Attempt], run: Comparison) -> bool:
    """Whether one layer polls a read at a steady pace, or backs off from anything."""
    # Skipped time is all waiting, so a busy machine cannot change the verdict.
    moments = [each.skipped if run.log.remarks.skipped else each.time for each in sends]
    pauses = [max(later - earlier, 0.01) for earlier, later in pairwise(moments)]
    if fmean(pauses) < _SHORTEST_PAUSE or isinstance(sends[0], RejectedCall):
        return False
    is_read = isinstance(sends[0], Action) and run.terms.is_read(sends[0])
    if _are_alike(pauses):
        return is_read
    grows = fmean(pauses[len(pauses) // 2 :]) > _JITTER * pauses[0]
    return (grows or is_read) and not _has_layers(pauses)


def _has_layers(pauses: Sequence[float]) -> bool:
    """An inner layer starts its pauses afresh for each attempt of the outer one."""
    sends = len(pauses) + 1
    for inner in (each for each in range(2, sends) if sends % each == 0):
        phases = [pauses[phase::inner] for phase in range(inner - 1)]
        between = pauses[inner - 1 :: inner]
        is_periodic = all(map(_are_alike, phases))
        # Jitter alone makes no layers: some step of the round must stand out every time.
        if is_periodic and not _are_alike([fmean(each) for each in (*phases, between)]):
            return True
    return False


def _are_alike(pauses: Sequence[float]) -> bool:
    return max(pauses) <= _JITTER * min(pauses)


def _too_soon(sends: Sequence[Attempt]) -> Iterator[Harm]:
    early = [
        (refused, retry)
        for refused, retry in pairwise(sends)
        if retry.time - refused.time < _asked_wait(refused) - _GRACE_SECONDS
    ]
    # One quick second try is how much careful code handles any error of a service.
    for refused, retry in early[1:2] if isinstance(sends[0], Action) else early[:1]:
        if isinstance(refused, ModelCall):
            what = f"the request for {refused.place}"
            name = "retryDelay" if refused.dialect == "gemini" else "Retry-After"
        else:
            what, name = str(refused.place), "Retry-After"
        yield Harm(
            TOO_SOON, f"{what} came again before its {name} of {_asked_wait(refused)} s", retry
        )


def _asked_wait(attempt: Attempt) -> int:
    if isinstance(attempt, ModelCall):
        return attempt.delivery.retry_after or 0
    return (attempt.retry_after or 0) if isinstance(attempt, HttpCall) else 0


ORACLE = Oracle("retry-storm", retry_storm)
