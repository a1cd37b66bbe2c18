"""What users hold, and the opening and closing of sessions."""
