"""The gateway's side of its link to the healer: traffic goes out, and signed patches come in."""

import hmac
import os
import secrets
import time

from aiohttp import web
from prometheus_client import generate_latest

from shakeout.heal.changes import Refused
from shakeout.heal.gateway.server import Gateway
from shakeout.heal.signing import Json


class Admin:
    def __init__(self, gateway: Gateway) -> None:
        self.token = secrets.token_urlsafe(32)
        self._gateway = gateway

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, self.token.encode()):
            return web.Response(status=401)
        body, patches = await request.json(), self._gateway.patches
        answer: Json = {}
        try:
            if request.path == "/mount":
                await patches.mount(body["patch"])
            elif request.path == "/remove":
                patches.remove(body["ids"], body["why"])
            elif request.path == "/metrics":
                answer["metrics"] = generate_latest(self._gateway.metrics).decode()
        except Refused as refusal:
            answer["refused"] = refusal.to_json()
        return web.json_response(answer | self._news(body["cursor"]))

    def _news(self, cursor: int) -> Json:
        gateway = self._gateway
        return {
            "url": gateway.url,
            "pid": os.getpid(),
            "traffic": gateway.recorder.export(cursor, time.monotonic()),
            "queueDepth": gateway.patches.queue_depth,
            **gateway.patches.to_json(),
        }
