"""Surveys the suite in stages, and after each follows up the tests that it moved."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Generic, TypeVar

from shakeout.base.cores import default_jobs
from shakeout.base.errors import suggest
from shakeout.base.wording import count
from shakeout.flaky.explain import wording
from shakeout.flaky.explain.case import Case, Verdict
from shakeout.flaky.explain.lab import Lab, Seen, gathered
from shakeout.flaky.explain.survey import varied
from shakeout.flaky.iteration import Iteration
from shakeout.flaky.names import shown_id
from shakeout.flaky.options import NoSuchTest, Watcher
from shakeout.flaky.report import Cause, Conditions, Experiment, IterationSummary, Report
from shakeout.flaky.suite import Suite
from shakeout.flaky.testbed import Testbed
from shakeout.launch.workspace import Layout

L = TypeVar("L", bound=Lab)
Stage = Callable[[], Awaitable[None]]

MOST_REPLAYS = 8
_SHORTEST_TIMEOUT, _TIMES_THE_USUAL = 60.0, 20


class Explainer(ABC, Generic[L]):
    """Adds causes to the report as they are found, so that an interruption loses none."""

    def __init__(
        self, suite: Suite, report: Report, watcher: Watcher, note: Callable[[str], None]
    ) -> None:
        self._suite, self._report, self._watcher, self._note = suite, report, watcher, note
        self._redact = suite.redactor()
        self._now = datetime.now()
        self._control = Conditions()
        self._open: list[str] = []  # the tests still to be explained
        self._cases: dict[str, Case] = {}
        self._runs: list[Seen] = []
        self._followed: dict[str, int] = {}  # how many of those each test's case has had
        self._suspects: set[str] = set()
        self._culprits: list[str] = []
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
        self._lab = self._lab_on(testbeds, first)
        try:
            await self._prepare(first, measured)
            for stage in self._stages():
                if self._open:
                    await stage()
            await gathered(map(self._audit, list(self._found)))
            await gathered(map(self._settle, list(filter(self._has_wavered, self._open))))
            self._own_up()
        finally:
            self._report.causes.sort(key=lambda cause: cause.test)
            await self._lab.close()

    @abstractmethod
    def _lab_on(self, testbeds: list[Testbed], first: Iteration) -> L: ...

    @abstractmethod
    async def _prepare(self, first: Iteration, measured: Report) -> None:
        """Lists the tests for `_choose`."""

    @abstractmethod
    def _stages(self) -> Sequence[Stage]: ...

    @abstractmethod
    def _timings_for(self, test: str) -> Sequence[dict[str, object]]:
        """Changes of conditions that may make an erratic test fail more often, or less."""

    @abstractmethod
    async def _reproduce(self, test: str, verdict: Verdict) -> bool:
        """Calls `_add`, if it finds a command that makes the test fail."""

    @abstractmethod
    def _as_measured(self, summary: IterationSummary) -> str:
        """The command of an iteration."""

    @abstractmethod
    def _spellings(self, test: str) -> Sequence[str]:
        """The names by which `--only` may call it."""

    def _experiment(self, verdict: Verdict, conditions: Conditions) -> Experiment | None:
        """If iterations of this runner can be held to conditions."""
        return None

    def _choose(self, listed: Sequence[str], first: Iteration, measured: Report) -> None:
        ids = {shown_id(each, self._redact): each for each in listed}
        never_ended = (self._report.owner_of(e) for e in measured.timeouts if not e.successes)
        hanging = {ids.get(name, name) for name in never_ended}
        tests = [each for each in dict.fromkeys(listed) if each not in hanging]
        for name in sorted(hanging):
            self._note(f"{name} never ended, so it is left out of the experiments.")
        self._control = varied(self._control, order=tuple(tests))
        self._open = self._asked_for(tests, hanging)
        summaries = {each.index: each for each in measured.iteration_summaries}
        for entry in (*measured.flakes, *measured.timeouts):
            if entry.successes:
                test = ids.get(entry.name, entry.name)
                self._failed_in[test] = summaries[entry.logs[0].iterations[0]]
        usual = first.duration / 1e9 * _TIMES_THE_USUAL
        self._lab.timeout = min(self._lab.timeout, max(_SHORTEST_TIMEOUT, usual))

    def _asked_for(self, tests: list[str], left_out: set[str]) -> list[str]:
        def covers(given: str, test: str) -> bool:
            name = given.removeprefix("./").rstrip("/")
            return any(
                each == name or each.startswith((f"{name}::", f"{name}[", f"{name}/"))
                for each in self._spellings(test)
            )

        only = self._suite.options.only
        for name in only:
            if not any(covers(name, test) for test in (*tests, *left_out)):
                raise NoSuchTest(
                    f"--only: no test is called `{name}`; {suggest(name, tests[:5000])}"[:500]
                )
        return [test for test in tests if not only or any(covers(name, test) for name in only)]

    async def _audit(self, test: str) -> None:
        """A cause is held against all the runs, most of which came after it was found."""
        verdict, cause = self._found[test]
        runs = [(s.conditions, f) for s in self._runs if (f := s.failed(test)) is not None]
        # The race detector's report is proof enough.
        if verdict.cause != "race" and not await self._case(test).withstands(verdict, runs):
            self._report.causes.remove(cause)
            self._open.append(test)

    def _own_up(self) -> None:
        unrepeated = [test for test in self._open if test in self._unrepeated]
        for test in unrepeated:
            self._note(f"{test} failed in an experiment, but no command made it fail again.")
        if missed := [test for test in self._open if test not in self._lab.reached]:
            self._note(
                f"The experiments could not run {count(len(missed), 'test')}, such as {missed[0]}. "
                "A test's name must be the same in every run, and a node id must start from "
                "pytest's --rootdir."
            )
        self.is_unsettled = bool(unrepeated or missed)

    async def _settle(self, test: str) -> None:
        case = self._case(test)
        if await self._conclude(test, await case.by_degree(self._timings_for(test))):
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
            command = self._as_measured(summary)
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
        self._culprits += [each for each in verdict.culprits if each not in self._culprits]
        if not (is_reproduced := await self._reproduce(test, verdict)):
            self._unrepeated.add(test)
        return is_reproduced

    def _add(
        self, test: str, verdict: Verdict, leaks: list[str], command: str, conditions: Conditions
    ) -> None:
        self._open.remove(test)
        redact = self._redact
        is_anothers_doing = verdict.cause in ("polluted", "needs-setup")
        cause = Cause(
            test=shown_id(test, redact),
            cause=verdict.cause,
            culprit=shown_id(verdict.culprits[-1], redact) if is_anothers_doing else None,
            detail=redact(wording.detail(verdict, leaks, self._now)),
            reproduce=redact(command),
            conditions=varied(conditions, order=tuple(map(redact, conditions.order))),
            seeded=verdict.seeded,
            experiment=self._experiment(verdict, conditions),
        )
        self._report.causes.append(cause)
        self._found[test] = verdict, cause

    def _has_wavered(self, test: str) -> bool:
        outcomes = {seen.failed(test) for seen in self._runs}
        outcomes.update(self._cases[test].outcomes_alone if test in self._cases else ())
        return test in self._failed_in or {True, False} <= outcomes

    def _case(self, test: str) -> Case:
        return self._cases.setdefault(test, Case(test, self._lab, self._control, self._now))

    def _count_run(self) -> None:
        self._report.run.experiments += 1
        self._watcher.experiments(self._report.run.experiments, len(self._report.causes))
