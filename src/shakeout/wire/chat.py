"""OpenAI Chat Completions."""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import ClassVar
from urllib.parse import unquote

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
from shakeout.wire.dialect import Dialect, string

OUT_OF_QUOTA = (
    "insufficient_quota",
    "You exceeded your current quota, please check your plan and billing details.",
)


class Chat(Dialect):
    name = "chat"
    path = "/chat/completions"
    oddities = frozenset({"first-index-1", "comments", "empty-choices"})
    troubles: ClassVar[Mapping[Trouble, tuple[str | None, str]]] = {
        "context-overflow": (
            "context_length_exceeded",
            "This model's maximum context length is 128000 tokens. However, your messages resulted "
            "in 131072 tokens. Please reduce the length of the messages.",
        ),
        "quota": OUT_OF_QUOTA,
    }

    def _options_in(self, target: str, body: Json) -> Json:
        """On Azure the address chooses the model, which the body may leave out."""
        path, _, query = target.partition("?")
        if deployment := deployment_in(path):
            return {"model": deployment}
        return {"model": body.get("model") or "azure"} if "api-version=" in query else {}

    def _parse(self, body: Json) -> Request:
        if not body["messages"]:
            raise Rejection("`messages` must not be empty")
        _check_results(body["messages"])
        offered = body.get("tools") or ()
        functions = [tool["function"] for tool in offered if "function" in tool]
        others = [string(tool["custom"], "name") for tool in offered if "custom" in tool]
        others += [string(each, "name") for each in body.get("functions") or ()]
        choice = body.get("tool_choice") or "auto"
        tools, must_call = dialect.choose_tools(
            {string(each, "name"): dialect.schema_in(each, "parameters") for each in functions},
            mode=choice if isinstance(choice, str) else "auto",
            forced=None if isinstance(choice, str) else _name_in(choice),
            others=others,
        )
        output = body.get("response_format") or {}
        wants_json = output.get("type") in ("json_schema", "json_object")
        return Request(
            model=body["model"],
            items=tuple(item for message in body["messages"] for item in _items(message)),
            stream=bool(body.get("stream")),
            tools=tools,
            must_call=must_call,
            output_schema=(
                dialect.schema_in(output.get("json_schema") or {}, "schema") if wants_json else None
            ),
            body=body,
            strict_tools=frozenset(each["name"] for each in functions if each.get("strict")),
            uncallable_tools=frozenset(others),
        )

    def whole(self, request: Request, reply: Reply) -> Json:
        content = None if reply.calls and not reply.text else reply.text
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if reply.refusal == "model":
            message |= {"content": None, "refusal": reply.text}
        if reply.calls:
            message["tool_calls"] = [_call(call, call.arguments) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        envelope = _envelope(request, reply, "chat.completion")
        return envelope | {"choices": [choice], "usage": _usage(request, reply)}

    def _events(self, request: Request, reply: Reply, finished: bool) -> list[bytes]:
        envelope = _envelope(request, reply, "chat.completion.chunk")

        def chunk(delta: Json, finish_reason: str | None = None) -> bytes:
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return dialect.event(envelope | {"choices": [choice]})

        only_calls = reply.calls and not reply.text
        key = "refusal" if reply.refusal == "model" else "content"
        chunks = [chunk({"role": "assistant", "content": None, key: None if only_calls else ""})]
        if reply.oddity == "empty-choices":
            chunks.insert(0, dialect.event(envelope | {"choices": []}))
        chunks += [chunk({key: piece}) for piece in dialect.deltas(reply.text)]
        for index, call in enumerate(reply.calls, 1 if reply.oddity == "first-index-1" else 0):
            chunks.append(chunk({"tool_calls": [{"index": index} | _call(call, "")]}))
            chunks += [
                chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
                for piece in dialect.deltas(call.arguments)
            ]
        if finished:
            chunks.append(chunk({}, _finish_reason(reply)))
            options = request.body.get("stream_options")
            if isinstance(options, dict) and options.get("include_usage"):
                usage = {"choices": [], "usage": _usage(request, reply)}
                chunks.append(dialect.event(envelope | usage))
            chunks.append(b"data: [DONE]\n\n")
        return chunks

    def _read(self, documents: list[Json]) -> Reply | None:
        choices = [c for each in documents for c in each.get("choices") or () if not c.get("index")]
        reason = next(filter(None, (choice.get("finish_reason") for choice in choices)), None)
        if reason is None:
            return None
        text = ""
        calls: dict[object, Call] = {}
        for choice in choices:
            message = choice.get("message") or choice.get("delta") or {}
            text += dialect.text_of(message.get("content") or message.get("refusal"))
            for place, part in enumerate(message.get("tool_calls") or ()):
                # Some compatible servers give no index, and send each call in one piece.
                key = place if "message" in choice else part.get("index", part.get("id"))
                known, function = calls.get(key, Call("", "", "")), part.get("function") or {}
                calls[key] = Call(
                    known.id or part.get("id") or "",
                    known.name or function.get("name") or "",
                    known.arguments + (function.get("arguments") or ""),
                )
        name = documents[-1].get("id", "").removeprefix("chatcmpl-")
        return Reply(name, text, tuple(calls.values()), out_of_tokens=reason == "length")

    def error_event(self, message: str) -> bytes:
        return dialect.event(self.error(500, message))


def deployment_in(path: str) -> str | None:
    found = re.search(r"/deployments/([^/]+)/", path)
    return unquote(found[1]) if found else None


def _name_in(choice: Json) -> str | None:
    forced = choice.get("function") or choice.get("custom")
    return string(forced, "name") if forced else None


def _check_results(messages: list[Json]) -> None:
    """An id may be used again in a later reply, but is answered once after each."""
    for role, group in groupby(messages, lambda message: message["role"]):
        answered = (string(message, "tool_call_id") for message in group if role == "tool")
        if repeat := dialect.first_repeat(answered):
            raise Rejection(f"Duplicate value for 'tool_call_id' of '{repeat}'")


def _items(message: Json) -> Iterator[Item]:
    text = dialect.text_of(message.get("content") or message.get("refusal"))
    if message["role"] == "tool":
        yield Result(string(message, "tool_call_id"), text)
        return
    role = dialect.role_of(message)
    if role == "assistant" and message.get("tool_calls") == []:
        raise Rejection("Invalid 'tool_calls': empty array", code="empty_array")
    calls = message.get("tool_calls") or ()
    if message.get("content") is None and not calls and not message.get("refusal"):
        raise Rejection(f"a message from the {role} needs `content`")
    if text or not calls:
        yield Text(role, text)
    for call in calls:
        kind, key = ("custom", "input") if call.get("custom") else ("function", "arguments")
        yield Call(string(call, "id"), string(call[kind], "name"), string(call[kind], key))


def _envelope(request: Request, reply: Reply, kind: str) -> Json:
    return {
        "id": f"chatcmpl-{reply.id}",
        "object": kind,
        "created": dialect.CREATED_AT,
        "model": request.model,
    }


def _call(call: Call, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _finish_reason(reply: Reply) -> str:
    if reply.refusal == "filter":
        return "content_filter"
    return "length" if reply.out_of_tokens else "tool_calls" if reply.calls else "stop"


def _usage(request: Request, reply: Reply) -> Json:
    read, written = dialect.token_counts(request, reply)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
