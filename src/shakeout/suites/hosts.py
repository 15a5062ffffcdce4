"""Finding and importing the `chaos_host.py` that goes with an experiment file."""

import hashlib
import importlib.util
import os
import sys
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from shakeout.base.errors import InputError
from shakeout.chaos import Host, Policy
from shakeout.chaos.hosting import HostSource
from shakeout.chaos.loader import ExperimentFile
from shakeout.suites.layout import HOST_FILE, nearest_host_file, project_root

# Each host's folder, the one in use last, with those of its modules that another's has displaced.
_displaced: dict[Path, dict[str, ModuleType]] = {}


@dataclass(frozen=True)
class HostFile:
    host: HostSource | None = None
    policy: Policy | None = None


def find_host_file(file: ExperimentFile) -> Path | None:
    folder, named = file.document.path.resolve().parent, file.experiment.host
    if named is None:
        return nearest_host_file(folder)
    if not (named.endswith(".py") and os.path.isfile(folder / named)):
        cause = f"host: there is no Python file `{named}`; without this key, {HOST_FILE} is used"
        raise file.document.error(cause, ("host",))
    return (folder / named).resolve()


def import_host_file(path: Path) -> HostFile:
    """Call it before each run, for what the host imports only then."""
    _put_on_path(path.parent)
    return _host_file(path)


@cache
def _host_file(path: Path) -> HostFile:
    module = _import(path)
    host, policy = getattr(module, "host", None), getattr(module, "policy", None)
    if host is None and policy is None:
        raise InputError("this file must define `host`: a Host, or a function that gives one", path)
    if not (host is None or isinstance(host, Host) or callable(host)):
        raise InputError(f"`host` must be a Host or a function, not {type(host).__name__}", path)
    if not isinstance(policy, Policy | None):
        raise InputError(f"`policy` must be a Policy, not {type(policy).__name__}", path)
    return HostFile(host, policy)


def _import(path: Path) -> ModuleType:
    name = f"chaos_host_{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [each.lineno for each in frames if each.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        cause = f"importing this raised {type(error).__name__}: {error}"
        raise InputError(cause, path, line) from None
    return module


def _put_on_path(folder: Path) -> None:
    """A host imports its neighbours and its project, as a script run from there would."""
    if next(reversed(_displaced), None) == folder and str(folder) in sys.path:
        return
    own = _displaced.pop(folder, {})
    for name, module in list(sys.modules.items()):
        # Two hosts may each have an `app.py` beside them, and neither must get the other's.
        top, file = name.partition(".")[0], getattr(module, "__dict__", {}).get("__file__") or ""
        owner = next((each for each in _displaced if file.startswith(f"{each}{os.sep}{top}")), None)
        if owner and ((folder / f"{top}.py").exists() or (folder / top).is_dir()):
            _displaced[owner][name] = sys.modules.pop(name)
    sys.modules.update(own)
    _displaced[folder] = {}
    sys.path[:] = [str(folder), *(each for each in sys.path if each != str(folder))]
    if (root := project_root(folder)) and str(root) not in sys.path:
        sys.path.append(str(root))
