"""The cost of a complete verdict, beside the first release. Name rows to run only those."""

import contextlib
import functools
import hashlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from targets import judge, show

ROOT = Path(__file__).resolve().parent.parent
RELEASED = "103f65a"
DEPTH_1 = ("--depth", "1", "--max-trials", "100000")
Target = tuple[str, float, str, float]


@dataclass
class Cost:
    cpu: float  # seconds, of Shakeout and everything that it started
    wall: float
    megabytes: float  # the peak of Shakeout's own process
    result: dict

    @property
    def per_trial(self) -> float:
        return self.cpu / self.result["trials"]


class Bench:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._sources = {"now": ROOT / "src", "released": home / "src"}
        # Both versions run on the same libraries, so only Shakeout's own code differs.
        archive = subprocess.check_output(["git", "archive", RELEASED, "src"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", home], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", home / "src"], check=True)

    def search(self, version: str, scenario: Path, *flags: str) -> Cost:
        out = Path(tempfile.mkdtemp(dir=self._home))
        before, began, peak = _childrens_cpu(), time.perf_counter(), 0
        others: dict[int, float] = {}
        process = psutil.Popen(
            [sys.executable, "-m", "shakeout", "explore", scenario, "--out", out, *flags],
            env=os.environ | {"PYTHONPATH": str(self._sources[version])},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
                # A set-up's parent is killed and never waited for, so rusage lacks its runs.
                for parent in (each for warm in process.children() for each in warm.children()):
                    if _is_a_fork(parent) and parent.cpu_times().children_user:
                        others[parent.pid] = sum(parent.cpu_times()[:4])
            time.sleep(0.1)
        cpu = _childrens_cpu() - before + sum(others.values())
        result = json.loads((out / "result.json").read_text())
        cost = Cost(cpu, time.perf_counter() - began, peak / 1e6, result)
        name = f"{scenario.parent.name}, {version}, {result['trials']} trials"
        show(name, cost.cpu, f"s of CPU, {cost.wall:.1f} s in all")
        return cost

    def both(self, scenario: Path, *flags: str) -> tuple[Cost, Cost]:
        return self.search("released", scenario, *flags), self.search("now", scenario, *flags)

    def project(self, name: str, program: str, calls: int, **settings: object) -> Path:
        """One of the model's `calls`, in the middle, is to the tool that retries blindly."""
        folder = shutil.copytree(ROOT / "bench/searched", self._home / name)
        script = [{"call": "get_order", "args": {"order_id": str(n)}} for n in range(calls - 1)]
        script[len(script) // 2]["call"] = "refund"
        routes = {f"GET /orders/{n}": {"id": n} for n in range(calls - 1)}
        scenario = {
            "command": [sys.executable, program],
            "script": [*script, {"say": "The broken order is refunded."}],
            "services": {"SHOP_URL": {"routes": routes | {"POST /refunds": {"ok": True}}}},
        }
        (folder / "shakeout.yaml").write_text(json.dumps(scenario | settings))
        return folder / "shakeout.yaml"

    @functools.cached_property
    def forty_calls(self) -> tuple[Path, Cost]:
        scenario = self.project("40-calls", "long_agent.py", 40)
        return scenario, self.search("now", scenario, *DEPTH_1)

    def node_example(self) -> Path:
        folder = shutil.copytree(ROOT / "examples/node", self._home / "node")
        agent = folder / "agent.js"
        assert agent.read_text().count("{ timeout: 2000 }") == 1
        agent.write_text(agent.read_text().replace("{ timeout: 2000 }", ""))
        subprocess.run(["npm", "install", "--no-audit", "--silent"], cwd=folder, check=True)
        return folder / "shakeout.yaml"


def forty_calls(bench: Bench) -> list[Target]:
    scenario, now = bench.forty_calls
    released = bench.search("released", scenario, *DEPTH_1)
    found = sum(each["oracle"] == "duplicate-effect" for each in now.result["findings"])
    return [
        ("40 calls: CPU, released over now", released.cpu / now.cpu, ">=", 10),
        ("40 calls: blind retries found", found, ">=", 1),
    ]


def two_hundred_calls(bench: Bench) -> list[Target]:
    long = bench.search("now", bench.project("200-calls", "long_agent.py", 200), *DEPTH_1)
    return [
        ("200 calls: CPU over 40 calls", long.cpu / bench.forty_calls[1].cpu, "<=", 8),
        ("200 calls: peak memory, MB", long.megabytes, "<", 300),
    ]


def typer(bench: Bench) -> list[Target]:
    released, now = bench.both(bench.project("typer", "typer_agent.py", 2), *DEPTH_1)
    return [
        ("typer: a trial's CPU, released over now", released.per_trial / now.per_trial, ">=", 10)
    ]


def fastapi(bench: Bench) -> list[Target]:
    began = time.process_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 1_000_000)
    env = {"SET_UP_ROUNDS": str(int(2 * 1_000_000 / (time.process_time() - began)))}
    request = {"route": "POST /chat"}
    scenario = bench.project("fastapi", "fastapi_agent.py", 2, request=request, env=env)
    released, now = bench.both(scenario, *DEPTH_1)
    ratio = released.per_trial / now.per_trial
    return [("FastAPI: a trial's CPU, released over now", ratio, ">=", 10)]


def framework(name: str, example: str, bench: Bench) -> list[Target]:
    released, now = bench.both(ROOT / f"examples/refunds/{example}.yaml", *DEPTH_1)
    return [
        (f"{name}: a trial's CPU, released over now", released.per_trial / now.per_trial, ">=", 2),
        (f"{name}: all CPU, released over now", released.cpu / now.cpu, ">=", 1),
    ]


def guarded(bench: Bench) -> list[Target]:
    costs = [bench.both(each) for each in sorted(ROOT.glob("examples/guarded/*/shakeout.yaml"))]
    released, now = (max(each.cpu for each in version) for version in zip(*costs, strict=True))
    return [("The slowest guarded example: CPU, released over now", released / now, ">=", 5)]


def node(bench: Bench) -> list[Target]:
    released, now = bench.both(bench.node_example(), *DEPTH_1)
    return [
        ("Node: wall time, released over now", released.wall / now.wall, ">=", 5),
        ("Node: unknown trials", len(now.result["unknown"]), "<=", 0),
    ]


ROWS = {
    "40-calls": forty_calls,
    "200-calls": two_hundred_calls,
    "typer": typer,
    "fastapi": fastapi,
    "langchain": functools.partial(framework, "LangChain", "langchain_streaming"),
    "pydantic-ai": functools.partial(framework, "pydantic-ai", "pydantic_ai_streaming"),
    "guarded": guarded,
    "node": node,
}


def _childrens_cpu() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _is_a_fork(process: psutil.Process) -> bool:
    return process.cmdline() == process.parent().cmdline()


def main(names: list[str]) -> int:
    if unknown := [each for each in names if each not in ROWS]:
        sys.exit(f"No row is called {unknown[0]}. There are: {', '.join(ROWS)}.")
    with tempfile.TemporaryDirectory() as home:
        bench = Bench(Path(home))
        return max([judge(*ROWS[name](bench)) for name in names or ROWS])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
