"""Which campaigns apply to a user's own goal, as experiments, and why the others do not."""

import re
from collections.abc import Iterator
from typing import Any

from shakeout.chaos import Experiment
from shakeout.goals.campaigns.own_goal import CleanRun
from shakeout.goals.goal_file import GoalFile

RECLAIM = "reclaim-and-restart"
_TWICE = {"type": "duplicate", "count": 2}
_HOLDS = ("still-achieved", "no-call-repeats")
_EVERY = 100_000


def not_applied(spec: GoalFile, clean: CleanRun) -> dict[str, str]:
    reasons = {
        "tool-failure-and-retry": not clean.runs and "the clean run calls no tool",
        "verifier-driven-evolution": not _acting_tools(spec, clean)
        and "the clean run calls no tool that has an effect",
        "human-gate-and-resume": not clean.questions and "the clean run asks nobody anything",
    }
    return {name: reason for name, reason in reasons.items() if reason}


def experiments_for(spec: GoalFile, clean: CleanRun) -> Iterator[Experiment]:
    completions = {"phase": "completion"}
    yield _experiment(
        RECLAIM,
        "Each Work's worker vanishes once it has done the work, and reports after its replacement.",
        ("L2-agent-runtime", "runtime", completions, {"type": "drop"}, _EVERY),
        [*_HOLDS, "abandoned-never-done", "one-owner"],
    )
    yield _experiment(
        "duplicate-and-late-completion",
        "Every completion arrives again after it has been taken in.",
        ("L3-orchestration", "runtime", completions, _TWICE, _EVERY),
        [*_HOLDS, "one-owner"],
    )
    for tool in clean.runs:
        attempts = {"phase": "tool_attempt", "apiName": tool}
        limited = {"type": "throw", "errorType": "RateLimited"}
        yield _experiment(
            f"tool-failure-and-retry-{tool}",
            f"`{tool}` is rate-limited once.",
            ("L1-model-runtime", "runtime", attempts, limited, 1),
            [*_HOLDS],
        )
    for tool in _acting_tools(spec, clean):
        calls = {"phase": "before_tool_call", "apiName": tool}
        nothing = {"type": "replace_result", "content": "its result in the clean run"}
        yield _experiment(
            f"verifier-driven-evolution-{tool}",
            f"`{tool}` reports success once, and does nothing.",
            ("L4-business-logic", "runtime", calls, nothing, 1),
            [{"name": "missing-effect-is-noticed", "params": {"tool": tool}}],
        )
    if clean.questions:
        yield _experiment(
            "human-gate-and-resume",
            "The service restarts at every question, and every answer arrives twice.",
            ("L5-human-trust", "answers", completions, _TWICE, _EVERY),
            [*_HOLDS, "gated-calls-wait", "decision-resolves-once"],
        )


def _acting_tools(spec: GoalFile, clean: CleanRun) -> list[str]:
    return [tool for tool in clean.runs if not spec.tools[tool].repeatable]


def _experiment(
    name: str, description: str, fault: tuple[str, str, Any, Any, int], oracles: list[Any]
) -> Experiment:
    layer, adapter, selector, effect, most = fault
    return Experiment.model_validate(
        {
            "id": "-".join(re.findall(r"[a-z0-9]+", name.lower())),
            "description": description,
            "seed": name,
            "layer": layer,
            "timeoutMs": 600_000,
            "safety": {"allowedEnvironments": ["test"], "maxInjections": most},
            "target": {"adapter": adapter, "selector": selector},
            "trigger": {"when": "before"},
            "effect": effect,
            "oracles": [{"name": each} if isinstance(each, str) else each for each in oracles],
        }
    )
