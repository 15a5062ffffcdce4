"""Stubs, started services and running ones."""

import json
import subprocess
import sys
from urllib.request import urlopen

from support import ROUTES, verdict

SHOP = """
    import json, sys
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    refunds = []

    class Shop(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer({"id": "1042", "path": self.path, "refunds": len(refunds)})

        def do_POST(self):
            refunds.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.answer({"ok": True, "id": len(refunds)})

        def answer(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Shop)
    print(server.server_port, flush=True)
    server.serve_forever()
"""
RETRIES = """
    def refund(self, **arguments):
        try:
            return shop("/refunds", arguments)
        except OSError:
            return shop("/refunds", arguments)
"""


def test_a_started_service_is_new_in_every_trial(project):
    project.write("shop.py", SHOP)
    project.broken(
        RETRIES
        + """
    def get_order(self, order_id):
        order = super().get_order(order_id)
        assert not order.get("refunds")
        return order
    """
    )
    project.scenario(services={"SHOP_URL": {"start": "python shop.py {port}"}})
    ran = project.explore()
    assert (ran.json["unknown"], ran.json["unstable"]) == ([], [])
    assert ("duplicate-effect", None, "lost-reply") in ran.found


def test_a_service_that_does_not_start_shows_its_output(project):
    project.scenario(services={"SHOP_URL": {"start": "python -c 'raise SystemExit(\"no stock\")'"}})
    problem = project.glance().problem
    assert "SHOP_URL exited with code 1" in problem
    assert "no stock" in problem


def test_a_running_service_really_acts_on_a_lost_reply_and_not_on_a_refusal(project):
    project.broken(RETRIES + "\n    def get_order(self, order_id): return shop('/orders')")
    command = [sys.executable, project.write("shop.py", SHOP), "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as service:
        try:
            url = f"http://127.0.0.1:{int(service.stdout.readline())}/api"
            project.scenario(services={"SHOP_URL": {"url": url}})
            seen = []
            for kind in ("refuse", "lost-reply"):
                result = project.replay(
                    [{"kind": kind, "at": "POST /api/refunds"}], "duplicate-effect"
                )
                seen.append((verdict(result)[0], json.load(urlopen(url))["refunds"]))
        finally:
            service.kill()
    assert seen == [("passed", 3 + 1), ("failed", 4 + 3 + 2)]  # three clean runs come first
    assert "SHOP_URL did not answer" in project.glance().problem


def test_stubs_match_the_most_exact_route(project):
    project.agent("""
        assert shop("/orders/7") == "any"
        assert shop("/orders/7?full=yes&x=1") == "full"
        assert shop("/orders/1042/")["id"] == "1042"
        assert send(os.environ["SHOP_URL"] + "/refunds", {}).status == 201
        Agent().run()
    """)
    routes = {"GET /orders/{id}": "any", "GET /orders/*?full=yes": "full"} | ROUTES
    project.scenario(services={"SHOP_URL": {"routes": routes, "statuses": {"POST /refunds": 201}}})
    assert project.glance().code == 0


def test_parallel_requests_to_one_route_are_told_apart_by_a_field(project):
    project.broken(
        RETRIES
        + """
    def run_calls(self, calls):
        from concurrent.futures import ThreadPoolExecutor
        list(ThreadPoolExecutor().map(super().run_calls, [[c] for c in {c["id"]: c for c in calls}.values()]))
    """
    )
    calls = [{"call": "refund", "args": {"order_id": order}} for order in ("1", "2", "3")]
    project.scenario(script=[{"parallel": calls}, {"say": "Done."}])
    ran = project.explore()
    finding = ran.finding("duplicate-effect", "lost-reply")
    assert finding["faults"][0]["at"] == "POST /refunds with order_id 1"
    assert (ran.json["unknown"], ran.json["unstable"]) == ([], [])
