"""One trial's requests to services and MCP servers: faulted, carried out and recorded."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Literal

from shakeout.explore.faults.symptoms import Symptom
from shakeout.explore.judge.effects import has_same_values
from shakeout.explore.log.events import Action, HttpCall, McpCall, ServiceReply, Stop
from shakeout.explore.log.fields import digest_of, fields_of
from shakeout.explore.log.places import ActionPlace
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.services.messages import HttpRequest, HttpResponse, json_response
from shakeout.explore.services.source import Operation, ServiceDown, Source, Traits
from shakeout.explore.services.stand_ins import StandIns
from shakeout.explore.stage import requests
from shakeout.explore.stage.drafts import Drafts, Message
from shakeout.explore.stage.server import Connection, Line
from shakeout.explore.stage.services import Started, Upstream
from shakeout.explore.stage.trial import Trial, not_served
from shakeout.wire import mcp

_KEY_IN_USE = "this idempotency key was used for another request"


class ServiceCalls:
    def __init__(
        self,
        trial: Trial,
        settings: Settings,
        drafts: Drafts,
        real: Mapping[str, Upstream],
        stand_ins: StandIns,
    ) -> None:
        self._trial = trial
        self._recorder = trial.recorder
        self._settings = settings
        self._drafts = drafts
        self._real = real
        self._stand_ins = stand_ins
        self._headers = requests.Headers(trial.recorder.calendar, trial.plain)
        self._under_key: dict[tuple[str, ...], tuple[Action, HttpResponse]] = {}
        self._has_killed_a_server = False

    async def serve(self, name: str, http: HttpRequest, connection: Connection) -> None:
        message = mcp.parse_message(http.body) or {}
        is_mcp = "mcp-protocol-version" in http.headers or (
            bool(message) and "text/event-stream" in http.headers.get("accept", "")
        )
        frames, server = self._trial.frames_of(connection), name + http.target.partition("?")[0]
        source: Source | None = self._real.get(name)
        traits = Traits()
        try:
            if source is None and (chosen := await self._stand_ins.choose(name, http)):
                source, traits = chosen
            if is_mcp and message.get("method") != "tools/call":
                return connection.send(await self._housekeeping(server, source, http, message))
            if is_mcp:
                call = message.get("params") or {}
                tool, can_die = str(call.get("name")), isinstance(source, Started)
                draft: Action = self._drafts.mcp_call(
                    name, server, tool, call.get("arguments"), can_die
                )
            else:
                draft = self._http_call(name, http, traits)
            action, kind = self._trial.begin_action(draft, frames)
            await self._trial.before_answering(action, connection)
            acts = not kind or kind.acts
            response = await self._carry_out(action, source, traits, http) if acts else None
            if acts and isinstance(source, Started):
                self._trial.files.note_service()
        except ServiceDown as error:
            if not self._has_killed_a_server:
                self._trial.stop(Stop("unknown", self._trial.neutral(str(error))))
            return connection.reset()
        self._trial.clock.note_activity()
        if kind is None:
            return connection.send(response or not_served(f"{http.method} {action.path} of {name}"))
        if kind.symptom.ending == "answer":
            answer = self._spoilt(kind.symptom, action, traits, message.get("id"), response)
            return connection.send(answer)
        if kind.symptom.ending == "midway" and response is not None and response.body:
            connection.send(response, finish=False)
            await self._trial.clock.until_idle(hooked=self._trial.agent.is_hooked)
        if kind.symptom.ending == "death" and isinstance(source, Started):
            self._has_killed_a_server = True
            await source.end()
        return await self._leave_unanswered(kind.symptom, action, connection)

    async def serve_command(
        self,
        protocol: Literal["redis", "smtp"],
        traits: Traits,
        line: Line,
        carry_out: Callable[[], Awaitable[tuple[bool, object]]],
    ) -> Literal["answer", "refuse", "say nothing"]:
        """`carry_out` tells whether it was accepted, and the reply. Returns what is left to do."""
        draft = replace(self._draft(protocol, traits), protocol=protocol)
        action, kind = self._trial.begin_action(draft, self._trial.frames_of(line))
        await self._trial.before_answering(action, line)
        if not kind or kind.acts:
            accepted, said = await carry_out()
            reply = ServiceReply(fields=self._fields_in(said), source="known")
            self._recorder.complete(action, accepted=accepted, reply=reply)
        self._trial.clock.note_activity()
        if kind is None or kind.symptom.ending == "answer":
            return "refuse" if kind else "answer"
        await self._leave_unanswered(kind.symptom, action, line)
        return "say nothing"

    async def _carry_out(
        self, action: Action, source: Source | None, traits: Traits, http: HttpRequest
    ) -> HttpResponse | None:
        if source is None:
            if isinstance(action, HttpCall):
                self._recorder.complete(action, served=False)
            return None
        if isinstance(action, McpCall):
            response = await source.answer(http)
            self._drafts.note_answer(action, mcp.parse_answer(response.body))
            return response
        response = await self._answer_once(action, source, traits, http)
        self._headers.note_reply(response)
        reply = requests.http_reply(response, source.kind, self._trial.comparable)
        accepted = requests.was_accepted(
            response, source.kind, is_read=self._trial.terms.is_read(action)
        )
        self._recorder.complete(action, accepted=accepted, reply=reply)
        return response

    async def _answer_once(
        self, request: Action, source: Source, traits: Traits, http: HttpRequest
    ) -> HttpResponse:
        """A stand-in that honours keys answers a repeat as it did the first time."""
        terms = self._trial.terms
        takes_keys = source.kind != "real" and terms.keys_are_honoured(request) is not False
        if not request.key or not takes_keys or terms.is_read(request):
            return await source.answer(http)
        use = (request.place.service, request.place.verb, request.path, request.key)
        if use not in self._under_key:
            response = await source.answer(http)
            if requests.was_accepted(response, source.kind):
                self._under_key[use] = request, response
            return response
        first, response = self._under_key[use]
        if not has_same_values(first, request, self._recorder.calendar):
            own = traits.error and traits.error(400, _KEY_IN_USE)
            return own or json_response(422, {"error": _KEY_IN_USE})
        return replace(response, headers=[*response.headers, (requests.REPLAYED, "true")])

    async def _housekeeping(
        self, server: str, source: Source | None, http: HttpRequest, message: Message
    ) -> HttpResponse:
        # Replies are passed on whole, so the optional streams that never end are declined.
        if http.method == "GET":
            return json_response(405, {})
        if message.get("method") == "subscriptions/listen":
            envelope = {"jsonrpc": "2.0", "id": message.get("id")}
            return json_response(200, envelope | mcp.error("Method not found", -32601))
        response = await source.answer(http) if source else json_response(404, {})
        if message.get("method") == "tools/list":
            self._drafts.note_tools(server, mcp.parse_answer(response.body))
        return response

    def _spoilt(
        self,
        symptom: Symptom,
        action: Action,
        traits: Traits,
        request_id: object,
        real: HttpResponse | None,
    ) -> HttpResponse:
        if symptom.error is not None and traits.error is not None:
            answer = traits.error(symptom.status, symptom.error)
        else:
            usual = self._trial.baseline.reply_at(action.place) if self._trial.baseline else {}
            answer = HttpResponse(
                *symptom.over_http(action, request_id, usual, real.body if real else b"")
            )
        if symptom.retry_after is not None:
            answer.headers.append(("retry-after", str(symptom.retry_after)))
            self._recorder.complete(action, retry_after=symptom.retry_after)
        return answer

    async def _leave_unanswered(self, symptom: Symptom, action: Action, line: Line) -> None:
        if symptom.ending == "kill":
            self._trial.kill_when_idle(action)
        if symptom.ending in ("silence", "kill"):
            await self._trial.clock.hold(line, str(action.place), None)
        else:
            line.reset()

    def _http_call(self, name: str, http: HttpRequest, traits: Traits) -> HttpCall:
        key_name = self._trial.terms.key_names.get(name)
        key = requests.key_among(http.headers, key_name)
        if traits.operation:  # its values are all among the operation's
            draft = self._draft(name, traits)
            return replace(draft, key=key or requests.key_among(traits.operation.values, key_name))
        path = self._trial.comparable(http.target.partition("?")[0])
        parts = (http.target, http.headers.get("content-type", ""), http.decoded_body())
        return replace(
            self._draft(name, traits),
            place=ActionPlace(name, http.method, path),
            path=path,
            fields=fields_of(*parts, self._trial.comparable),
            key=key or requests.key_among(fields_of(*parts, str), key_name),
            headers=self._headers.digests(http.headers, key_name),
        )

    def _draft(self, service: str, traits: Traits) -> HttpCall:
        operation = traits.operation or Operation("", "")
        return HttpCall(
            place=ActionPlace(service, operation.service, operation.name),
            path=operation.name,
            fields={"/0": operation.name} | self._fields_in(operation.values),
            during=self._trial.calls_under_way,
            read_only=traits.read_only,
            overwrites=traits.overwrites and digest_of(self._trial.plain(traits.overwrites)),
            honours_keys=traits.honours_keys,
        )

    def _fields_in(self, value: object) -> dict[str, object]:
        return fields_of("", "", json.dumps(value, default=str).encode(), self._trial.comparable)
