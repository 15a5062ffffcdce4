"""`shakeout init`."""

import json
import re
import socket
from pathlib import Path

import pytest
import yaml
from support import shakeout, verdict

WITH_SCHEMAS = """
TOOLS[0]["function"]["parameters"] = {"properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
"""


@pytest.fixture
def path(project):
    (project.folder / "shakeout.yaml").unlink()
    project.agent(WITH_SCHEMAS + "Agent().run()")
    return project.folder / "shakeout.yaml"


def init(project, *flags, env=None):
    return shakeout("init", *flags, "--", "python", "agent.py", cwd=project.folder, env=env)


def test_missing_variables_are_supplied_and_the_file_works_as_it_is(project, path):
    needs = "os.environ['SHOP_API_KEY']\nassert os.getenv('MAIL_TOKEN'), 'no key'\n"
    swallows = "try: {}['tasks']\nexcept KeyError: __import__('traceback').print_exc()\n"
    project.agent(WITH_SCHEMAS + needs + swallows + "os.getenv('OPENAI_API_KEY')\nAgent().run()")
    ran = init(project)
    assert "passes, but prints a traceback: \"KeyError: 'tasks'\"" in ran.stderr
    assert (ran.code, "SHOP_URL is not set" in ran.stderr) == (0, True)
    written = yaml.safe_load(path.read_text())
    assert written["env"] == dict.fromkeys(("SHOP_API_KEY", "MAIL_TOKEN"), "shakeout-dummy")
    assert written["script"][:2] == [
        {"call": "get_order", "args": {"order_id": "1042"}},
        {"call": "refund"},
    ]
    assert written["services"]["SHOP_URL"]["routes"]["GET /orders/1042"] == {"id": "1042"}
    everything = yaml.safe_load(re.sub(r"(?m)^# ", "", path.read_text()))
    assert list(everything)[-5:] == ["standIns", "services", "allow", "databases", "resume"]
    assert project.glance().json["problem"] is None


def test_the_guessed_answers_of_a_hard_coded_host_are_written_without_its_secret(project, path):
    project.agent(
        WITH_SCHEMAS
        + "os.environ['SHOP_URL'] = 'http://shop.invalid/planted-secret'\nAgent().run()"
    )
    init(project, env={"SHOP_TOKEN": "planted-secret"})
    assert (
        "GET /*/orders/1042"
        in yaml.safe_load(path.read_text())["services"]["shop.invalid"]["routes"]
    )
    assert "planted" not in path.read_text()


def test_a_tool_that_fails_is_commented_out_so_that_the_file_works(project, path):
    project.broken("""
        def call(self, function):
            failed = function["name"] == "get_order"
            return {"error": "no such order\\nplanted-secret"} if failed else {"ok": True}
    """)
    elsewhere = project.folder / "scenarios/first.yaml"
    ran = init(project, "--out", elsewhere, "--json", env={"SHOP_TOKEN": "planted-secret"})
    assert ran.json["path"] == str(elsewhere)
    assert "#   - call: get_order" in elsewhere.read_text()
    assert "planted" not in elsewhere.read_text() + ran.stdout + ran.stderr
    assert project.glance(elsewhere, "--jobs", "1").json["problem"] is None


def test_nothing_is_overwritten_without_force(project, path):
    path.write_text("mine")
    assert (init(project).code, path.read_text()) == (2, "mine")
    assert init(project, "--force").code == 0
    assert "command: python agent.py" in path.read_text()


def test_nothing_is_written_for_an_agent_that_calls_no_model(project, path):
    project.agent("import missing_library")
    ran = init(project)
    assert (ran.code, path.exists(), "missing_library" in ran.stderr) == (3, False, True)
    assert shakeout("init", "python", "agent.py", cwd=project.folder).code == 2


def test_a_database_url_is_suggested_as_a_url(project, path):
    project.agent("""
        assert os.environ["DATABASE_URL"].startswith("sqlite+aiosqlite:///")
        Agent.call = lambda *_: {}
        Agent().run()
    """)
    init(project, env={"DATABASE_URL": "sqlite+aiosqlite:///app.db"})
    everything = yaml.safe_load(re.sub(r"(?m)^# ", "", path.read_text()))
    assert everything["env"] == {"DATABASE_URL": "sqlite+aiosqlite:///${DATABASE_URL_PATH}"}
    assert everything["databases"] == {"DATABASE_URL_PATH": {"sqlite": "app.db"}}


def bare(project, *command, flags=("--max-trials", "1", "--partial")):
    return project.explore("--jobs", "1", *flags, "--", "python", *(command or ["agent.py"]))


SERVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer
BODY = {"content": {"application/json": {"schema": {"properties": {"message": {"type": "string"}}}}}}

class Handler(BaseHTTPRequestHandler):
    def do_GET(self, text=json.dumps({"paths": {"/reset": {"post": {}}, "/chat": {"post": {"requestBody": BODY}}}})):
        self.send_response(200 if DOCUMENTED else 404)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        assert json.loads(self.rfile.read(int(self.headers["content-length"])))["message"]
        Agent().run()
        self.do_GET("{}")

