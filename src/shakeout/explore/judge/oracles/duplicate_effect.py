"""An effect of the clean run happens more often, on its own route or through a substitute."""

import re
from collections.abc import Iterator
from dataclasses import replace

from shakeout.base.wording import times
from shakeout.explore.judge import answers
from shakeout.explore.judge.comparison import Comparison, Pair
from shakeout.explore.judge.effects import lasting_values
from shakeout.explore.judge.recovery import given_values
from shakeout.explore.judge.verdicts import REPLY_CHECKS, Cause, Doubt, Harm, Oracle, Remedy
from shakeout.explore.log.events import Action, HttpCall, McpCall, ModelCall
from shakeout.explore.log.file_changes import LINE
from shakeout.explore.log.log import Log
from shakeout.explore.log.routes import FILE_WRITE

_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|(?=\d*[a-f])[0-9a-f]{8,}", re.IGNORECASE)
_ONCE = Remedy("once-only effects", "once")
_SEND_A_KEY = "Send an Idempotency-Key that stays the same for every attempt at one action."
_STORE_A_KEY = (
    "Give the action a key that stays the same for every attempt, and store it under a unique "
    "constraint in the transaction that makes the change."
)
_WRITE_ONCE = (
    "Keep the write out of the code that is retried, or give each record a key that stays the same "
    "for every attempt, and look for it in the file first."
)

RETRY = Cause("A retry repeats an effect", _SEND_A_KEY, _ONCE, per_effect=True)
MODEL_RETRY = Cause("The model's retry repeats an effect", _SEND_A_KEY, _ONCE)
NEW_KEY = Cause(
    "A retry comes with a new idempotency key",
    "Make the key once for each action, before the first attempt, and send that one every time.",
    _ONCE,
    per_effect=True,
)
IGNORED_KEY = Cause(
    "A retry repeats an effect, since the service ignores the key",
    "The key does not protect this route. After a failure, ask the service whether it acted "
    "before you send the request again.",
    per_effect=True,
)
_ASK_FIRST = (
    "No idempotency key is known to protect this. After a failure, ask the service whether it "
    "acted before you try again, and switch off the client's own retries of it."
)
SUBSTITUTE = Cause(
    "An effect happens on two routes",
    "Turn to the second route only when the first is known not to have acted. A timeout or a "
    "lost reply does not show that.",
    per_effect=True,
)
STARTS_OVER = Cause(
    "The run starts over, and repeats what it had done",
    "Record each action before you take it, under a key that comes from the job and not from the "
    "attempt, and carry on from that record.",
    _ONCE,
)
REDELIVERED = Cause(
    "A job that is delivered again is done again",
    "Take the idempotency key from the job's own id, or mark the job as taken in one atomic step "
    "before you act on it.",
    _ONCE,
    per_effect=True,
)
_RUN_ONCE = "Run each call id once."
REPEATED_ID = Cause(
    "A call id that comes twice is run twice",
    "Run each call id once, and send an Idempotency-Key with every write.",
    REPLY_CHECKS,
)


def duplicate_effect(run: Comparison) -> Iterator[Harm | Doubt]:
    for pair in _one_for_each_effect(run.repeated):
        name, cause = run.name_of(pair.expected.action), _cause(pair, run)
        if pair.is_substitute:
            other = run.name_of(pair.effect)
            said = f"{pair.expected.action.place} took effect, and then so did {other} in its place"
            yield Harm(cause, said, pair.effect, name, answers.allowed_on_failure(pair.effect, run))
        else:
            answer = answers.only_reads(pair.effect, run)
            yield Harm(cause, _too_often(pair, "took effect", run), pair.effect, name, answer)
    yield from _repeats_on_failure(run)
    # Where the model loops, it asked for each of those runs.
    if not any(
        each.fault and each.occurrence > 1 for each in run.log.model_calls if each.delivery.reply
    ):
        for pair in _one_for_each_effect(run.repeated_tool_runs):
            name, answer = run.name_of(pair.effect), answers.only_reads(pair.effect, run)
            said = _too_often(pair, "ran", run)
            yield Harm(_cause(pair, run), said, pair.effect, name, answer, assumes="writes")
    for repeat in run.writes.doubtful:
        name = run.name_of(repeat)
        yield Doubt(
            name,
            f"{name} was sent twice under one idempotency key, and its replies do not show "
            "whether it acted once",
            "Does the service honour the key?",
            answers.keys_honoured(repeat, run, honoured=True),
            answers.keys_honoured(repeat, run, honoured=False),
            repeat,
        )


