"""The control API. Monitoring has a token of its own, which can only alert and read metrics."""

import asyncio
import hmac
import json
import os
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from shakeout.base.errors import InputError, suggest
from shakeout.heal.changes import Change, Refused
from shakeout.heal.gateway.server import add_gauge
from shakeout.heal.governor import Governor
from shakeout.heal.healer import Healer
from shakeout.heal.learning.red_team import REQUESTS, red_team
from shakeout.heal.link import GatewayAway, Link
from shakeout.heal.memory import Memory
from shakeout.heal.settings import Config
from shakeout.heal.signing import Json, Signer
from shakeout.heal.state import CONTROL_TOKEN, MONITOR_TOKEN, read_token

_FOR_MONITORING = ("POST /alerts", "GET /metrics")


@dataclass
class Loop:
    """The parts of one running healer."""

    link: Link
    governor: Governor
    healer: Healer
    memory: Memory
    signer: Signer
    config: Config
    control_url: str = ""


class Control:
    def __init__(self, loop: Loop, folder: Path) -> None:
        self._loop = loop
        self._metrics = metrics = CollectorRegistry()
        governor, book = loop.governor, loop.memory.book
        add_gauge(metrics, "acting", "1 if changes are carried out.", lambda: governor.acting)
        add_gauge(metrics, "incident", "1 while one is open.", lambda: bool(book.incidents))
        add_gauge(
            metrics, "pending", "Requests to approve.", lambda: len(governor.approvals.pending)
        )
        add_gauge(metrics, "gateway_up", "1 if the gateway answers.", lambda: bool(loop.link.pid))
        self._operator, self._monitor = (
            f"Bearer {read_token(folder / name)}".encode()
            for name in (CONTROL_TOKEN, MONITOR_TOKEN)
        )
        self._routes: dict[str, Callable[[Json], Awaitable[Json]]] = {
            "GET /status": self._status,
            "POST /acting": self._acting,
            "POST /proposals": self._propose,
            "POST /answers": self._answer,
            "POST /rollback": self._roll_back,
            "POST /red-team": self._red_team,
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        route = f"{request.method} {request.path}"
        given = request.headers.get("Authorization", "").encode(errors="replace")
        accepted = [self._operator, *([self._monitor] if route in _FOR_MONITORING else [])]
        if not any(hmac.compare_digest(given, each) for each in accepted):
            return web.json_response({"error": "this needs its bearer token"}, status=401)
        if route == "GET /metrics":
            text = b""
            with suppress(GatewayAway):
                text = (await self._loop.link.metrics()).encode()
            text += generate_latest(self._metrics)
            return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4"})
        if route not in (known := [*self._routes, *_FOR_MONITORING]):
            return web.json_response(
                {"error": f"no such route; {suggest(route, known)}"}, status=404
            )
        # A caller that hangs up must not leave a change half made.
        return await asyncio.shield(self._respond(route, await request.read()))

    async def _respond(self, route: str, data: bytes) -> web.Response:
        try:
            if route == "POST /alerts":
                answer = await self._loop.healer.alert(data)
            else:
                answer = await self._routes[route](_object_in(data))
        except GatewayAway as away:  # Alertmanager sends again after a 5xx
            return web.json_response({"error": away.reason}, status=503)
        except Refused as refusal:
            return web.json_response({"refused": refusal.to_json()}, status=422)
        except InputError as error:
            return web.json_response({"error": str(error)}, status=400)
        except Exception as error:
            self._loop.healer.crashed(error)
            return web.json_response({"error": "the healer failed; see the audit log"}, status=500)
        return web.json_response({"schemaVersion": 1, **answer})

    async def _status(self, _: Json) -> Json:
        loop = self._loop
        with suppress(GatewayAway):
            await loop.governor.refresh()
        book = loop.memory.book
        figures = loop.governor.evidence.figures(
            time.monotonic() - loop.config.watch.window_seconds
        )
        return {
            "id": loop.governor.approvals.id,
            "url": loop.link.url,
            "processes": {"gateway": loop.link.pid, "healer": os.getpid()},
            "acting": loop.governor.acting,
            "planner": loop.memory.planner.label,
            "situation": loop.governor.situations()[0][0],
            "traffic": figures and figures.to_json(),
            "incident": book.incidents[0].id if book.incidents else None,
            "incidents": [loop.healer.report(each) | {"open": True} for each in book.incidents]
            + [each | {"open": False} for each in reversed(book.closed)],
            "patches": [each.to_json() for each in loop.link.active],
            "requests": [each.to_json() for each in loop.governor.approvals.requests.values()],
            "lessons": [{"id": name, **each} for name, each in loop.memory.lessons.stored.items()],
            "agents": loop.memory.topology.to_json(),
            "closedIncidents": book.closed,
        }

    async def _acting(self, body: Json) -> Json:
        if not isinstance(body.get("acting"), bool):
            raise InputError("`acting` is true or false")
        self._loop.governor.set_acting(body["acting"])
        self._loop.healer.look_again()
        return {"acting": body["acting"]}

    async def _propose(self, body: Json) -> Json:
        with self._loop.governor.refusals_logged("a proposal"):
            change = Change.from_json(body.get("change"))
        return (await self._loop.governor.propose(change, body.get("token"))).to_json()

    async def _answer(self, body: Json) -> Json:
        return (await self._loop.governor.answer(str(body.get("id")), body.get("token"))).to_json()

    async def _roll_back(self, body: Json) -> Json:
        await self._loop.governor.refresh()
        ids = [each.id for each in self._loop.link.mounted]
        if body.get("id") is not None:
            if str(body["id"]) not in ids:
                raise InputError(f"no such patch is mounted; {suggest(str(body['id']), ids)}")
            ids = [str(body["id"])]
        await self._loop.governor.roll_back(ids, "the operator rolled it back")
        return {"removed": bool(ids)}

    async def _red_team(self, _: Json) -> Json:
        loop = self._loop
        if loop.config.shadow is None:
            raise InputError(
                "the red team needs a copy of the service: set shadow.url in the config"
            )
        await loop.governor.refresh()
        asked = Counter(
            each.target
            for each in loop.link.traffic.ended
            if each.status < 300 or each.status == 304 or not each.ok
        )
        targets = [target for target, _ in asked.most_common(REQUESTS) if target]
        if not targets:
            raise InputError(
                "the gateway has served no GET request yet, so there is nothing to send"
            )
        patches = [each.sealed for each in loop.link.active]
        result = await red_team(
            loop.config.shadow, targets, patches, loop.signer.public, loop.config
        )
        loop.memory.audit.record("red-team", "passed" if result["passed"] else "failed", **result)
        return result


def _object_in(data: bytes) -> Json:
    try:
        body = json.loads(data or b"{}")
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InputError("expected a JSON object")
    return body
