"""`shakeout investigate`."""

import sys
from pathlib import Path
from typing import Annotated, cast, get_args

import typer

from shakeout.base.errors import InputError, suggest
from shakeout.cli import runner_flags as flags
from shakeout.cli.common import (
    BAD_INPUT,
    DEFAULT_OUT,
    AsJson,
    exit_code,
    number,
    run_until_interrupted,
    switch,
    taking_a_command,
    text,
)


def investigate(
    context: typer.Context,
    tests: Annotated[
        list[str],
        typer.Argument(metavar="TEST...", help="A pytest node id, or another runner's test name."),
    ],
    model: Annotated[
        str | None, text("NAME", "provider:model, for every role. [default: SHAKEOUT_MODEL]")
    ] = None,
    proposer_model: Annotated[str | None, text("NAME", "The Proposer's own model.")] = None,
    challenger_model: Annotated[str | None, text("NAME", "The Challenger's own model.")] = None,
    arbiter_model: Annotated[str | None, text("NAME", "The Arbiter's own model.")] = None,
    mode: Annotated[
        str | None,
        text("simple|complex", "Fix at once, or debate first. [default: by the experiments]"),
    ] = None,
    interactive: Annotated[
        bool | None,
        switch("--interactive/--autonomous", "Ask questions, or never. [default: on a terminal]"),
    ] = None,
    ticket: Annotated[
        list[str] | None,
        text("TICKET", "KEY-123, OWNER/REPO#123 or a .md file, once for each test.", "--ticket"),
    ] = None,
    ci: Annotated[
        list[str] | None, text("URL", "A failed GitHub Actions run, or a raw log. Repeatable.")
    ] = None,
    log: Annotated[list[Path] | None, text("FILE", "A log of the failure. Repeatable.")] = None,
    note: Annotated[list[str] | None, text("TEXT", "What else you know. Repeatable.")] = None,
    ignore_artifact_errors: Annotated[
        bool, switch("--ignore-artifact-errors", "Go on if some CI evidence cannot be fetched.")
    ] = False,
    iterations: Annotated[int, number("Runs that measure the flake.")] = 30,
    verify_iterations: Annotated[int, number("Fewest runs that verify a fix.", 30)] = 150,
    patch: Annotated[Path | None, text("FILE", "Verify this diff of your own.")] = None,
    apply: Annotated[bool, switch("--apply", "Write a verified fix into your files.")] = False,
    jobs: Annotated[int, number("Tickets side by side.", most=64)] = 4,
    parallel_iterations: Annotated[int, number("Iterations side by side.", most=1024)] = 1,
    seed_budget: Annotated[str, text("TIME", "How long each search tries random seeds.")] = "20s",
    slow_threshold: flags.SlowThreshold = "30s",
    timeout: flags.Timeout = None,
    shuffle_seed: flags.ShuffleSeed = False,
    global_setup: flags.GlobalSetup = None,
    global_teardown: flags.GlobalTeardown = None,
    iteration_setup: flags.IterationSetup = None,
    iteration_teardown: flags.IterationTeardown = None,
    junit_xml: flags.JunitXml = None,
    postgres: flags.Postgres = None,
    postgres_env: flags.PostgresEnv = "DATABASE_URL",
    cold: flags.Cold = False,
    out: Annotated[
        Path, text("DIR", "Results, local tickets and the attempts files.")
    ] = DEFAULT_OUT,
    as_json: AsJson = False,
) -> None:
    """Find why a test is flaky, write a fix, and verify it."""
    from shakeout.base.durations import seconds_in
    from shakeout.base.files import json_text
    from shakeout.flaky.investigate.caseload import Caseload
    from shakeout.flaky.investigate.models import choose_models
    from shakeout.flaky.investigate.result import Mode
    from shakeout.flaky.investigate.setting import Request
    from shakeout.report.investigation import Terminal, show_investigation
    from shakeout.report.style import console

    if context.meta.get("command") == []:
        raise InputError("there is no command after `--`")
    if mode is not None and mode not in get_args(Mode):
        raise InputError(f"--mode: `{mode}` is not a mode; {suggest(mode, get_args(Mode))}")
    request = Request(
        tests=tuple(tests),
        out=out,
        command=tuple(context.meta.get("command", ())),
        tickets=tuple(ticket or ()),
        models=choose_models(model, proposer_model, challenger_model, arbiter_model),
        mode=cast(Mode | None, mode),
        interactive=bool(sys.stdin and sys.stdin.isatty()) if interactive is None else interactive,
        ci_links=tuple(ci or ()),
        logs=tuple(log or ()),
        notes=tuple(note or ()),
        ignore_artifact_errors=ignore_artifact_errors,
        verify_iterations=verify_iterations,
        jobs=jobs,
        apply=apply,
        patch=patch,
        diagnose=flags.options_from(
            context.params, seed_budget=seconds_in(seed_budget, "--seed-budget")
        ),
    )
    with Terminal(console(stderr=True), several=len(tests) > 1) as terminal:
        caseload = Caseload(request, Path(), terminal)
        interrupted = run_until_interrupted(caseload.run())
    for result in caseload.results:
        show_investigation(console(stderr=as_json or result.status == "bad-input"), result)
    if as_json:
        print(json_text(caseload.to_json()), end="")
    if not interrupted and any(each.status == "bad-input" for each in caseload.results):
        raise typer.Exit(BAD_INPUT)
    verdicts = (each.verdict for each in caseload.results)
    raise typer.Exit(exit_code(verdicts, interrupted=interrupted))


def add_to(app: typer.Typer) -> None:
    app.command(cls=taking_a_command("TEST... [-- TEST COMMAND...]"))(investigate)
