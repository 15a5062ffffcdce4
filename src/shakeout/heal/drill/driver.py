"""What every part of the drill uses: the crowd, the operator's calls and the result so far."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from shakeout.heal.changes import Change
from shakeout.heal.client import call
from shakeout.heal.drill.shop import LOBBY, POOL_SIZE, Shop
from shakeout.heal.gates.approvals import make_token
from shakeout.heal.gateway.patches import sign_patch
from shakeout.heal.gateway.server import Gateway
from shakeout.heal.learning.red_team import Cue, Visit, burst
from shakeout.heal.settings import Config
from shakeout.heal.signing import Json, LocalSigner
from shakeout.heal.traffic import Figures

SCOPE: Json = {"paths": ["/inventory/"]}
COLD_KEYS = 15
SALE = [Visit(f"/inventory/{n % COLD_KEYS}", {"User-Agent": f"customer/{n}"}) for n in range(50)]
PROPOSER, FIRST, SECOND = (f"throwaway-{name}" for name in ("proposer", "approver-1", "approver-2"))


class CannotContinue(Exception):
    """Something that the rest of the story needs did not happen."""


def alert(summary: str) -> Json:
    firing = {
        "status": "firing",
        "labels": {"alertname": "HighErrorRate", "service": "shop"},
        "annotations": {"summary": summary},
    }
    return {"version": "4", "status": "firing", "alerts": [firing]}


class Drill:
    def __init__(self, folder: Path, result: Json, on_phase: Callable[[Json], None]) -> None:
        self.folder, self.result, self._on_phase = folder, result, on_phase
        self.keys = {name: LocalSigner() for name in (PROPOSER, FIRST, SECOND)}

    async def call(self, route: str, body: Json | None = None) -> Json:
        return await asyncio.to_thread(call, self.folder, route, body)

    async def propose(self, change: Change) -> Json:
        gateway = (await self.call("/status"))["id"]
        token = make_token(self.keys[PROPOSER], "propose", change.to_json(), gateway)
        return await self.call("/proposals", {"change": change.to_json(), "token": token})

    def answer(self, request: Json, name: str, verb: str = "approve") -> Json:
        token = make_token(self.keys[name], verb, request["change"], request["id"])
        return {"id": request["id"], "token": token}

    async def approve(self, request: Json) -> None:
        for name in (FIRST, SECOND):
            await self.call("/answers", self.answer(request, name))

    async def phase(
        self,
        name: str,
        about: str,
        shop: Shop,
        url: str,
        visits: Sequence[Visit] = SALE,
        cue: Cue | None = None,
    ) -> Json:
        shop.peak = 0
        seen = await burst(url, visits, first=f"{LOBBY}{len(visits)}", cue=cue)
        figures = replace(Figures.of(seen), pool_peak=shop.peak)
        phase = {"name": name, "about": about, "source": "measured", **figures.to_json()}
        phase["poolSize"] = POOL_SIZE
        phase["replies"] = [[each.status, round(each.seconds * 1000, 1)] for each in seen]
        self.result["phases"].append(phase)
        self._on_phase(phase)
        return phase

    async def phase_without_healer(
        self, name: str, about: str, shop: Shop, *changes: Change, visits: Sequence[Visit] = SALE
    ) -> Json:
        """From a cold cache, through a gateway that the healer knows nothing of."""
        signer = LocalSigner()
        await shop.go_cold()
        async with Gateway(
            shop.url, signer.public, Config.model_validate(SCOPE)
        ).serving() as gateway:
            for change in changes:
                await gateway.patches.mount(sign_patch(signer, change, 600))
            return await self.phase(name, about, shop, gateway.url, visits)

    def check(self, claim: str, held: object) -> None:
        self.result["checks"].append({"claim": claim, "held": bool(held)})


async def until(what: str, holds: Callable[[], object]) -> None:
    for _ in range(1500):
        if holds():
            return
        await asyncio.sleep(0.02)
    raise CannotContinue(what)
