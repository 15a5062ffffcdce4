import asyncio
import random

from hypothesis import given
from hypothesis import strategies as st

from shakeout.base.shrink import shrink


def shrunk(items, fails):
    asked = []

    async def still_fails(candidate):
        asked.append(candidate)
        return fails(candidate)

    return asyncio.run(shrink(items, still_fails)), asked


@given(st.integers(1, 60), st.data())
def test_it_finds_exactly_the_culprits_in_their_order(size, data):
    culprits = data.draw(st.sets(st.integers(0, size - 1), max_size=5))
    assert shrunk(range(size), culprits.issubset)[0] == tuple(sorted(culprits))


@given(st.integers(0, 10), st.integers())
def test_under_any_predicate_no_single_item_can_be_removed(size, seed):
    def fails(candidate):
        return len(candidate) == size or random.Random(f"{seed}{candidate}").random() < 0.4

    result, asked = shrunk(range(size), fails)
    assert fails(result)
    assert not any(fails(result[:i] + result[i + 1 :]) for i in range(len(result)))
    assert len(asked) == len(set(asked))


def test_one_culprit_among_many_takes_few_questions():
    assert len(shrunk(range(1024), {700}.issubset)[1]) <= 25
