"""One life of a process that serves: it may crash, stall, or leave with a drain."""

import contextlib
import math
from collections import Counter

import trio

import tether_actors as ta
from tests.simulation.runs.agent import Agent
from tests.simulation.runs.line import Line
from tests.simulation.runs.trail import ATTEMPTS, PATIENCE


class Worker:
    def __init__(self, world):
        self._world = world
        self._limit = world.rng.choice([1, 2, 3])
        self._limit_each = world.rng.choice([None, 1])
        self._share_by = "tenant" if self._limit_each or world.rng.random() < 0.3 else None
        self._drain = world.rng.choice([0.1, 5, 5])
        self._left_at = math.inf
        self._tenants = Counter()
        self._agents = []
        self.must_leave = trio.Event()
        self.line = Line(world)
        self.line.on_death = self._die

    @property
    def is_leaving(self):
        return self._left_at < math.inf

    @property
    def is_draining(self):
        return self._left_at <= trio.current_time() < self._left_at + self._drain and not self.line.is_dead

    def _die(self):
        self.must_leave.set()
        for scope in self._agents:
            scope.cancel()

    async def live(self):
        with contextlib.suppress(ta.TetherError):
            async with self._world.open_host(self.line) as self.host, self._serve():
                await self.must_leave.wait()
                self._left_at = trio.current_time()
        self.must_leave.set()  # So one is replaced too if a jump of the clock kept it from connecting.
        if hasattr(self, "host"):
            await self._world.check_reports(self.host)

    def _serve(self):
        return self.host.serve(
            self._call_agent,
            limit=self._limit,
            limit_each=self._limit_each,
            share_by=self._share_by,
            attempts=ATTEMPTS,
            patience=PATIENCE,
            drain=self._drain,
        )

    async def _call_agent(self, session):
        audit = self._world.audit
        tenant = self._world.tenant_of(audit.trails[str(session.id)].root.header.name)
        self._tenants[tenant] += 1
        audit.require(self._tenants.total() <= self._limit, "the limit is passed")
        audit.require(
            self._tenants[tenant] <= (self._limit_each or self._limit), "a tenant's limit is passed"
        )
        try:
            with trio.CancelScope() as scope:
                self._agents.append(scope)
                if not self.line.is_dead:
                    await Agent(self._world, self, session).run()
        finally:
            self._tenants[tenant] -= 1
