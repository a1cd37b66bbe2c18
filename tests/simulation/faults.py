"""An unreliable store: each of its calls may be slow, refused, lost or late, and it may lose its tail."""

import contextlib
import copy
import inspect

import trio

import tether_actors as ta
from tests.support import Rigged
from tether_actors.stores import Connection, MemoryStore, NotStoredError

METHODS = [name for name, method in vars(Connection).items() if inspect.iscoroutinefunction(method)]


class Faults:
    def __init__(self, rng, network):
        self.rng = rng
        self.network = network
        self.store = MemoryStore()
        self.rate = rng.choice([0, 0.02, 0.1, 0.25])
        self.in_flight = 0
        self._era = 0
        self._standby = None

    def rigged(self):
        return Rigged(self.store, **dict.fromkeys(METHODS, self._unreliable))

    async def _unreliable(self, real):
        rng, era = self.rng, self._era

        async def call():
            if era != self._era:
                raise OSError("the server has gone")
            return await real()

        await trio.sleep(rng.choice([0, 0, 0.01, 0.3]))
        faults = ["refuse", "fail", "lose", "hang", "hang after", "late", "late and silent"]
        fault = rng.choice(faults) if rng.random() < self.rate else ""
        if fault.startswith("late"):
            self.in_flight += 1
            self.network.start_soon(self._arrive_late, call, rng.choice([0.01, 1, 9, 20]))
        if fault in ("refuse", "fail", "late"):
            raise NotStoredError("refused") if fault == "refuse" else OSError("failed")
        if fault in ("hang", "late and silent"):
            await trio.sleep_forever()
        result = await call()
        await trio.sleep(float("inf") if fault == "hang after" else rng.choice([0, 0.01]))
        if fault == "lose" or era != self._era:
            raise OSError("the answer was lost")
        return result

    async def _arrive_late(self, call, delay):
        await trio.sleep(delay)
        with contextlib.suppress(ta.TetherError, OSError):
            await call()
        self.in_flight -= 1

    def stop_replicating(self):
        state = {name: value for name, value in vars(self.store).items() if name not in ("_hosts", "_serial")}
        headers = {id(session.header): session.header for session in self.store._by_token.values()}
        self._standby = copy.deepcopy(state, headers)

    def fail_over(self):
        """Go back to the standby's state. The calls on their way die with the old server."""
        tokens = set(self.store._by_token)
        vars(self.store).update(self._standby)
        self._era += 1
        for notify in self.store._hosts.values():
            for token in tokens:
                notify(token)

    def records(self):
        """Each session's whole log, by id, as the store has it now."""

        def whole(session):
            return [*(whole(session.base)[: session.shared] if session.shared else ()), *session.records]

        return {session.header.id: whole(session) for session in self.store._by_token.values()}
