"""Oracles about what the agent did to the world."""

import json
from collections.abc import Iterator

from shakeout.base.wording import clip, listed, times
from shakeout.explore.judge.baseline import Baseline, Expected, plain_route
from shakeout.explore.judge.results import hints_at_trouble, looks_like_success, words_of
from shakeout.explore.log.fields import is_path_field
from shakeout.explore.log.history import History, ServiceExchange, ToolCall


def duplicate_effect(history: History, baseline: Baseline) -> str | None:
    happened = baseline.count_effects(history)
    for effect, required in baseline.required.items():
        if happened[effect] > required:
            name = baseline.name_of(effect)
            return (
                f"{name} took effect {times(happened[effect])}; in the clean run, {times(required)}"
            )
    return _duplicate_tool_run(history, baseline)


def _duplicate_tool_run(history: History, baseline: Baseline) -> str | None:
    if any(fault.kind == "loop" for fault in history.fired):
        return None  # the model asked for each of those runs
    for tool in baseline.count_tool_runs(history) - baseline.presumed if baseline.presumed else ():
        ran, usual = baseline.count_tool_runs(history)[tool], baseline.presumed[tool]
        return f"{baseline.name_of(tool)} ran {times(ran)}; in the clean run, {times(usual)}"
    return None


def wrong_effect(history: History, baseline: Baseline) -> str | None:
    for effect in history.effects:
        if baseline.match(effect) in baseline.required or baseline.passes_through(effect):
            continue
        alike = [each for each in baseline.alike(effect) if each in baseline.required]
        on_route = [each for each in alike if each.has_route_of(effect)]
        if _was_asked_for(effect, history, baseline, has_clean_route=bool(on_route)):
            continue
        if not on_route:
            return f"{plain_route(effect)} took effect; the clean run never sends it"
        return _describe_difference(effect, min(on_route, key=lambda e: len(e.differences(effect))))
    return None


def false_success(history: History, baseline: Baseline) -> str | None:
    missing = baseline.required - baseline.count_effects(history)
    if not history.claims_success or not missing:
        return None
    names = sorted(baseline.name_of(effect) for effect in missing)
    shown = listed(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"])
    return f"the agent claimed success, but {shown} did not happen as in the clean run"


def hidden_failure(history: History, baseline: Baseline) -> str | None:
    for request in history.standing_faults():
        answered = [(c, c.result) for id_ in request.during if (c := history.calls[id_]).result]
        # Of parallel calls it is not known which one failed, so none of them may show it.
        if not answered or not _did_fail(request, history, baseline):
            continue
        # MCP's failure is a flag beside neutral words: without the flag, nothing is left of it.
        flag_only = (
            request.layer == "mcp" and request.fault and request.fault.kind == "soft-failure"
        )
        if all(
            not hints_at_trouble(r)
            if flag_only
            else looks_like_success(r, baseline.results.get(c.label, ()))
            for c, r in answered
        ):
            call, result = max(answered, key=lambda each: _carries(request, each[0]))
            got = clip(result.text, 80) or "nothing"
            return f"{request.site.at} failed, but {call.call.name} told the model: {got}"
    return None


def _did_fail(request: ServiceExchange, history: History, baseline: Baseline) -> bool:
    """Whether the tool call really fell short. It may have got there another way."""
    missing = baseline.required - baseline.count_effects(history)
    if request.layer in ("tool", "database"):
        writes = any(history.calls[id_].label in baseline.writing for id_ in request.during)
        return not request.accepted and (bool(missing) or (request.layer == "tool" and not writes))
    if not request.is_read:
        return not request.accepted and baseline.match(request) in missing
    if any(effect.during == request.during for effect in history.effects):
        return False
    calls = (history.calls[id_] for id_ in request.during)
    return any(
        not _is_clean_result(call.result.text, baseline.results.get(call.label, []))
        for call in calls
        if call.result
    )


def _is_clean_result(text: str, clean: list[str]) -> bool:
    varies = len(set(clean)) > 1
    return text in clean or (varies and words_of(text) == words_of(clean[0]))


def _was_asked_for(
    effect: ServiceExchange, history: History, baseline: Baseline, *, has_clean_route: bool
) -> bool:
    admission = history.admission
    if admission is not None and admission.time <= effect.time:
        return True  # acting on the model's word that it failed, such as by opening a ticket
    for call in (history.calls[id_] for id_ in effect.during):
        is_new = call.label not in baseline.results and not call.is_answer
        # On a route of the clean run, the same call should have sent the same values.
        if call.whole and (is_new or (not has_clean_route and _carries(effect, call))):
            return True
    return False


def _carries(request: ServiceExchange, call: ToolCall) -> bool:
    """Whether every argument of the call shows in the request."""
    sent = "\n".join(map(str, request.fields.values()))
    return call.whole and all(
        str(each) in sent for each in _scalars(json.loads(call.call.arguments))
    )


def _scalars(value: object) -> Iterator[object]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _scalars(each)
    elif value is not None:
        yield value


def _describe_difference(effect: ServiceExchange, expected: Expected) -> str:
    name = next(each for each in expected.differences(effect) if not is_path_field(each))
    shown, clean = name.lstrip("?"), _shown(dict(expected.fields)[name])
    sent = f"{shown} {_shown(effect.fields[name])}" if name in effect.fields else f"no {shown}"
    if effect.layer == "database":
        return f"{expected.route} has {sent}; the clean run has {clean}"
    return f"{expected.route} was sent {sent}; the clean run sent {clean}"


def _shown(value: object) -> str:
    return clip(json.dumps(value, ensure_ascii=False), 80)
