"""Takes the place of chance, so that a test's random numbers follow one seed and not the order.

A generator that the suite itself has seeded is left alone, since that state is the suite's to leak.
"""

import os
import random
import sys
from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from ..hooks import after_import
from .generators import GlobalGenerator


class Seeds:
    def __init__(self, orders: dict[str, Any], facts: dict[str, Any]) -> None:
        self.seed: int = orders["random_seed"]
        self.runs: Counter[str] = Counter()
        self.has_met_chance = False  # the latest test drew a number that the suite did not fix
        self._key = str(self.seed)
        self._source = random.Random(self.seed)  # in place of the system's entropy
        self._generators: list[GlobalGenerator] = []
        self._item: pytest.Item | None = None
        self._is_shared_code = True  # an import, or a fixture that outlives one test
        self._saves_states: bool = orders.get("save_states", False)
        self._states: dict[str, dict[str, str]] = orders.get("states", {})  # to start tests from
        self._facts = facts
        # Tests that drew, files that drew while imported, and the seeds that tests found set.
        facts.update(drawing=[], drawing_files=[], seeded={}, states={})
        self._take_over(random)
        after_import("numpy.random", self._take_over)
        self._seed_new_generators()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        self.has_met_chance, entropy = False, self._source.getstate()
        yield
        self._note_draws(entropy)
        if self.has_met_chance:
            self._facts["drawing_files"].append(collector.nodeid.partition("::")[0])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._note_draws()
        self.runs[item.nodeid] += 1
        self._key = f"{self.seed} {item.nodeid} {self.runs[item.nodeid]}"
        self._source.seed(self._key)
        for generator in self._generators:
            if generator.seeding is None:
                generator.leave_to_chance(self._seed_for(generator.name))
        self._item, self.has_met_chance, entropy = item, False, self._source.getstate()
        self._begin_own_code()
        yield
        self._note_draws(entropy)
        if self.has_met_chance or item.nodeid in self._facts["seeded"]:
            self._facts["drawing"].append(item.nodeid)
        self._item = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        is_outermost_shared = fixturedef.scope != "function" and not self._is_shared_code
        if is_outermost_shared:
            self._note_draws()
            self._is_shared_code = True
        yield
        if is_outermost_shared:
            self._note_draws()
            self._begin_own_code()

    def _begin_own_code(self) -> None:
        self._is_shared_code = False
        test = self._item.nodeid if self._item else ""
        for generator in self._generators:
            generator.inherited = generator.seeding
            if saved := self._states.get(test, {}).get(generator.name):
                generator.load(saved)
        if self._saves_states:
            self._facts["states"][test] = {each.name: each.saved() for each in self._generators}

    def _note_draws(self, entropy: object = None) -> None:
        for generator in self._generators:
            generator.note_draws()
        self.has_met_chance |= entropy is not None and entropy != self._source.getstate()

    def _on_draw(self, generator: GlobalGenerator) -> None:
        seeding, item = generator.seeding, self._item
        if seeding is None:
            self.has_met_chance = True
        elif item and not self._is_shared_code and seeding is generator.inherited:
            self._facts["seeded"].setdefault(item.nodeid, {})[generator.name] = {
                "seed": seeding.seed,
                "file": os.path.relpath(seeding.file, item.config.rootpath),
                "line": seeding.line,
            }

    def _seed_for(self, generator: str) -> int:
        """The same whether the generator was imported before the test or by it."""
        return random.Random(f"{self._key} {generator}").getrandbits(32)

    def _take_over(self, module: Any) -> None:
        seed, entropy = self._seed_for(module.__name__), self._source.getrandbits
        self._generators.append(GlobalGenerator(module, seed, lambda: entropy(32), self._on_draw))
        if module is not random:
            module.bit_generator.randbits = entropy  # for `default_rng()`

    def _seed_new_generators(self) -> None:
        real = random.Random.seed

        def seed(generator: Any, a: Any = None, version: int = 2) -> None:
            caller = sys._getframe(1).f_back
            names_files = caller is not None and caller.f_globals.get("__name__") == "tempfile"
            real(generator, self._source.random() if a is None and not names_files else a, version)

        random.Random.seed = seed  # type: ignore[method-assign, assignment]
