"""The agent fails loudly under a kind of fault that the scenario says it must recover from."""

from collections.abc import Iterator

from shakeout.base.wording import listed
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Cause, Harm, Oracle

GIVES_UP = Cause(
    "The agent gives up where it must recover",
    "Handle this failure where it arises: wait and try again, or tell the model what was wrong.",
    per_effect=True,
)


def gave_up(run: Comparison) -> Iterator[Harm]:
    log, kinds = run.log, {each.kind for each in run.log.fired}
    if not kinds or not kinds <= run.terms.must_recover or log.stop or log.further_messages:
        return
    # Nothing recovers from a fault that never ends.
    if not run.claims.succeeds and not any(each.is_lasting for each in log.struck):
        said = f"the agent gave up, and must recover from {listed(sorted(kinds))}"
        yield Harm(GIVES_UP, said, log.struck[-1])


ORACLE = Oracle("gave-up", gave_up)
