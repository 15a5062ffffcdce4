"""What every provider dialect offers, and the pieces that they share."""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, replace
from typing import Any, ClassVar

from shakeout.wire.conversation import Json, Oddity, Rejection, Reply, Request, Role, Trouble

# Replies carry no real time, so that the same conversation always gets the same bytes.
CREATED_AT = 1_767_225_600
THOUGHT = "Working out the next step."
# Its base64 is the same in both alphabets and has no padding, so no SDK changes it on its way back.
SIGNATURE = base64.b64encode(b"signed by the stand-in model..").decode()
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Dialect(ABC):
    """One provider API. An instance holds the server-side state of one run."""

    name: ClassVar[str]
    path: ClassVar[str]  # how the request's path ends
    stream_type: ClassVar[str] = "text/event-stream"
    call_id_prefix: ClassVar[str] = "call_"
    results_are_adjacent: ClassVar[bool] = True
    whole_arguments_are_text: ClassVar[bool] = True
    says_how_long_to_wait: ClassVar[bool] = True
    oddities: ClassVar[frozenset[Oddity]] = frozenset({"comments"})
    # Each one's code, and the words by which frameworks know it.
    troubles: ClassVar[Mapping[Trouble, tuple[str | None, str]]]

    def serves(self, path: str) -> bool:
        return path.endswith(self.path)

    def _options_in(self, target: str, body: Json) -> Json:
        """What this API says in the URL and others say in the body."""
        return {}

    def parse(self, data: bytes, target: str = "") -> Request:
        try:
            body = json.loads(data)
            if not isinstance(body, dict):
                raise Rejection("the request must be a JSON object")
            body |= self._options_in(target, body)
            if not isinstance(body.get("model"), str):
                raise Rejection("`model` is required")
            request = self._parse(body)
            return replace(request, oddities=self.oddities) if request.stream else request
        except KeyError as error:
            raise Rejection(f"the required field {error} is missing") from None
        except MALFORMED as error:
            raise Rejection(f"the request is malformed: {error}") from None

    @abstractmethod
    def _parse(self, body: Json) -> Request: ...

    @abstractmethod
    def whole(self, request: Request, reply: Reply) -> Json: ...

    def stream(self, request: Request, reply: Reply, *, finished: bool = True) -> bytes:
        """The events of a stream. Unless `finished`, they stop after the reply's last delta."""
        before = b": keep-alive\n\n" if reply.oddity == "comments" else b""
        return b"".join(before + each for each in self._events(request, reply, finished))

    @abstractmethod
    def _events(self, request: Request, reply: Reply, finished: bool) -> list[bytes]: ...

    def read(self, data: bytes) -> Reply | None:
        """The reply in a provider's response, streamed or whole; None unless it finished."""
        try:
            reply = self._read(self._documents(data))
        except (*MALFORMED, Rejection):
            return None
        if reply is None:
            return None
        texts = [reply.id, reply.text, *(each for call in reply.calls for each in astuple(call))]
        return reply if all(isinstance(each, str) for each in texts) else None

    def _documents(self, data: bytes) -> list[Json]:
        """The JSON of each event, or of a response that is not a stream."""
        return _documents(data.decode())

    @abstractmethod
    def _read(self, documents: list[Json]) -> Reply | None: ...

    def remember(self, request: Request, reply: Reply, *, finished: bool) -> None:  # noqa: B027
        """Keep what a later request may refer to."""

    def error(self, status: int, message: str, code: str | None = None) -> Json:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        if status == 429:
            kind, code = code or "requests", code or "rate_limit_exceeded"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def failure(
        self, status: int, message: str, retry_after: int | None, trouble: Trouble | None = None
    ) -> tuple[Json, list[tuple[str, str]]]:
        """The body and the extra headers of an error that may tell the client how long to wait.

        A `trouble` is told in the provider's own words, with `message` in brackets after them.
        """
        headers = [] if retry_after is None else [("retry-after", str(retry_after))]
        if trouble is None:
            return self.error(status, message), headers
        code, words = self.troubles[trouble]
        return self.error(status, f"{words} ({message})", code), headers

    @abstractmethod
    def error_event(self, message: str) -> bytes: ...


def _documents(text: str) -> list[Json]:
    """The JSON of each server-sent event, or of a response that is not a stream of them."""
    if text.lstrip().startswith(("{", "[")):
        whole = json.loads(text)
        return whole if isinstance(whole, list) else [whole]
    events = (
        "\n".join(line[5:] for line in block.split("\n") if line.startswith("data:")).strip()
        for block in text.replace("\r\n", "\n").split("\n\n")
    )
    return [json.loads(data) for data in events if data not in ("", "[DONE]")]


def event(data: Json, name: str | None = None) -> bytes:
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data)}\n\n".encode()


def named_events(events: Iterable[Json]) -> list[bytes]:
    return [event(data, data["type"]) for data in events]


def deltas(text: str) -> list[str]:
    """Two pieces: enough to need joining, and every further one costs the client time."""
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]


def text_of(content: Any) -> str:
    """The text in a message's content, which is a string or a list of parts."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError("content must be a string or a list of parts")
    return "".join(part.get("text") or part.get("refusal") or "" for part in content)


def string(holder: Json, key: str) -> str:
    value = holder[key]
    if not isinstance(value, str):
        raise TypeError(f"`{key}` must be a string")
    return value


def schema_in(holder: Json, key: str) -> Json:
    schema = holder.get(key) or {"type": "object"}
    if not isinstance(schema, dict):
        raise TypeError(f"`{key}` must be a JSON Schema")
    return schema


def role_of(message: Json) -> Role:
    match message["role"]:
        case "system" | "developer":
            return "system"
        case "user":
            return "user"
        case "assistant":
            return "assistant"
    raise Rejection(f"`{message['role']}` is not a role")


def first_repeat(ids: Iterable[str]) -> str | None:
    seen: set[str] = set()
    for each in ids:
        if each in seen:
            return each
        seen.add(each)
    return None


def name_of(tool: Json) -> str:
    """What people call a tool of any kind: one of the provider's own may have only a type."""
    return string(tool, next((key for key in ("name", "server_label") if tool.get(key)), "type"))


def choose_tools(
    tools: dict[str, Json], mode: str, forced: str | None, others: Collection[str] = ()
) -> tuple[dict[str, Json], bool]:
    """The tools that the reply may call under a `tool_choice`, and whether it must call one.

    `others` names the custom and server tools. The stand-in calls none, even if one is forced.
    """
    if forced is not None:
        if forced in tools:
            return {forced: tools[forced]}, True
        if forced not in others:
            raise Rejection(f"`tool_choice` names `{forced}`, which is not among the tools")
    if mode == "none":
        return {}, False
    return tools, bool(tools) and mode in ("required", "any")


def token_counts(request: Request, reply: Reply) -> tuple[int, int]:
    written = len(reply.text) + sum(len(call.arguments) for call in reply.calls)
    return 20 * len(request.items), 1 + written // 4
