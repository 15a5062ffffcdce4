"""Finds a polluter that shuffling misses, because most other tests clean up after it."""

from collections.abc import Sequence

from shakeout.flaky.investigate.patches.patch import Patch
from shakeout.flaky.investigate.runs import Run, Runner
from shakeout.flaky.report import Conditions


async def after_each_test(runner: Runner, suite: Run, patch: Patch | None = None) -> Run | None:
    """Runs the test right after each of the others. Returns the experiments on one that harms it.

    `suite` is a run of plain `pytest`, to which two node ids can be given.
    """
    ours = [each.name for each in suite.entries]
    others = [it.name for it in suite.report.tests if it.test and not suite.concerns(it)]

    async def harm(tests: Sequence[str]) -> bool:
        order = tuple(name for test in tests for name in (test, ours[0]))
        report = await runner.try_once(suite.command, patch, Conditions(order=order), {})
        return any(each.fails for each in report.tests if each.name == ours[0])

    if not (ours and others and await harm(others)):
        return None
    while others[1:]:
        first, second = others[: len(others) // 2], others[len(others) // 2 :]
        others = first if await harm(first) else second
    pair = map(suite.report.origin.argument_for, (others[0], ours[0]))
    return await runner.explain("trying a neighbour", (*suite.command, *pair), patch=patch)
