"""Calls by name, to tools and MCP servers, as they are recorded on either transport."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from shakeout.explore.log.events import McpCall
from shakeout.explore.log.fields import fields_of
from shakeout.explore.log.places import ActionPlace
from shakeout.explore.log.routes import MCP_CALL
from shakeout.explore.stage import requests
from shakeout.explore.stage.trial import Trial
from shakeout.wire import mcp

Message = dict[str, Any]


class Drafts:
    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._recorder = trial.recorder
        self._hints: dict[str, dict[str, mcp.ToolHints]] = defaultdict(dict)  # by server and tool

    def note_tools(self, server: str, answer: Message) -> None:
        self._hints[server] |= mcp.tool_hints(answer)

    def note_answer(self, call: McpCall, answer: Message) -> None:
        self._recorder.complete(
            call,
            accepted=mcp.succeeded(answer),
            asks_for_input=mcp.asks_for_input(answer),
            reply=requests.mcp_reply(answer, self._trial.comparable),
        )

    def named(self, party: str, verb: str, name: str, arguments: object) -> Message:
        body = json.dumps(arguments, sort_keys=True).encode() if arguments else b""
        return {
            "place": ActionPlace(party, verb, name),
            "path": name,
            "fields": fields_of("", "", body, self._trial.comparable) | {"/0": name},
            "during": self._trial.calls_under_way,
            "key": requests.key_among(arguments) if isinstance(arguments, Mapping) else None,
        }

    def mcp_call(
        self, party: str, server: str, tool: str, arguments: object, can_die: bool
    ) -> McpCall:
        hints = self._hints[server].get(tool, mcp.ToolHints())
        return McpCall(
            **self.named(party, MCP_CALL, tool, arguments),
            read_only=hints.read_only,
            idempotent=hints.idempotent,
            can_die=can_die,
        )
