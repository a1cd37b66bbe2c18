"""The SQLite file: bad files, damage, deletion, size, and old formats."""

import random
import shutil
import sqlite3
import stat
import threading
from contextlib import closing
from functools import partial

import pytest
import trio

import tether_actors as ta
from tests.support import at_once, calling, outcome, results, texts, users
from tests.support.outside import ROOT
from tether_actors import Message
from tether_actors.stores import SqliteStore, sqlite


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agents ?#%[1].db"


def sql(path, statement, *parameters):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()


def files(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


async def filled(path, name="s", count=10, size=1):
    async with ta.open_host(path) as host:
        session = await host.create(name=name)
        await session.add(*users(*[str(n) * size for n in range(count)]))
        return session.id


async def test_files_are_private_durable_and_touched_only_off_the_trio_thread(path, monkeypatch):
    threads, pragmas, connect = set(), set(), sqlite3.connect

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(lambda text: (threads.add(threading.get_ident()), pragmas.add(text)))
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    async with ta.open_host(str(path)) as host:
        await (await host.open("s", create=True)).add(Message.user("a"))
        assert [stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()] == [0o600] * 4
    assert threads
    assert threading.get_ident() not in threads
    assert {"PRAGMA synchronous=FULL", "PRAGMA journal_mode=WAL"} <= pragmas
    assert list(files(path)) == [path.name]


async def test_sessions_share_transactions(path, monkeypatch):
    groups, advance = [], sqlite.SqliteDatabase.advance
    monkeypatch.setattr(
        sqlite.SqliteDatabase,
        "advance",
        lambda db, writes: groups.append(len(writes)) or advance(db, writes),
    )
    async with ta.open_host(path) as host:
        sessions = [await host.create() for _ in range(50)]
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            for session in sessions:
                session.append_nowait(ta.events.USER_MESSAGE, Message.user("a"))
            await trio.testing.wait_all_tasks_blocked()
    assert (sum(groups), len(groups) <= 2) == (50, True)


@pytest.mark.parametrize(
    ("spoil", "error", "cause"),
    [
        (lambda path: path.write_text("Dear diary, " * 100), ta.StoreError, "not a tether_actors database"),
        (lambda path: path.write_text("x"), ta.StoreError, "not a tether_actors database"),
        (lambda path: (path.unlink(), sql(path, "CREATE TABLE t (x)")), ta.StoreError, "not a tether_actors"),
        (lambda path: sql(path, "PRAGMA user_version=99"), ta.UnsupportedFormatError, "format 99"),
        (lambda path: path.chmod(0o444), ta.StoreError, "read-only"),
    ],
)
async def test_a_file_that_we_cannot_use_is_refused_and_untouched(path, spoil, error, cause):
    await filled(path)
    spoil(path)
    before = files(path)
    with pytest.raises(error, match=cause) as refusal:
        await filled(path)
    assert str(path) in str(refusal.value)
    assert files(path) == before


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        (lambda folder: folder / "nowhere" / "a.db", "folder .* does not exist"),
        (lambda folder: folder, "not a file"),
        (lambda folder: SqliteStore(folder / "a.db", read_only=True), "no such file"),
        (lambda folder: "mysql://me:secret@db", "'mysql'; use a path"),
    ],
)
async def test_a_place_that_cannot_hold_a_store_is_refused(tmp_path, place, cause):
    with pytest.raises(ta.TetherError, match=cause):
        await filled(place(tmp_path))
    assert list(tmp_path.iterdir()) == []


async def test_a_read_only_store_changes_nothing(path):
    await filled(path)
    before = files(path)
    async with ta.open_host(SqliteStore(path, read_only=True)) as host:
        assert len((await host.read("s")).messages()) == 10
        assert (await host.roll_up("s")).total == ta.Stats()
        with pytest.raises(ta.StoreError, match="read-only"):
            await host.open("s")
    assert files(path) == before


async def test_a_locked_database_fails_the_write_and_the_session_goes_on(path):
    async with ta.open_host(SqliteStore(path, lock_timeout=0.05)) as host:
        session = await host.create(name="s")
        with closing(sqlite3.connect(path)) as other:
            other.execute("BEGIN IMMEDIATE")
            for call in (lambda: session.add(Message.user("lost")), host.create):
                with pytest.raises(ta.StoreError, match="locked"):
                    await call()
        await session.add(Message.user("kept"))
    async with ta.open_host(path) as host:
        assert texts((await host.read("s")).messages()) == ["kept"]


