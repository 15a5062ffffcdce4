"""Running one ticket's tests, always through `diagnose` and never in the user's own tree."""

import asyncio
import shlex
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shakeout.flaky.command import Command
from shakeout.flaky.diagnosis import Diagnosis
from shakeout.flaky.investigate.patches.patch import Patch
from shakeout.flaky.investigate.repository import Repository
from shakeout.flaky.investigate.result import Investigation, Measurement
from shakeout.flaky.investigate.setting import Person, Setting
from shakeout.flaky.investigate.snippets import is_subtest
from shakeout.flaky.options import NoSuchTest, Options, Watcher
from shakeout.flaky.report import Category, Cause, Conditions, Entry, IterationSummary, Report
from shakeout.flaky.suite import layout_of, project_of
from shakeout.launch.workspace import Workspace, remove

_LEAST_PATIENCE, _TIMES_THE_USUAL = 120.0, 10


def is_about(test: str, name: str) -> bool:
    # A report numbers the tests whose names are alike, or are alike once redacted.
    return name == test or is_subtest(name, test) or name.startswith(f"{test} #")


@dataclass(frozen=True)
class Run:
    """A report, seen from one test."""

    test: str  # redacted, as the report's names are
    purpose: str
    command: tuple[str, ...]
    report: Report
    slowness_counts: bool = False
    under_conditions: bool = False

    def concerns(self, entry: Entry) -> bool:
        return self._is_ours(entry.name) or is_about(self.test, entry.test or "")

    def _is_ours(self, name: str) -> bool:
        return any(is_about(self.test, it) for it in (name, self.report.origin.argument_for(name)))

    @property
    def causes(self) -> list[Cause]:
        return [each for each in self.report.causes if self._is_ours(each.test)]

    @property
    def entries(self) -> list[Entry]:
        return list(filter(self.concerns, self.report.tests))

    @property
    def flagged(self) -> list[tuple[Category, Entry]]:
        return [
            (category, entry)
            for category, entry in self.report.flagged
            if self.concerns(entry) and (self.slowness_counts or category != "slow")
        ]

    @property
    def measurement(self) -> Measurement:
        bad = {at for _, entry in self.flagged for log in entry.logs for at in log.iterations}
        return Measurement(
            purpose=self.purpose,
            command=shlex.join(self.command),
            under_conditions=self.under_conditions,
            results=str(self.report.folder),
            iterations=self.report.iterations,
            failures=len(bad),
        )

    @property
    def lacks_the_test(self) -> bool:
        """The command works, and runs other tests only."""
        return bool(self.report.tests) and not (self.entries or self.report.problems)

    @property
    def trouble(self) -> str | None:
        """What befell the run as a whole."""
        return self.report.error or next((each.message for _, each in self.report.problems), None)


