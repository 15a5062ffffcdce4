"""Writes each event as it happens, in the form of `go test -json`, so that a crash loses none."""

import faulthandler
import json
import os
import re
import signal
import traceback
from typing import Any

import pytest

_TIMEOUT = re.compile(r"Failed: Timeout \(?>")  # pytest-timeout's
_PLUGINS_THAT_MATTER = ("dsession", "randomly", "_cov")


class Recorder:
    def __init__(
        self, path: str, config: pytest.Config, last_facts: dict[str, Any], is_brief: bool
    ) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        # Tests replace such things, and the replacement may still be in place when we report.
        self._write, self._encode = os.write, json.JSONEncoder().encode
        self._config = config
        self._last_facts = last_facts
        self._is_brief = is_brief
        self._phases: dict[str, list[pytest.TestReport]] = {}
        # Asked for before a hanging run is ended.
        stacks = os.open(f"{path}.stacks", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        faulthandler.register(signal.SIGUSR2, stacks)
        self.tell(pid=os.getpid())

    def tell(self, **facts: object) -> None:
        self._emit("facts", "", Facts=facts)

    def tell_of_crash(self, error: BaseException) -> None:
        summary = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
        self.tell(crash={"error": summary, "stack": "".join(traceback.format_exception(error))})

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.tell_of_crash(excinfo.value)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            name = report.nodeid.partition("::")[0] or "."
            self._emit("output", name, Output=f"{report.longreprtext}\n")
            self._emit("fail", name, FailedBuild=name)

    def pytest_sessionstart(self) -> None:
        manager = self._config.pluginmanager
        given, configured = self._config.invocation_params.args, self._config.getini("addopts")
        self.tell(
            root=str(self._config.rootpath),
            cwd=str(self._config.invocation_params.dir),
            anchors=_anchors(self._config),
            places=_places(self._config),
            randomly_is_configured="--randomly" in " ".join([*map(str, given), *configured]),
            plugins=[name for name in _PLUGINS_THAT_MATTER if manager.has_plugin(name)],
        )

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._end(nodeid)  # an attempt that pytest-rerunfailures is about to repeat
        self._emit("run", nodeid)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._phases.setdefault(report.nodeid, []).append(report)
        if str(report.when) == "???":  # xdist's word for a worker's death
            self._end(report.nodeid)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._end(nodeid)

    def pytest_sessionfinish(self) -> None:
        self.tell(finished=True, **self._last_facts)

    def _end(self, nodeid: str) -> None:
        phases = self._phases.pop(nodeid, [])
        if not phases:
            return
        failed = [each for each in phases if each.outcome not in ("passed", "skipped")]
        reasons = "".join(f"{each.longreprtext}\n" for each in failed)
        printed = "".join(f"--- {title}\n{text}\n" for title, text in phases[-1].sections)
        if failed or (printed and not self._is_brief):
            self._emit("output", nodeid, Output=reasons + printed)
        # A subtest that is skipped does not make its test so.
        is_skipped = any(each.skipped and not hasattr(each, "context") for each in phases)
        ending: dict[str, Any] = {"Elapsed": max(0, sum(each.duration for each in phases))}
        if any(_TIMEOUT.match(_message(each)) for each in failed):
            ending["TimedOut"] = True
        self._emit("fail" if failed else "skip" if is_skipped else "pass", nodeid, **ending)

    def _emit(self, action: str, nodeid: str, **fields: object) -> None:
        package, _, test = nodeid.partition("::")
        if nodeid and not test and "FailedBuild" not in fields and action != "output":
            test = package.rpartition("/")[2]  # a linter's check of a whole file
        event = {"Action": action, "Package": package, "Test": test, **fields}
        self._write(self._file, f"{self._encode(event)}\n".encode())


def _places(config: pytest.Config) -> list[int]:
    """Which of the user's arguments say where the tests are. Ours, `-p` and a name, come first."""
    arguments = list(map(str, config.invocation_params.args))[2:]
    wanted, places = list(config.option.file_or_dir), []
    # In `app --cov app`, the word that follows an option is its value.
    may_be_value = [False, *(word.startswith("-") for word in arguments)]
    for index in sorted(range(len(arguments)), key=lambda at: (may_be_value[at], -at)):
        if arguments[index] in wanted:
            wanted.remove(arguments[index])
            places.append(index)
    return sorted(places)


def _anchors(config: pytest.Config) -> list[str]:
    """Options that keep this run's settings and node ids, which follow the files named."""
    if config.option.inifilename:
        return []
    here = config.invocation_params.dir
    root = os.path.relpath(config.rootpath, here)
    words = ["-c", os.path.relpath(config.inipath, here) if config.inipath else os.devnull]
    if not config.option.rootdir:
        words.append(f"--rootdir={root}")
    if not (config.inipath or config.option.confcutdir):
        words.append(f"--confcutdir={root}")
    return words


def _message(report: pytest.TestReport) -> str:
    return str(getattr(getattr(report.longrepr, "reprcrash", None), "message", ""))
