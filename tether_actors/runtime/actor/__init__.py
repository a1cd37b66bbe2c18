"""One open session: its life, its mailbox, and the task that serves it."""
