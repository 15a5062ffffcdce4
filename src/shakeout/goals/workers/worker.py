"""The worker: it sweeps for goals that are due, runs their jobs, and keeps its leases alive."""

import math
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from shakeout.base.errors import InputError
from shakeout.base.secrets import Redactor
from shakeout.goals.errors import StoreError
from shakeout.goals.jobs import Job
from shakeout.goals.records import Completion
from shakeout.goals.service import Service
from shakeout.goals.workers.functions import Function
from shakeout.goals.workers.performing import perform
from shakeout.goals.workers.presence import Presence
from shakeout.goals.workers.session import Halt, Hooks, Session, Surroundings
from shakeout.goals.workers.telling import send_notices
from shakeout.goals.workers.threads import Threads

POLL_SECONDS = 0.2
GRACE_SECONDS = 3.0  # for a job to end by itself once it is told to
RENEWALS_PER_LEASE = 4

# Renewing is also how a job learns of a cancellation, so even a long lease is renewed often.
_LONGEST_SILENCE = 5
_SECONDS_BETWEEN_WARNINGS = 30
_SECONDS_BETWEEN_ROLL_CALLS = 0.5
# For which a completion waits for those of other jobs, so that they share a transaction.
_LINGER_SECONDS = 0.002


class Worker:
    def __init__(
        self,
        service: Service,
        *,
        functions: Mapping[str, Function] | None = None,
        queue: str = "default",
        goal: str | None = None,
        slots: int = 4,
        hooks: Hooks | None = None,
        warn: Callable[[str], object] = lambda _: None,
        name: str | None = None,
    ) -> None:
        self._mark = secrets.token_hex(4)  # process ids are used again
        self.name = name or f"{socket.gethostname()}:{os.getpid()}:{self._mark}"
        self._presence = Presence(service.store.database)
        self._roll_called_at = -math.inf
        self._telling: set[str] = set()  # goals whose notices are on their way
        self._service, self._queue, self._goal, self._slots = service, queue, goal, slots
        redact = Redactor.of_environment(os.environ)
        self.around = Surroundings(service, functions or {}, hooks or Hooks(), redact, self._warn)
        self._hooked = hooks is not None
        self._show_warning = warn
        self._warned: dict[str, float] = {}
        self._sessions: set[Session] = set()
        # Finished jobs, whose leases are kept until their completions are stored.
        self._outbox: dict[Session, Completion] = {}
        self._threads = Threads()
        self._slot_freed = threading.Event()
        self._all_finished = threading.Event()
        self._lease_taken = threading.Event()

    def run(self, enough: Callable[[], bool], *, patience: float | None = None) -> None:
        """Works until `enough()`, which is asked whenever nothing is due and no job is running.

        With `patience`, a database that is away for that many seconds is an error. However this
        ends, running jobs are stopped and handed back, so that they need not wait out their leases.
        """
        over = threading.Event()
        keeper = threading.Thread(target=self._keep, args=[over], name="leases", daemon=True)
        keeper.start()
        with self._presence.of(self._mark):
            try:
                self._sweep_until(enough, patience)
            finally:
                try:
                    self._hand_back()
                finally:
                    over.set()
                    self._lease_taken.set()
                    self._threads.close()

    def _sweep_until(self, enough: Callable[[], bool], patience: float | None) -> None:
        reached_at = time.monotonic()
        while True:
            self._slot_freed.clear()
            try:
                idle = not self._sessions
                if self._outbox or len(self._sessions) < self._slots:
                    self._take_over_from_the_dead()
                    moved = self._exchange()
                    reached_at = time.monotonic()
                    if moved and len(self._sessions) < self._slots:
                        continue
                    idle = idle and not moved
                if idle and not self._telling and enough():
                    return
            except StoreError as error:
                if patience is not None and time.monotonic() >= reached_at + patience:
                    raise
                self._warn(str(error))
            except InputError as error:  # a damaged goal
                if self._goal is not None:
                    raise
                self._warn(str(error))
            self._slot_freed.wait(POLL_SECONDS)
            if 0 < len(self._outbox) < len(self._sessions):
                self._all_finished.wait(_LINGER_SECONDS)

    def _take_over_from_the_dead(self) -> None:
        if time.monotonic() < self._roll_called_at + _SECONDS_BETWEEN_ROLL_CALLS:
            return
        self._roll_called_at = time.monotonic()
        for mark in self._presence.dead():
            try:
                self._service.take_over(mark)
            except StoreError:
                return  # the exchange that follows will tell of it
            except InputError as error:  # a damaged goal; the rest wait out their leases
                self._warn(str(error))

    def _tell(self, goal_id: str) -> None:
        def send() -> None:
            try:
                send_notices(self._service, goal_id, self.name, self._warn)
            except InputError as error:
                self._warn(str(error))
            finally:
                self._telling.discard(goal_id)

        if goal_id not in self._telling:
            self._telling.add(goal_id)
            self._threads.run(f"{goal_id}/notices", send)

    def _exchange(self) -> bool:
        finished = self._outbox.copy()
        try:
            exchange = self._service.exchange(
                self.name,
                self._queue,
                self._goal,
                free_slots=self._slots - len(self._sessions.union(finished)),
                completions=list(finished.values()),
            )
            for session in finished:
                if session.job.lease.goal in exchange.settled:
                    del self._outbox[session]
                    self._sessions.discard(session)
        finally:
            self._deliver_singly(finished)
        self._start(exchange.jobs)
        for goal_id in exchange.with_news:
            self._tell(goal_id)
        for error in exchange.damaged:
            if self._goal is not None:
                raise error
            self._warn(str(error))
        return exchange.moved

    def _start(self, jobs: list[Job]) -> None:
        sessions = [Session(job, self.around) for job in jobs]
        self._sessions.update(sessions)
        self._all_finished.clear()
        for session in sessions:
            if session.job.lease_seconds < _LONGEST_SILENCE:
                self._lease_taken.set()  # its first renewal may be due before the keeper next looks
            self._in_a_thread(self._perform, session)

    def _in_a_thread(self, work: Callable[[Session], None], session: Session) -> None:
        self._threads.run(f"{session.job.lease.goal}/{session.job.work}", partial(work, session))

    def carry_out(self, session: Session) -> None:
        """Does the job and delivers its completion, in this thread."""
        self._finish(session, perform(session))

    def _perform(self, session: Session) -> None:
        try:
            completion = perform(session)
        except BaseException:
            self._free(session)
            raise
        session.performed = True
        if session.released and session.job.spec.notify:
            self._tell(session.job.lease.goal)  # of its question, even if every slot fills again
        # A campaign's hook stands before each single delivery.
        if session.released or self._hooked:
            self._finish(session, completion)
            return
        self._outbox[session] = completion
        if len(self._outbox) >= len(self._sessions):
            self._all_finished.set()
        self._slot_freed.set()

    def _deliver_singly(self, sessions: Iterable[Session]) -> None:
        """Each in its own thread, so that a goal that is locked holds up no other."""
        for session in sessions:
            if completion := self._outbox.pop(session, None):
                self._in_a_thread(partial(self._finish, completion=completion), session)

    def _finish(self, session: Session, completion: Completion) -> None:
        try:
            self._deliver(session, completion)
        finally:
            self._free(session)

    def _free(self, session: Session) -> None:
        self._sessions.discard(session)
        self._slot_freed.set()

    def _deliver(self, session: Session, completion: Completion) -> None:
        def send(message: Completion) -> None:
            session.patiently(lambda: self._service.complete(message))

        # One that cannot be delivered is made up for when its lease expires.
        try:
            if not session.released:
                self.around.hooks.deliver(completion, send)
        except Halt:
            pass
        except InputError as error:
            self._warn(str(error))

    def _hand_back(self) -> None:
        for session in list(self._sessions):
            session.stop("interrupted", "its worker was stopped")
        deadline = time.monotonic() + 2 * GRACE_SECONDS
        while self._sessions and time.monotonic() < deadline:
            self._deliver_singly(self._outbox.copy())
            self._slot_freed.wait(0.02)
            self._slot_freed.clear()

    def _keep(self, over: threading.Event) -> None:
        while not over.is_set():
            self._lease_taken.clear()
            sessions = list(self._sessions)
            for session in sessions:
                self._look_after(session)
            looks = (each.job.lease_seconds / RENEWALS_PER_LEASE / 4 for each in sessions)
            self._lease_taken.wait(min([POLL_SECONDS, *looks]))

    def _look_after(self, session: Session) -> None:
        """The database is left to other threads, so that a locked goal costs no other its lease."""
        job, now = session.job, time.monotonic()
        limit = job.doer and job.doer.timeout_ms
        if limit and not session.performed and now > session.started_at + limit / 1000:
            session.stop("failed", f"it took more than its timeoutMs of {limit:g}")
        if session.attended:
            return
        interval = min(job.lease_seconds / RENEWALS_PER_LEASE, _LONGEST_SILENCE)
        if not session.performed and now > session.stopped_at + GRACE_SECONDS:
            session.attended = True
            self._in_a_thread(self._leave_behind, session)
        elif not session.released and now >= session.renewed_at + interval:
            session.attended = True
            self._in_a_thread(self._renew, session)

    def _leave_behind(self, session: Session) -> None:
        """A thread cannot be killed. With no lease, it can call no tool."""
        try:
            self._deliver(session, session.stopped_completion())
        finally:
            session.released = True
            self._free(session)

    def _renew(self, session: Session) -> None:
        try:
            session.renew()
        except InputError as error:
            self._warn(str(error))
            if time.monotonic() > session.renewed_at + session.job.lease_seconds:
                # Another worker may have the job by now, and two must not work side by side.
                session.stop("interrupted", "its lease could not be renewed")
        finally:
            session.attended = False

    def _warn(self, text: str) -> None:
        now = time.monotonic()
        if text not in self._warned or now > self._warned[text] + _SECONDS_BETWEEN_WARNINGS:
            self._warned[text] = now
            self._show_warning(text)
