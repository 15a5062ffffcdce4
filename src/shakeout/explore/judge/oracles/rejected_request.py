"""With no fault at all, the agent fails on a request that the provider refuses."""

from collections.abc import Iterator

from shakeout.explore.judge.claims import clean_run_succeeds
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Cause, Harm, Oracle
from shakeout.explore.log.events import RejectedCall

REFUSED = Cause(
    "The provider rejects a request",
    "Change the request as the provider's message says. Send its replies back unaltered.",
)


def rejected_request(run: Comparison) -> Iterator[Harm]:
    if run.log.fired or run.log.further_messages or clean_run_succeeds(run.log, run.terms):
        return
    # A call or a result that stands alone has an oracle of its own.
    for request in [each for each in run.log.of(RejectedCall)[:1] if not each.orphan]:
        yield Harm(REFUSED, f"a request is rejected: {request.reason}", request)


ORACLE = Oracle("rejected-request", rejected_request)
