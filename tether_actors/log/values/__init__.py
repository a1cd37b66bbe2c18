"""What a log is made of, and its stored form."""
