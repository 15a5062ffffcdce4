"""Taking a script from a trace that a team already has."""
