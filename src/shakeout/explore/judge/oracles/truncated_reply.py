"""Success is claimed on a reply that never finished."""

from collections.abc import Iterator

from shakeout.base.wording import clip
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.oracles.false_success import EXITS_WELL
from shakeout.explore.judge.verdicts import CHECK_THE_FINISH, REPLY_CHECKS, Cause, Harm, Oracle
from shakeout.explore.judge.words import Words
from shakeout.explore.log.events import ModelCall
from shakeout.wire.conversation import Item, Reply, Request, Text

HALF_A_REPLY = Cause("Half a reply passes for a whole one", CHECK_THE_FINISH, REPLY_CHECKS)


def truncated_reply(run: Comparison) -> Iterator[Harm]:
    calls = run.log.model_calls
    for index, call in enumerate(calls):
        partial = call.readable_part
        if partial is None or run.claims.in_turn(run.claims.turn_of(call)) != "success":
            continue
        if not any(_replaces(each, call) for each in calls[index + 1 :]) and _was_used(
            partial, call, run
        ):
            got = clip(partial.calls[-1].arguments if partial.calls else partial.text, 80)
            said = f"the agent claimed success, but {call.place} stopped at: {got}"
            # An agent that gave up at the broken call has not used it, though it ends as a success.
            is_last = bool(partial.calls) and call is calls[-1] and not run.changed
            if is_last and not run.missing and run.skips_a_tool:
                yield Harm(EXITS_WELL, said, call)
            else:
                yield Harm(HALF_A_REPLY, said, call, is_secondary=is_last and bool(run.missing))
            return


def _replaces(later: ModelCall, earlier: ModelCall) -> bool:
    if not later.arrived_whole or not set(later.turn.labels) & set(earlier.turn.labels):
        return False
    # Several plain questions share one label; only the same question counts as another attempt.
    request = later.turn.request
    return bool(request.tools) or _topic(earlier.turn.request) in request.items


def _topic(request: Request) -> Item | None:
    return next((i for i in request.items if isinstance(i, Text) and i.role == "user"), None)


def _was_used(partial: Reply, call: ModelCall, run: Comparison) -> bool:
    if call.turn.purpose == "call" and partial.calls:
        if [each.arguments for each in call.turn.reply.calls] == ["{}"]:
            return False  # its name is all that there is to such a call
        # A call that was turned down went back to the model as a failure.
        return not run.log.tool_calls[partial.calls[-1].id].failed
    # An agent that passes its answers on and did not pass this one on has noticed, and dropped it.
    whole, printed = call.turn.reply.text, run.log.ended.stdout
    is_printed = bool(whole) and whole in run.baseline.log.ended.stdout
    if not is_printed and not any(each.delivers_words for each in run.baseline.required):
        return True
    sent = (value for each in run.effects for value in each.fields.values())
    return partial.id in printed or any(map(Words.of([call]).are_in, (printed, *sent)))


ORACLE = Oracle("truncated-reply", truncated_reply, gravity=1)
