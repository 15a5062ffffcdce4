"""The lines of code that undo one leak, in pytest's style and in unittest's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from shakeout.flaky.investigate.repair.leaks import Leak
from shakeout.flaky.investigate.repair.source import CannotEdit, Source


@dataclass(frozen=True)
class Undo:
    save: list[str] = field(default_factory=list)  # before a fixture's `yield`
    restore: list[str] = field(default_factory=list)  # after it


class Speller:
    """Spells leaks in the names of one file, and adds the imports that this takes."""

    def __init__(
        self, source: Source, aliases: Mapping[str, str], inside: tuple[str, str] | None = None
    ) -> None:
        """`inside` is the class that the lines go into, and `self` or `cls`."""
        self._source, self._aliases, self._inside = source, aliases, inside

    def holder(self, leak: Leak) -> str:
        """Empty for the file's own module."""
        if leak.is_default_argument:
            raise CannotEdit
        place = leak.place
        for length in range(len(place), 0, -1):
            if (name := self._aliases.get("".join(place[:length]))) is not None:
                spelt = (name + "".join(place[length:])).removeprefix(".")
                first, _, rest = spelt.partition(".")
                if self._inside and rest and first == self._inside[0]:
                    return f"{self._inside[1]}.{rest}"
                return spelt
        return self._source.use(place[0]) + "".join(place[1:])

    def in_fixture(self, leak: Leak, saved: str) -> Undo:
        """`saved` is a free name."""
        if call := self._call(leak):
            return Undo(restore=[f"{call[0]}({', '.join(call[1:])})"])
        if leak.kind == "cwd":
            module = self._source.use("os")
            return Undo([f"{saved} = {module}.getcwd()"], [f"{module}.chdir({saved})"])
        if leak.kind == "file":
            path = self._path(leak)
            return Undo([f"{saved} = {path}.read_bytes()"], [f"{path}.write_bytes({saved})"])
        holder = self.holder(leak)
        if leak.kind == "list":
            return Undo(
                [f"{saved} = list({holder})"], [f"{holder}.clear()", f"{holder}.extend({saved})"]
            )
        if leak.kind != "attribute":
            restore = [f"{holder}.clear()", f"{holder}.update({saved})"]
            return Undo([f"{saved} = {leak.kind}({holder})"], restore)
        if not leak.existed:
            return Undo(restore=[self._removal(leak)])
        save = [f"global {leak.name}"] * (not holder) + [f"{saved} = {self._value(leak)}"]
        return Undo(save, [self._assignment(leak, saved)])

    def as_cleanups(self, leak: Leak, add: str) -> list[str]:
        """`add` is `self.addCleanup`, or the like."""
        if call := self._call(leak):
            return [f"{add}({', '.join(call)})"]
        if leak.kind == "cwd":
            module = self._source.use("os")
            return [f"{add}({module}.chdir, {module}.getcwd())"]
        if leak.kind == "file":
            path = self._path(leak)
            return [f"{add}({path}.write_bytes, {path}.read_bytes())"]
        holder = self.holder(leak)
        if leak.kind != "attribute":
            refill = "extend" if leak.kind == "list" else "update"
            # Clean-ups run last to first.
            return [f"{add}({holder}.{refill}, {leak.kind}({holder}))", f"{add}({holder}.clear)"]
        if not holder:
            if leak.existed:
                return [f"{add}(globals().update, {leak.name}={leak.name})"]
            return [f"{add}(globals().pop, {leak.name!r}, None)"]
        if not leak.existed:
            return [f"{add}(delattr, {holder}, {leak.name!r})"]
        if setter := self._setter(leak):
            return [f"{add}({setter}, {self._value(leak)})"]
        return [f"{add}(setattr, {holder}, {leak.name!r}, {self._value(leak)})"]

    def as_reset(self, leak: Leak) -> list[str]:
        """Brings back the state of a fresh process, where that can be written down."""
        if call := self._call(leak):
            return [f"{call[0]}({', '.join(call[1:])})"]
        if leak.kind == "attribute" and not leak.existed:
            return [self._removal(leak)]
        if leak.was is None:
            raise CannotEdit
        if leak.kind != "attribute":
            return [f"{self.holder(leak)}.clear()"]
        return [f"global {leak.name}"] * (not self.holder(leak)) + [
            self._assignment(leak, leak.was)
        ]

    def _call(self, leak: Leak) -> list[str] | None:
        """A function and its arguments, where nothing needs saving first."""
        use = self._source.use
        match leak.kind:
            case "cache":
                return [f"{self.holder(leak)}.cache_clear"]
            case "mock":
                return [f"{self.holder(leak)}.reset_mock"]
            case "patches":
                has_patch = f"from {leak.place[0]} import patch" in self._source.imports()
                return ["patch.stopall" if has_patch else f"{use(leak.place[0])}.patch.stopall"]
            case "loop":
                return [f"{use('asyncio')}.set_event_loop", f"{use('asyncio')}.new_event_loop()"]
            case "file" if leak.is_folder and leak.existed:
                return [f"{self._path(leak)}.mkdir", "exist_ok=True"]
            case "file" if leak.is_folder:
                return [f"{use('shutil')}.rmtree", self._path(leak), "ignore_errors=True"]
            case "file" if not leak.existed:
                return [f"{self._path(leak)}.unlink", "missing_ok=True"]
        return None

    def _value(self, leak: Leak) -> str:
        holder = self.holder(leak)
        if leak.is_descriptor:
            return f"vars({holder})[{leak.name!r}]"
        return f"{holder}.{leak.name}".removeprefix(".")

    def _setter(self, leak: Leak) -> str | None:
        """Loggers keep a cache, which only these empty."""
        if leak.place[0] == "logging" and leak.name == "level":
            return f"{self.holder(leak)}.setLevel"
        if leak.place[0] == "logging" and leak.name == "disable":
            return f"{self._source.use('logging')}.disable"
        return None

    def _assignment(self, leak: Leak, value: str) -> str:
        if setter := self._setter(leak):
            return f"{setter}({value})"
        return f"{self.holder(leak)}.{leak.name} = {value}".removeprefix(".")

    def _removal(self, leak: Leak) -> str:
        if not (holder := self.holder(leak)):
            return f"globals().pop({leak.name!r}, None)"
        return f"if {leak.name!r} in vars({holder}):\n    del {holder}.{leak.name}"

    def _path(self, leak: Leak) -> str:
        path = self._source.use("pathlib.Path")
        if leak.place[1:]:
            return f"{path}({self.holder(leak)}{f', {leak.name!r}' * bool(leak.name)})"
        if leak.place == ("cwd",):
            return f"{path}({leak.name!r})"
        if leak.place == ("temp",):
            return f"{path}({self._source.use('tempfile')}.gettempdir(), {leak.name!r})"
        parts = PurePosixPath(
            os.path.relpath(leak.name, os.path.dirname(self._source.file) or ".")
        ).parts
        up = parts.count("..")
        start = f"parents[{up}]" if up else "parent"
        return f"{path}(__file__).{start}.joinpath({'/'.join(parts[up:])!r})"
