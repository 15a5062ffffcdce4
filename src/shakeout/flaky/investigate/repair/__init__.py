"""Patches written from a proved cause, with no model."""
