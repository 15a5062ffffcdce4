"""The guards as a pydantic-ai capability."""

from shakeout.guard.adapters.pydantic_ai import Guard

__all__ = ["Guard"]
