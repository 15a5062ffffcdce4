"""`shakeout record`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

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
from shakeout.cli.common import AsJson
from shakeout.cli.explore import scenario_from

if TYPE_CHECKING:
    from shakeout.explore.log.log import Log
    from shakeout.explore.scenario.reading import Scenario


def record(
    context: typer.Context,
    scenario: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCENARIO",
            help="The scenario whose script is replaced, or its folder. [default: shakeout.yaml]",
            show_default=False,
        ),
    ] = None,
    out: Out = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Run an agent once against its real provider, and save what the model did as the script."""
    from shakeout.base.files import write_text
    from shakeout.explore.authoring.draft import new_scenario
    from shakeout.explore.authoring.relay import Relay
    from shakeout.explore.authoring.transcript import script_from
    from shakeout.explore.explain import troubles
    from shakeout.explore.scenario.yaml_text import script_lines
    from shakeout.explore.search.lab import Lab, LabOptions

    chosen = scenario_from(scenario or [], context.meta.get("command"), "record")
    path = chosen.path or out or DEFAULT_FILE
    # A real run costs money, so whatever would stop the file from being written is found first.
    if chosen.path is None:
        check_new(path, force=force)
    elif out is not None:
        raise InputError("--out goes with `-- COMMAND`; a scenario's script is replaced in place")
    else:
        replace_script(path, [{"say": "Hello"}], dry_run=True)
    lab = Lab(_unhurried(chosen), LabOptions(real_time=True), note)
    relay = Relay(lab.environment, lab.note)
    log = run_once(lab, relay.serve)
    user_turns = [step.user for step in chosen.settings.script or () if step.user]
    steps = script_from(relay.answered, user_turns, relay.redact)
    notes = [*relay.problems, *troubles.notes_on_clean_run(log, chosen, lab.modules)]
    notes = [relay.redact(each) for each in notes]
    problem = _why_failed(log, chosen, recorded=bool(steps))
    if problem:
        problem = relay.redact(f"{problem}\n\n{troubles.output_of(log)}".strip())
    if not steps:
        conclude(None, f"{problem}\n\nNothing was written.", notes, as_json=as_json)
    if chosen.path is None:
        check_new(path, force=force)
        write_text(path, new_scenario(chosen, log, lab.environment, script_lines(steps), path))
    elif problem:
        so_far = "\n".join(script_lines(steps))
        problem += f"\n\n{path} is unchanged. Until then, the model did this:\n{so_far}"
        conclude(None, problem, notes, as_json=as_json)
    else:
        replace_script(path, steps)
    conclude(path, problem, notes, as_json=as_json)


def _unhurried(scenario: "Scenario") -> "Scenario":
    """The limit on a trial's real time suits a model that answers at once."""
    limits = scenario.settings.limits
    seconds = max(limits.trial_seconds, limits.deadline_seconds)
    longer = {"limits": limits.model_copy(update={"trial_seconds": seconds})}
    return replace(scenario, settings=scenario.settings.model_copy(update=longer))


def _why_failed(log: "Log", scenario: "Scenario", *, recorded: bool) -> str | None:
    from shakeout.explore.judge.claims import clean_run_succeeds

    if log.stop:
        return f"The run failed: {log.stop.detail}."
    if not clean_run_succeeds(log, scenario.terms):
        return f"The run failed: the agent exited with code {log.ended.code}, without success."
    return None if recorded else "No reply of a model was recorded."
