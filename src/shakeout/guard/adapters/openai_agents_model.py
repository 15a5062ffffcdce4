"""The model that a guarded agent of the OpenAI Agents SDK is given."""

import copy
import dataclasses
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from contextvars import ContextVar
from typing import Any

from agents import Model, ModelProvider, ModelSettings, OpenAIChatCompletionsModel
from agents.models._retry_runtime import provider_managed_retries_disabled

from shakeout.guard.adapters.sdk_replies import Responses
from shakeout.guard.core.attempts import ModelCall, OpenAttempt
from shakeout.guard.core.history import Step, field, repair_history
from shakeout.guard.core.state import RunState

# The runner acts on these, so they wait until the attempt is known to be clean.
_DECISIVE = ("response.output_item.done", "response.completed")
_FATAL = ("response.incomplete", "response.failed")

# From a request to the run that makes it, and to how that run reads its history.
RunFor = Callable[[object], tuple[RunState, Callable[[list[Any]], list[Step]]]]

_finish_reasons: ContextVar[list[str]] = ContextVar("finish_reasons")


class GuardedModel(Model):
    def __init__(self, model: Model | str | None, provider: ModelProvider, run_for: RunFor):
        self._given, self._provider, self._run_for = model, provider, run_for
        self._models: dict[object, tuple[object, Model]] = {}

    def _model(self, given: Model | str | None) -> Any:
        """Made when first needed, as by the SDK: an API key may be set after the agent is made."""
        key = id(given) if isinstance(given, Model) else given
        if key not in self._models:
            model = given if isinstance(given, Model) else self._provider.get_model(given)
            is_chat = isinstance(model, OpenAIChatCompletionsModel)
            self._models[key] = (given, _noting_finish(model) if is_chat else model)
        return self._models[key][1]

    def get_default_model_settings(self) -> Any:
        return self._model(self._given).get_default_model_settings()

    def _get_request_settings(self, settings: ModelSettings, **more: Any) -> Any:
        return self._model(self._given)._get_request_settings(settings, **more)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        for _, model in list(self._models.values()):
            await model._cleanup_on_run_end(owner)

    async def close(self) -> None:
        for _, model in list(self._models.values()):
            await model.close()

    async def get_response(
        self, system_instructions: Any, input: Any, model_settings: Any, *args: Any, **more: Any
    ) -> Any:
        run, call, sent = self._begin(input)
        async for attempt in call:
            async with attempt:
                model, reader = self._model(attempt.model), Responses()
                request = (system_instructions, attempt.input, _settings(model_settings, attempt))
                with _Sending() as finishes:
                    attempt.output = await model.get_response(*request, *args, **more)
                reader.items(attempt.output.output, None)
                _check(run, attempt, model, reader, finishes)
        _accept(run, call, sent)
        return call.output

    async def stream_response(
        self, system_instructions: Any, input: Any, model_settings: Any, *args: Any, **more: Any
    ) -> AsyncIterator[Any]:
        run, call, sent = self._begin(input)
        async for attempt in call:
            # Not `async with`: a timer must not run while the reader has control.
            with attempt:
                model, reader, sending = self._model(attempt.model), Responses(), _Sending()
                request = (system_instructions, attempt.input, _settings(model_settings, attempt))
                attempt.output, held = [], []
                async with aclosing(model.stream_response(*request, *args, **more)) as stream:
                    while True:
                        async with attempt.time_limit():
                            with sending as finishes:
                                event = await anext(stream, None)
                        if event is None:
                            break
                        attempt.output.append(event)
                        attempt.emit(event, reader.chunk(event))
                        if event.type in _FATAL:
                            _check(run, attempt, model, reader, finishes)
                        elif event.type in _DECISIVE:
                            held.append(event)
                        else:
                            yield event
                _check(run, attempt, model, reader, finishes)
        _accept(run, call, sent)
        for event in held:
            yield event

    def _begin(self, input: Any) -> tuple[RunState, ModelCall, Any]:
        (run, steps_of), sent = self._run_for(input), input
        if isinstance(input, list):
            sent = run.prepare(input, repair_history, steps_of)
            input = run.rewritten(sent)
        return run, run.model_call(self._model(self._given), input, {}), sent


class _Sending:
    """While the inner model works, its client does not retry, and its finish reasons are noted."""

    def __init__(self) -> None:
        self._finishes: list[str] = []

    def __enter__(self) -> list[str]:
        self._no_retries = provider_managed_retries_disabled(True)
        self._no_retries.__enter__()
        self._token = _finish_reasons.set(self._finishes)
        return self._finishes

    def __exit__(self, *_: object) -> None:
        _finish_reasons.reset(self._token)
        self._no_retries.__exit__(None, None, None)


def _settings(settings: ModelSettings, attempt: OpenAttempt) -> ModelSettings:
    return dataclasses.replace(settings, **attempt.options) if attempt.options else settings


def _check(
    run: RunState, attempt: OpenAttempt, model: Model, reader: Responses, finishes: list[str]
) -> None:
    if isinstance(model, OpenAIChatCompletionsModel):
        reader.reply.finish = finishes[-1] if finishes else None if attempt.is_stream else "stop"
    run.check(attempt, reader.reply)


def _accept(run: RunState, call: ModelCall, sent: object) -> None:
    if isinstance(sent, list) and isinstance(call.new_history, list):
        run.rewrite(sent, call.new_history)


def _noting_finish(model: Any) -> Any:
    """The SDK makes a completed response of any chat reply, however it ended."""
    watched, fetch = copy.copy(model), model._fetch_response

    def note(reply: object) -> None:
        reasons = (field(choice, "finish_reason") for choice in field(reply, "choices") or ())
        _finish_reasons.get([]).extend(filter(None, reasons))

    async def noted(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for chunk in chunks:
            note(chunk)
            yield chunk

    async def fetch_response(*args: Any, **keywords: Any) -> Any:
        fetched = await fetch(*args, **keywords)
        if isinstance(fetched, tuple):
            fetched[1]._iterator = noted(fetched[1]._iterator)
        else:
            note(fetched)
        return fetched

    watched._fetch_response = fetch_response
    return watched
