"""What outlives a process: once-only effects, stored runs, and the database that holds both."""

from shakeout.guard.journal.entries import Effect as Effect
from shakeout.guard.journal.entries import Journal as Journal
