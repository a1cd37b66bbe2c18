"""One writer a session, repair after a crash, and writes that fail."""

from functools import partial

import pytest
import trio

import tether_actors as ta
from tests.support import (
    NOTE,
    Note,
    Rigged,
    at_once,
    calling,
    catalog,
    crash_after,
    fail,
    hang,
    lose_the_answer,
    outcome,
    reports,
    results,
    slowly,
    texts,
    users,
)
from tether_actors import Draft, Message, events

USER = events.USER_MESSAGE
STARTED = Draft(events.TOOL_CALL, events.CallMark("c2"))


async def test_a_busy_session_is_refused_waited_for_or_taken_over(store, nursery):
    async with ta.open_host(store) as first, ta.open_host(store) as second:
        session = await first.create(name="s")
        with pytest.raises(ta.SessionBusyError, match=str(session.id)):
            await second.open("s")

        async def finish():
            await trio.sleep(0.1)
            await session.add(Message.user("first"))
            await session.aclose()

        nursery.start_soon(finish)
        waited = await second.open("s", on_busy="wait")
        assert texts(await waited.messages()) == ["first"]
        taker = await first.open("s", on_busy="takeover")
        for _ in range(2):
            with pytest.raises(ta.SessionLostError):
                await waited.add(Message.user("displaced"))
        await waited.aclose()
        await taker.add(Message.user("taker"))
        assert texts((await second.read("s")).messages()) == ["first", "taker"]


async def test_an_idle_host_that_was_displaced_neither_reads_nor_opens_a_stale_log(store):
    async with ta.open_host(store) as first, ta.open_host(store) as second:
        stale = await first.create(name="s")
        async with await second.open("s", on_busy="takeover") as session:
            await session.add(Message.user("a"))
        assert texts((await first.read("s")).messages()) == ["a"]
        fresh = await first.open("s")
        with pytest.raises(ta.SessionLostError):
            await stale.messages()
        await stale.aclose()
        assert (await fresh.append(USER, Message.user("b"))).seq == 1


async def test_a_crash_is_repaired_once_and_only_by_opening(store):
    await crash_after(
        store, "s", Message.user("go"), calling("c1", "c2"), STARTED, Message.tool("c1", "kept")
    )
    async with ta.open_host(store) as host:
        before = await host.list_sessions(unattended=True)
        async with host.follow("s", live=False) as feed:
            assert [event async for event in feed] == (await host.read("s")).events
        assert await host.list_sessions(unattended=True) == before != []
        async with await host.open("s") as session:
            await session.add(Message.user("next"))
        snapshot = await (await host.open("s")).snapshot()
    assert results(snapshot) == [("c1", None), ("c2", "outcome_unknown")]
    assert [message.role for message in snapshot.messages()] == ["user", "assistant", "tool", "tool", "user"]


async def test_a_clean_close_or_repair_false_leaves_calls_pending(store):
    await crash_after(store, "s", calling("c1"))
    async with ta.open_host(store) as host:
        for repair in (False, True):
            async with await host.open("s", repair=repair) as session:
                assert len((await session.snapshot()).pending_calls) == 1


async def test_an_open_that_fails_still_leaves_the_repair_to_the_next(autojump_clock):
    rig = Rigged()
    await crash_after(rig.store, "s", calling("c1"))
    async with ta.open_host(rig) as host:
        for method in ("read", "write"):
            rig.once(method, fail)
            with pytest.raises(ta.StoreError):
                await host.open("s")
        assert results(await (await host.open("s")).snapshot()) == [("c1", "not_started")]


async def test_an_unknown_required_type_fails_only_its_own_session(store):
    await crash_after(store, "plugged", Message.user("a"), Draft(NOTE, Note("x")))
    async with ta.open_host(store) as host:
        with pytest.raises(ta.UnknownEventTypeError, match="'test/note' at seq 1"):
            await host.open("plugged")
        async with host.follow("plugged", 1, live=False) as feed:
            assert [event.data async for event in feed] == [{"text": "x"}]
        assert texts(await (await host.fork("plugged", 1)).messages()) == ["a"]
        async with ta.open_host(store, catalog=catalog()) as other:
            await other.open("plugged")


async def test_a_write_that_landed_succeeds_and_is_published_once(store):
    rig, seen = Rigged(store), []
    async with ta.open_host(rig) as host:
        host.observe(lambda session, event: seen.append(event))
        session = await host.create()
        rig.once("write", lose_the_answer)
        first = await session.add(Message.user("a"), key="k")
        assert await session.add(Message.user("a"), key="k") == first
        assert seen == [*first] == list((await session.snapshot()).events)
        assert [(report.source, report.seq) for report in reports(host)] == [("store", 0)]
        assert (await session.append(USER, Message.user("b"))).seq == 1


