"""Runs a test command again and again, and reports on it."""

import asyncio
import random
import shutil
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from shakeout.base.errors import InputError, suggest
from shakeout.base.files import write_text
from shakeout.flaky import results
from shakeout.flaky.command import ITERATION, Command, slug
from shakeout.flaky.database import Database
from shakeout.flaky.hooks import Hooks, SetupFailed
from shakeout.flaky.iteration import Iteration
from shakeout.flaky.names import Origin
from shakeout.flaky.options import FAIL_FAST_CATEGORIES, Options, Watcher
from shakeout.flaky.repeater import Repeater
from shakeout.flaky.report import Report, Run
from shakeout.flaky.suite import Suite
from shakeout.flaky.tally import Tally
from shakeout.launch.runs import ParentLost
from shakeout.launch.workspace import Layout, remove

_LONGEST_HOME = 60  # a Unix socket's path must fit in 104 bytes

RunIteration = Callable[[int], Awaitable[Iteration]]


class Diagnosis:
    """Raises InputError for bad options.

    `report` is complete and saved once `run` has ended, even by cancellation.
    """

    def __init__(
        self, words: Sequence[str], folder: Path, options: Options, watcher: Watcher
    ) -> None:
        command = Command.parse(words, writes_junit=bool(options.junit_xml))
        folder = folder.resolve()
        if options.stands_for is not None:
            options = replace(options, stands_for=options.stands_for.resolve())
            command = command.relocated(options.stands_for or folder, folder)
        self._suite = Suite(_located(command, folder, options), folder, options)
        _check(self._suite)
        self._options, self._watcher = options, watcher
        self._redact = self._suite.redactor()
        slow = round(options.slow_threshold * 1e9)
        self._tally = Tally(slow)
        self._waiting = deque(range(options.iterations))
        self._forks_differ = self._is_unsettled = False
        self._first: Iteration | None = None
        run = Run(
            name=options.name,
            command=list(map(self._redact, words)),
            runner=command.runner,
            go_test_args=list(map(self._redact, command.arguments)),
            target_slug=command.target(folder),
            diagnose_iterations=options.iterations,
            parallel_iterations=options.parallel_iterations or 1,
            slow_threshold=slow,
            fail_fast=options.fail_fast,
            fail_fast_on=list(options.fail_fast_on),
            shuffle=options.shuffle,
            race=command.detects_races,
            explain=options.explain,
        )
        self.report = Report(run=run, iterations=0, slow_threshold=slow)

    async def run(self) -> None:
        options, report, suite = self._options, self.report, self._suite
        began = datetime.now().astimezone()
        report.run.started_at = began.isoformat()
        report.folder = results.make_folder(
            options.out or suite.folder,
            options.name or f"{report.run.target_slug}-{began:%Y%m%d%H%M%S}",
            is_users_choice=options.name is not None,
        ).absolute()
        report.run.results_dir_basename = report.folder.name
        self._watcher.started(report.folder)
        hooks = Hooks(
            "global", options.global_setup, options.global_teardown, suite.folder, suite.env
        )
        short = None if len(tempfile.gettempdir()) < _LONGEST_HOME else "/tmp"
        home = Path(tempfile.mkdtemp(prefix="shakeout-", dir=short)).resolve()
        is_refused = False
        try:
            async with hooks.around(self._give_up):
                await self._work(home)
        except (SetupFailed, ParentLost) as failure:
            self._give_up(str(failure))
        except asyncio.CancelledError:
            report.run.stopped_by = "interrupt"
            raise
        except InputError as error:
            is_refused = True
            self._give_up(str(error))
            raise
        finally:
            remove(home)
            self._finish()
            if is_refused and not report.iterations:
                remove(report.folder)  # or the corrected command would find its --name taken

    async def _work(self, home: Path) -> None:
        options, layout = self._options, None
        if options.explain or options.conditions or options.scheduler:
            layout = self._suite.layout([self.report.folder.resolve()])
            for path in layout.too_large[:3]:
                self._note(f"{path} is too large to copy, so the tests use the original.")
        async with self._runner(home, layout) as run_iteration:
            await self._repeat(run_iteration)
        is_go = self._suite.command.runner == "go"
        if options.explain and self._first and (is_go or "root" in self._first.facts):
            from shakeout.flaky.explain.go_explainer import GoExplainer
            from shakeout.flaky.explain.pytest_explainer import PytestExplainer

            assert layout is not None
            measured = Report(iterations=0, slow_threshold=0)
            self._tally.fill(measured)
            if any(
                problem.kind in ("build", "setup", "no-tests") for _, problem in measured.problems
            ):
                return
            kind = GoExplainer if is_go else PytestExplainer
            explainer = kind(self._suite, self.report, self._watcher, self._note)
            await explainer.run(home, layout, self._first, measured)
            self._is_unsettled = explainer.is_unsettled

    @asynccontextmanager
    async def _runner(self, home: Path, layout: Layout | None) -> AsyncIterator[RunIteration]:
        if self._options.scheduler and layout:
            from shakeout.flaky.cluster import on_cluster

            async with on_cluster(self._suite, layout, self.report.folder, self._note) as (
                run,
                threads,
            ):
                if self._options.parallel_iterations is None:
                    self.report.run.parallel_iterations = max(1, min(threads, len(self._waiting)))
                yield run
            return
        repeater = Repeater(self._suite, home, layout, self.report.folder, random.Random())
        try:
            yield repeater.run
        finally:
            await repeater.close()

    async def _repeat(self, run_iteration: RunIteration) -> None:
        async def keep_going() -> None:
            while self._waiting and not self.report.run.stopped_by:
                self._take(await run_iteration(self._waiting.popleft()))

        lanes = [
            asyncio.create_task(keep_going()) for _ in range(self.report.run.parallel_iterations)
        ]
        try:
            for lane in asyncio.as_completed(lanes):
                await lane
                if self.report.run.stopped_by:
                    break
        finally:
            for task in lanes:
                task.cancel()
            await asyncio.gather(*lanes, return_exceptions=True)

    def _take(self, iteration: Iteration) -> None:
        if iteration.refusal:
            raise InputError(iteration.refusal)
        for note in iteration.notes:
            self._note(note)
        if iteration.forks_differ:
            self._forks_differ = True
            self._take_back({i for i, each in self._tally.summaries.items() if each.forked})
        if iteration.forked and self._forks_differ:
            self._waiting.appendleft(iteration.index)
            return
        for path, text in self._tally.add(iteration).items():
            write_text(self.report.folder / path, text.encode(errors="replace").decode())
        self._first = self._first or iteration
        if "root" in iteration.facts:
            self.report.origin = Origin(iteration.facts["root"], iteration.facts["cwd"])
        summary = self._tally.summaries[iteration.index]
        self._watcher.iteration(summary, len(self._tally.summaries))
        if iteration.is_hopeless:
            self.report.run.stopped_by = "problem"
        elif self._stops_at(iteration, summary.result):
            self.report.run.stopped_by = "fail-fast"

    def _take_back(self, indexes: set[int]) -> None:
        self._tally.forget(indexes)
        self._waiting.extendleft(sorted(indexes, reverse=True))
        for index in indexes:
            for log in self.report.folder.glob(f"logs/*_iter-{index}.log"):
                log.unlink()

    def _stops_at(self, iteration: Iteration, result: str) -> bool:
        slow = any(e.test and e.elapsed > self.report.slow_threshold for e in iteration.results)
        seen = {
            "failure": result not in ("pass", "timeout")
            or any(e.outcome == "fail" for e in iteration.results),
            "timeout": "timeout" in result,
            "slow": slow,
            "any": slow or result != "pass",
        }
        wanted = self._options.fail_fast_on
        return (self._options.fail_fast and result != "pass") or any(map(seen.get, wanted))

    def _note(self, text: str) -> None:
        if (text := self._redact(text)) not in self.report.notes:
            self.report.notes.append(text)
            self._watcher.note(text)

    def _give_up(self, why: str) -> None:
        self.report.error = self.report.error or self._redact(why)

    def _finish(self) -> None:
        report = self.report
        self._tally.fill(report)
        report.run.finished_at = datetime.now().astimezone().isoformat()
        kinds = {problem.kind for _, problem in report.problems}
        lists = (report.causes, report.races, report.timeouts, report.failures, report.flakes)
        if any(lists) or kinds & {"build", "timeout"}:
            report.status = "failed"
        elif report.iterations and not (
            kinds or report.error or self._is_unsettled or report.run.stopped_by == "interrupt"
        ):
            report.status = "passed"
        results.save(report)


