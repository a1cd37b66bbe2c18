"""From format 1 to format 2: on request, all or nothing, and never under a host of the earlier release."""

import contextlib
import io
import itertools
import sqlite3
import subprocess
import sys
import tarfile

import psycopg
import pytest

import tether_actors as ta
from tests.release import story
from tests.support import texts, users
from tests.support.fixtures import answers, restored
from tests.support.outside import ROOT, missing
from tether_actors.stores import SqliteStore
from tether_actors.stores.postgres import PostgresStore

RELEASED_HOST = """
import sys, trio, tether_actors as ta

async def main():
    async with ta.open_host(sys.argv[1]) as host:
        print(ta.__file__, flush=True)
        while line := await trio.to_thread.run_sync(sys.stdin.readline):
            try:
                if line == "open\\n":
                    session = await host.open("fork", on_busy="wait")
                    await session.add(ta.Message.user("old"))
                elif line == "close\\n":
                    await session.aclose()
                elif line == "delete\\n":
                    await host.delete("child")
                print(len((await host.read("fork")).messages()), flush=True)
            except ta.TetherError as error:
                print(type(error).__name__, flush=True)

trio.run(main)
"""
DYING_UPGRADE = """
import itertools, os, sys, trio, tether_actors as ta
from tether_actors.stores.places import store_at
from tether_actors.stores.sql import schema

def upgrade(db, real=schema.upgrade):
    left, query = itertools.count(int(sys.argv[2]), -1), db.query
    db.query = lambda *arguments: query(*arguments) if next(left) else os._exit(9)
    real(db)
    db.query = query

async def main():
    async with ta.open_host(store_at(sys.argv[1], upgrade=True)):
        pass

schema.upgrade = upgrade
trio.run(main)
"""


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def place(kind, request):
    return str(restored(f"format-1-{kind}", request))


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A folder with the package as it was released."""
    command = ["git", "archive", "894ff0b", "tether_actors"]
    if (done := subprocess.run(command, cwd=ROOT, capture_output=True, check=False)).returncode:
        missing("this copy lacks the history with commit 894ff0b")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("released"))
    return folder


def version(place):
    if "://" not in place:
        with contextlib.closing(sqlite3.connect(place)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]
    server, _, schema = place.rpartition("schema=")
    with psycopg.connect(server[:-1]) as database:
        return database.execute(f"SELECT version FROM {schema}.tether_format").fetchone()[0]


def store(place, **options):
    return (PostgresStore if "://" in place else SqliteStore)(place, **options)


async def check_answers(place, kind, **options):
    async with ta.open_host(store(place, **options)) as host:
        assert [story.answers_of(await host.read(name)) for name in story.NAMES] == answers(kind)


async def test_only_a_sqlite_file_that_is_opened_to_write_is_upgraded_unasked(place, kind):
    for options in ({"read_only": True}, {"upgrade": False}):
        await check_answers(place, kind, **options)
        assert version(place) == 1
    await check_answers(place, kind)
    assert version(place) == (2 if kind == "sqlite" else 1)


async def test_an_upgrade_that_is_killed_has_changed_nothing(place, kind):
    for statements in itertools.count(2, 3):
        done = subprocess.run(
            [sys.executable, "-c", DYING_UPGRADE, place, str(statements)], capture_output=True, check=False
        )
        if done.returncode == 0:
            break
        if b"live host" not in done.stderr:  # The server has only just started.
            assert (done.returncode, version(place)) == (9, 1)
        await check_answers(place, kind, upgrade=False)
    assert version(place) == 2
    async with ta.open_host(place) as host:  # Which packs the root, and saves its checkpoint.
        await (await host.open("root", repair=False)).aclose()
    async with ta.open_host(place) as host:
        assert [story.answers_of(await host.read(name)) for name in story.NAMES[1:]] == answers(kind)[1:]
        assert story.answers_of(await host.read("root", answers(kind)[0]["length"])) == answers(kind)[0]


async def test_hosts_of_both_releases_work_together_until_the_upgrade(place, kind, released):
    def ask(line):
        print(line, file=old.stdin, flush=True)
        return old.stdout.readline().strip()

    def upgrade():
        command = [sys.executable, "-m", "tether_actors.cli", "upgrade", place]
        return subprocess.run(command, capture_output=True, check=False).returncode

    async with ta.open_host(store(place, upgrade=False)) as host:
        await (await host.open("crashed", on_busy="wait")).aclose()
    command, pipes = (
        [sys.executable, "-c", RELEASED_HOST, place],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    with subprocess.Popen(command, cwd=released, text=True, **pipes) as old:
        assert old.stdout.readline().startswith(str(released))
        before = int(ask("read"))
        async with ta.open_host(place) as host:
            async with await host.open("fork") as session:
                await session.add(*users(*"n" * 3000))
            assert ask("open") == str(before + 3001)
            assert texts((await host.read("fork")).messages())[-2:] == ["n", "old"]
        assert (upgrade(), version(place)) == (5, 1)
        ask("close")
        if kind == "postgres":
            assert (upgrade(), version(place)) == (0, 2)
            assert {ask(line) for line in ("read", "open", "delete")} <= {"StoreError", "NotStoredError"}
    assert (upgrade(), version(place)) == (0, 2)
    assert (
        b"UnsupportedFormatError"
        in subprocess.run(command, cwd=released, capture_output=True, check=False).stderr
    )
    async with ta.open_host(place) as host:
        assert len((await host.read("fork")).messages()) == before + 3001
        assert len((await host.read("child")).messages()) == 2


async def test_the_upgrade_fills_in_what_format_1_lacks(place):
    async with ta.open_host(store(place, upgrade=False)) as host:
        slowly_found = await host.search("the", limit=1000)
        with pytest.raises(ta.UnsupportedError, match="upgrade"):
            await host.update("fork", title="New")
    async with ta.open_host(store(place, upgrade=True)) as host:
        infos = await host.list_sessions(order="updated")
        for info in infos:
            snapshot = await host.read(info.id)
            title = snapshot.latest(ta.events.SESSION_TITLE)
            asked = [message.text for _, message in snapshot.transcript() if message.role == "user"]
            assert (info.updated_at, info.title) == (snapshot.events[-1].time, title and title.data["title"])
            assert info.preview == asked[0]
            assert info.header.cwd is None or info in await host.list_sessions(cwd=info.header.cwd)
        assert any(info.title for info in infos)
        assert set(await host.search("the", limit=1000)) == set(slowly_found) != set()
