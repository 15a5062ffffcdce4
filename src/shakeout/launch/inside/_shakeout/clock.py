"""The agent's clocks: real time plus whatever was skipped."""

import gc
import sys
import time
from collections.abc import Callable
from typing import Any

from . import tripwire
from .hooks import after_import

real_monotonic = time.monotonic
real_sleep = time.sleep

skipped = 0.0
shift = 0.0  # moves the date only
stood_still = 0.0  # between the end of a shared set-up and this run's fork

# Replacements must be plain C-like callables: libraries store `time.monotonic` as a class
# attribute, where a Python function would be bound and handed `self`.
unbound = staticmethod


class _Replacement(staticmethod):  # type: ignore[type-arg]
    def __reduce__(self) -> str:
        """By name, like the function that it replaces, which may be sent to a child process."""
        return self.__func__.__name__


def now() -> float:
    return real_monotonic() + skipped - stood_still


def install() -> None:
    for name in ("monotonic", "perf_counter"):
        replace(name, _running_ahead(getattr(time, name)))
        replace(f"{name}_ns", _running_ahead_ns(getattr(time, f"{name}_ns")))
    real_time, real_time_ns, real_strftime = time.time, time.time_ns, time.strftime
    replace("time", lambda: _date_offset() + real_time())
    replace("time_ns", lambda: int(_date_offset() * 1e9) + real_time_ns())
    for name in ("localtime", "gmtime", "ctime"):
        replace(name, _defaulting_to_now(getattr(time, name)))
    replace("strftime", lambda form, when=None: real_strftime(form, when or time.localtime()))
    after_import("datetime", _move_datetime)


def replace(name: str, function: Callable[..., Any]) -> None:
    """Replace `time.<name>`, also where a loaded module took it with `from time import`."""
    function.__name__ = function.__qualname__ = name
    function.__module__ = "time"
    original, replacement = getattr(time, name), _Replacement(function)
    for module_name, module in list(sys.modules.items()):
        if not module_name.startswith(__package__):
            namespace = getattr(module, "__dict__", {})
            for key in [key for key, value in namespace.items() if value is original]:
                namespace[key] = replacement


def _date_offset() -> float:
    tripwire.trip()
    return skipped + shift


def _running_ahead(read: Callable[[], float]) -> Callable[[], float]:
    return lambda: read() + skipped - stood_still


def _running_ahead_ns(read: Callable[[], int]) -> Callable[[], int]:
    return lambda: read() + int((skipped - stood_still) * 1e9)


def _defaulting_to_now(convert: Callable[[float], object]) -> Callable[..., object]:
    return lambda seconds=None: convert(time.time() if seconds is None else seconds)


def _move_datetime(module: Any) -> None:
    """Patch the C type in place. A subclass would break every `type(x) is datetime`."""
    try:
        import ctypes
    except ImportError:
        return

    def now(cls: Any, tz: object = None) -> object:
        return cls.fromtimestamp(time.time(), tz)

    def utcnow(cls: Any) -> object:
        return now(cls, module.timezone.utc).replace(tzinfo=None)  # type: ignore[attr-defined]

    (attributes,) = gc.get_referents(module.datetime.__dict__)
    _displaced.extend(attributes.values())  # the interpreter's caches may still point at these
    attributes.update(now=classmethod(now), utcnow=classmethod(utcnow))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(module.datetime))


_displaced: list[object] = []
