"""Pure functions from a snapshot to the events that should follow it."""
