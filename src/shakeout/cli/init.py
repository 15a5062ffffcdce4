"""`shakeout init`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from shakeout.base.errors import InputError
from shakeout.cli.authoring import (
    DEFAULT_FILE,
    Force,
    Out,
    check_new,
    conclude,
    note,
    replace_script,
    run_once,
)
from shakeout.cli.common import AsJson, RealTime
from shakeout.cli.explore import scenario_from

if TYPE_CHECKING:
    from shakeout.explore.authoring.traces.importing import Imported
    from shakeout.explore.log.log import Log
    from shakeout.explore.scenario.reading import Scenario
    from shakeout.explore.search.lab import Lab

_NO_COMMAND = "YOUR-COMMAND"


def init(
    context: typer.Context,
    stray: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    out: Out = None,
    force: Force = False,
    real_time: RealTime = False,
    as_json: AsJson = False,
    trace: Annotated[
        Path | None,
        typer.Option(
            "--from",
            metavar="FILE",
            help="Take the script from OpenTelemetry spans (OTLP JSON) or a list of messages.",
        ),
    ] = None,
) -> None:
    """Run an agent once, and write a commented scenario for it."""
    from shakeout.base.files import write_text
    from shakeout.explore.authoring.draft import made_up_script, new_scenario, offered_tools
    from shakeout.explore.authoring.traces.importing import complete
    from shakeout.explore.explain import troubles
    from shakeout.explore.scenario.yaml_text import script_lines

    command, path = context.meta.get("command"), out or DEFAULT_FILE
    if stray or (command is None and trace is None):
        raise InputError("put the agent's command after `--`:  shakeout init -- python agent.py")
    scenario = scenario_from([], [_NO_COMMAND] if command is None else command)
    check_new(path, force=force)
    imported = _read_trace(trace, scenario) if trace else None
    if imported and command is None:
        _write_script_alone(imported, path, as_json=as_json)
    if imported:
        scenario = scenario.with_keys({"script": imported.steps})
    lab, log, notes = _run_until_it_works(scenario, real_time=real_time)
    scenario, redact = lab.scenario, lab.environment.redact
    if cause := troubles.why_clean_run_failed(log, scenario, lab.environment.replaced):
        failure = f"The run failed: {cause}\n\n{troubles.output_of(log)}".strip()
        remarks = log.remarks
        if not (
            log.model_calls or remarks.read_stdin or remarks.listening or scenario.settings.request
        ):
            conclude(None, redact(f"{failure}\n\nNothing was written."), [], as_json=as_json)
        notes += [
            failure,
            "Before exploring, fill in what the agent lacks; see the file's comments.",
        ]
    else:
        notes += troubles.notes_on_clean_run(log, scenario, lab.modules)
    if imported:
        notes += [*imported.notes, *dict.fromkeys(complete(imported.steps, offered_tools(log)))]
    script = script_lines(imported.steps) if imported else made_up_script(log, scenario, redact)
    check_new(path, force=force)
    write_text(path, new_scenario(scenario, log, lab.environment, script, path))
    conclude(path, None, [redact(each) for each in notes], as_json=as_json)


def _run_until_it_works(scenario: "Scenario", *, real_time: bool) -> tuple["Lab", "Log", list[str]]:
    from shakeout.explore.authoring.amendments import Amended, amend
    from shakeout.explore.judge.claims import clean_run_succeeds
    from shakeout.explore.search.lab import Lab, LabOptions

    notes: list[str] = []
    with_every_tool = None
    while True:
        lab = Lab(scenario, LabOptions(real_time=real_time), note)
        latest = lab, (log := run_once(lab)), list(notes)
        with_every_tool = latest if not scenario.settings.tools else with_every_tool
        try:
            amend(scenario, log)
        except Amended as amended:
            scenario = amended.scenario
            notes.append(amended.note)
        else:
            # If leaving tools out did not help, the arguments were not the trouble.
            return latest if clean_run_succeeds(log, scenario.terms) else with_every_tool or latest


def _read_trace(trace: Path, scenario: "Scenario") -> "Imported":
    import os

    from shakeout.explore.authoring.traces.importing import script_in
    from shakeout.explore.stage.environment import Environment

    return script_in(trace, Environment(scenario, os.environ).redact)


def _write_script_alone(imported: "Imported", path: Path, *, as_json: bool) -> NoReturn:
    from shakeout.base.files import write_text
    from shakeout.explore.authoring.traces.importing import complete
    from shakeout.explore.scenario.yaml_text import script_lines

    notes = [*imported.notes, *dict.fromkeys(complete(imported.steps, {}))]
    if path.exists():
        scenario_from([str(path)], None)
        replace_script(path, imported.steps)
    else:
        write_text(path, "\n".join((f"command: {_NO_COMMAND}", *script_lines(imported.steps), "")))
        notes.append(f"Put the agent's command in place of {_NO_COMMAND}.")
    conclude(path, None, notes, as_json=as_json)
