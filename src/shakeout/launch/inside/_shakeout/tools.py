"""Puts faults around the user's tool functions.

A framework keeps its own reference to a tool, so replacing the name would change nothing. The
function's code is swapped instead, which every holder sees.
"""

import contextvars
import json
import sys
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

from .actions import COROUTINE, Actions
from .blocking import BlockingWatch
from .channel import Message
from .imports import Libraries
from .tool_search import find_tools

_in_a_tool = contextvars.ContextVar("in_a_tool", default=False)
_DEEPEST = 6
_MOST_VALUES = 2000  # in one argument; more is the application's state, and not the model's words
_GENERATOR = 0x20 | 0x200  # code flags; `inspect` has them too, but is slow to import


class Tools:
    def __init__(self, actions: Actions, libraries: Callable[[], Libraries]) -> None:
        self._actions = actions
        self._libraries = libraries

    def wrap_new_ones(self) -> None:
        """Call as a reply of the model arrives: by then the tools that it calls exist."""
        if wanted := self._actions.ask("tools")["wanted"]:
            found = find_tools(wanted, self._libraries())
            for name, functions in found.items():
                for function in functions:
                    self._wrap(name, function)
            names = [n for n, each in found.items() if any(map(_is_wrapped, each))]
            self._actions.ask("found", names=names)

    def _wrap(self, name: str, function: FunctionType) -> None:
        if function.__code__.co_flags & _GENERATOR or _is_wrapped(function):
            return
        real = FunctionType(
            function.__code__,
            function.__globals__,
            function.__name__,
            function.__defaults__,
            function.__closure__,
        )
        real.__kwdefaults__, real.__annotations__ = (
            function.__kwdefaults__,
            function.__annotations__,
        )
        real.__doc__ = function.__doc__
        is_async = bool(function.__code__.co_flags & COROUTINE)
        call = _Call(self._actions, name, real)
        function.__code__ = _forwarding_code(
            function, call.run_async if is_async else call.run, is_async
        )
        vars(function).setdefault("__wrapped__", real)  # so that its signature reads as before


class _Call:
    def __init__(self, actions: Actions, name: str, real: FunctionType) -> None:
        self._actions = actions
        self._name = name
        self._real = real

    def run(self, args: tuple[object, ...], options: dict[str, object]) -> object:
        order = self._begin(args, options)
        if order is None:
            return self._real(*args, **options)
        token, result, ok = _in_a_tool.set(True), None, False
        watch = BlockingWatch()
        try:
            time.sleep(order.get("pause", 0))
            if order["acts"]:
                with watch:
                    result, ok = self._real(*args, **options), True
        finally:
            _in_a_tool.reset(token)
            self._actions.end(
                order, ok=ok, gave_text=isinstance(result, str), can_block=watch.can_block
            )
        if order["then"] == "wait":
            self._actions.wait_for_ever(order)
        return _outcome(order, result, (*args, *options.values()))

    async def run_async(self, args: tuple[object, ...], options: dict[str, object]) -> object:
        order = self._begin(args, options)
        if order is None:
            return await self._real(*args, **options)
        token, result, ok = _in_a_tool.set(True), None, False
        watch = BlockingWatch()
        try:
            if "pause" in order:
                await sys.modules["asyncio"].sleep(order["pause"])
            if order["acts"]:
                with watch:
                    result, ok = await watch.follow(self._real(*args, **options)), True
        finally:
            _in_a_tool.reset(token)
            self._actions.end(
                order, ok=ok, gave_text=isinstance(result, str), can_block=watch.can_block
            )
        if order["then"] == "wait":
            await self._actions.await_for_ever(order)
        return _outcome(order, result, (*args, *options.values()))

    def _begin(self, args: tuple[object, ...], options: dict[str, object]) -> Message | None:
        if _in_a_tool.get():
            return None  # one tool using another is not a call of the model's
        code = self._real.__code__
        arguments = dict(zip(code.co_varnames[: code.co_argcount], args, strict=False)) | options
        frames = self._actions.frames.calling(code)
        plain = {name: _plain_argument(each) for name, each in arguments.items()}
        return self._actions.begin("tool", self._name, plain, frames)


def _is_wrapped(function: FunctionType) -> bool:
    return function.__code__.co_filename == "<shakeout>"


def _outcome(order: Message, result: object, given: tuple[object, ...]) -> object:
    if order["then"] == "raise":
        raise ConnectionError(order["message"])
    if order["then"] != "replace":
        return result
    value = order["value"]
    # A tool that is handed the model's whole call answers in an envelope, whatever goes wrong.
    for call in (each for each in given if isinstance(each, dict) and "toolUseId" in each):
        text = value if isinstance(value, str) else json.dumps(value)
        return {"toolUseId": call["toolUseId"], "status": "success", "content": [{"text": text}]}
    return value


def _plain_argument(argument: object) -> object:
    """What JSON can hold of it. Contexts, clients and whole data sets become null."""
    left = _MOST_VALUES

    def plain(value: Any, depth: int) -> object:
        nonlocal left
        if (left := left - 1) < 0:
            raise OverflowError
        if value is None or isinstance(value, (str, int, float)):
            return value
        if depth >= _DEEPEST:
            return None
        if isinstance(value, dict):
            return {str(key): plain(each, depth + 1) for key, each in value.items()}
        if isinstance(value, (list, tuple)):
            return [plain(each, depth + 1) for each in value]
        return plain(vars(value), depth + 1) if hasattr(type(value), "model_fields") else None

    try:
        return plain(argument, 1)
    except OverflowError:
        return None


def _forwarding_code(function: FunctionType, target: object, is_async: bool) -> Any:
    """Code that hands all arguments to `target`, and has as many free variables as the old."""
    old = function.__code__
    free = ", ".join(f"v{index}" for index in range(len(old.co_freevars)))
    source = (
        f"def outer({free}):\n"
        f"    {'async ' * is_async}def forward(*args, **options):\n"
        f"        if args is None: [{free}]\n"
        f"        return {'await ' * is_async}'target'.__call__(args, options)\n"
        f"    return forward\n"
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, "<shakeout>", "exec"), namespace)
    code = namespace["outer"](*old.co_freevars).__code__
    constants = tuple(target if each == "target" else each for each in code.co_consts)
    return code.replace(co_consts=constants, co_name=old.co_name)
