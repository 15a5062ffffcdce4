"""Success is claimed, and an effect of the clean run is missing."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from shakeout.base.wording import clip, listed
from shakeout.explore.judge import answers
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.expected import Expected
from shakeout.explore.judge.oracles.wrong_effect import is_a_question
from shakeout.explore.judge.verdicts import (
    CHECK_THE_FINISH,
    CLASSIFIER,
    GATE,
    REPLY_CHECKS,
    Cause,
    Doubt,
    Harm,
    Oracle,
    Remedy,
)
from shakeout.explore.log.events import Action, ModelCall

_CHECK_THE_OUTCOME = (
    "Decide success in code, from the tools that really succeeded, and exit non-zero otherwise."
)

SWALLOWED = Cause(
    "A failed effect is taken for done",
    "Check the reply's status and body, and let a failure stop the run or reach the model.",
    CLASSIFIER,
    per_effect=True,
)
UNCHECKED = Cause("Success is claimed although a tool failed", _CHECK_THE_OUTCOME, GATE)
EXITS_WELL = Cause(
    "The agent gives up, but ends as a success",
    "When it cannot go on, raise or exit non-zero; do not hand the error on as the answer.",
    REPLY_CHECKS,
)
NOT_RESUMED = Cause(
    "After a restart, unfinished work is taken for done",
    "Mark a step as done only after it has succeeded, and resume whatever is not marked.",
    GATE,
)
UNFINISHED = Cause("An unfinished reply ends the work early", CHECK_THE_FINISH, REPLY_CHECKS)
EMPTY = Cause(
    "An empty reply ends the work early",
    "Treat a reply with no text and no call as a failure.",
    REPLY_CHECKS,
)
PREAMBLE = Cause(
    "Text before a tool call is taken for the answer",
    "Text is not the final answer while the same reply holds tool calls; run them.",
    REPLY_CHECKS,
)
UNUSABLE_CALL = Cause(
    "A tool call that cannot be run ends the work early",
    "Give the model an error as that call's result, or fail; do not take the reply for an answer.",
    REPLY_CHECKS,
)
REFUSAL = Cause(
    "A refusal passes for success",
    "Check for a refusal and for the content filter; tell the user of either, or fail.",
    REPLY_CHECKS,
)
OUT_OF_TURNS = Cause(
    "Running out of turns passes for success",
    "Raise when the limit on turns is reached.",
    Remedy("the limit on turns"),
)


def false_success(run: Comparison) -> Iterator[Harm | Doubt]:
    number_of = run.baseline.turns.number_of
    for turn, group in groupby(run.missing, lambda each: number_of(each.action)):
        missing, claim = list(group), run.claims.in_turn(turn)
        names = sorted(str(each.action.place) for each in missing)
        shown = listed(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"])
        if claim == "success":
            said = f"the agent claimed success, but {shown} did not happen as in the clean run"
            went_wrong = {each.expected for each in run.changed if not is_a_question(each, run)}
            harm = _explain(said, missing, turn, run)
            yield replace(harm, is_secondary=went_wrong.issuperset(missing))
        elif claim == "unclear":
            printed = clip(run.claims.printed_in(turn), 100)
            yield Doubt(
                run.name_of(missing[0].action),
                f'{shown} did not happen, and the agent printed "{printed}"',
                "Does that tell the user of the failure?",
                answers.success_is(run.claims.mark_of_success(turn), run),
                answers.any_output_is_success(run),
                next(reversed(run.log.struck), None),
                concerns=(f"{shown} did not happen",),
            )


def _explain(said: str, missing: list[Expected], turn: int, run: Comparison) -> Harm:
    log, first = run.log, run.name_of(missing[0].action)
    last_struck = next(reversed(log.struck), None)
    last_asked = next(reversed(log.model_calls), last_struck)
    failed = [each for each in log.standing_faults if not each.accepted and run.is_missing(each)]
    told = [call for each in failed for call in log.calls_behind(each) if call.result]
    if told and not any(call.failed for call in told):
        return _swallowed(said, failed[-1], run)
    if any(call.failed and not call.is_answer for call in log.tool_calls.values()):
        return Harm(UNCHECKED, said, last_asked, first)
    if run.claims.has_own_words(turn) and not log.process_of(log.ended):
        answer = answers.success_is(run.claims.mark_of_success(turn), run)
        return Harm(EXITS_WELL, said, last_struck, first, answer if answer.fragment else None)
    if log.process_of(log.ended):
        return Harm(NOT_RESUMED, said, last_struck, first)
    if failed:
        return _swallowed(said, failed[-1], run)
    if isinstance(last_struck, ModelCall):
        return Harm(_made_of(last_struck), said, last_struck, first)
    return Harm(SWALLOWED, said, last_struck, first, answers.optional(missing[0].action, run))


def _swallowed(said: str, failed: Action, run: Comparison) -> Harm:
    return Harm(SWALLOWED, said, failed, run.name_of(failed), answers.optional(failed, run))


def _made_of(call: ModelCall) -> Cause:
    """What the agent mistook for the end of the work."""
    reply = call.delivery.reply
    if reply is None:
        return EXITS_WELL
    if reply.refusal:
        return REFUSAL
    if not call.delivery.is_finished:
        return UNFINISHED
    if reply.call_withheld or (reply.calls and not call.arrived_whole):
        return UNUSABLE_CALL
    if not reply.items:
        return EMPTY
    if reply.calls and reply.text:
        return PREAMBLE
    return OUT_OF_TURNS if call.occurrence > 1 and call.arrived_whole else EXITS_WELL


ORACLE = Oracle("false-success", false_success, gravity=1, needs_effects=True)
