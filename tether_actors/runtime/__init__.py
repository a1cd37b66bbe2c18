"""The trio side: the host, its actors, and the handles and scopes that users hold."""
