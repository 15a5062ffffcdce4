"""One trial's service requests, MCP calls, tool calls and commits: faulted and recorded."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from shakeout.base.wording import listed
from shakeout.explore.faults.symptoms import Symptom
from shakeout.explore.judge.effects import has_same_values
from shakeout.explore.log.events import Action, Commit, HttpCall, McpCall, Stop, ToolRun
from shakeout.explore.log.fields import fields_of
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.places import ActionPlace
from shakeout.explore.log.routes import MCP_CALL, TOOL_RUN
from shakeout.explore.log.schedule import MCP_OVER_STDIO, PYTHON_TOOLS
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.stage import requests
from shakeout.explore.stage.server import Connection, HttpRequest, HttpResponse, json_response
from shakeout.explore.stage.services import Backend, ServiceDown, Started, Stubs
from shakeout.explore.stage.trial import Trial, not_served
from shakeout.wire import mcp

Message = dict[str, Any]

_KEY_IN_USE = {"error": "this idempotency key was used for another request"}


class Actions:
    def __init__(
        self, trial: Trial, settings: Settings, on_commit: Callable[[Commit], None]
    ) -> None:
        self._on_commit = on_commit
        self._trial = trial
        self._recorder = trial.recorder
        self._settings = settings
        self._headers = requests.Headers(trial.recorder.calendar, trial.plain)
        self._hints: dict[str, dict[str, mcp.ToolHints]] = defaultdict(dict)  # by server and tool
        self._begun: list[tuple[Action, Symptom | None]] = []
        self._has_killed_a_server = False
        self.new_process()

    def new_process(self) -> None:
        baseline = self._trial.baseline
        self._tools_seen = set(baseline.wrapper_tools if baseline else ())

    async def serve_http(
        self, name: str, backend: Backend, http: HttpRequest, connection: Connection
    ) -> None:
        message = mcp.parse_message(http.body) or {}
        is_mcp = "mcp-protocol-version" in http.headers or (
            bool(message) and "text/event-stream" in http.headers.get("accept", "")
        )
        frames, server = self._trial.frames_of(connection), name + http.target.partition("?")[0]
        try:
            if is_mcp and message.get("method") != "tools/call":
                return connection.send(await self._housekeeping(server, backend, http, message))
            if is_mcp:
                call = message.get("params") or {}
                tool, can_die = str(call.get("name")), isinstance(backend, Started)
                draft: Action = self._mcp_call(name, server, tool, call.get("arguments"), can_die)
            else:
                draft = self._http_call(name, http)
            action, kind = self._trial.begin_action(draft, frames)
            response = (
                await self._carry_out(action, backend, http) if not kind or kind.acts else None
            )
        except ServiceDown as error:
            if not self._has_killed_a_server:
                self._trial.stop(Stop("unknown", self._trial.neutral(str(error))))
            return connection.reset()
        self._trial.clock.note_activity()
        if kind is not None:
            return await self._spoil(kind.symptom, action, backend, connection, message.get("id"))
        return connection.send(response or not_served(f"{http.method} {action.path} of {name}"))

    async def _carry_out(
        self, action: Action, backend: Backend, http: HttpRequest
    ) -> HttpResponse | None:
        response = await backend.answer(http)
        if response is None:
            if isinstance(action, HttpCall):
                self._recorder.complete(action, served=False)
            return None
        if isinstance(action, McpCall):
            self._note_answer(action, mcp.parse_answer(response.body))
            return response
        if isinstance(backend, Stubs):
            response = self._honouring_keys(action, response)
        self._headers.note_reply(response)
        reply = requests.http_reply(response, self._trial.comparable)
        self._recorder.complete(action, accepted=requests.was_accepted(response), reply=reply)
        return response

    def _honouring_keys(self, request: Action, response: HttpResponse) -> HttpResponse:
        terms = self._trial.terms
        if not request.key or terms.is_read(request) or terms.keys_are_honoured(request) is False:
            return response
        for each in self._recorder.so_far().of(HttpCall):
            route = (each.place.service, each.place.verb, each.path)
            is_there = route == (request.place.service, request.place.verb, request.path)
            if is_there and each.accepted and each.key == request.key:
                if not has_same_values(each, request, self._recorder.calendar):
                    return json_response(422, _KEY_IN_USE)
                response.headers.append((requests.REPLAYED, "true"))
                break
        return response

    def _note_answer(self, call: McpCall, answer: Message) -> None:
        self._recorder.complete(
            call,
            accepted=mcp.succeeded(answer),
            asks_for_input=mcp.asks_for_input(answer),
            reply=requests.mcp_reply(answer, self._trial.comparable),
        )

    async def _housekeeping(
        self, server: str, backend: Backend, http: HttpRequest, message: Message
    ) -> HttpResponse:
        # Replies are passed on whole, so the optional streams that never end are declined.
        if http.method == "GET":
            return json_response(405, {})
        if message.get("method") == "subscriptions/listen":
            envelope = {"jsonrpc": "2.0", "id": message.get("id")}
            return json_response(200, envelope | mcp.error("Method not found", -32601))
        response = await backend.answer(http) or json_response(404, {})
        if message.get("method") == "tools/list":
            self._hints[server] |= mcp.tool_hints(mcp.parse_answer(response.body))
        return response

    async def _spoil(
        self,
        symptom: Symptom,
        action: Action,
        backend: Backend,
        connection: Connection,
        request_id: object,
    ) -> None:
        match symptom.ending:
            case "answer":
                connection.send(HttpResponse(*symptom.over_http(action, request_id)))
            case "silence" | "kill":
                if symptom.ending == "kill":
                    self._trial.kill_when_idle(action)
                await self._trial.clock.hold(connection, str(action.place), None)
            case "reset" | "death":
                if symptom.ending == "death":
                    self._has_killed_a_server = True
                    await backend.end()
                connection.reset()

    def on_message(self, message: Message) -> Message:
        """Answer a question from inside the agent's process."""
        match message["about"]:
            case "tools":
                new = [name for name in self._trial.offered_tools if name not in self._tools_seen]
                self._tools_seen.update(new)
                given = self._settings.tools
                return {"wanted": {n: given[n].function if n in given else None for n in new}}
            case "sender":
                self._trial.note_sender(message["port"], message["frames"])
            case "input":
                self._trial.note_input(message["printed"], message["frames"])
            case "mcp-tools":
                self._hints[message["server"]] |= mcp.tool_hints(message["answer"])
            case "begin":
                return self._begin(message, self._trial.own_frames(message["frames"]))
            case "end":
                self._end(message)
            case "gave-up":
                self._trial.clock.release(message["id"])
        return {}

    def _begin(self, message: Message, frames: Frames) -> Message:
        name, arguments = message["name"], message["arguments"]
        under_way = [self._recorder.tool_calls[each] for each in self._trial.calls_under_way]
        draft: Action
        if message["layer"] == "database":
            tools = sorted({call.label for call in under_way})
            where = f"in {listed(tools)}" if tools else "outside the tools"
            draft = Commit(**self._named(name, "the commit", where, None))
        elif message["layer"] == "mcp":
            draft = self._mcp_call(MCP_OVER_STDIO, message["server"], name, arguments, can_die=True)
        else:
            own = tuple(c.call.id for c in under_way if c.call.name == name and not c.is_answer)
            if not own:  # the agent's own code is using the function
                return {"id": None, "acts": True, "then": "return"}
            draft = replace(
                ToolRun(**self._named(PYTHON_TOOLS, TOOL_RUN, name, arguments)), during=own
            )
        action, kind = self._trial.begin_action(draft, frames)
        self._begun.append((action, kind.symptom if kind else None))
        order = {"id": len(self._begun) - 1, "acts": kind is None or kind.acts, "then": "return"}
        baseline = self._trial.baseline
        as_text = baseline is not None and action.path in baseline.text_tools
        return order | (kind.symptom.in_process(action, as_text=as_text) if kind else {})

    def _end(self, message: Message) -> None:
        action, symptom = self._begun[message["id"]]
        self._recorder.complete(action, accepted=message["ok"])
        if isinstance(action, ToolRun):
            self._recorder.complete(
                action,
                gave_text=message["gave_text"],
                can_block=message["can_block"],
                is_wrapper=self._has_sent_requests(action),
            )
        elif isinstance(action, McpCall) and message["answer"]:
            self._note_answer(action, message["answer"])
        elif isinstance(action, Commit) and message["ok"]:
            self._on_commit(action)
        self._trial.clock.note_activity()
        if symptom and symptom.ending == "kill":
            self._trial.kill_when_idle(action)
        elif symptom and symptom.ending == "silence":
            self._trial.clock.hold_inside(message["id"], str(action.place))

    def _has_sent_requests(self, run: ToolRun) -> bool:
        log = self._recorder.so_far()
        later = (e for e in log.actions if isinstance(e, HttpCall | McpCall) and e.id > run.id)
        return any(call.call.id in run.during for each in later for call in log.calls_around(each))

    def _named(self, party: str, verb: str, name: str, arguments: object) -> Message:
        body = json.dumps(arguments, sort_keys=True).encode() if arguments else b""
        return {
            "place": ActionPlace(party, verb, name),
            "path": name,
            "fields": fields_of("", "", body, self._trial.comparable) | {"/0": name},
            "during": self._trial.calls_under_way,
            "key": requests.key_among(arguments) if isinstance(arguments, Mapping) else None,
        }

    def _mcp_call(
        self, party: str, server: str, tool: str, arguments: object, can_die: bool
    ) -> McpCall:
        hints = self._hints[server].get(tool, mcp.ToolHints())
        return McpCall(
            **self._named(party, MCP_CALL, tool, arguments),
            read_only=hints.read_only,
            idempotent=hints.idempotent,
            can_die=can_die,
        )

    def _http_call(self, name: str, http: HttpRequest) -> HttpCall:
        key_name = self._settings.services[name].idempotency_key
        path = self._trial.comparable(http.target.partition("?")[0])
        parts = (http.target, http.headers.get("content-type", ""), http.decoded_body())
        return HttpCall(
            place=ActionPlace(name, http.method, path),
            path=path,
            fields=fields_of(*parts, self._trial.comparable),
            during=self._trial.calls_under_way,
            key=requests.key_among(http.headers, key_name)
            or requests.key_among(fields_of(*parts, str), key_name),
            headers=self._headers.digests(http.headers, key_name),
        )
