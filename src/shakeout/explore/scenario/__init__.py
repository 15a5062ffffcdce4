"""What the user declares: the agent, the script, what it may touch, and the rules."""
