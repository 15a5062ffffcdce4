"""`--scheduler`. Agents set off each mishap themselves, so nothing here depends on timing."""

import json
import signal
import socket

import pytest
from dask_cluster import Cluster, outcome
from support import wait_until

# It repeats a refund whose reply was lost, and says where its file is.
HASTY = """
class Hasty(Agent):
    def refund(self, **arguments):
        try:
            return shop("/refunds", arguments)
        except OSError:
            return shop("/refunds", arguments)

if "RUNS" in os.environ:
    with open(os.environ["RUNS"], "a") as log:
        log.write(".")
        runs = log.tell()
    if runs == int(os.environ.get("KILL_AT", 0)):
        import subprocess
        subprocess.Popen(["sleep", "600"])
        os.kill(int(os.environ["WORKER_PID"]), 9)
    if runs == int(os.environ.get("KILL_AT") or os.environ.get("STICK_AT", 0)):
        while True:
            pass
Hasty().run()
print(__file__)
"""
SECOND_TRIAL = "6"  # a worker makes four clean runs first


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()
    assert not cluster.strays.exists(), cluster.strays.read_text()


def comparable(ran):
    return {name: value for name, value in ran.json.items() if name not in ("durationMs", "notes")}


def saved(project):
    return {path: path.read_text() for path in project.out.glob("chaos/**/*.yaml")}


def runs_in(path):
    return len(path.read_text()) if path.exists() else 0


def test_findings_equal_the_local_ones_though_a_worker_is_killed(project, cluster, tmp_path):
    project.agent(HASTY)
    project.scenario(command=["python", str(project.folder / "agent.py")])
    local = project.explore("--seed", "7", "--jobs", "2")
    fixtures = saved(project)
    project.out.rename(tmp_path / "local")
    victim = cluster.add_worker(RUNS=str(tmp_path / "victim"), KILL_AT=SECOND_TRIAL)
    cluster.add_worker(threads=2, RUNS=str(tmp_path / "survivor"))

    spread = cluster.explore(project, "--seed", "7", RUNS=str(tmp_path / "client"))

    assert victim.wait(60) == -signal.SIGKILL
    assert f"{victim.address} has gone" in spread.notes
    assert (spread.code, local.code) == (1, 1)
    assert comparable(spread) == comparable(local)
    assert saved(project) == fixtures != {}
    assert runs_in(tmp_path / "client") == 4
    assert runs_in(tmp_path / "survivor") == local.json["trials"]  # so it was warmed only once
    wait_until(lambda: not cluster.leftovers())


@pytest.mark.soak
def test_a_worker_that_joins_later_takes_over(project, cluster, tmp_path):
    project.agent(HASTY)
    first = cluster.add_worker(RUNS=str(tmp_path / "runs"), STICK_AT=SECOND_TRIAL)
    client = cluster.start_client(project)
    wait_until(lambda: runs_in(tmp_path / "runs") == int(SECOND_TRIAL))

    cluster.add_worker()
    first.kill()

    ran = outcome(client)
    assert (ran.code, ran.json["stoppedBy"], ran.json["problem"]) == (1, None, None)


def test_ctrl_c_saves_the_findings_and_leaves_nothing(project, cluster, tmp_path):
    project.agent(HASTY)
    last = project.explore().json["trials"]
    project.out.rename(tmp_path / "local")
    cluster.add_worker(RUNS=str(tmp_path / "runs"), STICK_AT=str(last))
    client = cluster.start_client(project)
    wait_until(lambda: runs_in(tmp_path / "runs") == last)
    assert cluster.leftovers()

    client.send_signal(signal.SIGINT)
    ran = outcome(client)

    assert not cluster.leftovers()
    assert (ran.code, ran.json["stoppedBy"]) == (130, "interrupt")
    assert json.loads((project.out / "result.json").read_text())["findings"]
    assert saved(project)


