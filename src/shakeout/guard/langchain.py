"""The guards as LangChain middleware."""

from shakeout.guard.adapters.langchain import Guard

__all__ = ["Guard"]
