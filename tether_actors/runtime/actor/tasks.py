"""The tasks that run beside one session. They are children of its actor, and end with it."""

import contextvars
from collections.abc import Awaitable, Callable
from functools import partial

import trio


class SessionTasks:
    __slots__ = ("_early", "_nursery", "ended")

    def __init__(self) -> None:
        self._nursery: trio.Nursery | None = None
        # Asked for before the actor's first step.
        self._early: list[tuple[contextvars.Context, Callable[[], Awaitable[object]], str]] = []
        self.ended = trio.Event()

    def start(
        self, variables: contextvars.Context, function: Callable[[], Awaitable[object]], name: str
    ) -> None:
        if self._nursery is None:
            self._early.append((variables, function, name))
        else:
            variables.copy().run(partial(self._nursery.start_soon, function, name=name))

    def open(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        while self._early:
            self.start(*self._early.pop(0))
