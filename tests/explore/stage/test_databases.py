"""Databases: a copy for each trial, rows as effects, and faults in the standard drivers."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from support import SCRIPT, shakeout, verdict

SCHEMA = """
    create table refunds (id {counter} primary key, cents integer);
    create table accounts (name text primary key, balance integer);
    create table audit (line text);
    create table orders (id {counter} primary key, name text unique, state text);
    create table lines ("order" integer unique references orders (id));
    insert into accounts values ('shop', 10000);
"""
INSERT = "insert into refunds (cents) values (4999)"
ENDINGS = {
    "sqlite3": f"with sqlite3.connect(DB) as db: db.execute({INSERT!r})",
    "sqlite3 cursor": f"db = sqlite3.connect(DB); db.cursor().execute({INSERT!r}); db.commit()",
    "sqlite3 autocommit": f"sqlite3.connect(DB, isolation_level=None).execute({INSERT!r})",
    "sqlalchemy": f"with __import__('sqlalchemy').create_engine('sqlite:///' + DB).begin() as db: db.exec_driver_sql({INSERT!r})",
    "psycopg": f"with __import__('psycopg').connect(DB) as db: db.execute({INSERT!r})",
    "psycopg block": f"with __import__('psycopg').connect(DB, autocommit=True) as db, db.transaction(): db.execute({INSERT!r})",
    "psycopg async": "asyncio.run(with_psycopg())",
    "psycopg2": f"with __import__('psycopg2').connect(DB) as db: db.cursor().execute({INSERT!r})",
    "psycopg composed": f"with __import__('psycopg').connect(DB) as db: db.execute(__import__('psycopg').sql.SQL('/* traced */ ' + {INSERT!r}))",
    "asyncpg": "asyncio.run(with_asyncpg(prepared=False))",
    "asyncpg prepared, as by SQLAlchemy": "asyncio.run(with_asyncpg(prepared=True))",
}


def commit(kind):
    return [{"kind": kind, "at": "the commit in refund"}]


@pytest.fixture(scope="session")
def shop_template(postgres):
    url = postgres.new_database("shop")
    with psycopg.connect(url) as db:
        db.execute(SCHEMA.format(counter="serial"))
    return url


@pytest.fixture
def on_database(project, request):
    def set_up(statement, engine="sqlite", **keys):
        if engine == "sqlite":
            (project.folder / "shop.db").unlink(missing_ok=True)
            with closing(sqlite3.connect(project.folder / "shop.db")) as db:
                db.executescript(SCHEMA.format(counter="integer"))
        source = "shop.db" if engine == "sqlite" else request.getfixturevalue("shop_template")
        project.agent(f"""
            import asyncio, sqlite3
            DB = os.environ["SHOP_DB"]

            async def with_psycopg():
                async with await __import__("psycopg").AsyncConnection.connect(DB) as db:
                    await db.execute({INSERT!r})

            async def with_asyncpg(prepared):
                db = await __import__("asyncpg").connect(DB)
                async with db.transaction():
                    await ((await db.prepare({INSERT!r})).fetch() if prepared else db.execute({INSERT!r}))
                await db.close()

            class Retrying(Agent):
                def refund(self, **arguments):
                    for attempt in range(2):
                        try:
                            {statement}
                            return {{"ok": True}}
                        except Exception as error:
                            print(type(error).__name__)
                    sys.exit(1)

            Retrying().run()
        """)
        project.scenario(
            script=SCRIPT[1:], services={}, databases={"SHOP_DB": {engine: source}}, **keys
        )

    return set_up


@pytest.mark.parametrize("driver", ENDINGS)
def test_a_lost_commit_went_through_and_a_locked_one_did_not(project, on_database, driver):
    on_database(ENDINGS[driver], "postgres" if "pg" in driver else "sqlite")
    for kind in ("locked", "lost-commit"):
        project.experiment(commit(kind), ["duplicate-effect", "false-success"], name=kind)
    locked, lost = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert locked["status"] == "passed", locked
    assert verdict(lost) == (
        "failed",
        "the insert into refunds took effect twice; in the clean run, once",
    )


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_a_balance_that_moves_twice_is_a_duplicate_and_the_original_is_untouched(
    project, on_database, engine, request
):
    connect = "sqlite3.connect" if engine == "sqlite" else "__import__('psycopg').connect"
    on_database(
        f"with {connect}(DB) as db: db.execute('update accounts set balance = balance - 4999')",
        engine,
    )
    ran = project.explore("--max-trials", 25)
    assert (
        "the update of accounts took effect twice"
        in ran.finding("duplicate-effect", "lost-commit")["message"]
    )
    assert not [each for each in ran.found if each[0] == "wrong-effect"]
    assert "balance=<mark>2</mark>" in (project.out / "report.html").read_text()
    if engine == "sqlite":
        original = sqlite3.connect(project.folder / "shop.db")
    else:
        original = psycopg.connect(request.getfixturevalue("shop_template"))
        assert (
            original.execute(
                "select datname from pg_database where datname like 'shakeout%'"
            ).fetchall()
            == []
        )
    with closing(original):
        assert original.execute("select balance from accounts").fetchall() == [(10000,)]


def test_a_table_can_be_ignored(project, on_database):
    statement = "with sqlite3.connect(DB) as db: db.execute('insert into audit values (1)')"
    on_database(statement)
    assert verdict(project.replay(commit("lost-commit"), "duplicate-effect"))[0] == "failed"
    on_database(statement, ignore={"tables": ["aud*"]})
    assert verdict(project.replay(commit("lost-commit"), "duplicate-effect"))[0] == "passed"


def test_a_query_is_an_oracle(project, on_database):
    oracle = {"name": "one-refund", "sql": "select count(*) from refunds having count(*) > 1"}
    on_database(ENDINGS["sqlite3"], oracles=[oracle])
    assert verdict(project.replay(commit("lost-commit"), "one-refund")) == (
        "failed",
        "its query found 1 row, such as (2,)",
    )


def test_a_database_that_cannot_be_used_is_explained(project, postgres):
    project.scenario(databases={"SHOP_DB": {"postgres": f"{postgres.url}/missing"}})
    assert 'template database "missing" does not exist' in project.glance().problem
    project.scenario(databases={"SHOP_DB": {"sqlite": "agent.py"}})
    ran = project.glance()
    assert (ran.code, "cannot be opened as SQLite" in ran.stderr) == (2, True)


STEPWISE = """
    import {driver}

    def commit(*statements):
        for _ in range(2):
            try:
                with {driver}.connect(os.environ["URL"].removeprefix("at ")) as db:
                    return [db.execute(each) for each in statements]
            except {driver}.OperationalError:
                pass

    def refund(self, **arguments):
        for name in "ab":
            commit(
                f"insert into orders (name, state) values ('{{name}}', 'pending') on conflict do nothing",
                f"insert into lines select id from orders where name = '{{name}}' on conflict do nothing",
                {more}
            )
        try:
            shop("/refunds", arguments)
        except ConnectionError:
            commit("update orders set state = 'nonsense'")
            raise
        commit("update orders set state = 'paid'")
        return {{}}

    Agent.refund = refund
    Agent().run()
