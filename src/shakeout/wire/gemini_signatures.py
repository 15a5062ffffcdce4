"""Gemini's thought signatures: which models send them, and which want them back."""

import base64
import json
import re
from collections.abc import Iterator

from shakeout.wire.conversation import Json, Rejection
from shakeout.wire.dialect import SIGNATURE
from shakeout.wire.gemini_contents import listed
from shakeout.wire.gemini_schema import field

_FROM_GEMINI_3 = re.compile(r"gemini-([3-9]|\d\d+|(flash|pro)-latest)\b(?!.*image)")
# Google documents these for calls that no model made. An SDK encodes them as any other bytes.
_DUMMIES = (b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go")
_ACCEPTED = {
    SIGNATURE,
    *(each.decode() for each in _DUMMIES),
    *(base64.b64encode(each).decode().rstrip("=") for each in _DUMMIES),
}


def demands_signatures(model: str) -> bool:
    return _FROM_GEMINI_3.match(model) is not None


class Signatures:
    """A signature on a call that is not ours may be a real one, and is let through."""

    def __init__(self) -> None:
        self._signed: set[str] = set()

    def sign(self, part: Json) -> Json:
        self._signed.add(_identity(part))
        return part | {"thoughtSignature": SIGNATURE}

    def check(self, contents: list[Json]) -> None:
        for part in _first_calls(contents):
            name, signature = field(part, "functionCall")["name"], field(part, "thoughtSignature")
            if not signature:
                raise Rejection(f"Function call `{name}` is missing a thought_signature")
            if signature.rstrip("=") not in _ACCEPTED and _identity(part) in self._signed:
                raise Rejection(f"Corrupted thought signature on the function call `{name}`")


def _identity(part: Json) -> str:
    """Clients drop or replace a call's id."""
    call = field(part, "functionCall")
    return json.dumps([call["name"], call.get("args") or {}], sort_keys=True)


def _first_calls(contents: list[Json]) -> Iterator[Json]:
    """The first call of each step since the user last spoke. Only these are validated."""
    steps: list[list[Json]] = [[]]
    for content in contents:
        parts = listed(content["parts"])
        if (content.get("role") or "user").lower() == "model":
            steps[-1] += [part for part in parts if field(part, "functionCall") is not None]
        elif all(field(part, "functionResponse") is not None for part in parts):
            steps.append([])
        else:
            steps = [[]]
    return (calls[0] for calls in steps if calls)
