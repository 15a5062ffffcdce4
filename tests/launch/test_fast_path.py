"""Forking and skipping time: that they work, change nothing, and give way when they must."""

import shutil
import subprocess
import sys
import venv

import pytest
from support import SCRIPT, require, verdict

STALL = [{"kind": "stall", "at": "the reply that calls refund"}]


@pytest.fixture
def bare_python(project, tmp_path):
    """A virtual environment without Shakeout, and a way to put a library in it."""
    venv.create(tmp_path / "venv", symlinks=True)
    project.scenario(command=[str(tmp_path / "venv/bin/python"), "agent.py"])
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    return lambda name, source: (packages / f"{name}.py").write_text(source)


def test_a_thread_that_a_library_made_as_it_loaded_can_be_waited_for(project, bare_python):
    bare_python(
        "library",
        "import threading, time\ndone = []\n"
        "thread = threading.Thread(target=lambda: (time.sleep(0.05), done.append(1)))",
    )
    project.agent("""
        import library
        library.thread.start(); library.thread.join()
        assert library.done
        Agent().run()
    """)
    result = project.explore("--max-trials", 8, "--partial").json
    assert (result["status"], result["forked"]) == ("passed", True)


def test_a_set_up_that_ends_under_a_lock_which_a_fork_needs_is_not_shared(project, bare_python):
    bare_python(
        "library",
        "import os, threading\nlock = threading.Lock()\nos.register_at_fork("
        "before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)",
    )
    project.agent("import library\nwith library.lock:\n    Agent().run()")
    result = project.glance().json
    assert (result["status"], result["forked"]) == ("passed", True)


def test_libraries_are_imported_once_and_the_users_modules_every_time(
    project, bare_python, tmp_path
):
    tally = f"open({str(tmp_path / 'tally')!r}, 'a').write"
    bare_python(
        "library",
        f"import os\n{tally}('L')\nURL = os.environ['OPENAI_BASE_URL']\nMODE = os.environ['MODE']",
    )
    bare_python("later", "import os\nos.environ['MODE']")
    project.write("mine.py", f"{tally}('m')")
    project.agent("""
        import importlib.util
        assert not importlib.util.find_spec("shakeout") and "MODE" not in os.environ
        os.environ["MODE"] = "set first"
        import library, mine
        os.environ["MODE"] = "set for a while"
        import later
        assert (library.URL, library.MODE) == (os.environ["OPENAI_BASE_URL"], "set first")
        Agent().run()
    """)
    ran = project.explore("--max-trials", 30, "--partial", "--jobs", 2)
    assert (ran.code, ran.json["forked"], ran.json["unknown"]) == (0, True, [])
    imports = (tmp_path / "tally").read_text()
    assert (imports.count("L"), imports.count("m")) == (1 + 2, ran.json["trials"])


@pytest.mark.parametrize(
    ("library", "agent", "reason"),
    [
        (
            (
                "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True, "
                "name='pump').start()"
            ),
            "import library",
            "`library` starts a thread as it is imported (pump)",
        ),
        ("import kit", "import library", "`library` imports your own module `kit`"),
        (
            "import os\nRUN = os.environ['RUN']",
            "os.environ['RUN'] = str(os.getpid())\nimport library",
            "`library` reads RUN as it is imported",
        ),
    ],
)
def test_only_a_library_that_objects_is_left_out_with_those_that_import_it(
    project, bare_python, tmp_path, library, agent, reason
):
    bare_python("library", library)
    bare_python("wrapper", "try:\n    import library\nexcept Exception:\n    library = None")
    bare_python(
        "innocent", f"import os\nopen({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid()))"
    )
    project.agent(
        f"{agent}\nimport wrapper, innocent\nassert wrapper.library is library\nAgent().run()\n"
        f"open({str(tmp_path / 'agent')!r}, 'w').write(str(os.getpid()))"
    )
    ran = project.glance()
    assert (ran.code, ran.json["forked"]) == (0, True)
    assert reason in ran.notes
    assert "`wrapper` imports `library`" in ran.notes
    assert (tmp_path / "pid").read_text() != (tmp_path / "agent").read_text()


def test_a_variable_that_a_library_sets_for_a_moment_does_not_count_as_changing(
    project, bare_python
):
    bare_python("inner", "import os\nos.environ.get('QUIET')")
    bare_python("later", "import os\nos.environ.get('QUIET')")
    bare_python(
        "library",
        "import os\ndef run():\n    os.environ['QUIET'] = '1'\n    import inner\n"
        "    del os.environ['QUIET']",
    )
    project.agent("import library\nlibrary.run()\nimport later\nAgent().run()")
    ran = project.glance()
    assert (ran.code, ran.json["forked"], "QUIET" in ran.notes) == (0, True, False)


@pytest.mark.parametrize(
    ("library", "agent", "reason"),
    [
        (
            "import os\nPID = os.getpid()",
            "import library\nassert library.PID == os.getpid()",
            "fails when forked",
        ),
        (
            "import os\nPID = os.getpid()",
            "import library\nshop('/refunds', {'own': library.PID == os.getpid()})",
            "clean runs differ",
        ),
    ],
)
def test_it_falls_back_to_fresh_processes_with_the_reason(
    project, bare_python, library, agent, reason
):
    bare_python("library", library)
    project.agent(f"{agent}\nAgent().run()")
    ran = project.glance()
    assert (ran.code, ran.json["forked"], ran.json["timeSkipped"]) == (0, False, True)
    assert reason in ran.notes


