"""Guards an openai or anthropic client.

Everything that such a client sends goes through its `request` method, including what `stream()`,
`parse()` and the tool runner send. So one subclass that overrides it covers them all.
"""

import inspect
from collections.abc import AsyncIterator, Mapping
from typing import Any, TypeVar

from shakeout.guard.adapters.sdk_replies import Reader, reader_for
from shakeout.guard.core.arguments import Offer
from shakeout.guard.core.attempts import OpenAttempt
from shakeout.guard.core.history import field, repair_history, steps_of
from shakeout.guard.core.state import RunState

Client = TypeVar("Client")

_RAW_HEADER = "X-Stainless-Raw-Response"


def guarded_client(client: Client, run: RunState) -> Client:
    if not hasattr(client, "with_options") or not hasattr(client, "request"):
        raise TypeError(f"expected an openai or anthropic client, not {type(client).__name__}")
    base = _unguarded(client)
    send: Any = base.request

    def request(self: Any, cast_to: Any, options: Any, **more: Any) -> Any:
        if (reader := _reader_of(options)) is None:
            return send(self, cast_to, options, **more)
        exchange = _Exchange(run, self, options, reader, bool(more.get("stream")))
        for attempt in exchange.call:
            with attempt:
                response = exchange.send(attempt, cast_to, more)
                reply = exchange.unwrap(response)
                if exchange.is_stream:
                    with reply:
                        for chunk in reply:
                            exchange.take(attempt, chunk)
                    reply._iterator = iter(attempt.output)
                exchange.check(attempt, reply)
        return exchange.accept(response)

    async def request_async(self: Any, cast_to: Any, options: Any, **more: Any) -> Any:
        if (reader := _reader_of(options)) is None:
            return await send(self, cast_to, options, **more)
        exchange = _Exchange(run, self, options, reader, bool(more.get("stream")))
        async for attempt in exchange.call:
            async with attempt:
                response = await exchange.send(attempt, cast_to, more)
                if inspect.iscoroutine(reply := exchange.unwrap(response)):
                    reply = await reply
                if exchange.is_stream:
                    async with reply:
                        async for chunk in reply:
                            exchange.take(attempt, chunk)
                    reply._iterator = _replay(attempt.output)
                exchange.check(attempt, reply)
        return exchange.accept(response)

    # A subclass, not an attribute, so that the copies which `with_options` makes are guarded too.
    guarded = request_async if inspect.iscoroutinefunction(send) else request
    copy: Client = client.with_options()
    copy.__class__ = type(base.__name__, (base,), {"request": guarded, "_shakeout_base": base})
    return copy


def _unguarded(client: object) -> Any:
    return getattr(type(client), "_shakeout_base", type(client))


def _reader_of(options: Any) -> type[Reader] | None:
    is_call = options.method == "post" and isinstance(options.json_data, dict)
    return reader_for(options.url) if is_call else None


class _Exchange:
    """One request of the user's, through all of its attempts."""

    _reader: Reader
    _offer: Offer

    def __init__(
        self, run: RunState, client: Any, options: Any, reader: type[Reader], is_stream: bool
    ) -> None:
        self._run, self._client, self._options, self._new_reader = run, client, options, reader
        headers = options.headers
        self._raw = headers.get(_RAW_HEADER) if isinstance(headers, Mapping) else None
        # With `with_streaming_response`, the body is the caller's to read.
        self.is_stream = is_stream and self._raw != "stream"
        body = dict(options.json_data)
        model, history = body.pop("model", None), body.pop(reader.history_key, None)
        if isinstance(history, list):
            history = self._sent = run.prepare(history, repair_history, steps_of)
            history = run.rewritten(history)
        self.call = run.model_call(model, history, body)

    def send(self, attempt: OpenAttempt, cast_to: Any, more: dict[str, Any]) -> Any:
        is_pair = isinstance(attempt.model, tuple)
        client, model = attempt.model if is_pair else (self._client, attempt.model)
        self._reader = self._new_reader()
        given = {"model": model, self._reader.history_key: attempt.input}
        body = {**attempt.options, **{k: v for k, v in given.items() if v is not None}}
        own = self._options.timeout
        timeout = _shorter(own or client.timeout, attempt.timeout)
        update = {"json_data": body, "max_retries": 0, "timeout": timeout}
        options = self._options.model_copy(update=update)
        earlier = self._run.thread_offers.get(field(body.get("thread"), "previous_message_id"))
        self._offer = Offer({**body, **(options.extra_json or {})}, attempt.input, earlier)
        attempt.output = [] if self.is_stream else None
        return _unguarded(client).request(client, cast_to, options, **more)

    def unwrap(self, response: Any) -> Any:
        return response.parse() if self._raw not in (None, "stream") else response

    def take(self, attempt: OpenAttempt, chunk: object) -> None:
        attempt.output.append(chunk)
        attempt.emit(chunk, self._reader.chunk(chunk))

    def check(self, attempt: OpenAttempt, reply: object) -> None:
        if not self.is_stream:
            attempt.output = reply
            if self._raw == "stream":
                return
            self._reader.whole(reply)
        for each in self._reader.replies:
            self._run.check(attempt, each, self._offer)
        if self.is_stream:
            self._reader.smooth(attempt.output)

    def accept(self, response: Any) -> Any:
        if self._options.json_data.get("thread"):
            self._run.thread_offers[self._reader.reply.id] = self._offer
        if isinstance(self.call.new_history, list) and hasattr(self, "_sent"):
            self._run.rewrite(self._sent, self.call.new_history)
        return response


def _shorter(own: Any, limit: float) -> Any:
    """The client's own timeout, no part of which may exceed ours."""
    if isinstance(own, int | float):
        return min(own, limit)
    if not hasattr(own, "as_dict"):
        return limit
    return type(own)(**{name: min(each or limit, limit) for name, each in own.as_dict().items()})


async def _replay(chunks: list[Any]) -> AsyncIterator[Any]:
    for chunk in chunks:
        yield chunk
