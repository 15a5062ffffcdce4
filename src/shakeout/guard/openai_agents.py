"""The guards for the OpenAI Agents SDK."""

from shakeout.guard.adapters.openai_agents import guard

__all__ = ["guard"]
