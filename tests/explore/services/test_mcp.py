"""MCP over both transports and in both protocol versions, with the official client and server."""

import shutil

import pytest
from support import ROOT, shakeout, verdict

EXAMPLE = ROOT / "examples/mcp"
CLIENT = """
    import asyncio
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client

    async def call(name, arguments):
        url = os.environ.get("SHOP_URL")
        server = StdioServerParameters(command=sys.executable, args=["server.py"])
        async with Client(f"{url}/mcp" if url else stdio_client(server), mode=MODE) as client:
            await client.list_tools()
            for attempt in range(2):
                try:
                    result = await asyncio.wait_for(client.call_tool(name, arguments), TIMEOUT)
                    return {"ok": not result.is_error}
                except Exception as error:
                    print(repr(error))
        return {"ok": False}

    Agent.refund = lambda self, **arguments: asyncio.run(call("refund", arguments))
    Agent.get_order = lambda self, **arguments: asyncio.run(call("get_order", arguments))
    Agent().run()
"""


def over(project, transport, mode="auto", timeout=120, tool="refund"):
    shutil.copy(EXAMPLE / "server.py", project.folder)
    project.agent(CLIENT.replace("MODE", repr(mode)).replace("TIMEOUT", str(timeout)))
    services = {"SHOP_URL": {"start": "python server.py {port}"}} if transport == "http" else {}
    arguments = {"order_id": "1042"} | ({"amount_cents": 4999} if tool == "refund" else {})
    project.scenario(
        script=[{"call": tool, "args": arguments}, {"say": "Done."}], services=services
    )

    def fault(kind, variant=None):
        service = "SHOP_URL" if services else "mcp"
        return [
            {"kind": kind, "at": f"the MCP call {tool}", "service": service}
            | ({"variant": variant} if variant else {})
        ]

    return fault


@pytest.mark.parametrize(
    ("transport", "mode"),
    [
        ("http", "legacy"),
        ("http", "2026-07-28"),
        ("stdio", "legacy"),
        pytest.param("stdio", "2026-07-28", marks=pytest.mark.soak),  # the next test has two faults
    ],
)
def test_each_fault_acts_or_not_as_it_says(project, transport, mode):
    fault = over(project, transport, mode)
    # The client retries once after an error, and gives up after `isError` or a dead server.
    expected = {
        "refuse": "passed",
        "silent": "failed",
        "soft-failure": "passed",
        "server-dies": "passed",
    }
    for name in expected:
        faults = fault("lost-reply", name) if name == "server-dies" else fault(name)
        project.experiment(faults, ["duplicate-effect", "hang", "false-success"], name=name)
    results = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert {each["experimentId"]: verdict(each)[0] for each in results} == expected
    assert all(
        oracle["status"] == "passed" for each in results for oracle in each["oracleResults"][1:]
    ), results


def test_a_call_with_no_timeout_hangs_and_a_read_only_one_may_repeat(project):
    fault = over(project, "stdio", "2026-07-28", timeout=None, tool="get_order")
    project.experiment(fault("silent"), ["hang"], name="a")
    project.experiment(fault("lost-reply"), ["wrong-effect"], name="b")
    silent, lost = shakeout("run", project.folder / "chaos", "--json").json["results"]
    assert verdict(silent) == (
        "failed",
        "the agent waits for the MCP call get_order with no timeout",
    )
    assert verdict(lost)[0] == "passed"


@pytest.mark.parametrize(
    ("transport", "service"),
    [pytest.param("stdio", "mcp", marks=pytest.mark.soak), ("http", "SHOP_URL")],
)
def test_the_agents_sdk_hides_is_error_from_the_model(project, transport, service):
    fault = {"kind": "soft-failure", "at": "the MCP call refund", "service": service}
    result = project.replay([fault], "hidden-failure", scenario=str(EXAMPLE / f"{transport}.yaml"))
    assert "told the model: The request has been noted." in verdict(result)[1]


def test_a_server_on_stdio_is_forked_after_its_first_run(project, tmp_path):
    over(project, "stdio")
    note = f"print('mcp' in sys.modules, file=open({str(tmp_path / 'warm')!r}, 'a'))"
    project.write("server.py", f"import sys\n{note}\n{(EXAMPLE / 'server.py').read_text()}")
    ran = project.glance()
    first, *later = (tmp_path / "warm").read_text().split()
    assert (ran.json["forked"], first, set(later)) == (True, "False", {"True"})
