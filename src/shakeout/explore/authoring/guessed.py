"""The answers that stand-ins guessed in a run, as routes for the user to correct."""

import json
import re
from collections.abc import Callable

from shakeout.base.secrets import HIDDEN, dummy_for
from shakeout.explore.log.events import HttpCall
from shakeout.explore.log.log import Log
from shakeout.explore.log.routes import parse_route
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.yaml_text import flow

_HIDDEN_SEGMENT = re.compile(rf"[^/]*{re.escape(HIDDEN)}[^/]*")


def service_lines(scenario: Scenario, log: Log, redact: Callable[[str], str]) -> list[str]:
    """The entries under `services`: those that the scenario has, and those that were guessed."""
    routes: dict[str, dict[str, object]] = {name: {} for name in scenario.settings.services}
    for call in log.of(HttpCall):
        reply = call.reply
        if reply and reply.source == "guess" and reply.body and reply.status == 200:
            route = f"{call.place.verb} {_HIDDEN_SEGMENT.sub('*', redact(call.path))}"
            try:
                parse_route(route)
                # The agent may pass on a token that it is given, so it must look like one.
                body = json.loads(redact(reply.body).replace(HIDDEN, dummy_for("")))
            except ValueError:
                continue  # it is guessed again in every run
            routes.setdefault(call.place.service, {}).setdefault(route, body)
    lines = []
    for name, answers in routes.items():
        lines += [f"  {flow(name)}:", *["    routes:"] * bool(answers)]
        lines += [f"      {flow(route)}: {flow(body)}" for route, body in answers.items()]
    return lines
