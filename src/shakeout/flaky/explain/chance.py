"""Experiments on random numbers: which seeds turn a test, and whether a seed is what leaks."""

from collections.abc import Sequence
from dataclasses import replace

from shakeout.flaky.explain.case import Case, Verdict
from shakeout.flaky.explain.lab import Seen, gathered
from shakeout.flaky.explain.pytest_lab import PytestLab
from shakeout.flaky.explain.survey import varied
from shakeout.flaky.report import Conditions, Seeding

FIRST_SEED = 100
_FEWEST_SEEDS = 24
# A quick test would otherwise spend the whole budget on every run, however stable it is.
_MOST_SEEDS_A_SECOND = 50


def most_seeds(seconds: float) -> int:
    return max(_FEWEST_SEEDS, round(seconds * _MOST_SEEDS_A_SECOND))


async def search_seeds(
    lab: PytestLab, control: Conditions, tests: Sequence[str], seconds: float
) -> list[Seen]:
    """For each test that both passed and failed within the time, a run of it alone for each."""

    async def search(some: Sequence[str]) -> list[Seen]:
        limits = {"fewest": _FEWEST_SEEDS, "most": most_seeds(seconds)}
        seen = await lab.run(
            varied(control, order=tuple(some)),
            timeout=lab.timeout * 2 + seconds,
            seed_search={"first": FIRST_SEED, "seconds": seconds / len(some), **limits},
        )
        return [
            Seen(
                varied(control, order=(test,), random_seed=FIRST_SEED + failures.index(failed)),
                {test: [failed]},
            )
            for test, failures in seen.failures.items()
            if len(set(failures)) > 1
            for failed in (True, False)
        ]

    shares = filter(None, (tests[lane :: lab.jobs] for lane in range(lab.jobs)))
    return [seen for runs in await gathered(map(search, shares)) for seen in runs]


async def with_leaked_seeds(
    lab: PytestLab, case: Case, verdict: Verdict, seconds: float
) -> Verdict:
    """The verdict as it is, unless what passes from test to test is the state of a generator.

    That is proved if the test does in company what it does alone, once it is handed the same state.
    """
    test, needs_setup = case.test, verdict.cause == "needs-setup"
    together = verdict.passing if needs_setup else verdict.failing
    if test not in lab.drawing or len(together.order) < 2:
        return verdict
    alone, company = await gathered([lab.run(case.alone, save_states=True), lab.run(together)])
    when_alone, in_company = _seeds_found_by(test, alone), _seeds_found_by(test, company)
    if not (when_alone or in_company):
        return verdict
    if (await lab.run(together, states=alone.facts["states"])).failed(test) != alone.failed(test):
        return verdict
    if not when_alone:
        # Alone it is left to chance, and the culprit's seed may be just one of many that turn it.
        leads = await search_seeds(lab, case.alone, [test], 0 if needs_setup else seconds)
        runs = [(seen.conditions, bool(seen.failed(test))) for seen in leads]
        return await case.follow(runs, ()) or replace(verdict, seeded=in_company)
    # A test that draws from a shared generator does no wrong, so it is no culprit.
    cause = "randomness" if verdict.cause == "polluted" else verdict.cause
    return replace(verdict, cause=cause, seeded=when_alone)


def _seeds_found_by(test: str, seen: Seen) -> tuple[Seeding, ...]:
    found = seen.facts.get("seeded", {}).get(test, {})
    return tuple(Seeding(generator=name, **where) for name, where in found.items())
