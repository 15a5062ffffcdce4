"""One iteration: runs it, writes its logs, and says what became of it."""

import json
import re
import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from shakeout.base.errors import InputError
from shakeout.base.files import write_text
from shakeout.base.wording import listed
from shakeout.flaky import junit
from shakeout.flaky.command import ITERATION
from shakeout.flaky.database import DatabaseDown
from shakeout.flaky.events import Event, Reading, Result
from shakeout.flaky.hooks import Hooks, SetupFailed
from shakeout.flaky.names import shown_name
from shakeout.flaky.report import Conditions, Problem, ProblemKind
from shakeout.flaky.suite import Suite
from shakeout.flaky.testbed import DEFAULT_TIMEOUT, Ended, Testbed, orders_for, variables_for
from shakeout.launch.runs import ImportPlan

_LINES_QUOTED = 15
_PYTEST_INTERNAL_ERROR, _PYTEST_NO_TESTS = 3, 5
_PYTEST_TIMEOUT_BANNER = "+ Timeout +"  # its thread method prints this and ends the process
_TOO_OLD = re.compile(r"^Shakeout cannot load into (pytest \S+ on Python \S+)$", re.MULTILINE)
_PYTEST_FRAME = re.compile(r'File ".*/_pytest/.*", line ')
_PYTEST_CRASHED = "pytest itself crashed"


class NoReport(InputError):
    pass


@dataclass
class Iteration:
    index: int
    shuffle_seed: int | None = None
    hash_seed: int | None = None
    forked: bool = False
    duration: int = 0
    results: list[Result] = field(default_factory=list)
    problem: Problem | None = None
    imports: ImportPlan | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    forks_differ: bool = False  # it showed that forked iterations cannot be trusted
    notes: list[str] = field(default_factory=list)
    refusal: str | None = None  # why we cannot work with this runner at all

    @property
    def is_hopeless(self) -> bool:
        """Further iterations would fare no better."""
        if self.problem is None:
            return False
        never_began = self.problem.message.startswith(_PYTEST_CRASHED) and not self.results
        return never_began or self.problem.kind in ("build", "setup")


class Performer:
    def __init__(self, suite: Suite, logs: Path) -> None:
        self._suite = suite
        self._options = options = suite.options
        self._logs = logs
        self._redact = suite.redactor()
        self._timeout = options.timeout or (
            None if suite.command.runner == "go" else DEFAULT_TIMEOUT
        )

    async def perform(self, testbed: Testbed, iteration: Iteration, *, learn: bool) -> None:
        options, index = self._options, iteration.index
        variables = {"SHAKEOUT_ITERATION": str(index)}
        if iteration.shuffle_seed is not None:
            variables["SHAKEOUT_SHUFFLE_SEED"] = str(iteration.shuffle_seed)
        hooks = Hooks(
            "iteration",
            options.iteration_setup,
            options.iteration_teardown,
            testbed.folder,
            testbed.env | variables,
        )

        def report(kind: ProblemKind, message: str) -> None:
            iteration.problem = iteration.problem or Problem(kind=kind, message=message)

        if options.conditions is not None:
            testbed.workspace.restore()
        draft = self._logs / f".iteration-{index}.part"
        try:
            with draft.open("w", encoding="utf-8") as log:
                if testbed.database:
                    await testbed.database.reset()
                async with hooks.around(lambda failure: report("teardown", failure)):
                    for process in range(options.conditions.processes if options.conditions else 1):
                        await self._run(testbed, iteration, variables, process, learn, log)
                    if testbed.database:
                        state = self._redact(await testbed.database.state(index))
                        write_text(self._logs / f"postgres-state-{index}.md", state)
        except (SetupFailed, DatabaseDown) as failure:
            report("setup", str(failure))
        except BaseException:
            draft.unlink(missing_ok=True)
            raise
        draft.replace(self._logs / f"iteration-{index}.log.jsonl")
        if iteration.problem:
            iteration.problem.message = self._redact(iteration.problem.message)

    async def _run(
        self,
        testbed: Testbed,
        iteration: Iteration,
        variables: dict[str, str],
        process: int,
        learn: bool,
        log: TextIO,
    ) -> None:
        command, conditions = testbed.command, self._options.conditions or Conditions()
        conditions = conditions.model_copy(update={"hash_seed": iteration.hash_seed})
        orders = orders_for(conditions, process) | {
            "shuffle_seed": iteration.shuffle_seed,
            "list": learn,
        }
        patterns = [
            each.replace(ITERATION, str(iteration.index)) for each in self._options.junit_xml
        ]
        before = junit.stamps(testbed.folder, patterns) if command.runner == "junit" else {}
        words = command.for_iteration(iteration.index, iteration.shuffle_seed)
        ended = await testbed.run(
            words,
            self._timeout,
            variables | variables_for(conditions),
            orders=orders if command.runner == "pytest" else None,
            fork=iteration.hash_seed if iteration.forked else None,
            learn=learn,
        )
        reading, unreadable = Reading(round(self._options.slow_threshold * 1e9)), None
        self._take(testbed.recorded(), reading, log)
        if command.runner == "junit":
            try:
                self._take(list(_reported(testbed.folder, patterns, before)), reading, log)
            except InputError as error:
                unreadable = error
        self._take(testbed.printed(), reading, log)
        if not reading.facts and (versions := _TOO_OLD.search(reading.console)):
            iteration.refusal = (
                f"the tests run with {versions[1]}, and Shakeout's plugin needs pytest 7 and "
                "Python 3.10 or later. To measure without it, and without --explain:  "
                "shakeout diagnose --junit-xml r.xml -- pytest --junitxml=r.xml"
            )
        stacks = self._redact(testbed.stacks())
        problem = judge(command.runner, reading, ended, unreadable, stacks)
        if problem and not iteration.problem:
            problem.message = problem.message.replace(f"{testbed.folder}/", "")
            iteration.problem = problem
        iteration.duration += ended.elapsed
        iteration.results += reading.results
        iteration.imports, iteration.facts = ended.exit.imports, reading.facts
        # What would stop the whole diagnosis is believed only of a fresh process.
        if iteration.forked and (ended.exit.stale_variables or iteration.is_hopeless):
            iteration.forks_differ = True

    def _take(self, events: Iterable[Event], reading: Reading, log: TextIO) -> None:
        for event in events:
            for name in ("Package", "Output"):
                if name in event:
                    event[name] = self._redact(event[name])
            if "Test" in event:
                event["Test"] = shown_name(event["Test"], self._redact)
            reading.take(event)
            if "Facts" not in event:
                log.write(json.dumps(event) + "\n")


