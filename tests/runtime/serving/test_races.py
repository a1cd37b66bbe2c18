"""Calls that meet a worker, a Stop or a deletion half way."""

import io
import struct
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import DAY, Errands, ask, parked_key
from tests.support import Rigged, lose_the_answer, reports, slowly, texts
from tests.support.serving import looping, start
from tether_actors import Message
from tether_actors.stores import MemoryStore


async def a_little_late(call):
    await trio.sleep(0.1)
    return await call()


async def delete(host):
    await host.delete("s", cascade=True)
    assert await host.list_sessions() == []


async def erase(host):
    assert await host.erase_text("s", "secret") > 0


async def erase_through_a_fork(host):
    async with await host.fork("s") as fork:
        pass
    assert await host.erase_text(fork.id, "secret") > 0


async def write(host):
    async with await host.open("s") as session:
        await session.add(Message.user("more"))


async def extend(host):
    snapshot = await host.read("s")
    async with await host.restore(snapshot.header, snapshot.events, extend=True) as session:
        assert session.id == snapshot.header.id


@pytest.mark.parametrize("errand", ["child:secret", "child:secret pay"], ids=["finished", "parked"])
@pytest.mark.parametrize("use", [delete, erase, erase_through_a_fork, write, extend])
@pytest.mark.parametrize("is_elsewhere", [False, True], ids=["here", "elsewhere"])
async def test_once_wait_has_returned_the_session_can_be_had(use, errand, is_elsewhere, autojump_clock):
    async def linger(session):
        await trio.sleep(3)

    store = Rigged(release=a_little_late)
    async with ta.open_host(store) as worker, ta.open_host(store.store) as web, worker.serve(Errands()):
        host = web if is_elsewhere else worker
        worker.attach(linger)
        await ask(host, errand)
        await use(host)


@pytest.mark.slow
@pytest.mark.parametrize("use", [delete, erase, write])
async def test_that_holds_on_every_store(store, use):
    async with ta.open_host(Rigged(store, release=a_little_late)) as worker, ta.open_host(store) as web:
        async with worker.serve(Errands()):
            await ask(web, "child:secret")
            await use(web)


@pytest.mark.parametrize("use", [delete, erase, write])
@pytest.mark.parametrize("status", ["running", "parked"])
async def test_a_session_whose_agent_is_being_called_is_refused_at_once(use, status, autojump_clock):
    async def agent(session):
        if session.header.name != "s":
            await Errands()(session)
            return
        async with await session.spawn() as child:
            await child.enqueue(Message.user("pay" if status == "parked" else "hang"))
        await session.host.wait(child.id)

    store = MemoryStore()
    async with ta.open_host(store) as worker, ta.open_host(store) as web, worker.serve(agent, drain=0):
        await start(web, "s")
        await trio.sleep(10)
        assert (await web.info("s")).status == status
        with trio.fail_after(1), pytest.raises(ta.SessionBusyError):
            await use(web)


async def test_a_worker_that_never_lets_go_is_waited_for_only_so_long(autojump_clock):
    async def linger(session):
        await trio.sleep(100)

    store = MemoryStore()
    async with ta.open_host(store, observer_grace=200) as worker, ta.open_host(store) as web:
        worker.attach(linger)
        async with worker.serve(looping()):
            await ask(web, "go")
            with pytest.raises(ta.SessionBusyError):
                await web.delete("s")


async def through_a_handle(host):
    async with await host.open("other", create=True) as other:
        await other.enqueue(Message.user("psst"))


async def to_a_new_session(host):
    await host.enqueue("other", Message.user("psst"), create=True)


async def to_a_closed_session(host):
    async with await host.create(name="other"):
        pass
    await host.enqueue("other", Message.user("psst"))


