"""The neutral form of a model request and its reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Json = dict[str, Any]
Role = Literal["system", "user", "assistant"]
# The model declines, or the provider's content filter stops it.
Refusal = Literal["model", "filter"]
# What a gateway may do to a stream without changing its meaning.
Oddity = Literal["first-index-1", "comments", "empty-choices"]
# Errors that asking again does not mend, with the status that every provider gives them.
Trouble = Literal["context-overflow", "quota"]
TROUBLE_STATUS: Mapping[Trouble, int] = {"context-overflow": 400, "quota": 429}


@dataclass(frozen=True, slots=True)
class Text:
    role: Role
    text: str


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    name: str
    arguments: str  # JSON text, unless a fault broke it


@dataclass(frozen=True, slots=True)
class Result:
    call_id: str
    text: str
    is_error: bool = False


Item = Text | Call | Result


@dataclass(frozen=True, slots=True)
class Request:
    """A request with any server-side history filled in."""

    model: str
    items: tuple[Item, ...]
    stream: bool = False
    tools: Mapping[str, Json] = field(default_factory=dict)  # name to JSON Schema
    must_call: bool = False
    output_schema: Json | None = None
    calls_arrive_whole: bool = False  # the API never sends part of one
    body: Json = field(default_factory=dict, compare=False)  # for options that shape the reply
    strict_tools: frozenset[str] = frozenset()  # the provider keeps calls to their schemas
    thinks: bool = False  # the reply opens with signed reasoning
    oddities: frozenset[Oddity] = frozenset()  # those that the reply's stream may have
    uncallable_tools: frozenset[str] = frozenset()  # on offer, but of a kind that we never call
    plain_endings: bool = False  # the API cannot flag a refusal, or a call that it has withheld


@dataclass(frozen=True, slots=True)
class Reply:
    id: str
    text: str = ""
    calls: tuple[Call, ...] = ()
    out_of_tokens: bool = False
    call_withheld: bool = False  # the API could not parse the model's call, and says so instead
    refusal: Refusal | None = None  # `text` is the model's words, or what got past the filter
    oddity: Oddity | None = None

    @property
    def items(self) -> tuple[Item, ...]:
        return (Text("assistant", self.text), *self.calls) if self.text else self.calls


def with_oddity(request: Request, reply: Reply, oddity: Oddity) -> Reply | None:
    """The reply as a gateway may stream it, or None where that is not legal or would not show."""
    shows = oddity in request.oddities and (reply.calls or oddity != "first-index-1")
    return replace(reply, oddity=oddity) if shows else None


class Rejection(Exception):
    """A request that the real provider would refuse."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


def first_orphan(items: Sequence[Item], *, adjacent: bool) -> Call | Result | None:
    """A call without a result, or a result without a call.

    With `adjacent`, results must come straight after the assistant turn that holds their calls.
    """
    asked: set[str] = set()
    unanswered: dict[str, Call] = {}
    answering = False
    for item in items:
        if isinstance(item, Result):
            if item.call_id not in asked:
                return item
            unanswered.pop(item.call_id, None)
            answering = True
            continue
        if adjacent and (answering or (isinstance(item, Text) and item.role != "assistant")):
            if unanswered:
                break
            asked.clear()
        answering = False
        if isinstance(item, Call):
            asked.add(item.id)
            unanswered[item.id] = item
    return next(iter(unanswered.values()), None)
