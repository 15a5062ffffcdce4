"""Runs experiment files of every kind, saved findings included."""

__all__: list[str] = []
