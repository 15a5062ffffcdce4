"""The middleware that is mounted now. It checks signatures, expires patches and saves them by
itself, so none of that depends on the healer being well."""

import asyncio
import time
import uuid
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shakeout.base.errors import InputError
from shakeout.base.files import check_version, json_text, read_json, write_text
from shakeout.heal.changes import BREAKER, BUCKET, COALESCE, LIMIT, PATCHES, Change, Refused
from shakeout.heal.gates.sandbox import Sandbox, SandboxFailed
from shakeout.heal.gateway.breaker import CircuitBreaker
from shakeout.heal.gateway.coalescing import Coalescer
from shakeout.heal.gateway.exchange import Middleware, Onward
from shakeout.heal.gateway.generated import GeneratedLimiter
from shakeout.heal.gateway.limits import ConcurrencyLimit, TokenBucket
from shakeout.heal.gateway.routes import Routes
from shakeout.heal.signing import Json, PublicKey, Signer, seal

EXPIRED = "it expired"
_VERSION = 1
_MOST_REMOVED = 200
_LARGEST_FILE = 64 << 20


def sign_patch(signer: Signer, change: Change, seconds: float) -> Json:
    body = {
        "id": uuid.uuid4().hex[:12],
        "change": change.to_json(),
        "expiresAt": time.time() + seconds,
    }
    return seal(signer, "patch", body)


@dataclass(frozen=True, eq=False)
class Patch:
    id: str
    change: Change
    expires_at: float
    sealed: Json

    @classmethod
    def of(cls, sealed: Json) -> "Patch":
        body = sealed["body"]
        return cls(body["id"], Change(**body["change"]), body["expiresAt"], sealed)

    def to_json(self) -> Json:
        return {"id": self.id, "change": self.change.to_json(), "expiresAt": self.expires_at}


def in_force(stack: Sequence[Patch]) -> list[Patch]:
    """In the order in which a request meets them. A patch hides an earlier one of its kind on its
    route, which comes back if the later one is removed."""
    latest = {(each.change.action, each.change.route): each for each in stack}.values()
    return sorted(latest, key=lambda p: (PATCHES.index(p.change.action), not p.change.route))


class Patches:
    def __init__(self, key: PublicKey, upstream: Onward, routes: Routes) -> None:
        self.active: list[Patch] = []
        self.tools: dict[Patch, Middleware] = {}
        """Oldest first, with the hidden ones."""
        self._key, self._upstream, self._routes = key, upstream, routes
        self._chains: dict[str | None, Onward] = {None: upstream}
        self._timers: dict[Patch, asyncio.TimerHandle] = {}
        self._removed: dict[str, str] = {}
        self._seen: set[str] = set()
        self._sandboxes: set[asyncio.Task[None]] = set()
        self._file: Path | None = None

    def chain(self, route: str) -> Onward:
        """Replaced whole. A request keeps the chain that it started with."""
        return self._chains.get(route) or self._chains[None]

    @property
    def queue_depth(self) -> int:
        tools = (self.tools[each] for each in self.active)
        return sum(each.depth for each in tools if isinstance(each, ConcurrencyLimit))

    def to_json(self) -> Json:
        return {"patches": [each.sealed for each in self.tools], "removed": self._removed}

    async def keep_in(self, file: Path) -> None:
        """Mounts what the file holds, checking each patch again, and saves every later change."""
        if file.exists():
            saved = read_json(file, _LARGEST_FILE)
            shape = isinstance(saved, dict) and [type(saved.get(k)) for k in self.to_json()]
            if shape != [list, dict]:
                raise InputError(
                    "this is not a list of patches; delete it to start with none", file
                )
            check_version(saved.get("version"), _VERSION, file)
            self._removed, self._seen = saved["removed"], set(saved["removed"])
            for sealed in saved["patches"]:
                try:
                    await self.mount(sealed)
                except Refused as refusal:
                    if body := self._key.opens("patch", sealed):
                        spent = refusal.code == "SPENT_PATCH"
                        self._removed.setdefault(body["id"], EXPIRED if spent else str(refusal))
        self._file = file

    async def mount(self, sealed: Json) -> Patch:
        if self._key.opens("patch", sealed) is None:
            raise Refused("signature", "BAD_SIGNATURE", "this is not what was signed")
        patch = Patch.of(sealed)
        left, change = patch.expires_at - time.time(), patch.change
        if left <= 0 or patch.id in self._seen:
            raise Refused("signature", "SPENT_PATCH", "this patch has expired or was used before")
        self._seen.add(patch.id)
        # A retuned tool keeps its tokens and its queue.
        twins = [tool for each, tool in self.tools.items() if _same_tool(each.change, change)]
        self.tools[patch] = twins[0] if twins else await self._build(change)
        later = asyncio.get_running_loop().call_later
        self._timers[patch] = later(left, self.remove, [patch.id], EXPIRED)
        if change.route:
            self._routes.keep(change.route, time.monotonic())
        self._rebuild()
        return patch

    def remove(self, ids: Collection[str], why: str) -> None:
        for patch in [each for each in self.tools if each.id in ids]:
            tool = self.tools.pop(patch)
            self._timers.pop(patch).cancel()
            if tool not in self.tools.values():
                tool.close()
            self._removed[patch.id] = why
        self._removed = dict(list(self._removed.items())[-_MOST_REMOVED:])
        self._rebuild()

    async def close(self) -> None:
        """The saved patches stay, for the next start."""
        self._file = None
        self.remove([each.id for each in self.tools], "the gateway stopped")
        await asyncio.gather(*self._sandboxes, return_exceptions=True)

    async def _build(self, change: Change) -> Middleware:
        if change.action == BUCKET:
            return TokenBucket(change.params, time.monotonic)
        if change.action == LIMIT:
            return ConcurrencyLimit(change.params, time.monotonic)
        if change.action == BREAKER:
            return CircuitBreaker(change.params, time.monotonic)
        if change.action == COALESCE:
            return Coalescer()
        sandbox = Sandbox(change.code or "")
        try:
            await sandbox.start(change.params["capacity"], change.params["refill"])
        except SandboxFailed as failure:
            await sandbox.close()
            raise Refused("sandbox", failure.code, str(failure)) from None

        def withdraw(why: str) -> None:
            self.remove([each.id for each, tool in self.tools.items() if tool is limiter], why)

        limiter = GeneratedLimiter(sandbox, withdraw)
        self._sandboxes.add(limiter.task)
        limiter.task.add_done_callback(self._sandboxes.discard)
        return limiter

    def _rebuild(self) -> None:
        self.active = in_force(list(self.tools))
        chains = dict.fromkeys([None, *(p.change.route for p in self.active)], self._upstream)
        for patch in reversed(self.active):
            self.tools[patch].retune(patch.change.params)
            for route, chain in chains.items():
                if patch.change.route in (route, None):
                    chains[route] = partial(self.tools[patch], chain)
        self._chains = chains
        if self._file:
            with suppress(InputError):  # a full disk must not stop a rollback
                write_text(self._file, json_text({"version": _VERSION, **self.to_json()}))


def _same_tool(one: Change, other: Change) -> bool:
    return (one.action, one.code, one.route) == (other.action, other.code, other.route)
