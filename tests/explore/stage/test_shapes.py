"""Hard-coded hosts, and agents that are servers, pytest tests or Node programs."""

import shutil
import subprocess

import pytest
from support import ROOT, ROUTES, require, shakeout, shown_scenario, verdict

CLIENTS = {
    "urllib": "json.load(send(URL, arguments))",
    "requests with its own bundle": "__import__('requests').post(URL, json=arguments, verify=__import__('certifi').where(), timeout=600).json()",
    "async httpx": "asyncio.run(__import__('httpx').AsyncClient(timeout=600).post(URL, json=arguments)).json()",
    "no proxy": "json.loads(__import__('urllib3').request('POST', URL, json=arguments, retries=False, timeout=600).data)",
    "plain http": "json.load(send(URL.replace('https', 'http'), arguments))",
    "curl": "json.loads(check_output(['curl', '-sS', '-m2', '--json', json.dumps(arguments), URL]))",
    "node": "json.loads(check_output(['node', '-e', f'fetch(\"{URL}\", {{method: \"POST\", signal: AbortSignal.timeout(2000)}}).then(r => r.text()).then(console.log)']))",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_fixed_https_address_is_stubbed(project, client):
    if client in ("curl", "node"):
        require(client)
    project.agent(f"""
        import asyncio
        from subprocess import check_output
        URL = "https://api.pay.test/refunds"

        def refund(self, **arguments):
            try:
                return {CLIENTS[client]}
            except Exception:
                return {CLIENTS[client]}

        Agent.refund = refund
        Agent().run()
    """)
    project.scenario(
        services={
            "SHOP_URL": {"routes": ROUTES},
            "api.pay.test": {"routes": {"POST /refunds": {"ok": True}}},
        }
    )
    kinds = ["lost-reply"] if client in ("curl", "node") else ["lost-reply", "silent"]
    for kind in kinds:
        project.experiment(
            [{"kind": kind, "at": "POST /refunds", "service": "api.pay.test"}],
            ["duplicate-effect"],
            name=kind,
        )
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert [verdict(each)[0] for each in results] == ["failed"] * len(kinds)


HANDLER = """
    Agent.timeout = None

    def handle():
        try:
            Agent().run()
            return 200
        except (SystemExit, Exception):
            return 202
"""
SERVERS = {
    "http.server": """
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert ("1042" in body["message"], self.headers["X-Customer"]) == (True, "7")
            self.send_response(handle())
            self.send_header("Content-Length", "0")
            self.end_headers()

    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
    """,
    "uvicorn": """
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    route = Route("/chat", lambda request: Response(status_code=handle()), methods=["POST"])
    app = Starlette(routes=[route])
    """,
}


@pytest.mark.parametrize("server", SERVERS)
def test_a_server_is_started_and_driven_by_a_request(project, server):
    project.agent(HANDLER + SERVERS[server])
    drive = shown_scenario("request")
    success = drive.pop("success")
    if server == "uvicorn":
        (project.folder / "agent.py").rename(project.folder / "app.py")
    else:
        drive["command"] = "python agent.py"
    drive["limits"] = {"deadlineSeconds": 120}  # a server wakes several times in each second
    refused = [{"kind": "refuse", "at": "POST /refunds"}]
    project.scenario(**drive)
    assert verdict(project.replay(refused, "false-success"))[0] == "failed"
    assert verdict(project.replay([{"kind": "stall", "at": "the final answer"}]))[0] == "failed"
    project.scenario(**drive, success=success)
    assert verdict(project.replay(refused, "false-success"))[0] == "passed"
    assert project.glance().json["forked"]


def test_the_command_may_be_a_pytest_test(project):
    project.write(
        "test_agent.py",
        "from kit import Agent\n\ndef test_refund():\n    Agent.timeout = None\n    Agent().run()\n",
    )
    project.scenario(command="pytest -q test_agent.py", env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    ran = project.explore()
    # This test asserts nothing, so it also passes when the model gives up.
    assert ran.found == {("hang", None, "stall"), ("false-success", None, "missing-field")}
    assert (ran.json["forked"], ran.json["unknown"]) == (True, [])


def test_a_node_agent_on_the_official_package_runs_in_fresh_processes(tmp_path):
    require("npm")
    folder = shutil.copytree(
        ROOT / "examples/node", tmp_path / "node", ignore=shutil.ignore_patterns("node_modules")
    )
    subprocess.run(
        ["npm", "install", "--no-audit", "--no-fund", "--silent"], cwd=folder, check=True
    )
    ran = shakeout("explore", "--max-trials", 16, "--json", cwd=folder)
    assert (ran.json["forked"], ran.json["unknown"]) == (False, [])
    assert ("duplicate-effect", None, "lost-reply") in ran.found


def test_a_servers_background_work_is_waited_for_and_not_asked_for_twice(project):
    project.agent("""
        import threading
        from http.server import BaseHTTPRequestHandler, HTTPServer

        def work():
            for _ in range(2):
                time.sleep(20)
                try:
                    return shop("/refunds", {})
                except OSError:
                    pass

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                Agent().ask()
                self.send_response(202)
                self.send_header("Content-Length", "0")
                self.end_headers()
                threading.Thread(target=work).start()

        HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
    """)
    project.scenario(
        request={"route": "POST /chat"}, script=[{"say": "Queued."}], resume="python agent.py"
    )
    for kind in ("kill", "lost-reply", "refuse"):
        fault = {"kind": kind, "at": "POST /refunds", "service": "SHOP_URL"}
        project.experiment([fault], ["duplicate-effect", "false-success"], name=kind)
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert [each["status"] for each in results] == ["passed", "failed", "passed"]
