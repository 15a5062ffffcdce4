"""OpenAI Responses, with `previous_response_id`, conversations and item references."""

from collections.abc import Iterable, Iterator, Mapping
from typing import ClassVar

from shakeout.wire import dialect
from shakeout.wire.chat import OUT_OF_QUOTA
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
from shakeout.wire.responses_conversations import Conversations, kind_of
from shakeout.wire.responses_reasoning import (
    SentReasoning,
    asks_for_reasoning,
    reasoning_events,
    reasoning_for,
)
from shakeout.wire.responses_tools import Offer


class Responses(Dialect):
    name = "responses"
    path = "/responses"
    results_are_adjacent = False
    troubles: ClassVar[Mapping[Trouble, tuple[str | None, str]]] = {
        "context-overflow": (
            "context_length_exceeded",
            "Your input exceeds the context window of this model. "
            "Please adjust your input and try again.",
        ),
        "quota": OUT_OF_QUOTA,
    }

    def __init__(self) -> None:
        self._histories: dict[str, tuple[Item, ...]] = {}  # by response id
        self._outputs: dict[str, Json] = {}  # by item id
        self._reasoning = SentReasoning()
        self.conversations = Conversations(self._outputs)

    def _parse(self, body: Json) -> Request:
        given, offer = _input(body), Offer(body)
        earlier = self._earlier(body, offer)
        self._reasoning.check(given, self._outputs, is_whole=not earlier)
        items = (*earlier, *self._items(given, offer))
        if body.get("instructions"):
            items = (Text("system", string(body, "instructions")), *items)
        if not items and not body.get("prompt"):
            raise Rejection("`input` is required")
        functions = offer.functions
        choice = body.get("tool_choice") or "auto"
        tools, must_call = dialect.choose_tools(
            {name: dialect.schema_in(each, "parameters") for name, each in functions.items()},
            mode=choice if isinstance(choice, str) else choice.get("mode", "auto"),
            # An MCP server's tools are not listed in the request.
            forced=None
            if isinstance(choice, str) or "server_label" in choice
            else choice.get("name") and offer.name_for(choice),
            others=[*offer.uncallable, *(each["name"] for each in functions.values())],
        )
        output = (body.get("text") or {}).get("format") or {}
        wants_json = output.get("type") in ("json_schema", "json_object")
        return Request(
            model=body["model"],
            items=items,
            stream=bool(body.get("stream")),
            tools=tools,
            must_call=must_call,
            output_schema=dialect.schema_in(output, "schema") if wants_json else None,
            body=body,
            # Here a tool is strict unless it says otherwise.
            strict_tools=frozenset(n for n, f in functions.items() if f.get("strict") is not False),
            uncallable_tools=offer.uncallable,
            thinks=asks_for_reasoning(body),
        )

    def _earlier(self, body: Json, offer: Offer) -> tuple[Item, ...]:
        if previous := body.get("previous_response_id"):
            if previous not in self._histories:
                message = f"no stored response has the id `{previous}`"
                raise Rejection(message, code="previous_response_not_found")
            return self._histories[previous]
        name = _conversation_id(body)
        return tuple(self._items(self.conversations.items_of(name), offer)) if name else ()

    def _items(self, given: Iterable[Json], offer: Offer) -> Iterator[Item]:
        for item in given:
            kind = kind_of(item)
            if kind == "item_reference":
                if item["id"] not in self._outputs:
                    raise Rejection(f"no stored item has the id `{item['id']}`", status=404)
                yield from self._items([self._outputs[item["id"]]], offer)
            elif kind == "message":
                yield Text(dialect.role_of(item), dialect.text_of(item["content"]))
            elif kind == "function_call":
                yield Call(string(item, "call_id"), offer.name_for(item), string(item, "arguments"))
            elif kind == "function_call_output":
                yield Result(string(item, "call_id"), dialect.text_of(item["output"]))

    def remember(self, request: Request, reply: Reply, *, finished: bool) -> None:
        # Instructions apply to one response; they do not carry over to the next.
        kept = request.items[1:] if request.body.get("instructions") else request.items
        if request.body.get("store") is not False:
            self._histories[f"resp_{reply.id}"] = kept + reply.items
            self._outputs |= {item["id"]: item for item in _output(request, reply)}
        if finished and (conversation := _conversation_id(request.body)):
            self.conversations.add(conversation, [*_input(request.body), *_output(request, reply)])

    def whole(self, request: Request, reply: Reply) -> Json:
        read, written = dialect.token_counts(request, reply)
        return _opening(request, reply) | {
            "status": _status(reply),
            "incomplete_details": {"reason": why} if (why := _why_incomplete(reply)) else None,
            "output": self._sent(request, reply),
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + written,
            },
        }

    def _sent(self, request: Request, reply: Reply) -> list[Json]:
        self._reasoning.note(output := _output(request, reply))
        return output

    def _events(self, request: Request, reply: Reply, finished: bool) -> list[bytes]:
        opening = _opening(request, reply)
        events: list[Json] = [
            {"type": "response.created", "response": opening},
            {"type": "response.in_progress", "response": opening},
        ]
        closing: list[Json] = []
        for index, item in enumerate(self._sent(request, reply)):
            content, ending = _EVENTS_OF[item["type"]](item, {"output_index": index})
            events += closing + content
            closing = [
                *ending,
                {"type": "response.output_item.done", "output_index": index, "item": item},
            ]
        if finished:
            last = {"type": f"response.{_status(reply)}", "response": self.whole(request, reply)}
            events += [*closing, last]
        return dialect.named_events(
            each | {"sequence_number": number} for number, each in enumerate(events)
        )

    def _read(self, documents: list[Json]) -> Reply | None:
        response = [each.get("response", each) for each in documents][-1]
        if response.get("status") not in ("completed", "incomplete"):
            return None
        done = [d["item"] for d in documents if d.get("type") == "response.output_item.done"]
        items = list(self._items(response.get("output") or done, Offer(response)))
        return Reply(
            response["id"].removeprefix("resp_"),
            "".join(item.text for item in items if isinstance(item, Text)),
            tuple(item for item in items if isinstance(item, Call)),
            out_of_tokens=response["status"] == "incomplete",
        )

    def error_event(self, message: str) -> bytes:
        return dialect.event({"type": "error"} | self.error(500, message), "error")


