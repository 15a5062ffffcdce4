"""A turn that works in the clean run fails now, though nothing in it is faulted."""

from collections.abc import Iterator, Sequence

from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.turns import further_turns, is_answered
from shakeout.explore.judge.verdicts import Cause, Harm, Oracle, Remedy
from shakeout.explore.log.events import Attempt, Event, ModelCall, RejectedCall, UserRequest

STUCK = Cause(
    "The conversation cannot go on",
    "Leave the stored conversation valid whenever a turn ends, or mend it as it is loaded; release "
    "whatever the turn holds.",
    Remedy("history repair", "repair"),
)


def stuck_conversation(run: Comparison) -> Iterator[Harm]:
    # A circuit breaker may rightly stay open for as long as its trouble lasts.
    if run.log.stop or any(each.is_lasting for each in run.log.struck):
        return
    for what, turn in _failing_turns(run):
        if not any(isinstance(each, Attempt) and each.fault for each in turn):
            rejections = [each for each in turn if isinstance(each, RejectedCall)]
            why = f": the provider says {rejections[0].reason}" if rejections else ""
            blamed = next(iter(rejections or run.baseline.log.model_calls), None)
            said = f"{what} fails with nothing faulted, and works in the clean run{why}"
            yield Harm(STUCK, said, blamed, is_secondary=any(each.orphan for each in rejections))
            return


def _failing_turns(run: Comparison) -> Iterator[tuple[str, Sequence[Event]]]:
    log, turns = run.log, run.baseline.turns
    if log.further_messages:
        for turn in further_turns(log) if run.baseline.further_turn_works else ():
            if not is_answered(turn):
                yield "a further message", turn
    elif log.struck and turns.is_chat:
        # Once the model has answered, a failure may be the agent's honest doubt about an effect.
        number, turn_ = max(
            ((n, t) for n, t in turns.of(log).items() if _asks_the_model(turns.clean[n].events)),
            key=lambda each: each[1].events[0].id,
            default=(0, None),
        )
        if turn_ and turn_.events[0].id > log.struck[-1].id and not _asks_the_model(turn_.events):
            yield f"the message on line {number + 1} of the input", turn_.events
    elif log.struck:
        for request in log.of(UserRequest)[-1:]:
            later = [each for each in log.events if each.id > request.id]
            has_crashed = request.role == "scripted" and (request.status or 0) >= 500
            if has_crashed and request.id > log.struck[-1].id and not _asks_the_model(later):
                yield f"{request.place}", later


def _asks_the_model(events: Sequence[Event]) -> bool:
    return any(isinstance(each, ModelCall) for each in events)


ORACLE = Oracle("stuck-conversation", stuck_conversation)
