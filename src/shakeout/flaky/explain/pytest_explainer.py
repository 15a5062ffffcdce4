"""What is varied for pytest: order, repeats, timing, the clock and seeds."""

import random
import time
from collections.abc import Sequence
from contextlib import suppress

from shakeout.base.errors import InputError
from shakeout.flaky.events import events_in
from shakeout.flaky.explain import chance, survey, wording
from shakeout.flaky.explain.case import Verdict
from shakeout.flaky.explain.explainer import MOST_REPLAYS, Explainer, Stage
from shakeout.flaky.explain.lab import Seen, gathered
from shakeout.flaky.explain.pytest_lab import PytestLab
from shakeout.flaky.explain.reproduction import Reproducer
from shakeout.flaky.explain.survey import varied
from shakeout.flaky.iteration import Iteration
from shakeout.flaky.report import Conditions, Experiment, IterationSummary, Report
from shakeout.flaky.testbed import Testbed
from shakeout.launch.runs import ImportPlan

_SOURCE_BYTES = 200_000


class PytestExplainer(Explainer[PytestLab]):
    def _lab_on(self, testbeds: list[Testbed], first: Iteration) -> PytestLab:
        return PytestLab(self._suite, testbeds, first.facts, self._count_run)

    def _stages(self) -> Sequence[Stage]:
        return (
            self._follow_up,
            self._vary_order,
            self._repeat_each,
            self._vary_timing,
            self._vary_surroundings,
            self._vary_seeds,
            self._vary_hash_seeds,
            self._replay_iterations,
        )

    async def _prepare(self, first: Iteration, measured: Report) -> None:
        self._reproducer = Reproducer(self._lab, self._suite.command, self._report.folder)
        self._chance = random.Random(0)
        self._waiting: set[str] = set()  # the tests that sleep, or start threads or processes
        pinned = self._suite.env.get("PYTHONHASHSEED", "")
        self._may_vary_hash = not pinned.isdecimal()
        self._control = Conditions(
            hash_seed=0 if self._may_vary_hash else int(pinned), random_seed=0
        )
        listing = Seen(self._control, facts=first.facts, imports=first.imports)
        is_usual = not (
            first.shuffle_seed or first.facts["plugins"] or self._suite.options.scheduler
        )
        if not (is_usual and first.facts.get("collected")):
            listing = await self._lab.collect(self._control)
        if not listing.facts.get("collected"):
            raise InputError("--explain: pytest collects no tests when it is run for experiments")
        self._choose(listing.facts["collected"], first, measured)
        if not self._open:
            return
        control = varied(self._control, order=self._with_company())
        if listing.imports and not self._suite.options.cold:
            await self._warm_up(listing.imports, control)
        else:
            self._runs.append(await self._lab.run(control))
        if self._suite.options.only and not first.shuffle_seed:
            # The iteration is a lead that costs nothing, although its seeds were not ours.
            self._runs.append(lead := Seen(self._control))
            for result in first.results:
                if result.outcome != "skip" and result.name in self._open:
                    lead.failures[result.name].append(result.is_bad)

    async def _warm_up(self, plan: ImportPlan, control: Conditions) -> None:
        """Forked runs are used if every test does in some of them what it does in a fresh one."""
        obstacle = await self._lab.warm_up(plan, control.hash_seed or 0)
        differing = list(control.order)
        for _ in range(5):
            self._runs += await gathered(self._lab.run(control, fresh=f) for f in (True, False))
            differing = [
                test
                for test in differing
                if not {seen.failed(test) for seen in self._runs[::2]}
                & {seen.failed(test) for seen in self._runs[1::2]}
            ]
            if obstacle or not differing:
                break
        else:
            obstacle, self._lab.plan = f"forking changes {differing[0]}", None
            del self._runs[1::2]
        if obstacle:
            self._note(f"Every experiment is a fresh process, because {obstacle}.")

    async def _vary_order(self) -> None:
        usual = [self._control] if self._suite.options.only else []  # otherwise it has been run
        await self._survey(usual + survey.other_orders(self._control, self._chance))

    async def _repeat_each(self) -> None:
        # Files are shared, and backwards no test finds those that earlier ones leave for it.
        tests = tuple(reversed(self._open))
        halves = (varied(self._control, order=half) for half in (tests[::2], tests[1::2]) if half)
        again, *apart = await gathered(
            [
                self._lab.run(varied(self._control, order=tests[::-1], processes=2)),
                *(self._lab.run(half, apart=True) for half in halves),
            ]
        )
        outcomes = [pair for seen in (again, *apart) for pair in seen.failures.items()]
        self._suspects.update(test for test, failures in outcomes if failures[:1] == [True])
        await self._follow_up()

        async def check(test: str) -> None:
            await self._conclude(test, await self._case(test).by_repetition())

        second_time = {test for test, failures in outcomes if failures == [False, True]}
        self._suspects |= second_time
        await gathered(check(test) for test in self._open if test in second_time)

    async def _vary_timing(self) -> None:
        first, *others = survey.TIMINGS
        await self._survey([varied(self._control, order=self._with_company(), timing=first)])
        self._waiting = set(self._runs[-1].facts.get("waiting", ()))
        if waiting := tuple(test for test in self._open if test in self._waiting):
            await self._survey([varied(self._control, order=waiting, timing=t) for t in others])

    async def _vary_surroundings(self) -> None:
        control = varied(self._control, order=self._with_company())
        await self._survey(
            survey.other_surroundings(
                control, self._chance, self._now, may_vary_hash=self._may_vary_hash
            )
        )

    async def _vary_seeds(self) -> None:
        """Numbers that a file draws as it is imported need a new process for each seed."""
        files = {file for seen in self._runs for file in seen.facts.get("drawing_files", ())}

        def in_those_files() -> tuple[str, ...]:
            return tuple(test for test in self._open if test.partition("::")[0] in files)

        drawing = [test for test in self._open if test in self._lab.drawing]
        seconds = self._suite.options.seed_budget / (2 if drawing and in_those_files() else 1)
        self._runs += await chance.search_seeds(self._lab, self._control, drawing, seconds)
        await self._follow_up()
        deadline = time.monotonic() + seconds
        seeds = range(chance.FIRST_SEED, chance.FIRST_SEED + chance.most_seeds(seconds))
        for at in range(0, len(seeds), self._lab.jobs):
            if not (tests := in_those_files()) or time.monotonic() > deadline:
                break
            some = seeds[at : at + self._lab.jobs]
            await self._survey([varied(self._control, order=tests, random_seed=n) for n in some])

    async def _vary_hash_seeds(self) -> None:
        """A test that wants a set of three in one order fails under five seeds in six."""
        broken = [t for t in self._open if {s.failed(t) for s in self._runs} - {None} == {True}]
        if self._may_vary_hash:
            await self._survey(survey.more_hash_seeds(self._control, broken))

    async def _replay_iterations(self) -> None:
        """The iterations may have chanced on an order or a hash seed that the survey has not."""
        failed = {each.index: each for t in self._open if (each := self._failed_in.get(t))}
        replays = []
        for summary in list(failed.values())[:MOST_REPLAYS]:
            with (self._report.folder / f"iteration-{summary.index}.log.jsonl").open() as log:
                started = (event for event in events_in(log) if event["Action"] == "run")
                order = tuple(dict.fromkeys(f"{e['Package']}::{e['Test']}" for e in started))
            replays.append(varied(self._control, order=order, hash_seed=summary.hash_seed))
        await self._survey(replays)

    def _timings_for(self, test: str) -> Sequence[dict[str, object]]:
        return [{"timing": each} for each in survey.TIMINGS] if test in self._waiting else []

    def _as_measured(self, summary: IterationSummary) -> str:
        return self._reproducer.as_measured(summary.hash_seed, summary.shuffle_seed)

    def _spellings(self, test: str) -> Sequence[str]:
        return test, self._lab.argument_for(test)

    def _experiment(self, verdict: Verdict, conditions: Conditions) -> Experiment:
        given = self._suite.command
        words = (*given.program, *self._lab.arguments_for(given, conditions))
        return Experiment(command=words, conditions=conditions, culprits=verdict.culprits)

    async def _reproduce(self, test: str, verdict: Verdict) -> bool:
        seconds = self._suite.options.seed_budget
        verdict = await chance.with_leaked_seeds(self._lab, self._case(test), verdict, seconds)
        found, leaks = await gathered(
            [self._reproducer.find(test, verdict), self._leaks(test, verdict)]
        )
        if found:
            self._add(test, verdict, leaks, *found)
        return found is not None

    async def _leaks(self, test: str, verdict: Verdict) -> list[str]:
        if verdict.seeded or not (verdict.culprits or verdict.cause == "not-idempotent"):
            return []
        together = verdict.passing if verdict.cause == "needs-setup" else verdict.failing
        before = varied(together, order=verdict.culprits or (test,), processes=1)
        watched, earlier = await gathered(self._lab.run(c, watch=True) for c in (together, before))
        clues = watched.messages.get(test, "")
        file = self._suite.folder / self._lab.argument_for(test).partition("::")[0]
        with suppress(OSError), file.open(errors="replace") as source:
            name = test.rpartition("::")[2].partition("[")[0]
            clues += (
                source.read(_SOURCE_BYTES).partition(f"def {name}(")[2].partition("def test")[0]
            )
        return wording.leaks_in(watched, earlier.files, clues)

    def _with_company(self) -> tuple[str, ...]:
        """Tests that are explained still run, since they may be the culprits of others."""
        return tuple(self._open) if self._suite.options.only else self._control.order
