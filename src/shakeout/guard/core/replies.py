"""Whether a reply can be acted on. Each adapter puts its library's reply into this one form."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from shakeout.guard.core.arguments import Offer
from shakeout.guard.core.classifier import fields_of
from shakeout.guard.core.endings import ending_of
from shakeout.guard.core.errors import BadReplyError


@dataclass(slots=True)
class Call:
    id: str
    name: str
    arguments: Any  # JSON text, or else already parsed


@dataclass(slots=True)
class Reply:
    finish: str | None = None  # the provider's own word for why it stopped
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    has_more: bool = False  # content of another kind, such as an image
    refusal: str = ""  # the model's words, where the API keeps them apart from its text
    id: str = ""  # where a later request may continue from it


def failure(error: object) -> BadReplyError:
    """For an error that a provider reports inside a reply. Its code says whether to ask again."""
    fields = fields_of(error) or {}
    fields = fields_of(fields.get("error")) or fields
    code = fields.get("code") or fields.get("type")
    message = f"the reply failed: {fields.get('message') or code or error}"
    return BadReplyError("unfinished", message, code=code if isinstance(code, str) else None)


def check(reply: Reply, tolerated: Collection[str] = (), offer: Offer | None = None) -> None:
    """`offer` is for a caller that has no framework to hold the calls against their tools."""
    for error in _flaws(reply, offer):
        if error.flaw not in tolerated:
            raise error


def _flaws(reply: Reply, offer: Offer | None) -> Iterator[BadReplyError]:
    finish = str(reply.finish or "")
    ending = ending_of(finish)
    if ending == "suspended":
        return
    is_refused = bool(reply.refusal) or ending == "refused"
    if not finish:
        yield BadReplyError("unfinished", "the reply ended without a finish reason")
    elif ending is None:
        message = f"the reply ended as `{finish}`, which is not known to mean that it finished"
        yield BadReplyError("unfinished", message)
    elif ending == "unfinished":
        yield BadReplyError("unfinished", f"the reply ended as `{finish.lower()}`")
    elif ending == "filtered":
        yield BadReplyError("filtered", "the provider's content filter stopped the reply")
    elif is_refused:
        words = (reply.refusal or reply.text).strip()
        yield BadReplyError("refused", f"the model refused: {words or 'it gave no reason'}")
    if ending == "token-limit":
        yield BadReplyError("token-limit", "the reply stopped at the token limit")
    # Some providers close the JSON of a call that they cut short.
    if reply.calls and ending not in ("finished", None):
        yield BadReplyError("bad-arguments", f"the call to {reply.calls[-1].name} is cut short")
    if not (reply.calls or reply.has_more or reply.text.strip() or is_refused):
        yield BadReplyError("empty", "the reply holds no text and no tool call")
    for index, call in enumerate(reply.calls):
        if (arguments := parsed_arguments(call.arguments)) is None:
            message = f"the arguments of the call to {call.name} are not a whole JSON object"
            yield BadReplyError("bad-arguments", message)
        elif offer is not None:
            yield from offer.flaws(call.name, arguments)
        if call.id and call in reply.calls[:index]:
            yield BadReplyError("repeated-call", f"the reply holds the call {call.id} twice")


def parsed_arguments(arguments: object) -> dict[str, Any] | None:
    """None if they are no JSON object. Providers send a call without arguments as empty text."""
    if isinstance(arguments, str) and arguments.strip():
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            return None
    elif arguments is None or isinstance(arguments, str):
        return {}
    return arguments if isinstance(arguments, dict) else None
