"""Adds iterations up into the lists and statistics of a report."""

import hashlib
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from statistics import median
from typing import Any

from shakeout.flaky.events import Key, Result
from shakeout.flaky.iteration import Iteration
from shakeout.flaky.report import Entry, IterationSummary, Log, Report, Summary
from shakeout.flaky.statistics import ceiling, wilson

_OUTCOMES = ("pass", "fail", "skip", "timeout")
_RACED = len(_OUTCOMES)  # added to an outcome's number
_LONGEST_NAME = 240
_SLOWEST_PACKAGES = 10


@dataclass
class _History:
    """One item for each run of a test. Arrays, since there may be millions in all."""

    iterations: "array[int]" = field(default_factory=lambda: array("I"))
    outcomes: bytearray = field(default_factory=bytearray)
    elapsed: "array[int]" = field(default_factory=lambda: array("q"))

    def count(self, outcome: str) -> int:
        number = _OUTCOMES.index(outcome)
        return self.outcomes.count(number) + self.outcomes.count(number + _RACED)

    def when(self, kind: str, slow: int) -> list[int]:
        """The iterations with a `race`, a `slow` run, or an outcome of that name."""
        rows = zip(self.iterations, self.outcomes, self.elapsed, strict=True)
        return sorted(
            {
                index
                for index, number, elapsed in rows
                if {"race": number >= _RACED, "slow": elapsed > slow}.get(
                    kind, _OUTCOMES[number % _RACED] == kind
                )
            }
        )


class Tally:
    def __init__(self, slow: int) -> None:
        self.summaries: dict[int, IterationSummary] = {}
        self._slow = slow
        self._histories: dict[Key, _History] = defaultdict(_History)
        self._log_owners: dict[str, Key] = {}

    def add(self, iteration: Iteration) -> dict[str, str]:
        """Returns the logs that its flagged tests need, by path."""
        logs: dict[str, str] = defaultdict(str)
        for result in _with_packages(iteration.results):
            history = self._histories[key := (result.package, result.test)]
            history.iterations.append(iteration.index)
            history.outcomes.append(_OUTCOMES.index(result.outcome) + _RACED * bool(result.races))
            history.elapsed.append(result.elapsed)
            if result.is_bad or result.races or (result.test and result.elapsed > self._slow):
                logs[self._log_path(key).replace("{iter}", str(iteration.index))] += result.output
        self.summaries[iteration.index] = _summary_of(iteration)
        return logs

    def forget(self, indexes: set[int]) -> None:
        for index in indexes:
            del self.summaries[index]
        for key, old in list(self._histories.items()):
            kept = [place for place, index in enumerate(old.iterations) if index not in indexes]
            self._histories[key] = _History(
                array("I", (old.iterations[place] for place in kept)),
                bytearray(old.outcomes[place] for place in kept),
                array("q", (old.elapsed[place] for place in kept)),
            )
            if not kept:
                del self._histories[key]

    def fill(self, report: Report) -> None:
        flaky_iterations: set[int] = set()
        packages: list[Entry] = []
        explained = {cause.test for cause in report.causes}
        for key, history in sorted(self._histories.items()):
            entry = _entry_of(key, history)
            (report.tests if entry.test else packages).append(entry)
            kinds = ["race"] * (max(history.outcomes) >= _RACED)
            kinds += ["timeout"] * bool(entry.timeouts) + ["fail"] * bool(entry.fails)
            if kinds:
                # A test with a cause has passed in an experiment, so it is not broken.
                can_pass = entry.successes or report.owner_of(entry) in explained
                by_outcome = report.flakes if can_pass else report.failures
                chosen = {"race": report.races, "timeout": report.timeouts}.get(
                    kinds[0], by_outcome
                )
                chosen.append(self._with_logs(entry, key, kinds))
                if chosen is report.flakes:
                    flaky_iterations.update(history.when("fail", self._slow))
            if entry.test and entry.max_elapsed > self._slow and not entry.timeouts:
                report.slow.append(self._with_logs(entry, key, ["slow"]))
        for entries in (report.races, report.timeouts, report.failures, report.flakes):
            entries.sort(key=lambda entry: -entry.bad_runs)
        report.slow.sort(key=lambda entry: -entry.max_elapsed)
        packages.sort(key=lambda entry: -entry.max_elapsed)
        report.slowest_packages = [each for each in packages if each.max_elapsed][
            :_SLOWEST_PACKAGES
        ]
        report.iteration_summaries = [each for _, each in sorted(self.summaries.items())]
        report.iterations = len(self.summaries)
        report.summary = _summary(report, len(flaky_iterations))

    def _with_logs(self, entry: Entry, key: Key, kinds: Iterable[str]) -> Entry:
        when, path = self._histories[key].when, self._log_path(key)
        logs = [Log(type=kind, iters=spans(when(kind, self._slow)), path=path) for kind in kinds]
        return entry.model_copy(update={"logs": logs})

    def _log_path(self, key: Key) -> str:
        package = key[0].removesuffix(".py").rpartition("/")[2]
        name = "_".join(re.sub(r"[^\w.-]+", "_", part) for part in (package, key[1]) if part)
        ending = "_iter-{iter}.log"
        # Two tests may differ only in what a file's name cannot hold, or on macOS only in case.
        is_taken = self._log_owners.setdefault(name.casefold(), key) != key
        if is_taken or len(f"{name}{ending}".encode()) > _LONGEST_NAME:
            ending = f"_{hashlib.sha256(ascii(key).encode()).hexdigest()[:8]}{ending}"
            name = name.encode()[: _LONGEST_NAME - len(ending)].decode(errors="ignore")
        return f"logs/{name}{ending}"


