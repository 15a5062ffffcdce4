"""`shakeout diagnose`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shakeout.base.errors import InputError
from shakeout.cli import runner_flags as flags
from shakeout.cli.common import (
    HELD,
    INTERRUPTED,
    AsJson,
    exit_code,
    number,
    run_until_interrupted,
    taking_a_command,
    text,
)

if TYPE_CHECKING:
    from shakeout.flaky.report import Report


def diagnose(
    context: typer.Context,
    iterations: Annotated[int, number("How often to run the tests.", most=1_000_000)] = 1,
    parallel_iterations: Annotated[
        int | None,
        number("Side by side. [default: 1, or a cluster's threads]", most=1024),
    ] = None,
    slow_threshold: flags.SlowThreshold = "30s",
    timeout: flags.Timeout = None,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stop at the first iteration that does not pass.")
    ] = False,
    fail_fast_on: Annotated[
        list[str] | None, text("KINDS", "Stop at the first: failure, timeout, slow or any.")
    ] = None,
    shuffle_seed: flags.ShuffleSeed = False,
    explain: Annotated[
        bool,
        typer.Option("--explain", help="Find causes by experiment (pytest and Go)."),
    ] = False,
    only: Annotated[
        list[str] | None,
        text("TEST", "Explain only this test, file, folder or package. Repeatable."),
    ] = None,
    jobs: Annotated[
        int | None, number("Experiments side by side. [default: one per core, up to 8]", most=32)
    ] = None,
    seed_budget: Annotated[
        str, text("TIME", "How long --explain tries seeds on tests that draw random numbers.")
    ] = "20s",
    global_setup: flags.GlobalSetup = None,
    global_teardown: flags.GlobalTeardown = None,
    iteration_setup: flags.IterationSetup = None,
    iteration_teardown: flags.IterationTeardown = None,
    junit_xml: flags.JunitXml = None,
    postgres: flags.Postgres = None,
    postgres_env: flags.PostgresEnv = "DATABASE_URL",
    scheduler: Annotated[
        str | None, text("ADDRESS", "Run the iterations on this Dask cluster.")
    ] = None,
    cold: flags.Cold = False,
    name: Annotated[str | None, text("NAME", "Save in diagnose-NAME.", "--name")] = None,
    out: Annotated[Path | None, text("DIR", "Make the results folder here.")] = None,
    exit_zero: Annotated[
        bool, typer.Option("--exit-zero", help="Exit 0 even if tests are flaky or broken.")
    ] = False,
    ai_output: Annotated[
        bool,
        typer.Option("--ai-output", help="Print the results path, progress and one line of JSON."),
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run tests again and again to measure which are flaky, and find out why."""
    from shakeout.base.durations import seconds_in
    from shakeout.base.files import json_text, write_text
    from shakeout.flaky.diagnosis import Diagnosis
    from shakeout.report.flaky import show_diagnosis
    from shakeout.report.flaky_page import html_page
    from shakeout.report.flaky_progress import AgentProgress, DiagnosisProgress, complete_line
    from shakeout.report.style import console, say

    if context.args:
        raise InputError("put the test command after `--`:  shakeout diagnose -- pytest tests")
    if ai_output and as_json:
        raise InputError("--ai-output and --json both want standard output; choose one")
    options = flags.options_from(
        context.params,
        fail_fast=fail_fast,
        fail_fast_on=tuple(
            kind.strip().lower() for kinds in fail_fast_on or () for kind in kinds.split(",")
        ),
        scheduler=scheduler,
        out=out,
        name=name,
        explain=explain,
        only=tuple(only or ()),
        jobs=jobs,
        seed_budget=seconds_in(seed_budget, "--seed-budget"),
    )
    progress = (AgentProgress if ai_output else DiagnosisProgress)(console(stderr=True), iterations)
    diagnosis = Diagnosis(context.meta.get("command", []), Path(), options, progress)
    with progress:
        interrupted = run_until_interrupted(diagnosis.run())
    report = diagnosis.report
    if not report.run.results_dir_basename:
        raise typer.Exit(INTERRUPTED)
    write_text(report.folder / "report.html", html_page(report))
    if ai_output:
        print(complete_line(report))
    elif as_json:
        print(json_text(report.to_json()), end="")
    else:
        show_diagnosis(console(), report)
        folder = (out or Path()) / report.folder.name
        say(console(), f"Saved in {folder}; the report is {folder / 'report.html'}", "dim")
    is_forgiven = exit_zero and not interrupted and _has_measured(report)
    raise typer.Exit(HELD if is_forgiven else exit_code([report.status], interrupted=interrupted))


def _has_measured(report: "Report") -> bool:
    """--exit-zero forgives what the tests did, and not their failing to run."""
    kinds = {problem.kind for _, problem in report.problems}
    return report.status == "failed" and not report.error and kinds <= {"timeout", "crash"}


def add_to(app: typer.Typer) -> None:
    app.command(
        cls=taking_a_command("-- TEST COMMAND..."), context_settings={"allow_extra_args": True}
    )(diagnose)
