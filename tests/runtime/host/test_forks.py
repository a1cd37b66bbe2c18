"""Forks and spawned children."""

import pytest

import tether_actors as ta
from tests.support import Rigged, calling, results, texts, types, users
from tether_actors import Message, events


async def test_a_fork_shares_its_parents_events_and_then_goes_its_own_way(store):
    rig = Rigged(store)
    async with ta.open_host(rig) as host:
        async with await host.create(cwd="/project", metadata={"a": 1}) as parent:
            shared = await parent.add(*users("a", "b", "c"))
            fork = await parent.fork(2, name="fork")
            await parent.add(Message.user("parent's"))
        await fork.add(Message.user("fork's"))
        snapshot = await fork.snapshot()
        assert snapshot.events[1] is shared[1]
        assert [len(call[1].records) for call in rig.calls if call[0] == "create"] == [0, 1]
        header = fork.header
        assert (header.parent_id, header.origin, header.is_seeded) == (parent.id, "fork", True)
        assert (header.inherited_event_count, header.delegation_depth, header.cwd) == (2, 0, "/project")
    async with ta.open_host(store) as host:
        reopened = await (await host.open("fork")).snapshot()
        assert (reopened.events, reopened.header) == (snapshot.events, header)
        assert types(reopened.own_events()) == ["session/end-seed", "user/message"]
        assert texts(reopened.messages()) == ["a", "b", "fork's"]
        assert texts((await host.read(parent.id)).messages()) == ["a", "b", "c", "parent's"]
        assert texts((await host.read(parent.id, 1)).messages()) == ["a"]


@pytest.mark.parametrize("at", [-1, 2, 1.0, True])
async def test_a_fork_is_cut_at_an_offset_of_the_log(host, session, at):
    await session.add(Message.user("a"))
    for fork in (lambda: session.fork(at), lambda: host.fork(session.id, at)):
        with pytest.raises(ta.ArgumentError, match="from 0 to 1"):
            await fork()


@pytest.mark.parametrize("store", ["memory", "sqlite"], indirect=True)
@pytest.mark.slow
async def test_a_chain_a_thousand_deep(store):
    async with ta.open_host(store) as host:
        session = await host.create(name="root")
        for depth in range(1000):
            async with session:
                await session.add(Message.user(str(depth)))
                session = await session.fork()
    async with ta.open_host(store) as host:
        assert texts((await host.read(session.id)).messages()) == [str(depth) for depth in range(1000)]
        await host.delete("root", cascade=True)
        assert await host.list_sessions() == []


async def test_a_spawned_child_starts_empty_or_before_the_first_pending_call(host, session):
    await session.add(Message.user("task"), calling("done"), Message.tool("done", "ok"))
    async with session.turn() as turn, turn.step() as step:
        await step.reply(calling("delegate"))
        empty, heir = await session.spawn(), await session.spawn(inherit=True)
    assert ((await empty.snapshot()).events, empty.header.is_seeded) == ([], False)
    snapshot = await heir.snapshot()
    assert (texts(snapshot.messages()), results(snapshot)) == (["task", "", "ok"], [("done", None)])
    assert types(snapshot.own_events()) == ["session/end-seed", "step/end", "turn/end"]
    listed = await host.list_sessions(parent=session.id, origin="spawn")
    assert [(info.id, info.header.delegation_depth) for info in listed] == [(heir.id, 1), (empty.id, 1)]


async def test_delegation_has_a_limit_that_forks_do_not_dodge():
    async with ta.open_host(max_delegation_depth=1) as host:
        worker = await (await (await host.create()).spawn()).fork()
        with pytest.raises(ta.DelegationDepthError):
            await worker.spawn()


async def test_a_restored_fork_is_stored_by_reference_only_if_its_parent_matches():
    log = ta.Log.create()
    log.add(*users("a", "b"))
    fork = log.fork().snapshot()
    for parent_events, stored in (
        (log.snapshot().events, 1),
        (ta.Log.create().add(*users("x", "y")), 3),
        ([], 3),
    ):
        async with ta.open_host(rig := Rigged(), cache_bytes=0) as host:
            await host.restore(log.header, parent_events)
            await (await host.restore(fork.header, fork.events)).aclose()
            assert [len(call[1].records) for call in rig.calls if call[0] == "create"][-1] == stored
            assert (await host.read(fork.header.id)).events == fork.events


async def test_listing_pages_through_every_session_and_reads_no_log(store):
    rig = Rigged(store)
    async with ta.open_host(rig) as host:
        ids = [(await host.create()).id for _ in range(25)]
        found, page = [], []
        while page := await host.list_sessions(limit=10, before=page[-1] if page else None):
            found += page
        assert [info.id for info in found] == ids[::-1]
        assert await host.list_sessions(before=ids[1]) == found[-1:]
    assert "read" not in {call[0] for call in rig.calls}


async def test_deleting_names_descendants_and_no_old_handle_revives_a_session(store):
    async with ta.open_host(store) as host:
        async with await host.create(name="parent") as parent, await parent.fork() as fork:
            with pytest.raises(ta.SessionBusyError):
                await host.delete(fork.id)
        with pytest.raises(ta.HasDescendantsError) as refusal:
            await host.delete("parent")
        assert refusal.value.descendants == (str(fork.id),)
        await host.delete("parent", cascade=True)
        for revive in (
            lambda: parent.append(events.USER_MESSAGE, Message.user("a")),
            parent.fork,
            parent.spawn,
        ):
            with pytest.raises(ta.SessionClosedError):
                await revive()
        assert (await host.list_sessions(), host.statistics().cached_sessions) == ([], 0)


async def test_an_heir_has_the_edits_that_were_made_while_its_call_was_pending(session):
    await session.add(Message.user("task"), calling("read"))
    (result,) = await session.add(Message.tool("read", "SECRET"))
    await session.add(calling("delegate"))
    await session.shorten(result.seq, "[removed]")
    async with await session.spawn(inherit=True) as heir:
        snapshot = await heir.snapshot()
    assert (texts(snapshot.messages()), snapshot.pending_calls) == (["task", "", "[removed]"], ())