def spans(numbers: Sequence[int]) -> str:
    """Such as `0,3-5`."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _with_packages(results: list[Result]) -> list[Result]:
    """Only Go reports on packages. For the others, a package takes as long as its tests."""
    reported = {each.package for each in results if not each.test}
    totals: dict[str, Result] = {}
    for each in results:
        if each.package not in reported:
            total = totals.setdefault(each.package, Result(each.package, "", "pass"))
            total.elapsed += each.elapsed
    return [*results, *totals.values()]


def _summary_of(iteration: Iteration) -> IterationSummary:
    results, problem = iteration.results, iteration.problem
    failing = {each.test or each.package for each in results if each.is_bad}
    racing = {each.test or each.package for each in results if each.races}
    # Go fails a test for its race, which is then not a second thing gone wrong.
    parts = ["fail"] * bool(problem or any(not _is_about(name, racing) for name in failing))
    if any(each.outcome == "timeout" for each in results) or (
        problem and problem.kind == "timeout"
    ):
        parts = ["timeout"]
    result: Any = "+".join(parts + ["race"] * bool(racing)) or "pass"
    return IterationSummary(
        index=iteration.index,
        duration=iteration.duration,
        result=result,
        failing_tests=sorted(failing),
        races=sum(each.races for each in results),
        racing_tests=sorted(racing),
        shuffle_seed=iteration.shuffle_seed,
        hash_seed=iteration.hash_seed,
        forked=iteration.forked,
        problem=problem,
    )


def _is_about(test: str, racing: set[str]) -> bool:
    return any(f"{each}/".startswith(f"{test}/") for each in racing)


def _entry_of(key: Key, history: _History) -> Entry:
    entry = Entry(
        package=key[0],
        test=key[1] or None,
        runs=len(history.outcomes),
        successes=history.count("pass"),
        fails=history.count("fail"),
        skips=history.count("skip"),
        timeouts=history.count("timeout"),
        min_elapsed=min(history.elapsed),
        max_elapsed=max(history.elapsed),
        p50_elapsed=round(median(history.elapsed)),
    )
    if not entry.test:  # see `Reading`: it was let off because one of its tests took the blame
        entry.successes, entry.skips = entry.successes + entry.skips, 0
    entry.fail_rate_lower, entry.fail_rate_upper = wilson(entry.bad_runs, entry.judged_runs)
    return entry


def _summary(report: Report, flaky_iterations: int) -> Summary:
    tests, durations = len(report.tests), [each.duration for each in report.iteration_summaries]
    fails, runs = (sum(getattr(e, name) for e in report.flakes) for name in ("fails", "runs"))
    flakes, races = (sum(bool(e.test) for e in each) for each in (report.flakes, report.races))
    figures: dict[str, Any] = {}
    for name, number in (("flake", flakes), ("race", races), ("slow", len(report.slow))):
        figures[f"{name}_prevalence"] = number / tests if tests else None
    for name, hits, trials in (
        ("flake_execution_fail_rate", fails, runs),
        ("flake_iteration_fail_rate", flaky_iterations, report.iterations),
    ):
        if trials:
            figures[name] = hits / trials
            figures[f"{name}_lower"], figures[f"{name}_upper"] = wilson(hits, trials)
    if {each.result for each in report.iteration_summaries} == {"pass"}:
        figures["fail_rate_ceiling"] = ceiling(report.iterations)
    return Summary(
        distinct_named_tests=tests,
        flake_named_count=flakes,
        race_named_count=races,
        slow_count=len(report.slow),
        flake_fail_runs=fails,
        flake_total_runs=runs,
        flake_failing_iterations=flaky_iterations,
        flake_iteration_total=report.iterations,
        iteration_duration_min=min(durations, default=0),
        iteration_duration_max=max(durations, default=0),
        iteration_duration_p50=round(median(durations or [0])),
        **figures,
    )
