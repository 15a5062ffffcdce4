"""Forking after the user's own set-up: it runs once, and no run can tell."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from textwrap import dedent

import pytest

from shakeout.launch.environment import Reach
from shakeout.launch.launcher import Launcher
from shakeout.launch.runs import RunOptions
from shakeout.launch.workspace import Layout, Workspace, remove

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")

# No hook sees libc's id of the process, so it tells which process did the set-up.
SET_UP = """\
import asyncio, ctypes, datetime, json, logging, os, random, secrets, socket, sqlite3
import subprocess, sys, threading, time, uuid
libc = ctypes.CDLL(None)
set_up_in = libc.getpid()
"""
REPORT = "\nprint(json.dumps([set_up_in != os.getpid(), value]))"


@pytest.fixture
def runs(tmp_path, tmp_path_factory):
    """For each of two trials: whether its set-up was shared, its `value`, and how it ended."""

    @asynccontextmanager
    async def launched():
        workspace = Workspace(Layout([tmp_path], lambda _: None, []), tmp_path_factory.mktemp("h"))
        launcher = Launcher(
            "0",
            [sys.executable, "agent.py"],
            workspace=workspace,
            cwd=workspace.copy_of(tmp_path),
            env={},
            reach=Reach([], []),
        )
        try:
            yield launcher, workspace
        finally:
            await launcher.close()
            remove(workspace.home)

    async def run_all(restarts):
        async with launched() as (launcher, workspace):
            fresh = await launcher.run(RunOptions(learn=True, stdin="line\n"))
            assert await launcher.warm_up(fresh.imports) is None, fresh.stderr
            workspace.restore()
            await launcher.share_set_up("line\n")
            ended = []
            for seed in "ab":
                if not (restarts and ended):
                    workspace.restore()
                    launcher.begin_trial(others_ran=False)
                ended.append(await launcher.run(RunOptions(stdin="line\n", seed=seed)))
                assert ended[-1].code == 0, ended[-1].stderr
            return [(*json.loads(each.stdout.splitlines()[-1]), each) for each in ended]

    def run(source, *, restarts=False):
        (tmp_path / "agent.py").write_text(SET_UP + dedent(source) + REPORT)
        return asyncio.run(run_all(restarts))

    return run


@pytest.mark.parametrize(
    "draw",
    ["uuid.uuid4().hex", "random.random()", "secrets.token_hex()", "str(datetime.datetime.now())"],
)
def test_a_value_that_should_differ_is_drawn_by_each_run(runs, draw):
    first, second = runs(f"value = {draw}")
    assert (first[0], second[0], first[1] != second[1]) == (True, True, True)


ACTS = {
    "file": "open('made', 'x').write('line'); value = open('made').read()",
    "database": "db = sqlite3.connect('d'); db.execute('create table t (a)'); value = 'line'",
    "input": "value = input()",
    "child": "value = subprocess.check_output(['/bin/cat'], text=True).strip()",
    "loop": "value = asyncio.run(asyncio.to_thread(input))",
}


@pytest.mark.parametrize("act", ACTS.values(), ids=ACTS)
def test_each_run_does_for_itself_what_leaves_the_process(runs, act):
    assert [each[:2] for each in runs(act)] == [(True, "line")] * 2


def test_a_thread_that_the_set_up_makes_is_alive_once_started(runs):
    ended = runs("""
        may_end = threading.Event()
        thread = threading.Thread(target=may_end.wait)
        thread.start()
        value = thread.is_alive()
        may_end.set()
    """)
    assert [each[:2] for each in ended] == [(True, True)] * 2


UNSEEN = {
    "open file": "source = open('agent.py'); os.getpid(); value = bool(source.read())",
    "native write": "value = libc.mkdir(b'made', 0o700) == 0",
    "native read": "value = os.read(0, 4) == b'line'",
}


@pytest.mark.parametrize("act", UNSEEN.values(), ids=UNSEEN)
def test_a_set_up_that_holds_or_changed_something_is_not_shared(runs, act):
    assert [each[:2] for each in runs(act)] == [(False, True)] * 2


def test_every_run_has_the_set_ups_output_and_logging_does_not_end_it(runs):
    ended = runs("""
        print("loading", flush=True); logging.warning("logged"); print("buffered")
        value = libc.getpid() == set_up_in
    """)
    for shared, value, run in ended:
        assert (shared, value) == (True, True)
        assert run.stdout.startswith("loading\nbuffered\n")
        assert run.stderr == "WARNING:root:logged\n"


def test_a_process_that_is_started_again_sees_the_folder_as_it_now_is(runs):
    ended = runs("value = os.path.exists('done'); open('done', 'w')", restarts=True)
    assert [each[:2] for each in ended] == [(True, False), (False, True)]


def test_a_server_is_forked_before_it_binds_a_port_that_it_has_read(project, tmp_path):
    project.agent(f"""
        import ctypes
        from http.server import BaseHTTPRequestHandler, HTTPServer

        port, set_up_in = int(os.environ["PORT"]), ctypes.CDLL(None).getpid()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                open({str(tmp_path / "shared")!r}, "a").write(str(int(set_up_in != os.getpid())))
                Agent().run()
                self.send_response(200)
                self.end_headers()

        HTTPServer.allow_reuse_address = False
        HTTPServer(("127.0.0.1", port), Handler).serve_forever()
    """)
    project.scenario(request={"route": "POST /chat"})
    ran = project.explore("--max-trials", 5, "--partial", "--jobs", 1)
    assert (ran.code, ran.json["unknown"]) == (0, [])
    assert (tmp_path / "shared").read_text().startswith("00011")  # after the three clean runs
