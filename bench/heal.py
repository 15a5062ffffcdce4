"""The gateway beside direct calls and nginx, and replay's speed and foresight."""

import asyncio
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import uvloop
from servers import free_port, wait_for_port
from targets import judge, show

from shakeout.heal.changes import Change
from shakeout.heal.drill.driver import SALE, SCOPE
from shakeout.heal.drill.shop import Shop
from shakeout.heal.drill.stores import EmbeddedCache, database
from shakeout.heal.gateway.patches import sign_patch
from shakeout.heal.gateway.server import Gateway
from shakeout.heal.learning.red_team import Visit, burst
from shakeout.heal.learning.replay import ServiceModel, replay
from shakeout.heal.learning.search import candidates, fit_model
from shakeout.heal.learning.trace import Trace
from shakeout.heal.settings import Config, Service
from shakeout.heal.signing import LocalSigner
from shakeout.heal.traffic import Arrival, Figures

SHAKEOUT = [sys.executable, "-m", "shakeout", "heal"]
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off; keepalive_requests 1000000;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t;
  uwsgi_temp_path t; scgi_temp_path t;
  upstream service { server 127.0.0.1:%(direct)d; keepalive 8; }
  server { listen 127.0.0.1:%(port)d; location / { %(answer)s } }
}
"""
PASS_ON = 'proxy_pass http://service; proxy_http_version 1.1; proxy_set_header Connection "";'
BUCKET = Change("token-bucket", {"capacity": 10, "refill": 40})
COALESCE = Change("coalesce")
LIMIT = Change("concurrency-limit", {"limit": 2, "queue": 500, "waitMs": 5000})


def median_latencies(folder: Path) -> dict[str, float]:
    """One kept connection to each, taking turns, so that all meet the same noise."""
    ports = {name: free_port() for name in ("direct", "nginx", "gateway", "patched gateway")}
    with ExitStack() as stack:
        lines = {}
        for name, port in ports.items():
            home = folder / name
            home.mkdir()
            if "gateway" in name:
                command = [*SHAKEOUT, "serve", "--upstream", f"http://127.0.0.1:{ports['direct']}"]
                command += ["--act", "--port", str(port), "--control-port", "0"]
            else:
                answer = PASS_ON if name == "nginx" else "return 200 done;"
                (home / "conf").write_text(NGINX % (ports | {"port": port, "answer": answer}))
                command = ["nginx", "-e", "stderr", "-p", str(home), "-c", "conf"]
            process = subprocess.Popen(command, cwd=home, stderr=subprocess.DEVNULL)
            stack.callback(stack.enter_context(process).terminate)
            wait_for_port(port)
        while not (home / ".shakeout/heal/control.url").exists():
            time.sleep(0.05)
        for patch in (COALESCE, LIMIT, Change("token-bucket", {"capacity": 100, "refill": 1e6})):
            command = [*SHAKEOUT, "propose", *str(patch).split()]
            subprocess.run(command, cwd=home, check=True, stdout=subprocess.DEVNULL)
        for name, port in ports.items():
            lines[name] = stack.enter_context(socket.create_connection(("127.0.0.1", port), 30))
        times = {name: [] for name in ports}
        for _ in range(30):
            for name, line in lines.items():
                for _ in range(100):
                    started, reply = time.perf_counter(), b""
                    line.sendall(b"GET /item HTTP/1.1\r\nHost: shop\r\nAccept: */*\r\n\r\n")
                    while not reply.endswith(b"done"):
                        reply += (more := line.recv(4096))
                        assert more, reply
                    times[name].append(time.perf_counter() - started)
    return {name: statistics.median(each) * 1000 for name, each in times.items()}


def replay_seconds() -> float:
    """100 s at 1,000 requests a second, on 20,000 keys that all start cold."""
    chance, model = random.Random(0), ServiceModel(20, 0.1, 0.5)
    visits = sorted((chance.random() * 100, chance.randrange(20_000)) for _ in range(100_000))
    arrivals = [Arrival(at, f"/{k}", 0, 200, 100, hit=False, shared_as=k) for at, k in visits]
    plans = candidates(model, 5000)
    started, cpu = time.perf_counter(), time.process_time()
    trace = Trace(arrivals)
    show("replay: turning 100,000 requests into arrays", time.perf_counter() - started, "s")
    replay(trace, plans, [model])
    show(f"replay: {len(plans)} policies, CPU time in all", time.process_time() - cpu, "s")
    return time.perf_counter() - started


async def worst_prediction() -> float:
    """Each plan is predicted from the unprotected recording alone, and then tried live."""
    chance, signer, misses = random.Random(0), LocalSigner(), []
    steady = [Visit(f"/inventory/{chance.randrange(100)}") for _ in range(300)]

    async def live(shop: Shop, plan: tuple[Change, ...], sale: bool) -> list[Arrival]:
        await shop.go_cold()
        gateway = Gateway(shop.url, signer.public, Config.model_validate(SCOPE))
        async with gateway.serving():
            for change in plan:
                await gateway.patches.mount(sign_patch(signer, change, 60))
            if sale:
                await burst(gateway.url, SALE, first="/lobby/50")
            else:
                await asyncio.gather(*(later(n / 100, gateway, v) for n, v in enumerate(steady)))
        return list(gateway.recorder.recent(0))

    async def later(seconds: float, gateway: Gateway, visit: Visit) -> None:
        await asyncio.sleep(seconds)
        await burst(gateway.url, [visit])

    async with Shop(EmbeddedCache(), database(None)).serving() as shop:
        for sale in (True, False):
            recorded = await live(shop, (), sale)
            trace = Trace(recorded)
            plans = [(), (BUCKET,), (COALESCE,), (LIMIT,), (COALESCE, LIMIT)]
            for outcome in replay(trace, plans, [fit_model(recorded, trace, Service())]):
                seen = Figures.of(await live(shop, outcome.plan, sale)).error_rate * 100
                predicted = outcome.figures.error_rate * 100
                name = "+".join(each.action for each in outcome.plan) or "no action"
                load = "burst" if sale else "100/s"
                show(f"{load}, {name}: live 5xx", seen, f"%, predicted {predicted:.0f}")
                misses.append(abs(seen - predicted))
    return max(misses)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        medians = median_latencies(Path(folder))
        started = time.perf_counter()
        command = [*SHAKEOUT, "drill", "--json", "--out", folder]
        drill = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        drill_seconds = time.perf_counter() - started
    for name, median in medians.items():
        show(f"median latency: {name}", median, "ms")
    return judge(
        ("the gateway adds, ms", medians["gateway"] - medians["direct"], "<", 1),
        ("with three patches it adds, ms", medians["patched gateway"] - medians["direct"], "<", 1),
        ("replay of 100,000 requests, s", replay_seconds(), "<", 2),
        ("worst error in a predicted 5xx rate, points", uvloop.run(worst_prediction()), "<=", 10),
        ("alert to mitigation, ms", drill["mitigationMs"], "<", 1800),
        ("the whole drill, s", drill_seconds, "<", 60),
    )


if __name__ == "__main__":
    sys.exit(main())
