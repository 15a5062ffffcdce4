"""A lab whose trials run on a cluster, and the lab that each worker keeps for them.

The clean runs are made here, as ever, and a worker is used only if its own agree. The search sees
nothing but logs, so neither its order nor its findings depend on who ran what.
"""

import os
import re
import shutil
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from shakeout.base.errors import InputError
from shakeout.base.secrets import Redactor, dummy_for, looks_secret
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import Schedule, Site
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.search.clean_runs import CleanRunFailed
from shakeout.explore.search.lab import Lab, LabOptions
from shakeout.launch.cluster.host import Handler, Unfit
from shakeout.launch.cluster.packed_files import PackedFiles, under
from shakeout.launch.cluster.pool import Pool

_REFERENCE = re.compile(r"(?<!\$)\$\{(\w+)\}")
_OF_THE_MACHINE = {"PATH", "HOME", "TMPDIR"}
_COMMAND_KEYS = ("command", "resume", "start")


class ClusterLab(Lab):
    def __init__(
        self, scenario: Scenario, options: LabOptions, note: Callable[[str], None], address: str
    ) -> None:
        """`options.jobs` is the most trials side by side on one worker."""
        for name, service in scenario.settings.services.items():
            if service.url:
                raise InputError(
                    f"--scheduler: {name} is a real service, so trials must run one at a time; "
                    "give it `routes` or `start`, or explore without a cluster",
                    scenario.path,
                )
        super().__init__(scenario, replace(options, jobs=1), note)
        self._for_workers = options
        self._pool = Pool(address, self.note, options.jobs)

    async def __aenter__(self) -> Self:
        try:
            await self._pool.connect()
            return await super().__aenter__()
        except BaseException:
            await self._pool.close()
            raise

    async def __aexit__(self, *details: object) -> None:
        try:
            await self._pool.close()
        finally:
            await super().__aexit__(*details)

    async def prepare(self) -> Baseline:
        baseline = await super().prepare()
        if self.layout.too_large:
            self.note("What is too large to copy is not sent to the workers either.")
        await self._pool.start(self._assignment(baseline))
        return baseline

    async def run(self, schedule: Schedule, *, seed: str = "", urgent: bool = False) -> Log:
        log: Log = await self._pool.run((schedule, seed), urgent=urgent)
        self.trials += 1
        return log

    def _assignment(self, baseline: Baseline) -> "_Assignment":
        packed = PackedFiles.of(self.layout)
        in_files = [
            secret
            for secret in self.environment.redact.secrets
            if any(os.fsencode(secret) in content for content, _ in packed.files.values())
        ]
        return _Assignment(
            self.scenario,
            replace(self._for_workers, cold=not self.forked, real_time=self.real_time, skip=()),
            packed,
            self._variables(),
            in_files,
            baseline.sites,
            baseline.recorded,
        )

    def _variables(self) -> dict[str, str]:
        """Dummies for our secrets, since the agent may expect them, and what `env` refers to."""
        settings, known = self.scenario.settings, self.environment.users_own
        texts = (*settings.env.values(), *(d.postgres or "" for d in settings.databases.values()))
        listed = {name for text in texts for name in _REFERENCE.findall(text)}
        listed -= _OF_THE_MACHINE | settings.services.keys()
        dummies = {n: dummy_for(text) for n, text in known.items() if looks_secret(n, text)}
        return dummies | {name: known[name] for name in listed & known.keys()}


@dataclass(frozen=True)
class _Assignment:
    """All that a worker is sent."""

    scenario: Scenario
    options: LabOptions
    packed: PackedFiles
    variables: dict[str, str]
    secrets_in_files: list[str]  # they travel anyway, and must still be redacted
    sites: set[Site]
    clean_runs: tuple[Log, Log]

    @asynccontextmanager
    async def open(self, home: Path, threads: int) -> AsyncIterator[Handler]:
        self.packed.unpack(home)
        os.environ.update(self.variables)
        scenario = replace(
            self.scenario,
            settings=self._relocated(self.scenario.settings, home),
            folder=under(home, self.scenario.folder),
        )
        _check_program(scenario)
        options = replace(self.options, jobs=min(threads, self.options.jobs), skip=[])
        lab = Lab(scenario, options)
        real = (each for each in lab.environment.redact.secrets if each != dummy_for(each))
        lab.environment.redact = _AsAtHome([*real, *self.secrets_in_files], home)

        async def run(trial: tuple[Schedule, str]) -> Log:
            return await lab.run(trial[0], seed=trial[1])

        async with lab:
            try:
                self._compare(await lab.prepare())
            except CleanRunFailed as failure:
                cause = f"the clean run fails there: {failure}\n\n{failure.output}"
                raise Unfit(cause.strip()) from None
            if lab.real_time != options.real_time:
                raise Unfit("waits cannot be skipped there, as they are here; try --real-time")
            yield run

    def _compare(self, baseline: Baseline) -> None:
        for site in sorted(self.sites ^ baseline.sites):
            raise Unfit(f"only one of its clean run and ours reaches {site}")
        ours = Baseline(*self.clean_runs, self.scenario.terms)
        for effect in Comparison(ours.as_trial(baseline.recorded[0]), ours).missing:
            raise Unfit(
                f"its clean run sends {effect.action.place.route} with other values than ours; "
                "list fields that depend on the machine under `ignore.fields`"
            )

    def _relocated(self, value: Any, home: Path, key: str = "") -> Any:
        """The settings, with commands' absolute paths to shipped files pointing into `home`."""
        if isinstance(value, BaseModel):
            return value.model_copy(update=self._relocated(dict(value), home))
        if isinstance(value, dict):
            return {name: self._relocated(each, home, name) for name, each in value.items()}
        if isinstance(value, list) and key in _COMMAND_KEYS:
            return [
                str(under(home, Path(word))) if self.packed.holds(Path(str(word))) else word
                for word in value
            ]
        if key == "sqlite" and value and self.packed.holds(Path(value)):
            return str(under(home, Path(value)))
        return value


class _AsAtHome(Redactor):
    """Also makes paths read as they do on the client, so that every worker records the same."""

    def __init__(self, secrets: list[str], home: Path) -> None:
        super().__init__(secrets)
        self._home = str(home)

    def __call__(self, text: str) -> str:
        return super().__call__(text.replace(self._home, ""))


def _check_program(scenario: Scenario) -> None:
    program = scenario.settings.command[0]
    if os.sep in program:
        found = shutil.which(scenario.folder / program)
    else:
        found = program if "PATH" in scenario.settings.env else shutil.which(program)
    if found is None:
        raise Unfit(f"`{program}` does not exist there; the agent's interpreter is not shipped")
