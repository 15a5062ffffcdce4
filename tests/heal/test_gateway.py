import asyncio
import gzip
import os
import signal

import aiohttp
import pytest
from aiohttp import web
from multidict import CIMultiDict
from servers import free_port
from yarl import URL

from shakeout.heal.changes import Change, Refused
from shakeout.heal.drill.refusals import limiter
from shakeout.heal.gates.approvals import make_token
from shakeout.heal.gates.behaviour import TEMPLATE
from shakeout.heal.gateway.freshness import is_public_and_fresh
from shakeout.heal.gateway.limits import TokenBucket
from shakeout.heal.gateway.patches import sign_patch

COALESCE = Change("coalesce")


def limit(n, queue=1000, wait=30_000):
    return Change("concurrency-limit", {"limit": n, "queue": queue, "waitMs": wait})


async def fine(request):
    return web.Response(text="fine")


class Held:
    """A service that answers only once it is told to."""

    def __init__(self, **headers):
        self.seen, self.go, self.headers = [], asyncio.Event(), headers

    async def handle(self, request):
        number = len(self.seen)
        self.seen.append(request)
        if request.method == "GET":
            await self.go.wait()
        return web.Response(text=str(number), headers=self.headers)


async def test_requests_and_replies_pass_unchanged(rig):
    zipped, seen = gzip.compress(b"hello"), {}

    async def service(request):
        seen.update(target=request.raw_path, headers=request.headers, body=await request.read())
        headers = [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2"), ("Content-Encoding", "gzip")]
        headers += [("Location", "/elsewhere"), ("X-Pool-Use", "1/2")]
        return web.Response(status=302, body=zipped, headers=headers)

    await rig.start(service)
    target = "//a/../b%2Fc?x=%20&x=+"
    sent = {"Content-Encoding": "gzip", "Connection": "X-Hop", "X-Hop": "1", "Host": "shop.test"}
    for _ in range(2):
        url = URL(rig.url + target, encoded=True)
        async with rig.http.post(
            url, data=zipped, headers=sent, allow_redirects=False, expect100=True
        ) as got:
            assert (got.status, await got.read()) == (302, zipped)
            assert got.headers.getall("Set-Cookie") == ["a=1", "b=2"]
            assert "X-Pool-Use" not in got.headers
    assert (seen["target"], seen["body"], seen["headers"]["Host"]) == (target, zipped, "shop.test")
    assert not {"X-Hop", "Cookie"} & set(seen["headers"])
    assert seen["headers"]["X-Forwarded-For"] == "127.0.0.1"
    assert seen["headers"]["Via"] == got.headers["Via"] == "1.1 shakeout"


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8"])
async def test_a_header_loses_no_letter(rig, encoding):
    async def service(request):
        return web.Response(text=request.headers["X-User"])

    await rig.start(service)
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    writer.write("GET / HTTP/1.0\r\nX-User: José\r\n\r\n".encode(encoding))
    assert (await reader.read()).decode().endswith("José")
    writer.close()


@pytest.mark.parametrize("rest", [b"Content-Length: 2\r\n\r\nhi", b"\r\nhi"])
async def test_a_reply_with_no_type_is_given_none(rig, rest):
    async def service(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n" + rest)
        writer.close()

    server = await rig.stack.enter_async_context(await asyncio.start_server(service, "127.0.0.1"))
    await rig.start(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
    got = await rig.get()
    assert (got.body, got.headers.get("Content-Type")) == (b"hi", None)


async def test_head_keeps_its_length(rig):
    await rig.start(fine)
    async with rig.http.head(rig.url) as got:
        assert got.headers["Content-Length"] == "4"


@pytest.mark.parametrize("ends_well", [True, False])
async def test_a_reply_streams_and_a_cut_stays_a_cut(rig, ends_well):
    read = asyncio.Event()

    async def service(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first")
        await read.wait()
        await response.write(b"last") if ends_well else request.transport.close()
        return response

    await rig.start(service)
    await rig.mount(COALESCE)
    async with rig.http.get(rig.url) as got:
        assert await got.content.readexactly(5) == b"first"
        read.set()
        if ends_well:
            assert await got.read() == b"last"
        else:
            with pytest.raises(aiohttp.ClientPayloadError):
                await got.read()


async def test_an_upload_streams_and_is_never_sent_twice(rig):
    started, calls = asyncio.Event(), []

    async def service(request):
        calls.append(request.path)
        size = 0
        async for chunk in request.content.iter_any():
            size += len(chunk)
            started.set()
        if request.path == "/drop":
            request.transport.close()
        return web.Response(text=str(size))

    async def upload():
        yield b"x"
        await started.wait()
        yield bytes(3_000_000)

    await rig.start(service)
    async with rig.http.put(rig.url, data=upload()) as got:
        assert await got.text() == "3000001"
    async with rig.http.put(rig.url + "/drop", data=upload()) as got:
        assert got.status == 502
    assert calls == ["/", "/drop"]


@pytest.mark.parametrize(("method", "body"), [("PUT", b"{}"), ("DELETE", None), ("POST", b"{}")])
async def test_a_write_whose_reply_is_lost_is_not_sent_again(rig, method, body):
    calls = []

    async def service(request):
        calls.append(await request.read())
        request.transport.close()
        return web.Response()

    await rig.start(service)
    async with rig.http.request(method, rig.url, data=body) as got:
        assert (got.status, len(calls)) == (502, 1)


async def test_websockets_are_relayed(rig):
    async def service(request):
        socket = web.WebSocketResponse(protocols=["chat"])
        await socket.prepare(request)
        await socket.send_str((await socket.receive_str()).upper())
        await socket.close(code=4001)
        return socket

    await rig.start(service)
    async with rig.http.ws_connect(rig.url, protocols=["chat"]) as socket:
        await socket.send_str("hi")
        assert (await socket.receive_str(), socket.protocol) == ("HI", "chat")
        assert (await socket.receive()).data == 4001


async def test_a_dead_service_is_a_502_and_metrics_need_a_token(rig):
    loop = await rig.start(f"http://127.0.0.1:{free_port()}")
    assert (await rig.get()).status == 502
    monitor = {"Authorization": "Bearer " + (rig.folder / "monitor.token").read_text()}
    for route, headers, status in [
        ("/metrics", {}, 401),
        ("/status", monitor, 401),
        ("/metrics", monitor, 200),
    ]:
        async with rig.http.get(loop.control_url + route, headers=headers) as got:
            assert got.status == status
            text = await got.text()
    assert 'shakeout_heal_requests_total{outcome="error"} 1.0' in text


PUBLIC = {"Cache-Control": "public, max-age=600"}
ALICE, BOB = {"X-Auth-Token": "alice"}, {"X-Auth-Token": "bob"}
NOON, ONE = (f"Sat, 26 Dec 2026 {hour}:00:00 GMT" for hour in (12, 13))


@pytest.mark.parametrize(
    ("control", "others", "fresh"),
    [
        ('Public, Max-Age="60"', {"Age": "50"}, True),
        ("max-age=0, s-maxage=60", {}, True),
        ("public", {"Date": NOON, "Expires": ONE}, True),
        ("public", {"Date": NOON, "Expires": "0"}, False),
        ("public", {}, False),
        ("max-age=60", {}, False),
        ("public, max-age=0", {"Date": NOON, "Expires": ONE}, False),
        ("public, max-age=60", {"Age": "59"}, False),
        ("public, max-age=60", {"Age": "soon"}, False),
        ("public, max-age=-1", {}, False),
        ("public, max-age=0, max-age=60", {}, False),
        ('note="a, public", max-age=60', {}, False),
    ],
)
def test_what_a_shared_cache_may_reuse(control, others, fresh):
    assert is_public_and_fresh(CIMultiDict({"Cache-Control": control, **others}), 2) == fresh


@pytest.mark.parametrize(
    ("first", "second", "reply", "shared"),
    [
        ({}, {}, {}, True),
        ({"Cookie": "a"}, {"Cookie": "a"}, {}, True),
        ({"User-Agent": "a"}, {"User-Agent": "b"}, PUBLIC, True),
        ({"X-Tenant": "a"}, {"X-Tenant": "b"}, {}, False),
        ({"X-Forwarded-For": "a"}, {"X-Forwarded-For": "b"}, {}, False),
        ({"Cookie": "a"}, {"Cookie": "b"}, PUBLIC, False),
        ({"Authorization": "a"}, {}, PUBLIC, False),
        ({"X-Tenant": "a"}, {"X-Tenant": "b"}, PUBLIC | {"Vary": "x-tenant"}, False),
        ({}, {}, PUBLIC | {"Set-Cookie": "session=1"}, False),
        ({}, {}, {"Cache-Control": "private"}, False),
        (ALICE, BOB, {"Cache-Control": "public, max-age=0, must-revalidate"}, False),
        (ALICE, BOB, {"Cache-Control": "max-age=60, s-maxage=0"}, False),
        ({}, {"Cache-Control": "no-cache"}, PUBLIC, False),
    ],
)
async def test_who_shares_a_reply(rig, first, second, reply, shared):
    service = Held(**reply)
    loop = await rig.start(service.handle)
    await rig.mount(COALESCE)
    both = asyncio.gather(rig.get(**first), rig.get(**second))
    await rig.until(lambda: len(loop.gateway.recorder.pending) == 2)
    service.go.set()
    one, other = await both
    assert (one.body == other.body, len(service.seen)) == (shared, 1 if shared else 2)


@pytest.mark.parametrize(
    ("reader", "writer", "joins"),
    [
        ({"Cookie": "a"}, {"Cookie": "a"}, False),
        ({"Authorization": "a"}, {"Authorization": "a", "Cookie": "csrf=1"}, False),
        ({"X-Session": "a"}, {"X-Session": "a"}, False),
        ({"Cookie": "a"}, {"Cookie": "b"}, True),
        ({"X-Forwarded-For": "a"}, {"X-Forwarded-For": "b"}, True),
    ],
)
async def test_a_read_after_ones_own_write_does_not_join_an_earlier_one(rig, reader, writer, joins):
    service = Held()
    loop = await rig.start(service.handle)
    await rig.mount(COALESCE)
    early = asyncio.create_task(rig.get("/cart", **reader))
    await rig.until(lambda: service.seen)
    await rig.http.post(rig.url + "/add", headers=writer)
    late = asyncio.create_task(rig.get("/cart", **reader))
    await rig.until(lambda: len(loop.gateway.recorder.recent(0)) == 3)
    service.go.set()
    assert ((await early).body, (await late).body) == (b"0", b"0" if joins else b"2")


async def test_the_queue_is_bounded_and_outlives_a_hang_up_and_a_rollback(rig):
    service = Held()
    await rig.start(service.handle)
    patch = await rig.mount(limit(1, queue=2))
    first = asyncio.create_task(rig.get())
    await rig.until(lambda: service.seen)
    leaves, stays = asyncio.create_task(rig.get()), asyncio.create_task(rig.get())
    await rig.until(lambda: rig.patches.queue_depth == 2)
    assert (await rig.get()).status == 429
    leaves.cancel()
    await rig.until(lambda: rig.patches.queue_depth == 1)
    retune = await rig.mount(limit(1, queue=2, wait=1))
    assert (await rig.get()).status == 429
    rig.patches.remove([retune.id], "test")
    assert rig.active["concurrency-limit"].id == patch.id
    rig.patches.remove([patch.id], "test")
    assert len(service.seen) == 1
    service.go.set()
    assert [(await first).status, (await stays).status] == [200, 200]


def test_the_token_bucket():
    now = 0
    bucket = TokenBucket({"capacity": 3, "refill": 10}, lambda: now)

    def admitted():
        return sum(bucket.take() for _ in range(200))

    assert admitted() == 3
    now = 0.25
    assert admitted() == 2
    bucket.retune({"capacity": 100, "refill": 10})
    assert admitted() == 0
    now = 1000
    assert admitted() == 100


async def test_a_patch_is_checked_at_mounting_used_once_and_expires(rig, simulated_clock):
    loop = await rig.start(fine)
    sealed = sign_patch(loop.signer, limit(1), 600)
    sealed["body"]["change"]["params"]["limit"] = 2
    for bad in (sealed, sign_patch(rig.keys["ann"], limit(1), 600)):
        with pytest.raises(Refused, match="BAD_SIGNATURE"):
            await loop.governor.mount(bad)
    patch = await rig.mount(limit(1))
    with pytest.raises(Refused, match="SPENT_PATCH"):
        await loop.governor.mount(patch.sealed)
    await rig.mount(COALESCE, seconds=30)
    assert "coalesce" in rig.active
    await asyncio.sleep(31)
    assert "coalesce" not in rig.active
    await loop.governor.refresh()
    assert "it expired" in rig.logged("patch.removed")[0]


async def test_no_request_is_dropped_by_mounts_rollbacks_rebinding_or_crashes(rig):
    loop = await rig.start(fine)
    statuses, stop = [], False

    async def client(number):
        while not stop:
            statuses.append((await rig.get(f"/{number % 3}")).status)

    async def more_traffic():
        enough = len(statuses) + 25
        await rig.until(lambda: len(statuses) >= enough)

    clients = asyncio.gather(*map(client, range(10)))
    roomy = {"capacity": 1e6, "refill": 1e6}
    generated = Change("generated", roomy, TEMPLATE, "a gap")
    for _ in range(3):
        for change in (limit(2), COALESCE, Change("token-bucket", roomy), limit(1), generated):
            await rig.mount(change)
            await more_traffic()
        rig.patches.remove([each.id for each in rig.patches.tools], "test")
        await more_traffic()

    grow = Change("add-agent", {"name": "traffic-shaper", "parent": "supervisor"})
    request = await loop.governor.submit(grow, "healer")
    for name in ("ann", "bo"):
        await loop.governor.answer(
            request.id, make_token(rig.keys[name], "approve", grow.to_json(), request.id)
        )
    assert "traffic-shaper" in loop.memory.planner.topology.agents

    await rig.mount(generated)
    sandbox = rig.patches.tools[rig.active["generated"]].sandbox
    await rig.until(lambda: sandbox.pid)
    os.kill(sandbox.pid, signal.SIGKILL)
    await rig.until(lambda: not rig.active)
    await loop.governor.refresh()
    assert "the sandbox failed" in rig.logged("patch.removed")[-1]

    loop.healer._judge_trials = lambda: 1 / 0
    await rig.until(lambda: rig.logged("healer.crashed"))
    await more_traffic()
    stop = True
    await clients
    assert len(statuses) > 450
    assert set(statuses) == {200}


async def test_generated_code_limits_each_client_apart(rig):
    await rig.start(fine)
    await rig.mount(Change("generated", {"capacity": 2, "refill": 1e-6}, limiter().code, "a gap"))
    seen = [(await rig.get(Authorization=who)).status for who in "aaab"]
    assert seen == [200, 200, 429, 200]