async def test_a_full_disk_fails_whole_batches_and_only_those_that_do_not_fit(path, monkeypatch):
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA max_page_count=60")
        return connection

    monkeypatch.setattr(sqlite3, "connect", cramped)
    async with ta.open_host(path) as host:
        big, small = await host.create(name="big"), await host.create(name="small")
        refused, stored = await at_once(
            lambda: big.add(*users("a", "x" * 10**6)), lambda: small.add(*users("b"))
        )
        assert (type(refused), "disk is full" in str(refused), len(stored)) == (ta.StoreError, True, 1)
        await big.add(Message.user("c"))
    async with ta.open_host(path) as host:
        assert texts((await host.read("big")).messages()) == ["c"]


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("statement", ["BEGIN", "UPDATE", "INSERT", "COMMIT"])
async def test_a_fault_at_any_step_leaves_no_lock_and_memory_agrees_with_disk(
    path, monkeypatch, statement, after
):
    armed = []

    class Faulty(sqlite3.Connection):
        def execute(self, text, *parameters):
            if armed and text.startswith(statement):
                armed.clear()
                if after:
                    super().execute(text, *parameters)
                raise sqlite3.OperationalError("disk I/O error")
            return super().execute(text, *parameters)

    connect = sqlite3.connect
    monkeypatch.setattr(
        sqlite3, "connect", lambda *arguments, **options: connect(*arguments, factory=Faulty, **options)
    )
    async with ta.open_host(path, store_timeout=2) as host:
        session = await host.create(name="s")
        armed.append(True)
        landed = statement == "COMMIT" and after
        assert type(await outcome(session.add, *users("a", "b"))) is (list if landed else ta.StoreError)
        await session.add(Message.user("c"))
        async with ta.open_host(path) as other:
            await other.create()
            assert (await other.read("s")).events == (await session.snapshot()).events
        assert texts(await session.messages()) == (["a", "b", "c"] if landed else ["c"])


@pytest.mark.parametrize(
    ("damage", "seq"),
    [
        ("UPDATE events_3 SET record = CAST(replace(record, '\"3\"', '\"X\"') AS BLOB) WHERE seq = 3", 3),
        ("UPDATE events_3 SET record = substr(record, 1, 2) WHERE seq = 3", 3),
        ("UPDATE events_3 SET record = 'text' WHERE seq = 3", 3),
        ("UPDATE events_3 SET record = (SELECT record FROM events_3 WHERE seq = 4) WHERE seq = 3", 3),
        ("DELETE FROM events_3 WHERE seq = 3", 3),
        ("DELETE FROM events_3 WHERE seq = 9", 9),
    ],
)
async def test_damage_is_named_nothing_is_cut_and_the_sound_prefix_can_be_forked(path, damage, seq):
    id = await filled(path)
    sql(path, damage)
    await filled(path, "healthy")
    before = sql(path, "SELECT * FROM events_3 WHERE session = 1")

    async def follow(ref):
        async with host.follow(ref, live=False) as feed:
            return [event async for event in feed]

    async with ta.open_host(path) as host:
        for call in (host.open, host.read, host.roll_up, follow):
            with pytest.raises(ta.CorruptSessionError, match=f"{id} is damaged at seq {seq}"):
                await call("s")
        assert len(await (await host.open("healthy")).messages()) == 10
        await host.fork("s", seq, name="rescued")
    async with ta.open_host(path) as host:
        assert len(await (await host.open("rescued")).messages()) == seq
    assert sql(path, "SELECT * FROM events_3 WHERE session = 1") == before


@pytest.mark.parametrize("rebuilt", [True, False], ids=["small file", "huge file"])
@pytest.mark.slow
async def test_deletion_leaves_none_of_the_text_in_the_files(path, monkeypatch, rebuilt):
    if not rebuilt:
        monkeypatch.setattr(sqlite.erasing, "_NEVER_REBUILT_BYTES", 0)
    rng, markers = random.Random(2), [f"MARK{n:03}x" for n in range(40)]
    async with ta.open_host(path) as host:
        sessions = {marker: await host.create(name=marker if rebuilt else None) for marker in markers}
        for marker in rng.choices(markers, k=1500):
            await sessions[marker].add(Message.user(marker * rng.choice([1, 5, 40, 40, 100, 700])))
        for session in sessions.values():
            await (await session.fork()).aclose()
            await session.aclose()
        for marker in rng.sample(markers, len(markers)):
            assert marker.encode() in b"".join(files(path).values())
            await host.delete(sessions[marker].id, cascade=True)
            assert marker.encode() not in b"".join(files(path).values())
    async with ta.open_host(empty := path.with_name("empty.db")):
        pass
    assert (path.stat().st_size < 1.5 * empty.stat().st_size) == rebuilt


