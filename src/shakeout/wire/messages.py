"""Anthropic Messages, with server-side threads."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from pydantic_core import from_json

from shakeout.wire import dialect
from shakeout.wire.conversation import (
    Call,
    Item,
    Json,
    Rejection,
    Reply,
    Request,
    Result,
    Text,
    Trouble,
)
from shakeout.wire.dialect import SIGNATURE, THOUGHT, Dialect, string
from shakeout.wire.messages_rules import SIGNATURE_OF_OMITTED, blocks_of, check_history
from shakeout.wire.messages_tools import schema_of, uncallable

_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 429: "rate_limit_error"}


class Messages(Dialect):
    name = "messages"
    path = "/messages"
    call_id_prefix = "toolu_"
    whole_arguments_are_text = False
    troubles: ClassVar[Mapping[Trouble, tuple[str | None, str]]] = {
        "context-overflow": (None, "prompt is too long: 204800 tokens > 200000 maximum"),
        "quota": (
            "enforced_spend_limit_reached",
            "Your organization has reached its monthly API usage limit.",
        ),
    }

    def __init__(self) -> None:
        self._threads: dict[str, Request] = {}  # by the id of the reply that ends them
        self._continued: set[str] = set()
        self._after_thinking: set[str] = set()  # ids of calls

    def _parse(self, body: Json) -> Request:
        if not isinstance(body["max_tokens"], int):
            raise Rejection("`max_tokens` must be an integer")
        messages = body["messages"]
        check_history(body, self._after_thinking)
        items = tuple(item for message in messages for item in _items(message))
        if earlier := self._thread_of(body):
            # A continuation leaves out the system prompt and the tools as well as the history.
            items = earlier.items + items
            body = {"tools": earlier.body.get("tools")} | body
        elif not messages:
            raise Rejection("`messages` must not be empty")
        elif body.get("system"):
            items = (Text("system", dialect.text_of(body["system"])), *items)
        offered = body.get("tools") or ()
        own = {string(t, "name"): schema for t in offered if (schema := schema_of(t)) is not None}
        others = uncallable(offered)
        choice = body.get("tool_choice") or {}
        tools, must_call = dialect.choose_tools(
            own,
            mode=choice.get("type", "auto"),
            forced=choice.get("name"),
            others=[tool.get("name") for tool in offered],
        )
        output = (body.get("output_config") or {}).get("format") or body.get("output_format")
        return Request(
            model=body["model"],
            items=items,
            stream=bool(body.get("stream")),
            tools=tools,
            must_call=must_call,
            output_schema=dialect.schema_in(output, "schema") if output else None,
            body=body,
            strict_tools=frozenset(t["name"] for t in offered if t.get("strict")).intersection(own),
            uncallable_tools=others,
            thinks=(body.get("thinking") or {}).get("type") in ("enabled", "adaptive"),
        )

    def _thread_of(self, body: Json) -> Request | None:
        previous = _previous_id(body)
        if previous is None:
            return None
        if previous not in self._threads:
            raise Rejection(f"no thread ends at `{previous}`", 404, "thread_not_found")
        if previous in self._continued:
            raise Rejection(f"`{previous}` was already continued", 400, "thread_already_continued")
        return self._threads[previous]

    def remember(self, request: Request, reply: Reply, *, finished: bool) -> None:
        if not request.body.get("thread"):
            return
        self._threads[f"msg_{reply.id}"] = replace(request, items=request.items + reply.items)
        if finished and (previous := _previous_id(request.body)):
            self._continued.add(previous)

    def whole(self, request: Request, reply: Reply) -> Json:
        return self._message(request, reply)

    def _message(self, request: Request, reply: Reply) -> Json:
        read, written = dialect.token_counts(request, reply)
        content = self._thinking(request, reply)
        content += [{"type": "text", "text": reply.text}] if reply.text else []
        content += [_tool_use(call, complete_fields(call.arguments)) for call in reply.calls]
        return {
            "id": f"msg_{reply.id}",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            **_ending(reply),
            "usage": {"input_tokens": read, "output_tokens": written},
        }

    def _thinking(self, request: Request, reply: Reply) -> list[Json]:
        if not request.thinks or not reply.items or reply.refusal:
            return []
        self._after_thinking.update(call.id for call in reply.calls)
        is_omitted = request.body["thinking"].get("display") == "omitted"
        text, signature = ("", SIGNATURE_OF_OMITTED) if is_omitted else (THOUGHT, SIGNATURE)
        return [{"type": "thinking", "thinking": text, "signature": signature}]

    def _events(self, request: Request, reply: Reply, finished: bool) -> list[bytes]:
        return dialect.named_events(self._steps(request, reply, finished))

    def _steps(self, request: Request, reply: Reply, finished: bool) -> list[Json]:
        opening = self._message(request, Reply(reply.id)) | {"stop_reason": None}
        events: list[Json] = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        closing: list[Json] = []
        blocks = [*map(_thinking_block, self._thinking(request, reply)), *map(_block, reply.items)]
        for index, (block, pieces) in enumerate(blocks):
            events += closing
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events += [{"type": "content_block_delta", "index": index, "delta": p} for p in pieces]
            closing = [{"type": "content_block_stop", "index": index}]
        if finished:
            usage = {"output_tokens": dialect.token_counts(request, reply)[1]}
            events += closing
            events.append({"type": "message_delta", "delta": _ending(reply), "usage": usage})
            events.append({"type": "message_stop"})
        return events

    def _read(self, documents: list[Json]) -> Reply | None:
        message = documents[0] if "content" in documents[0] else _assembled(documents)
        if not message.get("stop_reason"):
            return None
        items = list(_items(message))
        return Reply(
            message["id"].removeprefix("msg_"),
            "".join(item.text for item in items if isinstance(item, Text)),
            tuple(item for item in items if isinstance(item, Call)),
            out_of_tokens=message["stop_reason"] == "max_tokens",
        )

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        error: Json = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
        if code:
            error["details"] = {"error_code": code}
        return {"type": "error", "error": error}

    def error_event(self, message: str) -> bytes:
        error = {"type": "overloaded_error", "message": message}
        return dialect.event({"type": "error", "error": error}, "error")


def _assembled(events: list[Json]) -> Json:
    """The whole message that a stream's events add up to."""
    message: Json = {}
    blocks: dict[int, Json] = {}
    for event in events:
        if event["type"] == "message_start":
            message |= event["message"]
        elif event["type"] == "message_delta":
            message |= event["delta"]
        elif event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for key in event["delta"].keys() & {"text", "partial_json"}:
                block[key] = block.get(key, "") + event["delta"][key]
    for block in blocks.values():
        if block.get("partial_json"):
            block["input"] = complete_fields(block["partial_json"])
    return message | {"content": list(blocks.values())}