@pytest.mark.parametrize("send", [through_a_handle, to_a_new_session, to_a_closed_session])
async def test_a_run_that_has_not_heard_of_its_stop_wakes_nothing_either(send, autojump_clock):
    async def late(call):
        await trio.sleep(5)
        return await call()

    async def agent(session):
        called.append(session.header.name)
        async with session.turn():
            if session.header.name == "s":
                await trio.sleep(2)
                await send(worker)

    store, called = Rigged(owned=late), []
    async with ta.open_host(store) as worker, ta.open_host(store.store) as web, worker.serve(agent):
        await start(web, "s")
        await trio.sleep(1)
        await web.cancel("s")
        await trio.sleep(DAY)
        assert (called, (await web.info("other")).inbox_size) == (["s"], 1)


async def test_input_that_may_create_its_session_outlasts_a_deletion(store):
    async def after_a_deletion(call):
        await other.delete("s")
        return await call()

    rig = Rigged(store)
    async with ta.open_host(rig) as host, ta.open_host(store) as other:
        await start(host, "s")
        rig.once("post", after_a_deletion)
        await host.enqueue("s", Message.user("again"), create=True)
        async with await host.open("s") as session:
            assert texts(entry.message for entry in (await session.snapshot()).inbox) == ["again"]


async def test_a_ctrl_c_that_lands_in_a_stopped_agent_is_not_lost(autojump_clock):
    async def agent(session):
        try:
            await trio.sleep_forever()
        finally:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        async with ta.open_host() as host, host.serve(agent):
            await start(host, "s")
            await trio.sleep(1)
            await host.cancel("s")
            await trio.sleep(1)


def zone_that_only_the_sender_has():
    counts, only_offset = struct.pack(">6l", 0, 0, 0, 0, 1, 4), struct.pack(">lbb", 0, 0, 0)
    return ZoneInfo.from_file(
        io.BytesIO(b"TZif" + bytes(16) + counts + only_offset + b"UTC\0"), key="Far/Away"
    )


@pytest.mark.parametrize("is_open", [False, True], ids=["closed", "open"])
@pytest.mark.slow
async def test_a_session_that_cannot_be_served_here_does_not_end_the_worker(is_open, autojump_clock):
    at = datetime.now(zone_that_only_the_sender_has()) + timedelta(hours=1)
    async with ta.open_host() as host, host.serve(looping()):
        async with await host.create() as session:
            await session.enqueue(Message.user("daily"), at=at, every=timedelta(days=1), key="daily")
            await trio.sleep(3700 if is_open else 0)
        await trio.sleep(0 if is_open else 3700)
        assert (await ask(host, "go")).answer().text == "finished"
        assert "Far/Away" in str(reports(host)[0].exception)


async def test_a_wait_does_not_take_a_session_that_is_closing_for_one_that_is_held(autojump_clock):
    async def slow_observer(session, event):
        await trio.sleep(2)

    store = MemoryStore()
    async with ta.open_host(store) as worker, ta.open_host(store) as web, worker.serve(Errands()):
        key = await parked_key(web, "pay")
        web.observe(slow_observer)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(web.approve, key)
            await trio.sleep(0.1)
            assert (await web.wait("s")).answer().text == "saw(pay done)"


async def test_a_session_is_served_although_the_answer_to_its_claim_was_lost(autojump_clock):
    store = Rigged(release=slowly)
    store.once("claim_due", lose_the_answer)
    async with ta.open_host(store, stall_timeout=DAY) as host, host.serve(looping()):
        await start(host, "s")
        with trio.fail_after(60):
            assert (await host.wait("s")).answer().text == "finished"


async def test_a_stop_whose_delivery_hangs_says_that_it_is_stored(autojump_clock):
    async def hang(call):
        await trio.sleep_forever()

    async with ta.open_host(store := Rigged()) as host:
        await start(host, "s")
        store.hooks.update(write=hang, fence=hang)
        with pytest.raises(ta.SessionBusyError, match="the Stop is stored"):
            await host.cancel("s")
        store.hooks.clear()
