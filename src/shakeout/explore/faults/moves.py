"""Faults that leave every call sound: what the user does, and a call that is merely late."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.log.events import (
    Approval,
    Attempt,
    HttpCall,
    McpCall,
    ModelCall,
    ToolRun,
    UserRequest,
)
from shakeout.explore.log.schedule import MCP_OVER_STDIO

Act = Literal[
    "wait",
    "decline",
    "leave",
    "hang-up",
    "SIGINT",
    "SIGTERM",
    "write",
    "resend",
    "run-again",
    "go-on",
]


@dataclass(frozen=True, eq=False)
class Move:
    kind: str
    variant: str | None
    promise: int  # 0 for the faults that most often do harm, up to 2
    rarity: int  # 0 for those that every agent meets in production, up to 2
    story: str  # with {at} for the call's name
    act: Act
    suits: Callable[[Attempt, Baseline], bool]
    first_finishes: bool = False  # the second request is held at its first call in turn


def _can_be_held(call: Attempt, _: Baseline) -> bool:
    return isinstance(call, ModelCall | HttpCall | McpCall) and call.place.service != MCP_OVER_STDIO


def _can_be_late(call: Attempt, baseline: Baseline) -> bool:
    return _can_be_held(call, baseline) or isinstance(call, ToolRun)


def _is_an_approval(call: Attempt, _: Baseline) -> bool:
    return isinstance(call, Approval)


def _at_a_prompt_that_is_resumed(call: Attempt, baseline: Baseline) -> bool:
    """A server is killed between two requests to the same end."""
    return isinstance(call, Approval) and baseline.terms.can_resume and not baseline.terms.is_server


def _in_a_server(call: Attempt, baseline: Baseline) -> bool:
    return baseline.terms.is_server and _can_be_held(call, baseline)


def _can_be_signalled(call: Attempt, baseline: Baseline) -> bool:
    """A server that is told to stop is of interest only if it is started again."""
    terms = baseline.terms
    return _can_be_held(call, baseline) and (terms.can_resume or not terms.is_server)


def _in_a_chat_server(call: Attempt, baseline: Baseline) -> bool:
    return _in_a_server(call, baseline) and baseline.takes_more_turns


def _during_a_delivery(call: Attempt, baseline: Baseline) -> bool:
    return baseline.terms.redelivers and _in_a_server(call, baseline)


def _after_a_delivery(call: Attempt, baseline: Baseline) -> bool:
    if baseline.terms.is_server:
        return (
            baseline.terms.redelivers and isinstance(call, UserRequest) and call.role == "scripted"
        )
    return baseline.terms.redelivers and _is_the_last_reply(call, baseline)


def _at_the_end_of_a_chat(call: Attempt, baseline: Baseline) -> bool:
    return baseline.takes_more_turns and _is_the_last_reply(call, baseline)


def _is_the_last_reply(call: Attempt, baseline: Baseline) -> bool:
    return any(call.site == each.site for each in baseline.log.model_calls[-1:])


# fmt: off
MOVES = (
    Move("decline", None, 0, 0, "the user declines at {at}", "decline", _is_an_approval),
    Move("redeliver", "after", 0, 0, "the job is delivered again, after {at}", "run-again", _after_a_delivery),
    Move("redeliver", "during", 1, 0, "the request is delivered again, during {at}", "resend", _during_a_delivery),
    Move("slow", None, 1, 0, "{at} is slower than the calls beside it", "wait", _can_be_late),
    Move("overlap", "second-finishes", 1, 0, "a second message comes during {at}, and is answered first", "write", _in_a_chat_server),
    Move("long-conversation", None, 1, 0, "the user keeps talking after {at}", "go-on", _at_the_end_of_a_chat),
    Move("cancel", "hang-up", 1, 0, "the client hangs up during {at}", "hang-up", _in_a_server),
    Move("cancel", "end-of-input", 1, 0, "the user leaves {at} unanswered, with Ctrl-D", "leave", _at_a_prompt_that_is_resumed),
    Move("overlap", "first-finishes", 2, 0, "a second message comes during {at}, and is answered last", "write", _in_a_chat_server, first_finishes=True),
    Move("cancel", "SIGINT", 2, 1, "the agent gets SIGINT during {at}", "SIGINT", _can_be_signalled),
    Move("cancel", "SIGTERM", 2, 0, "the agent gets SIGTERM during {at}", "SIGTERM", _can_be_signalled),
)
# fmt: on
