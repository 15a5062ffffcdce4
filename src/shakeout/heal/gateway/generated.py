"""Middleware whose decisions are made by generated code, in the sandbox."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from shakeout.heal.changes import GENERATED
from shakeout.heal.gates.sandbox import Sandbox, SandboxFailed
from shakeout.heal.gateway.exchange import Exchange, Onward, Reply, refusal

_LONGEST_WAIT = 2.0
_LARGEST_BATCH = 200


class GeneratedLimiter:
    """Fails open: when the sandbox dies or stalls, requests pass.

    One task talks to the sandbox, so a client that hangs up cannot cancel a call half-way.
    """

    def __init__(self, sandbox: Sandbox, on_failure: Callable[[str], None]) -> None:
        self.sandbox, self._on_failure = sandbox, on_failure
        self._asked: list[tuple[float, str, asyncio.Future[bool]]] = []
        self._params: dict[str, Any] | None = None
        self._wake, self._closed = asyncio.Event(), False
        self.task = asyncio.create_task(self._decide())

    async def __call__(self, onward: Onward, exchange: Exchange) -> Reply:
        if not self._closed:
            answer = asyncio.get_running_loop().create_future()
            self._asked.append((time.monotonic(), f"{exchange.arrival.client:x}", answer))
            self._wake.set()
            await asyncio.wait([answer], timeout=_LONGEST_WAIT)
            if answer.done() and not answer.result():
                return refusal(exchange, GENERATED)
        return await onward(exchange)

    def retune(self, params: dict[str, Any]) -> None:
        self._params = params

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    async def _decide(self) -> None:
        try:
            while not self._closed:
                if not self._asked:
                    self._wake.clear()
                    await self._wake.wait()
                    continue
                if params := self._params:
                    self._params = None
                    await self.sandbox.retune(params["capacity"], params["refill"])
                batch = self._asked[:_LARGEST_BATCH]
                verdicts = await self.sandbox.allow([(at, client) for at, client, _ in batch])
                for (*_, answer), verdict in zip(batch, verdicts, strict=True):
                    answer.set_result(verdict)
                del self._asked[: len(batch)]
        except SandboxFailed as failure:
            self._on_failure(f"the sandbox failed: {failure}")
        finally:
            self._closed = True
            for *_, answer in self._asked:
                answer.set_result(True)
            await self.sandbox.close()
