"""Answers: fragments of a scenario, and what a scenario is once it holds one."""

from collections.abc import Iterator
from typing import Any


def merged(document: Any, fragment: Any) -> Any:
    """Mappings merge by key, lists gain what they lack, and anything else is replaced.

    Neither argument is changed.
    """
    if isinstance(document, dict) and isinstance(fragment, dict):
        return document | {key: merged(document.get(key), each) for key, each in fragment.items()}
    if isinstance(document, list) and isinstance(fragment, list):
        items = list(document)
        for item in fragment:
            if not any(same(item, each) for each in items):
                items.append(item)
        return items
    return fragment


def holds(document: Any, fragment: Any) -> bool:
    return same(document, merged(document, fragment))


def replaced(document: Any, fragment: Any, at: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The values that merging would lose, each with its name, such as `success.output`."""
    if isinstance(document, dict) and isinstance(fragment, dict):
        for key, each in fragment.items():
            yield from replaced(document.get(key), each, (*at, key))
    elif isinstance(document, list) and isinstance(fragment, list):
        return
    elif document is not None and not same(document, fragment):
        yield ".".join(at), document


def same(one: Any, other: Any) -> bool:
    """Stricter than `==`, to which `true` is 1 and `1.10` is 1.1, even where text is meant."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return getattr(one, "spelling", repr(one)) == getattr(other, "spelling", repr(other))
