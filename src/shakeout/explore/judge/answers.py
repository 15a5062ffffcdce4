"""The narrow things that a user can declare, each as the part of a scenario that says it."""

from typing import Any

from shakeout.explore.judge.claims import literally
from shakeout.explore.judge.comparison import Comparison
from shakeout.explore.judge.verdicts import Answer
from shakeout.explore.log.events import Action, HttpCall, RowChange
from shakeout.explore.log.routes import FILE_VERBS


def only_reads(action: Action, run: Comparison) -> Answer | None:
    name = run.name_of(action)
    if action.place.verb in FILE_VERBS:
        file = action.place.target
        return Answer(
            f"the file {file} does not matter", {"ignore": {"files": [file.replace("[", "[[]")]}}
        )
    if isinstance(action, RowChange):
        fragment = {"ignore": {"tables": [action.path]}}
        return Answer(f"the table {action.path} is only bookkeeping", fragment)
    if not isinstance(action, HttpCall):
        return Answer(f"{name} only reads", {"tools": {action.path: {"read": True}}})
    if action.place.telling and action.place.telling[0] == "query":
        return None  # GraphQL: the route would take in every mutation
    return Answer(f"{name} only reads", _service(action, reads=[name]))


def optional(action: Action, run: Comparison) -> Answer:
    name = run.name_of(action)
    return Answer(f"{name} is optional", _rule(action, run, effect=name, optional=True))


def allowed_on_failure(action: Action, run: Comparison, field: str | None = None) -> Answer:
    name = _narrowed(action, run, field)
    fragment = _rule(action, run, effect=name, allowed="on-failure")
    return Answer(f"{name} is allowed on failure", fragment | _stub(action, name))


def never(action: Action, run: Comparison, field: str | None = None) -> Answer:
    name = _narrowed(action, run, field)
    return Answer(f"{name} must never happen", _rule(action, run, never=name) | _stub(action, name))


def served(action: Action, run: Comparison) -> Answer:
    name = run.name_of(action)
    return Answer(f"{name} gets a stub, for you to fill in", _stub(action, name))


def substitute(action: Action, original: Action, run: Comparison) -> Answer:
    name, other = run.name_of(action), run.name_of(original)
    fragment = _rule(action, run, effect=name, substitutes=other)
    return Answer(f"{name} is a substitute for {other}", fragment)


def needs(action: Action, earlier: Action, run: Comparison) -> Answer:
    name, other = run.name_of(action), run.name_of(earlier)
    return Answer(f"{name} needs {other}", _rule(action, run, effect=name, needs=other))


def independent(action: Action, earlier: list[Action], run: Comparison) -> Answer:
    name, others = run.name_of(action), list(dict.fromkeys(map(run.name_of, earlier)))
    rules = [_rule(action, run, effect=name, independentOf=each)["rules"][0] for each in others]
    return Answer(f"{name} may happen without {' or '.join(others)}", {"rules": rules})


def ignored(field: str, title: str) -> Answer:
    return Answer(f"{title} does not matter", {"ignore": {"fields": [field]}})


def keys_honoured(action: Action, run: Comparison, *, honoured: bool) -> Answer:
    name = run.name_of(action)
    means = f"{name} {'honours' if honoured else 'ignores'} idempotency keys"
    if isinstance(action, HttpCall):
        return Answer(means, _service(action, honoursKeys={name: honoured}))
    return Answer(means, {"tools": {action.path: {"honoursKeys": honoured}}})


def success_is(pattern: str | None, run: Comparison) -> Answer:
    if pattern is None or run.terms.has_success:
        return Answer("say under `success` how the agent tells of success", None)
    means = f"only output that matches `{pattern}` means success"
    return Answer(means, {"success": {"output": pattern}})


def any_output_is_success(run: Comparison) -> Answer:
    fragment = None if run.terms.has_success else {"success": {"output": "^"}}
    return Answer("the agent claims success whatever it prints", fragment)


def result_means(tool: str, result: str, *, failure: bool) -> Answer:
    pattern = literally(result.strip().partition("\n")[0][:200]) or "^$"
    key, meaning = ("failures", "tells of a failure") if failure else ("successes", "hides it")
    return Answer(f"this result of {tool} {meaning}", {"tools": {tool: {key: [pattern]}}})


def sends_allowed(sends: int) -> Answer:
    return Answer(f"one request may be sent {sends} times", {"limits": {"maxSends": sends}})


def _narrowed(action: Action, run: Comparison, field: str | None) -> str:
    name = run.name_of(action)
    return f"{name} with {field.lstrip('?')} {action.fields[field]}" if field else name


def _rule(action: Action, run: Comparison, **keys: object) -> dict[str, Any]:
    is_ambiguous = isinstance(action, HttpCall) and len(run.terms.services) > 1
    return {"rules": [keys | ({"service": action.place.service} if is_ambiguous else {})]}


def _service(action: Action, **keys: object) -> dict[str, Any]:
    return {"services": {action.place.service: keys}}


def _stub(action: Action, name: str) -> dict[str, Any]:
    is_unserved = isinstance(action, HttpCall) and not action.served
    return _service(action, routes={name: {"ok": True}}) if is_unserved else {}
