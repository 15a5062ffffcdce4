"""The four tiers, and what a host decides about where faults may go."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

from shakeout.base.errors import suggest
from shakeout.chaos.errors import ChaosConfigError, Refusal, unsafe
from shakeout.chaos.schema import Experiment, KillProcess

Tier = Literal["pr", "nightly", "canary", "production"]
TIERS: tuple[Tier, ...] = ("pr", "nightly", "canary", "production")
NON_PRODUCTION = ("ci", "development", "local", "staging", "test")
LEFT_TO_NIGHTLY = "left_to_nightly"


@dataclass(frozen=True, kw_only=True)
class Canary:
    """The bounds of the canary tier.

    `allowlist` holds experiment ids. Each must set `safety.maxInjections`, to `max_injections` at
    most. `kill_switch` is a path that stops experiments by existing, or a function that stops them
    by returning True. A switch that cannot be read counts as thrown.
    """

    allowlist: Collection[str]
    max_injections: int
    kill_switch: str | os.PathLike[str] | Callable[[], Any]

    def __post_init__(self) -> None:
        if isinstance(self.allowlist, str):
            raise ChaosConfigError("`allowlist` is a list of experiment ids, not one text")
        if type(self.max_injections) is not int or self.max_injections < 1:
            raise ChaosConfigError("`max_injections` must be a whole number of at least 1")
        switch = self.kill_switch
        if not callable(switch) and not (isinstance(switch, str | os.PathLike) and switch):
            raise ChaosConfigError("`kill_switch` must be a path or a function")


@dataclass(frozen=True, kw_only=True)
class Policy:
    """Kept apart from the host, so that nothing is set up for a run that may not happen.

    `approve(context)` allows one run in production by returning True. `classify(environment)`
    returns "production", "non-production", or None for the usual rule. Either may be async.
    """

    approve: Callable[..., Any] | None = None
    classify: Callable[[str], Any] | None = None
    canary: Canary | None = None


def parse_tier(name: str) -> Tier:
    for tier in TIERS:
        if tier == name:
            return tier
    raise ChaosConfigError(f"unknown tier `{name}`; {suggest(name, TIERS)}")


def check_tier(experiment: Experiment, tier: Tier | None, policy: Policy) -> None:
    """The rules that need only the file. An adapter may know of more."""
    if tier == "pr":
        if _kills(experiment):
            raise left_to_nightly("it kills a process")
        for tag in ("nightly", "network"):
            if tag in experiment.tags:
                raise left_to_nightly(f"it is tagged `{tag}`")
    if tier == "canary":
        _check_canary(experiment, policy.canary)


def left_to_nightly(because: str) -> Refusal:
    return unsafe(LEFT_TO_NIGHTLY, because)


def _kills(experiment: Experiment) -> bool:
    faults = experiment.faults
    return isinstance(experiment.effect, KillProcess) or any(
        f.kind in ("kill", "cancel") for f in faults
    )


def _check_canary(experiment: Experiment, canary: Canary | None) -> None:
    if canary is None:
        needs = "an allowlist, an injection cap and a kill switch"
        raise unsafe("canary_not_configured", f"the canary tier needs a policy with {needs}")
    if experiment.id not in canary.allowlist:
        raise unsafe("not_allowlisted", f"`{experiment.id}` is not on the canary allowlist")
    if experiment.safety.destructive or _kills(experiment):
        raise unsafe("destructive_not_allowed", "the canary tier runs nothing destructive")
    cap, asked = canary.max_injections, experiment.safety.max_injections
    if asked is None or max(asked, len(experiment.faults)) > cap:
        message = f"the canary tier needs `safety.maxInjections`, and at most {cap} injected"
        raise unsafe("injection_cap_exceeded", message)
    if experiment.cleanup != "always":
        raise unsafe("cleanup_required", "the canary tier needs `cleanup: always`")
