"""One process's line to the store. The process may stall, or die in the middle of any call."""

import contextlib
import math
from functools import partial

import trio

from tests.simulation.faults import METHODS
from tests.simulation.stores import at_once
from tests.support import Rigged

_READS = {"find", "tree", "read", "read_runs", "lengths", "posts", "owned", "list_due", "is_spent"}


class Line:
    def __init__(self, world):
        self._world = world
        self._connected = contextlib.AsyncExitStack()
        self._stalled_until = -math.inf
        self.is_dead = False
        self.on_death = lambda: None
        # It dies just before or just after a change to the store, once this has been counted down.
        self.chances_left = math.inf

    def rigged(self):
        return Rigged(self, **{name: partial(self._call, name) for name in METHODS})

    @contextlib.asynccontextmanager
    async def connect(self, host_id, notify):
        async with self._connected:
            yield await self._connected.enter_async_context(self._world.store.connect(host_id, notify))

    def stall(self, seconds):
        self._stalled_until = trio.current_time() + seconds

    async def outlast_stall(self):
        if self._stalled_until > trio.current_time():
            await trio.sleep_until(self._stalled_until)

    def die(self):
        if not self.is_dead:
            self.is_dead = True
            at_once(self._connected.aclose())
            self.on_death()

    def _risk_death(self):
        self.chances_left -= 1
        if self.chances_left < 0 and not self._world.is_calm:
            self.die()

    async def _call(self, name, real):
        async def arrive():
            if name not in _READS:
                self._risk_death()
            if self.is_dead:
                raise OSError("the process has died")
            result = await real()
            if name not in _READS:
                self._world.audit.look()
                self._risk_death()
            return result

        self._world.count_call()
        await self.outlast_stall()
        if self.is_dead:  # What is left of its host only has to run out of time.
            await trio.sleep_forever()
        result = await self._world.faults.unreliable(arrive)
        await self.outlast_stall()
        if self.is_dead:
            await trio.sleep_forever()
        return result