@pytest.mark.soak
def test_workers_clean_up_after_a_client_that_vanishes(project, cluster, tmp_path):
    project.agent(HASTY)
    worker = cluster.add_worker(RUNS=str(tmp_path / "runs"), STICK_AT=SECOND_TRIAL)
    client = cluster.start_client(project, TMPDIR=str(tmp_path))
    wait_until(lambda: runs_in(tmp_path / "runs") == int(SECOND_TRIAL))

    client.kill()

    wait_until(lambda: not cluster.leftovers())
    assert worker.poll() is None
    assert cluster.explore(project, "--max-trials", "1").json["trials"] >= 4


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("scheduler", "connection to the scheduler"),
        pytest.param("worker", "no usable worker", marks=pytest.mark.soak),
    ],
)
def test_losing_the_cluster_is_inconclusive(project, cluster, tmp_path, lost, message):
    project.agent(HASTY)
    worker = cluster.add_worker(RUNS=str(tmp_path / "runs"), STICK_AT=SECOND_TRIAL)
    client = cluster.start_client(project)
    wait_until(lambda: runs_in(tmp_path / "runs") == int(SECOND_TRIAL))

    (worker if lost == "worker" else cluster.scheduler).kill()

    assert message in outcome(client).problem
    wait_until(lambda: not cluster.leftovers())


def test_only_listed_secrets_travel(project, cluster, tmp_path):
    project.write(".env", "LISTED_KEY=listed-in-file\nOTHER_KEY=private-in-file\nCOLOUR=red\n")
    project.scenario(env={"LISTED_KEY": "${LISTED_KEY}", "PASSED": "${SHELL_TOKEN}"})
    project.agent("""
        if "SEEN" in os.environ:
            import pathlib
            shipped = pathlib.Path(os.environ["SHIPPED"]).glob("shakeout-*/**/.env")
            with open(os.environ["SEEN"], "a") as log:
                print(dict(os.environ), *(each.read_text() for each in shipped), file=log)
        shop("/orders/1042?a=" + os.environ["PASSED"] + "&b=" + os.environ["UNLISTED_TOKEN"])
        Agent().run()
    """)
    cluster.add_worker(SEEN=str(tmp_path / "seen"), SHIPPED=str(cluster.temp))

    ran = cluster.explore(
        project,
        "--max-trials",
        "1",
        "--partial",
        SHELL_TOKEN="listed-in-shell",
        UNLISTED_TOKEN="private-in-shell",
    )

    seen = (tmp_path / "seen").read_text()
    assert ran.code == 0, ran.stderr
    assert all(text in seen for text in ("listed-in-file", "listed-in-shell", "COLOUR=red"))
    assert "private-in" not in seen


def test_a_worker_that_cannot_do_the_same_is_refused(project, cluster, tmp_path):
    worker = cluster.add_worker(PATH="/nowhere", AMOUNT="1")
    ran = cluster.explore(project)
    assert ran.code == 2
    assert f"{worker.address} is refused: `python` does not exist there" in ran.stderr

    # The worker is on this machine, and still has only what was shipped.
    (tmp_path / "beside.txt").touch()
    project.scenario(command=[worker.args[0], "agent.py"])
    project.agent("open('../beside.txt'); Agent().run()")
    ran = cluster.explore(project)
    assert ran.code == 2
    assert "the clean run fails there" in ran.stderr
    assert "beside.txt" in ran.stderr

    project.agent("shop('/refunds', {'amount': os.environ.get('AMOUNT')}); Agent().run()")
    ran = cluster.explore(project)
    assert ran.code == 2
    assert "POST /refunds" in ran.stderr
    assert not cluster.leftovers()


def test_a_cluster_of_no_use_is_bad_input(project, cluster, tmp_path):
    def refusal(**options):
        ran = cluster.explore(project, **options)
        assert (ran.code, ran.stdout) == (2, "")
        return ran.stderr

    assert "pip install '.[cluster]'" in refusal(prelude="sys.modules['distributed'] = None\n")
    assert "must be HOST:PORT" in refusal(address="")
    assert "has no workers" in refusal()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert "no Dask scheduler answers" in refusal(
            address=f"127.0.0.1:{unheard.getsockname()[1]}"
        )

    other = tmp_path / "site/shakeout-9.9.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: shakeout\nVersion: 9.9\n")
    worker = cluster.add_worker(PYTHONPATH=str(other.parent))
    assert f"{worker.address} is refused: it has Shakeout 9.9" in refusal()

    project.scenario(services={"SHOP_URL": {"url": f"http://{cluster.address[6:]}"}})
    assert "one at a time" in refusal()
