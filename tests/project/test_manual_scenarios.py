"""Each scenario that the manual shows, on an agent that fits it.

Those that resume and that drive a server are in test_kills.py and test_shapes.py.
"""

import sqlite3
from contextlib import closing

from support import SCRIPT, blocks, shown_scenario, verdict

RETRIES_THE_REFUND = """
        def refund(self, **arguments):
            try:
                return pay(**arguments)
            except Exception:
                return pay(**arguments)

        Agent.refund = refund
        Agent().run()
"""


def repeats_under(project, kind, at, **more):
    result = project.replay([{"kind": kind, "at": at} | more], "duplicate-effect")
    return verdict(result)[0] == "failed"


def test_a_named_tool(project):
    project.write("billing.py", "class Payments:\n    def pay_back(self, **_): return {}")
    project.agent(f"""
        from billing import Payments
        pay = Payments().pay_back
        {RETRIES_THE_REFUND}
    """)
    project.scenario(**shown_scenario("tools"))
    assert repeats_under(project, "lost-reply", "the tool refund", service="tool")


def test_two_databases(project, postgres):
    with closing(sqlite3.connect(project.folder / "shop.db")) as shop_db:
        shop_db.executescript("create table refunds (cents); create table checkpoints (luck)")
    project.agent(f"""
        import psycopg, sqlite3
        assert psycopg.connect(os.environ["LEDGER_URL"]).info.dbname
        def pay(amount_cents, **_):
            with sqlite3.connect(os.environ["DATABASE_URL"].removeprefix("sqlite:///")) as db:
                db.execute("insert into refunds values (?)", [amount_cents])
                db.execute("insert into checkpoints values (random())")
            return {{}}
        {RETRIES_THE_REFUND}
    """)
    scenario = shown_scenario("databases")
    scenario["databases"]["LEDGER_URL"]["postgres"] = postgres.new_database("ledger")
    project.scenario(**scenario)
    assert repeats_under(project, "lost-commit", "the commit in refund", service="SHOP_DB")


def test_a_hard_coded_host(project):
    scenario = shown_scenario("services")
    (host,) = scenario["services"]
    project.agent(f"""
        pay = lambda **arguments: json.load(send("https://{host}/v1/refunds", arguments))
        {RETRIES_THE_REFUND}
    """)
    project.scenario(**scenario, script=SCRIPT[1:])
    assert repeats_under(project, "lost-reply", "POST /v1/refunds")


def test_every_key_of_a_scenario(project):
    project.write("ledger.py", """
        import sys
        from http.server import HTTPServer, SimpleHTTPRequestHandler
        HTTPServer(("127.0.0.1", int(sys.argv[2])), SimpleHTTPRequestHandler).serve_forever()
    """)  # fmt: skip
    project.agent(f"""
        assert (os.environ["REGION"], input()) == ("eu", "Please refund order 1042.")
        assert MODEL.startswith(os.environ["LLM_URL"])
        assert send(os.environ["LEDGER_URL"]).status == 200
        TOOLS.append({{"type": "function", "function": {{"name": "get_policy"}}}})
        Agent.get_policy = lambda self: shop("/policies/search", {{}})
        pay = lambda **arguments: shop("/refunds", arguments | {{"trace_id": os.urandom(4).hex()}})
        {RETRIES_THE_REFUND}
    """)
    project.write("shakeout.yaml", blocks("docs/scenarios.md", "yaml")[0])
    assert repeats_under(project, "lost-reply", "POST /refunds", service="SHOP_URL")
