import asyncio
import inspect
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest
import uvloop
from outages import on_a_simulated_clock

from shakeout.heal.audit import verified_entries
from shakeout.heal.gateway.patches import sign_patch
from shakeout.heal.gateway.server import listening
from shakeout.heal.service import running
from shakeout.heal.settings import Config, Settings
from shakeout.heal.signing import LocalSigner


class Rig:
    """A whole gateway in front of a handler or a URL. All is closed when the test ends."""

    def __init__(self, folder):
        self.folder, self.stack = folder, AsyncExitStack()
        self.keys = {name: LocalSigner() for name in ("ann", "bo", "cy")}

    async def start(self, upstream, model=None, **config):
        enter = self.stack.enter_async_context
        if callable(upstream):
            upstream = await enter(listening(upstream))
        config = Config.model_validate({"watch": {"enabled": False}} | config)
        settings = Settings(config, {name: key.public for name, key in self.keys.items()})
        self.loop = await enter(running(upstream, self.folder, settings, model=model))
        self.patches, self.url = self.loop.gateway.patches, self.loop.gateway.url
        self.http = await enter(
            aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
            )
        )
        return self.loop

    async def mount(self, change, seconds=600):
        return await self.loop.governor.mount(sign_patch(self.loop.signer, change, seconds))

    @property
    def active(self):
        return {each.change.action: each for each in self.patches.active}

    async def get(self, path="/", **headers):
        async with self.http.get(self.url + path, headers=headers) as got:
            return SimpleNamespace(status=got.status, body=await got.read(), headers=got.headers)

    def logged(self, event):
        self.loop.memory.audit.flush()
        entries = verified_entries(self.folder, self.loop.signer.public)
        return [each["summary"] for each in entries if each["event"] == event]

    async def until(self, holds):
        while not holds():
            await asyncio.sleep(0.005)


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path / "state")


@pytest.fixture
def simulated_clock():
    """An async test that asks for this waits for nothing, however long it sleeps."""


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not inspect.iscoroutinefunction(test := pyfuncitem.obj):
        return None
    given = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}

    async def bounded():
        async with given["rig"].stack if "rig" in given else AsyncExitStack():
            await asyncio.wait_for(test(**given), 180)

    (on_a_simulated_clock if "simulated_clock" in given else uvloop.run)(bounded())
    return True
