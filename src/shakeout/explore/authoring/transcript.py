"""The script under which the stand-in model does what a real model did."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from shakeout.explore.scenario.yaml_text import redacted
from shakeout.explore.standin.script import Script
from shakeout.wire.conversation import Call, Json, Reply, Request, Text

_WHEN_LENGTH = 60


@dataclass(frozen=True)
class Answered:
    request: Request
    reply: Reply

    def texts(self, *roles: str) -> list[str]:
        return [i.text for i in self.request.items if isinstance(i, Text) and i.role in roles]


def script_from(
    answered: Sequence[Answered], user_turns: Sequence[str], redact: Callable[[str], str]
) -> list[Json]:
    """`user_turns` are those of the former script. They are the agent's input, so all stay."""
    kept = [
        each
        for index, each in enumerate(answered)
        if each.reply.items and not _is_asked_again(each.request, answered[index + 1 :])
    ]
    steps: list[Json] = []
    waiting = list(user_turns)
    if waiting and not any(_heard(waiting[0], each) for each in kept):
        steps.append({"user": waiting.pop(0)})  # the agent reworded it
    for index, each in enumerate(kept):
        if waiting and _opens_turn(waiting[0], each, steps):
            steps.append({"user": waiting.pop(0)})
        later = kept[index + 1 :]
        if step := _step(each, is_last=not later):
            if "say" in step and (when := _telling_text(each, later, redact)):
                step["when"] = when
            steps.append(redacted(step, redact))
    if all("user" in step for step in steps):
        return []
    return steps + [{"user": text} for text in waiting]


def _is_asked_again(request: Request, later: Sequence[Answered]) -> bool:
    return bool(request.items) and any(each.request == request for each in later)


def _heard(text: str, answered: Answered) -> int:
    return sum(text.strip() in said for said in answered.texts("user"))


def _opens_turn(text: str, answered: Answered, steps: list[Json]) -> bool:
    """A user who says "yes" twice has begun the second turn only once it is heard twice."""
    return _heard(text, answered) > sum(text.strip() in step.get("user", "") for step in steps)


def _step(answered: Answered, *, is_last: bool) -> Json | None:
    request, reply = answered.request, answered.reply
    if not reply.calls:
        value = _object_in(reply.text) if request.output_schema is not None else None
        return {"say": reply.text if value is None else value}
    # A forced call is the answer only if the run ends on it; one named as an answer always is.
    asked = request if is_last else replace(request, must_call=False)
    answer_tool = Script(None).answer_tool(asked)
    calls = [_call(each) for each in reply.calls if each.name != answer_tool]
    if not calls:
        value = _object_in(reply.calls[0].arguments)
        return None if value is None else {"say": value}
    # A call whose arguments were not JSON did nothing, and the model had to make it again.
    whole = [call for call in calls if call.get("args", {}) is not None]
    return {"parallel": whole} if len(whole) > 1 else next(iter(whole), None)


def _call(call: Call) -> Json:
    return {"call": call.name} | ({"args": _object_in(call.arguments)} if call.arguments else {})


def _object_in(text: str) -> Json | None:
    try:
        value = json.loads(text, parse_constant=str)  # YAML would not read NaN back as a number
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _telling_text(
    answered: Answered, later: Sequence[Answered], redact: Callable[[str], str]
) -> str | None:
    """Words that only this prompt has, so that its answer is not given to other conversations."""
    said = answered.reply.text.strip()
    others = [
        text
        for each in later
        if not any(said and said in text for text in each.texts("assistant"))
        for text in each.texts("system", "user")
    ]
    for text in answered.texts("system", "user") if others else ():
        # Redacted first, or a secret could be cut in two and pass unrecognised.
        for line in map(str.strip, redact(text).splitlines()):
            for start in range(0, len(line), _WHEN_LENGTH):
                words = line[start : start + _WHEN_LENGTH].strip()
                if words and words in text and not any(words in other for other in others):
                    return words
    return None
