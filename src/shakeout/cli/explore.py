"""`shakeout explore`."""

import os
import time
from dataclasses import replace
from functools import partial as with_arguments
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shakeout.base.cores import default_jobs
from shakeout.base.durations import seconds_in
from shakeout.base.errors import InputError
from shakeout.cli.common import (
    DEFAULT_OUT,
    Annotations,
    AsJson,
    Cold,
    RealTime,
    exit_code,
    run_until_interrupted,
)

if TYPE_CHECKING:
    from shakeout.explore.explain.result import ExploreResult
    from shakeout.explore.scenario.reading import Scenario
    from shakeout.explore.search.lab import LabOptions
    from shakeout.explore.search.search import Bounds

SEAT_BELT = (
    "The agent's tools really run, hundreds of times. Secrets are dummies and other connections "
    "are refused, except those of native code (gRPC, C drivers) and of programs that ignore "
    "proxies."
)
_MOST_JOBS_ON_A_WORKER = 32


def explore(
    context: typer.Context,
    scenario: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="SCENARIO",
            help="A scenario file, or its folder. [default: shakeout.yaml]",
            show_default=False,
        ),
    ] = None,
    depth: Annotated[
        int, typer.Option(min=1, max=8, metavar="N", help="Most faults in one trial.")
    ] = 2,
    max_trials: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Most runs of the agent. [default: 1000, or as many as the single faults take]",
        ),
    ] = None,
    time_limit: Annotated[
        str | None,
        typer.Option("--time", metavar="SECONDS", help="Stop after this long: 90, 90s, 5m or 1h."),
    ] = None,
    seed: Annotated[
        str, typer.Option(help="Fixes the order of trials and Python's `random`.")
    ] = "0",
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, max=32, metavar="N", help="Trials side by side. [default: one per core, up to 8]"
        ),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Run the trials on this Dask cluster, one per thread and up to --jobs per worker.",
        ),
    ] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Fail on warnings, and do not pass with a question."),
    ] = False,
    partial: Annotated[
        bool, typer.Option("--partial", help="Pass although single faults were left untried.")
    ] = False,
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Try every fault at every call, like ones too.")
    ] = False,
    cold: Cold = False,
    real_time: RealTime = False,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the result and findings are saved.")
    ] = DEFAULT_OUT,
    annotations: Annotations = False,
    as_json: AsJson = False,
) -> None:
    """Try every fault at every call of an agent, and save what breaks it."""
    from shakeout.base.files import json_text
    from shakeout.explore.search.lab import LabOptions
    from shakeout.explore.search.saved_findings import Archive
    from shakeout.explore.search.search import Bounds
    from shakeout.report.annotations import annotating, of_exploration
    from shakeout.report.exploration import show_exploration
    from shakeout.report.style import console, say

    if not seed:
        raise InputError("--seed must not be empty")
    bounds = Bounds(
        depth,
        max_trials,
        None if time_limit is None else seconds_in(time_limit, "--time"),
        exhaustive,
    )
    chosen = scenario_from(scenario or [], context.meta.get("command"))
    jobs = jobs or (default_jobs() if scheduler is None else _MOST_JOBS_ON_A_WORKER)
    options = LabOptions(jobs, seed, cold, real_time, skip=Archive.folders_in(out))
    say(console(stderr=True), SEAT_BELT, "dim")
    with annotating(annotations, on_stderr=as_json) as marks:
        result = explore_and_save(
            chosen, options, bounds, out, strict=strict, partial=partial, scheduler=scheduler
        )
        if as_json:
            print(json_text(result.to_json()), end="")
        if not as_json or result.problem:
            to = console(stderr=as_json)
            to.print()
            show_exploration(to, result, out)
            say(to, f"Saved in {out}; the report is {out / 'report.html'}", "dim")
        marks += of_exploration(result, chosen.path)
    raise typer.Exit(exit_code([result.status], interrupted=result.stopped_by == "interrupt"))


def explore_and_save(
    scenario: "Scenario",
    options: "LabOptions",
    bounds: "Bounds",
    out: Path,
    *,
    strict: bool,
    partial: bool = False,
    scheduler: str | None = None,
) -> "ExploreResult":
    from shakeout.base.files import ensure_writable, json_text, write_text
    from shakeout.explore.authoring.amendments import Amended, amend
    from shakeout.explore.explain.result import ExploreResult
    from shakeout.explore.search.lab import Lab
    from shakeout.explore.search.saved_findings import Archive
    from shakeout.explore.search.search import Search
    from shakeout.report.files import write_reports
    from shakeout.report.style import console
    from shakeout.report.trial_progress import TrialProgress

    ensure_writable(out)
    began, result = time.monotonic(), ExploreResult(options.seed, strict, partial=partial)
    result.folder = os.path.relpath(scenario.folder)
    if scenario.path is not None:
        result.scenario = os.path.relpath(scenario.path.resolve(), out.resolve())
    progress = TrialProgress(console(stderr=True))

    def lab_for(scenario: "Scenario") -> Lab:
        if scheduler is None:
            return Lab(scenario, options, progress.note)
        from shakeout.explore.search.cluster import ClusterLab

        return ClusterLab(scenario, options, progress.note, scheduler)

    lab = lab_for(scenario)

    def spent() -> float:
        return time.monotonic() - began

    def save_so_far() -> None:
        """What a search that is killed outright leaves behind."""
        unfinished = replace(result, stopped_by="interrupt", trials=lab.trials)
        write_text(out / "result.json", json_text(unfinished.to_json()))
        progress.show_new_findings(result)

    async def search() -> None:
        nonlocal lab
        while True:
            archive = Archive(lab.scenario, out, options.seed, lab.environment.redact)
            left = replace(bounds, seconds=bounds.seconds and bounds.seconds - spent())
            lab.on_first_run = with_arguments(amend, lab.scenario)
            try:
                async with lab:
                    return await Search(
                        lab, left, result, archive, progress.update, save_so_far
                    ).run()
            except Amended as amended:
                earlier, lab, result.notes = lab.notes, lab_for(amended.scenario), []
                lab.notes += earlier
                lab.note(lab.environment.redact(amended.note))

    save_so_far()
    with progress:
        if run_until_interrupted(search()):
            result.stopped_by = "interrupt"
    result.duration_ms = round(spent() * 1000)
    write_text(out / "result.json", json_text(result.to_json()))
    write_reports(result, out)
    return result


def scenario_from(
    arguments: list[str], agent: list[str] | None, verb: str = "explore"
) -> "Scenario":
    from shakeout.base.documents import Document
    from shakeout.explore.scenario.reading import scenario_for, scenario_in

    how = (
        f"name a scenario file, or put the agent's command after `--`:  shakeout {verb} -- "
        "python agent.py"
    )
    if agent is not None:
        if arguments:
            raise InputError("give a scenario or a command after `--`, not both")
        if not agent or not agent[0]:
            raise InputError("there is no command after `--`")
        return scenario_for(agent)
    path = Path(arguments[0] if arguments else ".")
    if len(arguments) > 1 or path.suffix == ".py":
        raise InputError(how)
    if path.is_dir():
        path = path / "shakeout.yaml"
        if not path.exists():
            raise InputError(f"there is no {path}; {how}")
    document = Document(path)
    if "oracles" in document.keys and "command" not in document.keys:
        raise InputError("this is an experiment, not a scenario; use `shakeout run`", path)
    return scenario_in(document)
