"""Oracles about what the agent made of the model's replies."""

from shakeout.base.wording import clip
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.history import History, ModelExchange, arrived_whole
from shakeout.wire.conversation import Call, Item, Reply, Request, Text


def truncated_reply(history: History, baseline: Baseline) -> str | None:
    if not history.claims_success:
        return None
    exchanges = history.model_exchanges
    for index, exchange in enumerate(exchanges):
        partial = _partial_reply(exchange)
        if partial is None or any(_replaces(later, exchange) for later in exchanges[index + 1 :]):
            continue
        if _was_used(partial, exchange, history, baseline):
            got = clip(partial.calls[-1].arguments if partial.calls else partial.text, 80)
            return f"the agent claimed success, but {exchange.site.at} stopped at: {got}"
    return None


def history_leak(history: History, _: Baseline) -> str | None:
    exchanges = history.model_exchanges
    for index, exchange in enumerate(exchanges):
        # A reply at its token limit ended properly, and asking to continue it is good practice.
        partial = _partial_reply(exchange) if exchange.delivery.ending != "whole" else None
        # The reply's id is also in its calls' ids and in the mark on its text.
        if partial and any(partial.id.encode() in later.body for later in exchanges[index + 1 :]):
            return f"part of {exchange.site.at}, which never finished, came back in a later request"
    return None


def orphan_call(history: History, _: Baseline) -> str | None:
    for exchange in history.model_exchanges:
        if isinstance(exchange.orphan, Call):
            return (
                f"a request holds a call to {exchange.orphan.name} with no result; it is rejected"
            )
        if exchange.orphan is not None:
            return "a request holds a tool result whose call is missing; it is rejected"
    return None


def _partial_reply(exchange: ModelExchange) -> Reply | None:
    """The part that the agent could read of a reply that never finished."""
    delivery, turn = exchange.delivery, exchange.turn
    if turn is None or delivery.is_finished:
        return None
    return delivery.reply if turn.request.stream or delivery.ending == "whole" else None


def _replaces(later: ModelExchange, earlier: ModelExchange) -> bool:
    if later.turn is None or earlier.turn is None or not arrived_whole(later):
        return False
    if not set(later.turn.labels) & set(earlier.turn.labels):
        return False
    # Several plain questions share one label; only the same question counts as another attempt.
    return (
        bool(later.turn.request.tools) or _topic(earlier.turn.request) in later.turn.request.items
    )


def _topic(request: Request) -> Item | None:
    return next((i for i in request.items if isinstance(i, Text) and i.role == "user"), None)


def _was_used(
    partial: Reply, exchange: ModelExchange, history: History, baseline: Baseline
) -> bool:
    assert exchange.turn is not None
    if exchange.turn.purpose == "call" and partial.calls:
        call = history.calls[partial.calls[-1].id]
        meant = exchange.turn.reply.calls
        if [each.arguments for each in meant] == ["{}"]:
            return False  # its name is all that there is to such a call
        return not call.failed  # a call that was turned down went back to the model as a failure
    # An agent that prints its answers and did not print this one has noticed, and dropped it.
    whole = exchange.turn.reply.text
    prints_answers = bool(whole) and whole in baseline.history.exit.stdout
    return (
        not prints_answers
        or partial.text.strip() in history.exit.stdout
        or partial.id in history.exit.stdout
    )