@pytest.mark.parametrize(
    ("command", "forked"),
    [
        ("python -u -m agent one", True),
        ("python -c 'import agent' one", True),
        ("sh -c 'exec python agent.py one'", True),
        ("python agent.py one && true", False),
    ],
)
def test_every_way_of_starting_python_works(project, command, forked):
    project.agent("assert sys.argv[1:] == ['one']\nAgent().run()")
    project.scenario(command=command)
    ran = project.glance()
    assert (ran.code, ran.json["forked"], ran.json["timeSkipped"]) == (0, forked, True)


def test_a_forked_run_exits_as_python_does(project):
    project.agent("""
        import atexit, threading
        unclosed = open("trace", "w")
        atexit.register(unclosed.write, "atexit")
        threading.Thread(target=lambda: (time.sleep(60), Agent().run(), unclosed.write("thread "))).start()
    """)
    project.scenario(success={"command": "grep -qx 'thread atexit' trace"})
    ran = project.glance()
    assert (ran.code, ran.json["forked"]) == (0, True)


WAITS = {
    "sleep": "time.sleep(500)",
    "event": "threading.Event().wait(500)",
    "queue": "with suppress(queue.Empty): queue.SimpleQueue().get(timeout=500)",
    "join": "t = threading.Thread(target=time.sleep, args=[500]); t.start(); t.join()",
    "pool": "ThreadPoolExecutor().submit(time.sleep, 500).result()",
    "select": "select.select([], [], [], 500)",
    "asyncio": "asyncio.run(asyncio.sleep(500))",
    "to_thread": "asyncio.run(asyncio.to_thread(time.sleep, 500))",
    "uvloop": "__import__('uvloop').run(asyncio.sleep(500))",
    "alarm": (
        "signal.signal(signal.SIGALRM, lambda *_: 1 / 0); signal.alarm(500)\nwith "
        "suppress(ZeroDivisionError): time.sleep(800)"
    ),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_is_skipped_and_every_clock_moves_by_it(project, wait):
    project.agent(
        "import asyncio, datetime, queue, select, signal, threading\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "from contextlib import suppress\n"
        "clocks = [time.time, time.monotonic, time.perf_counter, lambda: datetime.datetime.now().timestamp()]\n"
        f"before = [read() for read in clocks]\n{wait}\n"
        "assert all(499.9 < read() - then < 620 for read, then in zip(clocks, before))\n"
        "Agent().run()"
    )
    ran = project.glance()
    assert (ran.code, ran.json["forked"], ran.json["timeSkipped"]) == (0, True, True), ran.stderr


WORK = {
    "thread": "ThreadPoolExecutor().submit(sum, range(20_000_000)).result(timeout=600)",
    "child": "subprocess.run(['sleep', '0.3'], timeout=600)",
    "child's output": "subprocess.run(['sleep', '0.3'], timeout=600, capture_output=True)",
    "async child": "asyncio.run(asyncio.wait_for(child(), 600))",
}


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_time_does_not_jump_over_real_work(project, work):
    project.agent(f"""
        import asyncio, subprocess
        from concurrent.futures import ThreadPoolExecutor

        async def child():
            await (await asyncio.create_subprocess_exec("sleep", "0.3")).wait()

        before = time.monotonic()
        {work}
        assert time.monotonic() - before < 300
        Agent().run()
    """)
    ran = project.glance()
    assert (ran.code, ran.json["timeSkipped"]) == (0, True), ran.stderr


def test_a_timeout_inside_the_deadline_is_no_hang_and_two_of_them_are(project):
    project.broken("timeout = 600")
    assert verdict(project.replay(STALL))[0] == "passed"
    assert (
        "past the deadline of 15 minutes"
        in verdict(project.replay([*STALL, STALL[0] | {"occurrence": 2}]))[1]
    )


@pytest.mark.parametrize(("timeout", "status"), [(None, "failed"), (600, "passed")])
def test_a_real_wait_is_capped_and_judged_by_its_timeout(project, timeout, status):
    project.broken(f"timeout = {timeout}")
    assert verdict(project.replay(STALL, flags=["--real-time"]))[0] == status


@pytest.mark.parametrize(
    ("header", "status"), [("X-Stainless-Timeout", "passed"), ("X-Other", "inconclusive")]
)
def test_another_language_is_judged_by_what_it_advertises(project, header, status):
    require("node")
    project.write(
        "agent.mjs",
        f"""
        const body = JSON.stringify({{model: "m", messages: [{{role: "user", content: "Hi"}}]}});
        const url = process.env.OPENAI_BASE_URL + "/chat/completions";
        await (await fetch(url, {{method: "POST", body, headers: {{"{header}": "60"}}}})).json();
        """,
    )
    project.scenario(command="node agent.mjs", script=SCRIPT[-1:])
    stall = [{"kind": "stall", "at": "the plain reply"}]
    assert verdict(project.replay(stall, flags=["--real-time"]))[0] == status


def other_pythons():
    found = (shutil.which(f"python3.{minor}") for minor in (10, 11, 12, 13, 14))
    runs = (
        path
        for path in found
        if path and not subprocess.run([path, "-V"], capture_output=True).returncode
    )
    return [sys.executable, *runs]


def test_the_agents_python_may_be_another_version(project):
    project.broken("timeout = None")
    for python in other_pythons():
        project.scenario(command=[python, "agent.py"])
        assert "with no timeout" in verdict(project.replay(STALL))[1], python


def test_tls_still_checks_certificates_though_they_are_loaded_late(project):
    project.agent("""
        import certifi, ssl
        assert ssl.create_default_context(cafile=certifi.where()).cert_store_stats()["x509_ca"] > 0
        Agent().run()
    """)
    assert project.glance().code == 0
