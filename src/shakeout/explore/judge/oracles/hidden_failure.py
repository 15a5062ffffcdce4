"""A call fails inside a tool, and the tool's result looks like a success."""

from collections.abc import Iterator

from shakeout.base.wording import clip
from shakeout.explore.judge import answers
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.expected import respellings
from shakeout.explore.judge.results import Reading, lost_its_flag
from shakeout.explore.judge.terms import selects
from shakeout.explore.judge.verdicts import CLASSIFIER, Cause, Doubt, Harm, Oracle
from shakeout.explore.judge.words import whole_word
from shakeout.explore.log.events import Action, Commit, McpCall, ProcessRun, ToolCall, ToolRun
from shakeout.explore.log.fields import last_name
from shakeout.explore.log.marks import POLITE_FAILURE

HIDDEN = Cause(
    "A failure is hidden from the model",
    "Check the reply's status and body in the tool, and return its failure to the model.",
    CLASSIFIER,
    per_effect=True,
)
LOST_FLAG = Cause(
    "MCP's isError never reaches the model",
    "Pass the result's isError flag on, as an error or in the text that the model reads.",
    CLASSIFIER,
)


def hidden_failure(run: Comparison) -> Iterator[Harm | Doubt]:
    for action in run.log.standing_faults:
        calls = [each for each in run.log.calls_behind(action) if each.result]
        if not calls or selects(run.terms.optional, action) or not _fell_short(action, calls, run):
            continue
        # Where it is not known which of several calls failed, none of them may show it.
        readings = {_reading(each, action, run) for each in calls}
        tool, result = calls[0].call.name, calls[0].result
        assert result is not None
        name = run.name_of(action)
        got = clip(result.text, 80) or "nothing"
        seen = f"{action.place} failed, but {tool} told the model: {got}"
        tells = answers.result_means(tool, result.text, failure=True)
        if readings == {"success"} and POLITE_FAILURE in result.text:
            yield Harm(LOST_FLAG, seen, action, name)
        elif readings == {"success"}:
            is_usual = _is_the_clean_result(calls[0], run)
            yield Harm(
                HIDDEN, seen, action, name, answers.optional(action, run) if is_usual else tells
            )
        elif "failure" not in readings:
            hides = answers.result_means(tool, result.text, failure=False)
            yield Doubt(
                name, seen, "Does that tell of the failure?", tells, hides, action, concerns=(seen,)
            )


def _reading(call: ToolCall, action: Action, run: Comparison) -> Reading:
    assert call.result is not None
    if isinstance(action, McpCall) and lost_its_flag(
        call.result, run.baseline.results.get(call.label, ())
    ):
        return "success"
    return run.baseline.reading_of(call, call.result, [action])


def _fell_short(action: Action, calls: list[ToolCall], run: Comparison) -> bool:
    """Whether the tool call really failed. It may have got there another way."""
    if isinstance(action, ToolRun | Commit):
        writes = any(each.label in run.baseline.writing for each in calls)
        return not action.accepted and (
            bool(run.missing) or (isinstance(action, ToolRun) and not writes)
        )
    if isinstance(action, ProcessRun):
        if any(each.label in run.baseline.writing for each in calls):
            return not action.accepted and bool(run.missing)
        # What it does is out of sight, so only a result that it has spoilt shows that it mattered.
        if action.accepted:
            return False
    elif not run.terms.is_read(action):
        return not action.accepted and run.is_missing(action)
    later = (e for e in run.log.actions if e.id > action.id and e.during == action.during)
    if any(_is_another_source(each, action, calls, run) for each in later):
        return False
    return not all(_is_the_clean_result(each, run) for each in calls)


def _is_another_source(
    read: Action, failed: Action, calls: list[ToolCall], run: Comparison
) -> bool:
    """Whether it gave what the failed read was to give. A health check or a new token does not."""
    if read.place in run.baseline.places or read.fault or not read.accepted:
        return False
    if isinstance(read, ProcessRun):
        return True  # what it printed is not recorded
    if read.reply is None or not run.terms.is_read(read):
        return False
    clean = (e.reply for e in run.baseline.log.actions if e.place == failed.place and e.reply)
    wanted = {last_name(name) for each in clean for name in each.fields}
    told = "\n".join(each.result.text for each in calls if each.result)
    return any(
        last_name(name) in wanted or (str(value) in told and whole_word(str(value)).search(told))
        for name, value in read.reply.fields.items()
        if value != "" and not isinstance(value, bool | None)
    )


def _is_the_clean_result(call: ToolCall, run: Comparison) -> bool:
    assert call.result is not None
    clean = run.baseline.results.get(call.label)
    if not clean or call.result.text in clean:
        return bool(clean)
    shape = run.baseline.shape_of_output(clean[0], clean[-1])
    setting = run.setting_at(run.log.ended)
    return any(shape.fits(each, setting) for each in respellings(call.result.text, run.aliases))


ORACLE = Oracle("hidden-failure", hidden_failure, gravity=1, needs_effects=True)