class Runner:
    def __init__(self, setting: Setting, result: Investigation) -> None:
        self._setting = setting
        self._result = result
        self._test = result.test_name
        given = setting.request.command
        # What is repeated, and what holds every test that could bear on this one.
        self.command = given or ("pytest", self._test.partition("::")[0])
        self.suite = given or ("pytest",)
        writes_junit = bool(setting.request.diagnose.junit_xml)
        self.patience = _LEAST_PATIENCE  # for one run of a draft, which may well hang
        self.kind = Command.parse(self.command, writes_junit=writes_junit).runner

    async def run(
        self,
        purpose: str,
        command: Sequence[str],
        iterations: int,
        *,
        patch: Patch | None = None,
        **more: Any,
    ) -> Run:
        """`more` overrides fields of `Options`. Failures side by side are confirmed one by one."""
        at_once = min(self._setting.request.diagnose.parallel_iterations or 1, iterations)
        run = await self._run(purpose, command, iterations, at_once, patch, more)
        if at_once > 1 and run.flagged:
            run = await self._run(f"{purpose}, serially", command, iterations, 1, patch, more)
        return run

    async def explain(
        self, purpose: str, command: Sequence[str], iterations: int = 1, patch: Patch | None = None
    ) -> Run:
        """With experiments, if the runner allows them."""
        more: dict[str, Any] = {"explain": True, "only": (self._test,)}
        return await self.run(
            purpose, command, iterations, patch=patch, **more if self.kind == "pytest" else {}
        )

    async def try_once(
        self,
        command: Sequence[str],
        patch: Patch | None,
        conditions: Conditions,
        env: Mapping[str, str],
    ) -> Report:
        """A run that proves nothing, and so is not kept."""
        setting, usual = self._setting, self._setting.request.diagnose
        async with setting.turn, scratch_copy(setting.repository, patch) as copy:
            with tempfile.TemporaryDirectory(prefix="shakeout-") as out:
                options = replace(
                    usual,
                    iterations=1,
                    parallel_iterations=1,
                    shuffle=False,
                    timeout=usual.timeout or self.patience,
                    out=Path(out),
                    conditions=conditions,
                    env={**usual.env, **env},
                    stands_for=setting.repository.root,
                )
                return await _diagnose(command, copy, options, Watcher())

    async def _run(
        self,
        purpose: str,
        command: Sequence[str],
        iterations: int,
        at_once: int,
        patch: Patch | None,
        more: dict[str, Any],
    ) -> Run:
        setting, result, root = self._setting, self._result, self._setting.repository.root
        options = replace(
            setting.request.diagnose,
            iterations=iterations,
            parallel_iterations=at_once,
            out=Path(result.folder).absolute(),
            name=str(len(result.measurements) + 1),
            **more,
        )
        watcher = _Progress(setting.person, self._test, purpose, iterations)
        async with setting.turn:
            try:
                if options.explain and not patch:  # which works in a copy of its own
                    report = await _diagnose(command, root, options, watcher)
                else:
                    async with scratch_copy(setting.repository, patch) as copy:
                        options = replace(options, stands_for=root)
                        report = await _diagnose(command, copy, options, watcher)
            finally:
                setting.person.show_progress(None)
        longest = max((each.duration / 1e9 for each in report.iteration_summaries), default=0)
        self.patience = max(self.patience, longest * _TIMES_THE_USUAL)
        test = setting.redact(self._test)
        run = Run(
            test, purpose, tuple(command), report, result.kind == "slow", "conditions" in more
        )
        result.measurements.append(run.measurement)
        return run


async def _diagnose(
    command: Sequence[str], folder: Path, options: Options, watcher: Watcher
) -> Report:
    diagnosis = Diagnosis(command, folder, options, watcher)
    with suppress(NoSuchTest):  # the report shows that as well, and callers say what it means
        await diagnosis.run()
    return diagnosis.report


@asynccontextmanager
async def scratch_copy(repository: Repository, patch: Patch | None) -> AsyncIterator[Path]:
    """The working tree as it is now, uncommitted changes included, with the patch written in."""
    root = repository.root
    # A large folder is linked, not copied. Naming these makes sure that no edit goes through one.
    edited = [
        next(folder for folder in (root / file).parents if folder.is_dir())
        for file in (patch.files if patch else ())
    ]
    home = Path(tempfile.mkdtemp(prefix="shakeout-")).resolve()
    try:
        skip = [repository.out] if not root.is_relative_to(repository.out) else []
        layout = await asyncio.to_thread(layout_of, [project_of(root), root, *edited], skip)
        copy = Workspace(layout, home).copy_of(root)
        if patch:
            patch.write(copy)
        yield copy
    finally:
        remove(home)


class _Progress(Watcher):
    def __init__(self, person: Person, test: str, purpose: str, total: int) -> None:
        self._person, self._test, self._purpose, self._total = person, test, purpose, total

    def started(self, results: Path) -> None:
        self._person.show_progress(self._purpose, 0, self._total)

    def iteration(self, summary: IterationSummary, done: int) -> None:
        self._person.show_progress(self._purpose, done, self._total)

    def note(self, text: str) -> None:
        self._person.tell(self._test, text)

    def experiments(self, runs: int, causes: int) -> None:
        self._person.show_progress("experiments", runs)
