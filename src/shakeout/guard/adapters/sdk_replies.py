"""Reads the replies of the openai and anthropic SDKs, whole or chunk by chunk."""

from abc import ABC, abstractmethod
from typing import Any

from shakeout.guard.core.classifier import fields_of
from shakeout.guard.core.history import field, read_call
from shakeout.guard.core.replies import Call, Reply, failure

# Reasoning alone answers nothing.
_THOUGHTS = ("reasoning", "thinking", "redacted_thinking")


class Reader(ABC):
    history_key = "messages"  # in the request

    def __init__(self) -> None:
        self.reply = Reply()

    @property
    def replies(self) -> list[Reply]:
        return [self.reply]

    @abstractmethod
    def whole(self, response: Any) -> None: ...

    @abstractmethod
    def chunk(self, chunk: Any) -> str:
        """Returns the text that it adds."""

    def smooth(self, chunks: list[Any]) -> None:  # noqa: B027
        """Take out of a whole stream the oddities that the caller's code may trip over."""


class Chat(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._choices = {0: self.reply}
        self._calls: dict[object, Call] = {}

    @property
    def replies(self) -> list[Reply]:
        return [self._choices[index] for index in sorted(self._choices, reverse=True)]

    def whole(self, response: Any) -> None:
        # Gateways report an error with the status 200, and no choices.
        if problem := (fields_of(response) or {}).get("error"):
            raise failure(problem)
        self.chunk(response)
        for reply in self._choices.values():  # some compatible vendors never say why
            reply.finish = reply.finish or "stop"

    def chunk(self, chunk: Any) -> str:
        added = ""
        for choice in field(chunk, "choices") or ():
            index = field(choice, "index") or 0
            reply = self._choices.get(index) or self._choices.setdefault(index, Reply())
            reply.finish = field(choice, "finish_reason") or reply.finish
            whole = field(choice, "message")
            if (message := whole or field(choice, "delta")) is None:
                continue
            if isinstance(text := field(message, "content"), str):
                reply.text += text
                added += "" if index else text
            elif text or any(field(message, k) for k in ("audio", "function_call")):
                reply.has_more = True
            reply.refusal += field(message, "refusal") or ""
            for place, part in enumerate(field(message, "tool_calls") or ()):
                # Some compatible servers give no index, and send each call in one piece.
                key = place if whole else field(part, "index")
                self._add(reply, (index, field(part, "id") if key is None else key), part)
        return added

    def smooth(self, chunks: list[Any]) -> None:
        places: dict[int, dict[int, int]] = {}  # of each choice's calls, by a gateway's index
        for chunk in chunks:
            if not field(chunk, "choices") and not field(chunk, "usage"):
                blank = {"index": 0, "delta": {}, "finish_reason": None}
                chunk.choices = type(chunk).construct(choices=[blank]).choices
            for choice in field(chunk, "choices") or ():
                known = places.setdefault(field(choice, "index") or 0, {})
                for part in field(field(choice, "delta"), "tool_calls") or ():
                    # The SDK's own `stream()` takes the index for a place in a list.
                    if field(part, "index") is not None:
                        part.index = known.setdefault(part.index, len(known))

    def _add(self, reply: Reply, key: object, part: Any) -> None:
        if field(part, "custom"):
            reply.has_more = True  # its input is free text
            return
        if key not in self._calls:
            reply.calls.append(self._calls.setdefault(key, Call("", "", "")))
        call, function = self._calls[key], field(part, "function")
        call.id = call.id or field(part, "id") or ""
        call.name = call.name or field(function, "name") or ""
        call.arguments += field(function, "arguments") or ""


class Responses(Reader):
    history_key = "input"

    def __init__(self) -> None:
        super().__init__()
        self._done: list[Any] = []

    def whole(self, response: Any) -> None:
        if problem := field(response, "error"):
            raise failure(problem)
        why = field(field(response, "incomplete_details"), "reason")
        self.items(field(response, "output") or self._done, why or field(response, "status"))

    def items(self, output: list[Any], finish: str | None) -> None:
        reply = self.reply = Reply(finish or "completed")
        for item in output:
            kind = field(item, "type")
            if kind == "message":
                for part in field(item, "content") or ():
                    reply.text += field(part, "text") or ""
                    reply.refusal += field(part, "refusal") or ""
            elif read := read_call(item):
                reply.calls.append(read[1])
            elif kind not in _THOUGHTS:
                reply.has_more = True
            if finish is None and field(item, "status") == "incomplete":
                reply.finish = "incomplete"

    def chunk(self, chunk: Any) -> str:
        kind = field(chunk, "type")
        if kind == "response.output_text.delta":
            text: str = field(chunk, "delta") or ""
            self.reply.text += text
            return text
        if kind == "response.output_item.done":
            self._done.append(field(chunk, "item"))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self.whole(field(chunk, "response"))
            if kind != "response.completed" and self.reply.finish == "completed":
                self.reply.finish = kind.removeprefix("response.")
        elif kind in ("error", "response.error"):
            raise failure(chunk)
        return ""


class Messages(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[int, Call] = {}
        self._stop_reason: str | None = None

    def whole(self, response: Any) -> None:
        self.reply.id, self.reply.finish = field(response, "id"), field(response, "stop_reason")
        for block in field(response, "content") or ():
            self._start(block)

    def _start(self, block: Any) -> Call | None:
        kind = field(block, "type")
        if read := read_call(block):
            self.reply.calls.append(read[1])
            return read[1]
        if kind == "text":
            self.reply.text += field(block, "text") or ""
        elif kind not in _THOUGHTS:
            self.reply.has_more = True
        return None

    def chunk(self, chunk: Any) -> str:
        kind, delta = field(chunk, "type"), field(chunk, "delta")
        if kind == "content_block_delta":
            text: str = field(delta, "text") or ""
            self.reply.text += text
            call, piece = self._calls.get(field(chunk, "index")), field(delta, "partial_json")
            if call is not None and piece:
                call.arguments = (call.arguments if type(call.arguments) is str else "") + piece
            return text
        if kind == "content_block_start":
            if call := self._start(field(chunk, "content_block")):
                self._calls[field(chunk, "index")] = call
        elif kind == "message_start":
            self.whole(field(chunk, "message"))
            self._stop_reason, self.reply.finish = self.reply.finish, None
        elif kind == "message_delta":
            self._stop_reason = field(delta, "stop_reason") or self._stop_reason
        elif kind == "message_stop":
            self.reply.finish = self._stop_reason
        return ""


def reader_for(path: str) -> type[Reader] | None:
    path = path.partition("?")[0]
    if path.endswith("/chat/completions"):
        return Chat
    return {"/responses": Responses, "/v1/messages": Messages}.get(path)
