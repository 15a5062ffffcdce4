"""The whole loop, run over real HTTP against a bundled shop."""
