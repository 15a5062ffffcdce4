"""How Shakeout's own model-driven agents are made. Not part of the public API."""

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shakeout.base.errors import InputError, missing_extra, suggest
from shakeout.guard.core.hints import is_transient
from shakeout.guard.core.policy import Retry

if TYPE_CHECKING:
    from pydantic_ai import Agent
    from pydantic_ai.models import Model

MODEL_VARIABLE = "SHAKEOUT_MODEL"


def chosen_model(flag: str | None) -> str | None:
    """The model that `--model` names, or else SHAKEOUT_MODEL. None if neither does."""
    return (flag or "").strip() or os.environ.get(MODEL_VARIABLE, "").strip() or None


def required_model(flag: str | None, needed_by: str) -> str:
    """As `chosen_model`, for work that cannot be done without one."""
    if model := chosen_model(flag):
        return model
    raise InputError(
        f"{needed_by} needs a model: pass --model, or set {MODEL_VARIABLE}, "
        "to a name such as openai:gpt-6.1-sol"
    )


def guarded_agent(
    model: str,
    *,
    instructions: str,
    output_type: Any = str,
    tools: Sequence[Any] = (),
    temperature: float | None = None,
    output_retries: int = 2,
) -> "Agent[None, Any]":
    """A pydantic-ai agent whose model calls have a deadline and are sent at most four times.

    A run that the model cannot finish raises pydantic-ai's `AgentRunError`, or a subclass of it.
    Tools' results and the number of turns are left to the caller, who judges the outcome in code.
    """
    os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
    try:
        from pydantic_ai import Agent, ModelSettings

        from shakeout.guard.adapters.pydantic_ai import ModelCallsOnly
    except ImportError:
        raise missing_extra("calling a model", "models") from None

    settings = ModelSettings() if temperature is None else ModelSettings(temperature=temperature)
    retry = Retry(3, retry_if=is_transient, timeout=120, deadline=600)
    return Agent(
        _model_named(model),
        instructions=instructions,
        output_type=output_type,
        tools=tools,
        model_settings=settings,
        retries={"output": output_retries},
        capabilities=[ModelCallsOnly(retry=retry, max_turns=sys.maxsize)],
    )


def _model_named(name: str) -> "Model":
    from pydantic_ai.exceptions import UserError
    from pydantic_ai.models import infer_model, known_model_names

    provider, _, model = name.partition(":")
    if not provider or not model:
        raise InputError(f"name the model `{name}` as provider:model, as in openai:gpt-6.1-sol")
    try:
        return infer_model(name)
    except ImportError as error:
        raise InputError(f"the model `{name}` needs a package that is missing: {error}") from None
    except (UserError, ValueError) as error:
        if str(error).startswith("Unknown model"):
            known = {each.partition(":")[0] for each in known_model_names() if ":" in each}
            raise InputError(
                f"unknown provider `{provider}`; {suggest(provider, sorted(known))}"
            ) from None
        # The rest of the message is advice for people who call pydantic-ai from their own code.
        cause = str(error).partition(" or pass it via")[0].splitlines()[0]
        raise InputError(f"cannot use the model `{name}`: {cause}") from None
