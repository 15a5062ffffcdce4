"""What a trial records: events, the places where they happen, and their stored form."""
