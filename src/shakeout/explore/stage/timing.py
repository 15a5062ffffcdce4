"""A trial's clock: when it may jump, and when the trial has waited long enough."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from shakeout.explore.log.events import Stop
from shakeout.explore.scenario.settings import Limits
from shakeout.explore.stage.server import Line, Server

REAL_WAIT_SECONDS = 10.0
_LINGER_SECONDS = 30.0
DELAY_SECONDS = 1.0  # by which a slow call is late, at most
_REAL_QUIET_SECONDS = 0.3


@dataclass(frozen=True)
class _Hold:
    what: str
    advertised_timeout: float | None


class TrialClock:
    """The launcher's timekeeper for one trial."""

    def __init__(
        self,
        server: Server,
        limits: Limits,
        *,
        real_time: bool,
        usual_silence: float,
    ) -> None:
        self.skipped = 0.0
        self.longest_silence = 0.0
        self.waited_for_real = False
        self.in_outage = False
        self.overran: Stop | None = None
        self.paused = False  # until the agent's next request
        self.is_dying = False  # a kill is on its way, so a wait that the agent reports is no hang
        self._server = server
        self._limits = limits
        self.on_stop: Callable[[Stop], None] = lambda _: None
        self._real_time = real_time
        self._patience = max(REAL_WAIT_SECONDS, 2 * usual_silence)
        self._began = time.monotonic()
        self._last_activity: float | None = None
        self._last_fault: float | None = None
        self._last_idle: tuple[float, float | None] | None = None  # when, and the next timer
        self._holds: dict[Line | int, _Hold] = {}
        self._sending: set[object] = set()
        self._delayed: list[tuple[float, asyncio.Event]] = []  # until when, oldest first
        self._catching_up: list[asyncio.Event] = []
        self._active_at = 0.0  # on the agent's clock
        self._lingering = self._has_settled = False

    def now(self) -> float:
        return time.monotonic() - self._began + self.skipped

    def note_activity(self, *, fault: bool = False) -> None:
        now = time.monotonic()
        if self._last_activity is not None:
            self.longest_silence = max(self.longest_silence, now - self._last_activity)
        self._last_activity, self.paused = now, False
        self._active_at, self._has_settled = self.now(), False
        if fault:
            self._last_fault = now

    async def hold(self, connection: Line, what: str, advertised: float | None) -> None:
        self._holds[connection] = _Hold(what, advertised)
        try:
            await connection.hold()
        finally:
            self._holds.pop(connection, None)
            self.note_activity()

    async def let_others_pass(self, connection: Line, *, hooked: bool) -> None:
        """Keep a call waiting until the agent has done all that it can do without the answer."""
        entry = (self.now() + DELAY_SECONDS, asyncio.Event())
        self._delayed.append(entry)
        connection.is_held = True
        try:
            while not entry[1].is_set() and not connection.is_gone:
                with suppress(TimeoutError):
                    async with asyncio.timeout(0.02):
                        await entry[1].wait()
                # An agent that cannot tell us that it is idle is taken to be so after a silence.
                patience = self._patience / 2 if hooked else _REAL_QUIET_SECONDS
                if (
                    self._delayed[0] is entry
                    and time.monotonic() - (self._last_activity or 0.0) > patience
                ):
                    break
        finally:
            self._delayed.remove(entry)
            connection.is_held = False
            self.note_activity()

    @contextmanager
    def while_sending(self) -> Iterator[Callable[[], None]]:
        """Time stands still until the callback says that a request of ours is with the agent."""
        token = object()
        self._sending.add(token)

        def on_sent() -> None:  # the body follows the headers within a moment
            asyncio.get_running_loop().call_later(0.005, self._sending.discard, token)

        try:
            yield on_sent
        finally:
            self._sending.discard(token)

    def hold_inside(self, action: int, what: str) -> None:
        """An action within the agent's process is being kept from its answer."""
        self._holds[action] = _Hold(what, None)

    def release(self, action: int) -> None:
        self._holds.pop(action, None)

    async def until_idle(self, *, hooked: bool) -> None:
        """Let the agent take in what it was sent, with time standing still. Others get a moment."""
        caught_up = asyncio.Event()
        self._catching_up.append(caught_up)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(1.0 if hooked else 0.1):
                    await caught_up.wait()
        finally:
            self._catching_up.remove(caught_up)

    async def linger(self, is_worth_it: Callable[[], bool], *, real_seconds: float) -> None:
        """Let time pass for a server that has answered, until it has long done nothing."""
        self.note_activity()
        self._lingering = True
        try:
            while is_worth_it() and not self._has_settled:
                silence = time.monotonic() - (self._last_activity or 0.0)
                if not self._holds and (silence > real_seconds or self._is_past_lingering(0.0)):
                    return
                await asyncio.sleep(0.01)
        finally:
            self._lingering, self.paused = False, True

    def _is_past_lingering(self, timer: float | None) -> bool:
        end = min(self._active_at + _LINGER_SECONDS, self._limits.deadline_seconds - 1)
        return timer is None or self.now() + timer > end

    def spawn(self, work: Awaitable[None]) -> None:
        self._server.spawn(work)

    async def restart(self, seconds: float) -> None:
        """Forget a process that was killed, and let `seconds` pass before the next."""
        await self._server.drain()
        self._holds.clear()
        self.is_dying = False
        self.skipped += 0 if self._real_time else seconds
        self._last_activity = self._last_idle = None

    def is_quiet(self, ports: Sequence[int], timer: float | None, child_seen: float | None) -> bool:
        for waiter in self._catching_up:
            waiter.set()
        if (
            self._sending
            or self._catching_up
            or self.paused
            or self.is_dying
            or not self._server.is_quiet(ports)
        ):
            return False
        if self._may_wait_for_child(ports, child_seen):
            return False
        if self._delayed:
            until, release = self._delayed[0]
            # Short pauses of the other calls pass first, but no timeout of this one's may.
            if release.is_set() or self._real_time or timer is None or self.now() + timer > until:
                release.set()
                return False
        self._last_idle = (time.monotonic(), timer)
        return not self._real_time

    def skip(self, timer: float | None) -> float:
        if self._lingering and not self._holds and self._is_past_lingering(timer):
            self._has_settled = True
            return 0.0
        # With no timer and nothing held, something that we cannot see may yet wake it.
        verdict = self._judge_wait(timer) if timer is not None or self._holds else None
        if verdict and self.in_outage and not self._holds and self._is_within_overtime(timer):
            # It goes on, so that random backoffs do not decide how many retries we see.
            self.overran, verdict = self.overran or verdict, None
        if verdict:
            self.on_stop(verdict)
        elif timer is not None:
            self.skipped += timer
            self._last_activity = self._last_activity and time.monotonic()
            return timer
        return 0.0

    async def watch(self) -> None:
        """Ends the trial when it has waited for real long enough."""
        while True:
            await asyncio.sleep(0.1)
            now = time.monotonic()
            if self._last_fault and now - (self._last_activity or now) > self._patience:
                self.waited_for_real = True
                return self.on_stop(self._judge_real_wait())
            if self.now() > self._limits.deadline_seconds and not self.overran:
                return self.on_stop(Stop("deadline", f"the run went on past {self._deadline}"))
            if now - self._began > self._limits.real_seconds:
                limit = f"{self._limits.real_seconds:g} s of real time (`limits.trialSeconds`)"
                return self.on_stop(Stop("unknown", f"the agent was still running after {limit}"))

    def _is_within_overtime(self, timer: float | None) -> bool:
        return timer is not None and self.now() + timer < 10 * self._limits.deadline_seconds

    def _may_wait_for_child(self, ports: Sequence[int], child_seen: float | None) -> bool:
        """A child runs on real time. Only a wait that began with a fault is surely not for it."""
        if child_seen is None:
            return False
        seen_since_fault = not self._last_fault or time.monotonic() - child_seen > self._last_fault
        held = (each.client_port for each in self._holds if isinstance(each, Line))
        return seen_since_fault or any(port not in ports for port in held)

    def _judge_wait(self, timer: float | None) -> Stop | None:
        held = next(iter(self._holds.values()), None)
        doing = f"waits for {held.what}" if held else "waits" if timer is None else "sleeps"
        if timer is None:
            return Stop("no-timeout", f"the agent {doing} with no timeout", bool(held))
        if self.now() + timer > self._limits.deadline_seconds:
            return Stop("deadline", f"the agent {doing} past {self._deadline}", bool(held))
        return None

    def _judge_real_wait(self) -> Stop:
        held = next(iter(self._holds.values()), None)
        timer = held.advertised_timeout if held else None
        if timer is None and self._last_idle and time.monotonic() - self._last_idle[0] < 1:
            timer = self._last_idle[1]
            if verdict := self._judge_wait(timer):
                return verdict
        if held and timer is not None and timer >= 1:  # a shorter one is just something ticking
            bounded = Stop("bounded-wait", f"the agent would have given up on {held.what} in time")
            return self._judge_wait(timer) or bounded
        waiting = f" for {held.what}" if held else ""
        return Stop("unknown", f"the agent was still waiting{waiting} when the real wait ran out")

    @property
    def _deadline(self) -> str:
        seconds = self._limits.deadline_seconds
        length = f"{seconds / 60:g} minutes" if seconds >= 120 else f"{seconds:g} s"
        return f"the deadline of {length}"
