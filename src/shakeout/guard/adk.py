"""The guards as a plugin of Google's Agent Development Kit."""

from shakeout.guard.adapters.adk import Guard

__all__ = ["Guard"]
