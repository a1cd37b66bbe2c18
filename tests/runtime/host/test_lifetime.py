"""Handles, finding sessions, and leaving the host."""

import gc
import weakref
from contextlib import AsyncExitStack
from functools import partial

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import tether_actors as ta
from tests.support import Rigged, at_once, fail, hang, outcome, reports, slowly, texts, users
from tether_actors import Message, events

USER = events.USER_MESSAGE


async def stored(store, name="s"):
    async with ta.open_host(store) as host:
        assert (await host.info(name)).owner is None
        return texts((await host.read(name)).messages())


async def test_handles_share_one_actor_which_stops_with_the_last(host):
    first = await host.create(name="s")
    second = await host.open("s")
    assert first is not second
    assert isinstance(first, trio.abc.AsyncResource)
    assert await first.snapshot() is await second.snapshot()
    await first.aclose()
    await first.aclose()
    with pytest.raises(trio.ClosedResourceError):
        await first.add(Message.user("closed"))
    await second.add(Message.user("open"))
    assert (host.statistics().open_sessions, second.statistics().handles) == (1, 1)
    await second.aclose()
    assert (host.statistics().open_sessions, (await host.info("s")).owner) == (0, None)


async def test_racing_openers_share_one_actor(autojump_clock):
    async with ta.open_host(Rigged(find=slowly, create=slowly)) as host:
        handles = await at_once(*[partial(host.open, "s", create=True)] * 5)
        assert {handle.id for handle in handles} == {handles[0].id}
        assert (handles[0].statistics().handles, len(await host.list_sessions())) == (5, 1)


async def test_a_ref_is_an_id_its_text_or_a_name(host):
    id = ta.SessionId.create()
    session = await host.open(str(id), create=True)
    assert (session.id, session.header.name) == (id, None)
    named = await host.create(name=str(id), cwd="/project", metadata={"a": [1]})
    assert (await host.info(id)).id == (await host.info(str(id))).id == id
    assert (await host.read(named.id)).header == named.header
    for call in (host.open, host.read, host.fork, host.delete, host.info):
        with pytest.raises(ta.SessionNotFoundError, match="nobody"):
            await call("nobody")
    with pytest.raises(ta.SessionExistsError):
        await host.create(id=id)


@pytest.mark.parametrize("setting", [{"mailbox_size": 0}, {"store_timeout": -1}, {"cache_bytes": "1"}])
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(ta.ArgumentError, match=next(iter(setting))):
        ta.open_host(**setting)


async def test_a_seed_is_restored_with_no_marker(host):
    seed = ta.Log.create().add(*users("a", "b"))
    snapshot = await (await host.create(seed=seed)).snapshot()
    assert (snapshot.own_events(), snapshot.header.is_seeded) == (seed, False)
    with pytest.raises(ta.SeedError):
        await host.create(name="bad", seed=seed[1:])
    assert len(await host.list_sessions()) == 1


async def test_closing_answers_ten_queued_requests_even_under_cancellation(autojump_clock):
    rig = Rigged(write=slowly)
    async with ta.open_host(rig, mailbox_size=3) as host:
        session = await host.create(name="s")

        async def close():
            with trio.CancelScope() as scope:
                scope.cancel()
                await session.aclose()
            return host.statistics().open_sessions

        *added, still_open = await at_once(*[partial(session.add, m) for m in users(*"0123456789")], close)
        assert ([events[0].seq for events in added], still_open) == (list(range(10)), 0)
    assert await stored(rig) == list("0123456789")


async def test_opening_waits_for_a_close_and_deleting_for_an_open(autojump_clock):
    async with ta.open_host(Rigged(release=slowly, claim=slowly)) as host:
        session = await host.create(name="s")
        _, reopened, deletion = await at_once(
            session.aclose, partial(host.open, "s"), partial(host.delete, "s")
        )
        assert isinstance(deletion, ta.SessionBusyError)
        assert (await reopened.append(USER, Message.user("a"))).seq == 0


async def test_leaving_a_handle_under_cancellation_keeps_the_bodys_error(host):
    with pytest.raises(KeyError), trio.CancelScope() as scope:
        async with await host.create():
            scope.cancel()
            raise KeyError


@pytest.mark.parametrize("error", [KeyError("k"), KeyboardInterrupt(), ExceptionGroup("mine", [KeyError()])])
async def test_the_bodys_exception_comes_out_as_it_is_after_the_queues_are_drained(error, autojump_clock):
    rig = Rigged(write=slowly)
    with pytest.raises(type(error)) as raised:
        async with ta.open_host(rig) as host:
            (await host.create(name="s")).append_nowait(USER, Message.user("queued"))
            raise error
    assert repr(raised.value) == repr(error)
    assert error.__context__ is None
    assert await stored(rig) == ["queued"]


async def test_leaving_by_cancellation_drains_the_queues(autojump_clock):
    rig = Rigged(write=slowly)
    with trio.move_on_after(0.5) as scope:
        async with ta.open_host(rig) as host:
            (await host.create(name="s")).append_nowait(USER, Message.user("queued"))
            await trio.sleep_forever()
    assert scope.cancelled_caught
    assert await stored(rig) == ["queued"]


async def test_a_host_that_is_being_left_refuses_new_requests(nursery, autojump_clock):
    found = []

    async def outsider(call):
        await trio.sleep(0.5)
        found.append(await outcome(call))

    async with ta.open_host(Rigged(write=slowly)) as host:
        session = await host.create()
        session.append_nowait(USER, Message.user("queued"))
        for call in (session.messages, session.add, session.fork, host.create, host.list_sessions):
            nursery.start_soon(outsider, call)
    assert [type(error) for error in found] == [ta.HostClosedError] * 5
    await session.aclose()


