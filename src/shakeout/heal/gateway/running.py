"""Starting the gateway, with the patches that it had when it last stopped."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from yarl import URL

from shakeout.base.errors import InputError
from shakeout.heal.gateway.admin import Admin
from shakeout.heal.gateway.server import LOOPBACK, Gateway, listening
from shakeout.heal.settings import Config, url_problem
from shakeout.heal.signing import read_public_key, write_secret
from shakeout.heal.state import GATEWAY_LINK, GATEWAY_LOCK, PATCHES_FILE, PUBLIC_KEY, claimed


def check_addresses(upstream: str, config: Config, host: str, port: int, control_port: int) -> None:
    if cause := url_problem(upstream):
        raise InputError(f"--upstream: {cause}")
    own = [(host, port), (LOOPBACK, control_port)]
    if host in ("localhost", "0.0.0.0"):
        own.append((LOOPBACK, port))
    if config.shadow and _address(config.shadow.url) in (_address(upstream), *own):
        raise InputError("shadow.url is the live service; the red team needs a separate copy")
    if _address(upstream) in own:
        raise InputError("--upstream is the gateway's own address; choose another --port")


@asynccontextmanager
async def running_gateway(
    upstream: str, folder: Path, config: Config, host: str, port: int
) -> AsyncIterator[Gateway]:
    with claimed(folder, GATEWAY_LOCK, GATEWAY_LINK):
        gateway = Gateway(upstream, read_public_key(folder / PUBLIC_KEY), config)
        admin = Admin(gateway)
        async with (
            gateway.serving(host, port, folder / PATCHES_FILE),
            listening(admin.handle) as at,
        ):
            write_secret(folder / GATEWAY_LINK, json.dumps({"url": at, "token": admin.token}))
            yield gateway


def _address(url: str) -> tuple[str | None, int | None]:
    parsed = URL(url)
    return LOOPBACK if parsed.host == "localhost" else parsed.host, parsed.port
