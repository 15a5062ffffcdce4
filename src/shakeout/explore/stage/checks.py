"""The user's own oracles. They run as a trial ends, while its folder and databases still stand."""

import asyncio
import inspect
import json
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from copy import deepcopy
from pathlib import Path
from typing import Any

from shakeout.base.errors import InputError, suggest
from shakeout.base.wording import clip, count
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.claims import clean_run_succeeds
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.effects import writes_in
from shakeout.explore.judge.terms import Terms
from shakeout.explore.log.events import Action
from shakeout.explore.log.fields import is_path_field
from shakeout.explore.log.log import Log
from shakeout.explore.log.schedule import fault_json
from shakeout.explore.scenario.settings import Check
from shakeout.explore.stage.databases import Database
from shakeout.launch.launcher import Launcher
from shakeout.launch.runs import RunOptions

_Function = Callable[[dict[str, Any]], object]
_VERDICTS = "return None or True if it holds, and False or a message if not"


class Undecided(Exception):
    pass


class UserOracle:
    def __init__(
        self,
        check: Check,
        folder: Path,
        databases: Mapping[str, Database],
        launcher: Launcher | None,
    ) -> None:
        self.name = check.name
        self._check = check
        self._databases = databases
        self._launcher = launcher
        self._function = _load(check.python, folder) if check.python else None

    async def find_harm(self, history: dict[str, Any]) -> str | None:
        if self._function is not None:
            return await self._ask_function(self._function, history)
        if self._launcher is not None:
            ended = await self._launcher.run(RunOptions(stdin=json.dumps(history)))
            said = clip((ended.stdout.strip() or ended.stderr.strip()).rpartition("\n")[2], 300)
            if ended.code not in (0, 1):
                raise Undecided(f"its command exited with code {ended.code}: {said}")
            return (said or "its command exited with code 1") if ended.code else None
        database = self._databases[self._check.database or next(iter(self._databases))]
        rows = await asyncio.to_thread(database.query, self._check.sql or "")
        return (
            f"its query found {count(len(rows), 'row')}, such as {clip(repr(rows[0]))}"
            if rows
            else None
        )

    async def _ask_function(self, function: _Function, history: dict[str, Any]) -> str | None:
        try:
            with redirect_stdout(sys.stderr):  # standard output is kept for the result
                verdict = function(deepcopy(history))
            if inspect.isawaitable(verdict):
                verdict = await verdict
        except AssertionError as failure:
            verdict = str(failure) or False
        except SystemExit:
            raise Undecided(f"it called exit(); {_VERDICTS}") from None
        if verdict and isinstance(verdict, str):
            return clip(verdict, 300)
        if verdict not in (None, True, False):
            raise Undecided(f"it returned {clip(repr(verdict))}; {_VERDICTS}")
        return None if verdict is None or verdict else f"{self._check.python} does not hold"


def history_json(log: Log, terms: Terms, baseline: Baseline | None) -> dict[str, Any]:
    """The log as users' oracles get it. This shape is public."""
    calls = [each for each in log.tool_calls.values() if not each.is_answer]
    run = baseline and Comparison(log, baseline)
    taken = writes_in(log, terms).taken
    # An update that moved a number twice as far is there twice, the last time as it was left.
    last = {each.id: index for index, each in enumerate(run.all_effects if run else taken)}
    real = {each.id: each for each in taken}
    effects = [
        real[e.id] if last[e.id] == i else e
        for i, e in enumerate(run.all_effects if run else taken)
    ]
    return {
        "schemaVersion": 1,
        "faults": [fault_json(each) for each in log.fired],
        "claimsSuccess": run.claims.succeeds if run else clean_run_succeeds(log, terms),
        "exitCode": log.ended.code,
        "stdout": log.ended.stdout,
        "stderr": log.ended.stderr,
        "toolCalls": [
            {
                "name": c.call.name,
                "arguments": c.call.arguments,
                "result": c.result and c.result.text,
                "failed": c.failed,
            }
            for c in calls
        ],
        "effects": [
            _effect_json(each)
            for each in sorted(effects, key=lambda e: e.layer == "database")
            if each.layer != "file"  # an oracle can read those for itself
        ],
    }


def _effect_json(effect: Action) -> dict[str, Any]:
    fields = {name: value for name, value in effect.fields.items() if not is_path_field(name)}
    return {
        "service": effect.place.service,
        "at": f"{effect.place.verb} {effect.path}",
        "fields": fields,
    }


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Afterwards its modules are forgotten, since another scenario's may have the same names."""
    known = set(sys.modules)
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for name in sys.modules.keys() - known:
            if Path(getattr(sys.modules[name], "__file__", None) or "").is_relative_to(folder):
                del sys.modules[name]


def _load(reference: str, folder: Path) -> _Function:
    file, _, name = reference.rpartition(":")
    try:
        with _importing_from((folder / file).parent), redirect_stdout(sys.stderr):
            namespace = runpy.run_path(str(folder / file))
    except (Exception, SystemExit) as error:
        cause = repr(error) if (folder / file).exists() else "there is no such file"
        if isinstance(error, ImportError):
            cause += "; it runs in Shakeout's Python, so use `command` for the agent's libraries"
        raise InputError(f"cannot load this oracle: {cause}", Path(file)) from None
    function: _Function | None = namespace.get(name)
    if function is None or not callable(function):
        known = (key for key, value in namespace.items() if callable(value))
        raise InputError(f"there is no function `{name}`; {suggest(name, known)}", Path(file))
    return function
