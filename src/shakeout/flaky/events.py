"""Reads one run from its events. They have the form of `go test -json`, whatever the runner.

Go has no actions but `run`, `pause`, `cont`, `output`, `pass`, `fail` and `skip`. Our own sources
add the fields `TimedOut` to a failure, and `Facts` about the run as a whole.
"""

import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

Event = dict[str, Any]
Outcome = Literal["pass", "fail", "skip", "timeout"]
Key = tuple[str, str]  # a package, and a test or "" for the package itself

_RACE = "WARNING: DATA RACE"
_GO_TIMEOUT = "panic: test timed out"
_GO_BUILD_FAILURE = re.compile(r"FAIL\s+(\S+) \[(?:build|setup) failed\]")
_MOST_LINES_OF_A_TEST = 20_000  # the iteration's own log has them all


@dataclass(slots=True)
class Result:
    package: str
    test: str
    outcome: Outcome
    elapsed: int = 0
    races: int = 0
    output: str = ""  # kept only if somebody will want to read it

    @property
    def is_bad(self) -> bool:
        return self.outcome in ("fail", "timeout")

    @property
    def name(self) -> str:
        return "::".join(filter(None, (self.package, self.test)))


@dataclass
class _Open:
    """A test, or a package, that has not ended yet."""

    output: deque[str] = field(default_factory=lambda: deque(maxlen=_MOST_LINES_OF_A_TEST))
    races: int = 0
    running: bool = False


class Reading:
    def __init__(self, slow: int) -> None:
        self.results: list[Result] = []
        self.unbuilt: list[str] = []  # packages that did not compile, or could not be collected
        self.died_in: list[str] = []  # tests during which their process ended
        self.facts: dict[str, Any] = {}
        self._slow = slow
        self._open: dict[Key, _Open] = {}
        self._panics: dict[str, deque[str]] = {}  # of Go's timeout, by package
        self._accounted_for: set[str] = set()  # packages in which a named test went wrong

    @property
    def console(self) -> str:
        """The end of the output that belongs to no package."""
        return "".join(self._open.get(("", ""), _Open()).output)

    @property
    def has_run_tests(self) -> bool:
        return any(each.test and each.outcome != "skip" for each in self.results)

    def take(self, event: Event) -> None:
        key, action = (event.get("Package", ""), event.get("Test", "")), event["Action"]
        self.facts |= event.get("Facts", {})
        if action in ("output", "build-output"):
            self._take_output(key, event.get("Output", ""))
        elif action in ("run", "cont", "pause"):
            self._opened(key).running = action != "pause"
        elif action in ("pass", "fail", "skip") and any(key):
            elapsed = round(event.get("Elapsed", 0) * 1e9)
            outcome: Outcome = "timeout" if event.get("TimedOut") else action
            if key[1]:
                self._end(key, outcome, elapsed)
            elif event.get("FailedBuild") or key[0] in self.unbuilt:
                self._fail_build(key[0])
            else:
                self._end_package(key[0], outcome, elapsed)

    def cut_short(self, outcome: Outcome, why: str, elapsed: int = 0) -> list[str]:
        """Charges the tests that are still running, and returns their names."""
        running = [key for key, each in self._open.items() if key[1] and each.running]
        for key in running:
            self._opened(key).output.append(why)
            self._end(key, outcome, elapsed)
        return ["::".join(key) for key in running]

    def excuse_aftermath(self, error: str) -> list[str]:
        """Once a runner is damaged, its error fails test after test. Only the first is charged."""
        hit = [each for each in self.results if each.is_bad and error in each.output]
        excused = set(map(id, hit[1:]))
        self.results = [each for each in self.results if id(each) not in excused]
        return [each.name for each in hit[:1]]

    def _take_output(self, key: Key, text: str) -> None:
        opened = self._opened(key)
        opened.output.append(text)
        opened.races += text.count(_RACE)
        if key[0] and text.startswith(_GO_TIMEOUT):
            self._panics[key[0]] = opened.output
        elif not key[1] and (unbuilt := _GO_BUILD_FAILURE.match(text)):
            self._fail_build(unbuilt[1])  # before Go 1.24, this line is all that there is

    def _fail_build(self, package: str) -> None:
        if package not in self.unbuilt:
            self.unbuilt.append(package)
            self._opened((package, "")).output.appendleft(self.console)
            self._end((package, ""), "fail", 0)

    def _end_package(self, package: str, outcome: Outcome, elapsed: int) -> None:
        panic = self._panics.pop(package, None)
        own_output = self._opened((package, "")).output
        for key, each in list(self._open.items()):
            if key[0] == package and key[1] and each.running and outcome == "fail":
                if each.output is not (last_words := panic or own_output):
                    each.output.extend(last_words)
                self._end(key, "timeout" if panic else "fail", elapsed if panic else 0)
                self.died_in += [] if panic else ["::".join(key)]
            elif key[0] == package and key[1]:
                self._opened((package, "")).races += self._open.pop(key).races
        if outcome == "fail" and package in self._accounted_for:
            outcome = "skip"  # the package is blamed only for what none of its tests explains
        self._end((package, ""), "timeout" if panic and outcome == "fail" else outcome, elapsed)

    def _end(self, key: Key, outcome: Outcome, elapsed: int) -> None:
        ended = self._open.pop(key, None) or _Open()
        result = Result(*key, outcome, elapsed, ended.races)
        if result.is_bad or result.races or elapsed > self._slow:
            result.output = "".join(ended.output)
        if result.is_bad:
            self._accounted_for.add(key[0])
        self.results.append(result)

    def _opened(self, key: Key) -> _Open:
        if key not in self._open:
            self._open[key] = _Open()
        return self._open[key]


_FIELD_TYPES: dict[str, Any] = {
    "Action": str,
    "Package": str,
    "Test": str,
    "Output": str,
    "Elapsed": int | float,
    "Facts": dict,
}


def events_in(lines: Iterable[str]) -> Iterator[Event]:
    """A line that is not an event, such as a compiler's complaint, is output."""
    for line in lines:
        try:
            event = json.loads(line) if line.startswith("{") else {}
        except (ValueError, RecursionError):
            event = {}
        is_sound = all(isinstance(v, _FIELD_TYPES.get(k, object)) for k, v in event.items())
        if "Action" in event and is_sound and 0 <= event.get("Elapsed", 0) < 1e9:
            yield event
        else:
            yield output(line)


def output(text: str) -> Event:
    return {"Action": "output", "Output": text}
