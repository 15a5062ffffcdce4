"""Only a tool that was seen to wait, with no bound of its own, can go silent."""

import pytest
from launched import launch

PRELUDE = """
import asyncio, contextlib, http.client, logging, os, queue, select, signal, socket, sqlite3
import subprocess, threading, time, httpx
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

URL = os.environ["URL"]
ADDRESS = ("127.0.0.1", int(URL.rpartition(":")[2]))
logging.basicConfig(level=logging.INFO)
cursor = sqlite3.connect("shop.db").cursor()
kept = http.client.HTTPConnection(*ADDRESS)
kept.connect()
pool, client = ThreadPoolExecutor(), httpx.AsyncClient(timeout=60)
urlopen(URL).read()  # a reply of the model, at which the tools are found
"""
NEVER_WAIT = [
    "logging.info('a'); print('b')",
    "open('notes', 'w').write('a'); os.stat('notes')",
    "sum(abs(each) for each in range(100_000))",
    "1 / 0",
    "sqlite3.connect('other.db').close()",
    "cursor.execute('select 1')",
    "threading.Lock().acquire(); (q := queue.Queue()).put(1); q.get()",
    "threading.Event().wait(0.001)",
    "threading.Thread(target=time.sleep, args=[0.001]).start()",
    "pool.submit(time.sleep, 0.01).result(timeout=60)",
    "time.sleep(0)",
    "signal.alarm(60); time.sleep(0.001); signal.alarm(0)",
    "urlopen(URL, timeout=60).read()",
    "socket.socket(type=socket.SOCK_DGRAM).connect(ADDRESS)",
    "subprocess.run(['sleep', '0.01'], timeout=60)",
    "subprocess.run(['echo'], capture_output=True, timeout=60)",
    "asyncio.run(asyncio.wait_for(asyncio.sleep(0.001), 60))",
    "await asyncio.sleep(0)",
    "await asyncio.Lock().acquire()",
    "await asyncio.wait_for(asyncio.sleep(0.001), 60)",
    "await asyncio.wait_for(asyncio.to_thread(time.sleep, 0.001), 60)",
    "await asyncio.wait_for(asyncio.Event().wait(), 0.001)",
    "await asyncio.gather(asyncio.wait_for(asyncio.sleep(0.001), 60))",
    "await client.get(URL)",
]
WAIT = [
    "time.sleep(0.001)",
    "time.sleep(0.001); 1 / 0",
    "socket.create_connection(ADDRESS).close()",
    "kept.request('GET', '/'); kept.getresponse().read()",
    "select.select([], [1], [])",
    "subprocess.run(['true'])",
    "os.system('true')",
    "(thread := threading.Thread()).start(); thread.join()",
    "threading.Timer(0.2, (event := threading.Event()).set).start(); event.wait()",
    "asyncio.run(asyncio.sleep(0.001))",
    "await asyncio.sleep(0.001)",
    "await asyncio.sleep(0); time.sleep(0.001)",
    "await asyncio.wait_for(asyncio.sleep(0.001), 60); await asyncio.sleep(0.001)",
]


@pytest.fixture(scope="module")
def ends(tmp_path_factory):
    """One process calls a tool for each body."""
    bodies = {f"tool{number}": body for number, body in enumerate(NEVER_WAIT + WAIT)}
    source = PRELUDE
    for name, body in bodies.items():
        source = f"{'async ' * ('await' in body)}def {name}(): {body}\n{source}"
        call = f"asyncio.run({name}())" if "await" in body else f"{name}()"
        source += f"with contextlib.suppress(ZeroDivisionError, TimeoutError): {call}\n"
    report = launch(tmp_path_factory.mktemp("tools"), source, tools=list(bodies))
    of_tools = (each for each in report.about("end") if "has_exited" not in each)
    return dict(zip(bodies.values(), of_tools, strict=True))


@pytest.mark.parametrize("body", NEVER_WAIT + WAIT)
def test_only_an_unbounded_wait_counts(ends, body):
    assert ends[body]["can_block"] == (body in WAIT)
