"""Running a shell command for a job, so that it outlives neither its lease nor its worker."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from shakeout.base.processes import signal_group
from shakeout.goals.workers.session import MAX_OUTPUT, MAX_TEXT, Session

# Our standard input is a pipe that only the worker can write to. When the worker dies, however it
# dies, the read ends and the whole process group is killed.
_WATCHED = """
exec 3<&0
(trap "" TERM; read _ <&3; kill -9 0) >/dev/null 2>&1 &
exec sh -c "$1" <"$2" 3<&-
"""
_SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_TO_TIDY_UP = 1
_MOST_BYTES_A_CHARACTER = 4


@dataclass(frozen=True)
class Exit:
    code: int | None  # None if it was stopped
    output: str  # its end
    whole: str | None = None  # unless it is far too long to pass on

    def __str__(self) -> str:
        if self.code is None:
            how = "timed out"
        else:
            how = f"exit code {self.code}" if self.code >= 0 else f"killed by signal {-self.code}"
        return f"{self.output} ({how})" if self.output else how


def run_command(session: Session, command: str, seconds: float | None = None) -> Exit:
    job = session.job
    with tempfile.TemporaryDirectory(prefix="shakeout-goal-") as scratch:
        brief, costs, output = (Path(scratch, name) for name in ("brief", "costs", "output"))
        brief.write_text(job.brief + "\n", encoding="utf-8", errors="replace")
        environment = os.environ | {
            "SHAKEOUT_GOAL": job.lease.goal,
            "SHAKEOUT_WORK": job.work,
            "SHAKEOUT_ATTEMPT": str(job.attempt),
            "SHAKEOUT_INPUTS": json.dumps(job.inputs),
            "SHAKEOUT_COSTS": str(costs),
        }
        with (
            output.open("wb") as sink,
            subprocess.Popen(
                ["sh", "-c", _WATCHED, "sh", command, brief],
                cwd=job.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            ) as process,
        ):
            try:
                code = _wait(session, process, seconds)
            finally:
                # The watcher keeps the group in being, so its id cannot have passed to another.
                signal_group(process.pid)
        _charge(session, costs)
        if code is None:
            session.halt_if_stopping()
        fits = job.is_read and output.stat().st_size <= _MOST_BYTES_A_CHARACTER * MAX_OUTPUT
        whole = output.read_bytes().decode(errors="replace").rstrip("\n") if fits else None
        return Exit(code, _tail(session, output), whole)


def _wait(session: Session, process: subprocess.Popen[bytes], seconds: float | None) -> int | None:
    started = time.monotonic()
    while not session.stopping.is_set() and not (seconds and time.monotonic() > started + seconds):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.wait(_SECONDS_BETWEEN_LOOKS)
    signal_group(process.pid, signal.SIGTERM)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_TIDY_UP)
    return None


def _charge(session: Session, costs: Path) -> None:
    for word in costs.read_text(errors="replace").split() if costs.exists() else ():
        try:
            session.spend(float(word))
        except ValueError:
            raise ValueError(f"$SHAKEOUT_COSTS must hold amounts, not `{word[:40]}`") from None


def _tail(session: Session, output: Path) -> str:
    with output.open("rb") as file:
        # Far more than is kept, so that no key is cut in half before it is redacted.
        file.seek(max(0, output.stat().st_size - 16 * MAX_TEXT))
        text = session.around.redact(file.read(16 * MAX_TEXT).decode(errors="replace")).strip()
    most = MAX_TEXT - 100
    return text if len(text) <= most else "…" + text[-most:]
