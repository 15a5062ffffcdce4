"""Agents that cannot be explored get a clear message, and nothing is left behind."""

import json
import signal
import subprocess
import uuid

import psutil
import pytest
from support import SCRIPT, SHAKEOUT, environment, listener, shakeout, wait_until


def survivors(tag):
    return [
        p for p in psutil.process_iter(["environ"]) if tag in (p.info["environ"] or {}).values()
    ]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import no_such_library", "exited with code 1 before it called a model"),
        ("import no_such_library", "Activate the agent's environment"),
        ("print('hello')", "never called a model"),
        ("input('Order? ')", "reads standard input"),
        ("sys.stdin.read() and Agent().run()", "reads standard input"),
        ("while True: print('x' * 100_000)", "wrote over 100 MiB of output"),
        ("os.kill(os.getpid(), 9)", "killed by signal 9"),
        ("time.sleep(1e6)", "sleeps past the deadline"),
        ("Agent().run(); sys.exit(4)", "exited with code 4"),
        ("shop('/oders/1')", "GET /oders/1 of SHOP_URL was answered with 404"),
    ],
)
def test_a_failed_clean_run_is_explained(project, source, words):
    project.agent(source)
    ran = project.glance()
    assert words in ran.problem
    assert words in ran.stderr


def test_the_agents_own_output_is_shown_and_is_inert(project):
    project.agent(r"sys.exit('[bold]boom\x1b[2J\x07')")
    ran = shakeout("explore", "--out", project.out, cwd=project.folder)
    assert r"[bold]boom\x1b[2J\x07" in ran.stdout
    assert "\x1b" not in ran.stdout + ran.stderr


def test_a_quoted_command_gets_a_hint(project):
    ran = shakeout("explore", "--json", "--", "python agent.py", cwd=project.folder)
    assert "Leave out the quotes" in ran.problem


def test_a_missing_program_is_named(project):
    project.scenario(command="no-such-program agent.py")
    ran = project.glance()
    assert ran.problem
    assert "cannot run `no-such-program`" in ran.stderr


def test_an_agent_that_ignores_the_base_url_gets_the_stand_in_and_a_note(project):
    with listener() as (port, arrivals):
        project.agent(
            f"import kit\nkit.MODEL = 'http://127.0.0.1:{port}/v1/chat/completions'\nAgent().run()"
        )
        ran = project.glance()
    assert ran.code == 0, ran.stderr
    assert f"localhost:{port} was asked as a model is" in ran.notes
    assert arrivals == []


def test_a_misspelt_tool_in_the_script_gets_its_nearest_match(project):
    project.scenario(script=[{"call": "refnud"}, *SCRIPT])
    assert "did you mean `refund`?" in project.glance().problem


def test_a_busy_agent_is_given_up_at_the_real_limit(project):
    project.agent("while True: pass")
    project.scenario(limits={"trialSeconds": 1})
    assert "limits.trialSeconds" in project.glance().problem


def test_clean_runs_that_disagree_are_refused(project):
    tally = project.folder.parent / "tally"
    project.agent(f"""
        with open({str(tally)!r}, "a") as file:
            file.write("x")
        for _ in range(os.path.getsize({str(tally)!r})):
            shop("/refunds", {{}})
        Agent().run()
    """)
    assert "do not agree" in project.glance().problem


def test_a_chatty_agent_is_explored_and_told(project):
    project.agent("print('x' * 3_000_000)\nAgent().run()")
    ran = project.glance()
    assert (ran.code, "only the last 256 KiB are kept" in ran.notes) == (0, True)


@pytest.mark.parametrize("flags", [(), ("--cold",)])
def test_grandchildren_are_ended_even_in_another_session(project, tmp_path, flags):
    project.agent("""
        import subprocess
        subprocess.Popen(["sleep", "600"])
        subprocess.Popen(["sh", "-c", "sleep 600 & sleep 600"], start_new_session=True)
        Agent().run()
    """)
    tag, temp = uuid.uuid4().hex, tmp_path / "t"
    temp.mkdir()
    ran = project.explore(
        "--max-trials", 25, "--partial", *flags, env={"TAG": tag, "TMPDIR": str(temp)}
    )
    assert (ran.code, ran.json["unknown"]) == (0, [])
    assert "leaves child processes running" in ran.notes
    assert (survivors(tag), list(temp.iterdir())) == ([], [])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupt_saves_what_was_found_and_leaves_nothing(project, tmp_path_factory, stop):
    temp, tag = tmp_path_factory.mktemp("t"), uuid.uuid4().hex
    stuck = project.folder.parent / "stuck"
    # Rate limits come well after the double refund in the search, and this agent then spins.
    project.broken(f"""
        def refund(self, **arguments):
            try:
                return shop("/refunds", arguments)
            except OSError:
                return shop("/refunds", arguments)

        def back_off(self, error):
            while getattr(error, "code", 0) == 429:
                open({str(stuck)!r}, "w").close()
    """)
    command = [*SHAKEOUT, "explore", "--out", project.out, "--jobs", "1"]
    env = environment(TAG=tag, TMPDIR=str(temp))
    with subprocess.Popen(
        command, cwd=project.folder, env=env, stdout=subprocess.PIPE, text=True
    ) as process:
        wait_until(stuck.exists)
        process.send_signal(stop)
        printed, _ = process.communicate(timeout=120)
    if stop == signal.SIGKILL:
        wait_until(lambda: not survivors(tag))
        return
    result = json.loads((project.out / "result.json").read_text())
    assert (process.returncode, result["stoppedBy"]) == (130, "interrupt")
    assert "duplicate-effect" in printed
    assert list(project.out.glob("chaos/*/duplicate-effect-lost-reply-*.yaml"))
    assert (survivors(tag), list(temp.iterdir())) == ([], [])
