"""An exception that nobody expected, on the thread that writes."""

import threading

import pytest
import trio
import trio.testing

import tether_actors as ta
from tests.support import outcome, reports, texts
from tether_actors import Message
from tether_actors.stores.postgres.database import PostgresDatabase
from tether_actors.stores.sqlite.database import SqliteDatabase
from tether_actors.stores.sqlite.erasing import Sweeper

pytestmark = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


async def test_one_in_the_tick_is_logged_and_the_store_goes_on(store, monkeypatch, caplog):
    ticks = threading.Semaphore(0)

    def broken(*arguments):
        ticks.release()
        raise ZeroDivisionError("in the tick")

    monkeypatch.setattr(Sweeper, "sweep", broken)
    monkeypatch.setattr(PostgresDatabase, "heartbeat", broken)
    async with ta.open_host(store) as host, await host.create() as session:
        for _ in range(2):
            assert await trio.to_thread.run_sync(ticks.acquire, True, 30)
        await session.add(Message.user("still here"))
        assert texts(await session.messages()) == ["still here"]
    assert "ZeroDivisionError: in the tick" in caplog.text


async def test_one_in_an_item_of_a_group_fails_only_that_item(store, monkeypatch):
    all_are_waiting, spoiled_groups = threading.Event(), []

    def choking(real):
        def insert(self, writes):
            records = b"".join(record for write in writes for record in write.records)
            if b"first" in records:
                all_are_waiting.wait(30)
            if b"poison" in records:
                spoiled_groups.append(len(writes))
                raise ZeroDivisionError("in one item")
            real(self, writes)

        return insert

    for database in (SqliteDatabase, PostgresDatabase):
        monkeypatch.setattr(database, "insert", choking(database.insert))
    said, outcomes = ["first", "a", "b", "poison", "c", "d"], {}

    async def add(session, text):
        outcomes[text] = await outcome(session.add, Message.user(text))

    async with ta.open_host(store) as host:
        sessions = {text: await host.create() for text in said}
        async with trio.open_nursery() as nursery:
            for text, session in sessions.items():
                nursery.start_soon(add, session, text)
                await trio.testing.wait_all_tasks_blocked()
            all_are_waiting.set()
        assert spoiled_groups[0] > 1
        assert [text for text in said if isinstance(outcomes[text], Exception)] == ["poison"]
        assert isinstance(outcomes["poison"], ta.StoreError)
        assert ["in one item" in str(report.exception) for report in reports(host)] == [True]
        await sessions["poison"].add(Message.user("again"))
    async with ta.open_host(store) as host:
        stored = [texts((await host.read(session.id)).messages()) for session in sessions.values()]
    assert stored == [["first"], ["a"], ["b"], ["again"], ["c"], ["d"]]
