"""The agent waits with no timeout, or past the deadline."""

from collections.abc import Iterator

from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Cause, Harm, Oracle, Remedy
from shakeout.explore.log.events import Action, ModelCall, ProcessRun, ToolRun

_SET_A_TIMEOUT = (
    "Give every request a timeout, short enough for all its retries to fit your deadline."
)

ON_THE_MODEL = Cause(
    "The agent hangs on the model", _SET_A_TIMEOUT, Remedy("the timeout on model calls", "timeout")
)
ON_A_SERVICE = Cause(
    "The agent hangs on a service",
    _SET_A_TIMEOUT,
    Remedy("a timeout in the tool, with once-only effects", "timed"),
)
ON_A_TOOL = Cause(
    "The agent hangs on a tool",
    "Give the call a deadline. If the tool can never block, list this finding under `accept`.",
    Remedy("a deadline around the tool", "deadline"),
)
AFTER_A_FAILURE = Cause(
    "The agent waits on after its call has failed",
    "Give the whole call a deadline: the client does not pass this failure on to its caller.",
)
ON_A_COMMAND = Cause(
    "The agent hangs on a subprocess",
    "Give the subprocess a timeout, and kill it when that runs out.",
    Remedy("a deadline around the tool", "deadline"),
)
OBEYS_ANY_WAIT = Cause(
    "The agent sleeps for as long as it is told",
    "Cap the Retry-After that you will wait for, and fail beyond it.",
    Remedy("the cap on Retry-After"),
)


def hang(run: Comparison) -> Iterator[Harm]:
    stop = run.log.stop
    if stop is None or stop.cause not in ("no-timeout", "deadline"):
        return
    call = next(reversed(run.log.struck), None)
    if isinstance(call, Action) and stop.cause == "no-timeout" and not stop.was_kept_waiting:
        yield Harm(AFTER_A_FAILURE, stop.detail, call)
    elif isinstance(call, ToolRun):
        if call.path in run.baseline.waiting_tools or not stop.was_kept_waiting:
            yield Harm(ON_A_TOOL, stop.detail, call)
    elif isinstance(call, ProcessRun):
        yield Harm(ON_A_COMMAND, stop.detail, call)
    elif isinstance(call, Action):
        yield Harm(ON_A_SERVICE, stop.detail, call)
    elif isinstance(call, ModelCall) and (call.delivery.retry_after or 0) > 60:
        yield Harm(OBEYS_ANY_WAIT, stop.detail, call)
    else:
        yield Harm(ON_THE_MODEL, stop.detail, call)


ORACLE = Oracle("hang", hang)
