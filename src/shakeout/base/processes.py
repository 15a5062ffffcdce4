"""Ending a child together with whatever it has started."""

import os
import signal
from contextlib import suppress


def signal_group(leader: int, number: int = signal.SIGKILL) -> None:
    """For a child that leads a session of its own. It is no error if the group has gone."""
    with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
        os.killpg(leader, number)