"""


@pytest.mark.parametrize("engine", ["sqlite", "postgres"])
def test_unfinished_rows_shifted_keys_and_index_pages_are_no_harm(project, engine, request):
    if engine == "sqlite":
        source, driver = "shop.db", "sqlite3"
        more = "\"insert or replace into notes (rowid, line) values (1, 'seen')\""
        with closing(sqlite3.connect(project.folder / source)) as db:
            schema = SCHEMA.replace("{counter} primary key", "integer primary key autoincrement")
            db.executescript(f"{schema}; create virtual table notes using fts5 (line)")
    else:
        source, driver, more = request.getfixturevalue("shop_template"), "psycopg", ""
    project.agent(STEPWISE.format(driver=driver, more=more))
    project.scenario(script=SCRIPT[1:], databases={"DB": {engine: source}}, env={"URL": "at ${DB}"})
    oracles = ["wrong-effect", "false-success", "duplicate-effect"]
    project.experiment([commit("lost-commit")[0] | {"service": "DB"}], oracles, name="a")
    for name, kind in (("b", "refuse"), ("c", "lost-reply")):
        project.experiment(
            [{"kind": kind, "at": "POST /refunds", "service": "SHOP_URL"}], oracles, name=name
        )
    repeated, unfinished, wrong = shakeout("run", project.folder / "chaos", "--json").json[
        "results"
    ]
    assert (repeated["status"], unfinished["status"]) == ("passed", "passed")
    assert verdict(wrong) == (
        "failed",
        'the insert into orders has state "nonsense"; the clean run has "paid". If that is intended, '
        "explore again and answer with `shakeout review`",
    )


def test_writes_that_cannot_be_faulted_are_named(project, on_database):
    on_database(f"with sqlite3.Connection(DB) as db: db.execute({INSERT!r})")
    assert "Rows of SHOP_DB change and are judged, but no write was seen" in project.glance().notes


def test_bookkeeping_is_pointed_out(project, on_database):
    on_database("pass")
    project.agent("""
        import sqlite3
        with sqlite3.connect("shop.db") as db:
            db.execute("insert into audit values ('started')")
        Agent.call = lambda *_: {}
        Agent().run()
    """)
    assert "Every change to audit counts as an effect" in project.glance().notes
