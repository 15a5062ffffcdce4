"""The healer's side of its link to the gateway, and its copy of what the gateway last said."""

import asyncio
import json
from pathlib import Path

import aiohttp

from shakeout.heal.changes import Refused
from shakeout.heal.gateway.patches import Patch, in_force
from shakeout.heal.signing import Json
from shakeout.heal.state import GATEWAY_LINK
from shakeout.heal.traffic import Recorder


class GatewayAway(Refused):
    def __init__(self) -> None:
        super().__init__("gateway", "GATEWAY_AWAY", "the gateway is not answering")


class Link:
    def __init__(self, folder: Path, session: aiohttp.ClientSession) -> None:
        self.url, self.queue_depth = "", 0
        self.pid: int | None = None
        """None while the gateway is away."""
        self.traffic = Recorder()
        self.mounted: list[Patch] = []
        self.removed: dict[str, str] = {}
        """Why each recent patch went."""
        self._file, self._session = folder / GATEWAY_LINK, session
        self._token, self._cursor = "", 0
        self._in_turn = asyncio.Lock()

    @property
    def active(self) -> list[Patch]:
        return in_force(self.mounted)

    async def refresh(self) -> None:
        await self._ask("/news")

    async def mount(self, sealed: Json) -> Patch:
        await self._ask("/mount", patch=sealed)
        return Patch.of(sealed)

    async def remove(self, ids: list[str], why: str) -> None:
        await self._ask("/remove", ids=ids, why=why)

    async def metrics(self) -> str:
        return str((await self._ask("/metrics"))["metrics"])

    async def _ask(self, route: str, **body: object) -> Json:
        async with self._in_turn:
            try:
                # A gateway that has been restarted has a new address and token.
                link = json.loads(self._file.read_bytes())
                if link["token"] != self._token:
                    self._token, self._cursor = link["token"], 0
                async with self._session.post(
                    link["url"] + route,
                    json=body | {"cursor": self._cursor},
                    headers={"Authorization": self._token},
                    raise_for_status=True,
                ) as response:
                    news: Json = await response.json()
            except (OSError, ValueError, aiohttp.ClientError):
                self.pid = None
                self.traffic.pending.clear()
                raise GatewayAway from None
            self.url, self.pid, self.queue_depth = news["url"], news["pid"], news["queueDepth"]
            self._cursor = self.traffic.absorb(news["traffic"])
            self.mounted, self.removed = list(map(Patch.of, news["patches"])), news["removed"]
        if "refused" in news:
            raise Refused(**news["refused"])
        return news
