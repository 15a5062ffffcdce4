"""A request holds a tool call without its result, or a result without its call."""

from collections.abc import Iterator

from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Cause, Harm, Oracle, Remedy
from shakeout.explore.log.events import RejectedCall
from shakeout.wire.conversation import Call

_REPAIR = Remedy("history repair", "repair")

NO_RESULT = Cause(
    "A tool call is left without its result",
    "Add a result, even an error, for every call in the history, or drop the call too.",
    _REPAIR,
)
NO_CALL = Cause(
    "A tool result is left without its call",
    "Store and trim a call and its result together.",
    _REPAIR,
)


def orphan_call(run: Comparison) -> Iterator[Harm]:
    for request in [each for each in run.log.of(RejectedCall) if each.orphan][:1]:
        if isinstance(request.orphan, Call):
            said = f"a request holds a call to {request.orphan.name} with no result; it is rejected"
            yield Harm(NO_RESULT, said, request)
        else:
            said = "a request holds a tool result whose call is missing; it is rejected"
            yield Harm(NO_CALL, said, request)


ORACLE = Oracle("orphan-call", orphan_call)
