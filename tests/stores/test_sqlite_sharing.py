"""The SQLite file among other users: the host's own process, its children, long readers, other systems."""

import fcntl
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest
import trio

import tether_actors as ta
from tests.support import outcome, users
from tether_actors import Message
from tether_actors.stores import SqliteStore

LOOK = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('PRAGMA integrity_check'); c.close()"
COUNT = """
import sys, trio, tether_actors as ta
async def main():
    async with ta.open_host(sys.argv[1]) as host:
        print((await host.read("s")).next_offset)
trio.run(main)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agents.db"


def run(program, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(program), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("suffixes", [[""], ["", "-wal", "-shm"]])
@pytest.mark.slow
async def test_reading_the_files_from_the_hosts_own_process_loses_nothing(path, tmp_path, suffixes):
    async with ta.open_host(path) as host, await host.create(name="s") as session:
        await session.add(*users(*"01234"))
        async with ta.open_host(path):
            pass
        for suffix in suffixes:
            shutil.copy(f"{path}{suffix}", tmp_path / "copy")
        run(LOOK, path)
        for number in range(20):
            await session.add(Message.user(str(number)))
        assert run(COUNT, path) == "25"
    assert run(COUNT, path) == "25"
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_where_no_lock_survives_that_the_loss_is_noticed_before_anything_is_acknowledged(
    path, monkeypatch
):
    monkeypatch.delattr(fcntl, "F_OFD_SETLKW", raising=False)
    async with ta.open_host(path) as host:
        session = await host.create(name="s")
        await session.add(*users(*"01234"))
        path.read_bytes()
        run(LOOK, path)
        with pytest.raises(ta.StoreError, match="WAL was removed"):
            await session.add(Message.user("lost"))
        await outcome(session.aclose)
    assert run(COUNT, path) == "5"


async def test_no_write_overlaps_another_hosts_write_or_checkpoint(path):
    async with ta.open_host(SqliteStore(path, lock_timeout=0.05)) as host, await host.create() as session:
        with open(f"{path}-wal") as wal:
            fcntl.flock(wal, fcntl.LOCK_EX)
            with pytest.raises(ta.StoreError, match="locked by another host"):
                await session.add(Message.user("a"))
        assert (await session.add(Message.user("a")))[0].seq == 0


async def test_a_sqlite_that_is_too_old_is_refused(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(ta.StoreError, match=r"SQLite 3\.31\.1.*3\.35"):
        await ta.open_host(path).__aenter__()


@pytest.mark.slow
def test_a_forked_worker_can_open_any_host_but_one_on_its_parents_file(path, postgres_url):
    program = """
        import asyncio, multiprocessing, sys
        import tether_actors as ta
        from tether_actors import aio

        async def work(place):
            try:
                async with aio.open_host(place) as host, await host.create() as session:
                    print(len(await session.add(ta.Message.user("a"))), flush=True)
            except ta.StoreError as error:
                print("was forked" in str(error), flush=True)

        def child():
            for place in (None, sys.argv[2], sys.argv[1] + "2", sys.argv[1]):
                asyncio.run(work(place))

        async def main():
            async with aio.open_host(sys.argv[1]) as host, await host.create(name="s") as session:
                (process := multiprocessing.get_context("fork").Process(target=child)).start()
                await asyncio.to_thread(process.join)
                await session.add(ta.Message.user("a"))

        asyncio.run(main())
    """
    assert run(program, path, postgres_url).split() == ["1", "1", "1", "True"]
    assert run(COUNT, path) == "1"


async def test_a_delete_that_waits_for_a_long_read_holds_up_no_append(path):
    async with ta.open_host(path) as host, await host.create() as other:
        async with await host.create(name="s") as session:
            await session.add(Message.user("SECRET"))
        with closing(sqlite3.connect(path, isolation_level=None)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM sqlite_master").fetchall()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(host.delete, "s")
                while not isinstance(await outcome(host.info, "s"), ta.SessionNotFoundError):  # noqa: ASYNC110
                    await trio.sleep(0.01)
                for _ in range(20):
                    await other.add(Message.user("a"))
                assert len(nursery.child_tasks) == 1
                reader.execute("COMMIT")
        assert not any(b"SECRET" in file.read_bytes() for file in path.parent.iterdir())


@pytest.mark.parametrize(
    "place",
    [
        "host=db password=hunter2",
        "dbname=a user=b password='hunter2://'",
        "host=hunter2",
        "Server=db;Pwd=hunter2",
        "postgresql:/ada:hunter2@db/agents",
        "ada:hunter2@db/agents",
    ],
)
def test_a_connection_string_is_not_taken_for_a_files_name(place):
    with pytest.raises(ta.ArgumentError, match="connection string") as caught:
        ta.open_host(place)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["user=ada.db", "ada@example.org.db", "postgres.db", "10:30.db"])
async def test_an_odd_name_is_still_a_files(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with ta.open_host(name):
        assert (tmp_path / name).is_file()
