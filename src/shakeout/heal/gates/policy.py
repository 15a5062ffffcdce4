"""The Rego policy, evaluated in process. A policy that cannot answer refuses."""

import json
import re
import threading
from dataclasses import dataclass
from pathlib import Path

from regopy import Interpreter, LogLevel, RegoError  # type: ignore[import-untyped]

from shakeout.base.errors import InputError
from shakeout.base.files import read_text
from shakeout.heal.changes import ACTIONS, COALESCE, DESTRUCTIVE, Change

DEFAULT_POLICY = Path(__file__).with_name("policy.rego")
_RULE = "shakeout/heal/deny"
_BROKEN = "POLICY_ERROR"
_MAX_DEPTH = 50
_BRACKET_OR_TEXT = re.compile(r'[][(){}]|#.*|"(?:[^"\\\n]|\\.)*"?|`[^`]*`?')


@dataclass(frozen=True, order=True)
class Violation:
    code: str
    reason: str
    waivable: bool = False


class Policy:
    def __init__(self, path: Path | None = None) -> None:
        path = path or DEFAULT_POLICY
        self.source = re.sub(r"\r\n?", "\n", read_text(path))
        _check_shape(self.source, path)
        self._lock = threading.Lock()
        self._engine = Interpreter()
        self._engine.log_level = LogLevel.NONE
        try:
            self._engine.add_module("policy.rego", self.source)
            self._bundle = self._engine.build(None, [_RULE])
        except RegoError as error:
            raise _explained(str(error), self.source, path) from None
        if not self._bundle.ok():
            raise InputError("this policy does not compile; `opa check` can say why", path)
        for violation in self.violations(Change(COALESCE)):
            if violation.code == _BROKEN:
                raise InputError(violation.reason, path)

    def violations(self, change: Change) -> tuple[Violation, ...]:
        """Never cached: a rule may look at the clock."""
        given = json.dumps(policy_input(change), ensure_ascii=False)
        try:
            with self._lock:
                self._engine.set_input_term(given)
                output = self._engine.query_bundle_entrypoint(self._bundle, _RULE)
                denials = output[0][0]
            if isinstance(denials, list):
                return tuple(sorted(map(_violation, denials)))
        except (RegoError, ValueError, LookupError):
            pass
        cause = "the policy gave no answer: it needs `package shakeout.heal` and a set `deny`"
        return (Violation(_BROKEN, f"{cause} whose rules run without error"),)


def _check_shape(source: str, path: Path) -> None:
    """The engine is native code. It drops what follows a NUL, and deep nesting crashes it."""

    def refusal(cause: str, offset: int) -> InputError:
        return InputError(cause, path, source.count("\n", 0, offset) + 1)

    if "\0" in source:
        raise refusal("this is not valid Rego: it has a NUL character", source.index("\0"))
    depth = 0
    for found in _BRACKET_OR_TEXT.finditer(source):
        depth = max(0, depth + (found[0] in "([{") - (found[0] in ")]}"))
        if depth > _MAX_DEPTH:
            raise refusal(f"nested deeper than the limit of {_MAX_DEPTH}", found.start())


def policy_input(change: Change) -> dict[str, object]:
    tier = ACTIONS[change.action].tier if change.action in ACTIONS else DESTRUCTIVE
    return {"action": change.action, "params": change.to_json()["params"], "tier": tier}


def _violation(denial: object) -> Violation:
    if not isinstance(denial, dict):
        return Violation("DENIED", str(denial))
    code, reason = denial.get("code", "DENIED"), denial.get("reason", "the policy denies it")
    return Violation(str(code), str(reason), denial.get("waivable") is True)


def _explained(report: str, source: str, path: Path) -> InputError:
    cause = re.search(r"errormsg \d+:(.*)\)", report)
    offset = re.search(r"\|(\d+)\|\d+", report)
    line = source.encode()[: int(offset[1])].count(b"\n") + 1 if offset else None
    return InputError(f"this is not valid Rego: {cause[1] if cause else report}", path, line)
