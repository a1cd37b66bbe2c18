"""Turns, steps and tool runs, which close whatever they open."""
