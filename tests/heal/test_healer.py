import asyncio
import json
import time

import pytest
from aiohttp import web
from scripted_model import Refusal, calls, says, scripted_model
from servers import free_port

from shakeout.base.errors import InputError
from shakeout.heal import traffic
from shakeout.heal.changes import Change, Refused
from shakeout.heal.client import call
from shakeout.heal.drill.driver import alert
from shakeout.heal.gates.approvals import make_token
from shakeout.heal.gates.behaviour import TEMPLATE
from shakeout.heal.gateway.server import listening
from shakeout.heal.learning import red_team
from shakeout.heal.service import running
from shakeout.heal.settings import Config, Settings
from shakeout.heal.traffic import Arrival

ALERT = json.dumps(alert("5xx for bo@shop.test")).encode()
GROW = Change("add-agent", {"name": "traffic-shaper", "parent": "supervisor"})
MODEL = "openai-chat:stand-in"


async def fine(request):
    return web.Response()


def record_an_outage(loop, requests=50, keys=15, client=lambda n: 0):
    """What the bundled shop does to a burst: twelve get a connection, and the rest time out."""
    now = time.monotonic()
    for n in range(requests):
        status, seconds = (200, 0.1 * (n // 2 + 1)) if n < 12 else (500, 0.5)
        seen = Arrival(
            now, f"/{n % keys}", client(n), status, seconds, seconds, False, (2, 2), n % keys
        )
        seen.route, seen.inside = "/{id}", n + 1
        loop.gateway.recorder.end(seen)


async def approve(rig, request):
    for name in ("ann", "bo"):
        token = make_token(rig.keys[name], "approve", request.change.to_json(), request.id)
        await rig.loop.governor.answer(request.id, token)


@pytest.fixture
def model(monkeypatch):
    """The list of what it is to say, and the server."""
    script = []
    with scripted_model(lambda request: script.pop(0) if script else Refusal(400)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield script, server


async def test_an_alert_needs_evidence_and_acting_needs_the_operator(rig):
    loop = await rig.start(fine)
    assert "do not show an outage" in (await loop.healer.alert(ALERT))["outcome"]
    record_an_outage(loop)
    answer = await loop.healer.alert(ALERT)
    assert (answer["planner"], rig.active) == ("rule-based", {})
    assert "only proposed" in answer["outcome"]
    loop.governor.set_acting(True)
    await loop.healer.alert(ALERT)
    assert rig.active["concurrency-limit"].change.params["limit"] == 2
    assert not rig.logged("gap")


async def test_a_patch_that_makes_things_worse_rolls_itself_back(rig):
    loop = await rig.start(fine, watch={"windowSeconds": 600, "slowMs": 60_000})
    loop.governor.set_acting(True)
    await asyncio.gather(*(rig.get() for _ in range(20)))
    await loop.governor.propose(Change("coalesce"))
    harsh = Change("token-bucket", {"capacity": 1, "refill": 0.001}, exception="a test")
    request = await loop.governor.propose(
        harsh, make_token(rig.keys["cy"], "propose", harsh.to_json(), loop.governor.approvals.id)
    )
    assert (request.state, list(rig.active)) == ("PENDING", ["coalesce"])
    await approve(rig, request)
    assert {each.status for each in await asyncio.gather(*(rig.get() for _ in range(20)))} == {
        200,
        429,
    }
    await loop.healer.tick()
    assert list(rig.active) == ["coalesce"]
    assert "fell from 100%" in rig.logged("patch.removed")[0]
    assert (await rig.get()).status == 200


async def test_a_queue_that_clients_give_up_on_is_rolled_back(rig, monkeypatch):
    monkeypatch.setattr(traffic, "IMPATIENT_SECONDS", 0)

    async def service(request):
        if "slow" in request.query:
            await asyncio.Event().wait()
        return web.Response()

    loop = await rig.start(service, watch={"enabled": False, "windowSeconds": 600})
    recorder = loop.gateway.recorder
    loop.governor.set_acting(True)
    await asyncio.gather(*(rig.get() for _ in range(20)))
    queue = Change("concurrency-limit", {"limit": 1, "queue": 99, "waitMs": 30_000})
    await loop.governor.propose(queue)
    await rig.get()
    waiting = [asyncio.create_task(rig.get("/?slow")) for _ in range(19)]
    await rig.until(lambda: len(recorder.pending) == 19)
    for each in waiting:
        each.cancel()
    await rig.until(lambda: not recorder.pending)
    await loop.healer.tick()
    assert not rig.active
    assert "fell from 100%" in rig.logged("patch.removed")[0]


async def test_failures_that_take_longer_than_the_window_open_an_incident(rig):
    loop = await rig.start(fine, watch={"windowSeconds": 600})
    recorder, began = loop.gateway.recorder, time.monotonic() - 2000

    async def time_out(seconds):
        for _ in range(20):
            recorder.end(Arrival(began, "/", status=500, seconds=seconds, inside=1))
        await loop.healer.tick()
        return loop.memory.book.incidents

    assert not await time_out(1000)
    assert await time_out(2000)


async def test_a_patch_that_was_rolled_back_is_not_remembered_as_a_help(rig, tmp_path):
    notify = {"command": f"cat >> '{tmp_path / 'heard'}'"}
    loop = await rig.start(fine, watch={"enabled": False, "windowSeconds": 600}, notify=notify)
    loop.governor.set_acting(True)
    record_an_outage(loop)
    await loop.healer.alert(ALERT)
    await loop.governor.refresh()
    for _ in range(20):
        loop.gateway.recorder.end(
            Arrival(time.monotonic(), "/a", status=429, route="/a", shed=True)
        )
    await loop.healer.tick()
    (incident,) = loop.memory.book.incidents
    assert not rig.active
    assert loop.healer.report(incident)["attribution"]["totalGain"] < 0
    assert {each.change.action for each in loop.governor.approvals.pending} == {"add-lesson"}
    record_an_outage(loop)
    assert "rolled back in this incident" in (await loop.healer.alert(ALERT))["outcome"]
    await rig.until(lambda: not loop.memory.book.notices)
    heard = {json.loads(line)["kind"] for line in (tmp_path / "heard").read_text().splitlines()}
    assert heard == {"incident.opened", "rollback", "approval"}


async def test_patches_requests_and_the_switch_outlive_a_restart_and_someone_is_told(rig, tmp_path):
    heard = tmp_path / "heard"
    loop = await rig.start(fine, notify={"command": f"cat >> '{heard}'"})
    loop.governor.set_acting(True)
    patch = await rig.mount(Change("coalesce"))
    request = await loop.governor.submit(GROW, "healer")
    await rig.until(lambda: not loop.memory.book.notices)
    assert json.loads(heard.read_text())["request"]["id"] == request.id
    await rig.stack.aclose()
    loop = await rig.start(fine)
    assert (rig.active["coalesce"].to_json(), loop.governor.acting) == (patch.to_json(), True)
    await approve(rig, request)
    assert "traffic-shaper" in loop.memory.topology.agents


@pytest.mark.parametrize("status", [302, 401, 404])
async def test_the_red_team_does_not_pass_a_shadow_that_turns_it_away(rig, monkeypatch, status):
    monkeypatch.setattr(red_team, "REQUESTS", 4)

    async def shadow(request):
        return web.Response(status=status)

    async def live(request):
        return web.Response(status=200 if request.path == "/" else 404)

    url = await rig.stack.enter_async_context(listening(shadow))
    await rig.start(live, shadow={"url": url})
    await rig.get("/favicon.ico")
    with pytest.raises(InputError, match="nothing to send"):
        await asyncio.to_thread(call, rig.folder, "/red-team", {})
    await rig.get()
    result = await asyncio.to_thread(call, rig.folder, "/red-team", {})
    assert (result["passed"], result["attacks"][0]["refused"]) == (False, 4)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_the_gateway_itself_is_no_shadow(tmp_path, host):
    port = free_port()
    settings = Settings(Config.model_validate({"shadow": {"url": f"http://127.0.0.1:{port}"}}))
    with pytest.raises(InputError, match="needs a separate copy"):
        async with running(
            f"http://127.0.0.1:{port + 1}", tmp_path, settings, host=host, port=port
        ):
            pass


async def test_an_exception_waives_only_what_the_policy_lets_it(rig):
    loop = await rig.start(fine)
    with pytest.raises(Refused, match="INVALID_CAPACITY"):
        await loop.governor.propose(
            Change("token-bucket", {"capacity": 0, "refill": 10}, exception="please")
        )
    with pytest.raises(Refused, match="NO_TOKEN"):
        await loop.governor.propose(GROW)


async def test_a_lesson_is_checked_again_when_approval_comes_and_can_be_retired(rig):
    restarts = []

    async def service(request):
        restarts.append(request.method)
        return web.Response()

    url = await rig.stack.enter_async_context(listening(service))
    loop = await rig.start(
        url, service={"restartUrl": url}, watch={"enabled": False, "windowSeconds": 600}
    )
    loop.governor.set_acting(True)
    record_an_outage(loop)
    waiting = await loop.governor.submit(Change("restart-pool"), "cy")
    await loop.governor.refresh()
    lesson = {
        "situation": loop.governor.situations()[0][0],
        "forbids": "restart-pool",
        "advice": "No.",
    }
    await approve(rig, await loop.governor.submit(Change("add-lesson", lesson), "cy"))
    with pytest.raises(Refused, match="FORBIDDEN_BY_LESSON"):
        await approve(rig, waiting)
    assert not restarts
    (name,) = loop.memory.lessons.stored
    for change in (Change("retire-lesson", {"id": name}), Change("restart-pool")):
        await approve(rig, await loop.governor.submit(change, "cy"))
    assert restarts == ["POST"]


async def test_a_graph_that_fails_to_build_is_undone(rig, monkeypatch):
    loop = await rig.start(fine)
    planner = loop.memory.planner
    monkeypatch.setattr(loop.memory, "_planner_for", lambda topology: 1 / 0)
    with pytest.raises(Refused, match="UNDONE"):
        await approve(rig, await loop.governor.submit(GROW, "healer"))
    assert (loop.memory.planner, rig.logged("agent.added")) == (planner, [])


async def test_the_specialist_changes_the_plan_with_no_model(rig):
    loop = await rig.start(fine, watch={"enabled": False, "windowSeconds": 600})
    record_an_outage(loop)
    assert "queue=500 " in (await loop.healer.alert(ALERT))["outcome"]
    await approve(rig, await loop.governor.submit(GROW, "healer"))
    assert "queue=100 " in (await loop.healer.alert(ALERT))["outcome"]


async def test_rules_generate_only_for_a_gap(rig):
    loop = await rig.start(fine)
    loop.governor.set_acting(True)
    record_an_outage(loop, 300, keys=300, client=lambda n: n if n % 10 == 0 else -1)
    await loop.healer.alert(ALERT)
    assert "90% of the traffic" in rig.logged("gap")[0]
    assert rig.active["generated"].change.origin == "reviewed template"


async def test_the_rebound_specialist_uses_its_tools(rig, model):
    script, server = model
    loop = await rig.start(fine, MODEL)
    loop.governor.set_acting(True)
    await approve(rig, await loop.governor.submit(GROW, "healer"))
    script += [
        calls("final_result", {"agent": "traffic-shaper"}),
        calls("inspect_queue_depth", {}),
        calls("mount_tool", {"tool": "token-bucket", "params": {"capacity": 90, "refill": 20}}),
        calls("adjust_refill", {"refill": 30}),
        calls("set_limit", {"limit": 2, "queue": 99, "wait_ms": 4000}),
        says("The pool is full."),
    ]
    record_an_outage(loop)
    answer = await loop.healer.alert(ALERT)
    assert (answer["planner"], answer["agent"]) == (MODEL, "traffic-shaper")
    assert [str(each.change) for each in rig.active.values()] == [
        "token-bucket capacity=90 refill=30 route=/{id}",
        "concurrency-limit limit=2 queue=99 waitMs=4000 maxLimit=16 burstMs=1000 route=/{id}",
    ]
    assert "HighErrorRate" in repr(server.requests)
    assert "bo@shop.test" not in repr(server.requests)


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"capacity": 5, "refill": 5}, "SLA_FLOOR"),
        ({"capacity": 1, "refill": 10}, "NO_BETTER"),
        (None, "400"),
    ],
)
async def test_a_bad_or_absent_model_gives_way_to_the_rules(rig, model, params, code):
    loop = await rig.start(fine, MODEL)
    loop.governor.set_acting(True)
    if params:
        mount = calls("mount_tool", {"tool": "token-bucket", "params": params})
        model[0].extend([calls("final_result", {"agent": "diagnostic"}), mount, says("Done.")])
    record_an_outage(loop, 30)
    assert (await loop.healer.alert(ALERT))["planner"] == "rule-based"
    assert code in rig.logged("planner.failed")[0]
    assert rig.active["concurrency-limit"].change.params["limit"] == 2


