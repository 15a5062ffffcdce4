"""Running experiment files: those with a host of the application's, and saved findings."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self

from shakeout.base.errors import InputError, suggest
from shakeout.chaos import (
    ChaosRunResult,
    Experiment,
    Host,
    Policy,
    Revisions,
    detect_revisions,
    run_experiment_async,
)
from shakeout.chaos.errors import misconfigured
from shakeout.chaos.hosting import HostSource
from shakeout.chaos.loader import ExperimentFile
from shakeout.chaos.policy import TIERS
from shakeout.suites.hosts import HostFile, find_host_file, import_host_file
from shakeout.suites.layout import HOST_FILE, project_root

if TYPE_CHECKING:
    from shakeout.explore.search.lab import Lab
    from shakeout.explore.search.saved_findings import SavedFinding


@dataclass(frozen=True)
class Case:
    """An experiment file with all that it refers to, checked but not yet imported."""

    file: ExperimentFile
    host_path: Path | None
    finding: "SavedFinding | None" = None

    @classmethod
    def of(cls, file: ExperimentFile) -> Self:
        if file.experiment.scenario is None:
            return cls(file, find_host_file(file))
        from shakeout.explore.search.saved_findings import read_finding

        return cls(file, find_host_file(file), read_finding(file))

    @property
    def path(self) -> Path:
        return self.file.document.path

    def host_file(self) -> HostFile:
        return import_host_file(self.host_path) if self.host_path else HostFile()


@dataclass(frozen=True)
class Conditions:
    environment: str = "test"
    tier: str | None = None
    baseline: str | None = None
    candidate: str | None = None
    cold: bool = False
    real_time: bool = False

    def __post_init__(self) -> None:
        if self.tier is not None and self.tier not in TIERS:
            raise InputError(f"unknown tier `{self.tier}`; {suggest(self.tier, TIERS)}")

    def revisions(self, folder: Path) -> Revisions:
        found = _revisions_in(project_root(folder) or folder)
        return Revisions(self.baseline or found.baseline, self.candidate or found.candidate)


class Session:
    """Findings that follow each other and share a scenario share its clean runs and warm parent."""

    def __init__(self, conditions: Conditions, policy: Policy | None = None) -> None:
        self._conditions = conditions
        self._policy = policy
        self._lab: Lab | None = None
        self._exits = AsyncExitStack()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._lab = None
        await self._exits.aclose()

    async def run(
        self,
        case: Case,
        variant: Experiment | None = None,
        on_result: Callable[[ChaosRunResult], object] | None = None,
    ) -> ChaosRunResult:
        conditions, own = self._conditions, case.host_file()
        host: HostSource = own.host or _no_host
        folder = (case.host_path or case.path.resolve()).parent
        if case.finding is not None:
            host, folder = await self._replaying(case.finding), case.finding.scenario.folder
        return await run_experiment_async(
            variant or case.file.experiment,
            host,
            environment=conditions.environment,
            tier=conditions.tier,
            policy=self._policy or own.policy,
            revisions=conditions.revisions(folder),
            on_result=on_result,
        )

    async def _replaying(self, finding: "SavedFinding") -> Host:
        from shakeout.explore.search.lab import Lab, LabOptions
        from shakeout.explore.search.replay import replay_host

        if self._lab is None or self._lab.scenario != finding.scenario:
            await self.close()
            options = LabOptions(cold=self._conditions.cold, real_time=self._conditions.real_time)
            self._lab = await self._exits.enter_async_context(Lab(finding.scenario, options))
        return replay_host(self._lab, finding)


async def _no_host(experiment: Experiment) -> Host:
    message = (
        f"no adapter named `{experiment.target.adapter}` is registered: "
        f"no {HOST_FILE} in the experiment's folder or above it defines `host`"
    )
    raise misconfigured("adapter_not_registered", message)


_revisions_in = cache(detect_revisions)