async def test_bytes_follow_the_text_and_neither_a_fork_nor_a_reopen_copies_any(path):
    sizes = []
    for name in ("first", "second"):
        await filled(path, name, count=1000, size=333)
        sizes.append(path.stat().st_size)
    async with ta.open_host(path) as host:
        await (await host.open("first")).fork()
    assert sizes[1] < 2 * sizes[0] < 3_000_000
    assert path.stat().st_size - sizes[1] <= 16_000


async def test_hosts_that_start_together_on_a_new_file_all_get_in(path):
    async with trio.open_nursery() as nursery:
        for number in range(8):
            nursery.start_soon(filled, path, str(number))
    assert sql(path, "SELECT count(*) FROM sessions_3") == [(8,)]


async def test_a_host_that_comes_by_a_link_sees_the_owner(path):
    async with ta.open_host(path) as owner:
        _held = await owner.create(name="s")
        (link := path.with_name("link.db")).symlink_to(path)
        async with ta.open_host(link) as other:
            with pytest.raises(ta.SessionBusyError):
                await other.open("s")


async def test_the_database_of_format_1_opens_whole(path):
    """Never write this fixture again: it stands for what users have stored."""
    shutil.copy(ROOT / "tests" / "release" / "fixtures" / "format-1.sqlite", path)
    async with ta.open_host(path) as host:
        root = await host.open("root")
        snapshot = await root.snapshot()
        assert (snapshot.next_offset, len({event.type_name for event in snapshot.events})) == (23, 18)
        assert (root.header.cwd, root.header.metadata) == ("/project", {"team": ["a", 1]})
        assert snapshot.messages() == [
            Message.system("prompt"),
            Message.developer("rules"),
            Message.user("summary"),
            Message.user("look", ta.Media("image/png", name="a.png", offloaded=True)),
            Message.assistant(
                ta.Reasoning("hm", extra={"signature": "s"}),
                "text\0",
                ta.Opaque("new", {"x": 1}),
                *calling("done", "parked").content,
            ),
            Message.tool("done", "short", is_error=True),
            Message.user("posted"),
        ]
        assert [(call.id, call.state) for call in snapshot.pending_calls] == [("parked", "parked")]
        with pytest.raises(ta.DuplicateTurnError, match="parked"):
            await root.turn(key="request").__aenter__()
        assert (await host.roll_up("root")).total.usage_by_model == {"m": ta.Usage(11, 22, 3, 4, 5)}
        assert texts((await host.read("fork")).messages()) == ["prompt", "rules", "old", "fork's"]
        assert results(await (await host.open("crashed")).snapshot()) == [("c", "not_started")]


async def test_every_commit_but_a_claim_is_synced(tmp_path, monkeypatch):
    levels = []

    class Watched(sqlite3.Connection):
        def execute(self, sql, *parameters):
            if sql == "COMMIT":
                levels.append(super().execute("PRAGMA synchronous").fetchone()[0])
            return super().execute(sql, *parameters)

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Watched))
    normal, full = 1, 2
    async with ta.open_host(tmp_path / "agents.db") as host:
        await (await host.create(name="a")).aclose()
        assert set(levels) == {full}
        levels.clear()
        async with await host.open("a") as session:
            await session.add(Message.user("kept"))
        await host.delete("a")
    assert levels == [normal, full, full, full]


async def test_callers_that_fail_together_each_get_an_error_of_their_own(path):
    async with ta.open_host(SqliteStore(path, lock_timeout=0.2)) as host:
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            errors = await at_once(*[host.create] * 10)
    assert all(isinstance(error, ta.StoreError) and "locked" in str(error) for error in errors)
    assert all(isinstance(error.__cause__, sqlite3.Error) for error in errors)
    assert len(set(map(id, errors))) == 10
