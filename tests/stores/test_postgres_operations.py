"""PostgreSQL as it is run: restarted, pooled, replicated and failed over."""

import contextlib

import psycopg
import pytest
import trio

import tether_actors as ta
from tests.support import calling, outcome, texts, users
from tests.support.cluster import PASSWORD, PGBOUNCER, Cluster
from tests.support.outside import missing
from tests.support.postgres import with_schema
from tether_actors import Message
from tether_actors.stores.postgres import PostgresStore

COUNT = ta.Reducer("texts", 1, [], lambda found, event: [*found, event.data["content"][0]])


async def test_live_hosts_keep_their_sessions_through_a_restart(cluster, schema):
    async def adopt():
        while True:
            for info in (
                found
                if isinstance(found := await outcome(poller.list_sessions, unattended=True), list)
                else ()
            ):
                taken.append(await outcome(poller.open, info.id))
            await trio.sleep(0.01)

    url, taken = with_schema(cluster.url, schema), []
    async with ta.open_host(url) as host, ta.open_host(url) as poller, trio.open_nursery() as nursery:
        nursery.start_soon(adopt)
        async with await host.create(name="s") as session, session.turn() as turn, turn.step() as step:
            await step.reply(calling("c"))
            async with step.tool("c") as tool:
                cluster.crash()
                await trio.to_thread.run_sync(cluster.start)
                async with ta.open_host(url) as newcomer:
                    assert isinstance(await outcome(newcomer.open, "s"), ta.SessionBusyError)
                await trio.sleep(1.5)
                await tool.result("done")
        nursery.cancel_scope.cancel()
        assert taken == []


async def test_after_a_lagging_standby_is_promoted_every_reader_gets_what_is_stored(cluster, schema):
    with Cluster() as primary:
        url = with_schema(primary.url, schema)
        async with ta.open_host(url) as setter:
            for name in ("closed", "open"):
                async with await setter.create(name=name) as session:
                    await session.add(*users("1"))
        with Cluster(primary) as standby:
            both = url.replace(f":{primary.port}/", f":{primary.port},127.0.0.1:{standby.port}/")
            async with ta.open_host(both) as a, a.follow("closed") as feed:
                async with await a.open("closed") as session:
                    await session.add(*users("x2", "x3"))
                held = await a.open("open")
                await held.add(*users("x2"))
                assert [(await anext(feed)).seq for _ in range(3)] == [0, 1, 2]
                assert await a.reduce("closed", COUNT) == ["1", "x2", "x3"]
                primary.crash()
                standby.promote()
                async with ta.open_host(both) as b, await b.open("closed") as session:
                    await session.add(*users("y2", "y3", "y4"))
                stored = ["1", "y2", "y3", "y4"]
                assert texts((await a.read("closed")).messages()) == stored == await a.reduce("closed", COUNT)
                with trio.fail_after(20):
                    with pytest.raises(ta.StoreError, match="no longer"):
                        await anext(feed)
                    while not isinstance(await outcome(held.messages), ta.SessionLostError):  # noqa: ASYNC110
                        await trio.sleep(0.05)
                assert texts((await a.read("open")).messages()) == ["1"]


async def test_a_reader_on_a_standby_polls_quietly_and_calls_no_owner_dead(cluster, schema):
    async with ta.open_host(with_schema(cluster.url, schema)) as host, await host.create(name="s") as session:
        await session.add(Message.user("a"))
        with Cluster(cluster) as standby:
            async with ta.open_host(
                PostgresStore(with_schema(standby.url, schema), read_only=True)
            ) as reader:
                assert texts((await reader.read("s")).messages()) == ["a"]
                assert await reader.list_sessions(unattended=True) == []
                await trio.sleep(0.5)
            assert "ERROR" not in standby.log()


async def test_a_role_needs_no_right_to_end_backends(cluster, schema):
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {schema} LOGIN PASSWORD '{PASSWORD}'")
        admin.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {schema}")
        admin.execute("REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC")
        try:
            async with ta.open_host(
                with_schema(cluster.url.replace("tether:", f"{schema}:"), schema)
            ) as host:
                async with await host.create() as session:
                    assert len(await session.add(Message.user("a"))) == 1
        finally:
            admin.execute("GRANT EXECUTE ON FUNCTION pg_terminate_backend TO PUBLIC")


@pytest.mark.parametrize("mode", ["session", "transaction", "statement"])
async def test_a_pooler_works_in_session_mode_alone_and_keeps_none_of_our_settings(cluster, schema, mode):
    if PGBOUNCER is None:
        missing("PgBouncer is not installed")
    with cluster.pooled(mode) as pooler:
        url = with_schema(pooler, schema)
        if mode == "session":
            async with ta.open_host(url) as host, ta.open_host(url) as other:
                async with await host.create(name="s") as session, other.follow("s") as feed:
                    assert isinstance(await outcome(other.open, "s"), ta.SessionBusyError)
                    assert await session.add(Message.user("a")) == [await anext(feed)]
        else:
            with pytest.raises(ta.StoreError, match="pooler in transaction or statement mode"):
                await ta.open_host(url).__aenter__()
        clients = [psycopg.connect(pooler, autocommit=True) for _ in range(7)]
        for client in clients:
            with client:
                assert client.execute("SHOW search_path").fetchone() == ('"$user", public',)
                assert client.execute("SHOW idle_in_transaction_session_timeout").fetchone() == ("0",)


async def test_a_turn_whose_end_is_lost_in_a_failover_is_repaired(cluster, schema):
    with Cluster() as primary, contextlib.ExitStack() as stack:
        url, standby = with_schema(primary.url, schema), Cluster(primary)
        async with ta.open_host(url) as host, await host.create(name="chat") as session:
            async with session.turn(Message.user("go")):
                stack.enter_context(standby)
            primary.crash()
            standby.promote()
            standby.crash()
            standby.port = primary.port
            standby.start()
        async with ta.open_host(url) as host, await host.open("chat", on_busy="wait") as session:
            assert (await session.snapshot()).events[-1].data["reason"] == "interrupted"
