"""The pure log: no event loop and no I/O."""
