"""What a client does with a session that it has open."""

import contextlib

import trio

import tether_actors as ta
from tests.support import ANY, calling
from tether_actors import Message


class OnSession:
    def __init__(self, world):
        self.world = world
        self.rng, self.ledger, self.faults = world.rng, world.ledger, world.faults

    def operations(self):
        edits = [self.edit, self.check_out, self.branch]
        return [self.append, self.take_turn, self.take_turn, self.approve, self.queue, *edits]

    async def append(self, session):
        number, rng = next(self.world.serial), self.rng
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
            assert key or all((session.id, event) in self.world.observed for event in told), (
                "one was not observed"
            )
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
        async with session.turn(Message.user(self.world.numbered())) as turn, turn.step() as step:
            self.ledger.saw(session.id, step.snapshot.events)
            for _ in range(rng.randint(0, 3)):
                await step.stream("word ")
                await trio.sleep(rng.choice([0, 0.02, 0.2]))
            ids = rng.sample(["c1", "c2"], rng.randint(0, 2))
            reply = await step.reply(Message.assistant(self.world.numbered(), *calling(*ids).content))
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
        outcome = self.world.numbered()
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
            await self.world.pause()
            return "A summary."

        await self.world.pause()
        if entries := (await session.snapshot()).entries():
            seq, message = self.rng.choice(entries[-3:])
            if message.role == "tool":
                told = [await session.shorten(seq, "Short.")]
            elif self.rng.random() < 0.7:
                told = await session.rewind(seq, Message.user(self.world.numbered()))
            else:
                told = filter(None, [await session.compact(summarise, keep=self.rng.randint(0, 2))])
            self.ledger.acknowledge(session.id, told)

    async def queue(self, session):
        event = await session.enqueue(
            Message.user(text := self.world.numbered()), when=self.rng.choice(["step", "turn"])
        )
        self.ledger.acknowledge(session.id, [event])
        if self.rng.random() < 0.3 and await session.withdraw(event.seq):
            self.ledger.withdrawn.add(text)

    async def check_out(self, session):
        await self.world.pause()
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
