"""The cost of a trial, beside fresh processes and llmock."""

import asyncio
import contextlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import agent
import psutil
import uvloop
from llmock.pytest_plugin import LLMock
from llmock.testing import LLMockServer
from openai import OpenAI
from targets import judge, show

from shakeout.base.documents import Document
from shakeout.explore.log.schedule import Fault, Schedule, Site
from shakeout.explore.scenario.reading import scenario_in
from shakeout.explore.search.lab import Lab, LabOptions

HERE = Path(__file__).parent
SCENARIO = scenario_in(Document(HERE / "shakeout.yaml"))
SEARCHED = HERE.parent / "examples/refunds/openai_loop.yaml"

FIRST_CALL = Site("the reply that calls get_order")
# Each entry: our schedule, the same fault in llmock, and the requests that the agent then makes.
MIX = [
    (Schedule(), lambda mock: mock, 4),
    (
        Schedule((Fault("rate-limit", None, FIRST_CALL),)),
        lambda mock: mock.rate_limit(retry_after=1),
        5,
    ),
    (Schedule((Fault("server-error", None, FIRST_CALL),)), lambda mock: mock.fail(500), 5),
    (
        Schedule((Fault("cut", "inside-string", FIRST_CALL),)),
        lambda mock: mock.truncate(after_chunks=2),
        1,
    ),
]


async def shakeout_mix(options: LabOptions, rounds: int, *, count_warm_up: bool) -> float:
    """Seconds a trial, on one job."""
    began = time.perf_counter()
    async with Lab(SCENARIO, options) as lab:
        await lab.prepare()
        assert lab.forked != options.cold, lab.notes
        began = began if count_warm_up else time.perf_counter()
        for index in range(rounds):
            for schedule, _, requests in MIX:
                log = await lab.run(schedule, seed=str(index))
                assert log.fired == schedule.faults
                assert len(log.attempts) == requests
        return (time.perf_counter() - began) / (rounds * len(MIX))


def llmock_mix(rounds: int) -> float:
    with LLMockServer() as server:
        mock = LLMock(server)
        client = OpenAI(base_url=mock.base_url(), api_key="unused")

        def trial(add_fault, requests: int) -> None:
            add_fault(mock.reset())
            for step in SCENARIO.settings.script:
                mock.call_tool(step.call, step.args) if step.call else mock.reply(step.say)
            with contextlib.suppress(json.JSONDecodeError):
                agent.run(client)
            assert len(mock.requests) == requests

        trial(*MIX[0][1:])  # its first use is not held against it
        began = time.perf_counter()
        for _ in range(rounds):
            for _, add_fault, requests in MIX:
                trial(add_fault, requests)
        return (time.perf_counter() - began) / (rounds * len(MIX))


async def clean_trial(calls: int, jobs: int, trials: int) -> float:
    """Seconds a trial, once warm, for a script of `calls` model calls."""
    *steps, answer = SCENARIO.settings.script
    script = [*itertools.islice(itertools.cycle(steps), calls - 1), answer]
    scenario = replace(SCENARIO, settings=SCENARIO.settings.model_copy(update={"script": script}))
    async with Lab(scenario, LabOptions(jobs=jobs)) as lab:
        await lab.prepare()
        await asyncio.gather(*(lab.run(Schedule()) for _ in range(2 * jobs)))
        began = time.perf_counter()
        logs = await asyncio.gather(*(lab.run(Schedule()) for _ in range(trials)))
        assert all(len(each.attempts) == calls for each in logs)
        return (time.perf_counter() - began) / trials


def fresh_interpreter() -> float:
    command = [sys.executable, "-c", "import openai; openai.OpenAI(api_key='unused')"]
    seconds = []
    for _ in range(5):
        began = time.perf_counter()
        subprocess.run(command, check=True)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def search(trials: int, *flags: str) -> tuple[float, float]:
    """Seconds a trial for the whole command, and the peak MB of Shakeout's own process."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "shakeout", "explore", str(SEARCHED), "--out", out]
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [*command, "--max-trials", str(trials), *flags],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        result = json.loads((Path(out) / "result.json").read_text())
    assert result["findings"]
    assert result["trials"] > 0.95 * trials, result["trials"]
    return seconds / result["trials"], peak / 1e6


def main() -> int:
    forked = uvloop.run(shakeout_mix(LabOptions(), 100, count_warm_up=True))
    cold = uvloop.run(shakeout_mix(LabOptions(cold=True, real_time=True), 3, count_warm_up=False))
    peer, interpreter = llmock_mix(5), fresh_interpreter()
    sizes = [(calls, jobs) for calls in (4, 40) for jobs in (1, 2)]
    cost = {size: uvloop.run(clean_trial(*size, trials=800 // size[0])) for size in sizes}
    whole, _ = search(400)
    (_, small), (_, large) = search(200, "--depth", "3"), search(2000, "--depth", "3")
    for name, seconds in (
        ("Shakeout, one job, warm-up included", forked),
        ("Shakeout --cold --real-time", cold),
        ("llmock in process, reused client", peer),
        ("A whole 400-trial search, a trial", whole),
        ("A fresh `import openai` and client", interpreter),
        *((f"A clean trial of {c} calls, --jobs {j}", cost[c, j]) for c, j in sizes),
    ):
        show(name, seconds * 1000, "ms")
    show("Peak memory at 200 trials", small, "MB")
    return judge(
        ("Trials a second over --cold --real-time", cold / forked, ">=", 50),
        ("Trials a second over llmock", peer / forked, ">=", 10),
        ("A search's trial over a fresh import", whole / interpreter, "<", 0.1),
        ("Cost at 40 calls over 4, --jobs 1", cost[40, 1] / cost[4, 1], "<", 10),
        ("Cost at 40 calls over 4, --jobs 2", cost[40, 2] / cost[4, 2], "<", 10),
        ("Peak memory, MB", large, "<", 300),
        ("Memory at 2,000 trials over 200", large / small, "<", 1.15),
    )


if __name__ == "__main__":
    sys.exit(main())
