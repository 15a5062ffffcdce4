"""The text of a new scenario file."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from shakeout.base.wording import clip
from shakeout.explore.authoring.suggestions import suggestions
from shakeout.explore.judge.claims import clean_run_succeeds
from shakeout.explore.judge.terms import Terms
from shakeout.explore.log.log import Log
from shakeout.explore.scenario.reading import Scenario
from shakeout.explore.scenario.settings import Settings
from shakeout.explore.scenario.yaml_text import flow, redacted, step_lines
from shakeout.explore.stage.environment import Environment
from shakeout.explore.standin.samples import sample
from shakeout.explore.standin.script import DEFAULT_ANSWER, Script
from shakeout.wire.conversation import Json


def new_scenario(
    scenario: Scenario, log: Log, environment: Environment, script: list[str], path: Path
) -> str:
    command = [environment.redact(word) for word in scenario.settings.command]
    safe = Scenario(Settings(command=command), scenario.folder)
    line = shlex.join(command)
    same = Settings.model_validate({"command": line}).command == command
    folder = os.path.relpath(scenario.folder, path.absolute().parent.resolve())
    lines = [
        "## A Shakeout scenario. `shakeout validate` checks it; `shakeout explore` uses it.",
        f"command: {flow(line if same else command)}",
        *([f"folder: {flow(folder)}"] if folder != "." else []),
        *_input_lines(log),
        "",
        "## What the stand-in model does, step by step.",
        *script,
        *suggestions(safe, log, environment.users_own),
    ]
    return "\n".join(lines) + "\n"


def made_up_script(log: Log, redact: Callable[[str], str]) -> list[str]:
    """One call to each tool on offer, also those that a crash kept the run from reaching."""
    tools = offered_tools(log)
    failures = {
        c.call.name: c.result.text for c in log.tool_calls.values() if c.failed and c.result
    }
    # A scripted call must succeed, so the file is usable at once only without those that fail.
    leave_out = clean_run_succeeds(log, Terms()) and len(failures) < len(tools)
    lines = ["## The arguments are made up: put in real ones, in a real order.", "script:"]
    for name, schema in tools.items():
        arguments = sample(schema)
        step: Json = {"call": name}
        if arguments and isinstance(arguments, dict):
            step["args"] = arguments
        written = step_lines(redacted(step, redact))
        if name in failures:
            lines.append(f"  ## This failed: {flow(clip(failures[name]))}")
            written = [f"# {line}" for line in written] if leave_out else written
        lines += written
    return lines + step_lines({"say": DEFAULT_ANSWER})


def offered_tools(log: Log) -> dict[str, Json]:
    requests = (each.turn.request for each in log.model_calls)
    return {
        name: schema
        for request in requests
        for name, schema in request.tools.items()
        if name != Script(None).answer_tool(request)
    }


def _input_lines(log: Log) -> list[str]:
    if not log.remarks.read_stdin:
        return []
    return ["", "## The agent reads standard input.", '# stdin: "Hello\\n"']
