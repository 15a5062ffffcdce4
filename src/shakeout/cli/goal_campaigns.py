"""`shakeout goal campaigns`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shakeout.base.errors import InputError, suggest
from shakeout.cli.common import INCONCLUSIVE, AsJson, exit_code, run_until_interrupted, switch

if TYPE_CHECKING:
    from shakeout.chaos.result import ChaosRunResult
    from shakeout.goals.goal_file import GoalFile

Take = Callable[["ChaosRunResult"], None]


def campaigns(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE]", help="A goal of your own, to run in a private copy."),
    ] = None,
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A test database. By default, a new SQLite file."),
    ] = None,
    tier: Annotated[
        str, typer.Option(metavar="NAME", help="pr, or nightly to add real kills and restarts.")
    ] = "pr",
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="HOST:PORT", help="With FILE: a test service that it may reach."),
    ] = None,
    run_commands: Annotated[
        bool, switch("--run-commands", "With FILE: run its shell commands, approved or not.")
    ] = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Save the results here.")] = None,
    as_json: AsJson = False,
) -> None:
    """Break the goal runtime, or a goal of your own, and check that it keeps its promises."""
    from shakeout.base.files import ensure_writable, json_text, write_text
    from shakeout.chaos.policy import TIERS
    from shakeout.chaos.results_file import FILE_NAME, results_document
    from shakeout.report.experiments import show_experiment, show_tally
    from shakeout.report.style import console, say

    tier = tier.lower()
    if tier not in TIERS:
        raise InputError(f"unknown tier `{tier}`; {suggest(tier, TIERS[:2])}")
    if tier not in ("pr", "nightly"):
        raise InputError(f"campaigns make goals and break them, which the {tier} tier forbids")
    if file is None and (allow or run_commands):
        raise InputError("--allow and --run-commands are for a goal of your own; name its file")
    if file is not None and (database or tier != "pr"):
        raise InputError("a goal of your own gets the pr tier, and a new database for each run")
    spec = None if file is None else _read(file, run_commands)
    if out is not None:
        ensure_writable(out)
    to = console(stderr=as_json)
    results: list[ChaosRunResult] = []
    skipped: dict[str, str] = {}
    problems: list[str] = []

    def take(result: "ChaosRunResult") -> None:
        results.append(result)
        show_experiment(to, result)
        for oracle in result.oracle_results:
            if oracle.status == "passed":
                say(to, f"{oracle.name}: {oracle.message}", "dim", indent=13)

    if file is None or spec is None:
        work = _against_the_runtime(database, out, tier, take)
    else:
        folder = file.absolute().parent.resolve()
        work = _against_a_goal(spec, folder, allow or [], take, skipped, problems)
    interrupted = run_until_interrupted(work)
    for name, why in skipped.items():
        say(to, f"{'not applied':<13}{name}: {why}", "dim")
    for text in problems:
        say(to, text, "yellow")
    show_tally(to, results)
    runs = [each.evidence() for each in results]
    document = results_document(runs, "test", tier, interrupted=interrupted)
    if file is not None:
        not_applied = [{"campaign": name, "reason": why} for name, why in skipped.items()]
        document |= {"notApplied": not_applied, "problems": problems}
    if as_json:
        print(json_text(document), end="")
    if out is not None:
        write_text(out / FILE_NAME, json_text(document))
    code = exit_code((each.status for each in results), interrupted=interrupted)
    raise typer.Exit(code or (INCONCLUSIVE if problems else code))


def _read(file: Path, run_commands: bool) -> "GoalFile":
    from shakeout.base.documents import Document
    from shakeout.goals.loading import goal_in
    from shakeout.goals.runtime import require_extra

    require_extra()
    spec = goal_in(document := Document(file))
    for at, doer in spec.doers():
        if doer.agent or spec.planner:
            cause = "campaigns reach no model, so none applies to an `agent` or a `planner`"
            raise document.error(cause, at)
    commands = [(at, doer.command) for at, doer in spec.doers()]
    commands += [(at, criterion.command) for at, criterion in spec.all_criteria()]
    for at, command in commands:
        if command and not run_commands:
            raise document.error(
                "a shell command may get past the isolation, and campaigns run it many times "
                "without asking; pass --run-commands if that can do no harm",
                (*at, "command"),
            )
    return spec


async def _against_the_runtime(
    database: str | None, out: Path | None, tier: str, take: Take
) -> None:
    from tempfile import TemporaryDirectory

    from shakeout.goals.runtime import open_service

    with TemporaryDirectory() as scratch:
        address = database or str((out or Path(scratch)) / "goals.db")
        open_service(address).close()
        from shakeout.goals.campaigns.running import campaigns_of, run_campaign, runtime_revisions

        revisions = runtime_revisions()
        for experiment in campaigns_of(tier):
            await run_campaign(experiment, address, tier, revisions, take)


async def _against_a_goal(
    spec: "GoalFile",
    folder: Path,
    allow: list[str],
    take: Take,
    skipped: dict[str, str],
    problems: list[str],
) -> None:
    from functools import cache

    from shakeout.cli.explore import SEAT_BELT
    from shakeout.cli.goal_isolation import TrialFailed, isolated
    from shakeout.goals.campaigns.own_goal import CleanRun
    from shakeout.goals.campaigns.own_plan import experiments_for, not_applied
    from shakeout.report.style import console, say

    @cache  # so that each is said once
    def note(text: str) -> None:
        say(console(stderr=True), text, "dim")

    note("The goal really runs, once for each campaign. " + SEAT_BELT.partition(". ")[2])
    async with isolated(spec, folder, allow, note) as trial:
        try:
            clean = await trial(CleanRun(), None)
        except TrialFailed as failure:
            clean = CleanRun(str(failure))
        if clean.obstacle:
            problems.append(f"The goal is not achieved even with no fault: {clean.obstacle}")
            return
        skipped |= not_applied(spec, clean)
        for experiment in experiments_for(spec, clean):
            try:
                take(await trial(clean, experiment))
            except TrialFailed as failure:
                problems.append(f"{experiment.id} could not be judged: {failure}")
