"""Actions that never cross a socket of Shakeout's: tool calls, commits and MCP over pipes.

Each is announced before it happens, and Shakeout answers with an order: whether it is carried out
(`acts`), and what its caller then gets (`then`: return, replace, raise, wait or die).
"""

import sys
from typing import NoReturn

from . import clock
from .channel import Channel, Message
from .frames import Frames, Stack
from .skipping import Timekeeper, Wait

COROUTINE = 0x80  # the code flag of an `async def`


class Actions:
    def __init__(self, channel: Channel, keeper: Timekeeper, frames: Frames) -> None:
        self.frames = frames
        self.keeper = keeper
        self._channel = channel

    def ask(self, about: str, **details: object) -> Message:
        return self._channel.ask(op="action", about=about, **details)

    def begin(
        self, layer: str, name: str, arguments: object, frames: Stack, **details: object
    ) -> Message:
        details |= {"arguments": arguments or {}, "frames": frames}
        return self.ask("begin", layer=layer, name=name, **details)

    def end(self, order: Message, *, ok: bool, **details: object) -> None:
        if order["id"] is not None:
            usual = {"gave_text": False, "can_block": True}
            self.ask("end", id=order["id"], ok=ok, **usual | details)

    def wait_for_ever(self, order: Message) -> NoReturn:
        try:
            while True:
                self.keeper.wait(Wait(None, clock.real_sleep, lambda: False))
        finally:
            self.ask("gave-up", id=order["id"])

    async def await_for_ever(self, order: Message) -> None:
        try:
            await sys.modules["asyncio"].get_running_loop().create_future()
        finally:
            self.ask("gave-up", id=order["id"])
