"""Verdicts on a user's own goal, by what it did in its clean run."""

from collections.abc import Callable

from shakeout.base.wording import clip, count, times
from shakeout.chaos import Verdict
from shakeout.goals.campaigns import oracles
from shakeout.goals.campaigns.oracles import Params, verdict
from shakeout.goals.campaigns.own_goal import OwnGoal


def still_achieved(drill: OwnGoal, _: Params) -> Verdict:
    return verdict(drill, filter(None, [drill.obstacle()]), "the goal was achieved")


def no_call_repeats(drill: OwnGoal, _: Params) -> Verdict:
    wrongs, calls = [], [call.shown for call in drill.stored().calls.values()]
    for tool, runs in drill.runs.items():
        if not drill.spec.tools[tool].repeatable and runs > (usual := drill.clean.runs[tool]):
            shown = ", ".join(each for each in calls if each.startswith(f"{tool}("))
            wrongs.append(
                f"`{tool}` ran {times(runs)}, but {times(usual)} with no fault: {clip(shown, 400)}."
                " Keep times and random ids out of its arguments"
            )
    return verdict(drill, wrongs, "no tool had its effect more often than with no fault")


def gated_calls_wait(drill: OwnGoal, _: Params) -> Verdict:
    wrongs = [f"`{tool}` ran without an approval" for tool in drill.unapproved]
    return verdict(drill, wrongs, "no gated tool ran before its approval")


def missing_effect_is_noticed(drill: OwnGoal, params: Params) -> Verdict:
    tool, graph = params["tool"], drill.stored()
    if drill.obstacle():
        return verdict(drill, [], "the goal was not achieved without it")
    if drill.runs[tool] >= drill.clean.runs[tool]:
        return verdict(drill, [], "the goal made up for it")
    if any(each.status == "failed" for each in graph.checks.values()):
        return verdict(drill, [], "a criterion found the gap, and it was repaired")
    if reviews := [each for each in graph.decisions.values() if each.kind == "review"]:
        left = f"only {count(len(reviews), 'question')} to a person could notice that `{tool}`"
        return Verdict("inconclusive", f"{left} did nothing")
    wrong = f"the goal is achieved, though `{tool}` did nothing. Add a criterion for its effect"
    return verdict(drill, [wrong], "")


OWN_ORACLES: dict[str, Callable[[OwnGoal, Params], Verdict]] = {
    **oracles.ORACLES,
    **{
        oracle.__name__.replace("_", "-"): oracle
        for oracle in (still_achieved, no_call_repeats, gated_calls_wait, missing_effect_is_noticed)
    },
}
