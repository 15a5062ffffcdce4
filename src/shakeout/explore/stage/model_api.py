"""The model's API for one trial: the stand-in's replies, with the faults that are due."""

import json
import re
from contextlib import suppress
from dataclasses import replace

from shakeout.explore.faults import type_of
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
_USUAL_ROUND = 3  # sends, for a client that does not number its retries


class ModelApi:
    def __init__(self, trial: Trial, model: StandIn) -> None:
        self.unserved: dict[str, None] = {}
        self._trial = trial
        self._model = model
        self._provider = Provider()
        self._outages: dict[tuple[str, str], tuple[Fault | None, int]] = {}  # and its sends so far
        self._looping: tuple[Fault | None, Intent] | None = None
        self._unfinished: list[str] = []  # ids of replies
        self._replies = 0

    async def serve(self, http: HttpRequest, connection: Connection) -> None:
        path, body = http.target.partition("?")[0].rstrip("/"), http.decoded_body()
        dialect = self._provider.dialect_for(http.method, path)
        if dialect is None:
            return connection.send(self._answer_aside(http, path, body))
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
        call, intent = self._take_turn(request, dialect, frames, echoes, _sdk_retries(http))
        await self._trial.before_answering(call, connection)
        if connection.is_gone and call.move:
            return None
        self._deliver(call, intent, request, dialect)
        response = response_for(call.delivery, request, dialect)
        return await self._end(connection, response, call, _advertised_timeout(http))

    def _answer_aside(self, http: HttpRequest, path: str, body: bytes) -> HttpResponse:
        if (aside := self._provider.answer_aside(http.method, http.target, body)) is not None:
            return json_response(200, aside)
        self.unserved[what := f"{http.method} {path} of the model's API"] = None
        return not_served(what)

    def _reject(self, call: RejectedCall) -> None:
        if self._trial.record(self._trial.strike(call)[0]).occurrence > MOST_STRIKES:
            self._trial.stop(
                Stop("storm", f"a rejected request was sent over {MOST_STRIKES} times")
            )

    def _take_turn(
        self,
        request: Request,
        dialect: Dialect,
        frames: Frames,
        echoes: frozenset[str],
        sdk_retries: str | None,
    ) -> tuple[ModelCall, Intent]:
        trial = self._trial
        trial.files.look()
        open_before = trial.calls_under_way
        intent, fault = self._model.decide(request), None
        answered = [
            trial.recorder.tool_calls[i] for i in open_before if i not in trial.calls_under_way
        ]
        trial.offered_tools |= dict.fromkeys(request.tools)
        if self._looping and all(name in request.tools for name, _ in self._looping[1].calls):
            fault, intent = self._looping
        turn = self._turn_for(intent, request, dialect)
        draft = ModelCall(
            place=intent.place,
            turn=turn,
            delivery=Delivery(turn.reply),
            echoes=echoes,
            dialect=dialect.name,
            frames=frames,
            cause=answered[-1].id if answered else trial.latest,
        )
        scope = (dialect.name, request.model)  # a failover to another model gets out of an outage
        call, kind = trial.strike(draft, self._outage(scope, sdk_retries) or fault)
        if call.fault and isinstance(kind, ModelFault) and (delivery := kind.strike(turn)):
            if not dialect.says_how_long_to_wait:  # so the agent cannot be blamed for not waiting
                delivery = replace(delivery, retry_after=None)
            call = replace(call, delivery=delivery)
            if kind.lasts == "as-a-loop":
                self._looping = (call.fault, intent)
            elif kind.lasts:
                sends = self._outages.get(scope, (None, 0))[1] + 1
                self._outages[scope], trial.clock.in_outage = (call.fault, sends), True
        elif isinstance(kind, ServiceFault):  # a kill
            call = replace(call, delivery=Delivery(ending="stall"))
            if kind.acts:  # the provider has finished, and stored, a reply that is never read
                dialect.remember(request, turn.reply, finished=True)
        call = trial.record(call)
        if isinstance(kind, ServiceFault):
            trial.kill_when_idle(call)
        if self._replies > MOST_MODEL_CALLS:
            trial.stop(Stop("unknown", f"the agent made over {MOST_MODEL_CALLS:,} model calls"))
        return call, intent

    def _outage(self, scope: tuple[str, str], sdk_retries: str | None) -> Fault | None:
        """`sdk_retries` is the SDK's own count, which starts again when another layer retries."""
        fault, sends = self._outages.get(scope, (None, 0))
        kind = fault and type_of(fault)
        if isinstance(kind, ModelFault) and kind.lasts == "one-round":
            is_over = sends >= _USUAL_ROUND if sdk_retries is None else sdk_retries == "0"
            if is_over:
                del self._outages[scope]
                return None
        return fault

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
                    is_slip=made != meant
                    and call.delivery.is_finished
                    and _is_json(made.arguments),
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
        words = "Rate limit reached" if delivery.status == 429 else "The server had an error"
        message = MARKER if delivery.trouble else f"{words} ({MARKER})"
        error, hints = dialect.failure(
            delivery.status, message, delivery.retry_after, delivery.trouble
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
    headers = [("content-type", dialect.stream_type), ("cache-control", "no-cache")]
    return HttpResponse(200, events, headers, chunked=True)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _sdk_retries(http: HttpRequest) -> str | None:
    if attempt := re.search(r"attempt=(\d{1,4})", http.headers.get("amz-sdk-request", "")):
        return str(int(attempt[1]) - 1)
    return http.headers.get("x-stainless-retry-count")


def _advertised_timeout(http: HttpRequest) -> float | None:
    for name in ("x-stainless-read-timeout", "x-stainless-timeout"):
        with suppress(KeyError, ValueError):
            return float(http.headers[name])
    return None


def _about_orphan(orphan: Call | Result) -> str:
    if isinstance(orphan, Call):
        return f"the call `{orphan.id}` to `{orphan.name}` is not followed by its result"
    return f"the result for `{orphan.call_id}` does not follow a call with that id"
