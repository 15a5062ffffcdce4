"""Migrations, old databases, and databases that are full, locked, damaged or away."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from alembic.script import ScriptDirectory
from goals.desk import Desk, work
from servers import free_port
from support import ROOT, wait_until

from shakeout.goals import InputError, Runtime, StoreError
from shakeout.goals.storage import database as storage

SAMPLES = ROOT / "tests/samples/goals"


@pytest.fixture(params=["sqlite", "postgres"])
def fresh(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "goals.db")
    return request.getfixturevalue("postgres").new_database()


def connect(address):
    return closing((psycopg.connect if "://" in address else sqlite3.connect)(address))


def test_head_is_the_newest_migration():
    scripts = ScriptDirectory(str(ROOT / "src/shakeout/goals/storage/migrations"))
    assert scripts.get_heads() == [storage.HEAD]


def test_many_can_open_an_empty_database_at_once_and_a_newer_one_is_refused(fresh):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Runtime(fresh).close(), range(4)))
    with connect(fresh) as db:
        db.execute("update shakeout_goals_version set version_num = '0099'")
        db.commit()
    with pytest.raises(InputError, match=r"at version 0099.*upgrade it"):
        Runtime(fresh)


def test_a_goal_stored_by_version_1_goes_on(tmp_path):
    shutil.copy(SAMPLES / "version-1.db", tmp_path)
    shutil.copy(SAMPLES / "goal.yaml", tmp_path)
    with Runtime(tmp_path / "version-1.db") as runtime:
        assert (
            runtime.status("sample")["decisions"][0]["question"]
            == "May `ship` run `touch shipped`?"
        )
        assert ("check", "failed") in [
            (each["kind"], each["status"]) for each in runtime.log("sample")
        ]
        runtime.decide("sample", "d1", "approve")
        assert (
            runtime.run(runtime.submit(tmp_path / "goal.yaml", update=True))["status"] == "achieved"
        )
    assert (tmp_path / "shipped").exists()


def test_a_goal_stored_by_version_2_goes_on(tmp_path):
    def step(attempt):
        price = attempt.call("reserve")
        attempt.spend(1)
        attempt.call("confirm")
        return repr(price)

    shutil.copy(SAMPLES / "version-2.db", tmp_path)
    functions = {"step": step, "reserve": pytest.fail, "confirm": lambda: None}
    with Runtime(tmp_path / "version-2.db", functions=functions) as runtime:
        runtime.decide("sample", "d1", "approve")
        status = runtime.run("sample")
    assert (status["cost"], status["works"][0]["output"]) == (1, "Decimal('9.50')")
    assert [each["status"] for each in status["notices"]] == ["sent", "sent"]


def test_a_locked_database_gives_a_clear_error_and_loses_nothing(database, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "LOCK_WAIT_SECONDS", 0.05)
    monkeypatch.setattr(storage, "FROZEN_SECONDS", 600)
    desk = Desk(database, tmp_path)
    desk.submit(work("a"))
    job = desk.claim()
    with connect(database) as other:
        other.execute(f"update shakeout_goals set queue = queue where id = '{desk.id}'")
        with pytest.raises(StoreError, match="another program has kept it locked"):
            desk.end(job)
        assert desk.graph.tasks["a"].status == "running"
    assert wait_until(lambda: succeeds(lambda: desk.end(job)))
    assert desk.status == "achieved"
    desk.service.close()


def succeeds(action):
    try:
        return action()
    except StoreError:
        return False


def test_a_full_database_gives_a_clear_error_and_loses_nothing(fresh, tmp_path):
    desk = Desk(fresh, tmp_path)
    desk.submit(work("a"), work("b", "a"))
    job, before = desk.claim(), desk.graph.records()
    if "://" in fresh:
        # The server's own error for a full disk, at the last write but one of the transaction.
        body = "begin raise disk_full using message = 'could not extend file: No space left on device'; end"
        desk.sql(f"create function fill() returns trigger language plpgsql as $${body}$$")
        desk.sql("create trigger fill before insert on shakeout_goal_log execute function fill()")
        relief = "drop trigger fill on shakeout_goal_log"
    else:
        desk.sql("pragma max_page_count = 1")
        relief = "pragma max_page_count = 100000"
    with pytest.raises(StoreError, match=r"cannot use the database .*(disk is full|No space left)"):
        desk.end(job, text="x" * 20_000)
    assert desk.graph.records() == before
    desk.sql(relief)
    assert desk.end(job)
    assert desk.do("b").attempt == 1
    desk.service.close()


def test_the_command_line_survives_a_file_that_cannot_grow(tmp_path):
    works = "".join(f"  - {{id: w{n}, command: echo w{n} >> ran}}\n" for n in range(12))
    (tmp_path / "goal.yaml").write_text(
        f"id: g\nlimits: {{maxConcurrentTasks: 1, operationLeaseTimeoutMs: 300}}\nworks:\n{works}"
    )
    with Runtime(tmp_path / "goals.db") as runtime:
        runtime.submit(tmp_path / "goal.yaml")
    program = (
        "import resource, shakeout.goals.runtime as r, shakeout.cli.main as m; r._PATIENCE_SECONDS = 0;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000)); m.main()"
    )
    command = [sys.executable, "-Bc", program, "goal", "run", "goal.yaml", "--database", "goals.db"]
    full = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert full.returncode == 2, full.stderr
    assert (
        "error: cannot use the database goals.db: disk I/O error; the disk may be full"
        in full.stderr
    )
    assert "Traceback" not in full.stderr
    with Runtime(tmp_path / "goals.db") as runtime:
        resolved = [
            each["id"] for each in runtime.status("g")["works"] if each["status"] == "resolved"
        ]
        assert runtime.run("g")["status"] == "achieved"
    ran = (tmp_path / "ran").read_text().split()
    assert len(set(ran)) == 12
    assert {ran.count(name) for name in resolved} == {1}


def test_a_worker_sits_out_lost_connections(postgres, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    address, runs = postgres.new_database(), []

    def cut_everyone_off():
        runs.append(1)
        with connect(address) as db:
            db.execute(
                "select pg_terminate_backend(pid, 60000) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()"
            )

    with Runtime(address, functions={"cut": cut_everyone_off}) as runtime:
        runtime.submit({"id": "g", "works": [{"id": "a", "python": "cut"}]})
        runtime.work(until_idle=True)
        assert (runtime.status("g")["status"], runs) == ("achieved", [1])


def test_a_damaged_goal_does_not_hold_up_the_others(database, tmp_path):
    damaged, sound = Desk(database, tmp_path), Desk(database, tmp_path)
    damaged.submit(work("a"), queue=sound.id)
    damaged.sql(
        f"update shakeout_goal_records set data = '{{' where goal = '{damaged.id}' and kind = 'task'"
    )
    sound.now += 1
    sound.submit(work("b"))
    with pytest.raises(InputError, match=f"the records of the goal `{damaged.id}` are damaged"):
        sound.claim()
    assert sound.claim().work == "b"
    for desk in (damaged, sound):
        desk.service.close()


def test_any_text_survives_storage(desk):
    text = "nul\0 '); drop table shakeout_goals; -- \udc80 é 🙂 %s :id"
    desk.submit(work("a"))
    desk.do("a", "failed", text)
    with closing(desk.another_service()) as other:
        assert other.store.read(desk.id).tasks["a"].error == text
        assert text in [event.why for event in other.store.events(desk.id)]


def test_bad_addresses_are_explained_without_their_passwords(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, " * 100)
    for address, said in {
        f"postgresql://me:sesame-4711@127.0.0.1:{free_port()}/x": r"cannot use the database postgresql://me:\*\*\*@.*refused",
        "postgresql://me:sesame-4711@host:port/x": "is not a database URL",
        "mysql://me:sesame-4711@127.0.0.1/x": "`mysql` databases are not supported",
        "sqlite://": "needs a file",
        str(tmp_path / "notes.txt"): "file is not a database",
        str(tmp_path / "notes.txt/goals.db"): "cannot make this folder",
    }.items():
        with pytest.raises(InputError, match=said) as refused:
            Runtime(address)
        assert "sesame" not in str(refused.value)
