"""No session stays busy, or is repaired, without cause; and nobody is shown what the store has lost."""

import contextvars
import gc

import pytest
import trio

import tether_actors as ta
from tests.support import (
    NOTE,
    Note,
    Rigged,
    calling,
    lose_the_answer,
    outcome,
    reports,
    texts,
    users,
)
from tether_actors import Message, events
from tether_actors.stores import MemoryStore

USER = contextvars.ContextVar("user", default=None)


async def test_a_condition_sees_its_callers_variables_and_an_observer_its_subscribers(host):
    seen = []

    def note(*_):
        seen.append(USER.get())
        return []

    async def request(user):
        USER.set(user)
        handles.append(session := await host.open("s", create=True))
        await session.add(Message.user(user), condition=lambda _: note() == [])
        await session.transact(note)

    handles = []
    USER.set("host")
    host.observe(note)
    for user in ("ada", "bo"):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(request, user)
    assert seen == ["ada", "host", "ada", "bo", "host", "bo"]


async def test_a_dropped_handle_is_closed_unless_something_still_uses_it(autojump_clock):
    store = MemoryStore()
    async with ta.open_host(store) as host, ta.open_host(store) as other:
        turn = await (await host.create(name="in a turn")).turn().__aenter__()
        (await host.create(name="observed")).observe(print)
        with pytest.warns(ResourceWarning, match="dropped"):
            (await host.create(name="dropped")).append_nowait(events.USER_MESSAGE, Message.user("a"))
            gc.collect()
        await trio.sleep(1)
        assert texts(await (await other.open("dropped")).messages()) == ["a"]
        for name in ("in a turn", "observed"):
            assert isinstance(await outcome(other.open, name), ta.SessionBusyError)
        await turn.__aexit__(None, None, None)


@pytest.mark.parametrize(
    "opener", ["the same host at once", "another host", "another after the first has left"]
)
@pytest.mark.parametrize("call", ["claim", "release"])
async def test_a_lost_answer_gets_no_cleanly_closed_session_repaired(autojump_clock, call, opener):
    async def refuse(call):
        raise OSError("the line is dead")

    rig = Rigged()
    async with ta.open_host(rig.store) as other:
        async with ta.open_host(rig) as host:
            session = await host.create(name="s")
            await session.add(calling("c1"))
            rig.once(call, lose_the_answer if call == "claim" else refuse)
            await outcome(session.aclose)
            if call == "claim":
                assert isinstance(await outcome(host.open, "s"), ta.StoreError)
            if "left" not in opener:
                session = await (host if "same" in opener else other).open("s", on_busy="wait")
                assert (await session.snapshot()).next_offset == 1
                await session.aclose()
        assert (await (await other.open("s")).snapshot()).next_offset == 1


@pytest.mark.parametrize("delay", [31, 100, 5000])
@pytest.mark.parametrize("call", ["claim", "create"])
async def test_a_claim_that_lands_after_its_timeout_is_let_go(nursery, autojump_clock, call, delay):
    async def land(call):
        await trio.sleep(delay)
        await call()

    async def late(call):
        nursery.start_soon(land, call)
        await trio.sleep_forever()

    rig = Rigged()
    async with ta.open_host(rig) as host, ta.open_host(rig.store) as other:
        if call == "claim":
            await (await host.create(name="s")).aclose()
        rig.once(call, late)
        assert isinstance(await outcome(host.open, "s", create=True), ta.StoreError)
        await trio.sleep(1.3 * delay)
        assert (await other.info("s")).owner is None


@pytest.mark.parametrize(("every", "takes"), [(0.1, 0.25), (1, 20), (0.25, 0.249)])
@pytest.mark.parametrize("nested", [False, True])
async def test_a_waiter_gets_its_turn_among_another_hosts_endless_requests(
    autojump_clock, every, takes, nested
):
    async def request():
        async with await host.open("s", create=True, on_busy="wait"):
            if nested:
                await (await host.open("s")).aclose()
            await trio.sleep(takes)

    async def requests():
        while True:
            nursery.start_soon(request)
            await trio.sleep(every)

    store = MemoryStore()
    async with ta.open_host(store) as host, ta.open_host(store) as other, trio.open_nursery() as nursery:
        nursery.start_soon(requests)
        await trio.sleep(3.01)
        with trio.fail_after(10 + 10 * takes):
            await (await other.open("s", on_busy="wait")).aclose()
        assert reports(host) == []
        nursery.cancel_scope.cancel()


