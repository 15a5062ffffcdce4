"""Several tickets side by side. Bad input is refused before any of them is claimed."""

import asyncio
import os
from collections import Counter
from pathlib import Path
from typing import Any

from shakeout.base.errors import InputError, suggest
from shakeout.base.files import ensure_writable
from shakeout.base.secrets import Redactor
from shakeout.base.wording import count
from shakeout.flaky.command import Command
from shakeout.flaky.investigate.case import Case
from shakeout.flaky.investigate.ci import check_link
from shakeout.flaky.investigate.patches.diffs import read_diff
from shakeout.flaky.investigate.patches.refusals import holds_tests
from shakeout.flaky.investigate.repository import Repository
from shakeout.flaky.investigate.result import SCHEMA_VERSION, Investigation
from shakeout.flaky.investigate.setting import Person, Request, Setting
from shakeout.flaky.investigate.snippets import caches_for
from shakeout.flaky.investigate.tickets.choice import LOCAL, Trackers
from shakeout.flaky.investigate.tickets.claim import to_the_end


class Caseload:
    def __init__(self, request: Request, root: Path, person: Person) -> None:
        if root.resolve() in (Path.home().resolve(), Path(root.resolve().anchor)):
            raise InputError("run this from the root of a project: a model may read all below it")
        ensure_writable(request.out)
        redact = Redactor.of_environment(os.environ)
        repository = Repository(root, request.out, redact)
        trackers = Trackers(os.environ, request.out)
        given = read_diff(request.patch, repository) if request.patch else None
        self._setting = Setting(request, repository, trackers.github, redact, person, given)

        tests = [_checked(test, request, repository) for test in request.tests]
        tickets = request.tickets or (LOCAL,) * len(tests)
        if len(tickets) != len(tests):
            raise InputError(
                f"{count(len(tickets), 'ticket')} for {count(len(tests), 'test')}: give one "
                f"--ticket for each test, in the same order, with `{LOCAL}` for one that has none"
            )
        opened = list(map(trackers.open, tickets, tests))
        for name, times in Counter([*tests, *(each.name for each in opened)]).items():
            if times > 1:
                raise InputError(f"{name} is given twice")
        for link in request.ci_links:
            check_link(link, trackers.github)
        for log in request.logs:
            if log.is_dir() or not os.access(log, os.R_OK):
                raise InputError("there is no such log, or it cannot be read", log)
        if request.models:
            request.models.check()
        caches = caches_for(tests)
        self._cases = [
            Case(self._setting, test, tracker, caches[test])
            for test, tracker in zip(tests, opened, strict=True)
        ]

    @property
    def results(self) -> list[Investigation]:
        return [case.result for case in self._cases]

    def to_json(self) -> dict[str, Any]:
        results = [each.to_json(self._setting.redact) for each in self.results]
        return {"schemaVersion": SCHEMA_VERSION, "results": results}

    async def run(self) -> None:
        places = asyncio.Semaphore(self._setting.request.jobs)

        async def work_on(case: Case) -> None:
            async with places:
                await case.run()

        # However one of them ends, the others go on, and each is awaited until it has let go.
        tasks = [asyncio.create_task(work_on(case)) for case in self._cases]
        try:
            await asyncio.wait(tasks)
        finally:
            for task in tasks:
                task.cancel()
            await to_the_end(asyncio.wait(tasks))
        for task in tasks:
            task.result()
        if self._setting.request.apply:
            for case in self._cases:
                await case.apply()


def _checked(test: str, request: Request, repository: Repository) -> str:
    """The test's name as its runner gives it."""
    if request.command:
        command = Command.parse(request.command, writes_junit=bool(request.diagnose.junit_xml))
        if command.runner != "pytest":
            return test
    file, _, name = test.partition("::")
    if not name:
        hits = (hit for hit, _, _ in repository.search(f"def {test}(", "*.py") if holds_tests(hit))
        example = f"{test}::test_name" if test.endswith(".py") else "tests/test_cart.py::test_total"
        example = next((f"{hit}::{test}" for hit in hits), example)
        raise InputError(
            f"name a pytest test by its node id, as in {example}. For another runner, put its "
            "command after `--`"
        )
    path = repository.root / file
    if not os.path.isfile(path):
        files = [each for each in repository.matching("*.py") if holds_tests(each)]
        nearest = suggest(file, files)
        hint = nearest if nearest.startswith("did you") else "run this from the project's root"
        raise InputError(f"there is no file {file}; {hint}")
    return f"{os.path.relpath(path, repository.root)}::{name}"
