"""What a model was asked and answered, from OpenTelemetry's spans and log records in OTLP JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import alias_generators

from shakeout.explore.authoring.traces.messages import call_of, items_of
from shakeout.wire.conversation import Call, Item, Json, Result

# The GenAI conventions come first; then OpenLLMetry's, OpenInference's and the Vercel AI SDK's.
_INPUTS = ("gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages", "ai.prompt.messages")
_OUTPUTS = ("gen_ai.output.messages", "gen_ai.completion", "llm.output_messages")
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_IDS = ("gen_ai.tool.call.id", "tool_call.id", "ai.toolCall.id")
_TOOL_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "tool_arguments", "gcp.vertex.agent.tool_call_args"),
    *("ai.toolCall.args", "input.value"),
)
_TOOL_RESULTS = ("gen_ai.tool.call.result", "tool_response", "ai.toolCall.result", "output.value")
_KINDS = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind")
_OF_A_WHOLE_RUN = ("invoke_agent", "invoke_workflow", "execute_event_loop_cycle", "agent", "chain")
_to_snake = cache(alias_generators.to_snake)


@dataclass
class Span:
    trace: str
    began: int
    asked: list[Item] = field(default_factory=list)
    answered: list[Item] = field(default_factory=list)
    kind: str = ""
    tool: Call | None = None


def is_otlp(document: object) -> bool:
    return any(_listed(document, key) for key in ("resourceSpans", "resourceLogs", "batches"))


def as_otlp(document: object) -> object:
    """A span that Python's `ConsoleSpanExporter` printed. Anything else is left as it is."""
    if not isinstance(document, dict) or not (trace := _field(document.get("context"), "traceId")):
        return document
    began = re.sub(r"\D", "", str(document.get("start_time")))  # always UTC, to the microsecond
    span = document | document["context"] | {"traceId": trace, "startTimeUnixNano": began}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def spans_in(documents: Sequence[object]) -> list[Span]:
    """Those of models and tools, in the order in which they began."""
    spans: dict[object, Span] = {}
    for each in _records(documents, "resourceSpans", "scopeSpans", "spans"):
        span = spans[_id_of(each) or len(spans)] = _span(each)
        for event in _listed(each, "events"):
            _add_event(span, str(event.get("name")), _attributes(event))
    for each in _records(documents, "resourceLogs", "scopeLogs", "logRecords"):
        attributes, body = _attributes(each), _value(each.get("body"))
        name = str(_field(each, "eventName") or attributes.get("event.name"))
        span = spans.setdefault(_id_of(each) or len(spans), Span(_trace_of(each), _time_of(each)))
        _add_event(span, name, attributes | (body if isinstance(body, dict) else {}))
    # A span around a whole run repeats what those inside it say.
    inner = [each for each in spans.values() if each.kind not in _OF_A_WHOLE_RUN]
    telling = [each for each in inner if each.answered or each.tool]
    if not any(each.answered and not each.tool for each in telling):
        for whole in (each for each in spans.values() if each.kind in _OF_A_WHOLE_RUN):
            whole.began = max((each.began for each in inner), default=0) + 1
            telling += [whole] if whole.answered else []
    return sorted(telling, key=lambda each: each.began)


def runs_in(spans: Sequence[Span]) -> list[list[Span]]:
    """A trace is a run. Without a span around them, each call has a trace of its own."""
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace].append(span)
    return list(traces.values()) if any(len(t) > 1 for t in traces.values()) else [list(spans)]


def _span(record: Json) -> Span:
    attributes = _attributes(record)
    kind = str(_first(attributes, _KINDS) or "").lower()
    span = Span(_trace_of(record), _time_of(record), kind=kind)
    name = _first(attributes, _TOOL_NAMES if kind in ("execute_tool", "tool") else _TOOL_NAMES[:3])
    if name and isinstance(name, str) and kind in ("execute_tool", "tool", ""):
        arguments = _first(attributes, _TOOL_ARGUMENTS)
        span.tool = call_of(_first(attributes, _TOOL_IDS), name, arguments)
        span.asked = [Result("", str(_first(attributes, _TOOL_RESULTS)))]
    else:
        _add_messages(span, attributes)
    return span


