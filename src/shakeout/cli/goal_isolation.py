"""Running a user's goal as the explorer runs an agent: in a copy, with no secrets or network."""

import asyncio
import os
import pickle
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from shakeout.base.errors import InputError
from shakeout.base.wording import clip, listed
from shakeout.chaos import Experiment, detect_revisions
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.scenario.values import parse_address
from shakeout.explore.stage.environment import Environment
from shakeout.goals.campaigns.own_goal import CleanRun
from shakeout.goals.goal_file import GoalFile
from shakeout.goals.runtime import DEFAULT_DATABASE
from shakeout.launch.environment import Reach
from shakeout.launch.launcher import Launcher
from shakeout.launch.runs import Exit, RunOptions
from shakeout.launch.workspace import Layout, Workspace

Trial = Callable[[CleanRun, Experiment | None], Awaitable[Any]]

_LONGEST_TRIAL_SECONDS = 900


class TrialFailed(Exception):
    """Its process gave no outcome."""


@asynccontextmanager
async def isolated(
    spec: GoalFile, folder: Path, allow: Sequence[str], note: Callable[[str], object]
) -> AsyncIterator[Trial]:
    """Gives the function that runs one experiment, or with none the clean run."""
    reach = Reach([], list(map(_address, allow)))
    # The folder of the goal may hold a file named like a module of ours.
    command = [sys.executable, "-P", "-m", "shakeout.goals.campaigns.own_trial"]
    scenario = Scenario(Settings(command=command, allow=list(allow)), folder)
    environment, revisions = Environment(scenario, os.environ), detect_revisions(folder)
    with TemporaryDirectory(prefix="shakeout-") as scratch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # it never listens, so it is a proxy that refuses
        nowhere, home = f"http://127.0.0.1:{closed.getsockname()[1]}", Path(scratch).resolve()
        skipped = [home, (folder / DEFAULT_DATABASE).parent]
        workspace = Workspace(Layout([folder], environment.rewrite_file, skipped), home)
        cwd, order = workspace.copy_of(folder), home / "order"
        variables = environment.variables(nowhere, {}, {}, nowhere, cwd)
        variables.pop("SHAKEOUT_DATABASE", None)
        launcher = Launcher(
            "goal", [*command, str(order)], workspace=workspace, cwd=cwd, env=variables, reach=reach
        )

        async def trial(clean: CleanRun, experiment: Experiment | None) -> Any:
            workspace.restore()
            order.write_bytes(given := pickle.dumps((spec, clean, experiment, revisions)))
            try:
                async with asyncio.timeout(_LONGEST_TRIAL_SECONDS):
                    ended = await launcher.run(RunOptions())
            except TimeoutError:
                raise TrialFailed(f"it did not end within {_LONGEST_TRIAL_SECONDS} s") from None
            _tell_of_escapes(ended, note)
            if not order.exists() or (outcome := order.read_bytes()) == given:
                said = clip(environment.redact(ended.stderr)[-500:], 500)
                raise TrialFailed(f"its process ended with {ended.code}. {said}".strip())
            return pickle.loads(outcome)

        try:
            yield trial
        finally:
            await launcher.close()


def _address(text: str) -> tuple[str, int | None]:
    try:
        return parse_address(text)
    except ValueError:
        raise InputError(f"--allow: `{text}` must be HOST:PORT, HOST or a socket's path") from None


def _tell_of_escapes(ended: Exit, note: Callable[[str], object]) -> None:
    if ended.refused:
        where = listed(dict.fromkeys(ended.refused))
        note(f"Connections to {where} were refused. Name a test service with --allow.")
    if ended.wrote_outside:
        note(f"The goal wrote outside its copy: {listed(dict.fromkeys(ended.wrote_outside))}.")