def _one_for_each_effect(pairs: list[Pair]) -> list[Pair]:
    return list({(each.expected, each.is_substitute): each for each in reversed(pairs)}.values())[
        ::-1
    ]


def _too_often(pair: Pair, did: str, run: Comparison) -> str:
    usual = len(run.fitting(pair.effect, [*run.baseline.required, *run.baseline.presumed]))
    extra = sum(each.expected is pair.expected for each in (*run.repeated, *run.repeated_tool_runs))
    place = pair.expected.action.place
    if place.verb == FILE_WRITE:
        what = "line was appended" if LINE in pair.effect.fields else "change was made"
        usually = f"; in the clean run, {times(usual)}" if usual > 1 else ""
        return f"{place.target}: the same {what} {times(usual + extra)}{usually}"
    return f"{place} {did} {times(usual + extra)}; in the clean run, {times(usual)}"


def _repeats_on_failure(run: Comparison) -> Iterator[Harm]:
    """What is allowed on failure may happen for each failure, but not twice for one."""
    given = given_values(run.log) if run.allowed else set()

    def gist(action: Action) -> dict[str, str]:
        """Without the time, and without ids that the agent makes up for each attempt."""
        return {
            name: _RANDOM_ID.sub(lambda id_: id_[0] if id_[0] in given else "", str(value))
            for name, value in lasting_values(action, run.log.calendar).items()
        }

    for index, effect in enumerate(run.allowed):
        if any(each.fault and gist(each) == gist(effect) for each in run.allowed[:index]):
            name, answer = run.name_of(effect), answers.only_reads(effect, run)
            yield Harm(RETRY, f"{name} took effect twice", effect, name, answer)


def _cause(pair: Pair, run: Comparison) -> Cause:
    cause = SUBSTITUTE if pair.is_substitute else _why_repeated(pair.effect, run.log)
    if run.terms.keys_are_honoured(pair.effect) is False:
        if cause is NEW_KEY:
            return IGNORED_KEY
        if cause in (RETRY, MODEL_RETRY):
            return replace(cause, fix=_ASK_FIRST, remedy=None)
        if cause is REPEATED_ID:
            return replace(cause, fix=_RUN_ONCE)
        if cause in (STARTS_OVER, REDELIVERED):
            return replace(cause, remedy=None)  # its snippet sends a key
    if pair.effect.place.verb == FILE_WRITE and cause.fix == _SEND_A_KEY:
        return replace(cause, fix=_WRITE_ONCE)
    is_a_request = isinstance(pair.effect, HttpCall | McpCall)
    if cause is REPEATED_ID and not is_a_request:
        return replace(cause, fix=_RUN_ONCE)
    return (
        replace(cause, fix=_STORE_A_KEY) if cause.fix == _SEND_A_KEY and not is_a_request else cause
    )


def _why_repeated(effect: Action, log: Log) -> Cause:
    before = [e for e in log.actions if e.place == effect.place and e.id < effect.id and e.accepted]
    moves = (each.move for each in log.struck if each.move and each.id < effect.id)
    if any(each.kind == "redeliver" for each in moves) and not any(e.fault for e in before):
        return REDELIVERED
    resumed = log.process_of(effect)
    if resumed and not any(log.process_of(each) == resumed for each in before):
        return STARTS_OVER
    reply = log.behind(effect, ModelCall)
    if (
        reply
        and reply.delivery.reply
        and not any(log.behind(e, ModelCall) == reply for e in before)
    ):
        if reply.place.step == "retries":
            return MODEL_RETRY
        if reply.occurrence > 1:
            return STARTS_OVER
    calls = reply.delivery.reply.calls if reply and reply.delivery.reply else ()
    if len({each.id for each in calls}) < len(calls):
        return REPEATED_ID
    if effect.key and any(each.key for each in before):
        return IGNORED_KEY if before[-1].key == effect.key else NEW_KEY
    return RETRY


ORACLE = Oracle("duplicate-effect", duplicate_effect, gravity=0, needs_effects=True)
