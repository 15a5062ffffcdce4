"""A client's connection to Redis, which fakeredis plays."""

import asyncio
from typing import Any

from fakeredis import FakeAsyncRedis, FakeServer
from redis.exceptions import RedisError, ResponseError

from shakeout.explore.log.marks import MARKER
from shakeout.explore.services import redis_commands
from shakeout.explore.services.redis_commands import HOUSEKEEPING, Command, name_of
from shakeout.explore.stage.server import Line, Server
from shakeout.explore.stage.service_calls import ServiceCalls


class RedisLine(Line):
    def __init__(self, server: Server, calls: ServiceCalls, data: FakeServer) -> None:
        super().__init__(server)
        self._calls = calls
        pool: Any = FakeAsyncRedis(server=data, protocol=2).connection_pool
        self._redis = pool.make_connection()
        self._protocol = 2
        self._buffer = bytearray()
        self._queued: list[Command] | None = None  # in a transaction
        self._pushing: asyncio.Future[None] | None = None  # once it has subscribed

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if not self._is_answering:
            self._is_answering = True
            self._server.spawn(self._serve())

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._pushing:
            self._pushing.cancel()

    async def _serve(self) -> None:
        try:
            while not self._transport.is_closing():
                try:
                    command = redis_commands.take_command(self._buffer)
                except ValueError:
                    self.reset()
                    break
                if command is None:
                    break
                await self._take(command)
        finally:
            self._is_answering = False
            if self.is_gone:
                self._transport.close()

    async def _take(self, command: Command) -> None:
        name, queued = name_of(command), self._queued
        if self._pushing or name.endswith("SUBSCRIBE"):
            await self._redis.send_command(*command)
            self._pushing = self._pushing or asyncio.ensure_future(self._push())
            return
        if name in ("MULTI", "EXEC", "DISCARD"):
            self._queued = [] if name == "MULTI" else None
        elif queued is not None:
            queued.append(command)
        if name == "HELLO":  # any login is right
            command, self._protocol = command[:2], 3 if b"3" in command[1:2] else 2
        effects = (queued or []) if name == "EXEC" else [command] * (queued is None)
        if HOUSEKEEPING.fullmatch(name) or not effects:
            is_granted = name in ("AUTH", "QUIT") or (name == "CLIENT" and len(command) > 2)
            self._say(b"OK" if is_granted else await self._run(command))
            return
        replies: list[object] = []

        async def carry_out() -> tuple[bool, object]:
            replies.append(reply := await self._run(command))
            was_aborted = name == "EXEC" and reply is None
            return not (isinstance(reply, Exception) or was_aborted), None

        traits = redis_commands.traits_of(effects)
        match await self._calls.serve_command("redis", traits, self, carry_out):
            case "answer":
                self._say(replies[0])
            case "refuse":
                await self._run([b"DISCARD" if name == "EXEC" else b"PING"])
                self._say(ResponseError(f"ERR the server is unavailable ({MARKER})"))

    async def _run(self, command: Command) -> object:
        await self._redis.send_command(*command)
        reading = asyncio.ensure_future(self._read())
        leaving = asyncio.ensure_future(self._client_gone.wait())
        await asyncio.sleep(0)
        await asyncio.wait((reading, leaving), return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        return None if reading.cancel() else reading.result()  # BLPOP may outlast its client

    async def _read(self) -> object:
        try:
            return await self._redis.read_response()
        except RedisError as error:
            return error

    async def _push(self) -> None:
        while not isinstance(message := await self._read(), Exception):
            data = redis_commands.encode(message, self._protocol)
            is_push = self._protocol == 3 and data.startswith(b"*")
            self._transport.write(b">" + data[1:] if is_push else data)

    def _say(self, reply: object) -> None:
        if not self._transport.is_closing():
            self._transport.write(redis_commands.encode(reply, self._protocol))
