"""The conditions under which the whole suite is run, to see which tests can be moved at all.

One run may vary several things. Which of them mattered is found afterwards, a test at a time.
"""

import calendar
import random
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import count, zip_longest
from typing import Any

from shakeout.flaky.report import Conditions, Timing

TIMINGS: dict[Timing, str] = {
    "slow-workers": "threads and child processes start late and background sleeps last longer",
    "slow-first-worker": "the first thread, task or child process is slower than the others",
    "slow-main": "the test's own sleeps last longer and other threads or processes get ahead of it",
    "busy-switching": "threads are switched as often as possible",
}

_HASH_SEEDS = 6
_MORE_HASH_SEEDS = 12
_TESTS_IN_ALL_SHUFFLES = 2000
_FEWEST_SHUFFLES, _MOST_SHUFFLES = 2, 8
# Far east and far west, so that one of them is on another date than UTC at any hour.
_ZONES = ("Pacific/Kiritimati", "Pacific/Pago_Pago", "Asia/Kolkata", "UTC")


def varied(conditions: Conditions, **changes: Any) -> Conditions:
    return conditions.model_copy(update=changes)


def other_orders(control: Conditions, chance: random.Random) -> list[Conditions]:
    """With the usual order, the reverse one puts every test before every other at some time."""
    tests = control.order
    shuffles = min(max(_TESTS_IN_ALL_SHUFFLES // len(tests), _FEWEST_SHUFFLES), _MOST_SHUFFLES)
    orders = [tests[::-1], *(_shuffled(tests, chance, n % 2 == 0) for n in range(shuffles))]
    return [varied(control, order=order) for order in dict.fromkeys(orders) if order != tests]


def other_surroundings(
    control: Conditions, chance: random.Random, now: datetime, *, may_vary_hash: bool
) -> list[Conditions]:
    clocks = [{"timezone": zone} for zone in _ZONES] + [{"moment": each} for each in moments(now)]
    hashes = range(1, _HASH_SEEDS + 1) if may_vary_hash else ()
    return [
        varied(
            control,
            order=_shuffled(control.order, chance, seed % 2 == 0),
            random_seed=seed,
            hash_seed=hash_seed or control.hash_seed,
            **clock,
        )
        for seed, (clock, hash_seed) in enumerate(zip_longest(clocks, hashes), start=1)
    ]


def more_hash_seeds(control: Conditions, tests: Sequence[str]) -> list[Conditions]:
    seeds = range(100, 100 + _MORE_HASH_SEEDS) if tests else ()
    return [varied(control, order=tuple(tests), hash_seed=seed) for seed in seeds]


def moments(now: datetime) -> dict[str, str]:
    """Awkward local times to come, and what is awkward about each."""
    today = now.replace(hour=0, minute=0, second=0, microsecond=0, tzinfo=None)
    leap_year = next(year for year in count(now.year + 1) if calendar.isleap(year))
    saturday = today + timedelta(days=(4 - today.weekday()) % 7 + 1)
    found = {
        today + timedelta(days=1, milliseconds=-50): "a moment before midnight",
        today + timedelta(days=1, seconds=1): "just after midnight",
        saturday + timedelta(hours=12): "a Saturday",
        saturday + timedelta(days=1, hours=18): "a Sunday evening",
        datetime(now.year + 1, 1, 31, 12): "the end of a month that a shorter one follows",
        datetime(now.year, 12, 31, 23, 59, 30): "the end of the year",
        datetime(now.year + 1, 1, 1, 6): "the first day of the year",
        datetime(leap_year, 2, 29, 12): "a leap day",
    }
    return {moment.isoformat(): what for moment, what in found.items()}


def plain_moments(now: datetime) -> list[str]:
    """This time of this weekday, in two other weeks. They cannot both be at a month's end."""
    return [(now.replace(tzinfo=None) + timedelta(weeks=n)).isoformat() for n in (1, 3)]


def _shuffled(tests: Sequence[str], chance: random.Random, by_file: bool) -> tuple[str, ...]:
    order = chance.sample(tests, len(tests))
    places: dict[str, int] = {}
    if by_file:
        order.sort(key=lambda test: places.setdefault(test.partition("::")[0], len(places)))
    return tuple(order)
