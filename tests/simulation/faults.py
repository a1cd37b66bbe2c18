"""An unreliable store: each of its calls may be slow, refused, lost or late, and it may lose its tail."""

import contextlib
import inspect

import trio

import tether_actors as ta
from tests.support import Rigged
from tether_actors.stores import Connection, NotStoredError

METHODS = [name for name, method in vars(Connection).items() if inspect.iscoroutinefunction(method)]


class Faults:
    def __init__(self, rng, network, store, rate, delays=(0, 0, 0.01, 0.3)):
        self.rng = rng
        self.network = network
        self.store = store
        self.rate = rate
        self._delays = delays
        self._era = 0

    def rigged(self):
        hooks = dict.fromkeys(METHODS, self.unreliable)
        hooks["search"] = self._unreliable_search
        return Rigged(self.store, **hooks)

    async def _unreliable_search(self, real):
        """The host gives a search no timeout, so a store gives up by itself."""
        with trio.move_on_after(60):
            return await self.unreliable(real)
        raise ta.StoreError("the store did not answer")

    async def unreliable(self, real):
        rng, era = self.rng, self._era

        async def call():
            if era != self._era:
                raise OSError("the server has gone")
            return await real()

        await self._delay()
        faults = ["refuse", "fail", "lose", "hang", "hang after", "late", "late and silent"]
        fault = rng.choice(faults) if rng.random() < self.rate else ""
        if fault.startswith("late"):
            self.network.start_soon(self._arrive_late, call, rng.choice([0.01, 1, 9, 20]))
        if fault in ("refuse", "fail", "late"):
            raise NotStoredError("refused") if fault == "refuse" else OSError("failed")
        if fault in ("hang", "late and silent"):
            await trio.sleep_forever()
        result = await call()
        if fault == "hang after":
            await trio.sleep_forever()
        if rng.choice(self._delays):
            await trio.sleep(0.01)
        if fault == "lose" or era != self._era:
            raise OSError("the answer was lost")
        return result

    async def _delay(self):
        """With None, the call does not even let another task run."""
        seconds = self.rng.choice(self._delays)
        if seconds is not None:
            await trio.sleep(seconds)

    async def _arrive_late(self, call, delay):
        await trio.sleep(delay)
        with contextlib.suppress(ta.TetherError, OSError):
            await call()

    def fail_over(self):
        """Go back to the standby's state. The calls on their way die with the old server."""
        self._era += 1
        self.store.fail_over()

    def records(self):
        return self.store.records()
