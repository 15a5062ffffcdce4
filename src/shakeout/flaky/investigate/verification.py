"""Whether a patch cures the test: it must pass where it was seen to fail, and harm no other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shakeout.base.wording import clip, count
from shakeout.flaky.investigate.evidence import Gatherer, failure_logs
from shakeout.flaky.investigate.neighbours import after_each_test
from shakeout.flaky.investigate.patches.patch import Patch
from shakeout.flaky.investigate.result import Investigation, Measurement
from shakeout.flaky.investigate.runs import Run, Runner
from shakeout.flaky.investigate.setting import MOST_ITERATIONS
from shakeout.flaky.report import Cause, Entry
from shakeout.flaky.statistics import fisher

LUCK_WANTED, LUCK_ALLOWED = 0.01, 0.05
_CONTROL_ITERATIONS = 10
# The fewest in which "always fails" and "never fails" differ with p < 0.01.
_CONFIRMING_ITERATIONS = 5


class NotCured(Exception):
    def __init__(self, reason: str, logs: str = "", cause: Cause | None = None) -> None:
        super().__init__(reason)
        self.logs = logs
        self.cause = cause  # that is left with the patch


@dataclass(frozen=True)
class Proof:
    before: Measurement
    after: list[Measurement]
    chance_of_luck: float

    @property
    def is_convincing(self) -> bool:
        return self.chance_of_luck <= LUCK_ALLOWED


def iterations_needed(rate: float, least: int) -> int:
    """Enough for a test that still fails at `rate` to be caught 99 times in 100, within reason."""
    enough = math.ceil(math.log(LUCK_WANTED) / math.log1p(-rate)) if 0 < rate < 1 else 0
    return max(least, min(enough, MOST_ITERATIONS))


class Verifier:
    def __init__(self, runner: Runner, known: Gatherer, result: Investigation, least: int) -> None:
        self._runner = runner
        self._known = known
        self._result = result
        self._least = least
        self._control: Run | None = None

    async def verify(self, patch: Patch) -> Proof:
        """Raises NotCured."""
        trials: list[tuple[Run, str, dict[str, Any]]] = []
        if (cause := self._result.cause) and cause.experiment and cause.experiment.conditions.order:
            held = {"conditions": cause.experiment.conditions}
            # This also shows that the copy is fit to judge by: unpatched, the test fails in it.
            self._control = self._control or await self._runner.run(
                "reproducing", cause.experiment.command, _CONTROL_ITERATIONS, patch=None, **held
            )
            trials.append((self._control, "verifying", held))
        # The latest of the repeats in which it failed, since a later one is a broader one.
        repeats = self._known.repeats
        usual = next((run for run in reversed(repeats) if run.flagged), repeats[0])
        trials.append((usual, "verifying", {"shuffle": usual.report.run.shuffle}))

        after, luck = [], 1.0
        for before, purpose, options in trials:
            rate = before.measurement.rate
            iterations = iterations_needed(rate, self._least)
            run = await self._repeat(purpose, before.command, iterations, patch, options)
            _check_cured(before, run, iterations)
            _check_others(before, run)
            after.append(run.measurement)
            luck *= (1 - rate) ** iterations
        if self._runner.suite != self._runner.command:
            await self._check_suite(patch)
        if self._known.explained:
            await self._check_causes(patch)
        worst = max((run.measurement for run, _, _ in trials), key=lambda each: each.rate)
        return Proof(worst, after, luck)

    async def _repeat(
        self, purpose: str, command: Sequence[str], times: int, patch: Patch, more: dict[str, Any]
    ) -> Run:
        run = await self._runner.run(purpose, command, times, patch=patch, **more, fail_fast=True)
        stopped_by_another_test = run.report.run.stopped_by == "fail-fast" and not run.flagged
        if stopped_by_another_test and run.report.iterations < times:
            run = await self._runner.run(purpose, command, times, patch=patch, **more)
        return run

    async def _check_causes(self, patch: Patch) -> None:
        """A patch may merely suit one seed, or tidy up after one of several polluters."""
        suite = self._known.hid_a_polluter
        if suite and (pair := await after_each_test(self._runner, suite, patch)):
            _check_no_cause(pair)
        for command in dict.fromkeys((self._runner.suite, self._runner.command)):
            run = await self._runner.explain("searching again", command, patch=patch)
            _check_no_cause(run)
            if run.report.run.experiments:
                return

    async def _check_suite(self, patch: Patch) -> None:
        run, suite = self._runner.run, self._runner.suite
        if (await run("running the suite", suite, 1, patch=patch)).report.status != "passed":
            before = await run("running the suite unpatched", suite, _CONFIRMING_ITERATIONS)
            after = await run("running the suite", suite, _CONFIRMING_ITERATIONS, patch=patch)
            _check_never_failed(after)
            _check_others(before, after)


def _check_no_cause(run: Run) -> None:
    for cause in run.causes:
        reason = f"with the patch, it is still flaky: {cause.cause}: {cause.detail}"
        raise NotCured(reason, failure_logs(run), cause)
    _check_never_failed(run)


def _check_never_failed(run: Run) -> None:
    if run.flagged:
        reason = f"with the patch, the test {run.measurement.summary}"
        raise NotCured(reason, failure_logs(run))


def _check_cured(before: Run, after: Run, iterations: int) -> None:
    _check_never_failed(after)
    passes = {entry.name: entry.successes for entry in after.entries}
    expected = [entry.name for entry in before.entries if entry.judged_runs] or [after.test]
    for name in expected:
        if (seen := passes.get(name, 0)) < iterations:
            why = clip(after.trouble, 400) if after.trouble else "it was skipped or did not run"
            runs = count(iterations, "iteration")
            raise NotCured(f"with the patch, {name} passed in only {seen} of {runs}: {why}")


def _check_others(before: Run, after: Run) -> None:
    had = {problem.kind for _, problem in before.report.problems}
    for _, problem in after.report.problems:
        if problem.kind not in had:
            raise NotCured(f"the patch breaks the run: {clip(problem.message, 400)}")
    raced = {entry.name for entry in before.report.races}
    for entry in after.report.races:
        if entry.name not in raced:
            raise NotCured(f"the patch makes {entry.name} race")
    now = {entry.name: entry for entry in after.report.tests}
    for was in before.report.tests:
        other = now.get(was.name)
        if other is None or not other.judged_runs:
            # A test whose name holds a random value runs under each name only once.
            if was.judged_runs >= before.report.iterations:
                raise NotCured(f"with the patch, {was.name} no longer runs")
        elif _is_worse(was, other):
            failures = f"{other.bad_runs} of {count(other.judged_runs, 'run')}"
            raise NotCured(f"the patch breaks {was.name}, which failed in {failures}")


def _is_worse(was: Entry, now: Entry) -> bool:
    """By more than chance, since a neighbour may be flaky on its own account."""
    if now.bad_runs * was.judged_runs <= was.bad_runs * now.judged_runs:
        return False
    chance = fisher(was.bad_runs, was.judged_runs, now.bad_runs, now.judged_runs)
    return chance < 0.01 or not (was.bad_runs or now.successes)
