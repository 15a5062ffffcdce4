"""Plays the user: on standard input, or as the client of an agent that is a server."""
