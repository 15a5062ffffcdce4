"""An MCP server on stdio, as it starts: a fork that is warm may serve on its pipes in its place."""

import os
import signal
import stat
import sys
from typing import NoReturn

from .channel import Channel

VARIABLE = "SHAKEOUT_MCP_SERVER"


def hand_over(channel: Channel) -> bool:
    """Returns only if this process must serve, and then tells whether to report its imports."""
    if os.environ.pop(VARIABLE, None) is None or not _can_lend_streams():
        return False
    variables = {name: text for name, text in os.environ.items() if name != "SHAKEOUT_OWNER"}
    command = [sys.executable, *sys.orig_argv[1:]]
    answer = channel.ask(op="server", pid=os.getpid(), argv=command, cwd=os.getcwd(), env=variables)
    if answer["then"] == "wait":
        _stand_for_the_fork(channel)
    return bool(answer["then"] == "learn")


def _can_lend_streams() -> bool:
    """The fork opens them through /proc, which cannot be done with a socket."""
    try:
        return not any(stat.S_ISSOCK(os.stat(f"/proc/self/fd/{n}").st_mode) for n in range(3))
    except OSError:
        return False


def _stand_for_the_fork(channel: Channel) -> NoReturn:
    """The client knows only this process, so it passes signals on, and ends as the fork does."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: channel.tell(op="signal", number=number))
    code = 1
    try:
        code = channel.receive()["code"]
        if code < 0:
            if -code != signal.SIGKILL:
                signal.signal(-code, signal.SIG_DFL)
            os.kill(os.getpid(), -code)
    finally:
        os._exit(code & 0xFF)
