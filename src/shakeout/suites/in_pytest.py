"""The working parts of the pytest plugin."""

import os
from collections.abc import Coroutine, Generator, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from shakeout.base.errors import InputError
from shakeout.base.files import ensure_writable, json_text, write_text
from shakeout.chaos import ChaosRunResult, Experiment, Policy, run_experiment_async
from shakeout.chaos.hosting import HostSource
from shakeout.chaos.loader import claim_id, read_file
from shakeout.chaos.results_file import FILE_NAME, is_deferred, results_document
from shakeout.chaos.runner import run_to_completion
from shakeout.report.experiments import explain
from shakeout.report.style import inert
from shakeout.suites.cases import Case, Conditions, Session
from shakeout.suites.kept_session import KeptSession

Given = str | os.PathLike[str] | Experiment | Mapping[str, Any]

_OWNERS = pytest.StashKey[dict[str, Path]]()
_RUNS = pytest.StashKey[list[dict[str, Any]]]()
_SESSION = pytest.StashKey[KeptSession]()
# These runs were never meant to inject. Any other result but a pass fails its test.
_SKIPPED = ("trigger_not_selected", "observation_only")


def configure(config: pytest.Config) -> None:
    try:
        conditions = _conditions(config)
        if out := config.option.shakeout_out:
            folder = config.invocation_params.dir / out
            ensure_writable(folder)
            config.pluginmanager.register(_Recorder(conditions, folder))
    except InputError as error:
        raise pytest.UsageError(str(error)) from None


class ExperimentCollector(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            case = Case.of(read_file(self.path))
            claim_id(case.file, self.config.stash.setdefault(_OWNERS, {}))
        except InputError as error:
            raise self.CollectError(inert(str(error))) from None
        experiment = case.file.experiment
        item = ExperimentItem.from_parent(self, name=experiment.id)
        item.add_marker("shakeout")
        item.extra_keyword_matches.update([experiment.layer, *experiment.tags])
        yield item


class ExperimentItem(pytest.Item):
    def runtest(self) -> None:
        try:
            result = self._run()
        except InputError as error:
            raise pytest.fail.Exception(inert(str(error)), pytrace=False) from None
        lines = inert("\n".join(explain(result)))
        if result.reason in _SKIPPED:
            pytest.skip(f"{self.name}: {lines}")
        if result.status != "passed":
            facts = inert(f"seed {result.seed}, trace {result.trace_id}")
            pytest.fail(f"{result.status}: {lines}\n{facts}", pytrace=False)

    def _run(self) -> ChaosRunResult:
        case = Case.of(read_file(self.path))
        if case.finding is None:
            return ChaosFixture(self).run(self.path)
        # A folder's findings share their clean runs and warm parent, which are most of the work.
        folder = self.listchain()[-3]
        if _SESSION not in folder.stash:
            folder.stash[_SESSION] = KeptSession(_conditions(self.config))
        session = folder.stash[_SESSION]
        folder.addfinalizer(session.close)
        case.host_file()
        return _unless_deferred(session.run(case, partial(_record, self)))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"experiment {self.name}"


class ChaosFixture:
    """Runs experiments under pytest's environment and tier, and records their evidence."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._record = partial(_record, item)
        self._conditions = _conditions(item.config)

    def run(
        self, experiment: Given, host: HostSource | None = None, *, policy: Policy | None = None
    ) -> ChaosRunResult:
        """A path is taken from the test's folder, or else from the working folder.

        Without `host`, the file's `chaos_host.py` is used. An experiment that the tier leaves to
        nightly skips the test; any other result is returned for the test to judge.
        """
        return run_to_completion(self._prepared(experiment, host, policy))

    async def run_async(
        self, experiment: Given, host: HostSource | None = None, *, policy: Policy | None = None
    ) -> ChaosRunResult:
        return await self._prepared(experiment, host, policy)

    def _prepared(
        self, given: Given, host: HostSource | None, policy: Policy | None
    ) -> Coroutine[Any, Any, ChaosRunResult]:
        """The host file is imported here, where a plain test has no event loop running yet."""
        if isinstance(given, Experiment | Mapping):
            if host is None:
                raise TypeError("an experiment that is not in a file needs a `host`")
            return self._run_with(given, host, policy)
        beside = self._item.path.parent / given
        case = Case.of(read_file(beside if beside.exists() else Path(given)))
        if host is not None:
            return self._run_with(case.file.experiment, host, policy)
        case.host_file()
        return self._run_case(case, policy)

    async def _run_case(self, case: Case, policy: Policy | None) -> ChaosRunResult:
        async with Session(self._conditions, policy) as session:
            return _unless_deferred(await session.run(case, on_result=self._record))

    async def _run_with(
        self, experiment: Experiment | Mapping[str, Any], host: HostSource, policy: Policy | None
    ) -> ChaosRunResult:
        result = await run_experiment_async(
            experiment,
            host,
            environment=self._conditions.environment,
            tier=self._conditions.tier,
            policy=policy,
            revisions=self._conditions.revisions(self._item.path.parent),
            on_result=self._record,
        )
        return _unless_deferred(result)


def _record(item: pytest.Item, result: ChaosRunResult) -> None:
    evidence = result.evidence()
    item.config.stash.setdefault(_RUNS, []).append(evidence)
    for key in ("seed", "traceId", "baselineRevision", "candidateRevision"):
        if evidence[key] is not None:
            item.user_properties.append((f"chaos.{key}", evidence[key]))


class _Recorder:
    """Runs travel on test reports, which xdist carries from its workers to the one that saves."""

    def __init__(self, conditions: Conditions, folder: Path) -> None:
        self._conditions = conditions
        self._folder = folder
        self._runs: list[dict[str, Any]] = []

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any]:
        outcome = yield
        outcome.get_result().shakeout_runs = item.config.stash.get(_RUNS, [])
        item.config.stash[_RUNS] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._runs += getattr(report, "shakeout_runs", [])

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if hasattr(session.config, "workerinput") or session.config.option.collectonly:
            return
        # A run that Ctrl-C ended is on no report.
        runs = self._runs + session.config.stash.get(_RUNS, [])
        document = results_document(
            sorted(runs, key=lambda run: run["result"]["experimentId"]),
            self._conditions.environment,
            self._conditions.tier,
            interrupted=exitstatus == pytest.ExitCode.INTERRUPTED,
        )
        write_text(self._folder / FILE_NAME, json_text(document))


def _conditions(config: pytest.Config) -> Conditions:
    return Conditions(config.option.shakeout_env, config.option.shakeout_tier)


def _unless_deferred(result: ChaosRunResult) -> ChaosRunResult:
    if is_deferred(result):
        pytest.skip(inert(f"{result.experiment_id}: {explain(result)[0]}"))
    return result
