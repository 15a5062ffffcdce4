"""`shakeout run`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

import typer

from shakeout.base.errors import InputError
from shakeout.cli.common import (
    Annotations,
    AsJson,
    Cold,
    RealTime,
    exit_code,
    run_until_interrupted,
)


def run(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Experiment files, or folders of them.")
    ],
    env: Annotated[
        str, typer.Option(metavar="NAME", help="The environment that this run is in.")
    ] = "test",
    tier: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Enforce a tier: pr, nightly, canary or production."),
    ] = None,
    hunt: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Try N seeds each, and freeze a failure as a file."),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="REV", help="For the evidence. By default, from git.")
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(metavar="REV", help="For the evidence. By default, from git.")
    ] = None,
    cold: Cold = False,
    real_time: RealTime = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save the results here.")] = None,
    annotations: Annotations = False,
    as_json: AsJson = False,
) -> None:
    """Run fault experiments, and replay saved findings against the agent as it is now."""
    from shakeout.base.files import ensure_writable, json_text, write_text
    from shakeout.chaos.loader import read_files
    from shakeout.chaos.results_file import FILE_NAME, is_deferred, results_document
    from shakeout.report.annotations import annotating, of_run
    from shakeout.report.experiments import show_tally
    from shakeout.report.style import console
    from shakeout.suites.cases import Case, Conditions
    from shakeout.suites.suite import Suite

    conditions = Conditions(env, tier, baseline, candidate, cold, real_time)
    if hunt and conditions.tier in ("canary", "production"):
        raise InputError(f"--hunt injects again and again, which the {tier} tier does not allow")
    cases = [Case.of(file) for file in read_files(paths)]
    if out is not None:
        ensure_writable(out)
    to = console(stderr=as_json)
    suite = Suite(conditions, to)
    with annotating(annotations, on_stderr=as_json) as marks:
        with _stdout_on_stderr() if as_json else nullcontext():
            for case in cases:
                case.host_file()
            work = suite.hunt(cases, hunt, out) if hunt else suite.run(cases)
            interrupted = run_until_interrupted(work, hosting=any(case.host_path for case in cases))
        show_tally(to, suite.results)
        by_id = {case.file.experiment.id: case for case in cases}
        for result in suite.results:
            case = by_id[result.experiment_id]
            agent_folder = case.finding.scenario.folder if case.finding else None
            marks += of_run(result, case.path, agent_folder)
    runs = [each.evidence() for each in suite.results]
    document = results_document(runs, env, conditions.tier, interrupted=interrupted)
    if hunt:
        document["hunts"] = [each.to_json() for each in suite.hunts]
    if as_json:
        print(json_text(document), end="")
    if out is not None:
        write_text(out / FILE_NAME, json_text(document))
    statuses = (each.status for each in suite.results if not is_deferred(each))
    raise typer.Exit(exit_code(statuses, interrupted=interrupted))


@contextmanager
def _stdout_on_stderr() -> Iterator[None]:
    """The application runs in this process. What it or its children print must spare the JSON."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
