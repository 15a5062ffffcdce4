"""One run in progress: answers the agent's requests, injects the faults and records the history."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from shakeout.explore.faults import suits, type_of
from shakeout.explore.faults.damage import PREAMBLE
from shakeout.explore.faults.model import ModelFault
from shakeout.explore.faults.service import ServiceFault
from shakeout.explore.judge.baseline import Baseline, plain_route
from shakeout.explore.judge.oracles.waiting import MOST_TURNS
from shakeout.explore.judge.results import MARKER
from shakeout.explore.log.history import (
    Delivery,
    Ending,
    Exchange,
    History,
    ModelExchange,
    ServiceExchange,
    Stop,
    ToolCall,
    Turn,
)
from shakeout.explore.log.schedule import Fault, Site
from shakeout.explore.stage.server import Connection, HttpRequest, HttpResponse, json_response
from shakeout.explore.stage.timing import TrialClock
from shakeout.explore.standin.model import Intent, StandIn
from shakeout.launch.launcher import Launcher
from shakeout.wire.conversation import Call, Rejection, Reply, Request, Result, first_orphan
from shakeout.wire.dialect import Dialect
from shakeout.wire.provider import Provider

MOST_MODEL_CALLS = 1_000
_REJECTED = "a rejected request"
_OUR_IDS = re.compile(r"(?<!\[)\b(?:[a-z]+[-_])?shk\d{4}\w*")
_EVENT_STREAM = [("content-type", "text/event-stream"), ("cache-control", "no-cache")]


class Trial:
    def __init__(
        self,
        history: History,
        model: StandIn,
        baseline: Baseline | None,
        clock: TrialClock,
        *,
        stop: Callable[[Stop], None],
        neutral: Callable[[str], str],
        agent: Launcher,
    ) -> None:
        """`neutral` takes secrets, and whatever is particular to this stage, out of a text."""
        self.history = history
        self._model = model
        self.baseline = baseline
        self.clock = clock
        self.stop = stop
        self.neutral = neutral
        self._agent = agent
        self.was_killed = False
        self.offered_tools: dict[str, None] = {}
        self._provider = Provider()
        self._due = {fault.site: fault for fault in history.schedule.faults}
        self._visits: Counter[tuple[str, str]] = Counter()
        self._lasting: dict[object, Fault] = {}  # by what they keep on striking
        self._strikes: Counter[Fault] = Counter()
        self._looping: tuple[Fault, Intent] | None = None
        self._open_calls: dict[str, tuple[str, ...]] = {}  # ids, by the reply that made them
        self._open_at_kill: list[str] = []
        self._replies = 0

    async def serve_model(self, http: HttpRequest, connection: Connection) -> None:
        path, body = http.target.partition("?")[0].rstrip("/"), http.decoded_body()
        dialect = self._provider.dialect_for(http.method, path)
        if dialect is None:
            aside = self._provider.answer_aside(http.method, path, body)
            if aside is None:
                return self.not_served(connection, f"{http.method} {path} of the model's API")
            return connection.send(json_response(200, aside))
        exchange = ModelExchange(self.clock.now(), Site(_REJECTED), body, Delivery(status=400))
        try:
            request = dialect.parse(body, http.target)
            exchange.orphan = first_orphan(request.items, adjacent=dialect.results_are_adjacent)
            if exchange.orphan is not None:
                raise Rejection(_about_orphan(exchange.orphan))
        except Rejection as rejection:
            exchange.rejection = str(rejection)
            self._record(exchange)
            error = dialect.error(rejection.status, str(rejection), rejection.code)
            return connection.send(json_response(rejection.status, error))
        self._take_turn(exchange, request, dialect)
        if exchange.fault and exchange.fault.kind == "kill":
            self.kill_when_idle()
        response = _response_for(exchange.delivery, request, dialect)
        advertised = _advertised_timeout(http)
        return await self._end(connection, response, exchange.delivery.ending, exchange, advertised)

    def _take_turn(self, exchange: ModelExchange, request: Request, dialect: Dialect) -> None:
        intent = self._model.decide(request)
        self.offered_tools |= dict.fromkeys(request.tools)
        fault = None
        if self._looping and all(name in request.tools for name, _ in self._looping[1].calls):
            fault, intent = self._looping
        exchange.site = self._visit(intent.at)
        exchange.turn = turn = self._turn_for(intent, request, dialect)
        exchange.delivery = Delivery(turn.reply)
        scope = (dialect.name, request.model)  # a failover to another model gets out of an outage
        fault = self._lasting.get(scope) or fault or self._due.get(exchange.site)
        kind = fault and type_of(fault)
        if fault and isinstance(kind, ModelFault) and (delivery := kind.strike(turn)):
            exchange.fault, exchange.delivery = fault, delivery
            if kind.lasting and delivery.reply is None:
                self._lasting[scope], self.clock.in_outage = fault, True
            elif kind.lasting:
                self._looping = (fault, intent)
        elif isinstance(kind, ServiceFault) and suits(kind, exchange, self.history):  # a kill
            exchange.fault, exchange.delivery = fault, Delivery(ending="stall")
            if kind.acts:  # the provider has finished, and stored, a reply that is never read
                dialect.remember(request, turn.reply, finished=True)
        self._record(exchange)
        sent = exchange.delivery.reply
        if sent is None or not (request.stream or exchange.delivery.ending == "whole"):
            return
        dialect.remember(request, sent, finished=exchange.delivery.ending == "whole")
        if exchange.site.occurrence > 1:
            # It has gone back in the conversation, so the killed process's calls are not resumed.
            while self._open_at_kill:
                self._open_calls.pop(self._open_at_kill.pop(), None)
        self._open_calls[intent.at] = tuple(dict.fromkeys(call.id for call in sent.calls))
        for label, meant, call in zip(intent.labels, turn.reply.calls, sent.calls, strict=False):
            is_answer = intent.purpose != "call"
            self.history.calls[call.id] = ToolCall(
                label, call, call == meant, is_answer, intent.earlier
            )

    def _turn_for(self, intent: Intent, request: Request, dialect: Dialect) -> Turn:
        self._replies += 1
        name = f"shk{self._replies:04d}"
        calls = tuple(
            Call(f"{dialect.call_id_prefix}{name}c{index}z", tool, arguments)
            for index, (tool, arguments) in enumerate(intent.calls)
        )
        return Turn(
            request,
            Reply(name, intent.text, calls),
            intent.purpose,
            intent.labels,
            arguments_are_text=request.stream or dialect.whole_arguments_are_text,
            only_reads=self.baseline is None or self.baseline.writing.isdisjoint(intent.labels),
        )

    @property
    def calls_under_way(self) -> tuple[str, ...]:
        calls = self.history.calls
        return tuple(i for ids in self._open_calls.values() for i in ids if not calls[i].result)

    def begin_action(self, exchange: ServiceExchange) -> ServiceFault | None:
        """Give an action its site, record it, and tell which fault strikes it."""
        at = self.baseline.place_of(exchange) if self.baseline else plain_route(exchange)
        exchange.site = self._visit(at, exchange.site.service)
        fault = self._lasting.get(exchange.site.place) or self._due.get(exchange.site)
        kind = type_of(fault) if fault else None
        if not isinstance(kind, ServiceFault) or not suits(kind, exchange, self.history):
            kind = None
        if fault and kind:
            exchange.fault = fault
            if kind.lasting:
                self._lasting[exchange.site.place] = fault
        self._record(exchange)
        return kind

    def kill_when_idle(self) -> None:
        """Its other threads get to finish first, so that the kill lands alike every time."""

        async def kill() -> None:
            await self.clock.until_idle(hooked=self._agent.is_hooked)
            self.was_killed, self._open_at_kill = True, list(self._open_calls)
            self.clock.is_dying = True
            self._agent.stop()

        self.clock.spawn(kill())

    def comparable(self, text: str) -> str:
        return self.neutral(without_our_marks(text))

    def _visit(self, at: str, service: str = "") -> Site:
        self._visits[at, service] += 1
        return Site(at, service, self._visits[at, service])

    def _record(self, exchange: Exchange) -> None:
        self.history.exchanges.append(exchange)
        self.clock.note_activity(fault=exchange.fault is not None)
        if exchange.fault:
            self._strikes[exchange.fault] += 1
            if self._strikes[exchange.fault] > MOST_TURNS:
                self.stop(Stop("storm", _about_storm(exchange.fault)))
        if self._replies > MOST_MODEL_CALLS:
            self.stop(Stop("unknown", f"the agent made over {MOST_MODEL_CALLS:,} model calls"))
        elif exchange.site.at == _REJECTED and self._visit(_REJECTED).occurrence > MOST_TURNS:
            self.stop(Stop("storm", f"a rejected request was sent over {MOST_TURNS} times"))

    async def _end(
        self,
        connection: Connection,
        response: HttpResponse | None,
        ending: Ending,
        exchange: Exchange,
        advertised: float | None,
    ) -> None:
        if response is not None:
            connection.send(response, finish=ending not in ("reset", "stall"))
        if ending == "stall":
            await self.clock.hold(connection, exchange.site.at, advertised)
        elif ending == "reset":
            if response is not None:
                await self.clock.until_idle(hooked=self._agent.is_hooked)
            connection.reset()

    def not_served(self, connection: Connection, what: str) -> None:
        if what not in self.history.unserved:
            self.history.unserved.append(what)
        connection.send(
            json_response(404, {"error": {"message": f"Shakeout does not serve {what}"}})
        )


def _response_for(delivery: Delivery, request: Request, dialect: Dialect) -> HttpResponse | None:
    reply, ending = delivery.reply, delivery.ending
    if delivery.status != 200:
        trouble = "Rate limit reached" if delivery.status == 429 else "The server had an error"
        error, hints = dialect.failure(
            delivery.status, f"{trouble} ({MARKER})", delivery.retry_after
        )
        response = json_response(delivery.status, error)
        response.headers += hints
        return response
    if reply is None and ending != "error":
        return None
    if reply is not None and not request.stream:
        return json_response(200, dialect.whole(request, reply))
    events = dialect.stream(request, reply, finished=ending == "whole") if reply else b""
    if ending == "error":
        events += dialect.error_event(f"The server is overloaded ({MARKER})")
    return HttpResponse(200, events, _EVENT_STREAM, chunked=True)


def without_our_marks(text: str) -> str:
    """Without what the stand-in model itself varies from trial to trial."""
    return _OUR_IDS.sub("<id>", text.replace(PREAMBLE, ""))


def _advertised_timeout(http: HttpRequest) -> float | None:
    for name in ("x-stainless-read-timeout", "x-stainless-timeout"):
        with suppress(KeyError, ValueError):
            return float(http.headers[name])
    return None


def _about_orphan(orphan: Call | Result) -> str:
    if isinstance(orphan, Call):
        return f"the call `{orphan.id}` to `{orphan.name}` is not followed by its result"
    return f"the result for `{orphan.call_id}` does not follow a call with that id"


def _about_storm(fault: Fault) -> str:
    if fault.kind == "loop":
        return f"the agent followed a looping model past {MOST_TURNS} turns"
    what = fault.site.at if fault.site.service else f"the request for {fault.site.at}"
    return f"{what} was sent over {MOST_TURNS} times"