def _previous_id(body: Json) -> str | None:
    thread = body.get("thread") or {}
    return string(thread, "previous_message_id") if thread.get("type") == "continue" else None


def _items(message: Json) -> Iterator[Item]:
    role = dialect.role_of(message)
    for block in blocks_of(message["content"]):
        if block["type"] == "text":
            yield Text(role, string(block, "text"))
        elif block["type"] == "tool_use":
            if not isinstance(block["input"], dict):
                raise Rejection("the `input` of a tool_use block must be an object")
            yield Call(string(block, "id"), string(block, "name"), json.dumps(block["input"]))
        elif block["type"] == "tool_result":
            text = dialect.text_of(block.get("content"))
            yield Result(string(block, "tool_use_id"), text, bool(block.get("is_error")))


def _tool_use(call: Call, arguments: object) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def complete_fields(arguments: str) -> object:
    """A whole reply holds arguments as an object, so a token limit leaves the finished fields."""
    try:
        return json.loads(arguments)
    except ValueError:
        return from_json(arguments.rstrip("0123456789.-") or "{", allow_partial=True)


def _block(item: Item) -> tuple[Json, list[Json]]:
    if isinstance(item, Call):
        pieces = dialect.deltas(item.arguments)
        return _tool_use(item, {}), [
            {"type": "input_json_delta", "partial_json": p} for p in pieces
        ]
    pieces = dialect.deltas(item.text)
    return {"type": "text", "text": ""}, [{"type": "text_delta", "text": p} for p in pieces]


def _thinking_block(block: Json) -> tuple[Json, list[Json]]:
    pieces = [{"type": "thinking_delta", "thinking": p} for p in dialect.deltas(block["thinking"])]
    signed = {"type": "signature_delta", "signature": block["signature"]}
    return block | {"thinking": "", "signature": ""}, [*pieces, signed]


def _ending(reply: Reply) -> Json:
    if reply.refusal:
        category = "general_harms" if reply.refusal == "filter" else None
        details = {"type": "refusal", "category": category, "explanation": None}
        return {"stop_reason": "refusal", "stop_sequence": None, "stop_details": details}
    reason = "max_tokens" if reply.out_of_tokens else "tool_use" if reply.calls else "end_turn"
    return {"stop_reason": reason, "stop_sequence": None}
