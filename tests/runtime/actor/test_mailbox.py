"""The mailbox: order, batching, conditions, keys and unawaited writes."""

from functools import partial

import pytest
import trio
from trio.testing import assert_checkpoints, wait_all_tasks_blocked

import tether_actors as ta
from tests.support import NOTE, Note, Rigged, at_once, calling, catalog, fail, reports, slowly, texts, users
from tether_actors import Message, events

USER = events.USER_MESSAGE


async def test_a_read_sees_what_was_queued_before_it_and_only_once_it_is_stored(autojump_clock):
    rig = Rigged(write=slowly)
    async with ta.open_host(rig) as host:
        session, began = await host.create(), trio.current_time()
        for text in "abc":
            session.append_nowait(USER, Message.user(text))
        await wait_all_tasks_blocked()
        assert session.statistics().next_offset == 0
        assert texts(await session.messages()) == ["a", "b", "c"]
        assert trio.current_time() - began == 1
        assert [len(call[3]) for call in rig.calls if call[0] == "write"] == [3]
        assert await session.snapshot() is await session.snapshot()


async def test_senders_wait_in_order_when_the_mailbox_is_full(nursery, autojump_clock):
    async with ta.open_host(Rigged(write=slowly), mailbox_size=2) as host:
        session = await host.create()
        for text in "abcdef":
            nursery.start_soon(session.add, Message.user(text))
            await wait_all_tasks_blocked()
        statistics = session.statistics()
        assert (statistics.queued_requests, statistics.waiting_senders) == (2, 3)
        assert host.statistics().queued_requests == 2
        with pytest.raises(trio.WouldBlock):
            session.append_nowait(USER, Message.user("x"))
        assert texts(await session.messages()) == list("abcdef")


async def test_a_refusal_goes_to_its_caller_alone(autojump_clock):
    async with ta.open_host(Rigged(write=slowly)) as host:
        session = await host.create()
        messages = [*users("a", "b"), Message.tool("nobody"), Message.user("c")]
        found = await at_once(*[partial(session.add, message) for message in messages])
        assert isinstance(found.pop(2), ta.ToolCallError)
        assert [events[0].seq for events in found] == [0, 1, 2]


