"""Workers that serve an agent, and clients that decide, stop and schedule, while the clock jumps."""

import itertools
import random
from collections import Counter

import trio

import tether_actors as ta
from tests.simulation.faults import Faults
from tests.simulation.runs.agent import TOOLS, ScriptedError
from tests.simulation.runs.audit import Audit
from tests.simulation.runs.clients import Clients
from tests.simulation.runs.ending import Ending
from tests.simulation.runs.line import Line
from tests.simulation.runs.worker import Worker

_STALL_TIMEOUT = 8
_MOST_STORE_CALLS = 50_000
_DELAYS = [None], [None], [None, 0], [None, 0], [None, None, None, 0, 0, 0.01, 0.2]
_EXPECTED = ta.TetherError, OSError, ta.RetryLater, ta.GiveUp, ScriptedError


class Spinning(BaseException):
    """Nothing in the library may take it for a failure of the store."""


class RunsWorld:
    """Each has only a few kinds of tool and of trouble, so that those meet often in a short run."""

    def __init__(self, seed, store):
        self.rng = rng = random.Random(seed)
        self.store = store
        self.audit = Audit(store)
        self.serial = itertools.count()
        self.effects = Counter()
        self._size = 4 if rng.random() < 1 / 100 else 1
        self.names = "abc" if self._size > 1 else rng.choice([*"aaaaaaa", "ab"])
        self.tools = self.choose_tools()
        self.calls_left = rng.choice([1, 1, 1, 2, 2, 3]) * self._size
        self.runs_calls_together = rng.random() < 0.5
        self.resumes = rng.random() < 0.5
        self.error_rate = rng.choice([0, 0, 0.3])
        budgets = [*[None] * 9, ta.Budget(steps=1), ta.Budget(steps=2), ta.Budget(tokens=15)]
        self.first_budgets = {name: rng.choice(budgets) for name in self.names}
        self.audit.budgets = dict(self.first_budgets)
        # No more faults or errors come.
        self.is_calm = False
        # Nothing has happened that could cost a worker its sessions.
        self.is_orderly = True
        self._workers = []
        self._store_calls = 0

    def numbered(self):
        return f"#{next(self.serial)}"

    def tenant_of(self, name):
        return "second" if name == "b" else "first"

    def count_call(self):
        self._store_calls += 1
        if self._store_calls > _MOST_STORE_CALLS:
            raise Spinning("the hosts call the store without end")

    def open_host(self, line):
        return ta.open_host(line.rigged(), store_timeout=10, close_timeout=15, stall_timeout=_STALL_TIMEOUT)

    async def check_reports(self, host):
        async for report in host.errors:
            unexpected = BaseExceptionGroup("", [report.exception]).split(_EXPECTED)[1]
            if unexpected is not None:
                raise unexpected

    # What befalls the workers.

    def jump(self, seconds):
        self.is_orderly = False
        trio.lowlevel.current_clock().jump(seconds)

    async def jump_ahead(self):
        self.audit.seen["jump"] += 1
        self.jump(self.rng.choice([3, 30, 86_400]))

    async def crash(self):
        line = self.rng.choice(self._workers).line
        if self.rng.random() < 0.3:
            line.die()
        else:
            line.chances_left = self.rng.randrange(12)

    async def stall(self):
        self.audit.seen["stall"] += 1
        self.is_orderly = False
        if len(self._workers) == 1:
            self._add_worker()
        self._workers[0].line.stall(self.rng.choice([0.5, 1.5]) * _STALL_TIMEOUT)

    async def deploy(self):
        self.rng.choice(self._workers).must_leave.set()

    def _add_worker(self):
        worker = Worker(self)
        self._workers.append(worker)
        self._nursery.start_soon(worker.live)
        self._nursery.start_soon(self._replace_when_gone, worker)

    async def _replace_when_gone(self, worker):
        await worker.must_leave.wait()
        if worker in self._workers:
            self._workers.remove(worker)
            self._add_worker()

    def choose_tools(self):
        return self.rng.choices([*TOOLS, "delegate", "guarded"], k=2 * self._size)

    def operations(self):
        clients = self.clients
        operations = [clients.send, clients.set_timer, clients.schedule, clients.withdraw, clients.wake]
        operations += [clients.stop, self.crash] * 3
        operations += [self.jump_ahead, self.stall, self.deploy, self.deploy]
        if {"guarded", "asking", "job"}.intersection(self.tools):
            operations += [clients.decide] * 8
        if {"delegate", "background"}.intersection(self.tools):
            operations += [clients.delete_child, clients.hide_call] * 3
        if any(self.first_budgets.values()):
            operations += [clients.raise_budget] * 3
        return operations

    async def _stir(self):
        clients, rng = self.clients, self.rng
        for name in self.names:
            clients.start(clients.send, name)
        for operation in rng.choices(self.operations(), k=rng.randint(1, 3) * self._size):
            await self._wait_a_little()
            clients.start(operation)
        await trio.sleep(rng.choice([0.5, 3]))

    async def _wait_a_little(self):
        """A few turns of the scheduler end in the middle of something, where a sleep ends between things."""
        await trio.sleep(self.rng.choice([0, 0, 0.3, 1, 2]))
        for _ in range(self.rng.choice([0, 0, 3, 10, 25])):
            await trio.lowlevel.checkpoint()

    async def run(self):
        rng = self.rng
        async with trio.open_nursery() as self._nursery:
            rate, delays = rng.choice([0, 0, 0, 0.02, 0.08]), rng.choice(_DELAYS)
            self.faults = Faults(rng, self._nursery, self.store, rate, delays)
            self.is_orderly = not rate
            for _ in range(rng.choice([1, 1, 1, 2])):
                self._add_worker()
            async with self.open_host(Line(self)) as host, trio.open_nursery() as nursery:
                self.clients = Clients(self, host, nursery)
                ending = Ending(self, host)
                await self._stir()
                self.is_calm, self.faults.rate = True, 0
                await ending.run()
                ending.check()
            while self._workers:
                self._workers.pop().must_leave.set()
            await self.check_reports(host)


async def simulate(seed, store):
    """Gives a count of what happened."""
    world = RunsWorld(seed, store)
    try:
        try:
            await world.run()
        finally:
            world.audit.raise_finding()
    except BaseException as error:
        error.add_note(world.audit.logs())
        raise
    return world.audit.seen
