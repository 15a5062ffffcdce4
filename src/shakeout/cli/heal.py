"""`shakeout heal`: running the gateway and the drill."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from shakeout.cli import heal_control
from shakeout.cli.common import (
    DEFAULT_OUT,
    FAILED,
    INTERRUPTED,
    AsJson,
    exit_code,
    run_until_interrupted,
)
from shakeout.cli.heal_control import DEFAULT_STATE, State


class Part(StrEnum):
    gateway = "gateway"
    healer = "healer"


def serve(
    upstream: Annotated[str, typer.Option(metavar="URL", help="The service to stand in front of.")],
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to take traffic.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port for traffic.")] = 8080,
    control_port: Annotated[
        int, typer.Option(min=0, max=65535, help="The loopback port for control and metrics.")
    ] = 8081,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Thresholds, approvers and policy.")
    ] = None,
    act: Annotated[bool, typer.Option("--act", help="Carry changes out from the start.")] = False,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Plan with this model, or else SHAKEOUT_MODEL or rules."),
    ] = None,
    state: State = DEFAULT_STATE,
    only: Annotated[
        Part | None, typer.Option(help="Run one of the two, under a supervisor of your own.")
    ] = None,
    kept: Annotated[bool, typer.Option("--kept", hidden=True)] = False,
) -> None:
    """Run the gateway in front of a service, and the healer beside it, until they are stopped."""
    from shakeout.heal.extras import load_gateway_libraries, load_libraries

    load_libraries() if only is Part.healer else load_gateway_libraries()
    import asyncio
    import sys

    from shakeout.heal.gateway.running import check_addresses, running_gateway
    from shakeout.heal.keeper import keep_healer, keeper_gone
    from shakeout.heal.settings import Settings, read_settings
    from shakeout.report.heal import show_entry
    from shakeout.report.style import console, say

    settings = read_settings(config) if config else Settings()
    check_addresses(upstream, settings.config, host, port, control_port)
    to, code = console(stderr=True), INTERRUPTED

    async def run_gateway() -> None:
        nonlocal code
        async with running_gateway(upstream, state, settings.config, host, port) as gateway:
            say(to, f"Gateway  {gateway.url} -> {upstream}", "bold")
            if only:
                await asyncio.Event().wait()
            flags = {"upstream": upstream, "control-port": control_port, "state": state}
            flags |= {"config": config, "model": model, "host": host, "port": port}
            command = [sys.executable, "-P", "-m", "shakeout", "heal", "serve", "--only=healer"]
            command += ["--kept", *(f"--{k}={v}" for k, v in flags.items() if v is not None)]
            failure = await keep_healer(
                command, ["--act"] * act, state, lambda text: say(to, text, "red")
            )
            code = failure if failure > 0 else FAILED

    async def run_healer() -> None:
        from shakeout.guard.agents import chosen_model
        from shakeout.heal.service import running_healer

        async with running_healer(
            state, settings, model=chosen_model(model), control_port=control_port, act=act
        ) as loop:
            say(to, f"Control  {loop.control_url}  (tokens and audit log in {state})")
            say(to, f"Planner  {loop.memory.planner.label}")
            off = "off: it only proposes until `shakeout heal act on`"
            say(to, f"Acting   {'on' if loop.governor.acting else off}")
            loop.memory.audit.listeners.append(lambda entry: show_entry(to, entry))
            try:
                await (keeper_gone() if kept else asyncio.Event().wait())
            except asyncio.CancelledError:
                loop.memory.book.stopped_cleanly = True
                loop.memory.audit.record("stopped", "patches and pending requests are saved")
                raise

    interrupted = run_until_interrupted(run_healer() if only is Part.healer else run_gateway())
    raise typer.Exit(INTERRUPTED if interrupted else code)


def drill(
    redis: Annotated[
        str | None, typer.Option(metavar="URL", help="Use this Redis, which must be empty.")
    ] = None,
    postgres: Annotated[
        str | None, typer.Option(metavar="URL", help="Use this PostgreSQL.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Save the report here.")] = DEFAULT_OUT
    / "drill",
    as_json: AsJson = False,
) -> None:
    """Cause an outage in a bundled shop, and watch heal mend it. Needs no key."""
    from shakeout.heal.extras import load_libraries

    load_libraries()
    import tempfile

    from shakeout.base.files import ensure_writable, json_text, write_text
    from shakeout.heal.audit import HEAD, LOG
    from shakeout.heal.drill.story import empty_result, run_drill
    from shakeout.heal.state import PUBLIC_KEY
    from shakeout.report.heal import PhaseTable, show_drill
    from shakeout.report.heal_page import drill_page
    from shakeout.report.style import console, say

    ensure_writable(out)
    to, result = console(stderr=as_json), empty_result()
    with tempfile.TemporaryDirectory() as scratch:
        story = run_drill(result, Path(scratch), redis, postgres, PhaseTable(to).add)
        interrupted = run_until_interrupted(story)
        for name in (LOG, HEAD, PUBLIC_KEY):
            if (path := Path(scratch, "live", name)).exists():
                write_text(out / name, path.read_text(encoding="utf-8"))
    write_text(out / "drill.json", json_text(result))
    write_text(out / "report.html", drill_page(result))
    show_drill(to, result)
    say(to, f"Report: {out / 'report.html'}")
    if as_json:
        print(json_text(result), end="")
    raise typer.Exit(exit_code([result["status"]], interrupted=interrupted))


def policy() -> None:
    """Print the built-in Rego policy, to save and edit."""
    from importlib.resources import files

    print(files("shakeout.heal.gates").joinpath("policy.rego").read_text(encoding="utf-8"), end="")


def add_to(app: typer.Typer) -> None:
    group = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        help="Mitigate an outage under governance, and learn from it.",
    )
    for command in (drill, serve, *heal_control.COMMANDS, policy):
        group.command()(command)
    app.add_typer(group, name="heal")
