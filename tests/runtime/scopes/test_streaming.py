"""Chunks share commits, and idle followers cost nothing."""

import trio

import tether_actors as ta
from tests.support import Rigged, types
from tether_actors import Message, events
from tether_actors.stores import MemoryStore, memory


async def stored(host, session):
    return (await host.info(session.id)).next_offset


async def test_later_chunks_wait_for_the_hosts_clock_or_for_an_awaited_call(autojump_clock):
    async with ta.open_host(rig := Rigged(), stream_delay=1) as host:
        sessions = [await host.create() for _ in range(2)]
        steps = [await (await each.turn().__aenter__()).step().__aenter__() for each in sessions]
        for step in steps:
            await step.stream("first")
            await trio.sleep(0.3)
            await step.stream("second", "third")
        assert [await stored(host, each) for each in sessions] == [3, 3]
        rig.calls.clear()
        await trio.sleep(0.8)
        assert [len(call[3]) for call in rig.calls if call[0] == "write"] == [2, 2]
        await steps[0].stream("fourth")
        with trio.fail_after(0.01):
            await sessions[0].add(Message.user("behind it"))
        assert types((await sessions[0].snapshot()).events[-2:]) == ["assistant/chunk", "user/message"]
        await steps[1].stream("at the exit")
    async with ta.open_host(rig.store) as host:
        assert await stored(host, sessions[1]) == 6


async def test_a_chunk_keeps_the_time_at_which_it_was_streamed():
    async with ta.open_host(stream_delay=100) as host, await host.create() as session:
        async with session.turn() as turn, turn.step() as step:
            await step.stream("a", "b")
            await trio.sleep(0.02)
            await step.stream("c")
        _, second, third = (e for e in (await session.snapshot()).events if e.is_a(events.ASSISTANT_CHUNK))
    assert second.time < third.time


async def test_with_no_delay_no_chunk_waits(autojump_clock):
    async with ta.open_host(stream_delay=0) as host, await host.create() as session:
        async with session.turn() as turn, turn.step() as step:
            await step.stream("a", "b")
            await trio.sleep(0.001)
            assert await stored(host, session) == 4


async def test_a_word_that_anything_may_have_changed_wakes_only_the_feeds_that_have(
    monkeypatch, autojump_clock
):
    async def follow(id):
        async with host.follow(id) as feed:
            heard.append(await anext(feed))

    async def read(self, token, *span, real=memory.MemoryConnection.read):
        reads.append(token)
        return await real(self, token, *span)

    store, heard, reads = MemoryStore(), [], []
    monkeypatch.setattr(memory.MemoryConnection, "read", read)
    monkeypatch.setattr(
        memory.MemoryConnection, "_changed", lambda *_: [n(None) for n in store._hosts.values()]
    )
    async with ta.open_host(store) as host, ta.open_host(store) as other, trio.open_nursery() as nursery:
        sessions = [await other.create() for _ in range(30)]
        for session in sessions:
            nursery.start_soon(follow, session.id)
        for session in sessions[:2]:
            await trio.sleep(5)
            reads.clear()
            await session.add(Message.user("a"))
        await trio.sleep(5)
        assert (len(heard), reads) == (2, [2])
        nursery.cancel_scope.cancel()


async def test_a_piece_that_comes_after_the_reply_makes_no_half_reply(session):
    async with session.turn(Message.user("Hi")) as turn, turn.step() as step:
        await step.reply(Message.assistant("Hello there"))
        await step.stream(" there")
    assert (await session.snapshot()).answer().text == "Hello there"
