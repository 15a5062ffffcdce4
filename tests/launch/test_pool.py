"""The pool of Dask workers, where a real cluster cannot be made to misbehave on cue."""

import asyncio
from contextlib import suppress

from shakeout.launch.cluster.pool import Pool


def test_it_closes_though_a_roll_call_swallows_its_cancellation():
    async def closes():
        pool, asked = Pool("127.0.0.1:1", print, 1), asyncio.Event()

        async def workers():
            # As `asyncio.wait_for` does on Python 3.11, if the answer comes at the same moment.
            if not asked.is_set():
                asked.set()
                with suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()
            await asyncio.Event().wait()

        pool._link.workers = workers
        pool._roll_calls = asyncio.create_task(pool._keep_calling_the_roll())
        await asked.wait()
        closed, _ = await asyncio.wait([asyncio.create_task(pool.close())], timeout=20)
        return bool(closed)

    assert asyncio.run(closes())
