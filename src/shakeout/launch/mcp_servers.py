"""Forks the MCP servers that a program starts on stdio (see inside/_shakeout/mcp_server.py)."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shakeout.launch.control import Line, Message
from shakeout.launch.parents import Parent
from shakeout.launch.runs import ImportPlan, ParentLost

_MOST_SERVERS = 8  # one whose command differs in every run would otherwise count again and again

WarmUp = Callable[[Sequence[str], Mapping[str, str], Path, ImportPlan], Awaitable[Parent | None]]


@dataclass
class _Server:
    start: Message  # its command, folder and variables
    plan: ImportPlan | None = None
    is_tried: bool = False
    parent: Parent | None = None


class McpServers:
    def __init__(self, warm_up: WarmUp) -> None:
        self._warm_up = warm_up
        self._known: dict[str, _Server] = {}
        self._learning: dict[Line, _Server] = {}
        self._forks: dict[Line, tuple[Parent, asyncio.Task[None]]] = {}

    @property
    def parents(self) -> list[Parent]:
        return [each.parent for each in self._known.values() if each.parent]

    async def warm_up(self) -> None:
        """Start a parent for each server that has reported its imports."""
        for server in list(self._known.values()):
            if server.plan and not server.is_tried:
                server.is_tried, start = True, server.start
                variables = start["env"] | {"SHAKEOUT_OWNER": "parent"}
                folder = Path(start["cwd"])
                server.parent = await self._warm_up(start["argv"], variables, folder, server.plan)

    def takes(self, line: Line, message: Message) -> bool:
        """Deals with a message, if it is from a server."""
        match message["op"]:
            case "server":
                line.send(then=self._begin(line, message))
            case "imports" if line in self._learning:
                self._learning[line].plan = message["plan"]
                line.send()
            case "signal" if line in self._forks:
                self._forks[line][0].order(**message)
            case _:
                return False
        return True

    def on_close(self, line: Line) -> None:
        self._learning.pop(line, None)
        if line in self._forks:
            self._forks[line][0].order(op="stop")

    async def end_forks(self) -> None:
        forks = list(self._forks.values())
        for parent, _ in forks:
            parent.order(op="stop")
        await asyncio.gather(*(ending for _, ending in forks))

    async def cool_down(self) -> None:
        for server in self._known.values():
            if server.parent:
                await server.parent.close()
            server.parent, server.is_tried = None, False

    def _begin(self, line: Line, message: Message) -> str:
        start = {name: message[name] for name in ("argv", "cwd", "env")}
        name = json.dumps(start, sort_keys=True)
        if name not in self._known and len(self._known) >= _MOST_SERVERS:
            return "serve"
        server = self._known.setdefault(name, _Server(start))
        if server.plan is None:
            self._learning[line] = server
            return "learn"
        parent = server.parent
        if parent is None or parent.busy:
            return "serve"
        stdin, *outputs = (f"/proc/{message['pid']}/fd/{number}" for number in range(3))
        unchanged: Message = {"env": {}, "substitute": {}, "arguments": None}
        parent.busy = True
        parent.order(op="start", cwd=start["cwd"], stdin=stdin, outputs=outputs, **unchanged)
        self._forks[line] = parent, asyncio.create_task(self._await_end(line, parent))
        return "wait"

    async def _await_end(self, line: Line, parent: Parent) -> None:
        code = 1
        with suppress(ParentLost):  # it then stays busy, and the server starts fresh from now on
            code, parent.busy = (await parent.next_message())["code"], False
        del self._forks[line]
        line.send(code=code)
