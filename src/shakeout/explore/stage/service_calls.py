"""One trial's HTTP requests to services and MCP servers: faulted, carried out and recorded."""

from shakeout.explore.faults.symptoms import Symptom
from shakeout.explore.judge.effects import has_same_values
from shakeout.explore.log.events import Action, HttpCall, McpCall, Stop
from shakeout.explore.log.fields import fields_of
from shakeout.explore.log.places import ActionPlace
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.stage import requests
from shakeout.explore.stage.drafts import Drafts, Message
from shakeout.explore.stage.server import Connection, HttpRequest, HttpResponse, json_response
from shakeout.explore.stage.services import Backend, ServiceDown, Started, Stubs
from shakeout.explore.stage.trial import Trial, not_served
from shakeout.wire import mcp

_KEY_IN_USE = {"error": "this idempotency key was used for another request"}


class ServiceCalls:
    def __init__(self, trial: Trial, settings: Settings, drafts: Drafts) -> None:
        self._trial = trial
        self._recorder = trial.recorder
        self._settings = settings
        self._drafts = drafts
        self._headers = requests.Headers(trial.recorder.calendar, trial.plain)
        self._has_killed_a_server = False

    async def serve(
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
                draft: Action = self._drafts.mcp_call(
                    name, server, tool, call.get("arguments"), can_die
                )
            else:
                draft = self._http_call(name, http)
            action, kind = self._trial.begin_action(draft, frames)
            await self._trial.before_answering(action, connection)
            response = (
                await self._carry_out(action, backend, http) if not kind or kind.acts else None
            )
        except ServiceDown as error:
            if not self._has_killed_a_server:
                self._trial.stop(Stop("unknown", self._trial.neutral(str(error))))
            return connection.reset()
        self._trial.clock.note_activity()
        if kind is not None:
            return await self._spoil(
                kind.symptom, action, backend, connection, message.get("id"), response
            )
        return connection.send(response or not_served(f"{http.method} {action.path} of {name}"))

    async def _carry_out(
        self, action: Action, backend: Backend, http: HttpRequest
    ) -> HttpResponse | None:
        response = await backend.answer(http)
        if isinstance(backend, Started):
            self._trial.files.note_service()
        if response is None:
            if isinstance(action, HttpCall):
                self._recorder.complete(action, served=False)
            return None
        if isinstance(action, McpCall):
            self._drafts.note_answer(action, mcp.parse_answer(response.body))
            return response
        if isinstance(backend, Stubs):
            response = self._honouring_keys(action, response)
        self._headers.note_reply(response)
        reply = requests.http_reply(response, self._trial.comparable)
        accepted = requests.was_accepted(response, is_read=self._trial.terms.is_read(action))
        self._recorder.complete(action, accepted=accepted, reply=reply)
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
            self._drafts.note_tools(server, mcp.parse_answer(response.body))
        return response

    async def _spoil(
        self,
        symptom: Symptom,
        action: Action,
        backend: Backend,
        connection: Connection,
        request_id: object,
        real: HttpResponse | None,
    ) -> None:
        match symptom.ending:
            case "answer":
                usual = self._trial.baseline.reply_at(action.place) if self._trial.baseline else {}
                answer = HttpResponse(
                    *symptom.over_http(action, request_id, usual, real.body if real else b"")
                )
                if symptom.retry_after is not None:
                    answer.headers.append(("retry-after", str(symptom.retry_after)))
                    self._recorder.complete(action, retry_after=symptom.retry_after)
                connection.send(answer)
            case "midway":
                if real is not None and real.body:
                    connection.send(real, finish=False)
                    await self._trial.clock.until_idle(hooked=self._trial.agent.is_hooked)
                connection.reset()
            case "silence" | "kill":
                if symptom.ending == "kill":
                    self._trial.kill_when_idle(action)
                await self._trial.clock.hold(connection, str(action.place), None)
            case "reset" | "death":
                if symptom.ending == "death":
                    self._has_killed_a_server = True
                    await backend.end()
                connection.reset()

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