def _located(command: Command, folder: Path, options: Options) -> Command:
    """A copy of a project seldom has its virtual environment, so the original's will do."""
    program = command.program[0]
    if not folder.is_dir():
        raise InputError("there is no such folder", folder)
    if "/" not in program:
        if shutil.which(program, path=options.env.get("PATH")) or options.scheduler:
            return command
    elif shutil.which(folder / program) or options.scheduler:
        return command
    elif options.stands_for and (original := shutil.which(options.stands_for / program)):
        return replace(command, program=(str(original), *command.program[1:]))
    raise InputError(f"cannot run `{program}`: there is no such program")


def _check(suite: Suite) -> None:
    options, runner = suite.options, suite.command.runner
    at_once = options.parallel_iterations or 1
    if not 1 <= at_once <= options.iterations:
        raise InputError("--parallel-iterations must be between 1 and --iterations")
    for category in options.fail_fast_on:
        if category not in FAIL_FAST_CATEGORIES:
            nearest = suggest(category, FAIL_FAST_CATEGORIES)
            raise InputError(f"--fail-fast-on: `{category}` is not a category; {nearest}")
    if options.name is not None and not (slug(options.name) == options.name != ""):
        raise InputError("--name may hold letters and digits, with `.`, `-` or `_` between them")
    if (runner == "junit" and options.explain) or (runner != "pytest" and options.conditions):
        raise InputError("--explain needs `pytest` or `go test`, without --junit-xml")
    if options.only and not options.explain:
        raise InputError("--only chooses the tests to explain, so it needs --explain")
    if runner == "junit":
        reads_seed = any("SHAKEOUT_SHUFFLE_SEED" in word for word in suite.command.words)
        if options.shuffle and not reads_seed:
            raise InputError(
                "--shuffle-seed: this runner must be given the seed, as in  "
                "sh -c 'jest --randomize --seed $SHAKEOUT_SHUFFLE_SEED'"
            )
        are_apart = options.junit_xml and all(ITERATION in each for each in options.junit_xml)
        if at_once > 1 and not are_apart and not options.scheduler:
            raise InputError(
                f"iterations side by side would overwrite each other's XML; put {ITERATION} in its "
                "name, both in the command and in --junit-xml"
            )
    if options.postgres:
        Database(options.postgres)
