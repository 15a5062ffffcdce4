"""Which trials to run, and what becomes of a failure: shrunk, confirmed, saved, replayed."""
