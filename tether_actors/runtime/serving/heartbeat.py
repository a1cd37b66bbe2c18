"""Showing other hosts that this one has not hung. It runs on the agents' loop, so it stops when they do."""

import math
from collections.abc import Sized

import trio

from tether_actors.errors import TetherError
from tether_actors.runtime.common.chores import Chore
from tether_actors.runtime.common.context import Context

_BEATS_A_TIMEOUT = 4
_LONGEST_RETRY_PAUSE = 1
_RETRIES_OF_GRACE = 3


class Heartbeat:
    def __init__(self, context: Context, jobs: Sized) -> None:
        self._context = context
        self._jobs = jobs
        self._interval = context.settings.stall_timeout / _BEATS_A_TIMEOUT
        self._retry_pause = min(self._interval, _LONGEST_RETRY_PAUSE)
        self._next_beat = -math.inf
        self._is_store_down = False
        # Nobody could beat while the store was down, so until then no other host is taken for hung.
        self.grace_ends = -math.inf
        # Call it when a job has started. It goes on while there are any.
        self.chore = Chore(context, self._beat_while_serving)

    def note_outage(self) -> None:
        self._is_store_down = True

    async def beat_if_due(self) -> None:
        context, began = self._context, trio.current_time()
        if began < self._next_beat and not self._is_store_down:
            return
        await context.ask(context.store.heartbeat, context.settings.stall_timeout)
        self._next_beat = began + self._interval
        if self._is_store_down:
            self._is_store_down = False
            self.grace_ends = trio.current_time() + _RETRIES_OF_GRACE * self._retry_pause

    async def _beat_while_serving(self) -> None:
        while self._jobs:
            try:
                await self.beat_if_due()
                await trio.sleep_until(self._next_beat)
            except TetherError:  # The dispatcher reports that the store is down.
                self.note_outage()
                await trio.sleep(self._retry_pause)
