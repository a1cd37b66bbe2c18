"""Observers: the handshake, failures, re-entry and grace."""

import contextlib
import gc
import logging
import tracemalloc

import pytest
import trio
import trio.testing

import tether_actors as ta
from tests.support import Rigged, outcome, reports, slowly, texts, users
from tests.support.scheduling import seeded_scheduler
from tether_actors import Message, events


@pytest.mark.parametrize("seed", range(10))
def test_when_append_returns_observers_have_been_called_or_entered(seed):
    async def scenario():
        called, entered, busy = [], [], []

        async def idle(session, event):
            entered.append(event.seq)

        async def slow(session, event):
            busy.append(event.seq)
            await trio.sleep(1)

        async def write():
            for _ in range(10):
                (event,) = await session.add(Message.user("a"))
                assert event.seq in called
                assert event.seq in entered
                assert busy == [0]

        async with ta.open_host() as host:
            host.observe(lambda session, event: called.append(event.seq))
            session = await host.create()
            session.observe(idle)
            session.observe(lambda session, event: slow(session, event))
            async with trio.open_nursery() as nursery:
                for _ in range(3):
                    nursery.start_soon(write)
            assert (session.statistics().observers, session.statistics().observer_lag) == (3, 30)
            await session.settle()
            assert called == entered == busy == list(range(30))

    with seeded_scheduler(seed):
        trio.run(scenario, clock=trio.testing.MockClock(autojump_threshold=0))


async def test_an_observer_gets_only_what_is_committed_while_it_subscribes(host):
    seen = []
    early = await host.create()
    await early.add(Message.user("before"))
    with host.observe(lambda session, event: seen.append(event.read(events.USER_MESSAGE).text)):
        await early.add(Message.user("a"))
        await (await early.fork()).add(Message.user("b"))
        await (await host.create(seed=(await early.snapshot()).events)).add(Message.user("c"))
    await early.add(Message.user("after"))
    await (await host.create()).add(Message.user("after"))
    assert (seen, host.statistics().observers, reports(host)) == (["a", "b", "c"], 0, [])


async def test_settle_waits_only_for_the_offset_at_its_call(session, nursery, autojump_clock):
    async def slow(session, event):
        await trio.sleep(1)

    async def more():
        await trio.sleep(0.5)
        await session.add(*users("c", "d"))

    session.observe(slow)
    await session.add(*users("a", "b"))
    nursery.start_soon(more)
    await session.settle()
    assert trio.current_time() == 2


async def test_a_failure_is_reported_and_undoes_nothing(caplog):
    seen = []

    def audit(session, event):
        seen.append(event.seq)
        raise KeyError(event.seq)

    async with ta.open_host(error_capacity=2) as host:
        host.observe(audit)
        session = await host.create()
        await session.add(*users("a", "b", "c"))
        assert (len(await session.messages()), seen, host.statistics().errors_dropped) == (3, [0, 1, 2], 1)
    found = [(r.session_id, r.seq, r.exception.args, r.source.endswith("audit")) async for r in host.errors]
    assert found == [(session.id, 0, (0,), True), (session.id, 1, (1,), True)]
    assert [record.exc_info[1].args for record in caplog.records] == [(0,), (1,), (2,)]


@pytest.mark.slow
async def test_a_hung_observer_blocks_nobody_queues_nothing_and_can_catch_up(host, session, caplog):
    caplog.set_level(logging.CRITICAL, "tether_actors")
    released, counts = trio.Event(), {"hung": 0, "healthy": 0}

    async def hung(session, event):
        if event.seq == 0:
            await released.wait()
        counts["hung"] += event.seq == counts["hung"]

    def healthy(session, event):
        counts["healthy"] += 1

    async def memory_for(session, batches):
        tracemalloc.start()
        for _ in range(batches):
            await session.add(*users("a") * 100)
        gc.collect()
        used = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return used

    for observer in (hung, healthy, lambda session, event: 1 / 0):
        session.observe(observer)
    for _ in range(950):
        await session.add(*users("a") * 100)
    # The log's own lists and tables grow by leaps, so it is compared with one of the same length.
    unobserved = await host.create()
    for _ in range(950):
        await unobserved.add(*users("a") * 100)
    assert await memory_for(session, 50) < 1.1 * await memory_for(unobserved, 50)
    assert counts == {"hung": 0, "healthy": 100_000}
    released.set()
    await session.settle()
    assert counts["hung"] == 100_000


