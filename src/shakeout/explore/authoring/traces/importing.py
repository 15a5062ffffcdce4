"""A trace's file as the steps of a script, with no secret in them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.base.files import json_in, read_text
from shakeout.base.secrets import HIDDEN, Redactor
from shakeout.base.wording import listed
from shakeout.explore.authoring.traces.messages import decoded, items_of
from shakeout.explore.authoring.traces.spans import Span, as_otlp, is_otlp, runs_in, spans_in
from shakeout.explore.authoring.transcript import Answered, script_from
from shakeout.explore.scenario.yaml_text import script_lines
from shakeout.explore.services.exported import holds_a_secret
from shakeout.explore.standin.arguments import made_up
from shakeout.explore.standin.script import DEFAULT_ANSWER
from shakeout.wire.conversation import Call, Item, Json, Reply, Request, Result, Text

MOST_BYTES = 32 << 20
MOST_REPLIES = 200
MOST_SCRIPT_BYTES = 1 << 20
_DEEPEST = 20
_LONGEST_TURN = 200
_FORMS = (
    "expected OpenTelemetry GenAI spans as OTLP JSON, or a list of messages in OpenAI's or "
    "Anthropic's form"
)


@dataclass
class Imported:
    steps: list[Json]
    notes: list[str] = field(default_factory=list)


def script_in(path: Path, redact: Callable[[str], str]) -> Imported:
    try:
        imported = _imported([as_otlp(each) for each in _documents(path)], redact, path)
    except RecursionError:
        raise InputError("the JSON is nested too deeply", path) from None
    if len("\n".join(script_lines(imported.steps)).encode()) > MOST_SCRIPT_BYTES:
        raise InputError(f"its script is over the limit of {MOST_SCRIPT_BYTES >> 20} MiB", path)
    return imported


def complete(steps: Sequence[Json], tools: Mapping[str, Json]) -> Iterator[str]:
    """Adds the required arguments that the calls lack, and says which. `tools` are the schemas."""
    for call in (each for step in steps for each in step.get("parallel", [step]) if "call" in each):
        name, given = call["call"], call.get("args")
        needed = made_up(tools[name]) if name in tools else {}
        lacking = [k for k in needed if k not in (given or {})] if isinstance(needed, dict) else []
        if given is not None and lacking:
            call["args"] = given | {key: needed[key] for key in lacking}
        if lacking or (given is None and name not in tools):
            what = listed(lacking) if lacking else "the arguments"
            yield f"Missing from the trace, and so made up: {what} of {name}."
        if hidden := [key for key, value in (given or {}).items() if HIDDEN in str(value)]:
            yield f"Left out as secret: {listed(hidden)} of {name}. Put in a test value."


def _documents(path: Path) -> list[object]:
    """The Collector's file exporter, like many a logger, writes one document on each line.

    The console's exporter indents each, and closes it at the start of a line.
    """
    text = read_text(path, MOST_BYTES)
    try:
        return [json_in(text, path)]
    except InputError as whole:
        parts = list(_parts(re.split(r"\r\n?|\n", text)))
        if len(parts) < 2 or not isinstance(decoded(parts[0][1]), dict | list):
            raise whole from None
        return [json_in(part, path, number) for number, part in parts]


def _parts(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each with the number of its first line."""
    rest = enumerate(lines, 1)
    for number, line in rest:
        if line == "{":
            inner = takewhile(lambda each: each != "}", (each for _, each in rest))
            yield number, "\n".join((line, *inner, "}"))
        elif line.strip():
            yield number, line


