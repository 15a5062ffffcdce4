"""Stand-ins for the services that an agent uses. They answer requests, and know of no faults."""
