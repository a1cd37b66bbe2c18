"""One SQLite file among processes, with nothing that any system lacks."""

import os
import signal
import sqlite3
import sys
from contextlib import closing

import pytest
import trio

import tether_actors as ta
from tests.support import texts
from tether_actors.stores import SqliteStore
from tether_actors.stores.sqlite.locks import WriteLock

pytestmark = pytest.mark.slow


class OtherHost:
    def __init__(self, process):
        self.process = process
        # On Windows the python.exe of a virtual environment is only a launcher, with an id of its own.
        self.process_id = int(self.hear())

    def hear(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read().decode(errors="replace")
        return line.decode().strip()

    def tell(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def kill(self):
        """Gives the lines that were not yet heard."""
        os.kill(self.process_id, signal.SIGTERM if sys.platform == "win32" else signal.SIGKILL)
        lines = self.process.stdout.read().decode().splitlines()
        self.process.wait()
        return lines


@pytest.fixture
def start_host(start_python):
    return lambda role, name: OtherHost(start_python("-m", "tests.platforms.other_host", role, name))


@pytest.fixture
def path(folder):
    return folder / "agents.db"


async def test_two_owners_write_at_once_and_each_ones_death_is_noticed(path, start_host):
    owners = {name: start_host("flood", name) for name in "ab"}
    heard = {name: [owner.hear() for _ in range(30)] for name, owner in owners.items()}
    async with ta.open_host(path) as host:
        for name, owner in owners.items():
            with pytest.raises(ta.SessionBusyError):
                await host.open(name)
            acknowledged = dict(line.split() for line in heard[name] + owner.kill())
            async with await host.open(name) as session:
                stored = texts(await session.messages())
                await session.add(ta.Message.user("from the successor"))
            assert {seq: stored[int(seq)] for seq in acknowledged} == acknowledged
    # A new owner sweeps the files of the dead.
    assert start_host("count", "b").process.wait() == 0
    assert [file.name for file in path.parent.iterdir()] == ["agents.db"]
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def test_hosts_that_look_at_a_dead_owner_at_once_all_see_that_it_is_dead(path, start_host):
    owner = start_host("flood", "s")
    owner.hear()
    owner.kill()

    async def look():
        async with ta.open_host(SqliteStore(path, read_only=True)) as host:
            for _ in range(50):
                assert [info.name for info in await host.list_sessions(unattended=True)] == ["s"]

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(look)


def test_a_host_that_has_copied_its_file_loses_nothing_to_another_that_closes_it(path, start_host):
    owner = start_host("copy_and_add", "s")
    assert owner.hear() == "copied"
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA integrity_check")
    owner.tell()
    assert owner.hear() == "added"
    owner.kill()
    assert start_host("count", "s").hear() == "2"


async def test_a_write_waits_for_another_hosts_and_goes_on_after_it(path):
    async with ta.open_host(SqliteStore(path, lock_timeout=0.05)) as host, await host.create() as session:
        with closing(WriteLock(path.resolve(), timeout=5, is_guarded=True)) as other_hosts_lock:
            with other_hosts_lock, pytest.raises(ta.StoreError, match="locked by another host"):
                await session.add(ta.Message.user("refused"))
        await session.add(ta.Message.user("kept"))
        assert texts(await session.messages()) == ["kept"]


@pytest.mark.skipif(sys.platform != "win32", reason="only Windows has such paths")
async def test_a_path_in_the_form_for_long_names_is_the_same_file(path):
    async with ta.open_host(f"\\\\?\\{path}") as first, ta.open_host(path) as second:
        async with await first.create(name="s"):
            with pytest.raises(ta.SessionBusyError):
                await second.open("s")


@pytest.mark.skipif(sys.platform == "win32", reason="no earlier version ran there")
async def test_hosts_of_earlier_versions_see_our_liveness_and_we_see_theirs(path, start_host):
    """Theirs is an exclusive flock on the host's file, and they look by asking for a shared one."""
    import fcntl

    owner = start_host("flood", "s")
    owner.hear()
    (host_file,) = path.parent.glob(f"agents.db-host-{'[0-9a-f]' * 16}")
    async with ta.open_host(path) as host:
        with host_file.open("rb") as file:
            with pytest.raises(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            owner.kill()
            fcntl.flock(file, fcntl.LOCK_EX)
            with pytest.raises(ta.SessionBusyError):
                await host.open("s")
            fcntl.flock(file, fcntl.LOCK_SH)
            await (await host.open("s")).aclose()
