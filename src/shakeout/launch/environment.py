"""The variables that load Shakeout's hooks into a command, and say what it may reach."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from shakeout.launch.control import Message
from shakeout.launch.workspace import Workspace

INSIDE = Path(__file__).parent / "inside"
_NODE_SCRIPTS = ("node/boot.cjs", "guard.cjs")


@dataclass(frozen=True)
class Diversion:
    """Which of Shakeout's ports takes a connection that is not allowed. None refuses it."""

    by_host: Mapping[str, int] = field(default_factory=dict)  # these even if they are allowed
    by_port: Mapping[int, int | None] = field(default_factory=dict)
    other: int | None = None


@dataclass(frozen=True)
class Reach:
    """Where a process may connect."""

    own_ports: Sequence[int]  # Shakeout's, on loopback; the model's comes first
    allowed: Sequence[tuple[str, int | None]]  # a host and a port or any, or a Unix socket
    diversion: Diversion = field(default_factory=Diversion)
    authority: Path | None = None  # signs the certificates of the hosts that are diverted
    databases: Mapping[str, str] = field(default_factory=dict)  # variables, by path or name


def hooked_environment(env: Mapping[str, str], settings: Message) -> dict[str, str]:
    inherited = {name: text for name, text in env.items() if name != "SHAKEOUT_OWNER"}
    # `uv run` would point the user's virtual environment at our copy.
    unsynced = {"UV_NO_SYNC": "1"} if settings["moved"] else {}
    return (inherited | unsynced) | {
        "SHAKEOUT_LAUNCH": json.dumps(settings),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(INSIDE), env.get("PYTHONPATH")))),
    }


def guarded_environment(
    env: Mapping[str, str], settings: Message, workspace: Workspace, reach: Reach
) -> dict[str, str]:
    guards = {
        "private": f"{workspace.home}{os.sep}",
        "mirror": str(workspace.mirror),
        "originals": [str(folder) for folder in workspace.layout.originals],
        "ports": list(reach.own_ports),
        "diversion": asdict(reach.diversion),
        "authority": reach.authority and str(reach.authority),
        "databases": dict(reach.databases),
        "allow": [*reach.allowed, *(("localhost", port) for port in reach.own_ports)],
    }
    defaults = {
        "PYTHONHASHSEED": "0",  # so that sets keep one order in every process
        "OPENBLAS_NUM_THREADS": "1",  # its pool starts at import, and a parent must have no threads
    }
    scripts = (json.dumps(str(INSIDE / each), ensure_ascii=False) for each in _NODE_SCRIPTS)
    node_guard = " ".join(f"--require {each}" for each in scripts)
    return (defaults | hooked_environment(env, settings | guards)) | {
        "NODE_OPTIONS": f"{node_guard} {env.get('NODE_OPTIONS', '')}".strip(),
        "TMPDIR": str(workspace.temp),
    }
