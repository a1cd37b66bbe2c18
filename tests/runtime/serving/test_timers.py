"""Input that is held until a time, once or again and again."""

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import DAY, Errands, ask, serving
from tests.support import Rigged, texts
from tether_actors import Message, events

DAILY = timedelta(days=1)


def after(**time):
    return datetime.now(UTC) + timedelta(**time)


async def said(host):
    return texts((await host.read("s")).messages())


async def test_input_is_held_until_its_time_and_nothing_is_open_meanwhile(autojump_clock):
    async with serving() as (host, _):
        await host.enqueue("s", Message.user("hi"), create=True, at=after(days=1), key="k")
        held, info = await host.wait("s"), await host.info("s")
        (timer,) = held.timers
        assert (held.status, held.inbox, info.status, info.inbox_size) == ("idle", [], "idle", 0)
        assert (timer.key, texts(timer.messages), timer.at) == ("k", ["hi"], info.wake_at)
        await trio.sleep(DAY - 5)
        assert (await said(host), host.statistics().open_sessions) == ([], 0)
        done = await host.wait("s", key="k")
        assert (done.answer().text, done.timers, done.wake_at) == ("ok", [], None)


class Shifting(tzinfo):
    """As the zones of pytz and dateutil, it has no offset without a date."""

    def utcoffset(self, time):
        return None if time is None else timedelta(hours=1)


@pytest.mark.parametrize(
    "options",
    [
        {"at": datetime(2040, 1, 1)},
        {"at": 5},
        {"every": DAILY},
        {"every": timedelta(0), "key": "k"},
        {"every": timedelta(days=3_000_000), "key": "k"},
        {"every": DAILY, "key": "k", "at": datetime(2040, 1, 1, tzinfo=Shifting())},
    ],
)
async def test_a_time_that_cannot_be_kept_is_refused(host, options, autojump_clock):
    with pytest.raises(ta.ArgumentError):
        await host.enqueue("s", Message.user("hi"), create=True, **options)
    assert await host.list_sessions() == []


@pytest.mark.parametrize(("every", "hours"), [(DAILY, {9}), (timedelta(hours=168 * 5 + 12), {9, 10, 21, 22})])
async def test_whole_days_keep_the_time_of_day_when_the_clocks_change(host, every, hours, autojump_clock):
    oslo, seen = ZoneInfo("Europe/Oslo"), []
    start = datetime(2020, 1, 1, 9, tzinfo=oslo)
    await host.enqueue("s", Message.user("hi"), create=True, at=start, every=every, key="k")
    for _ in range(20):
        await trio.sleep(19 * DAY)
        async with await host.open("s") as session:
            seen.append(datetime.fromtimestamp((await session.snapshot()).wake_at / 1000, oslo))
    assert ({time.hour for time in seen}, len({time.utcoffset() for time in seen})) == (hours, 2)
    await host.enqueue("s", Message.user("hi"), at=seen[-1], every=every, key="k")
    with pytest.raises(ta.KeyConflictError):
        await host.enqueue("s", Message.user("hi"), at=seen[-1] + timedelta(hours=1), every=every, key="k")


async def test_missed_ticks_collapse_and_withdrawing_ends_the_schedule(host, autojump_clock):
    await host.enqueue("s", Message.user("hi"), create=True, at=after(hours=1), every=DAILY, key="k")
    await trio.sleep(5 * DAY)
    async with host.serve(Errands()):
        await trio.sleep(60)
        assert await said(host) == ["hi", "ok"]
        await trio.sleep(2 * DAY)
        assert await said(host) == ["hi", "ok"] * 3
        assert [await host.withdraw("s", key) for key in ("k", "k", "other")] == [True, False, False]
        await trio.sleep(2 * DAY)
    assert (len(await said(host)), (await host.info("s")).wake_at) == (6, None)


@pytest.mark.parametrize("ending", ["approved", "rewound", "stopped"])
async def test_ticks_are_skipped_only_while_the_last_ones_run_is_unfinished(ending, autojump_clock):
    async with serving() as (host, _):
        await host.enqueue("s", Message.user("pay"), create=True, every=DAILY, key="k")
        await trio.sleep(3.5 * DAY)
        (call,) = await host.parked_calls("s")
        assert (await said(host)).count("pay") == 1
        if ending == "approved":
            await host.approve(call.key)
        elif ending == "stopped":
            await host.cancel("s")
        else:
            async with await host.open("s") as session:
                await session.rewind(call.seq)
        await trio.sleep(DAY)
        assert (await said(host)).count("pay") == 2


async def test_an_open_session_keeps_its_own_time(session, autojump_clock):
    await session.enqueue(Message.user("hi"), at=after(hours=1))
    await trio.sleep(3500)
    assert (await session.snapshot()).status == "idle"
    await trio.sleep(101)
    snapshot = await session.snapshot()
    assert (snapshot.status, snapshot.events[-1].is_a(events.TICK)) == ("due", True)


async def test_withdrawn_input_never_comes_and_its_waiter_is_told(host, autojump_clock):
    await host.enqueue("s", Message.user("no"), create=True, key="k")
    assert await host.withdraw("s", "k")
    with pytest.raises(ta.RunFailedError, match="withdrawn"):
        await host.wait("s", key="k")
    async with host.serve(Errands()):
        assert texts((await ask(host, "hi", key="taken")).messages()) == ["hi", "ok"]
    assert not await host.withdraw("s", "taken")


async def test_a_paused_run_outlasts_input_that_is_withdrawn(host, autojump_clock):
    async with host.serve(Errands()):
        assert (await ask(host, "look", budget=ta.Budget(steps=1))).status == "paused"
    await host.enqueue("s", Message.user("no"), key="k")
    await host.withdraw("s", "k")
    async with host.serve(Errands()):
        assert (await host.wait("s")).status == "paused"
        await host.update("s", budget=ta.Budget(steps=5))
        assert (await host.wait("s")).answer().text == "saw(look done)"


async def test_deleting_by_age_leaves_a_tree_that_has_a_time_or_new_input(host, autojump_clock):
    async with await host.create(name="s") as parent, await parent.spawn() as child:
        await child.enqueue(Message.user("hi"), at=after(days=9))
    await (await host.create(name="written to")).aclose()
    await trio.sleep(DAY)
    await host.enqueue("written to", Message.user("hi"))
    for name in ("s", "written to"):
        with pytest.raises(ta.TetherError):
            await host.delete(name, cascade=True, updated_before=int(after(hours=1).timestamp() * 1000))
    assert len(await host.list_sessions()) == 3


async def test_a_tick_that_a_later_post_brings_about_comes_once(autojump_clock):
    async def after_a_later_post(call):
        await trio.sleep(2)
        await web.post("s", events.SESSION_TITLE, events.Title("A title"))
        return await call()

    store = Rigged()
    async with ta.open_host(store) as host, ta.open_host(store.store) as web:
        at = datetime.now(UTC) + timedelta(seconds=100)
        await web.enqueue("s", Message.user("tick"), create=True, at=at, every=timedelta(days=1), key="k")
        await trio.sleep(99)
        await web.enqueue("s")
        store.once("posts", after_a_later_post)
        async with await host.open("s") as session:
            ticks = [event for event in (await session.snapshot()).events if event.is_a(events.TICK)]
    assert len(ticks) == 1
