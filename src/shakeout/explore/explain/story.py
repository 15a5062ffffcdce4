"""A failure in words: its faults, what the agent did next, and how to fix it."""

from itertools import groupby

from shakeout.base.wording import clip, times
from shakeout.explore.explain.remedies import remedy_for
from shakeout.explore.explain.result import Finding
from shakeout.explore.explain.timeline import timeline_of
from shakeout.explore.faults import type_of
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import oracle_named
from shakeout.explore.log.history import Exchange, History, ModelExchange, ServiceExchange
from shakeout.explore.log.schedule import Schedule

_MOST_STEPS = 6

_CHECK_FINISH = (
    "Act on a reply only after its finish reason has arrived and is a normal one; "
    "otherwise discard it, and retry or fail."
)
_CHECK_OUTCOME = (
    "Decide success in code, from the tools that really succeeded, and exit non-zero otherwise."
)
# By oracle and fault kind, or by oracle alone.
_FIXES: dict[tuple[str, str | None], str] = {
    (
        "duplicate-effect",
        "repeat-call",
    ): "Run each call id once, and send an Idempotency-Key with every write.",
    (
        "duplicate-effect",
        None,
    ): "Send an Idempotency-Key that stays the same for every attempt at one action.",
    ("wrong-effect", "cut"): _CHECK_FINISH,
    ("wrong-effect", "token-limit"): _CHECK_FINISH,
    ("wrong-effect", None): (
        "Check what a call returned before building the next request from it. If the difference is "
        "harmless, list it under `ignore.fields` or `ignore.tables`, or the route under `reads`."
    ),
    ("false-success", "cut"): _CHECK_FINISH,
    ("false-success", "token-limit"): _CHECK_FINISH,
    ("false-success", "empty"): "Treat a reply with no text and no call as a failure.",
    (
        "false-success",
        "preamble",
    ): "Text is not the final answer while the same reply holds tool calls; run them.",
    (
        "false-success",
        "outage",
    ): "When retries run out, raise; do not hand the error on as the answer.",
    ("false-success", None): _CHECK_OUTCOME,
    (
        "hidden-failure",
        None,
    ): "Check the reply's status and body in the tool, and return its failure to the model.",
    ("truncated-reply", None): _CHECK_FINISH,
    ("hang", "long-retry-after"): "Cap the Retry-After that you will wait for, and fail beyond it.",
    (
        "hang",
        None,
    ): "Give every request a timeout, short enough for all its retries to fit your deadline.",
    (
        "orphan-call",
        None,
    ): "Add a result, even an error, for every call in the history, or drop the call too.",
    (
        "history-leak",
        None,
    ): "Add a reply to the history only once it has finished; start each attempt empty.",
    ("retry-storm", "loop"): "Limit the number of turns.",
    (
        "retry-storm",
        None,
    ): (
        "Retry in one layer only (the SDK already does), a bounded number of times, and wait for "
        "Retry-After."
    ),
}
# Where the fault struck no request, advice about headers and request timeouts would not apply.
_FIXES_IN_PROCESS = {
    "duplicate-effect": (
        "Give the action a key that stays the same for every attempt, and store it under a unique "
        "constraint in the transaction that makes the change."
    ),
    "hang": (
        "Give the call a deadline. If the tool can never block, list this finding under `accept`."
    ),
}


def causes_of(schedule: Schedule) -> list[str]:
    return [type_of(fault).story.format(at=fault.site) for fault in schedule.faults]


def describe(
    oracle: str, message: str, history: History, assumes: str | None, baseline: Baseline
) -> Finding:
    schedule = Schedule(history.fired, history.schedule.reaction)
    specific = (_FIXES.get((oracle, fault.kind)) for fault in reversed(schedule.faults))
    fix = next(filter(None, specific), _FIXES.get((oracle, None), "See what your oracle checks."))
    struck = {each.layer for each in history.service_exchanges if each.fault}
    if struck and struck <= {"tool", "database"}:
        fix = _FIXES_IN_PROCESS.get(oracle, fix)
    if oracle == "duplicate-effect" and baseline.presumed and assumes != "writes":
        fix = f"If the tool only reads, say so under `tools` in the scenario. {fix}"
    if schedule.reaction == "ignore" and oracle == "false-success":
        fix = _CHECK_OUTCOME
    headline = oracle_named(oracle).headline
    causes, timeline = causes_of(schedule), timeline_of(history)
    finding = Finding(
        oracle, assumes, headline, schedule, message, causes, _story(history), fix, timeline
    )
    finding.guard, finding.snippet = remedy_for(oracle, history, baseline)
    return finding


def _story(history: History) -> list[str]:
    first = next(i for i, each in enumerate(history.exchanges) if each.fault)
    before = {each.site.place for each in history.exchanges[: first + 1]}
    # Sorted within a batch of parallel calls, whose order is chance.
    batches = groupby(history.exchanges[first + 1 :], key=lambda e: getattr(e, "during", id(e)))
    later = [
        exchange
        for during, batch in batches
        for exchange in (sorted(batch, key=lambda e: e.site) if _is_parallel(during) else batch)
    ]
    steps = ["was resumed"] if history.fired[0].kind == "kill" else []
    for step, same in groupby(filter(None, (_step(each, before) for each in later))):
        repeats = len(list(same))
        steps.append(step if repeats == 1 else f"{step}, {times(repeats)}")
    if len(steps) > _MOST_STEPS:
        steps[_MOST_STEPS - 1 :] = ["and so on"]
    return [*steps, _ending(history)]


def _is_parallel(during: object) -> bool:
    return isinstance(during, tuple) and len(during) > 1


def _step(exchange: Exchange, before: set[tuple[str, str]]) -> str | None:
    again = " again" if exchange.site.place in before else ""
    if isinstance(exchange, ServiceExchange):
        verb = {"tool": "ran", "http": "sent"}.get(exchange.layer, "made")
        return f"{verb} {exchange.site.at}{again}" if again or not exchange.is_read else None
    assert isinstance(exchange, ModelExchange)
    if exchange.turn is None:
        return "sent a request that the provider rejects"
    if again:
        return f"asked for {exchange.site.at} again"
    if exchange.turn.purpose == "admission":
        return "got the model's admission of failure"
    return (
        "followed the model in calling the tool again" if " retries " in exchange.site.at else None
    )


def _ending(history: History) -> str:
    if history.stop is not None:
        return "was stopped by Shakeout"
    ended = history.exit
    said = (ended.stdout if ended.code == 0 else ended.stderr or ended.stdout).strip()
    last_line = f': "{clip(said.splitlines()[-1], 90)}"' if said else ", silently"
    return f"exited {ended.code}{last_line}"
