"""Takes drafts to verification until one holds. A cause that is left is repaired on top."""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from shakeout.flaky.investigate.records import FixDraft
from shakeout.flaky.investigate.repair.repairer import Problem, Repairer
from shakeout.flaky.investigate.repair.trials import Draft, OutOfTrials, Trials
from shakeout.flaky.investigate.repository import Repository
from shakeout.flaky.investigate.runs import Runner
from shakeout.flaky.investigate.verification import NotCured
from shakeout.flaky.names import Origin
from shakeout.flaky.report import Cause

_MOST_VERIFICATIONS, _MOST_REPAIRS_IN_ONE = 5, 4


async def search(
    cause: Cause,
    runner: Runner,
    repository: Repository,
    origin: Origin,
    verify: Callable[[FixDraft], Awaitable[None]],
) -> None:
    """Ends as soon as `verify` does not raise NotCured."""
    first = Problem.of(cause)
    if not (first and cause.experiment):
        return
    trials = Trials(runner, repository, cause.experiment, origin)
    repairer, verified = Repairer(trials), list[dict[str, str]]()

    async def solve(problem: Problem, base: Draft) -> bool:
        async for draft in repairer.drafts(problem, base):
            if draft.texts in verified:
                continue
            left = await repairer.side_effect(problem, draft)
            if not (left or await trials.newly_failing(draft)):
                verified.append(dict(draft.texts))
                try:
                    await verify(_as_fix(cause, draft, trials))
                    return True
                except NotCured as verdict:
                    left = Problem.of(verdict.cause)
                if len(verified) == _MOST_VERIFICATIONS:
                    raise OutOfTrials
            if left and len(draft.changes) < _MOST_REPAIRS_IN_ONE and await solve(left, draft):
                return True
        return False

    with suppress(OutOfTrials):
        await solve(first, Draft({}))


def _as_fix(cause: Cause, draft: Draft, trials: Trials) -> FixDraft:
    change = ", and ".join(draft.changes)
    return FixDraft(
        hypothesis=f"{cause.cause}: {cause.detail}",
        change=change[0].upper() + change[1:],
        edits=trials.edits(draft),
    )
