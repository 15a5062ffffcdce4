"""Two ways to act at a moment in someone else's code: on an audit event, and after an import."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_listeners: dict[str, list[Callable[..., None]]] = {}


def on_event(names: str, listener: Callable[..., None], *, first: bool = False) -> None:
    """Call `listener` with the arguments of each audit event in the space-separated `names`."""
    if not _listeners:
        # One hook serves all: Python calls every hook for every `id()` and every frame read.
        sys.addaudithook(_dispatch)
    for name in names.split():
        others = _listeners.get(name, [])
        _listeners[name] = [listener, *others] if first else [*others, listener]


def _dispatch(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _listeners:
        for listener in _listeners[event]:
            listener(*arguments)


class _AfterImport:
    def __init__(self) -> None:
        self.patches: dict[str, list[Callable[[Any], None]]] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.patches:
            return None
        specs = (each.find_spec(name, path, target) for each in sys.meta_path if each is not self)
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                for patch in self.patches[name] if module.__name__ == name else ():
                    patch(module)

            loader.exec_module = execute_and_patch
        return spec


_after_import = _AfterImport()


def after_import(name: str, patch: Callable[[Any], None]) -> None:
    """Patch a module if it is ever imported, without paying for its import otherwise."""
    if name in sys.modules:
        patch(sys.modules[name])
        return
    if not _after_import.patches:
        sys.meta_path.insert(0, _after_import)
    _after_import.patches.setdefault(name, []).append(patch)
