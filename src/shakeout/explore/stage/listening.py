"""Noticing that an agent which was given no request is a server, and is waiting for one."""

import asyncio
import time
from contextlib import suppress

from shakeout.explore.log.events import Stop
from shakeout.explore.log.log import Listening
from shakeout.explore.stage.server import HttpRequest
from shakeout.explore.stage.services import ServiceDown, Upstream
from shakeout.explore.stage.trial import Trial

_DOCUMENTS = ("/openapi.json", "/swagger.json", "/api/openapi.json", "/v3/api-docs", "/docs/json")
_LARGEST_DOCUMENT = 8 << 20
_IDLE_SECONDS = 2.0
_IDLE_SHARE = 0.03  # of a core
_SKIPPED_SECONDS = 30.0


class ServerWatch:
    """For the first run. It looks only until the agent has called something."""

    def __init__(self, trial: Trial) -> None:
        self.found: Listening | None = None
        self._trial = trial
        self._stop: Stop | None = None
        trial.clock.on_stop = self._look_before_stopping

    async def watch(self, *, impatient: bool) -> None:
        """An agent may listen and yet start by itself, so only `impatient` ends the run early."""
        clock = self._trial.clock
        quiet_since: tuple[float, float] | None = None  # real and processor time
        while not self._stop:
            await asyncio.sleep(0.25)
            if not impatient or not self._has_done_nothing:
                continue
            ports, busy = self._trial.agent.ports_and_processor_time()
            now = time.monotonic()
            if not ports or not quiet_since or busy - quiet_since[1] > _IDLE_SHARE * _IDLE_SECONDS:
                quiet_since = (now, busy)
            if ports and (now - quiet_since[0] > _IDLE_SECONDS or clock.skipped > _SKIPPED_SECONDS):
                break
        clock.paused = True
        if ports := self._trial.agent.ports_and_processor_time()[0]:
            found = [Listening(port, await _api_document(port)) for port in ports[:3]]
            self.found = max(found, key=lambda each: bool(each.api_document))
        waits = Stop("unknown", "the agent is a server, and waits for a request")
        self._trial.stop(waits if self.found else self._stop or waits)

    @property
    def _has_done_nothing(self) -> bool:
        return not self._trial.recorder.so_far().attempts

    def _look_before_stopping(self, stop: Stop) -> None:
        if self._stop:
            return
        if self._has_done_nothing and self._trial.agent.ports_and_processor_time()[0]:
            self._stop, self._trial.clock.paused = stop, True
        else:
            self._trial.stop(stop)


async def _api_document(port: int) -> str:
    server = Upstream("the agent", f"http://127.0.0.1:{port}", timeout=10)
    try:
        with suppress(ServiceDown):
            for path in _DOCUMENTS:
                reply = await server.answer(HttpRequest("GET", path, {}, 0, b""))
                if reply and reply.status == 200 and b'"paths"' in reply.body:
                    return reply.body[:_LARGEST_DOCUMENT].decode(errors="replace")
    finally:
        await server.end()
    return ""
