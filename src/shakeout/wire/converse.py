"""Bedrock's Converse and ConverseStream, which have the structure of Messages in other words."""

import json
from collections.abc import Iterator
from dataclasses import replace

from shakeout.wire import aws_events, dialect
from shakeout.wire.bedrock import Bedrock
from shakeout.wire.conversation import Call, Json, Reply, Request
from shakeout.wire.converse_requests import as_messages
from shakeout.wire.messages import complete_fields

_METRICS = {"latencyMs": 1}


class Converse(Bedrock):
    name = "converse"
    operations = ("converse", "converse-stream")
    call_id_prefix = "tooluse_"

    def _parse(self, body: Json) -> Request:
        request = super()._parse(as_messages(body))
        return replace(request, body=request.body | {"guardrail": body.get("guardrailConfig")})

    def whole(self, request: Request, reply: Reply) -> Json:
        content = list(map(_block, self._message(request, reply)["content"]))
        return {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": _stop_reason(request, reply),
            **_metadata(request, reply),
        }

    def _events(self, request: Request, reply: Reply, finished: bool) -> list[bytes]:
        events: list[tuple[str, Json]] = [("messageStart", {"role": "assistant"})]
        events += _block_events(self._steps(request, reply, finished))
        if finished:
            events.append(("messageStop", {"stopReason": _stop_reason(request, reply)}))
            events.append(("metadata", _metadata(request, reply)))
        return [aws_events.frame(name, payload) for name, payload in events]

    def _read(self, documents: list[Json]) -> Reply | None:
        response = documents[0] if "output" in documents[0] else _assembled(documents)
        content = response["output"]["message"]["content"]
        uses = [block["toolUse"] for block in content if "toolUse" in block]
        return Reply(
            "",
            dialect.text_of(content),
            tuple(Call(use["toolUseId"], use["name"], json.dumps(use["input"])) for use in uses),
            out_of_tokens=response["stopReason"] == "max_tokens",
        )


def _block(block: Json) -> Json:
    if block["type"] == "thinking":
        reasoning = {"text": block["thinking"], "signature": block["signature"]}
        return {"reasoningContent": {"reasoningText": reasoning}}
    if block["type"] == "tool_use":
        use = {"toolUseId": block["id"], "name": block["name"], "input": block["input"]}
        return {"toolUse": use}
    return {"text": block["text"]}


def _delta(delta: Json) -> Json:
    match delta["type"]:
        case "input_json_delta":
            return {"toolUse": {"input": delta["partial_json"]}}
        case "thinking_delta":
            return {"reasoningContent": {"text": delta["thinking"]}}
        case "signature_delta":
            return {"reasoningContent": {"signature": delta["signature"]}}
    return {"text": delta["text"]}


def _block_events(steps: list[Json]) -> Iterator[tuple[str, Json]]:
    for step in steps:
        place = {"contentBlockIndex": step.get("index")}
        block = step.get("content_block", {})
        if block.get("type") == "tool_use":  # no other block is announced
            start = {"toolUse": {"toolUseId": block["id"], "name": block["name"]}}
            yield "contentBlockStart", place | {"start": start}
        elif step["type"] == "content_block_delta":
            yield "contentBlockDelta", place | {"delta": _delta(step["delta"])}
        elif step["type"] == "content_block_stop":
            yield "contentBlockStop", place


def _assembled(events: list[Json]) -> Json:
    """The whole response that a stream's events add up to."""
    text, ending = "", Json()
    uses: dict[int, Json] = {}
    for event in events:
        ending = event.get("messageStop", ending)
        part = event.get("contentBlockStart") or event.get("contentBlockDelta") or {}
        delta = part.get("delta", {})
        text += delta.get("text", "")
        if "toolUse" in part.get("start", {}):
            uses[part["contentBlockIndex"]] = part["start"]["toolUse"] | {"input": ""}
        elif "toolUse" in delta:
            uses[part["contentBlockIndex"]]["input"] += delta["toolUse"]["input"]
    calls = [{"toolUse": use | {"input": complete_fields(use["input"])}} for use in uses.values()]
    return {**ending, "output": {"message": {"content": [{"text": text}, *calls]}}}


def _stop_reason(request: Request, reply: Reply) -> str:
    if reply.refusal:
        is_guarded = reply.refusal == "filter" and request.body["guardrail"]
        return "guardrail_intervened" if is_guarded else "content_filtered"
    return "max_tokens" if reply.out_of_tokens else "tool_use" if reply.calls else "end_turn"


def _metadata(request: Request, reply: Reply) -> Json:
    read, written = dialect.token_counts(request, reply)
    usage = {"inputTokens": read, "outputTokens": written, "totalTokens": read + written}
    return {"usage": usage, "metrics": _METRICS}
