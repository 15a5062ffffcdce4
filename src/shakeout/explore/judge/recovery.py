"""Two things that recovery code does: undo what it began, and try another way to the same end."""

import json
import re
from contextlib import suppress

from shakeout.explore.judge.effects import ids_in
from shakeout.explore.judge.words import whole_word
from shakeout.explore.log.conventions import is_about_the_sending
from shakeout.explore.log.events import Action, HttpCall, McpCall, ToolCall
from shakeout.explore.log.fields import is_path_field, last_name, leaves_of
from shakeout.explore.log.log import Log

_UNDOING = re.compile(r"cancel|void|releas|roll_?back|revers|undo|revoke|abort|delete", re.I)
_CREATED = 201
_EARLIEST_TIME = 1e9  # in seconds since 1970


def undoes(action: Action, earlier: Action) -> bool:
    """Whether `action` removes the very thing that `earlier` created."""
    path, made_at = _segments(action), _segments(earlier)
    is_undoing = action.place.verb == "DELETE" or bool(_UNDOING.match(path[-1]))
    if not is_undoing or action.place.service != earlier.place.service or earlier.reply is None:
        return False
    if earlier.place.verb == "DELETE" or _UNDOING.match(made_at[-1]):
        return False
    if any(_is_another_amount(name, action, earlier) for name in action.fields):
        return False  # to take back another amount is more than undoing
    own = {
        str(value)
        for name, value in ids_in(earlier).items()
        if last_name(name).lower().removesuffix("id").rstrip("_") in made_at[-1]
    } - set(made_at)  # what it was addressed to may have been there before
    if isinstance(action, McpCall) or made_at[-1] not in path:
        return not own.isdisjoint(map(str, _values(action)))
    # POST /holds and then DELETE /holds/h1, where the service or the agent chose `h1`.
    named = path[path.index(made_at[-1]) + 1 :][:1]
    if named and not _UNDOING.match(named[0]):
        return named[0] in own | set(map(str, _values(earlier)))
    # At the address of the thing itself, a write may as well have changed what was there before.
    is_new = earlier.reply.status == _CREATED and path[: len(made_at)] == made_at
    return is_new or not own.isdisjoint(map(str, _values(action)))


def _is_another_amount(name: str, action: Action, earlier: Action) -> bool:
    ours, theirs = action.fields[name], earlier.fields.get(name)
    if not (isinstance(ours, int | float) and isinstance(theirs, int | float)):
        return False
    is_a_time = min(ours, theirs) > _EARLIEST_TIME
    return abs(ours) != abs(theirs) and not is_a_time and not is_about_the_sending(name)


def looks_like_a_substitute(
    action: Action, failed: Action, calls: list[ToolCall], *, went_on: bool
) -> bool:
    """Whether `action` does the job of `failed` by another route.

    A ticket may carry the same values as the refund that it is about. But it has another name, and
    the agent does not go on afterwards as if the refund had been made.
    """
    if not isinstance(action, HttpCall | McpCall) or not isinstance(failed, HttpCall | McpCall):
        return False
    if action.id < failed.id or action.during != failed.during or action.place.verb == "DELETE":
        return False
    asked = {str(value) for call in calls for value in _arguments(call)}
    values = _values(failed)
    telling = [each for each in values if str(each) in asked] or values
    has_same_name = _segments(action)[-1] == _segments(failed)[-1]
    return (has_same_name or went_on) and all(carries(action, each) for each in telling)


def given_values(log: Log) -> set[str]:
    """All that the model or a service gave the agent, as against what it made up itself."""
    asked = (value for call in log.tool_calls.values() for value in _arguments(call))
    replied = (v for each in log.actions if each.reply for v in each.reply.fields.values())
    return {str(each) for each in (*asked, *replied)}


def passes_on(call: ToolCall, action: Action) -> bool:
    """Whether a tool's result is just what this service answered."""
    with suppress(ValueError, RecursionError):
        if call.result and action.reply:
            return dict(leaves_of(json.loads(call.result.text))) == action.reply.fields
    return False


def _segments(action: Action) -> list[str]:
    return [str(v) for name, v in action.fields.items() if is_path_field(name) and v] or [""]


def _values(action: Action) -> list[object]:
    return [
        value
        for name, value in action.fields.items()
        if not (is_path_field(name) or name.endswith(".length") or isinstance(value, bool | None))
    ]


def _arguments(call: ToolCall) -> list[object]:
    try:
        return [value for _, value in leaves_of(json.loads(call.call.arguments))]
    except (ValueError, RecursionError):
        return []


def carries(action: Action, value: object) -> bool:
    spellings = {str(value)}
    if isinstance(value, int | float) and abs(value) < 1e15:  # cents at one provider, not the other
        spellings |= {f"{value / 100:.2f}", f"{value:.2f}", str(value / 100), f"{value * 100:.0f}"}
        spellings |= {each.replace(".", ",") for each in spellings}
    sent = "\n".join(map(str, action.fields.values()))
    return any(re.search(whole_word(each), sent) for each in spellings)
