"""Finds the user's lines behind an MCP request.

The SDK posts each message to a task of its transport, which was started long before.
"""

import functools
from typing import Any

from .frames import Frames, Stack
from .hooks import after_import


class McpCallers:
    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        self._posted: dict[int, Stack] = {}  # by the address of a message on its way
        self._calls: dict[tuple[str, str], list[Stack]] = {}  # by request id and tool

    def install(self) -> None:
        after_import("anyio.streams.memory", self._follow_streams)

    def take(self, request_id: object, tool: str) -> Stack:
        waiting = self._calls.get((str(request_id), tool))
        return waiting.pop(0) if waiting else ()

    def _follow_streams(self, memory: Any) -> None:
        real_send = memory.MemoryObjectSendStream.send
        real_receive = memory.MemoryObjectReceiveStream.receive

        @functools.wraps(real_send)
        async def send(stream: Any, item: Any) -> None:
            if (request := _request_in(item)) is not None:
                self._posted[id(request)] = self._frames.here()
            await real_send(stream, item)

        @functools.wraps(real_receive)
        async def receive(stream: Any) -> Any:
            item = await real_receive(stream)
            request = _request_in(item)
            if request is not None and (stack := self._posted.pop(id(request), None)) is not None:
                self._frames.work_for(stack)
                if request.method == "tools/call":
                    key = (str(request.id), str((request.params or {}).get("name")))
                    self._calls.setdefault(key, []).append(stack)
            return item

        memory.MemoryObjectSendStream.send = send
        memory.MemoryObjectReceiveStream.receive = receive


def _request_in(item: Any) -> Any:
    """Each version of the SDK has its own wrappers around a request."""
    if type(item) is tuple and item:
        item = item[-1]  # after the sender's context
    if type(item).__name__ == "SessionMessage":
        item = getattr(item, "message", None)
    if type(item).__name__ == "JSONRPCMessage":
        item = getattr(item, "root", None)
    return item if type(item).__name__ == "JSONRPCRequest" else None
