"""One trial's service requests, MCP calls, tool calls and commits: faulted and recorded."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from shakeout.base.wording import listed
from shakeout.explore.faults.service import ServiceFault
from shakeout.explore.judge.baseline import RANDOM_ID
from shakeout.explore.judge.results import MARKER
from shakeout.explore.log.fields import fields_of
from shakeout.explore.log.history import Layer, ServiceExchange, Stop
from shakeout.explore.log.routes import parse_route
from shakeout.explore.log.schedule import MCP_OVER_STDIO, PYTHON_TOOLS, Site
from shakeout.explore.scenario.settings import Service, Settings
from shakeout.explore.stage.server import Connection, HttpRequest, HttpResponse, json_response
from shakeout.explore.stage.services import Backend, ServiceDown, Started
from shakeout.explore.stage.trial import Trial
from shakeout.guard import failure_reason
from shakeout.wire import mcp

Message = dict[str, Any]

_ERRORS = {
    "error": f"service unavailable ({MARKER})",
    "reset": f"the connection was lost ({MARKER})",
    "gateway": f"gateway timeout ({MARKER})",
}
_LOCKED = f"database is locked ({MARKER})"
_DECLINED = {"ok": False, "error": f"the request was declined ({MARKER})"}
_GARBAGE = f"<html><body>\ufffd\ufffd {MARKER}</bo"
# Only the flag says that this is a failure, as with a server that words its errors politely.
_NEUTRAL = "The request has been noted."
_IDEMPOTENCY_KEY = re.compile(r"(x-|\?)?idempotency[-_]?key", re.IGNORECASE)
_VERBS = {"mcp": "the MCP call", "tool": "the tool", "database": "the commit"}


class Actions:
    def __init__(
        self,
        trial: Trial,
        settings: Settings,
        skipped_tools: frozenset[str],
        on_commit: Callable[[str], None],
    ) -> None:
        self._on_commit = on_commit
        self._trial = trial
        self._settings = settings
        self._tools_seen = set(skipped_tools)
        self._skipped_tools = skipped_tools
        self._hints: dict[str, mcp.ToolHints] = {}
        self._begun: list[tuple[ServiceExchange, ServiceFault | None]] = []

    def new_process(self) -> None:
        self._tools_seen = set(self._skipped_tools)

    async def serve_http(
        self, name: str, backend: Backend, http: HttpRequest, connection: Connection
    ) -> None:
        message = mcp.parse_message(http.body)
        is_mcp = "mcp-protocol-version" in http.headers or (
            message is not None and "text/event-stream" in http.headers.get("accept", "")
        )
        try:
            if is_mcp and (message or {}).get("method") != "tools/call":
                return connection.send(await self._mcp_housekeeping(backend, http, message))
            if is_mcp and message:
                call = message.get("params") or {}
                exchange = self._named("mcp", name, str(call.get("name")), call.get("arguments"))
                exchange.can_die = isinstance(backend, Started)
            else:
                exchange = self._describe(name, self._settings.services[name], http)
            kind = self._trial.begin_action(exchange)
            response = await backend.answer(http) if kind is None or kind.acts else None
        except ServiceDown as error:
            if not any(
                each.fault and each.fault.variant == "server-dies"
                for each in self._trial.history.exchanges
            ):
                self._trial.stop(Stop("unknown", self._trial.neutral(str(error))))
            return connection.reset()
        self._trial.clock.note_activity()
        exchange.accepted = response is not None and _was_accepted(exchange, response)
        if kind is not None:
            request_id = message.get("id") if is_mcp and message else None
            return await self._spoil(kind, exchange, backend, connection, request_id)
        if response is None:
            return self._trial.not_served(
                connection, f"{exchange.method} {exchange.path} of {name}"
            )
        return connection.send(response)

    async def _mcp_housekeeping(
        self, backend: Backend, http: HttpRequest, message: Message | None
    ) -> HttpResponse:
        # Replies are passed on whole, so the optional streams that never end are declined.
        if http.method == "GET":
            return json_response(405, {})
        if message and message.get("method") == "subscriptions/listen":
            return _rpc_response(message.get("id"), mcp.error("Method not found", -32601))
        response = await backend.answer(http) or json_response(404, {})
        if message and message.get("method") == "tools/list":
            self._hints |= mcp.tool_hints(mcp.parse_answer(response.body))
        return response

    async def _spoil(
        self,
        kind: ServiceFault,
        exchange: ServiceExchange,
        backend: Backend,
        connection: Connection,
        request_id: object,
    ) -> None:
        symptom = kind.symptom
        if symptom == "kill":
            self._trial.kill_when_idle()
        if symptom == "death":
            await backend.end()
        if symptom in ("silence", "kill"):
            await self._trial.clock.hold(connection, exchange.site.at, None)
        elif symptom in ("reset", "death"):
            connection.reset()
        elif symptom in _ERRORS:
            connection.send(
                json_response(504 if symptom == "gateway" else 503, {"error": _ERRORS[symptom]})
            )
        elif exchange.layer == "mcp":
            connection.send(_rpc_response(request_id, _mcp_answer(kind)))
        else:
            declined = symptom == "declined"
            connection.send(
                json_response(200, _DECLINED) if declined else HttpResponse(200, _GARBAGE.encode())
            )

    def on_message(self, message: Message) -> Message:
        """Answer a question from inside the agent's process."""
        match message["about"]:
            case "tools":
                new = [name for name in self._trial.offered_tools if name not in self._tools_seen]
                self._tools_seen.update(new)
                given = self._settings.tools
                return {
                    "wanted": {
                        name: given[name].function if name in given else None for name in new
                    }
                }
            case "mcp-tools":
                self._hints |= mcp.tool_hints(message["answer"])
            case "begin":
                return self._begin(message["layer"], message["name"], message["arguments"])
            case "end":
                self._begun[message["id"]][0].can_block = message.get("can_block", True)
                self._end(message["id"], ok=message["ok"], gave_text=message["gave_text"])
            case "gave-up":
                self._trial.clock.release(message["id"])
        return {}

    def _begin(self, layer: Layer, name: str, arguments: object) -> Message:
        under_way = {id_: self._trial.history.calls[id_] for id_ in self._trial.calls_under_way}
        if layer == "database":
            tools = sorted({call.label for call in under_way.values()})
            exchange = self._named(
                layer, name, f"in {listed(tools)}" if tools else "outside the tools", None
            )
        else:
            exchange = self._named(
                layer, PYTHON_TOOLS if layer == "tool" else MCP_OVER_STDIO, name, arguments
            )
            exchange.can_die = layer == "mcp"
        if layer == "tool":
            exchange.during = tuple(
                id_
                for id_, call in under_way.items()
                if call.call.name == name and not call.is_answer
            )
            if not exchange.during:  # the agent's own code is using the function
                return {"id": None, "acts": True, "then": "return"}
        kind = self._trial.begin_action(exchange)
        self._begun.append((exchange, kind))
        order = {"id": len(self._begun) - 1, "acts": kind is None or kind.acts}
        return order | (self._then(kind, exchange) if kind else {"then": "return"})

    def _then(self, kind: ServiceFault, exchange: ServiceExchange) -> Message:
        symptom = kind.symptom
        if symptom in ("silence", "kill", "death"):
            return {"then": "die" if symptom == "death" else "wait"}
        if exchange.layer == "mcp":
            return {"then": "replace", "value": _mcp_answer(kind)}
        if symptom in _ERRORS:
            return {
                "then": "raise",
                "message": _LOCKED if kind.kind == "locked" else _ERRORS[symptom],
            }
        baseline = self._trial.baseline
        as_text = baseline is not None and exchange.path in baseline.text_tools
        declined = json.dumps(_DECLINED) if as_text else _DECLINED
        return {"then": "replace", "value": declined if symptom == "declined" else _GARBAGE}

    def _end(self, number: int, *, ok: bool, gave_text: bool) -> None:
        exchange, kind = self._begun[number]
        exchange.accepted, exchange.gave_text = ok, gave_text
        if exchange.layer == "database" and ok:
            self._on_commit(exchange.site.service)
        self._trial.clock.note_activity()
        if exchange.layer == "tool":
            requests = (
                e for e in self._trial.history.service_exchanges if e.layer in ("http", "mcp")
            )
            exchange.is_wrapper = any(
                each.time >= exchange.time and self._is_from(each, exchange) for each in requests
            )
        if kind and kind.symptom == "kill":
            self._trial.kill_when_idle()
        elif kind and kind.symptom == "silence":
            self._trial.clock.hold_inside(number, exchange.site.at)

    @staticmethod
    def _is_from(request: ServiceExchange, tool: ServiceExchange) -> bool:
        return not set(tool.during).isdisjoint(request.during)

    def _named(self, layer: Layer, party: str, name: str, arguments: object) -> ServiceExchange:
        body = json.dumps(arguments, sort_keys=True).encode() if arguments else b""
        hints = self._hints.get(name, mcp.ToolHints()) if layer == "mcp" else mcp.ToolHints()
        declared = self._settings.tools.get(name)
        fields = fields_of("", "", body, self._trial.comparable) | {"/0": name}
        key = _key_among(arguments) if isinstance(arguments, Mapping) else None
        return ServiceExchange(
            time=self._trial.clock.now(),
            site=Site("", party),
            method=_VERBS[layer],
            path=name,
            fields=fields,
            is_read=hints.read_only or (declared is not None and declared.read),
            during=self._trial.calls_under_way,
            idempotency_key=_digest(key or (body.decode() + name if hints.idempotent else None)),
            layer=layer,
        )

    def _describe(self, name: str, service: Service, http: HttpRequest) -> ServiceExchange:
        def is_listed(routes: list[str]) -> bool:
            return any(parse_route(route).matches(http.method, http.target) for route in routes)

        comparable, path = self._trial.comparable, http.target.partition("?")[0]
        parts = (http.target, http.headers.get("content-type", ""), http.decoded_body())
        key = _key_among(http.headers | fields_of(*parts, str), service.idempotency_key)
        # Putting the same thing at an address that the client made up is safe to repeat.
        names_its_own = http.method in ("PUT", "DELETE") and RANDOM_ID.search(path)
        if key is None and (names_its_own or is_listed(service.idempotent)):
            key = repr(parts)
        return ServiceExchange(
            time=self._trial.clock.now(),
            site=Site("", name),
            method=http.method,
            path=comparable(path),
            fields=fields_of(*parts, comparable),
            is_read=http.method in ("GET", "HEAD", "OPTIONS") or is_listed(service.reads),
            during=self._trial.calls_under_way,
            idempotency_key=_digest(key),
        )


def _key_among(values: Mapping[str, object], declared: str | None = None) -> str | None:
    for name, value in values.items():
        if value and (_IDEMPOTENCY_KEY.fullmatch(name) or name.lower() == (declared or "").lower()):
            return str(value)
    return None


def _digest(key: str | None) -> str | None:
    return hashlib.sha256(key.encode(errors="replace")).hexdigest() if key else None


def _mcp_answer(kind: ServiceFault) -> Message:
    if kind.symptom in _ERRORS:
        return mcp.error(_ERRORS[kind.symptom])
    declined = kind.symptom == "declined"
    return mcp.text_result(_NEUTRAL if declined else _GARBAGE, is_error=declined)


def _rpc_response(request_id: object, answer: Message) -> HttpResponse:
    return json_response(200, {"jsonrpc": "2.0", "id": request_id} | answer)


def _was_accepted(exchange: ServiceExchange, response: HttpResponse) -> bool:
    if exchange.layer == "mcp":
        return mcp.succeeded(mcp.parse_answer(response.body))
    if response.status >= 300:
        return response.status in (302, 303)  # how a form says that it went through
    try:
        return failure_reason(json.loads(response.body)) is None
    except (ValueError, RecursionError):
        return True
