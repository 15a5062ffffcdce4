"""Decides which tests run, and in what order."""

import os
import random
import sys
from collections.abc import Callable, Generator, Iterator
from functools import partial
from random import getstate, setstate  # as they are before anybody replaces them
from typing import Any

import pytest


class Sequence:
    def __init__(self, orders: dict[str, Any]) -> None:
        self._shuffle_seed: int | None = orders.get("shuffle_seed")
        self._order: list[str] | None = orders.get("order")
        self._apart: bool = orders.get("apart", False)
        self.turns: Callable[[], Iterator[None]] | None = None  # each test runs once for each

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        yield
        if self._shuffle_seed is not None:
            items[:] = _shuffled(items, self._shuffle_seed)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if self._order is None:
            return None
        by_id = {item.nodeid: item for item in session.items}
        items = [by_id[nodeid] for nodeid in self._order if nodeid in by_id]
        if self.turns:
            for item in items:
                _in_child(partial(_repeat, item, self.turns()))
        elif self._apart:
            for item in items:
                _in_child(partial(_run, [item, item]))
        else:
            _run(items)
        return True


def _shuffled(items: list[pytest.Item], seed: int) -> list[pytest.Item]:
    """Modules and classes stay together, or their fixtures would be set up again and again."""

    def place(item: pytest.Item) -> list[float]:
        return [random.Random(f"{seed} {node.nodeid}").random() for node in item.listchain()]

    return sorted(items, key=place)


def _run(items: list[pytest.Item]) -> None:
    for index, item in enumerate(items):
        if index and items[index - 1] is item and not _renew(item):
            continue
        following: Any = items[index + 1] if index + 1 < len(items) else None
        if following is item:
            following = item.parent  # or its own fixtures would not be torn down
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)


def _repeat(item: pytest.Item, turns: Iterator[None]) -> None:
    """Every fixture is set up anew each time, as it would be for the test alone."""
    for _ in turns:
        _run([item])
        if not _renew(item):
            return


def _renew(item: pytest.Item) -> bool:
    """Readies a test for its second run. A doctest has none, since it empties its own globals."""
    if not isinstance(item, pytest.Function):
        return False
    is_plain_method = type(item) is pytest.Function and "_instance" in vars(item) and item.cls
    if is_plain_method and not hasattr(item.obj, "hypothesis"):
        del item._instance
        item._obj = None
    item._report_sections.clear()
    return True


def _in_child(work: Callable[[], None]) -> None:
    """Nothing that it leaves in memory reaches the next test."""
    sys.stdout.flush()
    state = getstate()
    if (child := os.fork()) == 0:
        try:
            setstate(state)  # a fork reseeds `random`, and would undo a seed set at import
            work()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
