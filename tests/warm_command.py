"""Runs `python -m shakeout` in a fork of a process that has already imported it.

Imports are two thirds of a short command's time, and the tests run hundreds of commands. The fork
has its own folder, variables and output, and exits as the real command does.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_READ_AS_PYTHON_STARTS = ("PYTHON", "LANG", "LC_", "TZ")
_IMPORTED = (
    "cli.main",
    "explore.authoring.amendments",
    "explore.search.search",
    "explore.search.lab",
    "report.annotations",
    "report.exploration",
    "report.experiments",
    "report.files",
    "report.flaky",
    "report.goals",
    "report.trial_progress",
    "suites.suite",
)
_idle = []


def run(arguments, cwd, env, timeout):
    command = [sys.executable, "-m", "shakeout", *arguments]
    if _start_up(env) != _USUAL_START_UP:
        options = {"capture_output": True, "text": True, "timeout": timeout}
        return subprocess.run(command, cwd=cwd, env=env, **options)
    try:
        parent = _idle.pop()
    except IndexError:
        parent = _start_parent(env)
    with tempfile.TemporaryDirectory() as folder:
        outputs = [str(Path(folder, name)) for name in ("stdout", "stderr")]
        order = [arguments, os.path.abspath(cwd or "."), env, outputs, timeout]
        print(json.dumps(order, default=str), file=parent.stdin, flush=True)
        code = json.loads(parent.stdout.readline())
        _idle.append(parent)
        stdout, stderr = (Path(each).read_text() for each in outputs)
    if code is None:
        raise subprocess.TimeoutExpired(command, timeout, stdout, stderr)
    return subprocess.CompletedProcess(command, code, stdout, stderr)


def _start_up(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AS_PYTHON_STARTS)}


_USUAL_START_UP = _start_up(os.environ)


def _start_parent(env):
    # It outlives this test, so it must not look like one of the test's own processes.
    lasting = _start_up(env) | {"PATH": os.defpath}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    parent = subprocess.Popen([sys.executable, "-P", __file__], cwd="/", env=lasting, **pipes)
    atexit.register(parent.communicate)
    return parent


def _import_shakeout():
    for name in _IMPORTED:
        importlib.import_module(f"shakeout.{name}")
    gc.freeze()


def _exit_code(child, timeout):
    """None where it had to be killed."""
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.setitimer(signal.ITIMER_REAL, timeout)
    _, status = os.waitpid(child, 0)
    time_left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    return os.waitstatus_to_exitcode(status) if time_left else None


def _become_the_command(arguments, cwd, env, outputs):
    for descriptor, path in enumerate([os.devnull, *outputs]):
        opened = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        os.dup2(opened, descriptor)
        os.close(opened)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.path.insert(0, cwd)
    sys.argv[1:] = arguments
    runpy.run_module("shakeout", run_name="__main__", alter_sys=True)
    sys.exit()


if __name__ == "__main__":
    _import_shakeout()
    for line in sys.stdin:
        *order, timeout = json.loads(line)
        if not (child := os.fork()):
            _become_the_command(*order)
        print(json.dumps(_exit_code(child, timeout)), flush=True)
