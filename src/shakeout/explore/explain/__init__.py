"""Results in words: what happened, where in the code, and how to mend it."""
