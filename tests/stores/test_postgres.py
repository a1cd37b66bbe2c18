"""A real PostgreSQL: set-up, bad settings, and races and faults between hosts and the server."""

import itertools
import traceback
from contextlib import asynccontextmanager
from functools import partial

import psycopg
import pytest
import trio

import tether_actors as ta
from tests.support import Rigged, at_once, outcome, reports, texts
from tests.support.cluster import PASSWORD, free_port
from tests.support.postgres import with_schema
from tests.support.proxy import Proxy
from tether_actors import Message, events
from tether_actors.stores.postgres import PostgresStore


@pytest.fixture
def url(cluster, schema):
    return with_schema(cluster.url, schema)


@pytest.fixture
def admin(cluster, schema):
    with psycopg.connect(cluster.url, autocommit=True, options=f"-c search_path={schema}") as connection:
        yield connection


@pytest.fixture
async def proxy(cluster, url, nursery):
    proxy = Proxy(cluster.port)
    await nursery.start(proxy.serve)
    proxy.url = url.replace(f":{cluster.port}/", f":{proxy.port}/")
    return proxy


async def until(admin, query):
    with trio.fail_after(20):
        while not admin.execute(query).fetchall():  # noqa: ASYNC110
            await trio.sleep(0.01)


async def until_waiting(admin, count=1):
    await until(admin, f"SELECT FROM pg_locks WHERE NOT granted HAVING count(*) >= {count}")


def gate(admin, trigger):
    """Makes a trigger wait, until the function that this gives is called."""
    admin.execute(
        "CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1, 1); RETURN NULL; END'"
    )
    admin.execute(f"CREATE CONSTRAINT TRIGGER gate {trigger} FOR EACH ROW EXECUTE FUNCTION gate()")
    admin.execute("SELECT pg_advisory_lock(1, 1)")
    return lambda: admin.execute("SELECT pg_advisory_unlock(1, 1)")


@asynccontextmanager
async def meanwhile(found, name, call, *arguments, **options):
    async def run():
        found[name] = await outcome(call, *arguments, **options)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        yield


async def failure_of(url):
    with pytest.raises(ta.TetherError) as caught:
        async with ta.open_host(url):
            pass
    return "".join(traceback.format_exception(caught.value))


async def test_hosts_that_start_at_once_make_one_schema(postgres_url):
    async def start(name):
        async with ta.open_host(postgres_url) as host:
            await host.create(name=name)

    async with trio.open_nursery() as nursery:
        for name in "abcdef":
            nursery.start_soon(start, name)
    async with ta.open_host(postgres_url) as host:
        assert sorted(info.name for info in await host.list_sessions()) == list("abcdef")


async def test_a_schemas_name_is_only_a_name(cluster, admin):
    async with ta.open_host(with_schema(cluster.url, "A%22b%3B%20%25s%20%3F")) as host:
        await (await host.create(name="s")).add(Message.user("a"))
    assert admin.execute('SELECT name FROM "A""b; %s ?".sessions_3').fetchall() == [("s",)]


async def test_a_host_uses_three_connections_however_many_sessions(url, admin, schema):
    async def chat():
        await (await host.create()).add(Message.user("a"))

    async with ta.open_host(f"{url}&application_name={schema}") as host:
        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(chat)
        await host.list_sessions()
        await until(
            admin, f"SELECT FROM pg_stat_activity WHERE application_name = '{schema}' HAVING count(*) = 3"
        )
    await until(
        admin, f"SELECT FROM pg_stat_activity WHERE application_name = '{schema}' HAVING count(*) = 0"
    )


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (PASSWORD, PASSWORD + "x", "password authentication failed"),
        ("/postgres?", "/nowhere?", 'database "nowhere" does not exist'),
        (PASSWORD, f"a@{PASSWORD}", "malformed"),
        (PASSWORD, f"{PASSWORD}/a", "malformed"),
        (PASSWORD, f"{PASSWORD}%zz", "malformed"),
        ("?", "?nonsense=1&", "malformed"),
        ("schema=", "schema=" + "x" * 64, "1 to 63 bytes"),
    ],
)
async def test_a_wrong_url_gets_its_cause_and_never_its_password(url, caplog, old, new, cause):
    told = await failure_of(url.replace(old, new))
    assert cause in told
    assert PASSWORD not in told + caplog.text + repr(PostgresStore(url))


async def test_a_server_that_is_not_there(cluster, url):
    assert "Connection refused" in await failure_of(url.replace(f":{cluster.port}/", f":{free_port()}/"))


async def test_a_role_needs_no_more_than_its_own_schema(url, admin, schema):
    admin.execute(f"CREATE ROLE {schema} LOGIN PASSWORD '{PASSWORD}'")
    url = url.replace("//tether:", f"//{schema}:")
    assert "permission denied for database" in await failure_of(url)
    admin.execute(f"CREATE SCHEMA {schema}")
    assert "permission denied for schema" in await failure_of(url)
    admin.execute(f"ALTER SCHEMA {schema} OWNER TO {schema}")
    async with ta.open_host(url) as host:
        assert await (await host.create()).add(Message.user("a"))


