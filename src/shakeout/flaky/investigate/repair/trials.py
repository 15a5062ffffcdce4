"""Single runs of a draft, which sift many guesses before one is worth verifying."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from shakeout.flaky.investigate.patches.patch import Patch, build_patch, edits_between, on_disk
from shakeout.flaky.investigate.records import Edit
from shakeout.flaky.investigate.repair.leaks import Entry, Leak
from shakeout.flaky.investigate.repair.source import CannotEdit, Source
from shakeout.flaky.investigate.repository import Refused, Repository
from shakeout.flaky.investigate.runs import Runner
from shakeout.flaky.names import Origin
from shakeout.flaky.report import Conditions, Experiment, Report

_MOST_TRIALS, _CONFIRMATIONS = 100, 3
_LEDGER = ("-p", "_shakeout.probe.ledger")
_ENTRIES = TypeAdapter(list[Entry])


class OutOfTrials(Exception):
    pass


@dataclass(frozen=True)
class Draft:
    texts: Mapping[str, str]  # of the files that it changes
    changes: tuple[str, ...] = ()  # in words


class Trials:
    def __init__(
        self, runner: Runner, repository: Repository, experiment: Experiment, origin: Origin
    ) -> None:
        """Other tests' files are added to the experiment's command as they are needed."""
        self._runner, self._repository = runner, repository
        self._command, self._origin = experiment.command, origin
        self.whole_suite = Conditions(hash_seed=experiment.conditions.hash_seed, random_seed=0)
        self._left = _MOST_TRIALS
        self._outcomes: dict[object, set[str]] = {}
        self._failing_anyway: list[set[str]] = []  # in each run with no patch

    def file_of(self, test: str) -> str:
        return self._origin.argument_for(test).partition("::")[0]

    def source(self, draft: Draft, file: str) -> Source:
        if file in draft.texts:
            return Source(file, draft.texts[file])
        try:
            self._repository.text(file)
            return Source(file, on_disk(self._repository.root / file) or "")
        except Refused:
            raise CannotEdit from None

    def edits(self, draft: Draft) -> list[Edit]:
        root = self._repository.root
        return [
            edit
            for file, text in draft.texts.items()
            for edit in edits_between(file, on_disk(root / file), text)
        ]

    def patch(self, draft: Draft) -> Patch | None:
        return build_patch(self._repository, self.edits(draft)) if draft.texts else None

    async def passes(self, draft: Draft, conditions: Conditions) -> bool:
        """Whether the last test of the order does. To break its polluter is no cure."""
        failing = set(conditions.order) - await self._passing(draft, conditions)
        if conditions.order[-1] in failing:
            return False
        return not failing or failing.isdisjoint(await self._passing(Draft({}), conditions))

    async def _passing(self, draft: Draft, conditions: Conditions) -> set[str]:
        key = tuple(sorted(draft.texts.items())), conditions
        if key not in self._outcomes:
            tests = (await self._run(draft, conditions)).tests
            self._outcomes[key] = {it.name for it in tests if it.successes and not it.bad_runs}
        return self._outcomes[key]

    async def newly_failing(self, draft: Draft) -> set[str]:
        """In the whole suite, in its usual order. Other tests may be flaky on their own account."""
        failing = _failing(await self._run(draft, self.whole_suite))
        for turn in range(_CONFIRMATIONS):
            if failing and turn == len(self._failing_anyway):
                self._failing_anyway.append(_failing(await self._run(Draft({}), self.whole_suite)))
            if failing := failing.difference(*self._failing_anyway):
                failing &= _failing(await self._run(draft, self.whole_suite))
        return failing

    async def watch(
        self, draft: Draft, conditions: Conditions, focus: Sequence[Leak] = ()
    ) -> list[Entry]:
        with tempfile.TemporaryDirectory(prefix="shakeout-") as folder:
            path = Path(folder, "ledger.json")
            leaks = [each.model_dump() for each in focus] if focus else None
            orders = {"file": str(path), "focus": leaks}
            await self._run(draft, conditions, _LEDGER, {"SHAKEOUT_LEDGER": json.dumps(orders)})
            try:
                return _ENTRIES.validate_json(path.read_bytes())
            except (OSError, ValidationError):  # the run died, or pytest-xdist's workers clashed
                return []

    async def _run(
        self,
        draft: Draft,
        conditions: Conditions,
        more: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> Report:
        if not self._left:
            raise OutOfTrials
        self._left -= 1
        command = self._runner.suite
        if conditions.order:
            files = dict.fromkeys(map(self.file_of, conditions.order))
            command = (*self._command, *(each for each in files if each not in self._command))
        at = command.index("--") if "--" in command else len(command)
        command = (*command[:at], *more, *command[at:])
        return await self._runner.try_once(command, self.patch(draft), conditions, env or {})


def _failing(report: Report) -> set[str]:
    return {each.name for each in report.tests if each.bad_runs}
