"""Notices when a tool waits for something with no bound of its own.

Only such a tool could go silent. Our patches for waiting call `saw_wait`.
"""

import _thread
import contextvars
import functools
import signal
import socket
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any

from .hooks import after_import, on_event

_current: "contextvars.ContextVar[BlockingWatch | None]" = contextvars.ContextVar(
    "blocking_watch", default=None
)


class BlockingWatch:
    """Watches one call of a tool, for as long as it is entered."""

    def __init__(self) -> None:
        self.can_block = False
        self._thread = _thread.get_ident()
        self._callers_alarm = _has_alarm()
        self._is_async = False
        self._timers: list[Any] = []  # those that it set on an event loop, other than to sleep

    def __enter__(self) -> None:
        self._token = _current.set(self)

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)

    def note_wait(self) -> None:
        # Another thread's wait matters only if the tool waits for that thread, which is seen too.
        if _thread.get_ident() == self._thread and (self._callers_alarm or not _has_alarm()):
            self.can_block = True

    def note_timer(self, timer: Any, *, is_sleep: bool) -> None:
        if not is_sleep:
            self._timers.append(timer)
        elif not self._is_async and not self._has_deadline():
            self.note_wait()  # in a loop that the tool runs itself

    @types.coroutine
    def follow(self, coroutine: Coroutine[Any, Any, object]) -> Generator[Any, Any, object]:
        """Await an async tool, and note each suspension that no timer of its own would end."""
        self._is_async = True
        resume: Callable[[Any], Any] = coroutine.send
        value = None
        while True:
            try:
                awaited = resume(value)
            except StopIteration as end:
                return end.value
            had_deadline, timers = self._has_deadline(), len(self._timers)
            try:
                resume, value = coroutine.send, (yield awaited)
            except BaseException as error:
                resume, value = coroutine.throw, error
            # None only lets other tasks run. Tasks that it awaits set their timers meanwhile.
            if awaited is not None and not had_deadline and len(self._timers) == timers:
                self.note_wait()

    def _has_deadline(self) -> bool:
        # A timeout cancels its timer as its block ends, which may be a while after it rang.
        return not all(each.cancelled() for each in self._timers)


def saw_wait(timeout: float | None = None) -> None:
    if timeout is None and (watch := _current.get()) is not None:
        watch.note_wait()


def install() -> None:
    on_event("socket.connect", _before_connect)
    on_event("os.system", lambda *_: saw_wait())
    after_import("asyncio", _watch_timers)
    after_import("subprocess", _watch_children)
    real_start = threading.Thread.start
    # It waits for the new thread, but only until that is running.
    start = functools.wraps(real_start)(lambda thread: _unwatched(real_start, thread))
    threading.Thread.start = start  # type: ignore[method-assign,assignment]


def _before_connect(connection: socket.socket, _address: object) -> None:
    if connection.type == socket.SOCK_STREAM:
        saw_wait(connection.gettimeout())


def _watch_timers(asyncio: Any) -> None:
    real, wake = asyncio.BaseEventLoop.call_at, asyncio.futures._set_result_unless_cancelled

    @functools.wraps(real)
    def call_at(loop: Any, when: float, callback: Any, *args: Any, **options: Any) -> Any:
        timer = real(loop, when, callback, *args, **options)
        if (watch := _current.get()) is not None:
            watch.note_timer(timer, is_sleep=callback is wake)
        return timer

    asyncio.BaseEventLoop.call_at = call_at


def _watch_children(subprocess: Any) -> None:
    real = subprocess.Popen.wait

    @functools.wraps(real)
    def wait(process: Any, timeout: float | None = None) -> Any:
        if process.returncode is None:
            saw_wait(timeout)
        return _unwatched(real, process, timeout)  # with a timeout, it sleeps between polls

    subprocess.Popen.wait = wait


def _unwatched(function: Callable[..., Any], *args: object) -> Any:
    token = _current.set(None)
    try:
        return function(*args)
    finally:
        _current.reset(token)


def _has_alarm() -> bool:
    return bool(signal.getitimer(signal.ITIMER_REAL)[0])
