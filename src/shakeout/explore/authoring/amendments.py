"""What a bare command turns out to need, going by a run: a request, input, a tool left out."""

import os
import re
from pathlib import PurePath

from shakeout.base.secrets import dummy_for, looks_secret
from shakeout.base.wording import listed
from shakeout.explore.authoring.first_request import FIRST_MESSAGE, request_from
from shakeout.explore.authoring.suggestions import (
    missing_variables,
    names_a_service,
    read_in_source,
)
from shakeout.explore.explain import troubles
from shakeout.explore.judge.turns import Turns
from shakeout.explore.log.events import InputRead
from shakeout.explore.log.log import Listening, Log
from shakeout.explore.log.marks import ENDLESS_READING
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.yaml_text import flow
from shakeout.explore.stage.environment import SUPPLIED_LOGINS
from shakeout.wire.conversation import Json

_TAKE_A_PORT = ("uvicorn", "fastapi", "flask", "litestar", "quart")
_NAMED_FAREWELL = re.compile(r"""(?:["'`(\[]|\btype |\bor )(/?(?:exit|quit|bye|q))\b""", re.I)
_VARIABLE = re.compile(r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b")
_FAREWELLS = ("exit", "quit")
_MOST_ADDED = 8
_DUMMY = dummy_for("")


class Amended(Exception):
    """The run is to be made again, with this scenario."""

    def __init__(self, scenario: Scenario, note: str) -> None:
        super().__init__(note)
        self.scenario = scenario
        self.note = note


def amend(scenario: Scenario, log: Log) -> None:
    """Returns if there is nothing more to try."""
    if not scenario.is_draft:
        return
    for needs in (_for_a_server, _for_a_variable, _for_a_chat, _for_unset_secrets, _for_a_tool):
        if (found := needs(scenario, log)) is not None:
            keys, note = found
            raise Amended(scenario.with_keys(keys), note)


def _for_a_variable(scenario: Scenario, log: Log) -> tuple[Json, str] | None:
    """One that the agent failed for lack of, if it holds a service's address or a secret."""
    has_failed = log.ended.code or any(each.failed for each in log.tool_calls.values())
    services, env = (scenario.written_keys.get(key, {}) for key in ("services", "env"))
    for name in missing_variables(log) if has_failed else ():
        if (
            name in os.environ
            or name in services
            or name in env
            or len(services | env) >= _MOST_ADDED
        ):
            continue
        if names_a_service(name):
            note = f"{name} is not set, so it gets the address of a stand-in."
            return {"services": services | {name: {}}}, note
        if looks_secret(name, _DUMMY):
            return {"env": env | {name: _DUMMY}}, f"{name} is not set, so it gets a dummy."
    return None


def _for_unset_secrets(scenario: Scenario, log: Log) -> tuple[Json, str] | None:
    """Those that an error names; or, as a client with no key may name none, all that are read."""
    env = scenario.written_keys.get("env", {})
    failures = (each.result.text for each in log.tool_calls.values() if each.failed and each.result)
    errors = "\n".join((*failures, log.ended.stderr if log.ended.code else ""))
    never_began = log.ended.code and not log.model_calls
    names = [
        name
        for name in dict.fromkeys((*_VARIABLE.findall(errors), *read_in_source(scenario)))
        if looks_secret(name, _DUMMY) and (never_began or name in errors)
        if name not in os.environ and name not in env and name not in SUPPLIED_LOGINS
    ]
    if not names:
        return None
    note = f"The agent fails, and reads secrets that are not set, so {listed(names)} get dummies."
    if len(names) == 1:
        note = f"{names[0]} is not set, so it gets a dummy."
    return {"env": env | dict.fromkeys(names, _DUMMY)}, note


def _for_a_server(scenario: Scenario, log: Log) -> tuple[Json, str] | None:
    server = log.remarks.listening
    if server is None or (request := request_from(server.api_document)) is None:
        return None
    note = f"The agent is a server. Going by its OpenAPI document, it is sent {flow(request)}."
    return {"request": request} | on_our_port(scenario.settings.command, server), note


def on_our_port(command: list[str], server: Listening) -> Json:
    """The keys with which Shakeout finds the server."""
    moved = [re.sub(rf"(^|[:=]){server.port}$", r"\1{port}", word) for word in command]
    if moved != command:
        return {"command": moved}
    if any(PurePath(word).name in _TAKE_A_PORT for word in command):
        return {"command": [*command, "--port", "{port}"]}
    return {"port": server.port}


def _for_a_chat(scenario: Scenario, log: Log) -> tuple[Json, str] | None:
    ended, remarks, lines = log.ended, log.remarks, scenario.stdin.splitlines()
    if scenario.settings.request or remarks.listening:
        return None
    is_endless = bool(log.stop and log.stop.detail == ENDLESS_READING)
    if not lines:
        # Only Python tells us of its reads. Any other program that does nothing may want input.
        may_read = not (remarks.hooked or log.attempts or ended.code or log.stop or remarks.refused)
        reads = remarks.read_stdin and (not log.model_calls or Turns(log).is_chat or is_endless)
        if not (reads or may_read):
            return None
        named = _NAMED_FAREWELL.search(ended.stdout)
        farewell = [named[1].lower()] if named else list(_FAREWELLS[:is_endless])
        lines = [FIRST_MESSAGE, *farewell]
    elif (is_endless or ended.code) and log.model_calls and _read_past(lines, log):
        tried = lines[-1] if len(lines) > 1 and lines[-1] in _FAREWELLS else None
        later = _FAREWELLS[_FAREWELLS.index(tried) + 1 :] if tried else _FAREWELLS
        if not later:
            return None
        lines = [*(lines[:-1] if tried else lines), later[0]]
    else:
        return None
    stdin = "".join(f"{line}\n" for line in lines)
    reads_it = "reads" if remarks.read_stdin else "may be waiting for"
    return {"stdin": stdin}, f"The agent {reads_it} standard input, so it is given {flow(stdin)}."


def _read_past(lines: list[str], log: Log) -> bool:
    return any(each.line >= len(lines) for each in log.of(InputRead))


def _for_a_tool(scenario: Scenario, log: Log) -> tuple[Json, str] | None:
    tools = scenario.written_keys.get("tools", {})
    name = troubles.tool_that_ended_it(log, scenario)
    if name is None or name in tools or len(tools) >= _MOST_ADDED:
        return None
    note = (
        f"{name} ended the run when it got made-up arguments, so it is left out: "
        f"{troubles.last_words(log)}. A `script` can give it real ones."
    )
    return {"tools": tools | {name: {"skip": True}}}, note
