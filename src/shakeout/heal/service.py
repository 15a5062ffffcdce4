"""Starting the gateway and the healer. They share a state folder and a link, and nothing else."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from shakeout.base.files import write_text
from shakeout.heal.control import Control, Loop
from shakeout.heal.gates.policy import Policy
from shakeout.heal.gateway.running import check_addresses, running_gateway
from shakeout.heal.gateway.server import LOOPBACK, Gateway, listening
from shakeout.heal.governor import Governor
from shakeout.heal.healer import Healer
from shakeout.heal.link import GatewayAway, Link
from shakeout.heal.memory import Memory
from shakeout.heal.notices import Notifier
from shakeout.heal.settings import Settings
from shakeout.heal.signing import digest, read_signer
from shakeout.heal.state import CONTROL_URL, HEALER_LOCK, PRIVATE_KEY, claimed

_LINK_SECONDS = 30


@asynccontextmanager
async def running_healer(
    folder: Path,
    settings: Settings,
    *,
    model: str | None = None,
    control_port: int = 0,
    act: bool = False,
) -> AsyncIterator[Loop]:
    config, policy = settings.config, Policy(settings.policy)
    async with AsyncExitStack() as stack:
        stack.enter_context(claimed(folder, HEALER_LOCK, CONTROL_URL))
        signer = read_signer(folder / PRIVATE_KEY)
        memory = Memory(folder, signer, model, config.embeddings, time.monotonic())
        stack.callback(memory.audit.close)
        session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_LINK_SECONDS))
        link = Link(folder, await stack.enter_async_context(session))
        governor = Governor(link, memory, signer, settings, policy, time.monotonic)
        healer = Healer(link, governor, memory, config, time.monotonic)
        loop = Loop(link, governor, healer, memory, signer, config)
        control = listening(Control(loop, folder).handle, LOOPBACK, control_port)
        loop.control_url = await stack.enter_async_context(control)
        book = memory.book
        notifier = config.notify and Notifier(config.notify, settings.folder, memory)
        # A crash must not undo an operator's `act off`, though the same command starts it again.
        act = act and (book.stopped_cleanly or book.acting is None)
        book.stopped_cleanly = False
        memory.audit.record(
            "started",
            f"planner: {memory.planner.label}; agents: {', '.join(memory.topology.agents)}",
            policy=digest(policy.source),
            approvers={name: key.id for name, key in settings.approvers.items()},
        )
        if act:
            governor.set_acting(True)
        with suppress(GatewayAway):
            await governor.refresh()
        write_text(folder / CONTROL_URL, loop.control_url + "\n")
        tasks = [asyncio.create_task(loop.healer.watch())]
        tasks += [asyncio.create_task(notifier.run())] if notifier else []
        try:
            yield loop
        finally:
            for each in tasks:
                each.cancel()
            await asyncio.wait(tasks)


@dataclass(kw_only=True)
class Together(Loop):
    gateway: Gateway


@asynccontextmanager
async def running(
    upstream: str,
    folder: Path,
    settings: Settings,
    *,
    model: str | None = None,
    host: str = LOOPBACK,
    port: int = 0,
) -> AsyncIterator[Together]:
    """Both in this process, for the drill."""
    check_addresses(upstream, settings.config, host, port, 0)
    async with (
        running_gateway(upstream, folder, settings.config, host, port) as gateway,
        running_healer(folder, settings, model=model) as loop,
    ):
        yield Together(**vars(loop), gateway=gateway)