async def test_a_foreign_schema_and_a_newer_one_are_refused(url, admin, schema):
    admin.execute(f"CREATE SCHEMA {schema} CREATE TABLE sessions_3 (theirs int)")
    assert "not tether_actors'" in await failure_of(url)
    admin.execute("CREATE TABLE tether_format AS SELECT 99 AS version")
    assert "newer release" in await failure_of(url)


async def test_a_server_that_crashes_during_writes_loses_and_doubles_nothing(cluster, url):
    acknowledged, seen, goal = {name: [] for name in "abcd"}, {name: [] for name in "abcd"}, [None]

    async def write(name):
        session = await host.create(name=name)
        for text in map(str, itertools.count()):
            if goal[0] is not None and len(acknowledged[name]) > goal[0]:
                return
            try:
                await session.add(Message.user(text))
                acknowledged[name].append(text)
            except ta.StoreError:
                await trio.sleep(0.05)

    async with ta.open_host(url) as host, trio.open_nursery() as nursery:
        host.observe(
            lambda session, event: seen[session.header.name].append(event.read(events.USER_MESSAGE).text)
        )
        for name in acknowledged:
            nursery.start_soon(write, name)
        for _ in range(2):
            enough = min(map(len, acknowledged.values())) + 20
            while min(map(len, acknowledged.values())) < enough:  # noqa: ASYNC110
                await trio.sleep(0.01)
            await trio.to_thread.run_sync(lambda: (cluster.crash(), cluster.start()))
        goal[0] = max(map(len, acknowledged.values())) + 10
    async with ta.open_host(url) as host:
        assert {name: texts((await host.read(name)).messages()) for name in "abcd"} == acknowledged == seen


async def test_an_owner_checks_its_epoch_again_after_it_reconnects(proxy, url):
    async with ta.open_host(proxy.url) as host, ta.open_host(url) as other:
        kept, taken = await host.create(name="kept"), await host.create(name="taken")
        proxy.frozen = True
        proxy.cut()
        await (await other.open("taken", on_busy="wait")).add(Message.user("new owner"))
        proxy.frozen = False
        assert isinstance(await outcome(taken.add, Message.user("old owner")), ta.SessionLostError)
        await kept.add(Message.user("still mine"))
        assert isinstance(await outcome(other.open, "kept"), ta.SessionBusyError)
        assert texts((await host.read("taken")).messages()) == ["new owner"]


async def test_a_connection_cut_during_a_slow_commit_stores_and_publishes_once(proxy, admin):
    async with ta.open_host(proxy.url) as host:
        session, seen, found = await host.create(), [], {}
        session.observe(lambda _, event: seen.append(event))
        let_through = gate(admin, "AFTER INSERT ON events_3 INITIALLY DEFERRED")
        async with meanwhile(found, "add", session.add, Message.user("once")):
            await until_waiting(admin)
            proxy.frozen = True
            proxy.cut()
            let_through()
            await until(admin, "SELECT FROM events_3")
            proxy.frozen = False
        assert found["add"] == seen == (await session.snapshot()).events
        assert (len(seen), [report.source for report in reports(host)].count("store")) == (1, 1)
        await session.add(Message.user("next"))
    assert admin.execute("SELECT count(*) FROM events_3").fetchall() == [(2,)]


async def test_a_commit_that_is_still_stuck_at_the_reconnect_never_lands(proxy, admin):
    async with ta.open_host(proxy.url) as host:
        session, found = await host.create(), {}
        let_through = gate(admin, "AFTER INSERT ON events_3 INITIALLY DEFERRED")
        async with meanwhile(found, "add", session.add, Message.user("never")):
            await until_waiting(admin)
            proxy.cut()
        let_through()
        assert isinstance(found["add"], ta.StoreError)
        assert (await session.add(Message.user("next")))[0].seq == 0


async def test_a_takeover_waits_for_a_write_that_has_passed_its_check(url, admin):
    async with ta.open_host(url) as host, ta.open_host(url) as other:
        session, found = await host.create(name="s"), {}
        let_through = gate(admin, "AFTER UPDATE OF next_offset ON sessions_3")
        async with meanwhile(found, "add", session.add, Message.user("in time")):
            await until_waiting(admin)
            async with meanwhile(found, "taken", other.open, "s", on_busy="takeover"):
                await until_waiting(admin, 2)
                let_through()
        assert isinstance(await outcome(session.add, Message.user("late")), ta.SessionLostError)
        await found["taken"].add(Message.user("new owner"))
        assert (found["add"][0].seq, texts(await found["taken"].messages())) == (0, ["in time", "new owner"])


