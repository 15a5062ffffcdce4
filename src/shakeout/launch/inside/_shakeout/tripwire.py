"""Marks the moment from which one run may differ from another. See set_up.py."""

from collections.abc import Callable

listener: Callable[[], None] | None = None


def trip(*_: object) -> None:
    """Call before doing anything that each run must do for itself."""
    if listener is not None:
        listener()
