"""Spreads calls over a Dask cluster, on whose workers something costly is kept open between them.

    Pool ── Link ══ scheduler ══▶ worker_sessions (in a Dask worker) ──▶ host (a process of its own)

Only `link` imports Dask, which is an extra.
"""
