"""Finds the plainest shell command that makes a test fail, by running it."""

import hashlib
import json
import shlex
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from shakeout.base.files import write_text
from shakeout.flaky.command import Command
from shakeout.flaky.explain.case import Verdict
from shakeout.flaky.explain.pytest_lab import PytestLab
from shakeout.flaky.explain.survey import varied
from shakeout.flaky.report import Conditions
from shakeout.flaky.testbed import orders_for, variables_for
from shakeout.launch import inside

_PACKAGE = "shakeout_conditions"
TRIES, _TRIES_IN_COMPANY = 30, 5
_LONGEST_INLINE = 600


class Reproducer:
    def __init__(self, lab: PytestLab, command: Command, results: Path) -> None:
        self._lab, self._command = lab, command
        self._folder = results / ".plugin"  # hidden, or `--doctest-modules` would collect it

    async def find(self, test: str, verdict: Verdict) -> tuple[str, Conditions] | None:
        for conditions, by_plugin, tries in _candidates(verdict):
            script = partial(self._script, conditions, by_plugin, tries)
            if await self._lab.fails_in_shell(test, script, tries):
                return script(self._command.arguments), conditions
        return None

    def as_measured(self, hash_seed: int | None, shuffle_seed: int | None) -> str:
        """The command of an iteration."""
        orders = {"shuffle_seed": shuffle_seed} if shuffle_seed else {}
        return self._line(Conditions(hash_seed=hash_seed), orders, self._command.arguments)

    def _script(
        self, conditions: Conditions, by_plugin: bool, tries: int, arguments: Sequence[str]
    ) -> str:
        tests = dict.fromkeys(conditions.order)
        words = [*self._lab.options_in(arguments), *map(self._lab.argument_for, tests)]
        lines = []
        for process in range(conditions.processes):
            orders = orders_for(conditions, process)
            if not by_plugin and len(tests) == len(conditions.order):
                del orders["order"]
            anchors = self._lab.anchors if "order" in orders else []
            lines.append(self._line(conditions, orders, [*anchors, *words]))
        return repeated("; ".join(lines), tries)

    def _line(self, conditions: Conditions, orders: object, arguments: Sequence[str]) -> str:
        variables = [f"{name}={shlex.quote(v)}" for name, v in variables_for(conditions).items()]
        if orders:
            path = shlex.quote(str(self._saved_plugin()))
            variables += [
                f"SHAKEOUT_PROBE={shlex.quote(self._text_or_file(json.dumps(orders)))}",
                f'PYTHONPATH={path}"${{PYTHONPATH:+:$PYTHONPATH}}"',
            ]
            arguments = ["-p", f"{_PACKAGE}.probe.plugin", *arguments]
        return " ".join([*variables, shlex.join([*self._command.program, *arguments])])

    def _text_or_file(self, text: str) -> str:
        if len(text) <= _LONGEST_INLINE:
            return text
        path = self._folder / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
        write_text(path, text)
        return str(path)

    def _saved_plugin(self) -> Path:
        """Beside the results, so that the command works where Shakeout is not installed."""
        source, copy = Path(inside.__file__).parent / "_shakeout", self._folder / _PACKAGE
        if not copy.exists():
            shutil.copytree(source, copy, ignore=lambda *_: ["__pycache__"])
        return self._folder


def repeated(line: str, tries: int) -> str:
    return line if tries == 1 else f"(for try in $(seq {tries}); do {line} || exit; done)"


def _candidates(verdict: Verdict) -> Iterator[tuple[Conditions, bool, int]]:
    """Conditions, whether the plugin must keep the order, and how often to try."""
    failing = verdict.failing
    free = {name: None for name in ("hash_seed", "random_seed") if name not in verdict.factors}
    if verdict.cause == "unknown" and len(failing.order) > 1:
        # A loop would end at the first failure of any test, so here we do the repeating.
        yield from [(failing, True, 1)] * _TRIES_IN_COMPANY
        return
    tries = TRIES if verdict.rates or verdict.cause == "unknown" else 1
    yield varied(failing, **free), False, tries
    if tries == 1:
        yield failing, True, 1
