"""What the readers of coding agents' session files share."""
