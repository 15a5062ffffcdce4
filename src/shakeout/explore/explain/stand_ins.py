"""What the report says of the answers that stand-ins made up."""

import re
from collections.abc import Iterator

from shakeout.base.wording import listed
from shakeout.explore.log.events import HttpCall, Source
from shakeout.explore.log.log import Log

_LABELS: dict[Source, str] = {
    "guess": "The answers to {routes} of {service} are guesses; give the real ones under `routes`.",
    "openapi": "The answers to {routes} of {service} are made up from its OpenAPI document.",
    "known": "Shakeout's own stand-in for {service} answers {routes}.",
}
_WANTED = re.compile(
    r"""(?:KeyError|AttributeError)(?:: |\()['"](\w[\w.-]*)['"]
    | AttributeError:\ (\w+)$
    | has\ no\ attribute\ '(\w+)'
    | \(reading\ '(\w+)'\)
    | (\w+)(?:\n|\\n)\s+Field\ required
    | \[['"](\w+)['"]\][^\n]*\n(?:[ ~^]*\n)?TypeError:\ list\ indices
    | ^(?:[\w ]+:\ )?'(\w+)'$""",
    re.VERBOSE | re.MULTILINE,
)


def labels(log: Log, besides: Log | None = None) -> Iterator[str]:
    """`besides` is a run whose answers have their labels already."""
    said = {(e.place.service, e.place.route) for e in besides.of(HttpCall)} if besides else set()
    routes: dict[tuple[Source, str], dict[str, None]] = {}
    for call in log.of(HttpCall):
        if (call.place.service, call.place.route) in said:
            continue
        if call.reply and call.reply.source in _LABELS:
            routes.setdefault((call.reply.source, call.place.service), {})[call.place.route] = None
    for (source, service), names in routes.items():
        yield _LABELS[source].format(routes=listed(names), service=service)


def other_models(log: Log) -> Iterator[str]:
    for host in log.remarks.model_hosts:
        yield f"{host} was asked as a model is, so the stand-in model answers for it."


def unmet_wants(log: Log) -> Iterator[str]:
    """For each failure that followed a made-up answer, what the agent looked for in it."""
    made_up = [e for e in log.of(HttpCall) if e.reply and e.reply.source in _LABELS]
    made_up = [each for each in made_up if each.path.startswith("/")]
    failures = [
        (call.result.text, [each for each in made_up if call.call.id in each.during])
        for call in log.tool_calls.values()
        if call.failed and call.result
    ]
    if log.ended.code:
        failures.append((log.ended.stderr, made_up))
    said = (_about_want(text, requests) for text, requests in failures if requests)
    yield from dict.fromkeys(said)


def _about_want(error: str, requests: list[HttpCall]) -> str:
    field = next((found[found.lastindex or 0] for found in [*_WANTED.finditer(error)][-1:]), None)
    lacking = (each for each in reversed(requests) if each.reply and field not in each.reply.fields)
    request = next(lacking, requests[-1])
    service, route = request.place.service, f"{request.place.verb} {request.path}"
    if field is None:
        return (
            f"The failure came after a made-up answer to {route} of {service}. If that is the "
            "cause, give the real one under `routes`."
        )
    stub = f'{{routes: {{"{route}": {{{field}: ...}}}}}}'
    return (
        f"The agent wanted `{field}` from {route} of {service}, and the made-up answer lacks it. "
        f'Add to the scenario:  services: {{"{service}": {stub}}}'
    )
