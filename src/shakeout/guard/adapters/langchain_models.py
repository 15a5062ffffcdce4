"""Makes a LangChain chat model show its chunks to the guard, and leave retrying to it."""

import functools
import math
import weakref
from contextvars import ContextVar
from typing import Any, Self

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableBinding

from shakeout.guard.core.attempts import OpenAttempt
from shakeout.guard.core.replies import Call, Reply

_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
# For other providers, a missing finish reason proves nothing.
_ALWAYS_SAY_WHY = ("anthropic", "google_genai")
_SAY_WHY_IN_STREAMS = (*_ALWAYS_SAY_WHY, "openai")  # which compatible vendors go by too
_THOUGHTS = ("text", "reasoning", "thinking", "redacted_thinking")

_reading: ContextVar["Reading | None"] = ContextVar("reading", default=None)
_watched: dict[int, tuple[Any, float | None]] = {}


class Reading:
    """One attempt's reply. LangChain completes cut arguments, so the guard keeps the raw ones."""

    def __init__(self, attempt: OpenAttempt) -> None:
        self._attempt = attempt
        self._chunks: list[Any] = []
        self._arguments: dict[object, Call] = {}

    def __enter__(self) -> Self:
        self._token = _reading.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _reading.reset(self._token)
        if self._attempt.output is None and self._chunks:
            self._attempt.output = self._chunks[0] + self._chunks[1:]

    def take(self, chunk: Any, text: str) -> None:
        if parts := getattr(chunk, "tool_call_chunks", None):
            for part in parts:
                key = part["id"] if part["index"] is None else part["index"]
                call = self._arguments.setdefault(key, Call("", "", ""))
                call.id, call.name = call.id or part["id"], call.name or part["name"]
                call.arguments += part["args"] or ""
        if parts is not None:
            self._chunks.append(chunk)
        self._attempt.emit(chunk, text)

    def reply(self, result: list[BaseMessage]) -> Reply:
        message = self._attempt.output = result[0]
        assert isinstance(message, AIMessage)
        metadata = message.response_metadata
        finish = (metadata.get("incomplete_details") or {}).get("reason") or next(
            (metadata[key] for key in _FINISH_KEYS if metadata.get(key)), None
        )
        if metadata.get("normalized_finish_reason") == "refusal":
            finish = "refusal"  # all that a stream of Chat Completions keeps of one
        strict = _SAY_WHY_IN_STREAMS if self._attempt.is_stream else _ALWAYS_SAY_WHY
        if finish is None and metadata.get("model_provider") not in strict:
            finish = "stop"
        calls = [Call(each["id"] or "", each["name"], each["args"]) for each in message.tool_calls]
        calls += (Call("", each["name"] or "", False) for each in message.invalid_tool_calls)
        calls += (Call("", each.name, each.arguments) for each in self._arguments.values())
        content, extra = message.content, message.additional_kwargs
        blocks = (
            [each for each in content if isinstance(each, dict)] if type(content) is list else []
        )
        has_more = bool(extra.get("audio")) or any(b.get("type") not in _THOUGHTS for b in blocks)
        refusal = extra.get("refusal") or "".join(map(_refusal_in, blocks))
        text = content if isinstance(content, str) else message.text
        return Reply(finish and str(finish), text, calls, has_more, refusal)


def _refusal_in(block: dict[str, Any]) -> str:
    inner = block.get("value") if block.get("type") == "non_standard" else block
    return str(inner.get("refusal") or "") if isinstance(inner, dict) else ""


class _Listener(BaseCallbackHandler):
    raise_error = run_inline = True

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if (reading := _reading.get()) is not None:
            message = getattr(chunk, "message", None)
            reading.take(message, token if message is None else str(message.text))

    def on_stream_event(self, event: Any, **_: Any) -> None:
        if (reading := _reading.get()) is not None:
            delta = event.get("delta") or {}
            reading.take(event, delta.get("text", "") if delta.get("type") == "text-delta" else "")


def watched_model(model: Any) -> tuple[Any, float | None]:
    """A copy of the model, and its own timeout. That is None if it takes no `timeout` argument."""
    if id(model) not in _watched:
        _watched[id(model)] = _copy(model)
        weakref.finalize(model, _watched.pop, id(model), None)
    return _watched[id(model)]


def _copy(model: Any) -> tuple[Any, float | None]:
    if isinstance(model, RunnableBinding):  # what `bind` and `with_config` give
        bound, limit = watched_model(model.bound)
        return model.model_copy(update={"bound": bound}), limit
    fields = getattr(type(model), "model_fields", {})
    if "callbacks" not in fields:
        return weakref.proxy(model), None  # a wrapper of some kind, with nothing of ours to set
    handlers = model.callbacks
    if handlers is None or isinstance(handlers, list):
        handlers = [*(handlers or ()), _Listener()]
    else:
        handlers = handlers.copy()
        handlers.add_handler(_Listener(), inherit=False)
    update: dict[str, Any] = {"callbacks": handlers}
    if "max_retries" in fields:
        update["max_retries"] = 0
    for root, own in (("root_client", "client"), ("root_async_client", "async_client")):
        if hasattr(client := getattr(model, root, None), "with_options"):
            update[root] = client.with_options(max_retries=0)  # type: ignore[union-attr]
            update[own] = update[root].chat.completions
    copy = model.model_copy(update=update)
    for name in list(vars(copy)):
        if isinstance(getattr(type(copy), name, None), functools.cached_property):
            del vars(copy)[name]  # such as a client that was made with the old `max_retries`
    if "root_client" not in fields and "default_request_timeout" not in fields:
        return copy, None
    own_limit = getattr(model, "request_timeout", getattr(model, "default_request_timeout", None))
    own_limit = getattr(own_limit, "read", own_limit)
    return copy, own_limit if isinstance(own_limit, int | float) and own_limit > 0 else math.inf
