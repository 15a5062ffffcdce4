"""What hooks the core into each framework and SDK. Each is imported only when it is used."""
