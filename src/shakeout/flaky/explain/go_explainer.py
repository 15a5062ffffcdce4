"""What is varied for Go: the order, company, `-count`, `-race` and `-cpu`."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from shakeout.base.wording import clip
from shakeout.flaky.explain.case import Case, Verdict
from shakeout.flaky.explain.explainer import MOST_REPLAYS, Explainer, Stage
from shakeout.flaky.explain.go_lab import GoLab, words_for
from shakeout.flaky.explain.lab import Seen, gathered
from shakeout.flaky.explain.reproduction import TRIES, repeated
from shakeout.flaky.explain.survey import varied
from shakeout.flaky.iteration import Iteration
from shakeout.flaky.report import Conditions, IterationSummary, Report
from shakeout.flaky.testbed import Testbed

# One test comes before another in half of all orders, so eight miss a pair once in 256 times.
_SHUFFLES = 8
_CPUS = (1, 2, 16)
_MOST_RUN_ALONE = 100  # Go links the package anew for each
_TRIES_OF_A_RACE = 5
# An access in the race detector's report, and the first of its frames that is not Go's own.
_ACCESS = re.compile(
    r"(read|write) at 0x\w+ by .*\n(?: +(?:runtime|internal/)\S+\n.*\n)* +\S+\n +(.+:\d+)",
    re.IGNORECASE,
)


class GoExplainer(Explainer[GoLab]):
    def _lab_on(self, testbeds: list[Testbed], first: Iteration) -> GoLab:
        return GoLab(self._suite, testbeds, self._count_run)

    async def _prepare(self, first: Iteration, measured: Report) -> None:
        tests = (each for each in measured.tests if each.judged_runs)
        self._choose(list(map(self._report.owner_of, tests)), first, measured)

    def _stages(self) -> Sequence[Stage]:
        return self._detect_races, self._vary_order, self._repeat, self._run_alone, self._vary_cpus

    async def _detect_races(self) -> None:
        """First, since a test that races may seem to follow anything."""
        self._runs += await gathered(map(self._lab.run, self._packages()))
        runs: list[Seen] = await gathered(map(self._lab.run, self._packages(race=True)))
        for seen in runs:
            if trouble := seen.facts.get("trouble"):
                self._note(f"`go test -race` ran no test: {clip(trouble.strip())}")
            racing = [test for test in self._open if test in seen.facts["racing"]]
            await gathered(self._trace_race(test, seen.conditions) for test in racing)
        self._runs += runs
        await self._follow_up()

    async def _trace_race(self, test: str, lead: Conditions) -> None:
        plain = self._case(test).alone
        can_pass = test in self._failed_in or any(each.failed(test) is False for each in self._runs)
        if not can_pass and (await self._lab.run(plain)).failed(test):
            return  # it is broken, race or no race
        case = Case(test, self._lab, varied(self._control, race=True), self._now)
        if test in (await self._lab.run(case.alone)).facts["racing"]:
            await self._conclude(test, Verdict("race", case.alone, plain))
            return
        # A parallel test may race with one that ends after it.
        company = varied(lead, order=(*(each for each in lead.order if each != test), test))
        await self._conclude(test, await case.follow([(company, True)], ()))

    async def _vary_order(self) -> None:
        failed = {each.shuffle_seed for each in self._failed_in.values() if each.shuffle_seed}
        for seed in (*sorted(failed)[:MOST_REPLAYS], *range(1, _SHUFFLES + 1)):
            await self._survey([c for c in self._packages(shuffle_seed=seed) if len(c.order) > 1])

    async def _repeat(self) -> None:
        twice = (varied(each, order=each.order * 2) for each in self._packages(processes=2))
        runs: list[Seen] = await gathered(map(self._lab.run, twice))
        turned = {test for seen in runs for test, f in seen.failures.items() if len(set(f)) > 1}

        async def check(test: str) -> None:
            if not await self._conclude(test, await self._case(test).by_repetition()):
                await self._case(test).sample_alone()

        await gathered(check(test) for test in self._open if test in turned)

    async def _run_alone(self) -> None:
        """A test that any other one sets up passes in nearly every order."""
        if len(self._open) > _MOST_RUN_ALONE:
            self._note(
                f"With more than {_MOST_RUN_ALONE} tests, only those that failed in some order "
                "were run alone. Choose fewer with --only."
            )
            return
        self._suspects.update(self._open)
        await self._follow_up()

    async def _vary_cpus(self) -> None:
        await self._survey([each for cpu in _CPUS for each in self._packages(cpu=cpu)])

    def _packages(self, **changes: object) -> list[Conditions]:
        """A run of each package that still has a test to explain."""
        tests: dict[str, list[str]] = defaultdict(list)
        for test in self._control.order:
            tests[test.partition("::")[0]].append(test)
        wanted = dict.fromkeys(test.partition("::")[0] for test in self._open)
        return [varied(self._control, order=tuple(tests[name]), **changes) for name in wanted]

    def _timings_for(self, test: str) -> Sequence[dict[str, object]]:
        return [{"cpu": _CPUS[0]}, {"cpu": _CPUS[-1]}]

    async def _reproduce(self, test: str, verdict: Verdict) -> bool:
        failing = verdict.failing
        tries = TRIES if verdict.rates or verdict.cause == "unknown" else 1
        for _ in range(max(tries, _TRIES_OF_A_RACE if failing.race else 1)):
            if (seen := await self._lab.run(failing)).failed(test):
                break
        else:
            return False
        accesses = []
        if test in seen.facts["racing"]:
            verdict = replace(verdict, cause="race")
            accesses = [
                f"a {kind.lower()} at {PurePath(place).name}"
                for kind, place in _ACCESS.findall(seen.facts["races"])[:2]
            ]
        once = "; ".join([shlex.join(words_for(self._suite.command, failing))] * failing.processes)
        self._add(test, verdict, accesses, repeated(once, tries), failing)
        return True

    def _as_measured(self, summary: IterationSummary) -> str:
        return shlex.join(self._suite.command.for_iteration(summary.index, summary.shuffle_seed))

    def _spellings(self, test: str) -> Sequence[str]:
        return test, test.partition("::")[2]
