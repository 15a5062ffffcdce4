"""Routes the standard library's ways of waiting through the timekeeper.

A wait on anything outside the process other than Shakeout (a pipe, a database) is left alone.
Its thread then counts as working, which stops time from being skipped.
"""

import _thread
import select
import selectors
import socket
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import clock
from .blocking import saw_wait
from .connections import ConnectionGuard
from .hooks import after_import
from .skipping import Timekeeper, Wait

_real_select = select.select


def install(keeper: Timekeeper, guard: ConnectionGuard) -> None:
    _patch_sleep(keeper)
    _patch_threads(keeper)
    _patch_sockets(keeper, guard)
    _patch_select(keeper, guard)
    for name in ("SelectSelector", "PollSelector", "EpollSelector", "KqueueSelector"):
        if hasattr(selectors, name):
            _patch_selector(getattr(selectors, name), keeper, guard)
    # Idle pool threads block in the C queue, where they would look busy for ever.
    after_import("queue", lambda queue: setattr(queue, "SimpleQueue", queue._PySimpleQueue))


def _readable(descriptors: list[int], seconds: float = 0.0) -> bool:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(seconds * 1000))


def _patch_sleep(keeper: Timekeeper) -> None:
    def sleep(seconds: float) -> None:
        if seconds > 0:
            saw_wait()
        if keeper.active and seconds > 0:
            keeper.wait(Wait(float(seconds), clock.real_sleep, lambda: False))
        else:
            clock.real_sleep(seconds)

    clock.replace("sleep", sleep)


def _patch_threads(keeper: Timekeeper) -> None:
    real_wait, real_join = threading.Condition.wait, threading.Thread.join

    # Events, queues, semaphores, timers and futures all come down to this method. Calling the
    # real one in slices could lose a notification that lands between two of them.
    def wait(self: Any, timeout: float | None = None) -> bool:
        saw_wait(timeout)
        if not keeper.active or not self._is_owned() or (timeout is not None and timeout <= 0):
            return real_wait(self, timeout)
        bell = _thread.allocate_lock()
        bell.acquire()
        self._waiters.append(bell)
        held = self._release_save()
        try:
            rung = Wait(timeout, lambda s: bell.acquire(True, s), lambda: bell not in self._waiters)
            return bool(keeper.wait(rung))
        finally:
            self._acquire_restore(held)
            if bell in self._waiters:
                self._waiters.remove(bell)

    def join(self: threading.Thread, timeout: float | None = None) -> None:
        saw_wait(timeout)
        if not keeper.active:
            return real_join(self, timeout)

        def attempt(seconds: float) -> bool:
            real_join(self, seconds)
            return not self.is_alive()

        keeper.wait(Wait(timeout, attempt, lambda: self not in threading.enumerate()))
        return None

    threading.Condition.wait = wait  # type: ignore[method-assign]
    threading.Thread.join = join  # type: ignore[method-assign]


def _patch_sockets(keeper: Timekeeper, guard: ConnectionGuard) -> None:
    def wait_to_read(connection: socket.socket) -> None:
        timeout = connection.gettimeout()
        saw_wait(timeout)
        descriptors, blocks = [connection.fileno()], keeper.active and timeout != 0
        if (
            blocks
            and _wait_to_read(keeper, guard, descriptors, timeout)
            and not _readable(descriptors)
        ):
            raise TimeoutError("timed out")

    def patient(read: Callable[..., Any]) -> Callable[..., Any]:
        def read_when_ready(self: socket.socket, *args: Any, **options: Any) -> Any:
            wait_to_read(self)
            data = read(self, *args, **options)
            guard.after_read(self.fileno())
            return data

        return read_when_ready

    def patch_tls(ssl: Any) -> None:
        real_read = ssl.SSLSocket.read

        def read(self: Any, *args: Any, **options: Any) -> Any:
            saw_wait(self.gettimeout())
            if self.fileno() >= 0 and guard.port_to_shakeout(self.fileno()) and not self.pending():
                wait_to_read(self)
            return real_read(self, *args, **options)

        ssl.SSLSocket.read = read

    def accept(self: socket.socket) -> Any:
        wait_to_read(self)
        connection, address = real_accept(self)
        guard.mark_internal(connection.fileno())  # the caller is Shakeout, driving a server
        return connection, address

    real_accept = socket.socket.accept
    socket.socket.accept = accept  # type: ignore[method-assign]
    for name in ("recv", "recv_into"):
        setattr(socket.socket, name, patient(getattr(socket.socket, name)))
    after_import("ssl", patch_tls)


def _wait_to_read(
    keeper: Timekeeper,
    guard: ConnectionGuard,
    descriptors: list[int],
    timeout: float | None,
    own: int | None = None,
) -> bool:
    """Wait for any of `descriptors`, if all lead to Shakeout or are `own`. Tells if it waited."""
    ports = []
    for descriptor in descriptors:
        if (port := guard.port_to_shakeout(descriptor)) is not None:
            ports.append(port)
        elif descriptor != own and not guard.is_internal(descriptor):
            return False

    def ready(seconds: float = 0.0) -> bool:
        return _readable(descriptors, seconds)

    keeper.wait(Wait(timeout, ready, ready, ports))
    return True


def _patch_select(keeper: Timekeeper, guard: ConnectionGuard) -> None:
    def select_(read: Any, write: Any, errors: Any, timeout: float | None = None) -> Any:
        saw_wait(timeout)
        if keeper.active and not write and (timeout is None or timeout > 0):
            read = list(read)
            descriptors = [each if isinstance(each, int) else each.fileno() for each in read]
            if _wait_to_read(keeper, guard, descriptors, timeout):
                timeout = 0
        return _real_select(read, write, errors, timeout)

    select.select = clock.unbound(select_)


def _patch_selector(kind: Any, keeper: Timekeeper, guard: ConnectionGuard) -> None:
    real = kind.select

    def select_(self: selectors.BaseSelector, timeout: float | None = None) -> Any:
        saw_wait(timeout)
        if keeper.active and (timeout is None or timeout > 0):
            keys = list(self.get_map().values())
            reads = [key.fd for key in keys if key.events == selectors.EVENT_READ]
            if len(reads) == len(keys) and _wait_to_read(
                keeper, guard, reads, timeout, _loop_bell()
            ):
                timeout = 0
        return real(self, timeout)

    kind.select = select_


def _loop_bell() -> int | None:
    """The socket through which other threads wake this thread's event loop."""
    asyncio = sys.modules.get("asyncio")
    bell = getattr(asyncio and asyncio._get_running_loop(), "_ssock", None)
    return None if bell is None else int(bell.fileno())
