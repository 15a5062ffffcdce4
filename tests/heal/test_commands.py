import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, suppress

import pytest
import redis
from servers import free_port, wait_for_port
from support import ROOT, SHAKEOUT, blocks, environment, shakeout
from typer.testing import CliRunner

from shakeout.base.errors import InputError
from shakeout.cli.main import app
from shakeout.heal.client import call
from shakeout.heal.gates.approvals import make_token
from shakeout.heal.signing import LocalSigner, read_signer
from shakeout.report.heal_page import drill_page

PAGE = (ROOT / "docs/heal.md").read_text()


@pytest.mark.parametrize("stores", ["embedded", "real"])
def test_the_drill(tmp_path, request, stores):
    flags = []
    if stores == "real":
        cache = request.getfixturevalue("redis_url")
        flags = ["--redis", cache, "--postgres", request.getfixturevalue("postgres").new_database()]
    ran = shakeout("heal", "drill", "--json", "--out", tmp_path, *flags)
    assert ran.code == 0, ran.stderr
    result = ran.json
    phases = {each["name"]: each for each in result["phases"]}
    assert phases["baseline"]["hitRate"] == 1
    assert (phases["outage"]["requests"], phases["outage"]["poolPeak"]) == (50, 2)
    assert phases["outage"]["errors"] >= 15
    assert (phases["mitigated"]["errors"], phases["mitigated"]["hitRate"] < 0.8) == (0, True)
    assert phases["mitigated"]["ok"] >= 48 > phases["token-bucket"]["ok"]
    assert result["credit"]["restart-pool"] < 0 < result["credit"]["concurrency-limit"]
    assert result["evictions"] >= 15
    assert shakeout("heal", "audit", "--verify", "--state", tmp_path).code == 0
    if flags:
        with redis.from_url(cache) as client:
            assert (client.dbsize(), client.config_get("maxmemory")) == (0, {"maxmemory": "0"})
            client.set("precious", 1)
            assert "empty server" in shakeout("heal", "drill", "--out", tmp_path, *flags).stderr
    else:
        result["lesson"]["advice"] = "<script>\x1b"
        assert "&lt;script&gt;\\x1b" in drill_page(result)
        log = tmp_path / "audit.jsonl"
        log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
        cut = shakeout("heal", "audit", "--verify", "--state", tmp_path)
        assert (cut.code, "cut short" in cut.stdout) == (1, True)


def test_either_process_may_be_killed(tmp_path):
    service, port, state = free_port(), free_port(), tmp_path / ".shakeout/heal"
    for name in ("first", "second"):
        LocalSigner().save(tmp_path / f"{name}.key")
    (tmp_path / "heal.yaml").write_text("approvers: {first: first.pub, second: second.pub}")
    serve = [*SHAKEOUT, "heal", "serve", f"--upstream=http://127.0.0.1:{service}", "--act"]
    serve += [f"--port={port}", "--control-port=0", "--config=heal.yaml"]

    def start(*command):
        process = subprocess.Popen(command, cwd=tmp_path, env=environment())
        stack.callback(stack.enter_context(process).terminate)
        return process

    def status_of_a_new_healer(old=None):
        while gateway.poll() is None:
            with suppress(InputError):
                if (now := call(state, "/status"))["processes"]["healer"] != old:
                    return now
            time.sleep(0.05)
        raise AssertionError("the gateway ended")

    with ExitStack() as stack:
        start(sys.executable, ROOT / "examples/heal/service.py", str(service))
        gateway = start(*serve)
        change = {"action": "coalesce", "params": {}}
        gateway_id = status_of_a_new_healer()["id"]
        call(state, "/proposals", {"change": change})
        change["exception"] = "a test"
        token = make_token(read_signer(tmp_path / "first.key"), "propose", change, gateway_id)
        call(state, "/proposals", {"change": change, "token": token})
        call(state, "/acting", {"acting": False})
        now = before = call(state, "/status")
        assert (len(before["patches"]), before["requests"][-1]["state"]) == (1, "PENDING")
        wait_for_port(service)
        for victim in ("healer", "gateway"):
            os.kill(now["processes"][victim], signal.SIGKILL)
            if victim == "gateway":
                gateway.wait()
                gateway = start(*serve)
                wait_for_port(port)
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/") as got:
                assert got.status == 200
            now = status_of_a_new_healer(now["processes"]["healer"])
            for kept in ("patches", "requests", "acting"):
                assert now[kept] == before[kept], victim


