"""Sits between an MCP client and its stdio server, as a thread of the client's own process.

There the timekeeper can see it: it counts as working exactly while the server owes an answer.
"""

import contextlib
import json
import os
import re
import select
import signal
import threading
from typing import Any

from .actions import Actions
from .channel import Message
from .connections import ConnectionGuard
from .mcp_callers import McpCallers
from .skipping import Wait


class Relay:
    def __init__(
        self, process: Any, name: str, actions: Actions, guard: ConnectionGuard, callers: McpCallers
    ) -> None:
        self._callers = callers
        self._name = name
        self._pid: int = process.pid
        self._actions = actions
        self._owed: dict[object, tuple[str, Message | None]] = {}  # method and order, by request id
        # The client's file objects keep their numbers, which now lead to us.
        self._to_server, self._from_server = (
            os.dup(process.stdin.fileno()),
            os.dup(process.stdout.fileno()),
        )
        self._from_client, client_writes = os.pipe()
        client_reads, self._to_client = os.pipe()
        for end, file in ((client_writes, process.stdin), (client_reads, process.stdout)):
            os.dup2(end, file.fileno(), inheritable=False)
            os.close(end)
            guard.mark_internal(file.fileno())

    def start(self) -> None:
        threading.Thread(target=self._pump, name="shakeout-mcp", daemon=True).start()

    def _pump(self) -> None:
        handlers = {
            self._from_client: self._on_client_line,
            self._from_server: self._on_server_line,
        }
        outlets = {self._from_client: self._to_server, self._from_server: self._to_client}
        unread = dict.fromkeys(handlers, b"")
        while self._from_server in unread:
            for source in self._wait_for(list(unread)):
                data = os.read(source, 1 << 16)
                *lines, unread[source] = (unread[source] + data).split(b"\n")
                for line in lines:
                    handlers[source](line + b"\n", _parsed(line))
                if not data:
                    del unread[source]
                    os.close(source)
                    os.close(outlets[source])

    def _wait_for(self, sources: list[int]) -> list[int]:
        def ready(seconds: float | None = 0.0) -> list[int]:
            poller = select.poll()
            for each in sources:
                poller.register(each, select.POLLIN)
            return [each for each, _ in poller.poll(None if seconds is None else seconds * 1000)]

        if self._owed:
            return ready(None)
        found: list[int] = self._actions.keeper.wait(Wait(None, ready, ready))
        return found

    def _on_client_line(self, line: bytes, message: Message) -> None:
        method, order = message.get("method"), None
        if method == "tools/call":
            call = message.get("params") or {}
            name = str(call.get("name"))
            frames = self._callers.take(message.get("id"), name)
            order = self._actions.begin(
                "mcp", name, call.get("arguments"), frames, server=self._name
            )
            if not order["acts"]:
                self._actions.end(order, ok=False, answer=None)
                self._answer(order, message.get("id"), b"")
                return
        if method and "id" in message and method != "subscriptions/listen":
            self._owed[json.dumps(message["id"])] = (method, order)
        _write(self._to_server, line)

    def _on_server_line(self, line: bytes, message: Message) -> None:
        is_answer = "method" not in message
        method, order = (
            self._owed.pop(json.dumps(message.get("id")), ("", None)) if is_answer else ("", None)
        )
        if method == "tools/list":
            self._actions.ask("mcp-tools", server=self._name, answer=message)
        if order is None:
            return _write(self._to_client, line)
        self._actions.end(order, ok=_succeeded(message), answer=message)
        return self._answer(order, message["id"], line)

    def _answer(self, order: Message, request_id: object, real: bytes) -> None:
        if order["then"] == "return":
            _write(self._to_client, real)
        elif order["then"] == "die":
            self._owed["its death"] = ("", None)  # time stands still until the pipe closes
            # The SDK gives a server its own group, which holds the real one behind `npx` or `uvx`.
            kill = os.killpg if os.getpgid(self._pid) == self._pid else os.kill
            kill(self._pid, signal.SIGKILL)
        elif order["then"] != "wait":
            answer = {"jsonrpc": "2.0", "id": request_id, **order["value"]}
            _write(self._to_client, json.dumps(answer).encode() + b"\n")


def server_name(command: Any, settings: Message) -> str:
    """A server's command line, without the folders, ports and databases of this one run."""
    words = command if isinstance(command, (list, tuple)) else [command]
    program, *arguments = map(os.fsdecode, words)
    text = " ".join([os.path.basename(program), *arguments])
    for copy, variable in settings["databases"].items():
        text = text.replace(copy, f"${variable}")
    text = text.replace(os.getcwd() + os.sep, "").replace(settings["mirror"], "")
    text = re.sub(re.escape(settings["private"]) + r"\S*", "$TMPDIR", text)
    return re.sub(r"\b(127\.0\.0\.1|localhost):\d+", r"\1", text)


def _succeeded(answer: Message) -> bool:
    result = answer.get("result")
    finished = isinstance(result, dict) and result.get("resultType", "complete") == "complete"
    return finished and not answer["result"].get("isError")


def _parsed(line: bytes) -> Message:
    with contextlib.suppress(ValueError):
        if isinstance(message := json.loads(line), dict):
            return message
    return {"method": None}


def _write(descriptor: int, data: bytes) -> None:
    with contextlib.suppress(OSError):  # the other side has gone, which its reader will notice
        while data:
            data = data[os.write(descriptor, data) :]
