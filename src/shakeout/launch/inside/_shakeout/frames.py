"""The lines of the user's own code behind whatever is happening now.

Frameworks work in threads and tasks whose stacks hold none of them. So work that is handed to a
thread or task takes along the frames of whoever handed it over. Looking at the waiting thread
instead would be a race: it may be printing the last token just then.
"""

import contextlib
import functools
import os
import re
import sys
import threading
import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .hooks import after_import
from .imports import Libraries

Frame = tuple[str, int, str, str]  # file, line, function, and the library that it calls
Stack = tuple[Frame, ...]  # innermost first

_MOST = 12
_OURS = ("shakeout", "_shakeout", "sitecustomize")


class Frames:
    def __init__(self, libraries: Callable[[], Libraries]) -> None:
        self._libraries = libraries
        self._paths: dict[str, str] = {}  # by a code's file name; empty if it is not the user's
        self._inherited: weakref.WeakKeyDictionary[object, Stack] = weakref.WeakKeyDictionary()
        self._loop_step: CodeType | None = None

    def install(self) -> None:
        self._follow_threads()
        after_import("asyncio", self._follow_tasks)
        after_import("concurrent.futures.thread", self._follow_pools)
        after_import("anyio.to_thread", self._follow_anyio_workers)

    def here(self) -> Stack:
        task = _current_task()
        inherited = None if task is None else self._inherited.get(task)
        found: list[Frame] = []
        library = ""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(found) < _MOST:
            code = frame.f_code
            if code is _carry.__code__:
                inherited = frame.f_locals["stack"]
                break
            if code is self._loop_step and inherited is not None:
                break  # beyond it is whoever runs the loop, and not whoever wanted this task
            path = self._paths.get(code.co_filename)
            if path is None:
                path = self._paths[code.co_filename] = self._users_path(frame)
            if path:
                found.append((path, frame.f_lineno or code.co_firstlineno, code.co_name, library))
                library = ""
            elif "-packages" in code.co_filename:
                package = _package_of(frame)
                library = library if package in _OURS else package
            frame = frame.f_back
        if inherited is None:
            inherited = self._inherited.get(threading.current_thread(), ())
        if library and inherited and not inherited[0][3]:
            # `asyncio.run(runner.run())` calls a library that is on no stack of that line's own.
            inherited = ((*inherited[0][:3], library), *inherited[1:])
        return (*found, *inherited)[:_MOST]

    def calling(self, code: CodeType) -> Stack:
        """The `def` line of a function that is about to be called, and then its callers."""
        own = (os.path.abspath(code.co_filename), _line_of_def(code), code.co_name, "")
        return self.here() if code.co_filename.startswith("<") else (own, *self.here())[:_MOST]

    def work_for(self, stack: Stack) -> None:
        """From now on the current task works on behalf of these frames."""
        if (task := _current_task()) is not None:
            self._inherited[task] = stack

    def _users_path(self, frame: FrameType) -> str:
        file, libraries = frame.f_code.co_filename, self._libraries()
        is_ours = _package_of(frame) in _OURS
        if is_ours or file.startswith("<") or libraries.holds(file) or libraries.is_launcher(file):
            return ""
        return os.path.abspath(file)

    def _carried(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(_carry, self.here(), function)

    def _follow_threads(self) -> None:
        real = threading.Thread.start

        @functools.wraps(real)
        def start(thread: threading.Thread) -> None:
            self._inherited[thread] = self.here()
            real(thread)

        threading.Thread.start = start  # type: ignore[method-assign,assignment]

    def _follow_tasks(self, asyncio: Any) -> None:
        self._loop_step = asyncio.Handle._run.__code__
        loops = asyncio.BaseEventLoop
        real_create, real_call = loops.create_task, loops.call_soon_threadsafe

        @functools.wraps(real_create)
        def create_task(loop: Any, *args: Any, **options: Any) -> Any:
            task = real_create(loop, *args, **options)
            self._inherited[task] = self.here()
            return task

        @functools.wraps(real_call)
        def call_soon_threadsafe(loop: Any, callback: Any, *args: Any, **options: Any) -> Any:
            return real_call(loop, self._carried(callback), *args, **options)

        loops.create_task, loops.call_soon_threadsafe = create_task, call_soon_threadsafe

    def _follow_pools(self, module: Any) -> None:
        real = module.ThreadPoolExecutor.submit

        @functools.wraps(real)
        def submit(pool: Any, function: Any, /, *args: Any, **options: Any) -> Any:
            return real(pool, self._carried(function), *args, **options)

        module.ThreadPoolExecutor.submit = submit

    def _follow_anyio_workers(self, module: Any) -> None:
        real = module.run_sync

        @functools.wraps(real)
        async def run_sync(func: Any, *args: Any, **options: Any) -> Any:
            return await real(self._carried(func), *args, **options)

        module.run_sync = run_sync


def is_loop_callback() -> bool:
    """Whether an event loop is doing its own chores, outside any task."""
    return _running_loop() is not None and _current_task() is None


def _carry(stack: Stack, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """`Frames.here` finds `stack` in this frame."""
    return function(*args, **options)


def _package_of(frame: FrameType) -> str:
    module = frame.f_globals.get("__package__") or frame.f_globals.get("__name__")
    return str(module).partition(".")[0]


def _running_loop() -> Any:
    find = getattr(sys.modules.get("asyncio"), "_get_running_loop", None)
    return find and find()


def _current_task() -> Any:
    loop = _running_loop()
    return None if loop is None else sys.modules["asyncio"].current_task(loop)


@functools.cache
def _lines_of(file: str) -> list[bytes]:
    with contextlib.suppress(OSError), open(file, "rb") as source:
        return source.read().splitlines()
    return []


def _line_of_def(code: CodeType) -> int:
    """Python gives the line of the first decorator."""
    first, lines = code.co_firstlineno, _lines_of(code.co_filename)
    if code.co_name == "<lambda>":
        return first
    numbers = range(first, len(lines) + 1)
    return next((n for n in numbers if re.match(rb"\s*(async\s+)?def\s", lines[n - 1])), first)
