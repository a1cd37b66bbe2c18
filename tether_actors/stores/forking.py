"""Keeps a child of `os.fork` from holding its parent's locks alive."""

import os

# A lock lasts until the last copy of its descriptor closes.
lock_descriptors: set[int] = set()


def _let_go_in_child() -> None:
    # Replaced, not closed: their owners will close these numbers, and must not say goodbye to a server.
    with open(os.devnull, "r+b") as nothing:
        while lock_descriptors:
            os.dup2(nothing.fileno(), lock_descriptors.pop(), inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_child)
