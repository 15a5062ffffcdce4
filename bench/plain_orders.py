"""A pytest plugin with which idoft.py tells, without Shakeout, whether company turns a test.

The test runs twice, in the usual order, in the reverse order, and after each other test, always
in a child process and with the files as git has them. It ends at the first outcome that differs.
"""

import os
import random
import subprocess

import pytest

TURNED = 42  # the exit code
_failed: list[bool] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--turn", help="the test's node id")
    parser.addoption("--fails-alone", action="store_true")


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    _failed.append(report.failed)


def pytest_runtestloop(session: pytest.Session) -> bool:
    items, options = session.items, session.config.option
    at = [item.nodeid for item in items].index(options.turn)
    test, before, after = items[at], items[:at], items[at + 1 :]
    for company in ([test], before, after[::-1], *([item] for item in (*after, *before))):
        if _last_fails([*company, test]) != options.fails_alone:
            pytest.exit("turned", TURNED)
    return True


def _last_fails(items: list[pytest.Item]) -> bool:
    subprocess.run("git checkout -q . && git clean -fdxq -e __pycache__", shell=True, check=True)
    state = random.getstate()
    if (child := os.fork()) == 0:
        try:
            random.setstate(state)
            for item, following in zip(items, [*items[1:], None], strict=True):
                _failed.clear()
                then = item.parent if following is item else following
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=then)
        finally:
            os._exit(any(_failed))
    return os.waitpid(child, 0)[1] != 0
