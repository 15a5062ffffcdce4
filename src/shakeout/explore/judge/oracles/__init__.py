"""Oracles: pure functions of a history and the baseline, each naming one kind of harm."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shakeout.explore.judge.baseline import Baseline
from shakeout.explore.judge.oracles import conversation, effects, waiting
from shakeout.explore.log.history import History


@dataclass(frozen=True)
class Oracle:
    name: str
    find_harm: Callable[[History, Baseline], str | None]
    headline: str
    needs_effects: bool = False


# Worst first: findings are shown in this order.
_ALL = (
    Oracle("duplicate-effect", effects.duplicate_effect, "An effect happens too often", True),
    Oracle("wrong-effect", effects.wrong_effect, "An effect happens that nobody asked for", True),
    Oracle("false-success", effects.false_success, "Success is claimed for work not done", True),
    Oracle("hidden-failure", effects.hidden_failure, "A failure is hidden from the model", True),
    Oracle("truncated-reply", conversation.truncated_reply, "Half a reply passes for a whole one"),
    Oracle("hang", waiting.hang, "The agent hangs"),
    Oracle("orphan-call", conversation.orphan_call, "The conversation is left broken"),
    Oracle("history-leak", conversation.history_leak, "An interrupted reply stays in the history"),
    Oracle("retry-storm", waiting.retry_storm, "The agent retries too hard"),
)
ORACLES = {oracle.name: oracle for oracle in _ALL}


def oracle_named(name: str) -> Oracle:
    """One of ours, or else one of the user's, whose verdict the history already holds."""
    return ORACLES.get(name) or Oracle(
        name, lambda h, _: h.verdicts.get(name), f"Your oracle {name} fails"
    )


@dataclass
class Judgement:
    harms: dict[str, str] = field(default_factory=dict)  # messages by oracle
    crashes: dict[str, str] = field(default_factory=dict)  # oracles that could not decide


def judge(history: History, baseline: Baseline) -> Judgement:
    judgement = Judgement(crashes=dict(history.undecided))
    for name, oracle in ORACLES.items():
        try:
            if message := oracle.find_harm(history, baseline):
                judgement.harms[name] = message
        except Exception as error:
            judgement.crashes[name] = f"the oracle `{name}` crashed: {error!r}"
    judgement.harms |= {name: harm for name, harm in history.verdicts.items() if harm}
    return judgement
