"""A place where the tests run, one process at a time: a launcher, a folder and a database."""

import asyncio
import json
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shakeout.flaky.database import Database, DatabaseDown
from shakeout.flaky.events import Event, events_in, output
from shakeout.flaky.report import Conditions
from shakeout.flaky.suite import Suite
from shakeout.launch.launcher import Launcher
from shakeout.launch.runs import Exit, ImportPlan, RunOptions
from shakeout.launch.workspace import Layout, Workspace

DEFAULT_TIMEOUT = 600.0
MOST_OUTPUT_BYTES = 1 << 30

_SECONDS_BETWEEN_CHECKS = 0.25
_LONGEST_LINE = 1 << 24


@dataclass(frozen=True)
class Ended:
    exit: Exit
    elapsed: int
    overran: str | None  # the limit for which we ended it


class Testbed:
    def __init__(self, suite: Suite, home: Path, layout: Layout | None) -> None:
        """With a layout the tests run in a scratch copy, and otherwise in the user's folder."""
        home.mkdir()
        options, env = suite.options, suite.env
        self.workspace = Workspace(layout or Layout([], lambda _: None, []), home)
        self.command, self.folder, root = suite.command, suite.folder, suite.root
        if layout is not None:
            self.folder, root = map(self.workspace.copy_of, (suite.folder, suite.root))
            self.command = self.command.relocated(suite.root, root)
            env["TMPDIR"] = str(self.workspace.temp)
        moved = {options.stands_for: self.folder} if options.stands_for else {}
        self.database = Database(options.postgres) if options.postgres else None
        if self.database:
            env[options.postgres_env] = self.database.url
        if self.command.runner == "pytest":
            env.setdefault("OPENBLAS_NUM_THREADS", "1")  # a parent must have no threads
        self.hash_seeds: list[int | None] = [None, None]  # of the usual parent and the spare one
        self._output, self._events, self._orders = home / "out", home / "events", home / "orders"
        self._stacks = home / "events.stacks"
        self.env = env | {"PWD": str(self.folder)}
        self._launchers = [
            Launcher(
                name,
                self.command.for_iteration(0, None),
                workspace=self.workspace,
                cwd=self.folder,
                env=self.env,
                reach=None,
                moved=moved,
            )
            for name in ("usual", "spare")
        ]

    async def warm_up(self, plan: ImportPlan, hash_seed: int, *, spare: bool = False) -> str | None:
        """Returns what stood in the way, if anything did."""
        own = [name for name in plan["own"] if not name.startswith("_shakeout")]
        plan = {"steps": [*plan["steps"], ["_shakeout.probe.preparation"]], "own": own}
        obstacle = await self._launchers[spare].warm_up(plan, {"PYTHONHASHSEED": str(hash_seed)})
        self.hash_seeds[spare] = hash_seed if obstacle is None else None
        return obstacle

    async def run(
        self,
        words: Sequence[str],
        timeout: float | None,
        env: Mapping[str, str],
        *,
        orders: Mapping[str, Any] | None = None,
        fork: int | None = None,
        learn: bool = False,
    ) -> Ended:
        """`orders` are for the pytest plugin. `fork` is the hash seed of the parent to use."""
        for path in (self._output, self._events, self._stacks):
            path.unlink(missing_ok=True)
        if orders is not None:
            self._orders.write_text(json.dumps({**orders, "events": str(self._events)}))
            env = {**env, "SHAKEOUT_PROBE": str(self._orders)}
        options = RunOptions(
            command=words, env=env, fresh=fork is None, learn=learn, output=self._output
        )
        began, overran = time.monotonic_ns(), None
        launcher = self._launchers[0 if fork is None else self.hash_seeds.index(fork)]
        running = asyncio.ensure_future(launcher.run(options))
        try:
            while not (await asyncio.wait([running], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
                if overran:
                    launcher.stop()
                elif timeout is not None and time.monotonic_ns() - began > timeout * 1e9:
                    overran = f"{timeout:g} s"
                    self._ask_for_stacks()
                elif self._output.exists() and self._output.stat().st_size > MOST_OUTPUT_BYTES:
                    overran = "1 GiB of output"
        finally:
            running.cancel()
            await asyncio.wait([running])
        return Ended(running.result(), time.monotonic_ns() - began, overran)

    def printed(self) -> Iterator[Event]:
        """The last run's console, which for Go is where its events are."""
        lines = _lines(self._output)
        return events_in(lines) if self.command.runner == "go" else map(output, lines)

    def recorded(self) -> Iterator[Event]:
        return events_in(_lines(self._events))

    def stacks(self) -> str:
        return "".join(_lines(self._stacks))

    async def close(self) -> None:
        for launcher in self._launchers:
            await launcher.close()
        if self.database:
            with suppress(DatabaseDown):
                await self.database.drop()

    def _ask_for_stacks(self) -> None:
        if pid := next(self.recorded(), {}).get("Facts", {}).get("pid"):
            with suppress(OSError):
                os.kill(pid, signal.SIGUSR2)


def variables_for(conditions: Conditions) -> dict[str, str]:
    given = {"PYTHONHASHSEED": conditions.hash_seed, "TZ": conditions.timezone}
    return {name: str(value) for name, value in given.items() if value is not None}


def orders_for(conditions: Conditions, process: int = 0) -> dict[str, Any]:
    orders = conditions.model_dump(
        include={"order", "random_seed", "moment", "timing"}, exclude_defaults=True
    )
    if conditions.random_seed is not None:
        # The same "random" names twice in one folder would collide, as they never do by chance.
        orders["random_seed"] += 1_000_000 * process
    return orders


def _lines(path: Path) -> Iterator[str]:
    with suppress(FileNotFoundError), path.open(encoding="utf-8", errors="replace") as file:
        yield from iter(lambda: file.readline(_LONGEST_LINE), "")
