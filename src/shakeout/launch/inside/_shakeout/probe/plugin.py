"""Loaded with `-p`. SHAKEOUT_PROBE holds its orders as JSON, or names a file that does.

PYTEST_DONT_REWRITE
"""

import json
import os
import sys
import time
from collections.abc import Generator
from typing import Any

import pytest

from .recorder import Recorder
from .sequence import Sequence


def _read_orders() -> dict[str, Any]:
    text = os.environ.get("SHAKEOUT_PROBE", "{}")
    if text.startswith("{"):
        return dict(json.loads(text))
    with open(text, encoding="utf-8") as file:
        return dict(json.load(file))


def _conditions() -> list[object]:
    """These take hold now, before any conftest.py or test is imported."""
    plugins: list[object] = []
    if "TZ" in os.environ:
        time.tzset()  # a forked child still has its parent's zone
    if "random_seed" in _orders:
        from .seeds import Seeds

        plugins.append(seeds := Seeds(_orders, _last_facts))
        if "seed_search" in _orders:
            from .seed_search import SeedSearch

            plugins.append(search := SeedSearch(seeds, _orders["seed_search"]))
            _sequence.turns = search.turns
    if "moment" in _orders:
        from .moment import Moment

        plugins.append(Moment(_orders["moment"]))
    if "timing" in _orders:
        from .timing import Timing

        plugins.append(Timing(_orders["timing"], _last_facts.setdefault("waiting", [])))
    return plugins


_orders = _read_orders()
_last_facts: dict[str, Any] = {}  # recorded when the session ends
_sequence = Sequence(_orders)
_plugins = _conditions()
_recorders: dict[pytest.Config, Recorder] = {}


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests() -> None:
    if preparation := sys.modules.get(f"{__package__}.preparation"):
        preparation.after_loading_plugins()


@pytest.hookimpl(hookwrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, None]:
    """An error that escapes pytest ends it with 1, just as a failed test does."""
    escaped = (yield).excinfo
    if escaped and isinstance(escaped[1], Exception) and config in _recorders:
        _recorders[config].tell_of_crash(escaped[1])


def pytest_configure(config: pytest.Config) -> None:
    plugins = [*_plugins, _sequence]
    if "events" in _orders and not hasattr(config, "workerinput"):  # xdist's report to the first
        recorder = Recorder(_orders["events"], config, _last_facts, is_brief="order" in _orders)
        plugins.append(recorder)
        _recorders[config] = recorder
        if coverage := config.pluginmanager.get_plugin("_cov"):
            coverage.options.cov_fail_under = 0  # or any part of a suite would fail, with no test
        if _orders.get("watch"):
            from .leaks import Leaks

            plugins.append(Leaks(recorder.tell, str(config.rootpath)))
    for plugin in plugins:
        config.pluginmanager.register(plugin)


def pytest_collection_finish(session: pytest.Session) -> None:
    if _orders.get("list"):
        _last_facts["collected"] = [item.nodeid for item in session.items]
    sys.audit("shakeout.collected")
