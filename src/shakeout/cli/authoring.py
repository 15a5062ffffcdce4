"""What `shakeout init` and `shakeout record` share."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from shakeout.base.errors import InputError
from shakeout.cli.common import HELD, INCONCLUSIVE, INTERRUPTED, run_until_interrupted

if TYPE_CHECKING:
    from shakeout.explore.log.log import Log
    from shakeout.explore.search.lab import Lab
    from shakeout.explore.stage.server import Handler

DEFAULT_FILE = Path("shakeout.yaml")

Out = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The new scenario file. [default: shakeout.yaml]"),
]
Force = Annotated[bool, typer.Option("--force", help="Overwrite the file if it exists.")]


def check_new(path: Path, *, force: bool) -> None:
    from shakeout.base.files import ensure_writable

    if os.path.isdir(path):
        raise InputError("this is a folder; --out takes the name of a file", path)
    if os.path.lexists(path) and not force:
        raise InputError("this file exists; overwrite it with --force, or use --out FILE", path)
    ensure_writable(path.parent)


def note(text: str) -> None:
    from shakeout.report.style import console, say

    say(console(stderr=True), text, "dim")


def run_once(lab: "Lab", model: "Handler | None" = None) -> "Log":
    logs = []

    async def run() -> None:
        async with lab:
            logs.append(await lab.run_once(model))

    if run_until_interrupted(run()):
        note("Interrupted; nothing was written.")
        raise typer.Exit(INTERRUPTED)
    return logs[0]


def conclude(
    written: Path | None, problem: str | None, notes: Sequence[str], *, as_json: bool
) -> NoReturn:
    import shlex

    from shakeout.base.files import json_text
    from shakeout.report.style import console, say

    for text in notes:
        note(text)
    if problem:
        say(console(stderr=True), problem, "yellow")
    if as_json:
        outcome = {"path": written and str(written), "problem": problem, "notes": notes}
        print(json_text({"schemaVersion": 1} | outcome), end="")
    elif written:
        command = shlex.join(["shakeout", "explore", str(written)])
        say(console(), f"Wrote {written}. Read it over, and then run:  {command}")
    raise typer.Exit(INCONCLUSIVE if problem else HELD)


def replace_script(path: Path, steps: Sequence[dict[str, Any]], *, dry_run: bool = False) -> None:
    from shakeout.base.files import ensure_writable, read_text, write_text
    from shakeout.explore.scenario.yaml_text import with_script

    real = path.resolve()
    ensure_writable(real.parent)
    text, mode = with_script(read_text(path), steps, path), real.stat().st_mode
    if not dry_run:
        write_text(real, text)
        real.chmod(mode)