def _imported(documents: list[object], redact: Callable[[str], str], path: Path) -> Imported:
    notes = []
    if any(map(is_otlp, documents)):
        runs = runs_in(spans_in(documents))
        spans = max(runs, key=lambda run: sum(len(_calls_of(each)) for each in run))
        if len(runs) > 1:
            notes.append(f"Of {len(runs)} traces, the one with the most tool calls is taken.")
        nothing = (
            "no span holds a model's reply or a tool call; most instrumentations need "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT to be set"
        )
    else:
        conversations = [each for each in map(_conversation_in, documents) if each is not None]
        if len(conversations) > 1:
            notes.append(f"Of {len(conversations)} conversations, the longest is taken.")
        spans = list(_turns_in(max(conversations, key=len, default=items_of(documents))))
        nothing = f"there is no reply of a model here; {_FORMS}"
    if len(spans) > 3 * MOST_REPLIES or len(answered := _answered(spans)) > MOST_REPLIES:
        raise InputError(f"the run is over the limit of {MOST_REPLIES} replies of the model", path)
    if any(not call.name for each in spans for call in _calls_of(each)):
        raise InputError("a tool call names no tool, so the script would miss a step", path)
    items = {item: None for each in spans for item in (*each.asked, *_calls_of(each))}
    own = Redactor(secret for item in items for secret in _secrets_in(item, path))
    longest = max((each.asked for each in reversed(spans) if not each.tool), key=len, default=[])
    said = (own(redact(i.text)) for i in longest if isinstance(i, Text) and i.role == "user")
    turns = [_opening_of(text) for text in said if text.strip()]
    steps = script_from(answered, [turn for turn in turns if turn], lambda t: own(redact(t)))
    while steps and "user" in steps[-1]:
        steps.pop()
    if not steps:
        raise InputError(nothing, path)
    if "say" not in steps[-1]:
        steps.append({"say": DEFAULT_ANSWER})
        notes.append("The trace has no final answer, so one is made up.")
    return Imported(steps, notes)


def _opening_of(text: str) -> str:
    """One line, since a turn is typed as one. The stand-in finds it within the whole message."""
    return text.strip().splitlines()[0][:_LONGEST_TURN].strip()


def _conversation_in(document: object) -> list[Item] | None:
    """A list of messages, or a request's body that holds one."""
    if isinstance(document, dict) and "role" not in document:
        document = document.get("messages", document.get("input"))
    return items_of(document) if isinstance(document, list) else None


def _turns_in(items: Sequence[Item]) -> Iterator[Span]:
    start, turns = None, 0
    for index, item in enumerate((*items, None)):
        is_models = isinstance(item, Call) or (isinstance(item, Text) and item.role == "assistant")
        if is_models and start is None:
            start = index
        elif not is_models and start is not None and turns <= MOST_REPLIES:
            yield Span("", 0, list(items[:start]), list(items[start:index]))
            start, turns = None, turns + 1


def _calls_of(span: Span) -> list[Call]:
    return [span.tool] if span.tool else [each for each in span.answered if isinstance(each, Call)]


def _answered(spans: Sequence[Span]) -> list[Answered]:
    """A call may be told of by the model's span, by the tool's, or by both."""
    ran = [each.tool for each in spans if each.tool]
    replies: list[Answered] = []
    awaited: list[Call] = []
    for span in spans:
        calls = _calls_of(span)
        if span.tool and (known := next((c for c in awaited if _is_same(c, span.tool)), None)):
            awaited.remove(known)
            continue
        if not span.tool:
            calls = [_with_arguments(each, ran) for each in calls]
        text = "\n".join(each.text for each in span.answered if isinstance(each, Text))
        reply = Reply("", text, tuple(calls))
        # A framework and the SDK under it may both be instrumented.
        if replies and reply == replies[-1].reply and all(each.id for each in calls) and calls:
            continue
        awaited += [] if span.tool else calls
        asked = () if span.tool else tuple(span.asked)
        replies.append(Answered(Request("", asked, tools={c.name: {} for c in calls}), reply))
    return replies


def _is_same(one: Call, other: Call) -> bool:
    return one.name == other.name and (one.id == other.id or not one.id or not other.id)


def _with_arguments(call: Call, ran: Sequence[Call]) -> Call:
    told = (each.arguments for each in ran if call.id and each.id == call.id)
    return replace(call, arguments=call.arguments or next(told, ""))


def _secrets_in(item: Item, path: Path) -> Iterator[str]:
    """Values that their names give away, so that they are hidden wherever else they turn up."""

    def within(value: object, name: str, depth: int) -> Iterator[str]:
        value = decoded(value)
        if depth > _DEEPEST and isinstance(item, Call):
            raise InputError(f"arguments are nested over {_DEEPEST} levels deep", path)
        if isinstance(value, dict | list):
            pairs = value.items() if isinstance(value, dict) else ((name, v) for v in value)
            for key, each in pairs:
                yield from within(each, key, depth + 1)
        elif isinstance(value, str) and holds_a_secret(name, value):
            yield value

    if isinstance(item, Call | Result):
        yield from within(item.arguments if isinstance(item, Call) else item.text, "", 0)
