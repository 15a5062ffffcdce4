"""`shakeout init`."""

from typing import Annotated

import typer

from shakeout.base.errors import InputError
from shakeout.cli.authoring import DEFAULT_FILE, Force, Out, check_new, conclude, note, run_once
from shakeout.cli.common import AsJson, RealTime
from shakeout.cli.explore import scenario_from


def init(
    context: typer.Context,
    stray: Annotated[list[str] | None, typer.Argument(hidden=True)] = None,
    out: Out = None,
    force: Force = False,
    real_time: RealTime = False,
    as_json: AsJson = False,
) -> None:
    """Run an agent once, and write a commented scenario for it."""
    from shakeout.base.files import write_text
    from shakeout.explore.authoring.draft import made_up_script, new_scenario
    from shakeout.explore.explain import troubles
    from shakeout.explore.search.lab import Lab, LabOptions

    if stray or "command" not in context.meta:
        raise InputError("put the agent's command after `--`:  shakeout init -- python agent.py")
    scenario, path = scenario_from([], context.meta["command"]), out or DEFAULT_FILE
    check_new(path, force=force)
    lab = Lab(scenario, LabOptions(real_time=real_time), note)
    log, redact = run_once(lab), lab.environment.redact
    notes = list(troubles.notes_on_clean_run(log, scenario, lab.modules))
    if cause := troubles.why_clean_run_failed(log, scenario, lab.environment.replaced):
        failure = f"The run failed: {cause}\n\n{troubles.output_of(log)}".strip()
        reached_model = bool(log.model_calls)
        if not reached_model and not log.remarks.read_stdin:
            conclude(None, redact(f"{failure}\n\nNothing was written."), [], as_json=as_json)
        notes = [
            failure,
            "Before exploring, fill in what the agent lacks; see the file's comments.",
        ]
    script = made_up_script(log, redact)
    check_new(path, force=force)
    write_text(path, new_scenario(scenario, log, lab.environment, script, path))
    conclude(path, None, [redact(each) for each in notes], as_json=as_json)
