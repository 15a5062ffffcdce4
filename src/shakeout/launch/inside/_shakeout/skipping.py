"""Deciding when time may jump.

Time jumps only while every thread is inside a wait that we know (see waits.py), none of those
waits could end by itself, and Shakeout owes the process nothing but replies that it is holding.
A thread anywhere else counts as working, so a doubt costs speed and never correctness.
"""

import _thread
import os
import signal
import threading
from collections.abc import Callable, Sequence
from typing import Any

from . import clock, tripwire
from .channel import Channel
from .hooks import on_event

_FIRST_SLICE = 0.002
_LONGEST_SLICE = 0.02


class Wait:
    """One thread's wait. `attempt(seconds)` really waits that long, and is true once it is over.

    `is_over` tells the same to another thread, and must stay true until this one has woken.
    `ports` are the local ports of connections to Shakeout that it reads from.
    """

    def __init__(
        self,
        timeout: float | None,
        attempt: Callable[[float], object],
        is_over: Callable[[], object],
        ports: Sequence[int] = (),
    ) -> None:
        self.deadline = None if timeout is None else clock.now() + timeout
        self.attempt = attempt
        self.is_over = is_over
        self.ports = ports

    def left(self) -> float:
        return float("inf") if self.deadline is None else self.deadline - clock.now()


class Timekeeper:
    def __init__(self, channel: Channel) -> None:
        self.active = False
        self._channel = channel
        self._waits: dict[int, Wait] = {}
        self._changes = 0
        self._deciding = _thread.allocate_lock()
        self._just_skipped = False
        self.child_seen_at: float | None = None
        self.children_are_stuck: Callable[[], bool] = lambda: False  # by a fault
        on_event("subprocess.Popen os.fork os.forkpty os.posix_spawn", self.saw_child)
        os.register_at_fork(after_in_child=self._retire)

    def saw_child(self, *_: object) -> None:
        """The process started or polled a child, so its next waits may be for that child."""
        self.child_seen_at = clock.real_monotonic()

    def wait(self, wait: Wait) -> Any:
        """What `wait.attempt` last returned: false if the deadline came first."""
        tripwire.trip()
        thread = _thread.get_ident()
        outer = self._waits.get(thread)  # a signal handler may wait inside a wait
        self._waits[thread] = wait
        self._changes += 1
        try:
            # Most replies come at once, and asking about them would only slow them down.
            pause = _FIRST_SLICE if wait.ports and not self._just_skipped else 0.0
            while not (outcome := wait.attempt(max(0.0, min(pause, wait.left())))):
                if wait.left() <= 0:
                    return outcome
                skipped = self._try_to_skip()
                pause = 0.0 if skipped else min(max(2 * pause, _FIRST_SLICE), _LONGEST_SLICE)
            self._just_skipped = False
            return outcome
        finally:
            self._changes += 1
            if outer is None:
                del self._waits[thread]
            else:
                self._waits[thread] = outer

    def _try_to_skip(self) -> bool:
        if not self.active or not self._deciding.acquire(blocking=False):
            return False
        try:
            changes, waits = self._changes, list(self._waits.values())
            if not self._all_idle(waits, changes):
                return False
            ports = [port for wait in waits for port in wait.ports]
            question = {"ports": ports, "child_seen": self._seconds_since_child()}
            answer = self._channel.ask(op="idle", timer=self._next_timer(waits), **question)
            if answer["signal"]:
                self._raise(answer["signal"])
                return False
            quiet = answer["quiet"]
            # Shakeout may have answered a request just before it found itself with nothing to do.
            if not quiet or not self._all_idle(waits, changes):
                return False
            seconds = self._channel.ask(op="skip", timer=self._next_timer(waits))["skipped"]
            clock.skipped += seconds
            alarm, interval = signal.getitimer(signal.ITIMER_REAL)
            if alarm and seconds:
                signal.setitimer(signal.ITIMER_REAL, max(alarm - seconds, 1e-6), interval)
                clock.real_sleep(0.001)  # lets a due alarm ring before anything else is decided
            self._just_skipped = bool(seconds)
            return self._just_skipped
        finally:
            self._deciding.release()

    def _raise(self, number: int) -> None:
        """No other thread may ask Shakeout anything until the main one has run its handler."""
        main = threading.main_thread()
        self._changes += 1
        signal.pthread_kill(main.ident or 0, number)
        if threading.current_thread() is not main:
            clock.real_sleep(2 * _LONGEST_SLICE)

    def _all_idle(self, waits: list[Wait], changes: int) -> bool:
        # Neither count alone is enough: one misses threads that are starting, and the other
        # misses threads made without `threading`.
        known = [t for t in threading.enumerate() if not isinstance(t, threading._DummyThread)]
        threads = max(len(known), _thread._count() + 1)
        if not threading.main_thread().is_alive():
            threads -= 1  # it has finished, and only waits for the others
        return (
            len(waits) >= threads
            and not any(wait.left() <= 0 or wait.is_over() for wait in waits)
            and not _native_thread_is_working(known)
            and changes == self._changes
        )

    def _next_timer(self, waits: list[Wait]) -> float | None:
        timers = [max(wait.left(), 1e-6) for wait in waits if wait.deadline is not None]
        if alarm := signal.getitimer(signal.ITIMER_REAL)[0]:
            timers.append(alarm)
        return min(timers, default=None)

    def _seconds_since_child(self) -> float | None:
        if self.child_seen_at is None or self.children_are_stuck():
            return None
        try:
            if hasattr(os, "waitid"):
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return None
        return clock.real_monotonic() - self.child_seen_at

    def _retire(self) -> None:
        self.active, self._waits, self.child_seen_at = False, {}, None
        self._deciding = _thread.allocate_lock()


def native_threads() -> list[str]:
    """The ids of all this process's threads, where the system lists them."""
    try:
        return os.listdir("/proc/self/task")
    except OSError:
        return []


def _native_thread_is_working(known: list[threading.Thread]) -> bool:
    # After a fork, older Pythons still give the main thread its parent's id.
    ours = {str(os.getpid()), *(str(thread.native_id) for thread in known)}
    for task in set(native_threads()) - ours:
        try:
            with open(f"/proc/self/task/{task}/stat") as stat:
                if stat.read().rpartition(")")[2].split()[0] in "RD":
                    return True
        except (OSError, IndexError):
            return True  # it has just ended, perhaps with a result for someone
    return False
