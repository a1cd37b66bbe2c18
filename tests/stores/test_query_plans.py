"""Serving reads the rows that it needs, however many others there are. The databases do the counting."""

import sqlite3
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
import trio

import tether_actors as ta
from tests.support.postgres import with_schema
from tests.support.serving import until
from tether_actors import Message
from tether_actors.agents import Agent, models
from tether_actors.stores import SqliteStore


@pytest.mark.slow
async def test_looking_for_due_sessions_on_sqlite_does_not_read_through_the_timers(tmp_path, monkeypatch):
    steps, connect = [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    async def steps_to_look_after_adding(timers):
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        async with ta.open_host(store) as host:
            for number in range(timers):
                await host.enqueue(f"{timers}-{number}", Message.user("Go."), create=True, at=tomorrow)
        async with store.connect(1, lambda *news: None) as connection:
            await connection.count_due({})
            steps.clear()
            assert (await connection.count_due({})).sessions == 0
            await connection.list_due({}, None, 10)
            return len(steps)

    store = SqliteStore(tmp_path / "agents.db")
    monkeypatch.setattr(sqlite3, "connect", counting)
    with_few = await steps_to_look_after_adding(2)
    assert 0 < await steps_to_look_after_adding(200) < with_few + 200


async def test_plans_made_on_a_new_postgresql_store_do_not_read_through_it_once_it_has_grown(cluster, schema):
    async def converse(host, name):
        await host.enqueue(name, Message.user("Hello."), create=True)
        assert (await host.wait(name)).answer().text == "Hi."

    url = f"{with_schema(cluster.url, schema)}&application_name={schema}"
    async with ta.open_host(url) as host, host.serve(Agent(models.scripted("Hi."))):
        for batch in range(20):
            async with trio.open_nursery() as nursery:
                for number in range(10):
                    nursery.start_soon(converse, host, f"{batch}-{number}")

    counts = "SELECT n_tup_ins, seq_tup_read FROM pg_stat_user_tables WHERE relid = %s::regclass"
    connections = "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        # A connection reports its counts as it ends.
        await until(lambda: not admin.execute(connections, [schema]).fetchall())
        sessions, read_through = admin.execute(counts, [f'"{schema}".sessions_3']).fetchone()
    assert sessions == 200
    assert read_through < sessions
