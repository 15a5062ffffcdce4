"""Verdicts, as pure functions of a trial's log and the clean runs'."""
