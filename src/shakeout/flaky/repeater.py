"""Runs iterations on this machine, each on a testbed that is free."""

import random
from pathlib import Path

from shakeout.flaky.forking import Forking
from shakeout.flaky.iteration import Iteration, Performer
from shakeout.flaky.suite import Suite
from shakeout.flaky.testbed import Testbed
from shakeout.launch.workspace import Layout

_LARGEST_SEED = 2**31 - 1


class Repeater:
    def __init__(
        self, suite: Suite, home: Path, layout: Layout | None, logs: Path, chance: random.Random
    ) -> None:
        self._suite, self._home, self._layout, self._chance = suite, home, layout, chance
        options, given = suite.options, suite.env.get("PYTHONHASHSEED", "")
        self._is_pytest = suite.command.runner == "pytest"
        self._fixed_seed = int(given) if given.isdecimal() else None
        if options.conditions and options.conditions.hash_seed is not None:
            self._fixed_seed = options.conditions.hash_seed
        self._performer = Performer(suite, logs)
        self._forking = Forking(
            options.iterations,
            is_wanted=self._is_pytest and not options.cold,
            is_seed_fixed=self._fixed_seed is not None,
        )
        self._testbeds: list[Testbed] = []
        self._free: list[Testbed] = []
        self._forks_left: dict[Testbed, int] = {}
        self._is_comparing = False
        self._seed_of_comparison = self._hash_seed()

    async def run(self, index: int) -> Iteration:
        if not self._free:
            home = self._home / f"i{len(self._testbeds)}"
            self._testbeds.append(Testbed(self._suite, home, self._layout))
            self._free.append(self._testbeds[-1])
        testbed, iteration = self._free.pop(), Iteration(index)
        if self._suite.options.shuffle:
            iteration.shuffle_seed = self._chance.randint(1, _LARGEST_SEED)
        try:
            if self._forking.is_undecided and not self._is_comparing:
                await self._run_to_compare(testbed, iteration)
            else:
                await self._run_as_decided(testbed, iteration)
        finally:
            self._free.append(testbed)
        if iteration.forks_differ:
            self._forking.give_up()
        return iteration

    async def close(self) -> None:
        for testbed in self._testbeds:
            await testbed.close()

    async def _run_to_compare(self, testbed: Testbed, iteration: Iteration) -> None:
        self._is_comparing, iteration.hash_seed = True, self._seed_of_comparison
        if self._forking.wants_fork_next:
            if testbed.hash_seeds[0] != iteration.hash_seed:
                await self._warm_up(testbed, iteration, iteration.hash_seed)
            iteration.forked = testbed.hash_seeds[0] is not None
            self._forks_left[testbed] -= 1
        await self._performer.perform(testbed, iteration, learn=self._forking.plan is None)
        if self._forking.is_undecided and (changed := self._forking.compare(iteration)):
            iteration.forks_differ = True
            iteration.notes.append(f"Forking changes {changed}, so every run is a fresh process.")
        self._is_comparing = False

    async def _run_as_decided(self, testbed: Testbed, iteration: Iteration) -> None:
        if self._forking.is_trusted and self._forks_left.get(testbed, 0) <= 0:
            await self._warm_up(testbed, iteration, self._hash_seed())
        if self._forking.is_trusted:
            iteration.forked, iteration.hash_seed = True, testbed.hash_seeds[0]
            self._forks_left[testbed] -= 1
        elif self._is_pytest:
            iteration.hash_seed = self._hash_seed()
        await self._performer.perform(testbed, iteration, learn=self._suite.options.explain)

    async def _warm_up(self, testbed: Testbed, iteration: Iteration, hash_seed: int) -> None:
        assert self._forking.plan is not None
        self._forks_left[testbed] = self._forking.runs_per_parent
        if obstacle := await testbed.warm_up(self._forking.plan, hash_seed):
            self._forking.give_up()
            iteration.notes.append(f"Every run is a fresh process, because {obstacle}.")

    def _hash_seed(self) -> int:
        if self._fixed_seed is not None:
            return self._fixed_seed
        return self._chance.randint(1, _LARGEST_SEED)