async def test_an_observer_may_do_anything_but_write_to_its_session_or_settle(
    host, session, nursery, autojump_clock
):
    other, found = await host.create(), {}

    async def attempt(name, call, *arguments):
        found[name] = type(await outcome(call, *arguments))

    async def observer(borrowed, event):
        if event.seq > 0:
            return
        await attempt("borrowed", borrowed.add, Message.user("x"))
        await attempt("owned", session.repair)
        await attempt("turn", borrowed.turn().__aenter__)
        await attempt("settle", other.settle)
        async with trio.open_nursery() as inner:
            inner.start_soon(attempt, "nested", session.add, Message.user("x"))
        await attempt("read", borrowed.messages)
        await attempt("fork", borrowed.fork)
        await attempt("other", other.add, Message.user("x"))
        nursery.start_soon(attempt, "elsewhere", borrowed.add, Message.user("b"))
        await trio.sleep(1)

    session.observe(observer)
    await session.add(Message.user("a"))
    await session.settle()
    refused = dict.fromkeys(["borrowed", "owned", "turn", "settle", "nested"], ta.ReentrantAppendError)
    assert found == {**refused, "read": list, "fork": ta.Session, "other": list, "elsewhere": list}
    assert texts(await session.messages()) == ["a", "b"]


async def test_the_borrowed_handle_keeps_nothing_open_and_closes_nothing(host):
    handles = []

    async def observer(borrowed, event):
        handles.append(borrowed)
        await borrowed.aclose()

    host.observe(observer)
    async with await host.create() as session:
        await session.add(Message.user("a"))
        await session.settle()
        assert len(await handles[0].messages()) == 1
    assert host.statistics().open_sessions == 0
    with pytest.raises(ta.SessionClosedError):
        await handles[0].messages()


async def test_an_observer_can_close_its_own_session(host, autojump_clock):
    session = await host.create()
    session.observe(lambda borrowed, event: session.aclose())
    await session.add(Message.user("a"))
    await session.aclose()
    assert (trio.current_time(), host.statistics().open_sessions, reports(host)) == (0, 0, [])


async def test_closing_gives_grace_then_reports_what_was_missed(autojump_clock):
    finished = []

    async def slow(session, event):
        await trio.sleep(1)
        finished.append(len(await session.messages()))

    async with ta.open_host(observer_grace=2.5) as host:
        host.observe(slow)
        async with await host.create() as session:
            await session.add(*users(*"abcde"))
        (report,) = reports(host)
        assert (trio.current_time(), finished) == (2.5, [5, 5])
        assert (report.seq, report.exception.start, report.exception.stop) == (2, 2, 5)


async def test_opening_a_session_in_its_grace_period_keeps_it_and_its_observers(
    host, nursery, autojump_clock
):
    seen = []

    async def slow(session, event):
        await trio.sleep(4)
        seen.append(event.seq)

    host.observe(slow)
    first = await host.create()
    await first.add(*users("a", "b"))
    nursery.start_soon(first.aclose)
    await trio.sleep(1)
    second = await host.open(first.id)
    assert trio.current_time() == 1
    await second.settle()
    assert (seen, reports(host)) == ([0, 1], [])


async def test_leaving_the_host_gives_all_observers_one_grace_period(autojump_clock):
    async with ta.open_host(observer_grace=3) as host:
        host.observe(lambda session, event: trio.Event().wait())
        for _ in range(10):
            await (await host.create()).add(Message.user("a"))
    assert trio.current_time() == 3
    assert [type(report.exception) for report in reports(host)] == [ta.MissedEventsError] * 10


@pytest.mark.parametrize("seed", range(25))
def test_observers_write_to_each_other_and_close_their_own_while_the_host_is_cancelled(seed):
    async def scenario():
        rig, sessions, acknowledged = Rigged(write=slowly), {}, []

        async def relay(borrowed, event):
            mine, hops = borrowed.header.name, int(event.read(events.USER_MESSAGE).text)
            await sessions[mine].aclose()
            if hops:
                async with await host.open({"a": "b", "b": "a"}[mine]) as other:
                    await other.add(Message.user(str(hops - 1)))
                    acknowledged.append(hops - 1)

        with trio.move_on_after(0.5 + seed % 3) as scope:
            async with ta.open_host(rig, observer_grace=15) as host:
                host.observe(relay)
                for name in "ab":
                    sessions[name] = await host.create(name=name)
                for session in sessions.values():
                    session.append_nowait(events.USER_MESSAGE, Message.user("3"))
                await trio.sleep_forever()
        assert scope.cancelled_caught
        assert (sorted(acknowledged), reports(host)) == ([0, 0, 1, 1, 2, 2], [])
        assert trio.current_time() < 10
        async with ta.open_host(rig) as host:
            for name in "ab":
                assert texts((await host.read(name)).messages()) == ["3", "2", "1", "0"]
            assert await host.list_sessions(unattended=True) == []

    with seeded_scheduler(seed):
        trio.run(scenario, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.mark.parametrize("attempt", range(10))  # The order in which sessions are drained varies.
async def test_observers_that_never_stop_answering_each_other_cannot_hold_the_host(autojump_clock, attempt):
    async with ta.open_host(Rigged(write=slowly), observer_grace=3.5) as host:
        ping, pong = await host.create(), await host.create()

        async def answer(borrowed, event):
            with contextlib.suppress(ta.HostClosedError):
                await (pong if borrowed.id == ping.id else ping).add(Message.user("again"))

        host.observe(answer)
        await ping.add(Message.user("go"))
    assert trio.current_time() <= 6