async def test_a_failed_batch_fails_its_duplicate_and_what_depends_on_it(autojump_clock):
    rig, seen = Rigged(), []
    async with ta.open_host(rig) as host:
        host.observe(lambda session, event: seen.append(event))
        session = await host.create()

        async def earlier_write_then_failure(call):
            rig.once("write", fail)
            return await slowly(call)

        rig.once("write", earlier_write_then_failure)
        keyed = partial(session.add, calling("c"), key="k")
        _, first, duplicate, result, dependent = await at_once(
            partial(session.add, Message.user("a")),
            keyed,
            keyed,
            partial(session.add, Message.tool("c")),
            partial(session.append_if, USER, Message.user("b"), lambda snapshot: snapshot.next_offset > 1),
        )
        assert [type(first), type(duplicate), type(result), dependent] == [ta.StoreError] * 3 + [None]
        snapshot = await session.snapshot()
        assert (snapshot.events, snapshot.pending_calls, len(seen)) == (seen, (), 1)
        assert (await keyed())[0].seq == 1


async def test_a_write_that_was_given_up_cannot_land_later(autojump_clock):
    rig, late = Rigged(), []

    async def held_back(call):
        late.append(call)
        await trio.sleep_forever()

    async with ta.open_host(rig, store_timeout=5) as host:
        session = await host.create()
        rig.once("write", held_back)
        with pytest.raises(ta.StoreError, match="nothing was stored"):
            await session.add(Message.user("given up"))
        assert isinstance(await outcome(late[0]), ta.SessionLostError)
        assert (await session.append(USER, Message.user("a"))).seq == 0


@pytest.mark.parametrize("lands", [True, False])
async def test_an_outcome_that_cannot_be_learned_is_called_unknown(lands, autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig, store_timeout=5) as host, ta.open_host(rig.store) as other:
        session = await host.create(name="s")
        await session.add(calling("c"))
        rig.hooks.update(write=lose_the_answer if lands else hang, fence=fail, release=fail)
        error = await outcome(session.add, Message.user("a"), key="k")
        assert (type(error), trio.current_time()) == (ta.OutcomeUnknownError, 5)
        assert not isinstance(error, ta.StoreError)
        with pytest.raises(ta.SessionLostError, match="open it again"):
            await session.messages()
        await trio.sleep(10)
        rig.hooks.clear()
        reopened = await other.open("s", on_busy="wait")
        await reopened.add(Message.user("a"), key="k")
        snapshot = await reopened.snapshot()
        assert (texts(snapshot.messages()).count("a"), results(snapshot)) == (1, [("c", "not_started")])


@pytest.mark.parametrize("lands", [True, False])
async def test_a_takeover_during_a_failed_write_still_gives_the_true_outcome(lands):
    rig = Rigged()
    async with ta.open_host(rig) as host, ta.open_host(rig.store) as other:
        session = await host.create(name="s")

        async def displaced(call):
            if lands:
                await call()
            await (await other.open("s", on_busy="takeover")).add(*users("x", "y"))
            raise OSError

        rig.once("write", displaced)
        assert type(await outcome(session.add, Message.user("a"))) is (list if lands else ta.SessionLostError)
        assert isinstance(await outcome(session.add, Message.user("b")), ta.SessionLostError)


@pytest.mark.parametrize("method", ["claim", "create"])
async def test_a_claim_whose_answer_was_lost_does_not_keep_others_out(method, autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host, ta.open_host(rig.store) as other:
        if method == "claim":
            await (await other.create(name="s")).aclose()
        rig.once(method, lose_the_answer)
        with pytest.raises(ta.StoreError):
            await host.open("s", create=True)
        await trio.sleep(1)
        assert (await other.open("s")).header.name == "s"


async def test_a_failed_release_raises_and_is_tried_again(autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host, ta.open_host(rig.store) as other:
        session = await host.create(name="s")
        rig.once("release", fail)
        with pytest.raises(ta.StoreError):
            await session.aclose()
        await session.aclose()
        assert (await other.open("s", on_busy="wait")).id == session.id


async def test_a_read_by_the_host_outlasts_its_loss_of_the_session(autojump_clock):
    async def after_a_takeover(call):
        await (await other.open(session.id, on_busy="takeover")).aclose()
        return await call()

    async def keep_writing():
        await session.add(Message.user("stored"))
        store.once("write", after_a_takeover)
        with pytest.raises(ta.SessionLostError):
            await session.add(Message.user("refused"))

    store = Rigged(write=slowly)
    async with ta.open_host(store) as host, ta.open_host(store.store) as other:
        async with await host.create() as session, trio.open_nursery() as nursery:
            nursery.start_soon(keep_writing)
            await trio.sleep(0.5)
            assert (await host.read(session.id)).messages() == [Message.user("stored")]
