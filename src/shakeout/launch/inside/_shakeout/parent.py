"""The parent of every run: forks on request, and leaves no descendant alive afterwards."""

import contextlib
import os
import select
import signal
import sys
from collections.abc import Callable
from typing import Any

from .channel import Channel, Message

_PR_SET_CHILD_SUBREAPER = 36


def serve(channel: Channel, between_children: Callable[[], None] = lambda: None) -> Message:
    """Returns only in a new child, with the order that it was forked for.

    A child that is ordered with `branch` is to be a parent too, and Shakeout ends it itself.
    """
    branches: set[int] = set()
    _adopt_orphans()
    _spare_unstarted_threads()
    bell, ringer = os.pipe()
    os.set_blocking(ringer, False)
    usual_handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    usual_ringer = signal.set_wakeup_fd(ringer, warn_on_full_buffer=False)
    try:
        while True:
            order = channel.receive()
            if order["op"] not in ("start", "branch"):
                continue  # a late order to stop a run that had ended by itself
            if (pid := os.fork()) == 0:
                break
            if order["op"] == "branch":
                branches.add(pid)
                continue
            try:
                code = _await_exit(pid, bell, channel)
            finally:
                leftovers = _end_descendants(pid, branches)
            channel.tell(op="exit", code=code, leftovers=leftovers)
            between_children()
    except ConnectionError:
        os._exit(0)
    signal.set_wakeup_fd(usual_ringer)
    signal.signal(signal.SIGCHLD, usual_handler)
    os.close(bell)
    os.close(ringer)
    # A background job inherits an ignored SIGINT, which must not change what its runs do.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # A session of its own keeps the terminal, and its Ctrl-C, away from the child.
    os.setsid()
    os.chdir(order["cwd"])
    stdin = os.open(order["stdin"], os.O_RDONLY)
    os.dup2(stdin, 0)
    os.close(stdin)
    for output, path in enumerate(order["outputs"], 1):
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(file, output)
        os.close(file)
    for output in (1, 2):
        os.set_blocking(output, True)  # an earlier child may have changed the shared pipe
    return order


def keep(control: str) -> None:
    channel = Channel(control)
    channel.tell(op="parent")
    order = serve(channel)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(order["argv"][0], order["argv"], order["env"])
    except OSError as error:
        os.write(2, os.fsencode(f"cannot run `{order['argv'][0]}`: {error.strerror}\n"))
    finally:
        os._exit(127)


def _adopt_orphans() -> None:
    """Have orphans handed to us, so that one which left our process group is still found."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _spare_unstarted_threads() -> None:
    """Python would mark them as ended in each child, where `join` then returns at once."""
    known: set[Any] = getattr(sys.modules.get("threading"), "_dangling", set())
    known -= {each for each in known if each.ident is None}


def _await_exit(pid: int, bell: int, channel: Channel) -> int:
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status)
        if not channel.has_message() and bell in select.select([bell, channel.fileno()], [], [])[0]:
            os.read(bell, 4096)
        else:
            # The only orders that come during a run are to stop it, or to signal it.
            os.kill(pid, channel.receive().get("number", signal.SIGKILL))


def _end_descendants(group: int, spared: set[int]) -> int:
    ended = _live_children() - spared
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    while children := _live_children() - spared:
        ended.update(children)
        for child in children:
            os.kill(child, signal.SIGKILL)
        for child in children:
            os.waitpid(child, 0)
    return len(ended)


def _live_children() -> set[int]:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return set()
    children = set()
    for entry in os.listdir("/proc") if os.path.isdir("/proc") else ():
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:
            if entry.isdigit() and int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.add(int(entry))
    return children