def judge(
    runner: str, reading: Reading, ended: Ended, unreadable: InputError | None, stacks: str
) -> Problem | None:
    """What befell the run as a whole. Tests that it left unfinished are charged with it."""
    code, console = ended.exit.code, reading.console

    def problem(kind: ProblemKind, message: str, output: str = "") -> Problem:
        quoted = "\n".join(output.strip().splitlines()[-_LINES_QUOTED:])[-3000:]
        return Problem(kind=kind, message=message + (f":\n{quoted}" if quoted else ""))

    is_unfinished = (
        runner == "pytest" and "root" in reading.facts and "finished" not in reading.facts
    )
    if ended.overran or (is_unfinished and _PYTEST_TIMEOUT_BANNER in console):
        why = f"was ended after {ended.overran}" if ended.overran else "was ended by pytest-timeout"
        spent = sum(each.elapsed for each in reading.results if each.test)
        log = f"The run {why}.\n{stacks or console}"
        hung = reading.cut_short("timeout", log, max(0, ended.elapsed - spent))
        return problem(
            "timeout", f"the run {why}{_during(hung)}", "" if hung else stacks or console
        )
    ending = f"exited with {code}" if code >= 0 else f"was killed by {_signal_name(-code)}"
    died_in = reading.died_in + reading.cut_short("fail", f"The runner {ending}.\n{console}")
    if reading.unbuilt and (runner == "go" or not reading.has_run_tests):
        verb = "built" if runner == "go" else "collected"
        output = next(each.output for each in reading.results if each.name == reading.unbuilt[0])
        return problem("build", f"{listed(reading.unbuilt[:5])} could not be {verb}", output)
    if crash := reading.facts.get("crash"):
        began_in = died_in or reading.excuse_aftermath(crash["error"])
        where = f"; the trouble began in {began_in[0]}" if began_in else ""
        return problem("crash", f"{_PYTEST_CRASHED} with {crash['error']}{where}", crash["stack"])
    has_traceback = code in (1, _PYTEST_INTERNAL_ERROR) and _PYTEST_FRAME.search(console)
    if runner == "pytest" and has_traceback and not reading.results:
        return problem("crash", f"{_PYTEST_CRASHED} as it started", console)
    if reading.died_in:
        return problem("crash", f"the test process died{_during(died_in)}")
    if died_in or is_unfinished or code < 0:
        return problem(
            "crash", f"the runner {ending}{_during(died_in)}", "" if died_in else console
        )
    if isinstance(unreadable, NoReport):
        kind: ProblemKind = "crash" if code else "bad-report"
        return problem(kind, f"the runner {ending} and wrote {unreadable}", console if code else "")
    if unreadable:
        return problem("bad-report", str(unreadable))
    is_explained = any(each.is_bad or each.races for each in reading.results)
    if code and not is_explained and not (runner == "pytest" and code == _PYTEST_NO_TESTS):
        if runner != "junit" and not reading.results and code != _PYTEST_INTERNAL_ERROR:
            return problem("build", f"the runner {ending} before it ran any test", console)
        if reading.results or runner != "junit":
            return problem("crash", f"the runner {ending}, although no test failed", console)
    if not reading.has_run_tests and not is_explained:
        skipped = any(each.test for each in reading.results)
        return problem("no-tests", "every test was skipped" if skipped else "no tests ran")
    return None


def _reported(folder: Path, patterns: list[str], before: junit.Stamps) -> Iterator[Event]:
    after = junit.stamps(folder, patterns)
    written = sorted(path for path, stamp in after.items() if before.get(path) != stamp)
    paths = written if patterns else list(filter(junit.is_meant_as_report, written))
    if not paths:
        where = f"at {listed(patterns)}" if patterns else "in this folder (see --junit-xml)"
        raise NoReport(f"no JUnit XML {where}")
    return junit.junit_events(paths)


def _during(tests: list[str]) -> str:
    return f", during {listed(tests[:5])}" if tests else ""


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
