"""The model's API for one trial: the stand-in's replies, with the faults that are due."""

from contextlib import suppress
from dataclasses import replace

from shakeout.explore.faults import suits, type_of
from shakeout.explore.faults.model import ModelFault
from shakeout.explore.faults.service import ServiceFault
from shakeout.explore.log.events import Delivery, ModelCall, RejectedCall, Stop, ToolCall, Turn
from shakeout.explore.log.fields import digest_of
from shakeout.explore.log.frames import Frames
from shakeout.explore.log.marks import MARKER, reply_id
from shakeout.explore.log.places import ReplyPlace
from shakeout.explore.log.schedule import Fault
from shakeout.explore.stage.server import Connection, HttpRequest, HttpResponse, json_response
from shakeout.explore.stage.trial import MOST_STRIKES, Trial, not_served
from shakeout.explore.standin.model import Intent, StandIn
from shakeout.wire.conversation import Call, Rejection, Reply, Request, Result, first_orphan
from shakeout.wire.dialect import Dialect
from shakeout.wire.provider import Provider

MOST_MODEL_CALLS = 1_000
_EVENT_STREAM = [("content-type", "text/event-stream"), ("cache-control", "no-cache")]


class ModelApi:
    def __init__(self, trial: Trial, model: StandIn) -> None:
        self.unserved: dict[str, None] = {}
        self._trial = trial
        self._model = model
        self._provider = Provider()
        self._outages: dict[tuple[str, str], Fault] = {}  # by dialect and model
        self._looping: tuple[Fault, Intent] | None = None
        self._unfinished: list[str] = []  # ids of replies
        self._replies = 0

    async def serve(self, http: HttpRequest, connection: Connection) -> None:
        path, body = http.target.partition("?")[0].rstrip("/"), http.decoded_body()
        dialect = self._provider.dialect_for(http.method, path)
        if dialect is None:
            return connection.send(self._answer_aside(http.method, path, body))
        frames, orphan = self._trial.frames_of(connection), None
        # A reply's id is also in its calls' ids and in the mark on its text.
        echoes = frozenset(each for each in self._unfinished if each.encode() in body)
        try:
            request = dialect.parse(body, http.target)
            orphan = first_orphan(request.items, adjacent=dialect.results_are_adjacent)
            if orphan is not None:
                raise Rejection(_about_orphan(orphan))
        except Rejection as rejection:
            rejected = RejectedCall(
                place=ReplyPlace("rejected"),
                reason=str(rejection),
                digest=digest_of(body),
                orphan=orphan,
                echoes=echoes,
            )
            self._reject(replace(rejected, frames=frames, cause=self._trial.latest))
            error = dialect.error(rejection.status, str(rejection), rejection.code)
            return connection.send(json_response(rejection.status, error))
        call = self._take_turn(request, dialect, frames, echoes)
        response = response_for(call.delivery, request, dialect)
        return await self._end(connection, response, call, _advertised_timeout(http))

    def _answer_aside(self, method: str, path: str, body: bytes) -> HttpResponse:
        if (aside := self._provider.answer_aside(method, path, body)) is not None:
            return json_response(200, aside)
        self.unserved[what := f"{method} {path} of the model's API"] = None
        return not_served(what)

    def _reject(self, call: RejectedCall) -> None:
        occurrence, _ = self._trial.visit(call.place)
        self._trial.record(replace(call, occurrence=occurrence))
        if occurrence > MOST_STRIKES:
            self._trial.stop(
                Stop("storm", f"a rejected request was sent over {MOST_STRIKES} times")
            )

    def _take_turn(
        self, request: Request, dialect: Dialect, frames: Frames, echoes: frozenset[str]
    ) -> ModelCall:
        trial = self._trial
        open_before = trial.calls_under_way
        intent, fault = self._model.decide(request), None
        answered = [
            trial.recorder.tool_calls[i] for i in open_before if i not in trial.calls_under_way
        ]
        trial.offered_tools |= dict.fromkeys(request.tools)
        if self._looping and all(name in request.tools for name, _ in self._looping[1].calls):
            fault, intent = self._looping
        occurrence, due = trial.visit(intent.place)
        turn = self._turn_for(intent, request, dialect)
        call = ModelCall(
            place=intent.place,
            occurrence=occurrence,
            turn=turn,
            delivery=Delivery(turn.reply),
            echoes=echoes,
            frames=frames,
            cause=answered[-1].id if answered else trial.latest,
        )
        scope = (dialect.name, request.model)  # a failover to another model gets out of an outage
        fault = self._outages.get(scope) or fault or due
        kind = fault and type_of(fault)
        is_killed = isinstance(kind, ServiceFault) and suits(kind, call, trial.terms)
        if fault and isinstance(kind, ModelFault) and (delivery := kind.strike(turn)):
            call = replace(call, fault=fault, delivery=delivery)
            if kind.lasting and delivery.reply is None:
                self._outages[scope], trial.clock.in_outage = fault, True
            elif kind.lasting:
                self._looping = (fault, intent)
        elif is_killed and isinstance(kind, ServiceFault):
            call = replace(call, fault=fault, delivery=Delivery(ending="stall"))
            if kind.acts:  # the provider has finished, and stored, a reply that is never read
                dialect.remember(request, turn.reply, finished=True)
        call = trial.record(call)
        if is_killed:
            trial.kill_when_idle(call)
        if self._replies > MOST_MODEL_CALLS:
            trial.stop(Stop("unknown", f"the agent made over {MOST_MODEL_CALLS:,} model calls"))
        self._deliver(call, intent, request, dialect)
        return call

    def _deliver(self, call: ModelCall, intent: Intent, request: Request, dialect: Dialect) -> None:
        trial, sent, is_whole = self._trial, call.delivery.reply, call.delivery.ending == "whole"
        if sent is None or not (request.stream or is_whole):
            return
        dialect.remember(request, sent, finished=is_whole)
        self._unfinished += [] if is_whole else [sent.id]
        if call.occurrence > 1:
            # It has gone back in the conversation, so the killed process's calls are not resumed.
            while trial.open_at_kill:
                trial.open_calls.pop(trial.open_at_kill.pop(), None)
        trial.open_calls[call.place] = tuple(dict.fromkeys(each.id for each in sent.calls))
        for label, meant, made in zip(
            intent.labels, call.turn.reply.calls, sent.calls, strict=False
        ):
            trial.recorder.add(
                ToolCall(
                    cause=call.id,
                    label=label,
                    call=made,
                    whole=made == meant,
                    is_answer=intent.purpose != "call",
                    earlier=intent.earlier,
                )
            )

    def _turn_for(self, intent: Intent, request: Request, dialect: Dialect) -> Turn:
        self._replies += 1
        name, baseline = reply_id(self._replies), self._trial.baseline
        calls = tuple(
            Call(f"{dialect.call_id_prefix}{name}c{index}z", tool, arguments)
            for index, (tool, arguments) in enumerate(intent.calls)
        )
        return Turn(
            replace(request, body={}),  # it would double the size of every log
            Reply(name, intent.text, calls),
            intent.purpose,
            intent.labels,
            arguments_are_text=request.stream or dialect.whole_arguments_are_text,
            only_reads=baseline is None or baseline.writing.isdisjoint(intent.labels),
        )

    async def _end(
        self,
        connection: Connection,
        response: HttpResponse | None,
        call: ModelCall,
        advertised: float | None,
    ) -> None:
        ending, clock = call.delivery.ending, self._trial.clock
        if response is not None:
            connection.send(response, finish=ending not in ("reset", "stall"))
        if ending == "stall":
            await clock.hold(connection, str(call.place), advertised)
        elif ending == "reset":
            if response is not None:
                await clock.until_idle(hooked=self._trial.agent.is_hooked)
            connection.reset()


def response_for(delivery: Delivery, request: Request, dialect: Dialect) -> HttpResponse | None:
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


def _advertised_timeout(http: HttpRequest) -> float | None:
    for name in ("x-stainless-read-timeout", "x-stainless-timeout"):
        with suppress(KeyError, ValueError):
            return float(http.headers[name])
    return None


def _about_orphan(orphan: Call | Result) -> str:
    if isinstance(orphan, Call):
        return f"the call `{orphan.id}` to `{orphan.name}` is not followed by its result"
    return f"the result for `{orphan.call_id}` does not follow a call with that id"
