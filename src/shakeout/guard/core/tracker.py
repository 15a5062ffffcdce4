"""Which tool failures of a run are still unresolved."""

import json
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from shakeout.guard.core.classifier import failure_reason, is_denied

_MOST_RESTORED = 64
_LONGEST_NAME = 256
_LONGEST_REASON = 4096

Fallbacks = Mapping[str, str | Iterable[str]]
Targets = Mapping[str, str | Callable[[Mapping[str, Any]], object]]


@dataclass(frozen=True, slots=True)
class Failure:
    name: str
    reason: str
    target: str | None = None

    def __str__(self) -> str:
        item = "" if self.target is None else f"[{self.target}]"
        return f"{self.name}{item}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Waiver:
    failure: Failure
    why: str


class Tracker:
    """Keeps each tool's latest failure until that tool succeeds. Safe to share between threads.

    `fallbacks` names, for a tool, the tools whose success resolves its failure too. `targets`
    names, for a tool, the argument that says what it acts on (or gives a function of its
    arguments), so that success on one item cannot hide failure on another.
    """

    def __init__(
        self, *, fallbacks: Fallbacks | None = None, targets: Targets | None = None
    ) -> None:
        self.waivers: list[Waiver] = []
        self._fallbacks = {
            name: {others} if isinstance(others, str) else set(others)
            for name, others in (fallbacks or {}).items()
        }
        self._targets = targets or {}
        self._failures: dict[tuple[str, str | None], Failure] = {}
        self._lock = threading.Lock()

    @property
    def failures(self) -> list[Failure]:
        with self._lock:
            return list(self._failures.values())

    def report(self) -> str:
        return "; ".join(map(str, self.failures))

    def record(
        self, name: str, result: object, arguments: Mapping[str, Any] | None = None
    ) -> str | None:
        """Take in what a tool returned or raised. Returns the reason, if it is a failure."""
        reason = failure_reason(result)
        if reason is not None or not is_denied(result):
            self._note(name, reason, self._target_of(name, arguments or {}))
        return reason

    def waive(self, name: str, why: str, *, target: object = None) -> list[Waiver]:
        """Let the tool's present failures go, on the record. Without `target`, all of them."""
        if not why.strip():
            raise ValueError("a waiver needs a reason")
        item = _label(target)
        with self._lock:
            keys = [key for key in self._failures if key[0] == name and item in (None, key[1])]
            granted = [Waiver(self._failures.pop(key), why) for key in keys]
            self.waivers += granted
        return granted

    def snapshot(self) -> list[dict[str, str]]:
        return [
            {"name": each.name, "reason": each.reason}
            | ({} if each.target is None else {"target": each.target})
            for each in self.failures
        ]

    def restore(self, snapshot: object) -> None:
        """Replace the contents. What is malformed is skipped, and a non-list restores as empty."""
        entries = snapshot[:_MOST_RESTORED] if isinstance(snapshot, list) else []
        failures = {(each.name, each.target): each for each in map(_restored, entries) if each}
        with self._lock:
            self._failures = failures

    def _target_of(self, name: str, arguments: Mapping[str, Any]) -> str | None:
        rule = self._targets.get(name)
        if rule is None:
            return None
        try:
            return _label(arguments[rule] if isinstance(rule, str) else rule(arguments))
        except LookupError:
            return None  # the model left it out, which is likely why the call failed

    def _note(self, name: str, reason: str | None, target: str | None) -> None:
        with self._lock:
            if reason is not None:
                self._failures[name, target] = Failure(name, reason, target)
                return
            for failed, item in list(self._failures):
                is_stand_in = name in self._fallbacks.get(failed, ())
                covers = item in (None, target) or (is_stand_in and name not in self._targets)
                if covers and (failed == name or is_stand_in):
                    del self._failures[failed, item]


def _label(target: object) -> str | None:
    if target is None or isinstance(target, str):
        return target
    return json.dumps(target, sort_keys=True, default=str)


def _restored(entry: object) -> Failure | None:
    if not isinstance(entry, Mapping):
        return None
    name, reason, target = entry.get("name"), entry.get("reason"), entry.get("target")
    if not (isinstance(name, str) and isinstance(reason, str) and isinstance(target, str | None)):
        return None
    if not name.strip() or not reason.strip() or len(name) > _LONGEST_NAME:
        return None
    return Failure(name.strip(), reason.strip()[:_LONGEST_REASON], target)
