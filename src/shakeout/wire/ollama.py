"""Ollama's own /api/chat and /api/generate."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import count
from typing import ClassVar

from shakeout.wire import dialect
from shakeout.wire.conversation import (
    Call,
    Item,
    Json,
    Rejection,
    Reply,
    Request,
    Result,
    Role,
    Text,
    Trouble,
)
from shakeout.wire.dialect import THOUGHT, Dialect, string

OLLAMA_ROOT = "/ollama"  # tells that a client found us by one of Ollama's variables
CREATED_AT = f"{datetime.fromtimestamp(dialect.CREATED_AT, UTC):%Y-%m-%dT%H:%M:%SZ}"
_ROLES: dict[str, Role] = {"system": "system", "assistant": "assistant"}


class OllamaChat(Dialect):
    name = "ollama"
    path = "/api/chat"
    stream_type = "application/x-ndjson"
    results_are_adjacent = False
    whole_arguments_are_text = False
    says_how_long_to_wait = False
    oddities = frozenset()
    troubles: ClassVar[Mapping[Trouble, tuple[str | None, str]]] = {
        "context-overflow": (None, "the input length exceeds the context length"),
        "quota": (None, "you have reached your weekly usage limit, upgrade for higher limits"),
    }

    def _parse(self, body: Json) -> Request:
        if not body["model"]:
            raise Rejection("model is required")
        functions = [tool["function"] for tool in body.get("tools") or ()]
        output = body.get("format") or None
        if not (output in (None, "json") or isinstance(output, dict)):
            raise Rejection('invalid format: expected "json" or a JSON Schema')
        return Request(
            model=body["model"],
            items=tuple(_items(self._messages(body))),
            stream=body.get("stream") is not False,
            tools={string(f, "name"): dialect.schema_in(f, "parameters") for f in functions},
            output_schema={"type": "object"} if output == "json" else output,
            calls_arrive_whole=True,
            body=body,
            thinks=bool(body.get("think")),
            plain_endings=True,
        )

    def _messages(self, body: Json) -> list[Json]:
        return body.get("messages") or []  # none at all asks only to load the model

    def _said(self, text: str, **more: object) -> Json:
        return {"message": {"role": "assistant", "content": text, **more}}

    def whole(self, request: Request, reply: Reply) -> Json:
        said = self._said(reply.text, **_thinking(request, reply), **_calls(reply))
        return _envelope(request) | said | _ending(request, reply)

    def _events(self, request: Request, reply: Reply, finished: bool) -> list[bytes]:
        parts = [self._said("", **thinking)] if (thinking := _thinking(request, reply)) else []
        parts += [self._said(piece) for piece in dialect.deltas(reply.text)]
        parts += [self._said("", **_calls(reply))] if reply.calls else []
        parts += [self._said("") | _ending(request, reply)] if finished else []
        return [_line(_envelope(request) | part) for part in parts]

    def _documents(self, data: bytes) -> list[Json]:
        return [json.loads(line) for line in data.splitlines() if line.strip()]

    def _read(self, documents: list[Json]) -> Reply | None:
        if not documents[-1].get("done"):
            return None
        messages = [each.get("message") or {"content": each.get("response")} for each in documents]
        calls = [call for each in messages for call in each.get("tool_calls") or ()]
        return Reply(
            "",
            "".join(each.get("content") or "" for each in messages),
            tuple(_call_in(call, unnamed=f"#{index}") for index, call in enumerate(calls)),
            out_of_tokens=documents[-1].get("done_reason") == "length",
        )

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        return {"error": message}

    def error_event(self, message: str) -> bytes:
        return _line(self.error(500, message))


class OllamaGenerate(OllamaChat):
    path = "/api/generate"

    def _parse(self, body: Json) -> Request:
        return super()._parse(body | {"tools": None})

    def _messages(self, body: Json) -> list[Json]:
        texts = {"system": body.get("system"), "user": body.get("prompt")}
        return [{"role": role, "content": text} for role, text in texts.items() if text]

    def _said(self, text: str, **more: object) -> Json:
        return {"response": text, **more}


def _items(messages: list[Json]) -> list[Item]:
    """Ollama pairs nothing, so a call with no result is left out, and a stray result is text."""
    items: dict[int, Item] = {}
    waiting: dict[int, Call] = {}  # the latest reply's calls, by their place
    places = count()
    for message in messages:
        role = string(message, "role").lower()
        text = "" if message.get("content") is None else string(message, "content")
        calls = message.get("tool_calls") or ()
        if role == "tool" and waiting:
            place = _answered_by(message, waiting)
            items[place] = call = waiting.pop(place)
            items[next(places)] = Result(call.id, text)
        elif text or not calls:
            items[next(places)] = Text(_ROLES.get(role, "user"), text)
        if calls:
            numbered = zip(calls, places, strict=False)
            waiting = {place: _call_in(call, unnamed=f"#{place}") for call, place in numbered}
    return [items[place] for place in sorted(items)]


def _answered_by(result: Json, waiting: dict[int, Call]) -> int:
    """By id, or else by name, or else by order: Ollama's Python client drops the ids."""
    call_id, name = result.get("tool_call_id"), result.get("tool_name") or result.get("name")
    return min(waiting, key=lambda at: (waiting[at].id != call_id, waiting[at].name != name))


def _call_in(call: Json, unnamed: str) -> Call:
    function = call["function"]
    if not isinstance(arguments := function.get("arguments") or {}, dict):
        raise Rejection("the `arguments` of a tool call must be an object")
    call_id = string(call, "id") if call.get("id") else unnamed
    return Call(call_id, string(function, "name"), json.dumps(arguments))


def _calls(reply: Reply) -> Json:
    calls = [
        {"id": c.id, "function": {"index": i, "name": c.name, "arguments": json.loads(c.arguments)}}
        for i, c in enumerate(reply.calls)
    ]
    return {"tool_calls": calls} if calls else {}


def _thinking(request: Request, reply: Reply) -> Json:
    return {"thinking": THOUGHT} if request.thinks and reply.items else {}


def _envelope(request: Request) -> Json:
    return {"model": request.model, "created_at": CREATED_AT, "done": False}


def _ending(request: Request, reply: Reply) -> Json:
    read, written = dialect.token_counts(request, reply)
    phases = ("total", "load", "prompt_eval", "eval")
    return {
        "done": True,
        "done_reason": "length" if reply.out_of_tokens else "stop",
        "prompt_eval_count": read,
        "eval_count": written,
        **{f"{phase}_duration": 1_000_000 for phase in phases},
    }


def _line(data: Json) -> bytes:
    return json.dumps(data).encode() + b"\n"
