"""The `shakeout` command."""

import sys
from typing import Annotated

import typer

from shakeout.base.errors import InputError
from shakeout.cli import (
    compare,
    demo,
    diagnose,
    explore,
    goal,
    heal,
    init,
    investigate,
    record,
    review,
    run,
    skill,
    validate,
)
from shakeout.cli.common import BAD_INPUT, show_error, taking_a_command

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help is several times quicker to show
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=taking_a_command("[SCENARIO | -- COMMAND...]"))(explore.explore)
app.command(cls=taking_a_command("-- COMMAND..."))(init.init)
app.command(cls=taking_a_command("[SCENARIO | -- COMMAND...]"))(record.record)
app.command()(review.review)
app.command()(run.run)
app.command()(validate.validate)
app.command()(demo.demo)
app.command()(skill.skill)
for module in (compare, goal, diagnose, investigate, heal):
    module.add_to(app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"shakeout {version('shakeout')}")
        raise typer.Exit


@app.callback()
def shakeout(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Breaks an AI agent on purpose, proves what went wrong, and keeps it fixed."""


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="shakeout")
    except InputError as error:
        show_error(error)
        sys.exit(BAD_INPUT)
