"""Runs iterations on a Dask cluster. Each worker gets the project, and sends back logs."""

import os
import random
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from shakeout.base.files import write_text
from shakeout.flaky.iteration import Iteration
from shakeout.flaky.repeater import Repeater
from shakeout.flaky.suite import Suite
from shakeout.launch.cluster.host import Handler, Unfit
from shakeout.launch.cluster.packed_files import PackedFiles, under
from shakeout.launch.cluster.pool import Pool
from shakeout.launch.workspace import Layout

_MOST_ON_A_WORKER = 32


@asynccontextmanager
async def on_cluster(
    suite: Suite, layout: Layout, results: Path, note: Callable[[str], None]
) -> AsyncIterator[tuple[Callable[[int], Awaitable[Iteration]], int]]:
    """Yields the way to run an iteration, and how many the workers can run at once."""
    pool, redact = Pool(suite.options.scheduler or "", note, _MOST_ON_A_WORKER), suite.redactor()

    async def run(index: int) -> Iteration:
        answer: tuple[Iteration, dict[str, str]] = await pool.run(index)
        iteration, files = answer
        # The worker has hidden its own secrets, but ours may be in the project's files.
        for name, text in files.items():
            write_text(results / Path(name).name, redact(text))
        for result in iteration.results:
            result.output = redact(result.output)
        if iteration.problem:
            iteration.problem.message = redact(iteration.problem.message)
        return iteration

    try:
        await pool.connect()
        await pool.start(_Assignment(suite, suite.root, PackedFiles.of(layout)))
        yield run, pool.threads
    finally:
        await pool.close()


@dataclass(frozen=True)
class _Assignment:
    """All that a worker is sent. It has its own environment variables, and none of ours."""

    suite: Suite
    root: Path
    packed: PackedFiles

    @asynccontextmanager
    async def open(self, home: Path, threads: int) -> AsyncIterator[Handler]:
        project, logs = home / "p", home / "logs"
        for folder in (project, logs):
            folder.mkdir()
        self.packed.unpack(project)
        root, folder = under(project, self.root), under(project, self.suite.folder)
        command = self.suite.command.relocated(self.root, root)
        program = command.program[0]
        if not shutil.which(folder / program if os.sep in program else program):
            raise Unfit(f"`{program}` does not exist there; only the project's folder is shipped")
        options = replace(self.suite.options, stands_for=self.suite.folder)
        suite = Suite(command, folder, options)
        repeater = Repeater(suite, home, suite.layout(), logs, random.Random())

        async def run(index: int) -> tuple[Iteration, dict[str, str]]:
            iteration, files = await repeater.run(index), {}
            for path in logs.glob(f"*-{index}.*"):
                files[path.name] = path.read_text(encoding="utf-8")
                path.unlink()
            return iteration, files

        try:
            yield run
        finally:
            await repeater.close()
