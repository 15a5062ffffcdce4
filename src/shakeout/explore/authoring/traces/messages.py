"""Messages as they are logged, in any provider's or instrumentation's spelling.

The dialects cannot read these: they turn away what a provider would, and a log is often partial.
"""

import json
from collections.abc import Iterator

from shakeout.wire.conversation import Call, Item, Json, Result, Role, Text

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "model", "ai"), "assistant"),
}
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call", "function")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output")
_TEXTS = ("text", "input_text", "output_text", "")
_WRAPPERS = ("message", "tool_call", "message_content")


def items_of(messages: object, role: str = "") -> list[Item]:
    """`role` is for messages that name none."""
    found = decoded(messages)
    listed = found if isinstance(found, list) else [found]
    return [item for each in listed for item in _in_message(_unwrapped(each), role)]


def decoded(value: object) -> object:
    """An attribute can hold only flat values, so anything nested comes as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return value


def call_of(id_: object, name: object, arguments: object) -> Call:
    """Arguments that are absent, hidden or cut short are left blank."""
    value = decoded(arguments)
    text = json.dumps(value) if isinstance(value, dict) else ""
    return Call(id_ if isinstance(id_, str) else "", str(name), text)


def _unwrapped(value: object) -> object:
    inner = (value.get(key) for key in _WRAPPERS) if isinstance(value, dict) else ()
    return next((each for each in inner if isinstance(each, dict)), value)


def _in_message(message: object, usual_role: str) -> Iterator[Item]:
    if not isinstance(message, dict):
        return
    role = str(message.get("role") or usual_role).lower()
    if str(message.get("type")) in (*_CALLS, *_RESULTS):  # an item of the Responses API
        yield from _in_part(message, role)
        return
    content = _first(message, "parts", "content", "contents")
    if isinstance(parts := decoded(content), list) and all(map(_is_part, parts)):
        content = parts or content
    texts = []
    for part in content if isinstance(content, list) else [content]:
        for item in _in_part(_unwrapped(part), role):
            if isinstance(item, Text):
                texts.append(item.text)
            else:
                yield item
    if text := "\n".join(filter(None, texts)):
        yield Text(_ROLES[role], text)
    calls = decoded(message.get("tool_calls"))
    for call in [*(calls if isinstance(calls, list) else ()), message.get("function_call")]:
        if isinstance(inner := _unwrapped(call), dict):
            yield from _call_in(inner)


def _is_part(value: object) -> bool:
    return isinstance(value, dict) and (
        str(value.get("type")) in (*_CALLS, *_RESULTS, *_TEXTS, "thinking")
        or (len(value) == 1 and next(iter(value)) in ("text", "toolUse", "toolResult"))
    )


def _in_part(part: object, role: str) -> Iterator[Item]:
    if isinstance(part, str):
        yield Text(_ROLES[role], part) if role in _ROLES else Result("", part)
    elif isinstance(part, dict):
        kind = str(part.get("type", ""))
        if kind in _CALLS or isinstance(part.get("toolUse"), dict):
            yield from _call_in(part if kind in _CALLS else part["toolUse"])
        elif kind in _RESULTS or "toolResult" in part:
            result = _first(part, "response", "result", "output", "content", "toolResult")
            yield Result("", result if isinstance(result, str) else json.dumps(result))
        elif kind in _TEXTS and isinstance(text := _first(part, "text", "content"), str):
            yield from _in_part(text, role)


def _call_in(call: Json) -> Iterator[Call]:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    name = _first(function, "name", "toolName")
    id_ = _first(call, "call_id", "id", "toolCallId", "toolUseId")
    arguments = _first(function, "arguments", "input", "args")
    yield call_of(id_, name if isinstance(name, str) else "", arguments)


def _first(fields: Json, *names: str) -> object:
    return next((fields[name] for name in names if fields.get(name) is not None), None)
