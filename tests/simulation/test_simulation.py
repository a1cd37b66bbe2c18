"""Several hosts on one unreliable store, under a seeded scheduler and a mock clock.

`pytest tests/simulation --seeds 20000` runs more seeds, and `--seeds 17:18` repeats one.
"""

import contextlib
import itertools
import logging
import random
from collections import defaultdict

import pytest
import trio
import trio.testing

import tether_actors as ta
from tests.support import ANY, Rigged, catalog
from tests.support.scheduling import seeded_scheduler
from tether_actors.log.event import unseal
from tether_actors.stores import MemoryStore, NotStoredError

HOSTS, CLIENTS, NAMES, OPERATIONS = 3, 3, ["a", "b", "c", "d"], 12
STORE_TIMEOUT = 10


class World:
    def __init__(self, seed, network):
        self.rng = random.Random(seed)
        self.network = network
        self.store = MemoryStore()
        self.fault_rate = self.rng.choice([0.02, 0.1, 0.25])
        self.serial = itertools.count()
        # The plain model: what became of each batch, by its number.
        self.batches = {}
        self.acknowledged = []
        self.refused = set()
        self.conditions = {}
        self.seen = []
        self.observed = defaultdict(list)

    async def unreliable(self, call):
        rng = self.rng
        await trio.sleep(rng.choice([0, 0, 0.01, 0.3]))
        fault = (
            rng.choice(["refuse", "fail", "lose", "hang", "hang after", "late"])
            if rng.random() < self.fault_rate
            else None
        )
        if fault == "late":
            self.network.start_soon(self.arrive_late, call, rng.choice([0.01, 1, 9, 20]))
        if fault in ("refuse", "fail", "late"):
            raise NotStoredError("refused") if fault == "refuse" else OSError("failed")
        if fault == "hang":
            await trio.sleep_forever()
        result = await call()
        await trio.sleep(float("inf") if fault == "hang after" else rng.choice([0, 0.01]))
        if fault == "lose":
            raise OSError("the acknowledgement was lost")
        return result

    async def arrive_late(self, call, delay):
        await trio.sleep(delay)
        with contextlib.suppress(ta.TetherError):
            await call()

    def rigged(self):
        methods = ["find", "create", "claim", "write", "fence", "release", "read", "posts"]
        return Rigged(self.store, **dict.fromkeys(methods, self.unreliable))

    def stored(self, session_id):
        return [
            unseal(record, seq, None)[0] for seq, record in enumerate(self.store._by_ref[session_id].records)
        ]

    def observe(self, session, event):
        assert self.stored(session.id)[event.seq] == event
        self.observed[session.id].append(event)

    async def write(self, session, number, key, conditional):
        drafts = [ta.Draft(ANY, [number, part]) for part in range(self.batches[number])]

        def condition(snapshot):
            self.seen.append((session.id, list(snapshot.events)))
            self.conditions[number] = snapshot.next_offset
            return True

        try:
            with trio.move_on_after(self.rng.choice([0.005, 0.2, 1000, 1000])):
                events = await session.append_many(
                    drafts, key=key, condition=condition if conditional else None
                )
                assert [event.data for event in events] == [draft.data for draft in drafts]
                self.acknowledged.append((session.id, events))
                return
        except ta.OutcomeUnknownError:
            return
        except (ta.StoreError, ta.SessionLostError):
            pass
        if key is None:
            self.refused.add(number)

    async def use(self, session):
        rng = self.rng
        async with trio.open_nursery() as nursery:
            for _ in range(rng.randint(1, 4)):
                number = next(self.serial)
                self.batches[number] = rng.randint(1, 3)
                key = rng.choice([None, f"key {number}"])
                for _ in range(1 if key is None else rng.randint(1, 3)):
                    nursery.start_soon(self.write, session, number, key, key is None and rng.random() < 0.4)
                await trio.sleep(rng.choice([0, 0.1]))
        self.seen.append((session.id, list((await session.snapshot()).events)))

    async def client(self, host):
        for _ in range(OPERATIONS // CLIENTS):
            on_busy = self.rng.choice(["raise", "wait", "takeover"])
            with contextlib.suppress(ta.TetherError):
                session = None
                with trio.move_on_after(self.rng.choice([0.1, 2, 15])):
                    session = await host.open(self.rng.choice(NAMES), create=True, on_busy=on_busy)
                if session is not None:
                    async with session:
                        await self.use(session)

    async def host(self):
        for _ in range(2):
            with contextlib.suppress(ta.StoreError), trio.move_on_after(self.rng.choice([1, 20, 5000])):
                async with ta.open_host(
                    self.rigged(),
                    catalog=catalog(),
                    store_timeout=STORE_TIMEOUT,
                    mailbox_size=self.rng.choice([1, 9]),
                ) as host:
                    host.observe(self.observe)
                    async with trio.open_nursery() as nursery:
                        for _ in range(CLIENTS):
                            nursery.start_soon(self.client, host)
                async for report in host.errors:
                    assert not report.source.startswith("observer"), report

    def check(self, logs):
        for session_id, events in self.acknowledged:
            assert logs[session_id][events[0].seq : events[-1].seq + 1] == events, (
                "an acknowledged batch is lost"
            )
            assert all(event in self.observed[session_id] or event.key for event in events), (
                "one was not observed"
            )
        for session_id, events in self.seen:
            assert logs[session_id][: len(events)] == events, "a read saw an event that is not stored"
        for session_id, log in logs.items():
            assert [event.seq for event in log] == list(range(len(log))), "seqs have a gap"
            runs = [
                (number, list(run)) for number, run in itertools.groupby(log, lambda event: event.data[0])
            ]
            assert len(runs) == len(dict(runs)), "a batch is doubled or split"
            for number, run in runs:
                assert [event.data[1] for event in run] == list(range(self.batches[number])), (
                    "a batch is not whole"
                )
                assert number not in self.refused, "a write that was cancelled or refused is stored"
                assert self.conditions.get(number, run[0].seq) == run[0].seq, "a condition saw a stale log"
            observed = self.observed[session_id]
            assert len(observed) == len(set(observed)), "an event was observed twice"


async def simulate(seed):
    async with trio.open_nursery() as network:
        world = World(seed, network)
        with trio.fail_after(20_000):  # Every caller gets an answer.
            async with trio.open_nursery() as nursery:
                for _ in range(HOSTS):
                    nursery.start_soon(world.host)
    async with ta.open_host(world.store, catalog=catalog()) as host:
        logs = {
            info.id: list((await (await host.open(info.id)).snapshot()).events)
            for info in await host.list_sessions()
        }
    world.check(logs)
    assert trio.current_time() < 4000, "a caller waited until its host was cancelled"
    return len(world.acknowledged)


@pytest.mark.timeout(0)
def test_simulation(request, caplog):
    caplog.set_level(logging.CRITICAL, "tether_actors")
    seeds = range(*map(int, request.config.getoption("seeds").split(":")))
    acknowledged = 0
    for seed in seeds:
        try:
            with seeded_scheduler(seed):
                acknowledged += trio.run(simulate, seed, clock=trio.testing.MockClock(autojump_threshold=0))
        except BaseException as error:
            error.add_note(f"The simulation failed at seed {seed}. Repeat it with --seeds {seed}:{seed + 1}")
            raise
    assert acknowledged > len(seeds)