def test_the_manual(tmp_path, monkeypatch):
    """Runs each command of its `sh` blocks, bar the drill, with free ports for those shown."""
    shutil.copytree(ROOT / "examples/heal", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    ports = {shown: str(free_port()) for shown in ("8000", "8001", "8080")}

    def localised(text):
        return re.sub("|".join(ports), lambda found: ports[found[0]], text)

    config = (tmp_path / "heal.yaml").read_text()
    assert config in PAGE
    (tmp_path / "heal.yaml").write_text(localised(config))
    state, servers, said = tmp_path / ".shakeout/heal", [], {}
    lines = "".join(blocks("docs/heal.md", "sh")).splitlines()
    try:
        for line in (each.partition(" #")[0].strip() for each in lines if "heal drill" not in each):
            words = shlex.split(localised(line))
            if words[0] == "python":
                servers.append(subprocess.Popen([sys.executable, *words[1:-1]], cwd=tmp_path))
                wait_for_port(int(words[2]))
            elif words[2] == "serve":
                command = [*SHAKEOUT, *words[1:-1], "--port", ports["8080"], "--control-port", "0"]
                servers.append(subprocess.Popen(command, cwd=tmp_path, env=environment()))
                while not (state / "control.url").exists():
                    assert servers[-1].poll() is None
                    time.sleep(0.05)
                for item in range(20):
                    with urllib.request.urlopen(
                        f"http://127.0.0.1:{ports['8080']}/{item % 10}"
                    ) as got:
                        assert json.load(got)["path"] == f"/{item % 10}"
            else:
                if "ID" in words:
                    words[words.index("ID")] = call(state, "/status")["requests"][-1]["id"]
                ran = CliRunner().invoke(app, words[1:], catch_exceptions=False)
                assert ran.exit_code == (1 if "refill=5" in line else 0), (line, ran.output)
                said[words[2]] = said.get(words[2], "") + ran.stdout + ran.stderr

        def as_json(*words):
            line = ["heal", *map(str, words), "--json"]
            document = json.loads(CliRunner().invoke(app, line, input="y\n").stdout)
            assert document["schemaVersion"] == 1
            return document

        change = {"action": "coalesce", "params": {}, "exception": "a test"}
        signer, gateway = read_signer(tmp_path / "first.key"), call(state, "/status")["id"]
        token = make_token(signer, "propose", change, gateway)
        name = call(state, "/proposals", {"change": change, "token": token})["id"]
        assert [each["id"] for each in as_json("approve")["requests"]] == [name]
        own, other = (
            as_json("approve", name, "--key", tmp_path / f"{who}.key")
            for who in ("first", "second")
        )
        assert (own["refused"]["code"], other["approvers"]) == (
            "PROPOSER_CANNOT_APPROVE",
            ["second"],
        )
        assert (as_json("act", "off")["acting"], as_json("rollback")["removed"]) == (False, False)
        servers[-1].send_signal(signal.SIGTERM)
        assert servers[-1].wait(60) == 130
    finally:
        for each in servers:
            each.kill()
            each.wait()
    assert "mounted as patch" in said["propose"]
    assert "SLA_FLOOR_BREACH" in said["propose"]
    assert "traffic-shaper" in said["approve"]
    assert "APPROVED: stored" in said["approve"]
    assert said["red-team"].count("passed") == 2
    idle = shakeout("heal", "status", cwd=tmp_path)
    assert (idle.code, "no gateway is running" in idle.stderr) == (2, True)