def _input(body: Json) -> list[Json]:
    given = body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _conversation_id(body: Json) -> str | None:
    conversation = body.get("conversation")
    if isinstance(conversation, dict):
        return string(conversation, "id")
    return string(body, "conversation") if conversation else None


def _why_incomplete(reply: Reply) -> str | None:
    if reply.refusal == "filter":
        return "content_filter"
    return "max_output_tokens" if reply.out_of_tokens else None


def _status(reply: Reply) -> str:
    return "incomplete" if _why_incomplete(reply) else "completed"


def _opening(request: Request, reply: Reply) -> Json:
    return {
        "id": f"resp_{reply.id}",
        "object": "response",
        "created_at": dialect.CREATED_AT,
        "model": request.model,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "output": [],
        "parallel_tool_calls": True,
        "previous_response_id": request.body.get("previous_response_id"),
        "tool_choice": request.body.get("tool_choice") or "auto",
        "tools": request.body.get("tools") or [],
    }


def _output(request: Request, reply: Reply) -> list[Json]:
    offer, items = Offer(request.body), list[Json]()
    if reply.text or not reply.calls:
        content: list[Json] = [{"type": "output_text", "text": reply.text, "annotations": []}]
        if reply.refusal == "model":
            content = [{"type": "refusal", "refusal": reply.text}]
        items.append(
            {"type": "message", "id": f"msg_{reply.id}", "role": "assistant", "content": content}
        )
    items += [
        {
            "type": "function_call",
            "id": f"fc_{reply.id}{index}",
            "call_id": call.id,
            **offer.address_of(call.name),
            "arguments": call.arguments,
        }
        for index, call in enumerate(reply.calls)
    ]
    for item in items:
        item["status"] = _status(reply) if item is items[-1] else "completed"
    return reasoning_for(request, reply) + items


def _added(item: Json, place: Json, **empty: object) -> Json:
    started = item | {"status": "in_progress", **empty}
    return {"type": "response.output_item.added", "item": started, **place}


def _text_events(item: Json, place: Json) -> tuple[list[Json], list[Json]]:
    part = item["content"][0]
    kind = part["type"]
    key, more = ("refusal", {}) if kind == "refusal" else ("text", {"logprobs": list[Json]()})
    within = place | {"item_id": item["id"], "content_index": 0}
    content = [
        _added(item, place, content=[]),
        {"type": "response.content_part.added", "part": part | {key: ""}, **within},
    ]
    content += [
        {"type": f"response.{kind}.delta", "delta": piece, **more, **within}
        for piece in dialect.deltas(part[key])
    ]
    return content, [
        {"type": f"response.{kind}.done", key: part[key], **more, **within},
        {"type": "response.content_part.done", "part": part, **within},
    ]


def _call_events(item: Json, place: Json) -> tuple[list[Json], list[Json]]:
    within = place | {"item_id": item["id"]}
    content = [_added(item, place, arguments="")]
    content += [
        {"type": "response.function_call_arguments.delta", "delta": piece, **within}
        for piece in dialect.deltas(item["arguments"])
    ]
    done = {"type": "response.function_call_arguments.done", "arguments": item["arguments"]}
    return content, [done | {"name": item["name"], **within}]


_EVENTS_OF = {"message": _text_events, "function_call": _call_events, "reasoning": reasoning_events}