async def test_a_refusal_never_rests_on_an_event_that_is_not_stored(autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host:
        session = await host.create()
        await session.add(calling("c"))
        rig.once("write", fail)
        (await host.open(session.id)).append_nowait(
            events.TOOL_RESULT, events.ToolMessage(Message.tool("c", "lost"))
        )
        await session.add(Message.tool("c", "kept"))
        assert texts(await session.messages()) == ["", "kept"]


async def test_a_queued_request_is_withdrawn_and_a_taken_one_is_seen_through(autojump_clock):
    async with ta.open_host(Rigged(write=slowly)) as host:
        session = await host.create()

        async def impatient(text):
            with trio.move_on_after(0.5):
                return await session.add(Message.user(text))

        taken, queued = await at_once(partial(impatient, "taken"), partial(impatient, "queued"))
        assert (taken[0].seq, queued) == (0, None)
        assert texts(await session.messages()) == ["taken"]


async def test_a_condition_that_cancels_its_caller_does_not_make_cancelled_a_lie(session):
    with trio.CancelScope() as scope:
        added = await session.add(Message.user("a"), condition=lambda snapshot: scope.cancel() or True)
    assert not scope.cancelled_caught
    assert (await session.snapshot()).events == added


async def test_every_async_call_is_a_checkpoint(host):
    session = await host.create(name="s")
    closed = await host.create()
    await closed.aclose()
    await session.add(Message.user("a"), key="k")
    counter = ta.Reducer("count", 1, 0, lambda count, event: count + 1)
    for call in (
        partial(session.append, USER, Message.user("a"), key="k"),
        partial(session.append_if, USER, Message.user("a"), lambda snapshot: False),
        partial(session.append_many, []),
        partial(session.compact, None, keep=9),
        session.add,
        session.snapshot,
        session.messages,
        session.fork,
        session.spawn,
        session.repair,
        session.settle,
        session.offload_media,
        closed.aclose,
        host.create,
        host.list_sessions,
        *(partial(method, "s") for method in (host.open, host.read, host.info, host.fork, host.roll_up)),
        partial(host.reduce, "s", counter),
        partial(host.post, "s", USER, Message.user("a"), key="k"),
        partial(host.delete, closed.id),
    ):
        before = await host.list_sessions()
        with trio.CancelScope() as scope:
            scope.cancel()
            await call()
        assert scope.cancelled_caught, call
        assert await host.list_sessions() == before
        with assert_checkpoints():
            await call()


async def test_nothing_comes_between_a_condition_and_its_commit(autojump_clock):
    async with ta.open_host(Rigged(write=slowly)) as host:
        session = await host.create()
        claim = partial(session.append_if, USER, Message.user("mine"), lambda snapshot: not snapshot.events)
        first, *others = await at_once(claim, claim, claim)
        assert (first.seq, others) == (0, [None, None])
        assert await session.add(Message.user("x"), condition=lambda snapshot: False) == []


async def test_a_condition_that_raises_or_is_async_fails_its_own_call(session):
    async def later(snapshot):
        return False

    with pytest.raises(ZeroDivisionError):
        await session.append_if(USER, Message.user("a"), lambda snapshot: 1 / 0)
    with pytest.raises(ta.ArgumentError, match="plain function"):
        await session.append_if(USER, Message.user("a"), later)
    assert (await session.append(USER, Message.user("b"))).seq == 0


async def test_a_batch_is_all_or_nothing(session):
    with pytest.raises(ta.ToolCallError):
        await session.add(calling("c"), Message.tool("c"), Message.tool("c"))
    snapshot = await session.snapshot()
    assert (snapshot.events, snapshot.pending_calls, snapshot.messages()) == ([], (), [])


async def test_a_repeated_key_returns_the_first_events_before_any_condition():
    rig = Rigged()
    async with ta.open_host(rig, catalog=catalog()) as host:
        first = await (await host.create(name="s")).add(
            Message.user("a", extra={"x": 1, "y": 2}), calling("c"), key="k"
        )
    async with ta.open_host(rig, catalog=catalog()) as host:
        session = await host.open("s")
        same = [Message.user("a", extra={"y": 2, "x": 1}), calling("c")]
        assert await session.add(*same, key="k", condition=lambda snapshot: 1 / 0) == first
        for other in (same[:1], [*same, same[0]], [Message.user("a", extra={"x": True, "y": 2}), same[1]]):
            with pytest.raises(ta.KeyConflictError, match="at seq 0"):
                await session.add(*other, key="k")
        assert [event.seq for event in await session.add(*same, key="new")] == [2, 3]
        assert await (await session.fork(2)).add(*same, key="k") == first
        assert (await (await session.fork(0)).add(*same, key="k"))[0].seq == 1


async def test_a_failed_unawaited_write_leaves_no_hole(host, session):
    other = await host.open(session.id)
    with pytest.raises(ta.PayloadError):
        session.append_nowait(USER, Message.user("\ud800"))
    session.append_nowait(USER, Message.user("before"))
    session.append_nowait(events.TOOL_RESULT, events.ToolMessage(Message.tool("nobody")))
    session.append_nowait(USER, Message.user("dropped"))
    await other.add(Message.user("another handle's"))
    (report,) = reports(host)
    assert (report.session_id, report.seq, report.source) == (session.id, 1, "append_nowait")
    with pytest.raises(ta.ToolCallError) as failure:
        session.append_nowait(USER, Message.user("refused"))
    assert failure.value is report.exception
    assert texts(await session.messages()) == ["before", "another handle's"]


@pytest.mark.parametrize("next_call", ["add", "messages", "aclose"])
async def test_the_next_call_raises_an_unawaited_failure_once(next_call, autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host:
        session = await host.create()
        rig.once("write", fail)
        session.append_nowait(USER, Message.user("lost"))
        with pytest.raises(ta.StoreError, match="on fire"):
            await getattr(session, next_call)(*users("dropped") if next_call == "add" else ())
        await session.aclose()
        assert (await host.read(session.id)).events == []


async def test_a_condition_or_validator_cannot_write_to_its_own_session(host, session):
    def write(_):
        session.append_nowait(USER, Message.user("again"))

    meddling = ta.EventType("test/meddling", Note, validate=write)
    host.catalog.register(meddling)
    with pytest.raises(ta.ReentrantAppendError):
        await session.append_if(USER, Message.user("a"), write)
    with pytest.raises(ta.ReentrantAppendError):
        await session.append(meddling, Note("a"))
    assert await session.messages() == []


def test_a_validator_cannot_append_to_a_plain_log_either():
    meddling = ta.EventType("test/meddling", Note, validate=lambda note: log.append(NOTE, note))
    log = ta.Log.create(catalog=catalog(meddling))
    with pytest.raises(ta.ReentrantAppendError):
        log.append(meddling, Note("a"))
    assert log.append(NOTE, Note("b")).seq == 0


async def test_the_catalog_may_change_while_a_write_is_in_flight(autojump_clock):
    async with ta.open_host(Rigged(write=slowly)) as host:
        session = await host.create()
        session.append_nowait(USER, Message.user("a"))
        await wait_all_tasks_blocked()
        host.catalog.register(NOTE)
        assert (await session.append(NOTE, Note("b"))).seq == 1
