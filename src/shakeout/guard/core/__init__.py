"""Retries, the judging of replies and tool results, and a run's state. It knows no framework."""
