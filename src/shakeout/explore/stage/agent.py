"""Runs one trial's agent to its end: through kills and resumes, and driving it if it serves."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace

from shakeout.explore.scenario.settings import Drive
from shakeout.explore.stage.server import HttpRequest, HttpResponse
from shakeout.explore.stage.services import ServiceDown, Started
from shakeout.explore.stage.trial import Trial
from shakeout.launch.launcher import Launcher
from shakeout.launch.runs import Exit, RunOptions

# A supervisor takes a while to start a process again, and locks expire meanwhile.
_RESTART_SECONDS = 60


async def run_agent(
    launcher: Launcher,
    options: RunOptions,
    trial: Trial,
    *,
    resume: Sequence[str] | None,
    drive: Drive | None,
    between: Callable[[], None],
) -> tuple[Exit, HttpResponse | None]:
    """How it ended, and the reply of an agent that is a server."""
    printed = ""
    refused: list[str] = []
    response = None
    while True:
        trial.note_start()
        if drive:
            ended, response = await _drive(launcher, options, trial, drive, response)
        else:
            ended = await launcher.run(options)
        ended.stdout, ended.refused = printed + ended.stdout, refused + ended.refused
        if trial.killed_at is None or trial.stopped:
            return ended, response
        printed, refused = ended.stdout, ended.refused
        await trial.clock.restart(_RESTART_SECONDS)
        between()
        options = replace(options, command=resume, seed=f"{options.seed}, resumed")


async def _drive(
    launcher: Launcher,
    options: RunOptions,
    trial: Trial,
    drive: Drive,
    earlier: HttpResponse | None,
) -> tuple[Exit, HttpResponse | None]:
    """A server's exit code is 0 for a 2xx, or else its status; its reply counts as output.

    A client that got an `earlier` reply, before a kill, has no reason to ask again.
    """
    server = Started("the agent", launcher, timeout=None)
    method, target = drive.route.split(maxsplit=1)
    headers = {name.lower(): text for name, text in drive.headers.items()}
    body = b"" if drive.body is None else json.dumps(drive.body).encode()
    request = HttpRequest(
        method.upper(), target, {"content-type": "application/json"} | headers, 0, body
    )
    trial.clock.paused = True  # a server that is starting has nothing to skip to
    response = earlier
    try:
        await server.start(options)
        try:
            response = earlier or await server.answer(request)
            if response is not None and response.status < 300:
                # Every clean run pays this wait where time cannot be skipped.
                patience = 5.0 if trial.baseline else 1.0
                await trial.clock.linger(lambda: _may_have_work_left(trial), real_seconds=patience)
            trial.clock.paused = True
            await trial.clock.until_idle(hooked=launcher.is_hooked)
        except ServiceDown:
            pass  # it died or was ended, which its exit tells
    finally:
        await server.end()
    ended = server.ended
    if response is not None:
        ended.code = 0 if 200 <= response.status < 300 else response.status
        ended.stdout += "" if earlier else response.body.decode(errors="replace")
    elif ended.code == 0:
        ended.code = 1
    return ended, response


def _may_have_work_left(trial: Trial) -> bool:
    """In the background: something that the clean run does, or a retry of what has just failed."""
    if trial.stopped or trial.killed_at:
        return False
    attempts = trial.recorder.so_far().attempts
    if trial.baseline is None or not trial.baseline.sites <= {each.site for each in attempts}:
        return True
    return any({each.place: each.fault for each in attempts}.values())
