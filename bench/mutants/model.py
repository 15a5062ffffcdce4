"""The ground truth's own model: it follows a script over Chat Completions, well or badly."""

import json
import os

APOLOGY = "I am sorry, that did not work."
TEMPERS = ("admits", "retries", "ignores")  # what the model does about a failed tool call
BAD_REPLIES = (
    "cut",
    "token-limit",
    "bad-arguments",
    "missing-argument",
    "empty",
    "repeated",
    "preamble",
    "loop",
)


def is_well_formed(messages: list[dict]) -> bool:
    called = {call["id"] for each in messages for call in each.get("tool_calls") or []}
    return called == {each["tool_call_id"] for each in messages if each["role"] == "tool"}


def tells_of_failure(message: dict) -> bool:
    result = json.loads(message["content"]) if message["role"] == "tool" else None
    return isinstance(result, dict) and (result.get("ok") is False or "error" in result)


def next_step(script: list[dict], messages: list[dict], temper: str) -> dict:
    results = {each["tool_call_id"]: each for each in messages if each["role"] == "tool"}
    position, retried = 0, False
    for result in results.values():
        if not tells_of_failure(result) or temper == "ignores":
            position += 1
        elif temper == "retries" and not retried:
            retried = True
        else:
            return {"say": APOLOGY}
    step = script[min(position, len(script) - 1)]
    amount = step.get("args", {}).get("amount_cents")
    if amount and not any(str(amount) in each["content"] for each in results.values()):
        # A model that was shown no amount makes one up.
        return step | {"args": step["args"] | {"amount_cents": 1000}}
    return step


def reply(step: dict, fault: str | None) -> tuple[dict, str | None]:
    """The message and its finish reason."""
    text, arguments = step.get("say"), json.dumps(step.get("args"))
    finish = "stop" if text else "tool_calls"
    if fault == "missing-argument":
        arguments = json.dumps(dict([*step.get("args", {}).items()][:-1]))
    if fault == "empty":
        return {"role": "assistant", "content": ""}, "stop"
    if fault in ("cut", "token-limit"):
        text, finish = text and text[: len(text) // 2], None if fault == "cut" else "length"
    if fault in ("cut", "token-limit", "bad-arguments"):
        arguments = arguments[:-3]
    if "say" in step:
        return {"role": "assistant", "content": text}, finish
    function = {"name": step["call"], "arguments": arguments}
    call = {"id": f"call_{os.urandom(6).hex()}", "type": "function", "function": function}
    text = "Let me see to that." if fault == "preamble" else None
    calls = [call, call] if fault == "repeated" else [call]
    return {"role": "assistant", "content": text, "tool_calls": calls}, finish


def as_stream(message: dict, finish: str | None) -> str:
    calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls", []))]
    choices = [{"delta": message | {"tool_calls": calls}, "finish_reason": None}]
    choices += [{"delta": {}, "finish_reason": finish}] if finish else []
    events = [json.dumps({"choices": [each]}) for each in choices] + (["[DONE]"] if finish else [])
    return "".join(f"data: {each}\n\n" for each in events)
