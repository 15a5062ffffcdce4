"""Surveys the suite in stages, and after each follows up the tests that it moved."""

import random
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from shakeout.base.cores import default_jobs
from shakeout.base.errors import InputError, suggest
from shakeout.base.wording import count
from shakeout.flaky.events import events_in
from shakeout.flaky.explain import chance, survey, wording
from shakeout.flaky.explain.case import Case, Verdict
from shakeout.flaky.explain.lab import Lab, Seen, gathered
from shakeout.flaky.explain.reproduction import Reproducer
from shakeout.flaky.explain.survey import varied
from shakeout.flaky.iteration import Iteration
from shakeout.flaky.names import Origin, shown_id
from shakeout.flaky.options import NoSuchTest, Watcher
from shakeout.flaky.report import Cause, Conditions, Experiment, IterationSummary, Report
from shakeout.flaky.suite import Suite
from shakeout.flaky.testbed import Testbed
from shakeout.launch.runs import ImportPlan
from shakeout.launch.workspace import Layout

_MOST_REPLAYS = 8
_SHORTEST_TIMEOUT, _TIMES_THE_USUAL = 60.0, 20
_SOURCE_BYTES = 200_000


class Explainer:
    """Adds causes to the report as they are found, so that an interruption loses none."""

    def __init__(
        self, suite: Suite, report: Report, watcher: Watcher, note: Callable[[str], None]
    ) -> None:
        self._suite, self._report, self._watcher, self._note = suite, report, watcher, note
        self._redact = suite.redactor()
        self._now, self._chance = datetime.now(), random.Random(0)
        pinned = suite.env.get("PYTHONHASHSEED", "")
        self._may_vary_hash = not pinned.isdecimal()
        self._control = Conditions(
            hash_seed=0 if self._may_vary_hash else int(pinned), random_seed=0
        )
        self._open: list[str] = []  # the tests still to be explained
        self._cases: dict[str, Case] = {}
        self._runs: list[Seen] = []
        self._followed: dict[str, int] = {}  # how many of those each test's case has had
        self._suspects: set[str] = set()
        self._culprits: list[str] = []
        self._waiting: set[str] = set()
        self._failed_in: dict[str, IterationSummary] = {}  # flaky in the iterations
        self._found: dict[str, tuple[Verdict, Cause]] = {}
        self._unrepeated: set[str] = set()  # failed in an experiment, and then in no command
        self.is_unsettled = False  # some test with no cause is not known to be stable either

    async def run(self, home: Path, layout: Layout, first: Iteration, measured: Report) -> None:
        options = self._suite.options
        # Hooks are likely to share something outside the folder, such as a port.
        shares = options.iteration_setup or options.iteration_teardown or options.global_setup
        jobs = options.jobs or (1 if shares else default_jobs())
        testbeds = [Testbed(self._suite, home / f"x{n}", layout) for n in range(jobs)]
        self._lab = Lab(self._suite, testbeds, first.facts, self._count_run)
        self._reproducer = Reproducer(self._lab, self._suite.command, self._report.folder)
        stages: Sequence[Callable[[], Awaitable[None]]] = (
            self._follow_up,
            self._vary_order,
            self._repeat_each,
            self._vary_timing,
            self._vary_surroundings,
            self._vary_seeds,
            self._vary_hash_seeds,
            self._replay_iterations,
        )
        try:
            await self._prepare(first, measured)
            for stage in stages:
                if self._open:
                    await stage()
            await gathered(map(self._audit, list(self._found)))
            await gathered(map(self._settle, list(filter(self._has_wavered, self._open))))
            self._own_up()
        finally:
            self._report.causes.sort(key=lambda cause: cause.test)
            await self._lab.close()

    async def _prepare(self, first: Iteration, measured: Report) -> None:
        listing = Seen(self._control, facts=first.facts, imports=first.imports)
        is_usual = not (
            first.shuffle_seed or first.facts["plugins"] or self._suite.options.scheduler
        )
        if not (is_usual and first.facts.get("collected")):
            listing = await self._lab.collect(self._control)
        if not listing.facts.get("collected"):
            raise InputError("--explain: pytest collects no tests when it is run for experiments")
        ids = {shown_id(each, self._redact): each for each in listing.facts["collected"]}
        hanging = {ids.get(e.name, e.name) for e in measured.timeouts if not e.successes}
        tests = [each for each in dict.fromkeys(listing.facts["collected"]) if each not in hanging]
        for name in sorted(hanging):
            self._note(f"{name} never ended, so it is left out of the experiments.")
        self._control = varied(self._control, order=tuple(tests))
        self._open = _chosen(tests, self._suite.options.only, hanging, self._report.origin)
        summaries = {each.index: each for each in measured.iteration_summaries}
        for entry in (*measured.flakes, *measured.timeouts):
            if entry.successes:
                test = ids.get(entry.name, entry.name)
                self._failed_in[test] = summaries[entry.logs[0].iterations[0]]
        if not self._open:
            return
        usual = first.duration / 1e9 * _TIMES_THE_USUAL
        self._lab.timeout = min(self._lab.timeout, max(_SHORTEST_TIMEOUT, usual))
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
        seeds = range(chance.FIRST_SEED, chance.FIRST_SEED + chance.MOST_SEEDS)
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
        for summary in list(failed.values())[:_MOST_REPLAYS]:
            with (self._report.folder / f"iteration-{summary.index}.log.jsonl").open() as log:
                started = (event for event in events_in(log) if event["Action"] == "run")
                order = tuple(dict.fromkeys(f"{e['Package']}::{e['Test']}" for e in started))
            replays.append(varied(self._control, order=order, hash_seed=summary.hash_seed))
        await self._survey(replays)

    async def _audit(self, test: str) -> None:
        """A cause is held against all the runs, most of which came after it was found."""
        verdict, cause = self._found[test]
        runs = [(s.conditions, f) for s in self._runs if (f := s.failed(test)) is not None]
        if not await self._case(test).withstands(verdict, runs):
            self._report.causes.remove(cause)
            self._open.append(test)

    def _own_up(self) -> None:
        unrepeated = [test for test in self._open if test in self._unrepeated]
        for test in unrepeated:
            self._note(f"{test} failed in an experiment, but no command made it fail again.")
        if missed := [test for test in self._open if test not in self._lab.reached]:
            self._note(
                f"The experiments could not run {count(len(missed), 'test')}, such as {missed[0]}. "
                "A node id must be the same in every run, and start from pytest's --rootdir."
            )
        self.is_unsettled = bool(unrepeated or missed)

    async def _settle(self, test: str) -> None:
        case = self._case(test)
        if test in self._waiting and await self._conclude(test, await case.by_degree()):
            return
        await case.sample_alone()
        # A failure under our clock or our delays alone may be no more than their side effect.
        natural = [s for s in self._runs if not (s.conditions.moment or s.conditions.timing)]
        failing = [seen.conditions for seen in natural if seen.failed(test)]
        if {True, False} <= set(case.outcomes_alone):
            failing.insert(0, case.alone)
        elif not any(seen.failed(test) is False for seen in natural):
            failing = []
        unknown = Verdict("unknown", failing[0] if failing else case.alone, case.alone)
        if failing and await self._conclude(test, unknown):
            return
        if summary := self._failed_in.get(test):
            command = self._reproducer.as_measured(summary.hash_seed, summary.shuffle_seed)
            self._add(test, unknown, [], command, Conditions(hash_seed=summary.hash_seed))

    async def _survey(self, runs: Sequence[Conditions]) -> None:
        self._runs += await gathered(map(self._lab.run, runs))
        await self._follow_up()

    async def _follow_up(self) -> None:
        async def follow(tests: Sequence[str]) -> None:
            for test in tests:
                new, self._followed[test] = (
                    self._runs[self._followed.get(test, 0) :],
                    len(self._runs),
                )
                runs = [(s.conditions, f) for s in new if (f := s.failed(test)) is not None]
                await self._conclude(test, await self._case(test).follow(runs, self._culprits))

        self._suspects.update(t for seen in self._runs for t, f in seen.failures.items() if any(f))
        self._suspects.update(self._failed_in)
        tests = [test for test in self._open if test in self._suspects]
        # A few at a time, so that later ones can try the culprits that earlier ones found.
        await gathered(follow(tests[lane :: self._lab.jobs]) for lane in range(self._lab.jobs))

    async def _conclude(self, test: str, verdict: Verdict | None) -> bool:
        if verdict is None:
            return False
        seconds = self._suite.options.seed_budget
        verdict = await chance.with_leaked_seeds(self._lab, self._case(test), verdict, seconds)
        self._culprits += [each for each in verdict.culprits if each not in self._culprits]
        found, leaks = await gathered(
            [self._reproducer.find(test, verdict), self._leaks(test, verdict)]
        )
        if found:
            self._add(test, verdict, leaks, *found)
        else:
            self._unrepeated.add(test)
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

    def _add(
        self, test: str, verdict: Verdict, leaks: list[str], command: str, conditions: Conditions
    ) -> None:
        self._open.remove(test)
        redact, given = self._redact, self._suite.command
        words = (*given.program, *self._lab.arguments_for(given, conditions))
        is_anothers_doing = verdict.cause in ("polluted", "needs-setup")
        cause = Cause(
            test=shown_id(test, redact),
            cause=verdict.cause,
            culprit=shown_id(verdict.culprits[-1], redact) if is_anothers_doing else None,
            detail=redact(wording.detail(verdict, leaks, self._now)),
            reproduce=redact(command),
            conditions=varied(conditions, order=tuple(map(redact, conditions.order))),
            seeded=verdict.seeded,
            experiment=Experiment(command=words, conditions=conditions, culprits=verdict.culprits),
        )
        self._report.causes.append(cause)
        self._found[test] = verdict, cause

    def _has_wavered(self, test: str) -> bool:
        outcomes = {seen.failed(test) for seen in self._runs}
        outcomes.update(self._cases[test].outcomes_alone if test in self._cases else ())
        return test in self._failed_in or {True, False} <= outcomes

    def _with_company(self) -> tuple[str, ...]:
        """Tests that are explained still run, since they may be the culprits of others."""
        return tuple(self._open) if self._suite.options.only else self._control.order

    def _case(self, test: str) -> Case:
        return self._cases.setdefault(test, Case(test, self._lab, self._control, self._now))

    def _count_run(self) -> None:
        self._report.run.experiments += 1
        self._watcher.experiments(self._report.run.experiments, len(self._report.causes))


def _chosen(tests: list[str], only: Sequence[str], left_out: set[str], origin: Origin) -> list[str]:
    def covers(given: str, test: str) -> bool:
        """By its node id, or as pytest prints it and takes it."""
        name = given.removeprefix("./").rstrip("/")
        return any(
            each == name or each.startswith((f"{name}::", f"{name}[", f"{name}/"))
            for each in (test, origin.argument_for(test))
        )

    for name in only:
        if not any(covers(name, test) for test in (*tests, *left_out)):
            raise NoSuchTest(
                f"--only: no test is called `{name}`; {suggest(name, tests[:5000])}"[:500]
            )
    return [test for test in tests if not only or any(covers(name, test) for name in only)]