async def test_rules_that_are_refused_after_a_model_are_no_crash(rig, model):
    loop = await rig.start(fine, MODEL)
    record_an_outage(loop, 300, keys=300, client=lambda n: n if n % 10 == 0 else -1)
    await loop.governor.refresh()
    lesson = {
        "situation": loop.governor.situations()[0][0],
        "forbids": "generated",
        "advice": "No.",
    }
    loop.memory.lessons.add(lesson)
    assert "no action: FORBIDDEN_BY_LESSON" in (await loop.healer.alert(ALERT))["outcome"]


@pytest.mark.parametrize(
    ("third", "origin"),
    [(f"```python\n{TEMPLATE}```", f"written by {MODEL}"), ("pass", "reviewed template")],
    ids=["good", "bad"],
)
async def test_three_drafts_and_then_the_template(rig, model, third, origin):
    script, server = model
    loop = await rig.start(fine, MODEL)
    loop.governor.set_acting(True)
    script += [
        calls("final_result", {"agent": "diagnostic"}),
        calls("record_gap", {"gap": "One client."}),
        says("A gap."),
    ]
    script += [says("import os"), says(TEMPLATE.replace(">= 1", ">= 0")), says(third)]
    record_an_outage(loop)
    await loop.healer.alert(ALERT)
    assert rig.active["generated"].change.origin == origin
    assert "FORBIDDEN_IMPORT" in repr(server.requests[-1])
    assert len(server.requests) == 6
