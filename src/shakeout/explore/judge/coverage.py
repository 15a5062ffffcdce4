"""What a verdict covers: which tools it speaks for, and what it had to assume or leave out."""

from collections.abc import Iterator
from typing import Literal

from shakeout.base.wording import listed
from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.effects import writes_in
from shakeout.explore.judge.terms import Terms, selects
from shakeout.explore.log.events import Action, HttpCall, McpCall
from shakeout.explore.log.log import Log

ToolState = Literal["judged", "never-called", "no-effect", "effects-unseen", "turned-away"]
_MOST_NAMED = 6


def tool_states(baseline: Baseline, offered: list[str]) -> dict[str, ToolState]:
    log, terms = baseline.log, baseline.terms
    calls = [each for each in log.tool_calls.values() if not each.is_answer]
    requests = [each for each in log.actions if isinstance(each, HttpCall | McpCall)]
    observed = {call.call.name for each in requests for call in log.calls_around(each)}

    def state_of(tool: str) -> ToolState:
        labels = {each.label for each in calls if each.call.name == tool}
        if not labels:
            return "never-called"
        if labels & baseline.writing:
            return "judged"
        return "no-effect" if tool in observed | terms.reading_tools else "effects-unseen"

    return {tool: state_of(tool) for tool in offered}


def refused_writes(log: Log, terms: Terms) -> Iterator[str]:
    """Writes of a clean run that came to nothing, so that no fault can be seen to harm them."""
    requests = [each for each in log.actions if isinstance(each, HttpCall | McpCall)]
    for index, request in enumerate(requests):
        if request.accepted or terms.is_read(request) or selects(terms.optional, request):
            continue
        # It may have been turned away for want of a token or an approval, and then sent again.
        later = (each for each in requests[index + 1 :] if each.during == request.during)
        if not any(each.accepted and each.place.route == request.place.route for each in later):
            yield f"{request.place.route} {_how_refused(request, requests[:index])}"
    for each in writes_in(log, terms).dropped:
        yield f"{each.place.route} was dropped, since another request had used its idempotency key"


def limits_of_comparison(baseline: Baseline) -> Iterator[str]:
    names = {
        f"{name} of {each.action.place.route}": None
        for each in baseline.required
        for name in each.uncompared()
    }
    if unsteady := sorted(name for _, name in baseline.files.unsteady):
        titles = listed(unsteady[:_MOST_NAMED])
        yield f"The clean runs do not change {titles} alike, so that is not judged."
    if names:
        shown = list(names)
        if len(shown) > _MOST_NAMED:
            shown[_MOST_NAMED - 1 :] = [f"{len(shown) - _MOST_NAMED + 1} more"]
        yield f"These differ from one clean run to the next, and are not compared: {listed(shown)}."


def assumed_keys(baseline: Baseline) -> Iterator[str]:
    terms = baseline.terms
    keyed = (each.action for each in baseline.required if each.action.key)
    stubbed = (each for each in keyed if each.place.service in terms.stubs)
    if routes := {
        each.place.route: None for each in stubbed if terms.keys_are_honoured(each) is None
    }:
        yield (
            f"It is assumed that idempotency keys are honoured at {listed(routes)}, as the stub "
            "does. If the real service ignores them, say so under `honoursKeys`."
        )


def _how_refused(request: Action, earlier: list[HttpCall | McpCall]) -> str:
    if isinstance(request, HttpCall) and not request.served:
        return "has no stub"
    if request.key and any(
        each.key == request.key and each.path == request.path for each in earlier
    ):
        return "was refused, since another request had used its idempotency key"
    status = request.reply.status if request.reply else 200
    return f"was refused with {status}" if status >= 300 else "was declined"