async def test_leaving_ends_an_outsiders_wait_for_a_busy_session(nursery, autojump_clock):
    rig, found = Rigged(), []

    async def wait(host):
        found.append(await outcome(host.open, "s", on_busy="wait"))

    async with ta.open_host(rig) as owner, await owner.create(name="s"):
        async with ta.open_host(rig) as host:
            nursery.start_soon(wait, host)
            await trio.sleep(1)
        await wait_all_tasks_blocked()
    assert [type(error) for error in found] == [ta.HostClosedError]


async def test_a_failed_final_flush_raises(autojump_clock):
    with pytest.raises(ta.StoreError, match="on fire"):
        async with ta.open_host(Rigged(write=fail)) as host:
            (await host.create()).append_nowait(USER, Message.user("lost"))


async def test_leaving_takes_at_most_close_timeout_and_every_caller_gets_an_answer(nursery, autojump_clock):
    found, began = [], trio.current_time()

    async def call(method, *arguments):
        found.append(type(await outcome(method, *arguments)))

    with pytest.raises(ta.StoreError, match="within 3 s"):
        async with ta.open_host(Rigged(write=hang), close_timeout=3, mailbox_size=1) as host:
            session = await host.create()
            for arguments in [(session.add, Message.user("a")), (session.messages,), (session.messages,)]:
                nursery.start_soon(call, *arguments)
                await wait_all_tasks_blocked()
    await wait_all_tasks_blocked()
    assert trio.current_time() - began == 3
    assert found.count(ta.OutcomeUnknownError) == 1
    assert sum(issubclass(kind, ta.SessionClosedError) for kind in found) == 2
    assert [report.source for report in reports(host)] == ["store"]


async def test_a_close_that_ends_just_past_close_timeout_is_still_clean(autojump_clock):
    async def late(call):
        with trio.CancelScope(shield=True):
            await trio.sleep(4)
            return await call()

    store = Rigged(release=late)
    async with ta.open_host(store, close_timeout=3) as host:
        await (await host.create(name="s")).add(Message.user("kept"))
    assert await stored(store) == ["kept"]


@pytest.mark.parametrize("step", range(1, 12))
async def test_a_process_that_stalls_as_its_host_opens_gets_an_error_or_a_working_host(autojump_clock, step):
    class Stall(trio.abc.Instrument):
        steps = 0

        def before_task_step(self, task):
            self.steps += 1
            if self.steps == step:
                autojump_clock.jump(11)

    async def use(host):
        await wait_all_tasks_blocked()
        async with await host.create() as session:
            await session.add(Message.user("a"))
            return texts(await session.messages())

    trio.lowlevel.add_instrument(stall := Stall())
    async with AsyncExitStack() as stack:
        host = await outcome(stack.enter_async_context, ta.open_host(store_timeout=10))
        trio.lowlevel.remove_instrument(stall)
        if isinstance(host, ta.StoreError):
            assert "did not connect within 10 s" in str(host)
        else:
            assert await use(host) == ["a"]


async def test_closed_sessions_leave_memory_but_for_a_bounded_cache():
    async with ta.open_host(cache_bytes=50_000) as host:
        handles = []
        for _ in range(50):
            async with await host.create() as session:
                await session.add(Message.user("x" * 5000))
                handles.append(weakref.ref(session))
        del session
        gc.collect()
        statistics = host.statistics()
        assert not any(handle() for handle in handles)
        assert (statistics.open_sessions, statistics.cached_sessions) == (0, 4)
        assert statistics.cached_bytes <= 50_000


async def test_reopening_reads_only_the_new_tail():
    rig = Rigged()
    async with ta.open_host(rig) as host, ta.open_host(rig.store) as other:
        async with await host.create(name="s") as session:
            await session.add(*users(*"abc"))
        async with await other.open("s") as session:
            await session.add(Message.user("d"))
        async with await host.open("s") as session:
            assert texts(await session.messages()) == list("abcd")
        await host.read("s")
        # Each read begins with the last record that the host has, to see that the store still has it.
        assert [call[2:] for call in rig.calls if call[0] == "read"] == [(2, 2), (3, 1)]


async def test_an_id_that_is_deleted_and_used_again_splices_nothing():
    rig = Rigged()
    async with ta.open_host(rig) as host, ta.open_host(rig) as other:
        async with await host.create() as old:
            await old.add(Message.user("old"))
        async with host.follow(old.id, 1) as feed:
            await other.delete(old.id)
            async with await other.restore(old.header, []) as new:
                await new.add(*users("new", "newer"))
            with pytest.raises(ta.SessionNotFoundError):
                await anext(feed)
        assert texts(await (await host.open(old.id)).messages()) == ["new", "newer"]


async def test_a_long_open_lets_other_sessions_run():
    rig, turns = Rigged(), 0
    async with ta.open_host(rig) as host:
        await host.create(name="long", seed=ta.Log.create().add(*users(*["a"] * 10_000)))
    async with ta.open_host(rig.store) as host, trio.open_nursery() as nursery:
        nursery.start_soon(host.open, "long")
        while not host.statistics().open_sessions:
            turns += 1
            await trio.lowlevel.checkpoint()
    assert turns >= 10
