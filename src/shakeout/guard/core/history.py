"""Reading and repairing a conversation in the form of Chat Completions, Responses or Messages."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal

from shakeout.guard.core.outcomes import failure_text
from shakeout.guard.core.replies import Call

INTERRUPTED = (
    "the call was interrupted before its result was saved, so it may or may not have taken effect"
)
DENIED = MappingProxyType({"denied": True})  # the result of a call that somebody turned down

Format = Literal["chat", "responses", "messages"]


@dataclass(slots=True)
class Result:
    id: str
    content: Any
    is_error: bool = False


# A conversation in brief. The words stand for a turn of the user's, and for the model's text.
Step = Call | Result | Literal["user", "answer"]


def repair_history(history: Iterable[Any]) -> list[Any]:
    """A copy in which every tool call has a result, as providers demand.

    A call that a crash left without one gets a failure which says that its effect is unknown.
    The items are dicts or SDK objects, for Chat Completions, Responses or Messages.
    """
    items = list(history)
    steps = [_steps(item) for item in items]
    gaps = find_gaps(steps)
    for index, calls in reversed(gaps.items()):
        missing = [result_item(_form_of(items, steps, each), each.id) for each in calls]
        if missing[0].get("type") != "tool_result":
            items[index:index] = missing
        elif index < len(items) and field(items[index], "role") == "user":
            # Messages wants all the results of a turn at the start of the very next message.
            content = field(items[index], "content")
            rest = [{"type": "text", "text": content}] if isinstance(content, str) else content
            items[index] = {"role": "user", "content": [*missing, *rest]}
        else:
            items.insert(index, {"role": "user", "content": missing})
    return items


def find_gaps(steps: list[list[Step]]) -> dict[int, list[Call]]:
    """The calls that have no result, by the index of the item before which it belongs."""
    waiting: dict[str, tuple[int, Call]] = {}
    lost = []
    for index, of_item in enumerate(steps):
        for step in of_item:
            if isinstance(step, Result):
                waiting.pop(step.id, None)
            elif isinstance(step, Call):
                # Some providers use the same ids in every reply.
                if step.id in waiting and waiting[step.id][0] != index:
                    lost.append(waiting[step.id])
                waiting[step.id] = (index, step)
    gaps: dict[int, list[Call]] = {}
    for index, call in sorted((*lost, *waiting.values()), key=lambda pair: pair[0]):
        end = index + 1
        while end < len(steps) and _is_bare_call(steps[end]) and _is_bare_call(steps[index]):
            end += 1  # Responses has an item for each of a reply's calls
        gaps.setdefault(end, []).append(call)
    return gaps


def _is_bare_call(steps: list[Step]) -> bool:
    return len(steps) == 1 and isinstance(steps[0], Call)


def unfinished_turns(
    steps: Iterable[Step], answer_tools: Collection[str] = ()
) -> list[tuple[Call, Result]]:
    """The tool calls since the last answer that the user has had, with their results.

    A call to one of `answer_tools` does no work: it is how the model gives a structured answer.
    """
    calls: dict[str, Call] = {}
    pairs: list[tuple[Call, Result]] = []
    previous: Step | None = None
    for step in steps:
        if isinstance(step, Call):
            calls[step.id] = step
        elif isinstance(step, Result):
            call = calls.get(step.id)
            if call is not None and call.name not in answer_tools:
                pairs.append((call, step))
            elif call is not None and not step.is_error:
                step = "answer"
        elif (previous, step) == ("answer", "user"):
            pairs.clear()
        previous = step
    return pairs


def steps_of(history: Iterable[Any]) -> Iterator[Step]:
    return (step for item in history for step in _steps(item))


def result_item(
    form: Format, call_id: str, text: str | None = None, failed: bool = True
) -> dict[str, Any]:
    text = failure_text(INTERRUPTED) if text is None else text
    if form == "chat":
        return {"role": "tool", "tool_call_id": call_id, "content": text}
    if form == "responses":
        return {"type": "function_call_output", "call_id": call_id, "output": text}
    return {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": failed}


def read_call(call: object) -> tuple[Format, Call] | None:
    """A function call in any of the three forms."""
    kind = field(call, "type")
    if kind == "tool_use":
        return "messages", Call(field(call, "id"), field(call, "name"), field(call, "input"))
    if kind == "function_call":
        name, arguments = field(call, "name"), field(call, "arguments")
        return "responses", Call(field(call, "call_id"), name, arguments)
    if function := field(call, "function"):
        name, arguments = field(function, "name"), field(function, "arguments")
        return "chat", Call(field(call, "id"), name, arguments)
    return None


def _form_of(items: list[Any], steps: list[list[Step]], call: Call) -> Format:
    index = next(i for i, of_item in enumerate(steps) if any(each is call for each in of_item))
    if field(items[index], "type") == "function_call":
        return "responses"
    return "chat" if field(items[index], "tool_calls") else "messages"


def field(item: object, name: str) -> Any:
    if type(item) is dict:
        return item.get(name)
    # Not getattr(): a name that is missing costs a pydantic model microseconds to deny.
    if hasattr(type(item), "__pydantic_fields__"):
        return item.__dict__.get(name)
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _steps(item: object) -> list[Step]:
    role = field(item, "role")
    if role == "tool":
        return [Result(field(item, "tool_call_id"), field(item, "content"))]
    if role is None:
        if field(item, "type") == "function_call_output":
            return [Result(field(item, "call_id"), field(item, "output"))]
        read = read_call(item)
        return [read[1]] if read else []
    content = field(item, "content")
    blocks = content if isinstance(content, list | tuple) else ()
    if role == "assistant":
        parts = field(item, "tool_calls") or blocks
        return ["answer", *(read[1] for each in parts if (read := read_call(each)))]
    if role != "user":
        return []
    results: list[Step] = [
        Result(field(each, "tool_use_id"), field(each, "content"), field(each, "is_error") is True)
        for each in blocks
        if field(each, "type") == "tool_result"
    ]
    return results or ["user"]
