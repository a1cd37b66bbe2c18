"""Several hosts, whose clients do all that a user can, on one unreliable store."""

import contextlib
import itertools
import random
from collections import Counter

import trio

import tether_actors as ta
from tests.simulation.faults import Faults
from tests.simulation.sessions.ledger import Ledger
from tests.simulation.sessions.on_host import OnHost
from tests.support import catalog

STORE_TIMEOUT = 10


class SessionsWorld:
    failovers = 0.3
    fault_rates = 0, 0.02, 0.1, 0.25

    def __init__(self, seed, network, store):
        self.rng = random.Random(seed)
        # Small worlds are quick, and meet most races. One in forty is crowded, and its hosts start again.
        is_large = self.rng.random() < 1 / 40
        self.hosts, self.lives, self.clients, self.names = (3, 2, 2, "abc") if is_large else (2, 1, 1, "a")
        self.faults = Faults(self.rng, network, store, self.rng.choice(self.fault_rates))
        self.ledger = Ledger(self.faults)
        self.serial = itertools.count()
        self.observed = set()
        # Extending a log that has just been deleted would bring it back, without its later events.
        self.deletes = self.rng.random() < 0.7
        self.on_host = OnHost(self)

    def numbered(self):
        return f"#{next(self.serial)}"

    @contextlib.contextmanager
    def step(self, *patience):
        """One operation, which may fail or be cancelled. The promises hold after it all the same."""
        try:
            with trio.move_on_after(self.rng.choice(patience or [0.005, 0.2, 2, 1000, 1000, 1000])):
                yield
        except* ta.TetherError:
            pass
        self.ledger.check()

    async def pause(self):
        await trio.sleep(self.rng.choice([0, 0.1, 1]))

    def observe(self, session, event):
        self.ledger.saw(session.id, [event])
        may_be_stored_again = self.ledger.now() and not self.deletes  # By `extend`, after a failover took it.
        assert may_be_stored_again or (session.id, event) not in self.observed, "an event was observed twice"
        self.observed.add((session.id, event))

    def open_host(self):
        size = self.rng.choice([1, 9])
        return ta.open_host(
            self.faults.rigged(), catalog=catalog(), store_timeout=STORE_TIMEOUT, mailbox_size=size
        )

    async def host(self):
        for _ in range(self.lives):
            with (
                contextlib.suppress(ta.TetherError),
                trio.move_on_after(self.rng.choice([1, 20, 5000, 5000])),
            ):
                async with self.open_host() as host:
                    host.observe(self.observe)
                    if is_attached := self.rng.random() < 0.2:
                        host.attach(self.on_host.give_title)
                    async with trio.open_nursery() as nursery:
                        for _ in range(self.clients):
                            nursery.start_soon(self.on_host.client, host)
                    await self.check_no_claim_is_left(host)
                async for report in host.errors:
                    # An attached function's write can land after the grace period.
                    is_late = is_attached and isinstance(report.exception, ta.MissedEventsError)
                    assert is_late or not report.source.startswith("observer"), report
                    if report.source != "store":
                        assert not BaseExceptionGroup("", [report.exception]).split(
                            (ta.TetherError, OSError)
                        )[1], report

    async def check_no_claim_is_left(self, host):
        """With every handle closed, the host soon owns nothing, whatever became of its calls."""

        def owns():
            return host._context.host_id in self.faults.store.owners()

        await trio.sleep(21)  # The latest that a call can be.
        began = self.ledger.now()
        with trio.move_on_after(1500):
            while owns():  # noqa: ASYNC110
                await trio.sleep(15)
        assert not owns() or began or self.ledger.now(), "a session is busy with no handle open"

    async def lose_the_tail(self):
        await trio.sleep(self.rng.choice([0.5, 1, 5]))
        self.faults.store.stop_replicating()
        await trio.sleep(self.rng.choice([1, 3, 10]))
        self.ledger.fail_over()

    async def run(self):
        async with trio.open_nursery() as nursery:
            for _ in range(self.hosts):
                nursery.start_soon(self.host)
            if self.faults.store.can_fail_over and self.rng.random() < self.failovers:
                nursery.start_soon(self.lose_the_tail)

    async def check_at_rest(self):
        async def drain(session):
            async with session.turn() as turn, turn.step():
                pass

        async with ta.open_host(self.faults.store, catalog=catalog()) as host:
            async with host.serve(drain):
                for info in await host.list_sessions(limit=None):
                    # Whatever is due is found, without its log being read.
                    with trio.move_on_after(100) as waiting:
                        await host.wait(info.id)
                    assert not waiting.cancelled_caught, "work is left that no worker takes"
            headers = [info.header for info in await host.list_sessions()]
            places = [(header.parent_id, header.parent_call) for header in headers if header.parent_call]
            assert len(places) == len(set(places)), "a child is made twice"
            for info in await host.list_sessions(limit=None):
                async with await host.open(info.id) as session:
                    snapshot = await session.snapshot()
                self.ledger.saw(info.id, snapshot.events, self.ledger.now())
                assert snapshot.open_turn is None or self.ledger.now(), (
                    "a turn was left open and not repaired"
                )
                said = [message.text for _, message in snapshot.transcript() + snapshot.inbox]
                assert all(text in said for text, id in self.ledger.posts.items() if id == info.id), (
                    "a post is lost"
                )
        self.ledger.check()


async def simulate(seed, store):
    """Gives a count of what happened."""
    async with trio.open_nursery() as network:
        world = SessionsWorld(seed, network, store)
        await world.run()
    await world.check_at_rest()
    assert trio.current_time() < 4900, "a caller waited until its host was cancelled"
    return Counter(acknowledged=world.ledger.acknowledgements)