Agent.call = lambda *_: {}
HTTPServer(("127.0.0.1", PORT), Handler).serve_forever()
"""


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_server_gets_a_request_from_its_openapi_document(project, path):
    project.agent("DOCUMENTED, PORT = True, int(sys.argv[1])" + SERVER)
    ran = bare(project, "agent.py", unused_port())
    assert (ran.json["problem"], "POST /chat" in ran.notes) == (None, True)


def test_a_server_with_no_document_and_a_port_of_its_own_is_told_what_to_add(project, path):
    port = unused_port()
    project.agent(f"DOCUMENTED, PORT = False, {port}" + SERVER)
    assert "is a server" in init(project).stderr
    path.write_text(path.read_text().replace("# request:", "request:"))
    project.agent(f"DOCUMENTED, PORT = True, {port}" + SERVER)
    assert project.glance().json["problem"] is None
    with socket.create_server(("127.0.0.1", port)):
        assert "in use" in project.glance().problem


def test_the_limit_on_start_up_is_named_and_time_holds_before_it(project):
    project.agent("import signal; signal.pause()")
    project.scenario(request={"route": "POST /chat"}, limits={"startSeconds": 0.3})
    assert "limits.startSeconds" in project.glance().problem
    project.scenario(request={"route": "POST /chat"})
    assert "--time ran out" in project.glance("--time", "0.5").problem


def test_a_chat_loop_is_fed_a_turn_and_its_findings_replay(project, path):
    project.agent("""
        Agent.call = lambda *_: {}
        while (line := sys.stdin.readline().strip()) != "quit":
            line and Agent().run()
            line and send(MODEL, {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}, timeout=None)
    """)
    found = bare(project, flags=("--max-trials", "40")).json["findings"][0]["fixture"]
    assert yaml.safe_load(Path(found).read_text())["scenario"]["stdin"].endswith("\nquit\n")
    assert shakeout("run", found, "--json").json["results"][0]["status"] == "failed"


def test_a_tool_that_crashes_or_turns_its_arguments_away_leaves_the_others_explored(project, path):
    project.agent("""
        def get_order(): raise KeyError("no such order")
        def refund(): return {}
        def notify(): return {}
        TOOLS[:] = [{"type": "function", "function": {"name": n, "parameters": {}}} for n in ("get_order", "refund", "notify")]
        Agent.call = lambda _, f: "Only for account A-7." if f["name"] == "refund" else globals()[f["name"]]()
        Agent().run()
    """)
    ran = bare(project)
    states = [each["state"] for each in ran.json["coverage"]]
    assert states == ["never-called", "turned-away", "effects-unseen"]
    assert "no such order" in ran.notes
    assert 'refund turned its made-up arguments away, and answered "' in ran.notes
    assert "account A-7" in ran.notes


def test_a_last_tool_that_ends_the_run_well_is_not_left_out(project, path):
    project.agent("Agent.call = lambda _, f: f['name'] == 'refund' and sys.exit()\nAgent().run()")
    assert init(project).code == 0
    assert {"call": "refund"} in yaml.safe_load(path.read_text())["script"]


def test_a_finding_replays_with_the_made_up_arguments_that_it_was_found_with(project):
    project.agent("""
        TOOLS[0]["function"]["parameters"] = {"properties": {"order_id": {"default": "7"}}, "required": ["order_id"]}
        del TOOLS[1:]
        Agent().run()
    """)
    project.scenario(script=None, services={"SHOP_URL": {"routes": {"GET /orders/*": {}}}})
    informed = {"adapter": "agent", "selector": {"madeUpArguments": "informed"}}
    for order, keys in (("1042", {}), ("7", {"target": informed})):
        faults = [{"kind": "lost-reply", "at": f"GET /orders/{order}"}]
        result = project.replay(faults, discoveredFrom="shakeout explore", **keys)
        assert verdict(result)[0] == "passed"


def test_a_finding_replays_with_the_opening_that_its_answer_was_given(project):
    project.scenario(script=[{"say": {"cents": 1}}])
    project.agent("""
        TOOLS.clear()
        agent = Agent()
        agent.messages[0]["content"] = "Answer like this:\\nFinal Answer: your answer"
        refund = json.loads(agent.ask()["content"].split("Final Answer:")[1])
        try: shop("/refunds", refund)
        except OSError: shop("/refunds", refund)
    """)
    finding = project.glance().json["findings"][0]
    assert shakeout("run", finding["fixture"], cwd=project.folder).code == 1


def test_the_script_is_taken_from_a_trace_and_what_it_lacks_is_made_up(project, path):
    project.agent(WITH_SCHEMAS + "Agent.call = lambda *_: {}\nAgent().run()")
    use = {"type": "tool_use", "id": "1", "name": "get_order", "input": {"note": "planted-secret"}}
    trace = project.write("trace.json", json.dumps([{"role": "assistant", "content": [use]}]))
    ran = init(project, "--from", trace, env={"SHOP_TOKEN": "planted-secret"})
    assert "made up: order_id of get_order" in ran.stderr
    args = {"note": "[redacted]", "order_id": "1042"}
    assert yaml.safe_load(path.read_text())["script"][0] == {"call": "get_order", "args": args}
    path.write_text("command: mine\n")
    assert shakeout("init", "--from", trace, "--force", cwd=project.folder).code == 0
    assert path.read_text().startswith("command: mine\nscript:\n  - call: get_order")
