"""Protection for agents. Each framework's guard is a module of its own beside this one."""

from shakeout.guard.core.attempts import Event
from shakeout.guard.core.classifier import failure_reason
from shakeout.guard.core.errors import (
    BadReplyError,
    GuardError,
    InDoubtError,
    RetryExhaustedError,
    RunCancelledError,
    RunFailedError,
    WillRetryError,
)
from shakeout.guard.core.hints import is_transient
from shakeout.guard.core.history import repair_history
from shakeout.guard.core.outcomes import Outcome, submission
from shakeout.guard.core.policy import Attempt, Decision, Failover, Retry, Switch
from shakeout.guard.core.tracker import Tracker
from shakeout.guard.first_paths import keep_first_paths
from shakeout.guard.journal.effects import effect_scope, idempotency_key, once
from shakeout.guard.journal.entries import Journal
from shakeout.guard.run import Run, current_run

__all__ = [
    "Attempt",
    "BadReplyError",
    "Decision",
    "Event",
    "Failover",
    "GuardError",
    "InDoubtError",
    "Journal",
    "Outcome",
    "Retry",
    "RetryExhaustedError",
    "Run",
    "RunCancelledError",
    "RunFailedError",
    "Switch",
    "Tracker",
    "WillRetryError",
    "current_run",
    "effect_scope",
    "failure_reason",
    "idempotency_key",
    "is_transient",
    "once",
    "repair_history",
    "submission",
]

keep_first_paths(__name__)
