"""What a client does with a host."""

from functools import partial

import trio

import tether_actors as ta
from tests.simulation.sessions.on_session import OnSession
from tests.support import catalog
from tether_actors import Message, events
from tether_actors.log.values.event import record_of

LENGTH = ta.Reducer("seen", 1, [], lambda times, event: [*times, event.time])


class OnHost:
    # The least and the most operations of one client.
    errands = 1, 3

    def __init__(self, world):
        self.world = world
        self.rng, self.ledger, self.faults = world.rng, world.ledger, world.faults
        self.on_session = OnSession(world)

    async def use(self, host, name):
        async def run(operation):
            with self.world.step():
                await operation(session)

        rng, began = self.rng, self.ledger.now()
        with trio.move_on_after(rng.choice([0.1, 2, 15])) as opening:
            session = await host.open(name, create=True, on_busy=rng.choice(["raise", "wait", "takeover"]))
        if not opening.cancelled_caught:
            async with session, trio.open_nursery() as nursery:
                self.ledger.saw(session.id, (await session.snapshot()).events, began)
                for operation in rng.choices(self.on_session.operations(), k=rng.randint(1, 3)):
                    nursery.start_soon(run, operation)
                    await trio.sleep(rng.choice([0, 0.1]))

    async def read(self, host, name):
        began = self.ledger.now()
        snapshot = await host.read(name)
        self.ledger.saw(snapshot.header.id, snapshot.events, began)
        times = await host.reduce(snapshot.header.id, LENGTH)
        if began == self.ledger.now() and (log := self.faults.records().get(snapshot.header.id)) is not None:
            assert all(
                b",%d," % time in record for time, record in zip(times, log[: len(times)], strict=True)
            )

    async def follow(self, host, name):
        id, seen = (await host.info(name)).id, []
        async with host.follow(id) as feed:
            with trio.move_on_after(5):
                async for event in feed:
                    self.ledger.saw(id, [*seen, event])
                    stored = self.faults.records().get(id, ())
                    if record_of(event) in stored:
                        self.ledger.saw(id, seen, self.ledger.now())
                    seen.append(event)

    async def post(self, host, name):
        id, text, began = (await host.info(name)).id, self.world.numbered(), self.ledger.now()
        await host.post(id, events.USER_MESSAGE, Message.user(text))
        if began == self.ledger.now():
            self.ledger.posts[text] = id

    async def serve(self, host, name):
        text, began = self.world.numbered(), self.ledger.now()
        await host.enqueue(name, Message.user(text), create=True)
        id = (await host.info(name)).id
        if began == self.ledger.now() and not self.ledger.doomed:
            self.ledger.posts[text] = id
        async with host.serve(partial(self.on_session.agent, host), limit=1):
            with trio.move_on_after(self.rng.choice([0.5, 3, 10])):
                await host.wait(id)
            if self.rng.random() < 0.3:
                await host.cancel(id)

    async def delete(self, host, name):
        id = (await host.info(name)).id
        self.ledger.doomed.add(id)
        await host.delete(id, cascade=True)

    async def delete_but_for_forks(self, host, name):
        id = (await host.info(name)).id
        self.ledger.doomed.add(id)
        await host.delete(id, cascade=True, keep_forks=True)

    async def erase(self, host, name):
        """Every streamed chunk has this text, and nothing else has."""
        id, began = (await host.info(name)).id, self.ledger.now()
        length = len(self.faults.records().get(id, ()))
        await host.erase_text(id, "word")
        seen = (await host.read(id)).events[:length]
        assert began != self.ledger.now() or not any(b"word" in record_of(event) for event in seen), (
            "an erased text is still served"
        )

    async def find(self, host, name):
        labels = {"mark": self.world.numbered()}
        id = (await host.update(name, labels=labels)).id
        assert all(info.labels == labels for info in await host.list_sessions(labels=labels, order="updated"))
        assert not await host.search("summary", within=id), "a summary is found, though it was not said"

    async def extend(self, host, name):
        log = ta.Log.restore((stored := await host.read(name)).header, stored.events, catalog=catalog())
        title = log.append(events.SESSION_TITLE, events.Title(self.world.numbered()))
        async with await host.restore(log.header, log.snapshot().events, extend=True) as session:
            self.ledger.acknowledge(session.id, [title])

    async def give_title(self, session):
        await self.world.pause()
        drafts = [ta.Draft(events.SESSION_TITLE, events.Title(self.world.numbered()))]
        told = await session.transact(
            lambda snapshot: [] if snapshot.latest(events.SESSION_TITLE) else drafts
        )
        self.ledger.acknowledge(session.id, told)

    def operations(self):
        operations = [*[self.use] * 8, self.read, self.read, self.follow, self.post]
        operations += [self.delete if self.world.deletes else self.extend] * 2
        operations += [
            *[self.serve] * 5,
            self.erase,
            self.erase,
            self.find,
            self.delete_but_for_forks if self.world.deletes else self.find,
        ]
        return operations

    async def client(self, host):
        for operation in self.rng.choices(self.operations(), k=self.rng.randint(*self.errands)):
            with self.world.step(1000):
                await operation(host, self.rng.choice(self.world.names))
