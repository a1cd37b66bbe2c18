"""Reaching a host from other threads, event loops and frameworks."""
