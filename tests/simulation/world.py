"""Several hosts, whose clients do all that a user can, on one unreliable store."""

import contextlib
import itertools
import random
from functools import partial

import trio

import tether_actors as ta
from tests.simulation.faults import Faults
from tests.simulation.ledger import Ledger
from tests.support import ANY, calling, catalog
from tether_actors import Message, events
from tether_actors.log.values.event import record_of

STORE_TIMEOUT = 10
LENGTH = ta.Reducer("seen", 1, [], lambda times, event: [*times, event.time])


class World:
    failovers = 0.3

    def __init__(self, seed, network, store):
        self.rng = random.Random(seed)
        # Small worlds are quick, and meet most races. One in forty is crowded, and its hosts start again.
        is_large = self.rng.random() < 1 / 40
        self.hosts, self.lives, self.clients, self.names = (3, 2, 2, "abc") if is_large else (2, 1, 1, "a")
        self.faults = Faults(self.rng, network, store)
        self.ledger = Ledger(self.faults)
        self.serial = itertools.count()
        self.observed = set()
        # Extending a log that has just been deleted would bring it back, without its later events.
        self.deletes = self.rng.random() < 0.7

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

    # What a client does with a session that it has open.

    async def append(self, session):
        number, rng = next(self.serial), self.rng
        self.ledger.sizes[number] = rng.randint(1, 3)
        key = rng.choice([None, f"key {number}"])
        async with trio.open_nursery() as nursery:
            for _ in range(1 if key is None else rng.randint(1, 3)):
                nursery.start_soon(self._write, session, number, key, key is None and rng.random() < 0.4)

    async def _write(self, session, number, key, conditional):
        drafts = [ta.Draft(ANY, [number, part]) for part in range(self.ledger.sizes[number])]

        def condition(snapshot):
            self.ledger.saw(session.id, snapshot.events)
            self.ledger.conditions[number] = snapshot.next_offset
            return True

        refused = key is None
        try:
            told = await session.append_many(drafts, key=key, condition=condition if conditional else None)
            refused = False
            assert [event.data for event in told] == [draft.data for draft in drafts]
            assert key or all((session.id, event) in self.observed for event in told), "one was not observed"
            self.ledger.acknowledge(session.id, told)
        except ta.OutcomeUnknownError:
            refused = False
        except ta.TetherError:
            pass
        finally:
            if refused:
                self.ledger.refused.add(number)

    async def take_turn(self, session):
        rng = self.rng
        async with session.turn(Message.user(self.numbered())) as turn, turn.step() as step:
            self.ledger.saw(session.id, step.snapshot.events)
            for _ in range(rng.randint(0, 3)):
                await step.stream("word ")
                await trio.sleep(rng.choice([0, 0.02, 0.2]))
            ids = rng.sample(["c1", "c2"], rng.randint(0, 2))
            reply = await step.reply(Message.assistant(self.numbered(), *calling(*ids).content))
            self.ledger.acknowledge(session.id, [reply])
            pending = (await session.snapshot()).pending_calls
            async with trio.open_nursery() as nursery:
                if ids and rng.random() < 0.3:
                    nursery.start_soon(self.edit, session)
                for call in (call for call in pending if call.seq == reply.seq):
                    if rng.random() < 0.2:
                        nursery.start_soon(step.park, call)
                    else:
                        nursery.start_soon(self._run_tool, session, step.tool(call), call)

    async def _run_tool(self, session, scope, call):
        outcome = self.numbered()
        with contextlib.suppress(LookupError):
            async with scope as tool:
                await trio.sleep(self.rng.choice([0, 0.1, 1, 3]))
                if self.rng.random() < 0.4:
                    raise LookupError(outcome)
                self.ledger.acknowledge(
                    session.id, [await tool.result(outcome, meta={"called at": call.seq})]
                )
            stored = b"".join(self.faults.records().get(session.id, ()))
            is_kept = outcome.encode() + b'"' in stored or self.ledger.now()
            assert is_kept, "a tool's scope ended well, but its outcome is nowhere"

    async def approve(self, session):
        for call in (await session.snapshot()).pending_calls:
            if call.state == "parked":
                await self._run_tool(session, session.tool(call), call)

    async def edit(self, session):
        async def summarise(messages):
            await self.pause()
            return "A summary."

        await self.pause()
        if entries := (await session.snapshot()).entries():
            seq, message = self.rng.choice(entries[-3:])
            if message.role == "tool":
                told = [await session.shorten(seq, "Short.")]
            elif self.rng.random() < 0.7:
                told = await session.rewind(seq, Message.user(self.numbered()))
            else:
                told = filter(None, [await session.compact(summarise, keep=self.rng.randint(0, 2))])
            self.ledger.acknowledge(session.id, told)

    async def queue(self, session):
        event = await session.enqueue(
            Message.user(text := self.numbered()), when=self.rng.choice(["step", "turn"])
        )
        self.ledger.acknowledge(session.id, [event])
        if self.rng.random() < 0.3 and await session.withdraw(event.seq):
            self.ledger.withdrawn.add(text)

    async def check_out(self, session):
        await self.pause()
        offset = self.rng.randint(0, (await session.snapshot()).next_offset)
        self.ledger.acknowledge(session.id, [await session.checkout(offset)])

    async def agent(self, host, session):
        """It hands one call to a sub-agent, or takes an ordinary turn."""
        if session.header.parent_id or self.rng.random() < 0.5:
            return await self.take_turn(session)
        async with session.turn() as turn:
            if not (calls := [call for call in (await session.snapshot()).pending_calls if call.resumable]):
                async with turn.step() as step:
                    await step.reply(calling("delegate"))
                    async with step.tool("delegate", resumable=True) as tool:
                        await self._delegate(host, session, tool)
            for call in calls:
                async with session.tool(call, resumable=True) as tool:
                    await self._delegate(host, session, tool)
        return None

    async def _delegate(self, host, session, tool):
        async with await session.spawn(call=tool.call) as child:
            self.ledger.parents[child.id] = session.id
            await child.enqueue(Message.user(f"#task {child.id}"), key="task")
        await tool.result((await host.wait(child.id)).status)

    async def branch(self, session):
        at = self.rng.randint(0, (await session.snapshot()).next_offset)
        async with await (
            session.fork(at) if self.rng.random() < 0.6 else session.spawn(inherit=True)
        ) as child:
            self.ledger.parents[child.id] = session.id
            self.ledger.acknowledge(child.id, (await child.snapshot()).events)
            await self.take_turn(child)

    # What a client does with a host.

    async def use(self, host, name):
        async def run(operation):
            with self.step():
                await operation(session)

        rng, began = self.rng, self.ledger.now()
        with trio.move_on_after(rng.choice([0.1, 2, 15])) as opening:
            session = await host.open(name, create=True, on_busy=rng.choice(["raise", "wait", "takeover"]))
        if not opening.cancelled_caught:
            async with session, trio.open_nursery() as nursery:
                self.ledger.saw(session.id, (await session.snapshot()).events, began)
                operations = [
                    self.append,
                    self.take_turn,
                    self.take_turn,
                    self.approve,
                    self.edit,
                    self.queue,
                    self.check_out,
                    self.branch,
                ]
                for operation in rng.choices(operations, k=rng.randint(1, 3)):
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
        id, text, began = (await host.info(name)).id, self.numbered(), self.ledger.now()
        await host.post(id, events.USER_MESSAGE, Message.user(text))
        if began == self.ledger.now():
            self.ledger.posts[text] = id

    async def serve(self, host, name):
        text, began = self.numbered(), self.ledger.now()
        await host.enqueue(name, Message.user(text), create=True)
        id = (await host.info(name)).id
        if began == self.ledger.now() and not self.ledger.doomed:
            self.ledger.posts[text] = id
        async with host.serve(partial(self.agent, host), limit=1):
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
        labels = {"mark": self.numbered()}
        id = (await host.update(name, labels=labels)).id
        assert all(info.labels == labels for info in await host.list_sessions(labels=labels, order="updated"))
        assert not await host.search("summary", within=id), "a summary is found, though it was not said"

    async def extend(self, host, name):
        log = ta.Log.restore((stored := await host.read(name)).header, stored.events, catalog=catalog())
        title = log.append(events.SESSION_TITLE, events.Title(self.numbered()))
        async with await host.restore(log.header, log.snapshot().events, extend=True) as session:
            self.ledger.acknowledge(session.id, [title])

    async def give_title(self, session):
        await self.pause()
        drafts = [ta.Draft(events.SESSION_TITLE, events.Title(self.numbered()))]
        told = await session.transact(
            lambda snapshot: [] if snapshot.latest(events.SESSION_TITLE) else drafts
        )
        self.ledger.acknowledge(session.id, told)

    async def client(self, host):
        operations = [*[self.use] * 8, self.read, self.read, self.follow, self.post]
        operations += [self.delete if self.deletes else self.extend] * 2
        operations += [
            *[self.serve] * 5,
            self.erase,
            self.erase,
            self.find,
            self.delete_but_for_forks if self.deletes else self.find,
        ]
        for operation in self.rng.choices(operations, k=self.rng.randint(1, 3)):
            with self.step(1000):
                await operation(host, self.rng.choice(self.names))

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
                        host.attach(self.give_title)
                    async with trio.open_nursery() as nursery:
                        for _ in range(self.clients):
                            nursery.start_soon(self.client, host)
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
                await trio.sleep(5)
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
                    with trio.fail_after(100):  # Whatever is due is found, without its log being read.
                        assert (await host.wait(info.id)).status not in ("due", "running")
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