@pytest.mark.parametrize(
    ("first", "cascade", "refusal"),
    [
        ("fork", False, ta.HasDescendantsError),
        ("fork", True, ta.SessionBusyError),
        ("delete", False, ta.SessionNotFoundError),
    ],
)
async def test_of_a_delete_and_a_fork_that_race_the_second_is_refused(url, admin, first, cascade, refusal):
    async with ta.open_host(url) as host, ta.open_host(url) as other:
        async with await host.create(name="s") as session:
            await session.add(Message.user("shared"))
        calls = {
            "fork": lambda: host.fork("s", name="fork"),
            "delete": lambda: other.delete("s", cascade=cascade),
        }
        (second,), found = calls.keys() - {first}, {}
        let_through = gate(admin, "AFTER INSERT OR DELETE ON sessions_3")
        async with meanwhile(found, first, calls[first]):
            await until_waiting(admin)
            async with meanwhile(found, second, calls[second]):
                await until_waiting(admin, 2)
                let_through()
        assert type(found[second]) is refusal
    async with ta.open_host(url) as host:
        left = {
            info.name: texts((await host.read(info.id)).messages()) for info in await host.list_sessions()
        }
    assert left == ({"s": ["shared"], "fork": ["shared"]} if first == "fork" else {})


async def test_every_caller_is_answered_while_the_server_hangs(proxy, url):
    async with ta.open_host(proxy.url, store_timeout=1.5) as host:
        session = await host.create(name="s")
        proxy.frozen = True
        assert isinstance(await outcome(session.add, Message.user("a"), key="k"), ta.OutcomeUnknownError)
        assert "did not answer" in str(await outcome(host.list_sessions))
        proxy.frozen = False
        session = await host.open("s")
        await session.add(Message.user("a"), key="k")
        assert texts(await session.messages()) == ["a"]


async def test_a_host_can_be_left_while_the_server_hangs(proxy):
    with pytest.raises(ta.StoreError, match="good order"):
        async with ta.open_host(proxy.url, close_timeout=0.3) as host:
            await host.create()
            proxy.frozen = True


async def test_a_follower_gets_an_event_whose_notification_was_lost(url, admin):
    async with ta.open_host(url) as host, ta.open_host(rig := Rigged(PostgresStore(url))) as other:
        await host.create(name="s")
        async with other.follow("s") as feed, meanwhile(found := {}, "event", anext, feed):
            while not any(name == "read" for name, *_ in rig.calls):  # noqa: ASYNC110
                await trio.sleep(0.01)
            await trio.sleep(0.1)
            # Moved from another session behind the hosts' backs, so that nothing is announced.
            (event,) = await (await host.create()).add(Message.user("silent"))
            admin.execute("UPDATE events_3 SET session = 1; UPDATE sessions_3 SET next_offset = 2 - token")
        assert found["event"] == event


async def test_a_commit_notifies_the_other_hosts_of_its_session(url, admin, schema):
    async with ta.open_host(url) as host:
        session, told = await host.create(), trio.Event()
        token = (await host.info(session.id)).token
        async with PostgresStore(url).connect(
            1, lambda changed, only_records: changed == token and told.set()
        ):
            with trio.fail_after(20):
                while not told.is_set():
                    await session.add(Message.user("a"))
    assert told.is_set()


@pytest.mark.parametrize("race", ["release and claim", "ids", "names", "forks"])
async def test_two_hosts_groups_take_their_locks_in_one_order(cluster, url, admin, race):
    earlier = len(cluster.log())
    async with ta.open_host(url) as host, ta.open_host(url) as other:
        ids = [ta.SessionId.create() for _ in range(8)]
        old = [await host.create(id=id) for id in reversed(ids[:4])]
        ours, theirs = {
            "release and claim": (
                [session.aclose for session in old],
                [partial(other.open, session.id, on_busy="takeover") for session in old],
            ),
            "ids": (
                [partial(host.create, id=id) for id in ids[4:]],
                [partial(other.create, id=id) for id in reversed(ids[4:])],
            ),
            "names": (
                [partial(host.create, id=id, name=name) for id, name in zip(ids[4:], "abcd", strict=True)],
                [partial(other.create, id=id, name=name) for id, name in zip(ids[4:], "hgfe", strict=True)],
            ),
            "forks": (
                [partial(host.fork, id, name=name) for id, name in zip(ids[:2], "ab", strict=True)],
                [partial(other.fork, id, name=name) for id, name in zip(ids[2:4], "ba", strict=True)],
            ),
        }[race]
        admin.execute(
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql"
            " AS 'BEGIN PERFORM pg_sleep(0.05); RETURN NULL; END';"
            " CREATE TRIGGER slow AFTER INSERT OR UPDATE ON sessions_3 FOR EACH ROW EXECUTE FUNCTION slow()"
        )
        # Each writer is held up in a creation, so that what comes next forms one group.
        let_through, found = gate(admin, "AFTER INSERT ON sessions_3"), {}
        with trio.fail_after(20):
            async with meanwhile(found, 0, host.create), meanwhile(found, 1, other.create):
                await until_waiting(admin, 2)
                async with meanwhile(found, "all", at_once, *ours, *theirs):
                    await trio.sleep(0.3)
                    let_through()
        assert not [each for each in found["all"] if isinstance(each, ta.StoreError)]
    # Only the server can tell: the loser of a deadlock tries again, a second later.
    assert "deadlock detected" not in cluster.log()[earlier:]
