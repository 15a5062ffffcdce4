"""The text of a new scenario file."""

import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path

from shakeout.base.wording import clip
from shakeout.explore.authoring.amendments import on_our_port
from shakeout.explore.authoring.guessed import service_lines
from shakeout.explore.authoring.suggestions import suggestions
from shakeout.explore.explain.troubles import turned_away
from shakeout.explore.judge.claims import clean_run_succeeds
from shakeout.explore.judge.terms import Terms
from shakeout.explore.log.log import Log
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.scenario.yaml_text import flow, redacted, step_lines
from shakeout.explore.stage.environment import Environment
from shakeout.explore.standin.arguments import made_up
from shakeout.explore.standin.script import DEFAULT_ANSWER, Script
from shakeout.wire.conversation import Json


def new_scenario(
    scenario: Scenario, log: Log, environment: Environment, script: list[str], path: Path
) -> str:
    keys = scenario.written_keys
    if server := log.remarks.listening:
        keys |= on_our_port(scenario.settings.command, server)
    command = [environment.redact(word) for word in keys["command"]]
    safe = scenario.with_keys({"command": command})
    guessed = service_lines(scenario, log, environment.redact)
    line = shlex.join(command).replace("'{port}'", "{port}")
    same = Settings.model_validate({"command": line}).command == command
    folder = os.path.relpath(scenario.folder, path.absolute().parent.resolve())
    lines = [
        "## A Shakeout scenario. `shakeout validate` checks it; `shakeout explore` uses it.",
        f"command: {flow(line if same else command)}",
        *([f"folder: {flow(folder)}"] if folder != "." else []),
        *([f"env: {flow(keys['env'])}"] if "env" in keys else []),
        *_user_lines(keys, log, environment.redact),
        "",
        "## What the stand-in model does, step by step.",
        *script,
        *suggestions(safe, log, environment.users_own, guessed),
    ]
    return "\n".join(lines) + "\n"


def made_up_script(log: Log, scenario: Scenario, redact: Callable[[str], str]) -> list[str]:
    """One call to each tool on offer, also those that a crash kept the run from reaching."""
    tools = offered_tools(log)
    made = {c.call.name: c.call for c in log.tool_calls.values() if c.call.name in tools}
    refusals = turned_away(log, scenario)
    # A scripted call must succeed, so the file is usable at once only without those that fail.
    failed = {each.call.name for each in log.tool_calls.values() if each.failed}
    leave_out = clean_run_succeeds(log, Terms()) and len(failed) < len(tools)
    lines = ["## The arguments are made up: put in real ones, in a real order.", "script:"]
    for name in dict.fromkeys((*made, *tools)):
        arguments = made_up(tools[name])
        step: Json = {"call": name}
        if name in made and name not in refusals and json.loads(made[name].arguments) != arguments:
            lines.append(
                "  ## With no `args`, this takes its ids from the prompt, or the results before it."
            )
        elif arguments and isinstance(arguments, dict):
            step["args"] = arguments
        written = step_lines(redacted(step, redact))
        if name in refusals:
            lines.append(f"  ## It turned these away: {flow(clip(refusals[name]))}")
        elif name in scenario.settings.tools:
            lines.append("  ## These arguments ended the run.")
        elif leave_out and name not in made:
            lines.append("  ## This was no longer on offer when its turn came.")
        is_out = leave_out and (name in failed or name not in made)
        lines += [f"# {line}" for line in written] if is_out else written
    return lines + step_lines({"say": DEFAULT_ANSWER})


def offered_tools(log: Log) -> dict[str, Json]:
    requests = (each.turn.request for each in log.model_calls)
    return {
        name: schema
        for request in requests
        for name, schema in request.tools.items()
        if name != Script(None).answer_tool(request)
    }


def _user_lines(keys: Json, log: Log, redact: Callable[[str], str]) -> list[str]:
    """What sets the agent going."""
    given = redacted(
        {key: keys[key] for key in ("request", "port", "stdin") if key in keys}, redact
    )
    lines = [f"{key}: {flow(value)}" for key, value in given.items()]
    if log.remarks.listening:
        lines.append("# request: {route: POST /chat, body: {message: Hello}}")
    if "request" in keys or log.remarks.listening:
        return ["", "## The agent is a server. Put in a request that a user sends it.", *lines]
    if log.remarks.read_stdin and "script" not in keys:
        lines = lines or ['# stdin: "Hello\\n"']
    return ["", "## The agent reads standard input.", *lines] if lines else []
