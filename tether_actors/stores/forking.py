"""Keeps a child of `os.fork` from holding its parent's locks alive."""

import os
from collections.abc import Callable

# A lock lasts until the last copy of its descriptor closes.
lock_descriptors: set[int] = set()


def in_forked_child(function: Callable[[], None]) -> Callable[[], None]:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)
    return function


@in_forked_child
def _let_go() -> None:
    # Replaced, not closed: their owners will close these numbers, and must not say goodbye to a server.
    with open(os.devnull, "r+b") as nothing:
        while lock_descriptors:
            os.dup2(nothing.fileno(), lock_descriptors.pop(), inheritable=False)
