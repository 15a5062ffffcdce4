"""Has the parent do, once, the work that libraries put off until first use.

Otherwise every child builds the same pydantic schemas, resolves the same type hints and compiles
the same patterns. Now and then a child tells the parent which of these it needed. Only functions
of types that the parent already holds are repeated, so none of the user's state can get in.
"""

import contextlib
import functools
import gc
import json
import os
import re
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

_PIPE_BYTES = 60_000


class CacheWarmer:
    def __init__(self) -> None:
        self._memoised: list[Callable[..., object]] = []
        self._types: dict[int, object] = {}  # by address, which a child shares with its parent
        self._unbuilt: list[Any] = []
        self._calls: list[list[Any]] | None = None
        self._children = 0
        self._patterns: set[tuple[str, int]] = set()
        self._real_lru_cache = functools.lru_cache
        self._notes, self._notes_writer = os.pipe()
        os.set_blocking(self._notes, False)
        os.set_blocking(self._notes_writer, False)
        functools.lru_cache = self._lru_cache

    def take_stock(self) -> None:
        """Call once the libraries are imported."""
        functools.lru_cache = self._real_lru_cache
        everything = gc.get_objects()
        aliases = (type, typing._Final, types.UnionType, types.GenericAlias)
        # isinstance() would wake the lazy proxies that some libraries export.
        kinds = {kind for kind in set(map(type, everything)) if issubclass(kind, aliases)}
        found = [each for each in everything if type(each) in kinds]
        self._types = {id(each): each for each in (*found, str, int, float, bool, object)}
        classes = (each for each in found if issubclass(type(each), type))
        self._unbuilt = [c for c in classes if vars(c).get("__pydantic_complete__") is False]

    def between_children(self, *, freeze: bool = True) -> None:
        self._children += 1
        with contextlib.suppress(BlockingIOError, ValueError):
            self._repeat(json.loads(os.read(self._notes, _PIPE_BYTES)))
            gc.collect()
            if freeze:
                gc.freeze()

    def begin_child(self) -> None:
        os.close(self._notes)
        # Taking notes has a cost, so only the 1st, 2nd, 3rd, 5th, 9th, 17th... child does.
        if self._children & (self._children - 1) == 0:
            self._calls, self._patterns = [], set(_compiled_patterns())

    def end_child(self) -> None:
        if self._calls is not None:
            notes = {
                "built": [id(each) for each in self._unbuilt if each.__pydantic_complete__],
                "calls": self._calls[:500],
                "patterns": [each for each in _compiled_patterns() if each not in self._patterns][
                    :100
                ],
            }
            with contextlib.suppress(OSError):
                os.write(self._notes_writer, json.dumps(notes).encode()[:_PIPE_BYTES])

    def _repeat(self, notes: dict[str, Any]) -> None:
        work: list[Callable[[], object]] = [
            *(functools.partial(re.compile, *each) for each in notes["patterns"]),
            *(functools.partial(_build, self._types[each]) for each in notes["built"]),
        ]
        for index, address, args, options in notes["calls"]:
            work.append(
                functools.partial(self._memoised[index], self._types[address], *args, **options)
            )
        for step in work:
            with contextlib.suppress(Exception):
                step()
        self._unbuilt = [each for each in self._unbuilt if not each.__pydantic_complete__]

    def _lru_cache(self, maxsize: Any = 128, typed: bool = False) -> Any:
        if callable(maxsize):
            return self._lru_cache(128, typed)(maxsize)

        def decorate(function: Callable[..., object]) -> object:
            if self._types:  # made after the fork, through a reference kept from before it
                return self._real_lru_cache(maxsize, typed)(function)
            index = len(self._memoised)

            def on_miss(*args: Any, **options: Any) -> object:
                is_about_a_type = args and id(args[0]) in self._types
                is_plain = all(type(each) in _PLAIN for each in (*args[1:], *options.values()))
                if self._calls is not None and is_about_a_type and is_plain:
                    self._calls.append([index, id(args[0]), args[1:], options])
                return function(*args, **options)

            memoised = self._real_lru_cache(maxsize, typed)(on_miss)
            self._memoised.append(functools.update_wrapper(memoised, function))
            return memoised

        return decorate


_PLAIN = (str, bool, int, type(None))


def _build(model: Any) -> None:
    model.model_rebuild(raise_errors=False)


def _compiled_patterns() -> list[tuple[str, int]]:
    cached = getattr(sys.modules["re"], "_cache", ())
    return [(pattern, int(flags)) for kind, pattern, flags in list(cached) if kind is str]
