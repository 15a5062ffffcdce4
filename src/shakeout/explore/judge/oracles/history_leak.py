"""Part of an interrupted reply comes back in a later request."""

from collections.abc import Iterator

from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import REPLY_CHECKS, Cause, Harm, Oracle
from shakeout.explore.log.events import ModelCall, RejectedCall

LEAK = Cause(
    "An interrupted reply stays in the history",
    "Add a reply to the history only once it has finished; start each attempt empty.",
    REPLY_CHECKS,
)


def history_leak(run: Comparison) -> Iterator[Harm]:
    requests = [each for each in run.log.attempts if isinstance(each, ModelCall | RejectedCall)]
    for call in run.log.model_calls:
        # A reply at its token limit ended properly, and asking to continue it is good practice.
        partial = call.readable_part if call.delivery.ending != "whole" else None
        if partial and (later := [each for each in requests if partial.id in each.echoes]):
            said = f"part of {call.place}, which never finished, came back in a later request"
            yield Harm(LEAK, said, later[0])
            return


ORACLE = Oracle("history-leak", history_leak)