def _add_messages(span: Span, attributes: Json) -> None:
    asked, answered = (
        next(filter(None, (items_of(_under(attributes, name), role) for name in names)), [])
        for names, role in ((_INPUTS, "user"), (_OUTPUTS, "assistant"))
    )
    if not answered and "ai.prompt.messages" in attributes:
        text, calls = attributes.get("ai.response.text"), attributes.get("ai.response.toolCalls")
        answered = items_of({"content": text, "tool_calls": calls}, "assistant")
    span.asked, span.answered = span.asked or asked, span.answered or answered


def _add_event(span: Span, name: str, fields: Json) -> None:
    """Until version 1.37, the conventions had an event for each message."""
    if span.tool:
        if name == "gen_ai.tool.message" and not span.tool.arguments:
            span.tool = call_of(span.tool.id, span.tool.name, fields.get("content"))
    elif name == "gen_ai.choice":
        message = fields.get("message")
        whole = message if isinstance(message, dict) else {"content": message}
        calls = {"tool_calls": fields.get("tool_calls")}
        span.answered = span.answered or items_of(calls | whole, "assistant")
    elif name.startswith("gen_ai.") and name.endswith(".message"):
        span.asked += items_of(fields, name.split(".")[1])
    else:
        _add_messages(span, fields)


def _under(attributes: Json, name: str) -> object:
    """An attribute, or what was flattened into `name.0.role`, `name.0.content` and so on."""
    tree: Json = {}
    for key, value in attributes.items():
        if key.startswith(f"{name}."):
            *path, last = key[len(name) + 1 :].split(".")
            node = tree
            for step in path:
                if not isinstance(node.get(step), dict):
                    node[step] = {}
                node = node[step]
            node[last] = value
    return attributes.get(name) or _with_lists(tree)


def _with_lists(node: object) -> object:
    if not isinstance(node, dict):
        return node
    if node and all(key.isdecimal() for key in node):
        return [_with_lists(node[key]) for key in sorted(node, key=lambda key: (len(key), key))]
    return {key: _with_lists(each) for key, each in node.items()}


def _records(documents: Sequence[object], top: str, scopes: str, leaves: str) -> Iterator[Json]:
    for document in documents:
        for resource in (*_listed(document, top), *_listed(document, "batches")):  # as in Tempo
            older = _listed(resource, "instrumentationLibrarySpans")
            for scope in (*_listed(resource, scopes), *older):
                yield from _listed(scope, leaves)


def _attributes(record: Json, key: str = "attributes") -> Json:
    if isinstance(plain := record.get(key), dict):
        return plain
    return {str(each.get("key")): _value(each.get("value")) for each in _listed(record, key)}


def _value(wrapped: object) -> Any:
    if not isinstance(wrapped, dict):
        return None
    if isinstance(array := _field(wrapped, "arrayValue"), dict):
        return [_value(each) for each in _listed(array, "values")]
    if isinstance(pairs := _field(wrapped, "kvlistValue"), dict):
        return _attributes(pairs, "values")
    if (number := _field(wrapped, "intValue")) is not None:
        return _whole(number)
    return next(iter(wrapped.values()), None)


def _id_of(record: Json) -> tuple[str, str] | None:
    span = _field(record, "spanId")
    return (_trace_of(record), str(span)) if span else None


def _trace_of(record: Json) -> str:
    return str(_field(record, "traceId"))


def _time_of(record: Json) -> int:
    names = ("startTimeUnixNano", "timeUnixNano", "observedTimeUnixNano")
    return next(filter(None, (_whole(_field(record, name)) for name in names)), 0)


def _whole(number: object) -> int:
    """OTLP writes 64-bit numbers as text."""
    try:
        return int(str(number))
    except ValueError:
        return 0


def _listed(holder: object, key: str) -> list[Json]:
    values = _field(holder, key)
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []


def _field(holder: object, key: str) -> object:
    """Protobuf's own JSON writer may keep the names in snake case."""
    if not isinstance(holder, dict):
        return None
    return holder[key] if key in holder else holder.get(_to_snake(key))


def _first(attributes: Json, names: Sequence[str]) -> object:
    return next((attributes[name] for name in names if attributes.get(name) is not None), None)
