"""Loading the optional libraries, once and before any traffic flows."""

import time
from functools import cache
from importlib import import_module

from shakeout.base.errors import missing_extra


def need(module: str, extra: str, needed_by: str) -> None:
    try:
        import_module(module)
    except ImportError:
        raise missing_extra(needed_by, extra) from None


@cache
def load_replay_libraries() -> float:
    """The seconds that it took, which replay reports apart from its computation."""
    started = time.perf_counter()
    for module in ("numpy", "regopy"):
        need(module, "heal", "`shakeout heal`")
    return time.perf_counter() - started


def load_libraries() -> None:
    load_replay_libraries()
    load_gateway_libraries()


def load_gateway_libraries() -> None:
    for module in ("prometheus_client", "pydantic_monty"):
        need(module, "heal", "`shakeout heal`")
