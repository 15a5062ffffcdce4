"""Collects experiment files as tests, and offers the `chaos` fixture.

Every pytest run in an environment with Shakeout loads this module, so it imports the rest of
Shakeout only when it meets an experiment.
"""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from shakeout.suites.in_pytest import ChaosFixture

_TELLING_KEYS = r"(?:^|[{,])[ \t]*[\"']?(layer|oracles|safety|seed|timeoutMs|trigger)[\"']?[ \t]*:"
_EXPLORERS_OUT_FOLDER = "shakeout-out"


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup("shakeout", "fault experiments")
    add = group.addoption
    add("--shakeout-env", metavar="NAME", default="test", help="The environment (default: test).")
    add("--shakeout-tier", metavar="NAME", help="Enforce pr, nightly, canary or production.")
    add("--shakeout-out", metavar="DIR", help="Save results.json here.")


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line("markers", "shakeout: a test that is an experiment file")
    if config.option.shakeout_tier or config.option.shakeout_out:
        from shakeout.suites.in_pytest import configure

        configure(config)


def pytest_collect_file(file_path: Path, parent: "pytest.Collector") -> "pytest.Collector | None":
    # An agent under exploration may itself be a pytest command. It must not replay its findings.
    if file_path.suffix.lower() not in (".yaml", ".yml") or "SHAKEOUT_LAUNCH" in os.environ:
        return None
    if not (_has_experiment_keys(file_path) and _is_placed_as_a_test(file_path, parent.session)):
        return None
    from shakeout.suites.in_pytest import ExperimentCollector

    return ExperimentCollector.from_parent(parent, path=file_path)


@pytest.fixture
def chaos(request: "pytest.FixtureRequest") -> "ChaosFixture":
    """Runs an experiment from Python: `chaos.run(path)`, or `await chaos.run_async(path)`."""
    from shakeout.suites.in_pytest import ChaosFixture

    return ChaosFixture(request.node)


def _is_placed_as_a_test(path: Path, session: "pytest.Session") -> bool:
    """Named on the command line, in a folder called `chaos`, or at or below a `chaos_host.py`."""
    from shakeout.suites.layout import nearest_host_file

    if session.isinitpath(path):
        return True
    root = session.config.rootpath
    folders = [each for each in path.parents if each not in root.parents]
    for folder in folders:
        if session.isinitpath(folder):
            break
        # Findings that nobody has adopted yet run only when they are asked for.
        if folder.name == _EXPLORERS_OUT_FOLDER:
            return False
    return any(each.name == "chaos" for each in folders) or bool(nearest_host_file(path.parent))


def _has_experiment_keys(path: Path) -> bool:
    """Half of the keys will do, so that a broken experiment is an error and not passed over."""
    from shakeout.base.files import MAX_FILE_BYTES, decode

    try:
        with path.open("rb") as file:
            text = decode(file.read(MAX_FILE_BYTES), "replace").replace("\r", "\n")
    except OSError:
        return False
    if "oracles" not in text and "safety" not in text:  # far quicker than the search below
        return False
    return len(set(re.findall(_TELLING_KEYS, text, re.MULTILINE))) >= 3
