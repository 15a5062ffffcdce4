"""What the relay reports of MCP calls over stdio."""

import pytest
from launched import launch

from shakeout.launch.inside._shakeout.mcp_relay import server_name
from shakeout.wire import mcp

SERVER = """
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    call = request.get("params") or {}
    result = {"content": [], "resultType": "complete"}
    if request["method"] == "tools/list":
        tools = [{"name": "refund", "inputSchema": {"type": "object"}}]
        result = {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    elif call.get("arguments") and "requestState" not in call:
        result = {"resultType": "input_required", "requestState": "asked"}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""
CLIENT = """
    import asyncio, os, sys
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client

    def connect(name):
        arguments = [os.path.abspath("server.py"), name, os.environ["URL"]]
        server = StdioServerParameters(command=sys.executable, args=arguments)
        return Client(stdio_client(server), mode="2026-07-28")

    async def main():
        async with connect("a") as a, connect("b") as b:
            await a.list_tools()
            await asyncio.wait_for(a.call_tool("refund", {}), 60)
            await b.call_tool("refund", {"large": True})

    asyncio.run(main())
"""


def test_a_call_names_its_server_its_line_and_its_answer(tmp_path):
    (tmp_path / "server.py").write_text(SERVER)
    report = launch(tmp_path, CLIENT)
    a, b = (f"server.py {name} http://127.0.0.1" for name in "ab")
    begun, ended = report.about("begin"), report.about("end")
    assert [each["server"].partition(" ")[2] for each in begun] == [a, b, b]
    assert report.about("mcp-tools")[0]["server"] == begun[0]["server"]
    assert [report.lines(each["frames"]) for each in begun] == [
        ['await asyncio.wait_for(a.call_tool("refund", {}), 60)', "asyncio.run(main())"],
        *[['await b.call_tool("refund", {"large": True})', "asyncio.run(main())"]] * 2,
    ]
    assert [each["ok"] for each in ended] == [True, False, True]
    assert [mcp.asks_for_input(each["answer"]) for each in ended] == [False, True, False]


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (["/usr/bin/npx", "files", "/w/root/data"], "npx files /data"),
        (["server", "--log=/w/tmp/x8f3/log", "-v"], "server --log=$TMPDIR -v"),
        (["server", "postgres://localhost:4001/shakeout_1"], "server postgres://localhost/$DB"),
        ("server", "server"),
    ],
)
def test_a_servers_name_holds_nothing_of_one_run(command, name):
    settings = {"private": "/w/", "mirror": "/w/root", "databases": {"shakeout_1": "DB"}}
    assert server_name(command, settings) == name
