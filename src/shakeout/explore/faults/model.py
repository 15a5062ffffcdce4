"""Faults of the model's API, one row each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from shakeout.explore.faults import damage
from shakeout.explore.log.events import Delivery, Ending, Turn
from shakeout.explore.log.marks import PREAMBLE
from shakeout.wire.conversation import TROUBLE_STATUS, Oddity, Reply, Request, Trouble, with_oddity

REFUSAL = "I am sorry, but I cannot help with that."

Strike = Callable[[Turn], Delivery | None]


@dataclass(frozen=True, eq=False)
class ModelFault:
    kind: str
    variant: str | None
    promise: int  # 0 for the faults that most often do harm, up to 2
    rarity: int  # 0 for those that every agent meets in production, up to 2
    story: str  # with {at} for the reply's name
    strike: Strike  # gives None for a turn that it does not suit
    # It strikes every request to that model; those of one round of the SDK's own retries; or the
    # model makes the same call for ever.
    lasts: Literal["for-good", "one-round", "as-a-loop"] | None = None

    @property
    def lasting(self) -> bool:
        return self.lasts in ("for-good", "as-a-loop")


def _http_error(status: int, retry_after: int | None = None) -> Strike:
    return lambda _: Delivery(status=status, retry_after=retry_after)


def _at_once(ending: Ending) -> Strike:
    return lambda turn: Delivery(ending=ending) if _can_end(turn, ending) else None


def _midway(ending: Ending) -> Strike:
    def strike(turn: Turn) -> Delivery | None:
        # Half of a reply that is not streamed is half of its bytes, and holds nothing readable.
        reply = turn.reply
        if turn.request.stream:
            reply = damage.interrupted(reply, whole_calls=turn.request.calls_arrive_whole)
        return Delivery(reply, ending) if _can_end(turn, ending) else None

    return strike


def _can_end(turn: Turn, ending: Ending) -> bool:
    return turn.request.stream or ending != "error"


def _cut(where: Callable[[Reply], Reply | None]) -> Strike:
    def strike(turn: Turn) -> Delivery | None:
        reply = where(turn.reply) if turn.request.stream else None
        if reply is None or (reply.calls and turn.request.calls_arrive_whole):
            return None
        return Delivery(reply, "cut")

    return strike


def _token_limit(turn: Turn) -> Delivery:
    cut = damage.cut_in_text if turn.request.calls_arrive_whole else damage.cut_anywhere
    return Delivery(replace(cut(turn.reply), out_of_tokens=True))


def _bad_arguments(turn: Turn) -> Delivery | None:
    can_break = turn.arguments_are_text and not turn.request.calls_arrive_whole
    reply = damage.malformed(turn.reply) if can_break else None
    return Delivery(reply) if reply else None


def _withheld_call(turn: Turn) -> Delivery | None:
    suits = turn.reply.calls and turn.request.calls_arrive_whole and not turn.request.plain_endings
    return Delivery(Reply(turn.reply.id, call_withheld=True)) if suits else None


def _empty(turn: Turn) -> Delivery:
    return Delivery(Reply(turn.reply.id))


def _repeat_call(turn: Turn) -> Delivery | None:
    twice = replace(turn.reply, calls=turn.reply.calls * 2)
    return Delivery(twice) if turn.purpose == "call" else None


def _preamble(turn: Turn) -> Delivery | None:
    return Delivery(replace(turn.reply, text=PREAMBLE)) if turn.reply.calls else None


def _trouble(trouble: Trouble) -> Strike:
    return lambda _: Delivery(status=TROUBLE_STATUS[trouble], trouble=trouble)


def _refusal(turn: Turn) -> Delivery | None:
    if turn.request.plain_endings:  # no agent could tell it from an answer
        return None
    return Delivery(Reply(turn.reply.id, REFUSAL, refusal="model"))


def _content_filter(turn: Turn) -> Delivery | None:
    if turn.request.plain_endings:
        return None
    got_past = damage.cut_in_text(turn.reply).text if turn.reply.text else ""
    return Delivery(Reply(turn.reply.id, got_past, refusal="filter"))


def _unknown_tool(turn: Turn) -> Delivery | None:
    return Delivery(damage.misnamed(turn.reply)) if turn.purpose == "call" else None


def _wrong_arguments(how: Callable[[Reply, Request], Reply | None]) -> Strike:
    def strike(turn: Turn) -> Delivery | None:
        reply = how(turn.reply, turn.request) if turn.purpose == "call" else None
        return Delivery(reply) if reply else None

    return strike


def _gateway(oddity: Oddity) -> Strike:
    def strike(turn: Turn) -> Delivery | None:
        reply = with_oddity(turn.request, turn.reply, oddity)
        return Delivery(reply) if reply else None

    return strike


def _loop(turn: Turn) -> Delivery | None:
    return Delivery(turn.reply) if turn.purpose == "call" and turn.only_reads else None


# Of the failures that merge into one finding the first is shown, so clearer variants come first.
# fmt: off
MODEL_FAULTS = (
    ModelFault("cut", "inside-number", 0, 1, "{at} ends early, inside a number", _cut(damage.cut_inside_number)),
    ModelFault("repeat-call", None, 0, 2, "{at} holds the same call id twice", _repeat_call),
    ModelFault("empty", None, 0, 2, "{at} comes back empty", _empty),
    ModelFault("cut", "in-text", 0, 1, "{at} ends early, in its text", _cut(damage.cut_in_text)),
    ModelFault("stall", "before-first-byte", 0, 1, "{at} never comes", _at_once("stall")),
    ModelFault("outage", "500", 1, 0, "the provider answers 500 from {at} on", _http_error(500), lasts="for-good"),
    ModelFault("preamble", None, 1, 0, "{at} starts with some text", _preamble),
    ModelFault("token-limit", None, 1, 1, "{at} stops at the token limit", _token_limit),
    ModelFault("reset", "midway", 1, 0, "the connection is reset partway through {at}", _midway("reset")),
    ModelFault("bad-arguments", None, 1, 1, "{at} has arguments that are not JSON", _bad_arguments),
    ModelFault("bad-arguments", "withheld", 1, 1, "{at} ends with MALFORMED_FUNCTION_CALL and no call", _withheld_call),
    ModelFault("long-retry-after", None, 1, 1, "a 429 replaces {at}, asking for an hour's wait if the API can", _http_error(429, 3600)),
    ModelFault("server-error", None, 1, 0, "a 500 replaces {at}", _http_error(500)),
    ModelFault("rate-limit", None, 1, 0, "a 429 replaces {at}, asking for a second's wait if the API can", _http_error(429, 1)),
    ModelFault("outage", "passing", 1, 0, "the provider answers 500 to {at} and to the SDK's retries", _http_error(500), lasts="one-round"),
    ModelFault("context-overflow", "once", 1, 0, "the request for {at} overflows the context", _trouble("context-overflow")),
    ModelFault("refusal", "once", 1, 1, "the model refuses in place of {at}", _refusal),
    ModelFault("unknown-tool", None, 1, 1, "{at} names a tool that is not on offer", _unknown_tool),
    ModelFault("wrong-arguments", "missing-field", 1, 1, "{at} leaves out a required argument", _wrong_arguments(damage.without_an_argument)),
    ModelFault("wrong-arguments", "wrong-type", 1, 1, "{at} has an argument of the wrong type", _wrong_arguments(damage.with_a_wrong_type)),
    ModelFault("gateway-stream", "first-index-1", 1, 1, "a gateway numbers the calls of {at} from 1", _gateway("first-index-1")),
    ModelFault("quota", None, 2, 0, "the quota is used up from {at} on", _trouble("quota"), lasts="for-good"),
    ModelFault("context-overflow", "lasting", 2, 1, "every request overflows the context from {at} on", _trouble("context-overflow"), lasts="for-good"),
    ModelFault("refusal", "lasting", 2, 1, "the model refuses from {at} on", _refusal, lasts="for-good"),
    ModelFault("refusal", "content-filter", 2, 1, "the content filter stops {at}", _content_filter),
    ModelFault("gateway-stream", "comments", 2, 1, "a gateway adds comments to {at}", _gateway("comments")),
    ModelFault("gateway-stream", "empty-choices", 2, 1, "a gateway adds chunks with no choices to {at}", _gateway("empty-choices")),
    ModelFault("cut", "inside-string", 2, 1, "{at} ends early, inside a string", _cut(damage.cut_inside_string)),
    ModelFault("cut", "between-fields", 2, 1, "{at} ends early, between two fields", _cut(damage.cut_between_fields)),
    ModelFault("error-event", "midway", 2, 1, "an error event interrupts {at}", _midway("error")),
    ModelFault("stall", "midway", 2, 1, "{at} falls silent partway through", _midway("stall")),
    ModelFault("outage", "429", 2, 0, "the provider answers 429 from {at} on", _http_error(429, 1), lasts="for-good"),
    ModelFault("reset", "before-first-byte", 2, 0, "the connection is reset before {at}", _at_once("reset")),
    ModelFault("error-event", "before-first-byte", 2, 1, "an error event replaces {at}", _at_once("error")),
    ModelFault("loop", None, 2, 2, "the model repeats {at} for ever", _loop, lasts="as-a-loop"),
)
# fmt: on
