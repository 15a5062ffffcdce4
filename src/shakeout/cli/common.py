"""What all commands share: flags, exit codes, errors and Ctrl-C."""

import gc
import signal
from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from shakeout.base.errors import InputError

HELD, FAILED, BAD_INPUT, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130
DEFAULT_OUT = Path("shakeout-out")

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
Annotations = Annotated[
    bool, typer.Option("--annotations", help="Also print annotations for GitHub Actions.")
]
Cold = Annotated[bool, typer.Option("--cold", help="Start a fresh process for every trial.")]
RealTime = Annotated[bool, typer.Option("--real-time", help="Skip no waits.")]


def text(metavar: str, meaning: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=meaning)


def number(meaning: str, least: int = 1, most: int | None = None) -> Any:
    return typer.Option(min=least, max=most, metavar="N", help=meaning)


def switch(name: str, meaning: str) -> Any:
    return typer.Option(name, help=meaning, show_default=False)


def taking_a_command(usage: str) -> type[TyperCommand]:
    """A command that keeps what follows `--` apart from our arguments, in `meta["command"]`."""

    class Command(TyperCommand):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            if "--" in args:
                split = args.index("--")
                args, ctx.meta["command"] = args[:split], args[split + 1 :]
            return super().parse_args(ctx, args)

        def collect_usage_pieces(self, ctx: Any) -> list[str]:
            return ["[OPTIONS]", usage]

    return Command


def exit_code(statuses: Iterable[str], *, interrupted: bool) -> int:
    seen = set(statuses)
    if interrupted:
        return INTERRUPTED
    return FAILED if "failed" in seen else HELD if seen == {"passed"} else INCONCLUSIVE


def show_error(error: InputError) -> None:
    from shakeout.report.style import console, say

    say(console(stderr=True), f"error: {error}", "red")


def run_until_interrupted(work: Coroutine[Any, Any, None], *, hosting: bool = False) -> bool:
    """Tells whether it was interrupted. Further signals are ignored, so that it can clean up.

    `hosting` says that the user's application is loaded in this process.
    """
    import asyncio

    import uvloop

    # Collecting our own modules at exit takes a fifth of a short command's time. An application's
    # objects are left to it all the same, since their finalizers may matter.
    if not hosting:
        gc.freeze()
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    interrupted = False

    async def supervise() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)

        def interrupt(*_: object) -> None:
            nonlocal interrupted
            if not interrupted:
                interrupted = True
                loop.call_soon_threadsafe(task.cancel)

        for each in stops:
            if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN:  # nohup
                signal.signal(each, interrupt)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    usual = {each: signal.getsignal(each) for each in stops}
    try:
        uvloop.run(supervise())
    finally:
        for each, handler in usual.items():
            signal.signal(each, signal.SIG_IGN if interrupted else handler)
    return interrupted
