"""What makes two calls of a once-only tool the same action, and how a stored result comes back."""

import functools
import inspect
import json
import re
import typing
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from decimal import Decimal
from typing import Any

from shakeout.guard.core.classifier import fields_of

# What frameworks inject into a tool tells of the run, and differs between two tries at one action.
# By class, with the attributes in which the user's own data may ride along.
_CONTEXTS = {
    "RunContext": ("deps",),
    "RunContextWrapper": ("context",),
    "ToolRuntime": ("context", "state"),
    "Runtime": ("context",),
    "BaseRunManager": (),
    "ToolContext": ("user_id", "invocation_state"),  # ADK's and Strands'
    "ReadonlyContext": ("user_id",),
}
# These are plain strings and dicts, which only their annotations give away.
_INJECTED_ID = re.compile(r"\bInjectedToolCallId\b")
_INJECTED_DATA = re.compile(r"\b(InjectedState|InjectedStore|RunnableConfig)\b")
_MOST_DIGITS = 100  # 1e999999999 is a Decimal too, and must not be written out
_owners: dict[str, str] = {}  # the source file of each name in use


class Identity:
    def __init__(
        self, tool: Callable[..., Any], name: str | None, key: Callable[..., object] | None
    ) -> None:
        self.name = name or _default_name(tool)
        self._tool, self._key = tool, key
        self._signature = inspect.signature(tool)
        if key is None and (first := next(iter(self._signature.parameters), "")) in ("self", "cls"):
            # An object's fields change as it works, and a repeat would then look like a new action.
            raise TypeError(
                f"once() needs key= for the method {self.name}, to say what about `{first}` and "
                "the arguments identifies the action"
            )

    def of(self, args: tuple[Any, ...], keywords: dict[str, Any], *, is_scoped: bool) -> Any:
        """Equal however the arguments were passed. Raises before anything is journalled."""
        bound = self._signature.bind(*args, **keywords)
        if self._key is not None:
            if (key := self._key(*args, **keywords)) is None:
                raise TypeError(f"the `key` of {self.name} gave None, which identifies no action")
            return self._canonical(key, "key")
        bound.apply_defaults()
        arguments = {}
        for name, value in bound.arguments.items():
            riding = self._data_in_context(name, value)
            if riding is None:
                arguments[name] = self._canonical(value, name)
            elif not is_scoped and any(each is not None for each in riding):
                # Left out, it would give one customer another's result; and it changes too
                # freely between two tries to be compared.
                raise TypeError(
                    f"{self.name} is marked @once, but `{name}` may say whom it acts for; run the "
                    "agent inside effect_scope(job_id), or pass key= to say what identifies the "
                    "action"
                )
        return arguments

    def _data_in_context(self, name: str, value: object) -> list[object] | None:
        """The user's data in an argument that a framework injects. None for any other."""
        for kind in type(value).__mro__:
            if kind.__name__ in _CONTEXTS:
                return [getattr(value, each, None) for each in _CONTEXTS[kind.__name__]]
        annotation = self._annotations.get(name, "")
        if _INJECTED_ID.search(annotation):
            return []
        return [value] if _INJECTED_DATA.search(annotation) else None

    @functools.cached_property
    def _annotations(self) -> dict[str, str]:
        hints = {name: each.annotation for name, each in self._signature.parameters.items()}
        with suppress(Exception):  # names that cannot be resolved are read as they were written
            hints = typing.get_type_hints(self._tool, include_extras=True)
        return {name: str(hint) for name, hint in hints.items()}

    def revive(self, stored: object) -> Any:
        """The stored JSON as the type that the tool is declared to return, where it fits."""
        if self._result_type is not None:
            with suppress(ValueError):
                return self._result_type.validate_json(json.dumps(stored))
        return stored

    @functools.cached_property
    def _result_type(self) -> Any:
        from pydantic import TypeAdapter

        with suppress(Exception):  # no annotation, or one that pydantic cannot read
            return TypeAdapter(typing.get_type_hints(self._tool)["return"])
        return None

    def _canonical(self, value: object, name: str) -> Any:
        if isinstance(value, float) and value.is_integer():
            return int(value)  # a model writes 5 one time, and 5.0 the next
        if (
            isinstance(value, Decimal)
            and value.is_finite()
            and abs(value.adjusted()) < _MOST_DIGITS
        ):
            return int(value) if value == int(value) else f"{value:f}".rstrip("0")
        if value is None or type(value) in (str, int, float, bool):
            return value
        if isinstance(value, list | tuple):
            return [self._canonical(each, name) for each in value]
        if isinstance(value, Set):
            return sorted((self._canonical(each, name) for each in value), key=repr)
        if isinstance(value, bytes):
            return value.hex()
        if isinstance(fields := fields_of(value), Mapping):
            return {str(key): self._canonical(each, name) for key, each in fields.items()}
        from pydantic_core import to_jsonable_python

        try:
            if not isinstance(value, typing.Iterator):  # reading it would leave the tool nothing
                return to_jsonable_python(value)
        except ValueError:
            pass
        raise TypeError(
            f"{self.name} is marked @once, but `{name}` holds a {type(value).__name__}, which "
            "cannot be compared between processes; pass key= to say what identifies the action"
        )


def _default_name(tool: Callable[..., Any]) -> str:
    """Without its module, which is `__main__` in one process and something else in the next."""
    name = tool.__qualname__.rpartition("<locals>.")[2]
    if name == "<lambda>":
        raise TypeError("once() needs name= for a lambda")
    if inspect.ismethod(tool):
        raise TypeError(f"once() needs name= for {name}, to tell its object from others")
    file = getattr(getattr(inspect.unwrap(tool), "__code__", None), "co_filename", "")
    is_global = tool.__qualname__ == name and file.endswith(".py")
    if is_global and _owners.setdefault(name, file) != file:
        raise TypeError(f"another once-only tool is called {name}, in {_owners[name]}; pass name=")
    return name
