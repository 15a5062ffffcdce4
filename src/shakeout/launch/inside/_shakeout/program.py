"""Runs the command line's program in a forked child, the way the interpreter would have."""

import atexit
import contextlib
import gc
import io
import os
import runpy
import sys
import threading
from importlib.machinery import SourceFileLoader
from typing import Any, NoReturn

from .preloading import CannotFork


def prepare() -> None:
    """Put the program's folder on the path, as the interpreter does after start-up."""
    first = sys.argv[0]
    if first not in ("-m", "-c") and not (os.path.isfile(first) and _is_source(first)):
        raise CannotFork("the command does not run a Python script or module")
    if not getattr(sys.flags, "safe_path", False):
        folders = {"-m": os.getcwd(), "-c": ""}
        sys.path.insert(0, folders.get(first, os.path.dirname(os.path.realpath(first))))


def _is_source(path: str) -> bool:
    return not path.endswith((".pyc", ".pyz", ".zip"))


def run() -> NoReturn:
    code = 0
    try:
        _run_main()
    except SystemExit as request:
        if isinstance(request.code, int):
            code = request.code
        elif request.code is not None:
            code = 1
            print(request.code, file=sys.stderr)
    except BaseException as error:
        code = 1
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
    finally:
        _leave(code)


def _run_main() -> None:
    first, namespace = sys.argv[0], vars(sys.modules["__main__"])
    if first in ("-m", "-c"):
        target = sys.orig_argv[-len(sys.argv)]
        if target.startswith("-"):  # written as one word, like -mpytest
            target = target.partition(first[1])[2]
        if first == "-m":
            runpy._run_module_as_main(target)  # type: ignore[attr-defined]
        else:
            exec(compile(target, "<string>", "exec", dont_inherit=True), namespace)
        return
    path = os.path.join(os.getcwd(), first)
    namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, namespace)


def _leave(code: int) -> NoReturn:
    """Do what a program may rely on at exit, but skip tearing down the libraries' heap."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        # The parent's objects are frozen, so this lists only what the child made.
        files: list[Any] = [each for each in gc.get_objects() if type(each) in _BUFFERED]
        for file in (*files, sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                file.flush()
    finally:
        os._exit(code & 0xFF)


_BUFFERED = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
