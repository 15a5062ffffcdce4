"""The folder that holds a gateway's key, tokens and audit log."""

import fcntl
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from shakeout.base.errors import InputError
from shakeout.base.files import ensure_writable, read_text, write_text
from shakeout.heal.signing import LocalSigner, read_signer, write_secret

PRIVATE_KEY, PUBLIC_KEY = "healer.key", "healer.pub"
CONTROL_TOKEN, MONITOR_TOKEN, CONTROL_URL = "control.token", "monitor.token", "control.url"
GATEWAY_LINK, PATCHES_FILE = "gateway.token", "patches.json"
HEALER_LOCK, GATEWAY_LOCK = "lock", "gateway.lock"
_SHORTEST_TOKEN = 16


@contextmanager
def claimed(folder: Path, lock_name: str, address: str) -> Iterator[None]:
    """Two of either process would fork the log or the patches, so each takes a lock.

    `address` names the file in which the holder says where it listens.
    """
    ensure_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / lock_name).open("w") as lock:
        # The healer of a gateway that was killed takes a moment to follow it.
        patience = time.monotonic() + (5 if lock_name == HEALER_LOCK else 0)
        while not _took(lock):
            if time.monotonic() > patience:
                raise InputError("another gateway is using this folder; see --state", folder)
            time.sleep(0.05)
        _furnish(folder)
        (folder / address).unlink(missing_ok=True)
        try:
            yield
        finally:
            (folder / address).unlink(missing_ok=True)


def _took(lock: IO[str]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _furnish(folder: Path) -> None:
    with (folder / "keys.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / PRIVATE_KEY).exists():
            if (folder / PUBLIC_KEY).exists():
                raise InputError("the private key is missing; restore it", folder / PRIVATE_KEY)
            LocalSigner().save(folder / PRIVATE_KEY)
        if not (folder / PUBLIC_KEY).exists():
            write_text(folder / PUBLIC_KEY, read_signer(folder / PRIVATE_KEY).public.pem.decode())
        if not (folder / ".gitignore").exists():
            write_text(folder / ".gitignore", "*.key\n*.token\n")
        for name in (CONTROL_TOKEN, MONITOR_TOKEN):
            if not (folder / name).exists():
                write_secret(folder / name, secrets.token_urlsafe(32))


def read_token(path: Path) -> str:
    token = read_text(path).strip()
    if len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise InputError(f"a token is one line of {_SHORTEST_TOKEN} or more ASCII characters", path)
    return token
