"""Credit is what was measured. Shapley values from replay only share it among changes that were
made together."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import comb

from shakeout.heal.changes import BUCKET, COALESCE, LIMIT, Change
from shakeout.heal.learning.replay import ServiceModel, replay
from shakeout.heal.learning.search import outcome_json
from shakeout.heal.learning.trace import Trace
from shakeout.heal.probation import Trial
from shakeout.heal.signing import Json
from shakeout.heal.traffic import Figures

_SLOWEST_MS = 5000


def badness(figures: Figures) -> float:
    """From 0 to 1. A refusal is nearly as bad as a failure, and far worse than a slow success."""
    slowness = min((figures.p99_ms or 0) / _SLOWEST_MS, 1)
    return (
        figures.errors + 0.75 * figures.refused + 0.2 * slowness * figures.ok
    ) / figures.requests


def shapley(players: Sequence[str], value: Mapping[frozenset[str], float]) -> dict[str, float]:
    count = len(players)
    return {
        player: sum(
            (value[others | {player}] - value[others]) / (count * comb(count - 1, len(others)))
            for others in value
            if player not in others
        )
        for player in players
    }


def replayed_shares(trace: Trace, model: ServiceModel, plan: Sequence[Change]) -> Json | None:
    """Every subset is replayed from the same state. None if replay cannot model one of them."""
    if not plan or any(each.action not in (BUCKET, COALESCE, LIMIT) for each in plan):
        return None
    subsets = [each for size in range(len(plan) + 1) for each in combinations(plan, size)]
    outcomes = replay(trace, subsets, [model])
    gains = [badness(outcomes[0].figures) - badness(each.figures) for each in outcomes]
    names = [[each.action for each in subset] for subset in subsets]
    return {
        "shapley": shapley(names[-1], dict(zip(map(frozenset, names), gains, strict=True))),
        "subsets": [
            {"actions": actions, "value": gain, **outcome_json(outcome)}
            for actions, gain, outcome in zip(names, gains, outcomes, strict=True)
        ],
    }


def attribute(trials: Sequence[Trial]) -> Json:
    """What was not measured, or cannot be told apart, gets None, not zero."""
    credit: dict[str, float | None] = {}
    for trial in trials:
        for action, value in _shared(trial).items():
            known = [each for each in (credit.get(action), value) if each is not None]
            credit[action] = sum(known) if known else None
    gains = [each.gain for each in trials if each.gain is not None]
    return {
        "source": "measured",
        "credit": credit,
        "totalGain": sum(gains) if gains else None,
        "subsets": [row for each in trials if each.replayed for row in each.replayed["subsets"]],
    }


def _shared(trial: Trial) -> dict[str, float | None]:
    actions, gain = list(dict.fromkeys(each.action for each in trial.changes)), trial.gain
    if gain is None:
        return dict.fromkeys(actions)
    # Replay foresaw no loss, so it cannot say whose fault one is.
    if len(actions) == 1 or gain <= 0:
        return dict.fromkeys(actions, gain / len(actions))
    values = trial.replayed["shapley"] if trial.replayed else {}
    weights = {action: max(0, values.get(action, 0)) for action in actions}
    total = sum(weights.values())
    return {action: gain * each / total if total else None for action, each in weights.items()}
