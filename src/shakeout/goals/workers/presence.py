"""Knowing at once that a worker on this host has died.

Each worker locks a file, and the system drops the lock when the process ends. Unlike a process id,
that cannot mislead across containers or after a reboot: a worker whose file is not seen simply has
to lose its leases in the usual way.
"""

import fcntl
import glob
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from shakeout.goals.storage.database import Database


class Presence:
    def __init__(self, database: Database) -> None:
        if database.is_sqlite:
            path = Path(database.url.database or "").resolve()
            self._folder, self._prefix = path.parent, f"{path.name}-worker-"
        else:
            which = hashlib.sha256(database.url.render_as_string().encode()).hexdigest()[:16]
            self._folder = Path(tempfile.gettempdir(), f"shakeout-workers-{os.getuid()}-{which}")
            self._prefix = ""

    @contextmanager
    def of(self, mark: str) -> Iterator[None]:
        with ExitStack() as held:
            with suppress(OSError):
                self._folder.mkdir(0o700, exist_ok=True)
                # Under its own name only once it is locked, or it could be taken for a dead one.
                file = held.enter_context((self._folder / f"{self._prefix}{mark}.new").open("x"))
                fcntl.flock(file, fcntl.LOCK_EX)
                path = Path(file.name).rename(self._folder / f"{self._prefix}{mark}.lock")
                held.callback(path.unlink, missing_ok=True)
            yield

    def dead(self) -> Iterator[str]:
        """Their marks. Each is forgotten when the caller asks for the next."""
        with suppress(OSError):
            for path in list(self._folder.glob(f"{glob.escape(self._prefix)}*.lock")):
                with suppress(OSError), path.open() as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    # This fails if its worker has just left in good order.
                    if path.stat().st_uid == os.getuid():
                        yield path.stem.removeprefix(self._prefix)
                        path.unlink()
