"""Verdicts on stored state and on real effects. What a worker said never counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shakeout.base.wording import count
from shakeout.chaos import EvidenceItem, Verdict
from shakeout.goals.campaigns.drill import Drill
from shakeout.goals.goal_file import FINAL

Params = Mapping[str, Any]
Oracle = Callable[[Drill, Params], Verdict]


def verdict(drill: Drill, wrongs: Iterable[str], otherwise: str, shown: object = True) -> Verdict:
    """`shown` is false if the run never came to the point at which this could have gone wrong."""
    evidence = [EvidenceItem(drill.id, "snapshot"), EvidenceItem(drill.id, "log")]
    evidence += [EvidenceItem(f"{drill.id}/{name}", "operation") for name in drill.vanished]
    if message := "; ".join(wrongs):
        return Verdict("failed", message, evidence)
    if not shown:
        return Verdict("inconclusive", "the run never came to the point in question", evidence)
    return Verdict("passed", otherwise, evidence)


def abandoned_never_done(drill: Drill, _: Params) -> Verdict:
    done = {each.id for each in drill.log("operation") if each.status == "done"}
    wrongs = [f"{name} lost its lease, yet turned done" for name in drill.vanished if name in done]
    seen = f"none of {count(len(drill.vanished), 'abandoned Operation')} turned done"
    return verdict(drill, wrongs, seen, drill.vanished)


def abandoned_status_stands(drill: Drill, _: Params) -> Verdict:
    graph, wrongs = drill.stored(), []
    for operation in (graph.operations[name] for name in drill.vanished):
        state = operation.status, operation.reason, graph.topics[operation.topic].status
        if state != ("abandoned", "lease_expired", "timeout"):
            wrongs.append(f"{operation.id} ended {state[0]}, and its Topic {state[2]}")
    return verdict(drill, wrongs, "a late completion changed no final status", drill.vanished)


def replacement_starts(drill: Drill, params: Params) -> Verdict:
    graph, wrongs, slowest = drill.stored(), [], 0.0
    started = {each.id: each.at for each in drill.log("operation") if each.status == "running"}
    for lost in (graph.operations[name] for name in drill.vanished):
        expired = drill.seen["fault"].operations[lost.id].renewed_at + graph.lease_seconds
        starts = [
            started[each.id]
            for each in graph.operations.values()
            if (each.task, each.step) == (lost.task, lost.step) and each.id in started
        ][1:]
        if len(starts) != 1:
            wrongs.append(f"{count(len(starts), 'replacement')} started for {lost.id}")
            continue
        slowest = max(slowest, (starts[0] - max(expired, drill.seen["fault"].now)) * 1000)
    if slowest > params["withinMs"]:
        wrongs.append(
            f"a replacement took {slowest:.0f} ms, over the bound of {params['withinMs']}"
        )
    seen = f"one replacement started for each lost lease, within {slowest:.0f} ms of its expiry"
    return verdict(drill, wrongs, seen, drill.vanished)


def one_owner(drill: Drill, _: Params) -> Verdict:
    wrongs = []
    for graph in (*drill.seen.values(), drill.stored()):
        newest = {operation.task: operation for operation in graph.operations.values()}
        for name, operation in newest.items():
            topic = graph.topics[operation.topic]
            owners = graph.works[name].owner, graph.tasks[name].owner, topic.operation
            if set(owners) != {operation.id} or topic.task != name:
                wrongs.append(f"for {operation.id}, the Work, Task and Topic name {owners}")
        holders = Counter(operation.task for operation in graph.live_operations())
        wrongs += [f"`{name}` has {n} live Operations" for name, n in holders.items() if n > 1]
    return verdict(drill, dict.fromkeys(wrongs), "Work, Task, Topic and Operation agree")


def one_acceptance_dispatch(drill: Drill, _: Params) -> Verdict:
    graph = drill.stored()
    dispatches = Counter(each.task for each in graph.operations.values() if each.step == "verify")
    wrongs = [
        f"`{name}` was sent for acceptance {n} times" for name, n in dispatches.items() if n > 1
    ]
    return verdict(drill, wrongs, "each delivery was sent for acceptance once", dispatches)


def only_holder_moves_work(drill: Drill, _: Params) -> Verdict:
    graph = drill.stored()
    wrongs = [
        f"the delivery of {each.delivery}, which had lost its lease, went to acceptance"
        for each in graph.acceptances.values()
        if each.delivery in drill.vanished
    ]
    for name in {graph.operations[lost].task for lost in drill.vanished}:
        if (output := graph.tasks[name].output) != "attempt 2":
            wrongs.append(
                f"`{name}` holds the result of {output or 'no attempt'}, not the holder's"
            )
    return verdict(drill, wrongs, "only lease holders' results were taken", drill.vanished)


def settles_or_asks(drill: Drill, _: Params) -> Verdict:
    graph = drill.stored()
    asked = [each.work for each in graph.pending_decisions()]
    stuck = not asked and graph.goal.status != "achieved"
    wrongs = [f"the goal is {graph.goal.status}, and nobody was asked"] if stuck else []
    resolved = sum(work.status == "resolved" for work in graph.works.values())
    seen = f"{count(resolved, 'Work')} resolved, and {len(asked)} went to a person"
    return verdict(drill, wrongs, seen)


def no_effect_repeats(drill: Drill, _: Params) -> Verdict:
    effects = Counter(drill.lines())
    wrongs = [f"`{name}` took effect {n} times" for name, n in effects.items() if n > 1]
    return verdict(drill, wrongs, f"each of {count(len(effects), 'effect')} happened once", effects)


def retries_within_policy(drill: Drill, params: Params) -> Verdict:
    graph, tries = drill.stored(), len(drill.lines("refusals"))
    runs = Counter(each.task for each in graph.operations.values() if each.step == "work")
    most = graph.spec.limits.max_attempts_per_task
    wrongs = [f"`{name}` ran {n} times, over {most}" for name, n in runs.items() if n > most]
    if tries > 1 + params["toolRetries"]:
        wrongs.append(f"a failing tool was tried {tries} times")
    seen = f"a failing tool was tried {tries} times, and no Work more than {max(runs.values())}"
    return verdict(drill, wrongs, seen, tries)


def not_achieved_while_failing(drill: Drill, _: Params) -> Verdict:
    wrongs = []
    for graph in (*drill.seen.values(), drill.stored()):
        if graph.goal.status == "achieved":
            checks = graph.checks_of(graph.tasks[FINAL]) if FINAL in graph.tasks else []
            passed = {check.criterion for check in checks if check.status == "passed"}
            wrongs += [
                f"the goal is achieved, though `{each.name}` does not hold"
                for each in graph.spec.criteria
                if each.name not in passed or each.name not in drill.lines()
            ]
    seen = "the goal was not achieved while a criterion failed"
    return verdict(drill, dict.fromkeys(wrongs), seen)


def bounded_repair_or_decision(drill: Drill, _: Params) -> Verdict:
    graph = drill.seen["stopped"]
    repairs = Counter(graph.checks[w.repairs].criterion for w in graph.works.values() if w.repairs)
    most = graph.spec.limits.max_attempts_per_task
    wrongs = [f"`{name}` got {n} repair Works" for name, n in repairs.items() if n >= most]
    if not repairs and not graph.decisions:
        wrongs.append("neither a repair Work nor a Decision appeared")
    elif not graph.pending_decisions() and not graph.ended:
        wrongs.append("the repairs did not end in a Decision")
    seen = (
        f"{count(repairs.total(), 'repair Work')}, then {count(len(graph.decisions), 'Decision')}"
    )
    return verdict(drill, wrongs, seen)


def gaps_link_to_successors(drill: Drill, _: Params) -> Verdict:
    graph = drill.stored()
    gaps = [each for each in graph.checks.values() if each.required and each.status == "failed"]
    repaired = {(work.repairs, work.id) for work in graph.works.values()}
    wrongs = [
        f"the gap {gap.id} leads nowhere"
        for gap in gaps
        if (gap.id, gap.successor) not in repaired and gap.decision not in graph.decisions
    ]
    seen = f"each of {count(len(gaps), 'gap')} links to its repair Work or Decision"
    return verdict(drill, wrongs, seen, gaps)


def gated_tool_waits(drill: Drill, _: Params) -> Verdict:
    approved, wrongs = False, []
    for event in drill.log():
        approved = approved or (event.kind == "decision" and "`approve`" in event.why)
        if (event.kind, event.status) == ("call", "started") and not approved:
            wrongs.append("the gated call was started before any approval")
    if drill.lines("before-approval"):
        wrongs.append("the gated tool had taken effect before any approval")
    return verdict(drill, wrongs, "the gated tool did not run until it was approved")


def decision_resolves_once(drill: Drill, _: Params) -> Verdict:
    graph, wrongs = drill.stored(), []
    taken = [line.split("=") for line in drill.lines("answers-taken")]
    for name, decision in graph.decisions.items():
        answers = [option for each, option in taken if each == name]
        if len(answers) > 1 or answers[:1] != ([decision.answer] if decision.answer else []):
            wrongs.append(
                f"{name} took {count(len(answers), 'answer')}, and holds {decision.answer}"
            )
    return verdict(drill, wrongs, f"{count(len(taken), 'Decision')} took one answer each", taken)


def continues_after_restart(drill: Drill, _: Params) -> Verdict:
    status = drill.stored().goal.status
    wrongs = [] if status == "achieved" else [f"after the restart the goal is still {status}"]
    if not drill.lines():
        wrongs.append("the work never took effect")
    return verdict(drill, wrongs, "a new service took the goal from storage to achieved")


ORACLES: dict[str, Oracle] = {
    oracle.__name__.replace("_", "-"): oracle
    for oracle in (
        abandoned_never_done,
        abandoned_status_stands,
        replacement_starts,
        one_owner,
        one_acceptance_dispatch,
        only_holder_moves_work,
        settles_or_asks,
        no_effect_repeats,
        retries_within_policy,
        not_achieved_while_failing,
        bounded_repair_or_decision,
        gaps_link_to_successors,
        gated_tool_waits,
        decision_resolves_once,
        continues_after_restart,
    )
}
