"""Runs pytest under given conditions."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shakeout.flaky.command import PLUGIN, Command
from shakeout.flaky.events import Reading
from shakeout.flaky.explain.lab import Lab, Seen, gathered
from shakeout.flaky.names import Origin
from shakeout.flaky.report import Conditions
from shakeout.flaky.suite import Suite
from shakeout.flaky.testbed import Testbed, orders_for, variables_for
from shakeout.launch.runs import ImportPlan

# Each would take the order or the seeds out of our hands, or only slow things down.
_SWITCHES_OFF = {"dsession": ["-n0"], "randomly": ["-p", "no:randomly"], "_cov": ["--no-cov"]}
# Only outcomes are wanted, and good messages are most of the cost of starting pytest.
_QUICK = "--assert=plain"


class PytestLab(Lab):
    def __init__(
        self, suite: Suite, testbeds: list[Testbed], facts: dict[str, Any], ran: Callable[[], None]
    ) -> None:
        """`facts` are an iteration's."""
        super().__init__(suite, testbeds, ran)
        self._facts = facts
        self.plan: ImportPlan | None = None  # if runs may be forked
        self.argument_for = Origin(facts["root"], facts["cwd"]).argument_for
        self.anchors: list[str] = facts["anchors"]
        self.drawing: set[str] = set()  # the tests that have been seen to draw random numbers

    async def warm_up(self, plan: ImportPlan, hash_seed: int) -> str | None:
        obstacles = await gathered(each.warm_up(plan, hash_seed) for each in self._testbeds)
        self.plan = None if any(obstacles) else plan
        return next(filter(None, obstacles), None)

    def arguments_for(self, command: Command, conditions: Conditions) -> list[str]:
        files = dict.fromkeys(test.partition("::")[0] for test in conditions.order)
        # After a failure under -x, pytest tears down every fixture between tests.
        options = [*self.options_in(command.arguments), *self.anchors, "--maxfail=0"]
        return [*options, *map(self.argument_for, files)]

    def options_in(self, arguments: Sequence[str]) -> list[str]:
        """The user's arguments less those that say where the tests are, and ours."""
        places = self._facts["places"]
        kept = [
            word for index, word in enumerate(arguments) if index not in places and word != "--"
        ]
        plugins = set(self._facts["plugins"])
        if self._facts["randomly_is_configured"]:
            plugins.discard("randomly")
        return kept + [word for name in sorted(plugins) for word in _SWITCHES_OFF[name]]

    async def collect(self, conditions: Conditions) -> Seen:
        """Runs no test. Its facts list them, and its imports are for a warm parent."""
        async with self._testbed() as testbed:
            arguments = testbed.command.arguments
            places = [arguments[index] for index in self._facts["places"]]
            words = [
                *testbed.command.program,
                *PLUGIN,
                _QUICK,
                *self.options_in(arguments),
                *places,
            ]
            orders = orders_for(conditions) | {"order": [], "list": True}
            ended = await testbed.run(
                words, self.timeout, variables_for(conditions), orders=orders, learn=True
            )
            seen = Seen(conditions, imports=ended.exit.imports)
            for event in testbed.recorded():
                seen.facts |= event.get("Facts", {})
            return seen

    async def run(
        self, conditions: Conditions, *, fresh: bool = False, timeout: float = 0, **more: object
    ) -> Seen:
        """`more` are orders for the plugin, such as `apart` or `watch`."""
        seen = Seen(conditions)
        async with self._testbed() as testbed:
            command = testbed.command
            words = [*command.program, *PLUGIN, *self.arguments_for(command, conditions)]
            words += [_QUICK, "--tb=native", "--no-summary", "-qq"]
            seed = None if fresh or self.plan is None else conditions.hash_seed
            if self.plan and seed is not None and seed not in testbed.hash_seeds:
                await testbed.warm_up(self.plan, seed, spare=True)
            for process in range(conditions.processes):
                await testbed.run(
                    words,
                    timeout or self.timeout,
                    variables_for(conditions),
                    orders=orders_for(conditions, process) | more,
                    fork=seed if seed in testbed.hash_seeds else None,
                )
                self.reached.update(_read(testbed, seen))
            self.drawing.update(seen.facts.get("drawing", ()))
            if more.get("watch"):
                seen.files = [_named(path, testbed) for path in testbed.workspace.changes()]
        return seen

    async def fails_in_shell(
        self, test: str, script: Callable[[Sequence[str]], str], tries: int
    ) -> bool:
        """`script` makes a shell command of the user's arguments, as they are in the copy."""
        async with self._testbed() as testbed:
            # The summary is read, so it must be there and be plain whatever the user asked for.
            theirs = (
                "-q" if word == "--no-summary" else word for word in testbed.command.arguments
            )
            line = script([*theirs, "-rfE", "--color=no", _QUICK])
            ended = await testbed.run(["sh", "-c", line], self.timeout * tries, {})
            name = self.argument_for(test)
            lines = (event["Output"].rstrip().partition(" ") for event in testbed.printed())
            is_named = any(
                f"{rest} ".startswith((f"{name} ", f"{name.partition('::')[0]} "))
                or (word.startswith("SUB") and f" {name} " in f" {rest} ")
                for word, _, rest in lines
                if word.startswith(("FAILED", "ERROR", "SUBFAIL"))
            )
            # A test that hangs, or takes its process with it, leaves no summary to be named in.
            return ended.exit.code != 0 and (is_named or not 0 < ended.exit.code < 128)


def _read(testbed: Testbed, seen: Seen) -> list[str]:
    """Returns the tests that were reached."""
    reading, reached = Reading(slow=2**63), []
    for event in testbed.recorded():
        reading.take(event)
    reading.cut_short("fail", "It hung, or its process died.")
    seen.facts |= reading.facts
    for result in reading.results:
        # A test whose file cannot be imported has failed.
        in_file = (each for each in seen.conditions.order if each.startswith(f"{result.name}::"))
        for test in [result.name] if result.test else set(in_file):
            reached.append(test)
            if result.outcome != "skip":
                seen.failures[test].append(result.is_bad)
                seen.messages[test] = result.output
    return reached


def _named(path: Path, testbed: Testbed) -> str:
    if path.is_relative_to(testbed.workspace.temp):
        return f"$TMPDIR/{path.relative_to(testbed.workspace.temp)}"
    return os.path.relpath(path, testbed.folder)
