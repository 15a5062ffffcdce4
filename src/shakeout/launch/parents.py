"""Our handles on the processes that fork the runs."""

import asyncio
import socket
import subprocess
from contextlib import suppress

from shakeout.base.processes import signal_group
from shakeout.launch.control import Line, Message
from shakeout.launch.runs import ParentLost


class Parent:
    """It ends its runs, and itself, when its line closes."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.process = process
        self.line: Line | None = None
        self.busy = False
        self.printed = self.logged = ""  # on behalf of each of its runs
        self.messages: asyncio.Queue[Message | None] = asyncio.Queue()

    def order(self, **message: object) -> None:
        if self.line is not None:
            self.line.send(**message)

    async def next_message(self) -> Message:
        message = await self.messages.get()
        if message is None:
            raise ParentLost("the parent process of the trials has died")
        return message

    async def greeting(self) -> Message:
        # Until it connects, there is no line whose closing would tell of its death.
        while self.messages.empty():
            if self.process.poll() is not None:
                raise ParentLost("the parent process of the trials did not start")
            await asyncio.sleep(0.005)
        return await self.next_message()

    async def close(self) -> None:
        if self.line is not None:
            self.line.close()
        for _ in range(1000 if self.busy else 0):
            if self.process.poll() is not None:
                break
            await asyncio.sleep(0.005)
        if self.process.returncode is None:
            signal_group(self.process.pid)
            self.process.wait()


class SetUpParent(Parent):
    """A fork of the warm parent, in `process`, that has also run the program's own set-up."""

    def __init__(self, process: subprocess.Popen[bytes], stdin: str, port: int | None) -> None:
        """A server has a `port`, which is 0 if any will do."""
        super().__init__(process)
        self.pid: int | None = None
        self.stdin = stdin
        self.port = port
        self._reservation = socket.socket()
        if port == 0:  # the set-up may read its port, so every run must have that one
            self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._reservation.bind(("127.0.0.1", 0))
            self.port = self._reservation.getsockname()[1]

    @property
    def substitute(self) -> dict[str, str]:
        return {"{port}": str(self.port)} if self.port else {}

    async def close(self) -> None:
        self._reservation.close()
        if self.line is None:
            return
        if self.busy:
            self.line.send(op="stop")
            with suppress(TimeoutError, ParentLost):
                async with asyncio.timeout(5):
                    await self.next_message()
        if self.pid and self.line.is_open:
            signal_group(self.pid)
        self.line.close()
