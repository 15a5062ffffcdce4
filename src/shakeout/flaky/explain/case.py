"""Works out which one thing moves one test, from runs in which its outcome differed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from shakeout.base.shrink import shrink
from shakeout.flaky.explain.lab import Lab, gathered
from shakeout.flaky.explain.survey import plain_moments, varied
from shakeout.flaky.report import CauseName, Conditions, Seeding
from shakeout.flaky.statistics import fisher

# A test that fails at random half the time gets through both sides' repeats once in 256 times.
_REPEATS = 4
_REPEATS_IN_DOUBT, _CLEAR = 8, 0.01
_FIRST_SAMPLE, _FULL_SAMPLE = 10, 30
_WORTH_A_FULL_SAMPLE, _CONVINCING = 0.25, 0.002
_MOST_LEADS = 3
_SHORT_LIST, _LONG_ORDER = 3, 100
# In order of precedence, where it takes two of them together.
CAUSE_OF: dict[str, CauseName] = {
    "timing": "timing",
    "cpu": "timing",
    "race": "timing",  # the detector slows the code down, whether or not it finds a race
    "moment": "clock",
    "timezone": "clock",
    "hash_seed": "hash-order",
    "random_seed": "randomness",
}


@dataclass(frozen=True)
class Verdict:
    cause: CauseName
    failing: Conditions
    passing: Conditions
    factors: tuple[str, ...] = ()  # the fields in which those two differ, apart from the order
    culprits: tuple[str, ...] = ()
    rates: str = ""  # where the difference is one of degree
    seeded: tuple[Seeding, ...] = ()  # where the state of a generator is what leaks


class Case:
    def __init__(self, test: str, lab: Lab, control: Conditions, now: datetime) -> None:
        self.test = test
        self.is_erratic = False  # the same conditions have given both outcomes
        self.alone = varied(control, order=(test,))
        self.outcomes_alone: list[bool | None] = []
        self._lab = lab
        self._now = now

    async def follow(
        self, runs: Sequence[tuple[Conditions, bool]], known_culprits: Sequence[str]
    ) -> Verdict | None:
        """`runs` are conditions that were tried, each with whether the test failed."""
        if not self.outcomes_alone:
            await self._fails(self.alone)
        usual = self.outcomes_alone[0]
        leads = [conditions for conditions, failed in runs if failed != usual]
        leads.sort(key=lambda each: (len(self._factors(each)), each.order.index(self.test)))
        for lead in leads[:_MOST_LEADS] if usual is not None else ():
            if self.is_erratic:
                break
            verdict = await self._by_surroundings(lead) or await self._by_order(
                lead, known_culprits
            )
            if verdict and await self._holds(verdict):
                return verdict
        return None

    async def by_repetition(self) -> Verdict | None:
        """The seeds differ between repeats, so that a second draw is not taken for a second run."""
        if True in self.outcomes_alone or await self._fails(self.alone) is not False:
            return None
        for twice in (varied(self.alone, order=(self.test,) * 2), varied(self.alone, processes=2)):
            for seed in range(_REPEATS + 1):
                seen = await self._lab.run(varied(twice, random_seed=seed))
                if seen.failures[self.test] != [False, True]:
                    break
            else:
                return Verdict("not-idempotent", twice, self.alone)
        return None

    async def by_degree(self, timings: Sequence[dict[str, object]]) -> Verdict | None:
        """For an erratic test: whether some timing makes it fail clearly more, or less, often."""
        for timing in timings:
            changed = varied(self.alone, **timing)
            outcomes: list[bool | None] = []
            for size, bound in ((_FIRST_SAMPLE, _WORTH_A_FULL_SAMPLE), (_FULL_SAMPLE, _CONVINCING)):
                outcomes += await self._sample(changed, size - len(outcomes))
                await self._sample(self.alone, size - len(self.outcomes_alone))
                hits, usual_hits = outcomes.count(True), self.outcomes_alone.count(True)
                usual_runs = len(self.outcomes_alone)
                chance = fisher(hits, size, usual_hits, usual_runs)
                if chance < _CONVINCING:
                    is_worse = hits / size > usual_hits / usual_runs
                    sides = (changed, self.alone) if is_worse else (self.alone, changed)
                    rates = f"{hits} of {size} runs failed, against {usual_hits} of {usual_runs}"
                    return Verdict("timing", *sides, factors=tuple(timing), rates=rates)
                if chance >= bound:
                    break
        return None

    async def withstands(self, verdict: Verdict, runs: Sequence[tuple[Conditions, bool]]) -> bool:
        """A test that also turns without its cause may have followed that by chance alone."""
        if verdict.rates or all(
            failed == self.outcomes_alone[0] or self._has_cause(verdict, conditions)
            for conditions, failed in runs
        ):
            return True
        size = _REPEATS_IN_DOUBT
        hits = (await self._sample(verdict.failing, size)).count(True)
        other_hits = (await self._sample(verdict.passing, size)).count(True)
        return hits > other_hits and fisher(hits, size, other_hits, size) < _CLEAR

    async def sample_alone(self) -> None:
        """Until it has both passed and failed on its own, if it ever will."""
        while len(self.outcomes_alone) < _FULL_SAMPLE and len(set(self.outcomes_alone)) < 2:
            await self._fails(self.alone)

    async def _by_surroundings(self, lead: Conditions) -> Verdict | None:
        def only(factors: Sequence[str]) -> Conditions:
            return varied(self.alone, **{name: getattr(lead, name) for name in factors})

        # Another hash seed needs another parent process, so the rest are tried first.
        every = self._factors(lead)
        cheap = tuple(name for name in every if name != "hash_seed")
        factors = await self._fewest(cheap, only)
        if not factors and cheap != every:
            factors = await self._fewest(every, only)
        if not factors or ("moment" in factors and await self._notices_our_clock()):
            return None
        changed = only(factors)
        sides = (self.alone, changed) if self.outcomes_alone[0] else (changed, self.alone)
        return Verdict(CAUSE_OF[factors[0]], *sides, factors=factors)

    async def _by_order(self, lead: Conditions, known_culprits: Sequence[str]) -> Verdict | None:
        def after(tests: Sequence[str]) -> Conditions:
            return varied(self.alone, order=(*tests, self.test), shuffle_seed=lead.shuffle_seed)

        place = lead.order.index(self.test)
        before, later = lead.order[:place], lead.order[place + 1 :]
        # A file can do harm, or good, merely by being imported, which all are before any test.
        imported = tuple({test.partition("::")[0]: test for test in later}.values())
        # The culprit may come later too: a shared fixture's teardown fails whichever test is last.
        others = (*later, *before)
        recent = [each for each in known_culprits if each in others][-_MOST_LEADS:]
        suspects: list[tuple[str, ...]] = [(each,) for each in recent]
        if len(before) > _LONG_ORDER:  # one half usually does it, and then the whole is never run
            suspects += [before[: len(before) // 2], before[len(before) // 2 :]]
        for tests in dict.fromkeys([*suspects, before, (*imported, *before), others]):
            if culprits := await self._fewest(tests, after):
                if self.outcomes_alone[0]:
                    return Verdict("needs-setup", self.alone, after(culprits), culprits=culprits)
                return Verdict("polluted", after(culprits), self.alone, culprits=culprits)
        return None

    async def _fewest(
        self, changes: tuple[str, ...], applied: Callable[[Sequence[str]], Conditions]
    ) -> tuple[str, ...]:
        """Those that it takes to turn the test's outcome, or none if all of them do not."""

        async def turn(some: tuple[str, ...]) -> bool:
            return bool(some) and await self._fails(applied(some)) is (not self.outcomes_alone[0])

        if not await turn(changes):
            return ()
        # One culprit is the rule, and both halves can be tried at once. The shrinker does the rest.
        while len(changes) > _SHORT_LIST:
            halves = changes[len(changes) // 2 :], changes[: len(changes) // 2]
            turned = await gathered(map(turn, halves))
            if not any(turned):
                break
            changes = halves[turned.index(True)]
        return await shrink(changes, turn)

    async def _holds(self, verdict: Verdict) -> bool:
        for _ in range(_REPEATS // 2):
            sides = (verdict.failing, verdict.passing) * 2
            if await gathered(map(self._fails, sides)) != [True, False] * 2:
                self.is_erratic = True
                return False
        return True

    async def _notices_our_clock(self) -> bool:
        """Files, databases and other processes keep the real time, and a test may compare them."""
        plain = (varied(self.alone, moment=each) for each in plain_moments(self._now))
        return not self.outcomes_alone[0] and all(await gathered(map(self._fails, plain)))

    def _has_cause(self, verdict: Verdict, conditions: Conditions) -> bool:
        if verdict.culprits:
            earlier = conditions.order[: conditions.order.index(self.test)]
            return all(each in earlier for each in verdict.culprits)
        return any(name in verdict.factors for name in self._factors(conditions))

    def _factors(self, conditions: Conditions) -> tuple[str, ...]:
        return tuple(n for n in CAUSE_OF if getattr(conditions, n) != getattr(self.alone, n))

    async def _sample(self, conditions: Conditions, size: int) -> list[bool | None]:
        return await gathered(self._fails(conditions) for _ in range(size))

    async def _fails(self, conditions: Conditions) -> bool | None:
        failed = (await self._lab.run(conditions)).failed(self.test)
        if conditions == self.alone:
            self.outcomes_alone.append(failed)
            self.is_erratic |= failed != self.outcomes_alone[0]
        return failed
