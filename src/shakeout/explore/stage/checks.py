"""The user's own oracles. They run as a trial ends, while its folder and databases still stand."""

import asyncio
import inspect
import json
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from shakeout.base.errors import InputError, suggest
from shakeout.base.wording import clip, count
from shakeout.explore.explain.result import fault_json
from shakeout.explore.log.fields import is_path_field
from shakeout.explore.log.history import History, ServiceExchange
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

    async def find_harm(self, history: History) -> str | None:
        if self._function is not None:
            return await self._ask_function(self._function, history)
        if self._launcher is not None:
            ended = await self._launcher.run(RunOptions(stdin=json.dumps(history_json(history))))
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

    async def _ask_function(self, function: _Function, history: History) -> str | None:
        try:
            with redirect_stdout(sys.stderr):  # standard output is kept for the result
                verdict = function(history_json(history))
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


def history_json(history: History) -> dict[str, Any]:
    """The history as users' oracles get it. This shape is public."""
    calls = [each for each in history.calls.values() if not each.is_answer]
    return {
        "schemaVersion": 1,
        "faults": [fault_json(each) for each in history.fired],
        "claimsSuccess": history.claims_success,
        "exitCode": history.exit.code,
        "stdout": history.exit.stdout,
        "stderr": history.exit.stderr,
        "toolCalls": [
            {
                "name": c.call.name,
                "arguments": c.call.arguments,
                "result": c.result and c.result.text,
                "failed": c.failed,
            }
            for c in calls
        ],
        "effects": [_effect_json(each) for each in history.effects],
    }


def _effect_json(effect: ServiceExchange) -> dict[str, Any]:
    real = effect.as_left or effect.fields
    fields = {name: value for name, value in real.items() if not is_path_field(name)}
    return {
        "service": effect.site.service,
        "at": f"{effect.method} {effect.path}",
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
