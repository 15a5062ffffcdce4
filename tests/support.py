"""Drives the real command line on agents written into a temporary folder."""

import json
import os
import re
import shutil
import socket
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import warm_command
import yaml

ROOT = Path(__file__).parent.parent
SHAKEOUT = [sys.executable, "-m", "shakeout"]
SCRIPT = [
    {"call": "get_order", "args": {"order_id": "1042"}},
    {"call": "refund", "args": {"order_id": "1042", "amount_cents": 4999}},
    {"say": "Your refund is on its way."},
]
ROUTES = {"GET /orders/1042": {"id": "1042", "total_cents": 4999}, "POST /refunds": {"ok": True}}


@dataclass
class Ran:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.stdout, self.stderr
        return json.loads(self.stdout)

    @property
    def found(self):
        """Each trigger of each finding, as (oracle, assumes, fault kinds...)."""
        return {
            (each["oracle"], each["assumes"], *kinds)
            for each in self.json["findings"]
            for kinds in _triggers(each)
        }

    def finding(self, oracle, *kinds, assumes=None):
        """The first that these faults trigger."""
        matches = [
            each
            for each in self.json["findings"]
            if (each["oracle"], each["assumes"]) == (oracle, assumes) and kinds in _triggers(each)
        ]
        assert matches, (self.found, self.json["problem"])
        return matches[0]

    @property
    def notes(self):
        return "\n".join(self.json["notes"])

    @property
    def problem(self):
        assert (self.code, self.json["status"]) == (3, "inconclusive"), self.stderr
        return self.json["problem"]["message"]


def _triggers(finding):
    return [tuple(f["kind"] for f in faults) for faults in (finding["faults"], *finding["alsoAt"])]


def environment(**more):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path} | more


def shakeout(*arguments, cwd=None, env=None, timeout=900):
    done = warm_command.run([*map(str, arguments)], cwd, environment(**env or {}), timeout)
    assert "/shakeout/cli/" not in done.stderr, f"a traceback reached the user:\n{done.stderr}"
    return Ran(done.returncode, done.stdout, done.stderr)


class Project:
    def __init__(self, home):
        self.folder = home / "project"
        self.out = home / "out"
        self.folder.mkdir()
        shutil.copy(ROOT / "tests/agents/kit.py", self.folder)
        self.agent("Agent().run()")
        self.scenario()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def agent(self, source):
        self.write("agent.py", "from kit import *\n" + textwrap.dedent(source))

    def broken(self, methods):
        """The careful agent with some of its parts replaced."""
        body = textwrap.indent(textwrap.dedent(methods), "    ")
        self.agent(f"class Broken(Agent):\n{body}\nBroken().run()\n")

    def scenario(self, **keys):
        usual = {
            "command": "python agent.py",
            "script": SCRIPT,
            "services": {"SHOP_URL": {"routes": ROUTES}},
        }
        self.write("shakeout.yaml", yaml.safe_dump(usual | keys))

    def explore(self, *flags, env=None):
        usual = ("--json", "--out", self.out, "--depth", 1)  # a later flag wins
        return shakeout("explore", *usual, *flags, cwd=self.folder, env=env)

    def glance(self, *flags, env=None):
        """The clean runs and one fault."""
        return self.explore("--max-trials", "1", "--partial", "--jobs", "1", *flags, env=env)

    def experiment(self, faults, oracles=("hang",), name="one", **keys):
        document = {
            "id": name,
            "description": "A test.",
            "seed": name,
            "layer": "L1-model-runtime",
            "scenario": "../shakeout.yaml",
            "faults": faults,
            "oracles": [{"name": each} for each in oracles],
            "target": {"adapter": "agent", "selector": {}},
            "trigger": {"when": "before"},
            "timeoutMs": 600_000,
            "safety": {"allowedEnvironments": ["test"]},
        }
        return self.write(f"chaos/{name}.yaml", yaml.safe_dump(document | keys, sort_keys=False))

    def replay(self, faults, *oracles, flags=(), **keys):
        """The result of running one hand-written experiment."""
        path = self.experiment(faults, oracles or ("hang",), **keys)
        return shakeout("run", path, "--json", *flags).json["results"][0]


def verdict(result):
    assert "error" not in result, result["error"]
    return result["status"], result["oracleResults"][0]["message"]


@contextmanager
def listener():
    """A loopback port of our own, and the list of connections that reached it."""
    arrivals = []
    with socket.create_server(("127.0.0.1", 0)) as server:

        def accept():
            while True:
                try:
                    connection, _ = server.accept()
                except OSError:
                    return
                with connection:
                    arrivals.append(connection.recv(65536))
                    connection.sendall(
                        b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\n{}"
                    )

        threading.Thread(target=accept, daemon=True).start()
        try:
            yield server.getsockname()[1], arrivals
        finally:
            server.shutdown(socket.SHUT_RDWR)


def wait_until(condition, seconds=120):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)
    return found


def blocks(page, kind=None):
    """The fenced blocks of a page of the manual: those of one kind, or else (kind, text) pairs."""
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    return [text for each, text in found if each == kind] if kind else found


def shown_scenario(key):
    """The first with this key in the reference, after the long example that opens it."""
    shown = map(yaml.safe_load, blocks("docs/scenarios.md", "yaml")[1:])
    return next(each for each in shown if key in each)


def require(program):
    if shutil.which(program) is None:
        pytest.skip(f"{program} is not installed; `make programs` installs it where it can")
