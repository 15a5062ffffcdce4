"""What runs inside a Dask worker: one host process for each client's session."""

import asyncio
import itertools
import pickle
import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from shakeout.launch.cluster.host import HEADER, Failure

_SECONDS_BETWEEN_CHECKS = 1
_SECONDS_TO_CLOSE = 20
_START_HOST = "from shakeout.launch.cluster.host import main; main()"
_ENDED = pickle.dumps(Failure("Shakeout's process there has ended"))

_lock = threading.Lock()
_hosts: dict[str, "_Host"] = {}
_over: set[str] = set()  # the order to close skips Dask's queue, so it may overtake the opening


class _Host:
    def __init__(self, threads: int) -> None:
        self._line, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START_HOST, str(theirs.fileno()), str(threads)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # a signal to the worker's group must not stop the clean-up
            )
        self._numbers = itertools.count()
        self._sending = threading.Lock()
        self._awaited: dict[int, Future[bytes]] = {}
        self._ended = False
        threading.Thread(target=self._read_answers, daemon=True).start()

    def ask(self, message: bytes) -> bytes:
        answer: Future[bytes] = Future()
        with self._sending, suppress(OSError):  # the reader learns of a closed line too
            if self._ended:
                return _ENDED
            number = next(self._numbers)
            self._awaited[number] = answer
            self._line.sendall(HEADER.pack(number, len(message)) + message)
        return answer.result()

    def close(self) -> None:
        with suppress(OSError):
            self._line.shutdown(socket.SHUT_RDWR)
        try:
            self._process.wait(_SECONDS_TO_CLOSE)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _read_answers(self) -> None:
        with suppress(OSError), self._line.makefile("rb") as stream:
            while len(header := stream.read(HEADER.size)) == HEADER.size:
                number, length = HEADER.unpack(header)
                answer = stream.read(length)
                self._awaited.pop(number).set_result(answer if len(answer) == length else _ENDED)
        with self._sending:
            self._ended = True
            self._line.close()
        for each in self._awaited.values():
            each.set_result(_ENDED)


def open_session(worker: Any, session: str, job: bytes) -> bytes:
    with _lock:
        if session in _over or session in _hosts:
            return _ENDED
        try:
            host = _hosts[session] = _Host(worker.state.nthreads)
        except OSError as error:
            return pickle.dumps(Failure(f"cannot start a process: {error.strerror}"))
    worker.loop.add_callback(_close_with_client, worker, session)
    return host.ask(job)


def serve(_worker: Any, session: str, batch: bytes) -> bytes:
    host = _hosts.get(session)
    return host.ask(batch) if host else _ENDED


async def close_session(session: str) -> None:
    with _lock:
        _over.add(session)
        host = _hosts.get(session)
    if host is not None:
        await asyncio.to_thread(host.close)
        _hosts.pop(session, None)


async def _close_with_client(worker: Any, session: str) -> None:
    """A session is named after a task, which the scheduler forgets when its client has gone."""
    try:
        with suppress(OSError, RuntimeError):  # the scheduler has gone, or the worker is closing
            while (
                session in _hosts
                and (await worker.scheduler.get_task_status(keys=[session]))[session]
            ):
                await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
    finally:
        await close_session(session)
