"""One failure stays one failure: it spreads to no other session, and piles nothing up."""

import sqlite3
from contextlib import closing
from functools import partial

import attrs
import pytest
import trio

import tether_actors as ta
from tests.support import NOTE, Rigged, at_once, catalog, fail, outcome, reports, texts
from tether_actors import Message, events
from tether_actors.stores import SqliteStore


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agents.db"


def run_sql(path, sql, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(sql, parameters)


async def test_a_damaged_header_spares_the_listing_and_can_be_deleted(path):
    async with ta.open_host(path) as host:
        for name in ("bad", "good"):
            await (await host.create(name=name)).aclose()
        run_sql(path, "UPDATE sessions_3 SET header = substr(header, 2) WHERE name = 'bad'")
        assert {info.name: info.is_damaged for info in await host.list_sessions()} == {
            "bad": True,
            "good": False,
        }
        for call in (host.open, host.read, host.fork, host.info):
            assert isinstance(await outcome(call, "bad"), ta.CorruptSessionError)
        await host.delete("bad")
        assert [info.name for info in await host.list_sessions()] == ["good"]


async def test_a_post_that_cannot_be_stored_fails_no_other_open(path):
    async with ta.open_host(path) as host:
        await (await host.create(name="good")).aclose()
        await host.create(name="bad")
        run_sql(path, "INSERT INTO events_3 VALUES (?, 0, x'00')", (await host.info("bad")).token)
        for name in ("bad", "good"):
            await host.post(name, events.USER_MESSAGE, Message.user(name))
        assert texts(await (await host.open("good")).messages()) == ["good"]


async def test_a_post_keeps_the_fields_that_its_owner_does_not_know(store):
    @attrs.frozen
    class Grown:
        text: str
        amount: int = 0

    grown = ta.EventType(NOTE.name, Grown)
    async with ta.open_host(store, catalog=catalog()) as host:
        await (await host.create(name="s")).aclose()
        await host.post("s", grown, Grown("pay", 5))
        assert (await (await host.open("s")).snapshot()).events[0].read(grown) == Grown("pay", 5)


async def test_failed_opens_leave_one_task_to_clear_up(autojump_clock):
    async with ta.open_host(rig := Rigged()) as host:
        await (await host.create(name="s")).aclose()
        rig.hooks |= {"claim": fail, "release": fail}
        before = trio.lowlevel.current_statistics().tasks_living
        for _ in range(20):
            assert isinstance(await outcome(host.open, "s"), ta.StoreError)
        await trio.testing.wait_all_tasks_blocked()
        assert trio.lowlevel.current_statistics().tasks_living == before + 1


async def test_a_delete_that_could_not_empty_the_wal_still_ends_followers_and_the_cache(path):
    async with ta.open_host(SqliteStore(path, lock_timeout=0.05)) as host:
        async with await host.create(name="s") as session:
            await session.add(Message.user("secret"))
        async with host.follow("s", 1) as feed, trio.open_nursery() as nursery:

            async def wait():
                assert isinstance(await outcome(anext, feed), ta.SessionNotFoundError)

            nursery.start_soon(wait)
            with closing(sqlite3.connect(path, isolation_level=None)) as reader:
                reader.execute("BEGIN").execute("SELECT * FROM events_3").fetchall()
                with pytest.raises(ta.StoreError, match="is deleted"):
                    await host.delete("s")
        assert host.statistics().cached_sessions == 0


async def test_a_cancelled_observer_with_a_nursery_reports_only_what_it_missed(autojump_clock):
    async def observer(session, event):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)

    async with ta.open_host() as host:
        host.observe(observer)
        async with await host.create() as session:
            await session.add(Message.user("a"))
        await trio.sleep(1)
        assert [type(report.exception) for report in reports(host)] == [ta.MissedEventsError]


async def test_a_session_spawned_while_the_host_is_left_does_not_use_up_the_grace_period(autojump_clock):
    async def observer(session, event):
        await trio.sleep(0.1)
        await session.spawn()

    for _ in range(20):
        start = trio.current_time()
        async with ta.open_host() as host:
            host.observe(observer)
            await (await host.create()).add(Message.user("a"))
        assert trio.current_time() - start < 1


async def test_a_create_that_outlasts_the_host_is_told_so(autojump_clock):
    async def late(call):
        await trio.sleep(5)
        return await call()

    async def create():
        assert isinstance(await outcome(host.create), ta.HostClosedError)

    async with trio.open_nursery() as nursery:
        with pytest.raises(ta.StoreError, match="good order"):
            async with ta.open_host(Rigged(create=late), close_timeout=2) as host:
                nursery.start_soon(create)
                await trio.sleep(1)


async def test_a_refused_create_or_open_fails_none_that_share_its_transaction(store):
    async with ta.open_host(store) as host, ta.open_host(store) as other:
        old = [await other.create(name=f"old {index}") for index in range(20)]
        for session in old[1::2]:
            await session.aclose()
        opened = await at_once(*[partial(host.open, f"old {index}") for index in range(20)])
        assert list(map(type, opened)) == [ta.SessionBusyError, ta.Session] * 10

        names = [f"{('old', 'new')[index % 2]} {index}" for index in range(20)]
        created = await at_once(*[partial(host.create, name=name) for name in names])
        assert list(map(type, created)) == [ta.SessionExistsError, ta.Session] * 10
        for session in [*opened[1::2], *created[1::2]]:
            await session.add(Message.user(session.header.name))
            assert texts((await other.read(session.id)).messages()) == [session.header.name]
