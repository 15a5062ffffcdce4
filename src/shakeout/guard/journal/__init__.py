"""What outlives a process: once-only effects, stored runs, and the database that holds both."""
