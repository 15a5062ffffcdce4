"""Runs `go test` under given conditions, on one package at a time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from shakeout.flaky.command import Command
from shakeout.flaky.events import Reading
from shakeout.flaky.explain.lab import Lab, Seen
from shakeout.flaky.explain.survey import varied
from shakeout.flaky.report import Conditions
from shakeout.flaky.testbed import DEFAULT_TIMEOUT

# The flags of `go test` that take no value.
_SWITCH = re.compile(
    r"[acinvx]|race|msan|asan|cover|short|failfast|fullpath|benchmem|json|work|trimpath"
    r"|linkshared|modcacherw|buildvcs|artifacts"
)
_SET_BY_EXPERIMENTS = ("count", "shuffle", "cpu", "race", "failfast", "json", "bench", "fuzz")
_LISTED_FILES = "command-line-arguments"  # Go's name for the package of `go test a_test.go`
_FAILED_BY_A_RACE = "race detected during execution of test"


class GoLab(Lab):
    """`-run` cannot order tests. But Go shuffles before it filters, so with one `shuffle_seed` any
    few of them keep the order that they had among all."""

    async def run(self, conditions: Conditions) -> Seen:
        """The result has the order in which the tests did end. Subtests count with their parent."""
        seen = Seen(conditions, facts={"racing": set(), "races": ""})
        # The first build for the race detector compiles the standard library.
        timeout = max(self.timeout, DEFAULT_TIMEOUT) if conditions.race else self.timeout
        async with self._testbed() as testbed:
            for _ in range(conditions.processes):
                await testbed.run(words_for(testbed.command, conditions, "-json"), timeout, {})
                reading = Reading(slow=2**63)
                for event in testbed.printed():
                    reading.take(event)
                reading.cut_short("fail", "It hung, or its process died.")
                self._take(reading, seen)
        seen.conditions = varied(conditions, order=tuple(seen.failures))
        return seen

    def _take(self, reading: Reading, seen: Seen) -> None:
        if not any(result.test for result in reading.results):
            seen.facts["trouble"] = reading.console
        for result in reading.results:
            test = f"{result.package}::{result.test.partition('/')[0]}"
            if result.races or _FAILED_BY_A_RACE in result.output:
                seen.facts["racing"].add(test)
                seen.facts["races"] += result.output
            if result.name == test:
                self.reached.add(test)
                if result.outcome != "skip":
                    seen.failures[test].append(result.is_bad)


def words_for(command: Command, conditions: Conditions, *more: str) -> list[str]:
    theirs = _Arguments.of(command.arguments)
    package = conditions.order[0].partition("::")[0]
    names = dict.fromkeys(test.partition("::")[2] for test in conditions.order)
    ours = [f"-count={len(conditions.order) // len(names)}"]
    ours += [f"-shuffle={conditions.shuffle_seed}"] * (conditions.shuffle_seed is not None)
    ours += [f"-cpu={conditions.cpu}"] * bool(conditions.cpu) + ["-race"] * bool(conditions.race)
    ours += [f"-run=^({'|'.join(names)})${theirs.subtests}"]
    packages = theirs.packages if package == _LISTED_FILES else [package]
    # A flag of the tests' own must come after the package.
    return [*command.program, *theirs.first, *more, *ours, *packages, *theirs.flags]


@dataclass
class _Arguments:
    first: list[str] = field(default_factory=list)  # -C and its folder
    packages: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)  # less those that experiments set
    subtests: str = ""  # what `-run` has from its first slash on

    @classmethod
    def of(cls, arguments: Sequence[str]) -> "_Arguments":
        found, words = cls(), list(arguments)
        while words:
            flag = [words.pop(0)]
            name, equals, value = flag[0].lstrip("-").removeprefix("test.").partition("=")
            if not flag[0].startswith("-"):
                found.packages += flag
                continue
            if name in ("args", ""):
                found.flags += flag + words
                break
            if words and not (equals or _SWITCH.fullmatch(name) or words[0].startswith("-")):
                flag.append(value := words.pop(0))
            if name == "run":
                found.subtests = "".join(value.partition("/")[1:])
            elif name not in _SET_BY_EXPERIMENTS:
                (found.first if name == "C" else found.flags).extend(flag)
        return found
