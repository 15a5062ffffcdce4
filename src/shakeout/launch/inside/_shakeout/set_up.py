"""Runs the start of the user's program once, and forks each run from where that start ends.

It ends just before the first thing that could differ between runs, or that leaves a trace outside
the process: a socket, a write, a thread, a wait, the date, a random value, a word with Shakeout.
"""

import contextlib
import functools
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType, MethodType
from typing import Any

from . import clock, parent, tripwire
from .channel import Channel, Message
from .hooks import on_event
from .imports import Libraries
from .skipping import Timekeeper, native_threads

_EVENTS = """
    socket.__new__ socket.getaddrinfo socket.gethostbyname socket.gethostbyaddr sqlite3.connect
    subprocess.Popen os.system os.exec os.fork os.forkpty os.posix_spawn os.kill os.killpg
    _thread.start_new_thread _thread.start_joinable_thread mmap.__new__ fcntl.flock fcntl.lockf
    os.lockf builtins.input tempfile.mkstemp tempfile.mkdtemp shutil.rmtree
"""
_CHANGES = "os.chmod os.chown os.link os.remove os.rename os.rmdir os.symlink os.truncate os.utime"
# These have no audit event, or one that comes too late.
_FUNCTIONS = {
    "os": "urandom getrandom getpid getppid pipe pipe2 dup dup2 register_at_fork",
    "random": "_urandom Random.seed",
    "uuid": "uuid1",
    "socket": "socketpair",
    "signal": "alarm setitimer",
    "threading": "Thread.__init__ Thread.start",  # a fork takes an unstarted thread for ended
    "concurrent.futures.thread": "ThreadPoolExecutor.submit",  # it takes a lock that a fork needs
    "selectors": "_BaseSelectorImpl.__init__",
    "asyncio": "BaseEventLoop.__init__",
    "time": "process_time process_time_ns",
}
_FORK_SECONDS = 3
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_SYSTEM_FOLDERS = ("/usr/", "/etc/", "/lib/", sys.prefix + os.sep, sys.base_prefix + os.sep)


class SharedSetUp:
    def __init__(
        self, channel: Channel, keeper: Timekeeper, libraries: Libraries, settings: Message
    ) -> None:
        self._channel = channel
        self._keeper = keeper
        self._libraries = libraries
        self._unchanging = (settings["private"], *_SYSTEM_FOLDERS)
        self._undo = contextlib.ExitStack()

    def begin(
        self, port: int | None, between_runs: Callable[[], None], join_run: Callable[[], None]
    ) -> None:
        """`join_run` is called in each forked run. A server has the same `port` in all of them."""
        self._between_runs, self._join_run = between_runs, join_run
        self._channel.tell(op="parent", pid=os.getpid())
        with _or_give_up():
            self._lay_tripwires(port)

    def _lay_tripwires(self, port: int | None) -> None:
        self._held = _holdings()
        on_event(_EVENTS, tripwire.trip, first=True)
        on_event(_CHANGES, self._before_change, first=True)
        on_event("os.mkdir", self._before_mkdir, first=True)
        on_event("open", self._before_open, first=True)
        if port is not None:
            on_event("socket.bind", functools.partial(_share_port, port))
        for module, names in _FUNCTIONS.items():
            for name in names.split():
                *classes, own = name.split(".")
                self._guard(functools.reduce(_member, classes, sys.modules.get(module)), own)
        random = sys.modules.get("random")
        for name, draw in list(vars(random).items()) if random else ():
            if isinstance(draw, MethodType) or name in ("random", "getrandbits"):
                self._guard(random, name)
        self._keeper.active = True  # so that a wait comes to the keeper, which trips
        tripwire.listener = self._end

    def _guard(self, owner: Any, name: str) -> None:
        if owner is None or (real := getattr(owner, name, None)) is None:
            return

        @functools.wraps(real)
        def guarded(*args: Any, **options: Any) -> Any:
            tripwire.trip()
            return real(*args, **options)

        stand_in = guarded if isinstance(owner, type) else clock.unbound(guarded)

        def restore() -> None:
            if vars(owner).get(name) is stand_in:
                setattr(owner, name, real)

        setattr(owner, name, stand_in)
        self._undo.callback(restore)

    def _before_change(self, path: Any, *_: object) -> None:
        if tripwire.listener and "__pycache__" not in str(path):
            tripwire.trip()

    def _before_mkdir(self, path: Any, *_: object) -> None:
        if tripwire.listener and not os.path.isdir(path):
            self._before_change(path)

    def _before_open(self, path: Any, _mode: object, flags: int) -> None:
        if tripwire.listener is None or isinstance(path, int):
            return
        file = os.path.abspath(os.fsdecode(path))
        # Any other file may be one that an earlier trial has written.
        stays = file.startswith(self._unchanging) or self._libraries.holds(file)
        if flags & _WRITING or not (stays or file.endswith(".py")):
            self._before_change(file)

    def _end(self) -> None:
        """Returns only in a forked run."""
        if _is_stamping_a_log_record():
            return
        tripwire.listener, self._keeper.active = None, False
        with _or_give_up():
            self._undo.close()
            stopped = clock.real_monotonic()
            gc.collect()  # but no freezing, which would hide the user's tools and files from a run
            changed = [what for what, state in _holdings().items() if state != self._held[what]]
            obstacle = f"it has {changed[0]} by then" if changed else None
            if not obstacle:
                _die_unless_it_can_fork()
            self._channel.tell(op="warm", obstacle=obstacle)
            folder, on_interrupt = os.getcwd(), signal.getsignal(signal.SIGINT)
            parent.serve(self._channel, self._between_runs)
        os.chdir(folder)
        if on_interrupt is not None:
            signal.signal(signal.SIGINT, on_interrupt)
        clock.stood_still += clock.real_monotonic() - stopped
        self._join_run()


@contextlib.contextmanager
def _or_give_up() -> Iterator[None]:
    """The program must never go on in this process. Without it, each run does its own set-up."""
    try:
        yield
    except BaseException:
        os._exit(1)


def _die_unless_it_can_fork() -> None:
    """The program may hold a lock that one of its own fork hooks waits for."""
    usual = signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_FORK_SECONDS)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
    signal.alarm(0)
    signal.signal(signal.SIGALRM, usual)


def _member(owner: object, name: str) -> Any:
    return getattr(owner, name, None)


def _holdings() -> dict[str, object]:
    """What native code may have changed without tripping the wire."""
    descriptors = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # the listing's own
            descriptors[name] = os.readlink(f"/proc/self/fd/{name}")
    with open(f"/proc/self/task/{threading.get_native_id()}/stat") as stat:
        childrens_faults = stat.read().rpartition(")")[2].split()[8]
    random = sys.modules.get("random")
    return {
        "a file or connection open": descriptors,
        "another thread": len(native_threads()),
        "run another program": childrens_faults,
        "an alarm set": bool(signal.getitimer(signal.ITIMER_REAL)[0]),
        "read its input": os.lseek(0, 0, os.SEEK_CUR) if "0" in descriptors else None,
        "drawn from `random`": random and random.getstate(),
    }


def _is_stamping_a_log_record() -> bool:
    """Its time and process id are only printed."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    logging = sys.modules.get("logging")
    return bool(frame and logging and frame.f_code is logging.LogRecord.__init__.__code__)


def _share_port(port: int, listener: Any, address: Any) -> None:
    """Shakeout keeps the port bound between runs, so that nothing else takes it."""
    if isinstance(address, tuple) and address[1] == port:
        socket = sys.modules["socket"]
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
