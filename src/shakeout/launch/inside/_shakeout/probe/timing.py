"""Does to sleeps, threads and processes what a busy machine might. No sleep is made shorter."""

import _thread
import atexit
import functools
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import Any

import pytest

from .. import clock
from ..hooks import after_import

_STRETCH = 10
_LONGEST_DELAY = 0.3
_DELAY_AT_START = 0.1
# Beyond this, tests with honest timeouts of a second would fail too.
_MOST_DELAY_IN_A_TEST = 0.6


class Timing:
    def __init__(self, mode: str, waiting: list[str]) -> None:
        self._waiting = waiting  # takes the tests that slept, or started a thread or process
        self._test: str | None = None
        self._mode = mode
        self._delay_left = 0.0
        self._first_worker: object = None
        self._latest_fork: object = None  # stands for that child as a worker
        self._delay_of_fork = 0.0
        self._this_process: object = None  # likewise, in a child
        if mode == "busy-switching":
            sys.setswitchinterval(1e-6)
            return
        clock.replace("sleep", lambda seconds: self._sleep(seconds))
        self._delay_new_threads()
        after_import("asyncio", self._stretch_asyncio)
        os.register_at_fork(
            before=self._before_fork,
            after_in_child=self._begin_fork,
            after_in_parent=self._let_worker_get_ahead,
        )
        after_import("subprocess", lambda module: self._hold_up(module.Popen, "__init__"))
        after_import(
            "multiprocessing.process", lambda module: self._hold_up(module.BaseProcess, "start")
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._test = item.nodeid
        self._delay_left, self._first_worker = _MOST_DELAY_IN_A_TEST, None

    def _delay(self, seconds: float, worker: object, most: float = _LONGEST_DELAY) -> float:
        """The extra time for a thread, a task or a process. `worker` is None for the test's own."""
        if self._test is not None:
            self._waiting.append(self._test)
            self._test = None
        self._first_worker = self._first_worker or worker
        is_slowed = {
            "slow-main": worker is None,
            "slow-workers": worker is not None,
            "slow-first-worker": worker is not None and worker is self._first_worker,
        }[self._mode]
        delay = max(0.0, min(seconds, most, self._delay_left)) if is_slowed else 0.0
        self._delay_left -= delay
        return delay

    def _sleep(self, seconds: float) -> None:
        clock.real_sleep(seconds)
        clock.real_sleep(self._delay(seconds * _STRETCH, self._worker()))

    def _delay_new_threads(self) -> None:
        real_start = threading.Thread.start

        @functools.wraps(real_start)
        def start(thread: Any) -> None:
            if delay := self._delay(_DELAY_AT_START, thread):
                run = thread.run

                def run_late() -> None:
                    del thread.run
                    clock.real_sleep(delay)
                    run()

                thread.run = run_late
            real_start(thread)
            self._let_worker_get_ahead()

        threading.Thread.start = start  # type: ignore[method-assign, assignment]

    def _let_worker_get_ahead(self, seconds: float = _DELAY_AT_START) -> None:
        if self._worker() is None:
            clock.real_sleep(self._delay(seconds, None))

    def _before_fork(self) -> None:
        self._latest_fork = object()
        self._delay_of_fork = self._delay(_LONGEST_DELAY, self._latest_fork)

    def _begin_fork(self) -> None:
        self._this_process = self._latest_fork
        clock.real_sleep(self._delay_of_fork)

    def _hold_up(self, kind: type, method: str) -> None:
        """A new program's sleeps are out of our reach, so it is stopped for a while instead."""
        real_start = getattr(kind, method)
        # Shared among the children, or all for the one that is to be slower than the rest.
        most = _MOST_DELAY_IN_A_TEST if self._mode == "slow-first-worker" else _LONGEST_DELAY

        @functools.wraps(real_start)
        def start(child: Any, *args: Any, **options: Any) -> None:
            earlier_fork = self._latest_fork
            real_start(child, *args, **options)
            if self._latest_fork is earlier_fork:  # a fork has had its delay
                if delay := self._delay(most, object(), most):
                    _pause(child.pid, delay)
                self._let_worker_get_ahead(_LONGEST_DELAY)

        setattr(kind, method, start)

    def _worker(self) -> object:
        thread = threading.current_thread()
        return self._this_process or (None if thread is threading.main_thread() else thread)

    def _stretch_asyncio(self, asyncio: Any) -> None:
        real_sleep = asyncio.sleep

        @functools.wraps(real_sleep)
        async def sleep(delay: float, result: object = None) -> object:
            task = asyncio.current_task()
            # The task that the loop was started for stops it when it is done.
            is_main = "_run_until_complete_cb" in repr(getattr(task, "_callbacks", ""))
            extra = self._delay(delay * _STRETCH, self._worker() if is_main else task)
            return await real_sleep(delay + extra, result)

        asyncio.sleep = sleep


def _pause(pid: int, seconds: float) -> None:
    def resume() -> None:
        clock.real_sleep(seconds)
        with suppress(OSError):
            os.kill(pid, signal.SIGCONT)
        resumed.release()

    # Not one of `threading`, which a test that counts its threads would see.
    resumed = _thread.allocate_lock()
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        resumed.acquire()
        _thread.start_new_thread(resume, ())
        atexit.register(resumed.acquire, timeout=seconds * 2)  # or it could stay stopped for ever