async def test_a_waiter_does_not_slow_a_host_that_keeps_the_session_for_good(autojump_clock):
    store = MemoryStore()
    async with ta.open_host(store) as host, ta.open_host(store) as other, await host.create(name="s"):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: other.open("s", on_busy="wait"))
            for _ in range(20):
                await trio.sleep(0.3)
                with trio.fail_after(0.01):
                    await (await host.open("s")).aclose()
            nursery.cancel_scope.cancel()


async def test_a_post_waits_for_a_catalog_that_can_take_it(autojump_clock):
    edit = ta.EventType("test/edit", int, requires_message_projection=True)
    projection = ta.MessageProjection(edit, lambda payload, visible: {})
    async with ta.open_host(catalog=ta.Catalog([edit])) as host, await host.create() as session:
        with host.catalog.register(projection):
            await session.append(edit, 1)
        await host.post(session.id, events.USER_MESSAGE, Message.user("valid"))
        await host.post(session.id, NOTE, Note("unknown here"))
        await host.post(session.id, events.TOOL_RESULT, events.ToolMessage(Message.tool("no such call")))
        await trio.sleep(10)
        host.catalog.register(projection)
        await trio.sleep(2)
        assert texts(await session.messages()) == ["valid"]
        host.catalog.register(NOTE)
        await trio.sleep(2)
        assert (await session.snapshot()).latest(NOTE).read(NOTE).text == "unknown here"
        assert await host.list_sessions(unattended=True) == []
        assert [type(report.exception) for report in reports(host)] == [
            *[ta.ProjectionError] * 3,  # The log itself could not be read.
            ta.ToolCallError,
        ]


@pytest.mark.parametrize("then", ["", "y", "yy", "yyy"])
@pytest.mark.parametrize("is_open", [False, True])
async def test_a_host_reads_what_is_stored_after_the_store_has_lost_its_tail(is_open, then):
    store = MemoryStore()
    async with ta.open_host(store) as a, ta.open_host(store) as b:
        session = await a.create(name="s")
        await session.add(*users(*"1xx"))
        if not is_open:
            await session.aclose()
        del store._by_token[1].records[1:]
        if then:
            async with await b.open("s", on_busy="takeover") as theirs:
                await theirs.add(*users(*then))
        if is_open:
            # A write of another host tells this one at once that its session is lost.
            with pytest.raises(ta.SessionLostError if then else ta.SeedError, match="no longer"):
                await session.fork()
        assert texts((await a.read("s")).messages()) == ["1", *then]
        async with await a.open("s") as again:
            await again.add(Message.user("z"))
            assert texts(await again.messages()) == ["1", *then, "z"]


async def test_a_token_that_is_given_twice_shows_nobody_another_session():
    store = MemoryStore()
    async with ta.open_host(store) as host:
        lost = await host.create(name="lost")
        async with host.follow("lost") as feed:
            vars(store).update(vars(MemoryStore()), _hosts=store._hosts)
            new = await host.create(name="new")
            assert isinstance(await outcome(lost.add, Message.user("astray")), ta.SessionLostError)
            await new.add(Message.user("private"))
            with pytest.raises(ta.SessionNotFoundError):
                await anext(feed)


@pytest.mark.parametrize("then", ["writes", "closes"])
async def test_a_handle_of_a_deleted_session_cannot_release_a_new_one_with_its_id(autojump_clock, then):
    store, id = MemoryStore(), ta.SessionId.create()
    async with ta.open_host(store) as host, ta.open_host(store) as other:
        old = await host.create(id=id)
        await (await other.open(id, on_busy="takeover")).aclose()
        await other.delete(id)
        new = await host.open(id, create=True)
        await (outcome(old.add, Message.user("a")) if then == "writes" else old.aclose())
        await trio.sleep(1)
        assert len(await new.add(Message.user("b"))) == 1
