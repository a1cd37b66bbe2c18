"""Databases that are not set up as a new server's own is."""

import contextlib
import uuid

import psycopg
import pytest

import tether_actors as ta
from tests.release.whole import check_whole
from tests.support import reports, texts, users
from tests.support.fixtures import upgraded
from tether_actors import Message, events


@contextlib.contextmanager
def new_database(cluster, encoding):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(cluster.url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'")
        try:
            yield cluster.url.removesuffix("postgres") + name
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="module")
def postgres_server(cluster):
    """It publishes every table, so it refuses to update or delete from one that has no key."""
    with new_database(cluster, "UTF8") as url:
        with psycopg.connect(url, autocommit=True) as database:
            database.execute("CREATE PUBLICATION everything FOR ALL TABLES")
        yield url


async def change_every_table(host):
    async with await host.create(name="long", labels={"user": "ada"}) as session:
        await session.add(*users("a secret", *"x" * 1100))
    await host.enqueue("long", Message.user("queued"))
    await host.post("long", events.USER_MESSAGE, Message.user("posted"))
    await (await host.open("long")).aclose()
    await host.update("long", title="Given", labels={"user": None})
    assert len(await host.search("secret", within="long")) == 1
    assert await host.erase_text("long", "secret") == 1
    assert texts((await host.read("long")).messages())[0] == "a ⟦erased⟧"
    await host.delete("long")
    assert reports(host) == []


async def test_a_new_schema_works_under_a_publication(postgres_url):
    async with ta.open_host(postgres_url) as host:
        await change_every_table(host)


@pytest.mark.parametrize("old_format", [1, 2])
async def test_an_old_schema_is_upgraded_under_a_publication(old_format, request):
    async with ta.open_host(upgraded(f"format-{old_format}-postgres", request)) as host:
        await check_whole(host)
        await change_every_table(host)


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
async def test_a_database_that_is_not_utf8_is_refused_and_left_empty(cluster, encoding):
    with new_database(cluster, encoding) as url:
        with pytest.raises(ta.StoreError, match=f"encoding is {encoding}.*UTF8"):
            async with ta.open_host(url):
                pass
        with psycopg.connect(url) as database:
            assert not database.execute("SELECT 1 FROM pg_namespace WHERE nspname = 'tether_actors'").rowcount
