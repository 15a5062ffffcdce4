"""Writes small test suites, and diagnoses them in this process."""

import asyncio
import json
import sys
import textwrap

from shakeout.flaky.diagnosis import Diagnosis
from shakeout.flaky.options import Options, Watcher

PYTEST = [sys.executable, "-m", "pytest"]
# The plugins that happen to be installed here would make every start several times as slow.
BARE = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "", "PYTHONHASHSEED": "random"}
# pytest's own plugins that no suite here uses are a fifth of the cost of a run.
_UNUSED = ("doctest", "pastebin", "setuponly", "setupplan", "stepwise", "unraisableexception")
LEAN = BARE | {"PYTEST_ADDOPTS": " ".join(f"-p no:{name}" for name in _UNUSED)}
ITERATION = "import os\nITERATION = int(os.environ.get('SHAKEOUT_ITERATION', 0))\n"


class Suite:
    def __init__(self, home):
        self.folder, self.out = home / "project", home / "out"
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def tests(self, source, name="test_a.py"):
        self.write(name, ITERATION + textwrap.dedent(source))

    def diagnose(self, *arguments, command=PYTEST, env=None, **options):
        options = Options(out=self.out, env=LEAN | (env or {}), **options)
        return diagnose([*command, *arguments], self.folder, options)


def diagnose(command, folder, options):
    diagnosis = Diagnosis(command, folder, options, Watcher())
    asyncio.run(diagnosis.run())
    return diagnosis.report


def saved(report):
    return json.loads((report.folder / "report.json").read_text())


def names(entries):
    return [entry.test or entry.package for entry in entries]


def first_log(report, entry):
    log = entry.logs[0]
    return (report.folder / log.path_of(log.iterations[0])).read_text()


def only_problem(report):
    ((_, problem),) = report.problems
    return problem.kind, problem.message


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_bytes() for p in folder.rglob("*")}
