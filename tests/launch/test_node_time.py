"""Skipping time in Node, and the lines behind its requests."""

import json

import pytest
from support import SCRIPT, require, verdict

STALL = [{"kind": "stall", "at": "the plain reply"}]
PRELUDE = """\
import http from "node:http"; import assert from "node:assert";
const url = process.env.OPENAI_BASE_URL + "/chat/completions";
const body = JSON.stringify({model: "m", messages: [{role: "user", content: "Hi"}]});
const ask = async (options) => (await fetch(url, {method: "POST", body, ...options})).json();
"""


@pytest.fixture
def node(project):
    require("node")

    def write(source, **settings):
        project.write("agent.mjs", PRELUDE + source)
        project.scenario(**{"command": "node agent.mjs", "script": SCRIPT[-1:]} | settings)

    return write


def test_every_kind_of_timer_is_skipped_in_order_and_every_clock_moves(project, node):
    node("""
        import {setTimeout as sleep} from "node:timers/promises";
        const clocks = [Date.now, () => +new Date(), () => performance.now(),
            () => Number(process.hrtime.bigint()) / 1e6, () => process.uptime() * 1000];
        const before = clocks.map((read) => read()), rung = [];
        AbortSignal.timeout(300_000).onabort = () => rung.push("abort");
        const put_off = setTimeout(() => rung.push("refreshed"), 250_000);
        setTimeout(() => put_off.refresh(), 100_000);
        clearTimeout(setTimeout(() => rung.push("cleared"), 1000));
        setInterval(() => rung.push("tick"), 200_000).unref();
        await sleep(500_000);
        assert.deepEqual(rung, ["tick", "abort", "refreshed", "tick"]);
        clocks.forEach((read, i) => assert(Math.abs(read() - before[i] - 550_000) < 50_100));
        await ask();
        setTimeout(() => process.exit(1), 5000).unref();
    """)
    ran = project.glance()
    assert (ran.code, ran.json["timeSkipped"]) == (0, True), ran.stderr


def test_time_does_not_jump_over_real_work(project, node):
    node("""
        import {execFile} from "node:child_process"; import {pbkdf2} from "node:crypto";
        import {Worker} from "node:worker_threads"; import {once} from "node:events";
        const limit = setTimeout(() => process.exit(1), 600_000);
        await new Promise((done) => pbkdf2("a", "b", 100_000, 64, "sha512", done));
        await new Promise((done) => execFile("sleep", ["0.2"], done));
        await once(new Worker("setTimeout(() => {}, 200)", {eval: true}), "exit");
        clearTimeout(limit);
        await ask();
    """)
    ran = project.glance()
    assert (ran.code, ran.json["timeSkipped"]) == (0, True), ran.stderr


REQUEST = 'http.request(url, {method: "POST", %s}, (reply) => reply.resume())'


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (REQUEST % "agent: false" + ".end(body)", "failed"),
        (
            REQUEST % "timeout: 600_000" + '.on("timeout", () => process.exit(1)).end(body)',
            "passed",
        ),
        ("await ask()", "passed"),  # undici gives up after 600 ticks
    ],
    ids=["no timer", "socket timeout", "undici"],
)
def test_a_stall_is_a_hang_only_where_no_timer_ends_it(project, node, source, status):
    node(source)
    assert verdict(project.replay(STALL))[0] == status


def test_a_finding_names_the_line_that_made_the_request(project, node):
    project.write(
        "node_modules/sdk/index.js",
        """
        exports.post = (url) => new Promise((done, fail) =>
            setTimeout(() => fetch(url, {method: "POST"}).then(done, fail), 1));
        """,
    )
    node("""import {post} from "sdk";
        await ask();
        const refund = () => post(process.env.SHOP_URL + "/refunds");
        await refund().catch(refund);
    """)
    (finding, *_) = project.explore("--max-trials", 8, "--jobs", 1).json["findings"]
    assert (finding["origin"][0]["file"], finding["origin"][0]["line"]) == ("agent.mjs", 7)


def test_a_line_of_compiled_code_is_named_as_it_was_written(project, node):
    # Every line of the output comes from line 16 of agent.ts.
    lines = {"version": 3, "sources": ["agent.ts"], "names": [], "mappings": "AAeA" + ";AAAA" * 20}
    project.write("agent.map", json.dumps(lines))
    project.write("agent.ts", "")
    node("""await ask();
        const refund = () => fetch(process.env.SHOP_URL + "/refunds", {method: "POST"});
        await refund().catch(refund);
        //# sourceMappingURL=agent.map
    """, command="node --enable-source-maps agent.mjs")  # fmt: skip
    (finding, *_) = project.explore("--max-trials", 8, "--jobs", 1).json["findings"]
    assert (finding["origin"][0]["file"], finding["origin"][0]["line"]) == ("agent.ts", 16)
