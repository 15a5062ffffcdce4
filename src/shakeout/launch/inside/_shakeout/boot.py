"""What happens as a launched Python starts, before any of the user's code."""

import atexit
import functools
import gc
import importlib.machinery
import importlib.util
import json
import os
import sys
from typing import NoReturn

from . import (
    blocking,
    certificates,
    clock,
    imports,
    mcp_server,
    parent,
    program,
    stdin,
    transactions,
    waits,
)
from .actions import Actions
from .cache_warming import CacheWarmer
from .channel import Channel, Message
from .children import Children
from .connections import ConnectionGuard
from .entropy import Entropy
from .files import FileGuard, Writes
from .frames import Frames
from .hooks import after_import, on_event
from .mcp_callers import McpCallers
from .preloading import CannotFork, Preloader
from .senders import Senders
from .set_up import SharedSetUp
from .skipping import Timekeeper
from .tools import Tools

_HOME = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_libraries = functools.cache(imports.Libraries)


def boot() -> None:
    settings = json.loads(os.environ["SHAKEOUT_LAUNCH"])
    channel = Channel(settings["control"])
    is_to_learn = mcp_server.hand_over(channel)
    _import_from_copies(settings["moved"])
    _run_the_sitecustomize_that_we_hid()
    if "allow" not in settings:
        _boot_unguarded(channel)
        return
    guard = ConnectionGuard(settings, channel)
    guard.install()
    FileGuard(settings, channel).install()
    certificates.install(settings["authority"], lambda fd: guard.port_to_shakeout(fd) is not None)
    frames = Frames(_libraries)
    frames.install()
    actions = Actions(channel, Timekeeper(channel), frames)
    Senders(actions, guard).install()
    # Only the first Python keeps time. Those that it starts get the guards and real clocks.
    if not _is_first_python():
        if os.environ.pop("SHAKEOUT_PARENT", None):
            _fork_servers(channel)
        if is_to_learn:
            learner = imports.Learner(channel, _libraries())
            atexit.register(learner.report)
            # A server may be killed. By the time it makes its event loop, it has imported most.
            on_event("socket.__new__", learner.report)
        return
    clock.install()
    waits.install(actions.keeper, guard)
    callers = McpCallers(frames)
    callers.install()
    Children(actions, guard, callers, settings, _HOME).install()
    blocking.install()
    transactions.install(actions, settings["databases"])
    if os.environ.pop("SHAKEOUT_PARENT", None):
        warmer = CacheWarmer()
        order = _become_parent(channel, warmer)

        def join_run() -> None:
            _begin_child(warmer)
            _join_run(channel, actions, guard, settings)

        if order["op"] == "branch":
            os.environ["SHAKEOUT_OWNER"] = "parent"
            stdin.install(channel, frames)
            between_runs = functools.partial(warmer.between_children, freeze=False)
            set_up = SharedSetUp(channel, actions.keeper, _libraries(), settings)
            set_up.begin(order["port"], between_runs, join_run)
        else:
            join_run()
        program.run()
    _join_run(channel, actions, guard, settings)


def _fork_servers(channel: Channel) -> NoReturn:
    warmer = CacheWarmer()
    try:
        _become_parent(channel, warmer)
    except OSError:  # the process whose pipes it was to open has been killed
        os._exit(1)
    _begin_child(warmer)
    program.run()


def _boot_unguarded(channel: Channel) -> None:
    """For a test suite, which must behave just as it does without us."""
    if os.environ.pop("SHAKEOUT_PARENT", None):
        os.environ["SHAKEOUT_OWNER"] = "parent"
        entropy = Entropy()
        _become_parent(channel, entropy)
        _begin_child(entropy)
        program.run()
    elif _is_first_python():
        os.environ["SHAKEOUT_OWNER"] = str(os.getpid())
        if channel.ask(op="hello")["learn"]:
            # Whether a library that only a test imports is loaded yet may decide another test.
            on_event("shakeout.collected", imports.Learner(channel, _libraries()).report)


def _is_first_python() -> bool:
    return os.environ.get("SHAKEOUT_OWNER", str(os.getpid())) == str(os.getpid())


def _take_on(order: Message) -> None:
    """Give a forked child its own arguments and variables."""
    os.environ.update(order["env"])
    if order["arguments"] is not None:
        sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :] = sys.argv[1:] = order["arguments"]
    for old, new in order["substitute"].items():
        for words in (sys.argv, sys.orig_argv):
            words[:] = [word.replace(old, new) for word in words]
        os.environ.update({k: v.replace(old, new) for k, v in os.environ.items() if old in v})


def _import_from_copies(moved: dict[str, str]) -> None:
    """An editable install points at the user's own folder; the copy should be used instead."""

    def in_copy(path: str) -> str:
        for original, folder in moved.items():
            copy = folder + path[len(original) :]
            is_there = os.path.exists(copy) or os.path.exists(f"{copy}.py")
            is_inside = (path + os.sep).startswith(original + os.sep)
            if is_inside and is_there and os.path.realpath(copy) == copy:
                return copy
        return path

    sys.path[:] = [in_copy(path) for path in sys.path if path != _HOME]
    for name, module in sys.modules.items():
        if name.startswith("__editable__"):  # setuptools' finder, for packages outside src/
            places = getattr(module, "MAPPING", {})
            places.update({package: in_copy(path) for package, path in places.items()})


def _run_the_sitecustomize_that_we_hid() -> None:
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def _become_parent(channel: Channel, carer: CacheWarmer | Entropy) -> Message:
    plan = channel.ask(op="parent", pid=os.getpid(), arguments=len(sys.argv) - 1)
    gc.disable()  # collections during the imports would find almost nothing
    preloader = Preloader(plan)
    try:
        program.prepare()
        preloader.load()
    except CannotFork as obstacle:
        channel.tell(op="warm", obstacle=str(obstacle), libraries=obstacle.libraries)
        os._exit(0)
    carer.take_stock()
    _libraries()  # once here, and not in every child
    sys.stdout.flush()
    sys.stderr.flush()
    # A collection in a child would touch, and so copy, every page of the shared heap.
    gc.freeze()
    gc.enable()
    channel.tell(op="warm", obstacle=None)
    order = parent.serve(channel, carer.between_children)
    _take_on(order)
    preloader.watch_variables(channel)
    return order


def _begin_child(carer: CacheWarmer | Entropy) -> None:
    carer.begin_child()
    atexit.register(carer.end_child)


def _join_run(
    channel: Channel, actions: Actions, guard: ConnectionGuard, settings: Message
) -> None:
    os.environ["SHAKEOUT_OWNER"] = str(os.getpid())
    run = channel.ask(op="hello")
    clock.skipped, clock.shift, actions.keeper.active = (
        run["skipped"],
        run["shift"],
        run["keep_time"],
    )
    if run["watch_tools"]:
        guard.on_model_reply.append(Tools(actions, _libraries).wrap_new_ones)
        Writes(actions, settings["mirror"]).install()
    if run["seed"] is not None:
        after_import("random", lambda random: random.seed(run["seed"]))
    if run["learn"]:
        learner = imports.Learner(channel, _libraries())
        atexit.register(learner.report)
        # A server is ended, and never gets to exit.
        on_event("socket.bind", learner.report)
        guard.on_model_reply.append(learner.report)
    if run["learn"] or run["watch_input"]:
        stdin.install(channel, actions.frames)
