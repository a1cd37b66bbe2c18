"""From each earlier format to the latest: all or nothing, and never so that an earlier release misreads."""

import contextlib
import sqlite3
import subprocess
import sys

import psycopg
import pytest

import tether_actors as ta
from tests.release import story, story_2
from tests.support import texts
from tests.support.cli import PROGRAM, cli, with_host
from tests.support.fixtures import answers, released_package, restored
from tether_actors.stores import SqliteStore
from tether_actors.stores.postgres import PostgresStore
from tether_actors.stores.sql.migrations import LATEST

pytestmark = pytest.mark.slow

RELEASED_HOST = """
import sys, trio, tether_actors as ta

async def main():
    async with ta.open_host(sys.argv[1]) as host:
        print(ta.__file__, flush=True)
        while line := (await trio.to_thread.run_sync(sys.stdin.readline)).strip():
            try:
                if line == "open":
                    session = await host.open("fork", on_busy="wait")
                    await session.add(ta.Message.user("old"))
                elif line == "close":
                    await session.aclose()
                elif line == "read":
                    await host.read("fork")
                elif line == "list":
                    await host.list_sessions()
                elif line == "create":
                    await host.create()
                elif line == "post":
                    await host.post("fork", ta.events.USER_MESSAGE, ta.Message.user("posted late"))
                elif line == "delete":
                    await host.delete("child")
                print("done", flush=True)
            except ta.TetherError as error:
                print(type(error).__name__, flush=True)

trio.run(main)
"""
RELEASED_SEARCH = """
import sys, trio, tether_actors as ta

async def main():
    async with ta.open_host(sys.argv[1]) as host:
        async with await host.create(name="hindi") as session:
            await session.add(*map(ta.Message.user, ["मैं ठीक हूँ", "मेरा नाम", "काम में", "मेरी माँ"]))
        print(len(await host.search("माँ")))

trio.run(main)
"""
DYING_UPGRADE = """
import itertools, os, sys, trio, tether_actors as ta
from tether_actors.stores.places import store_at
from tether_actors.stores.sql import migrations

def migrate(db, version, real=migrations.migrate):
    left, query = itertools.count(int(sys.argv[2]), -1), db.query
    db.query = lambda *arguments: query(*arguments) if next(left) else os._exit(9)
    real(db, version)
    os._exit(9)

async def main():
    async with ta.open_host(store_at(sys.argv[1], upgrade=True)):
        pass

migrations.migrate = migrate
trio.run(main)
"""
STARTING_HOST = """
import sys, trio, tether_actors as ta
from tether_actors.stores.places import store_at

async def main():
    async with ta.open_host(store_at(sys.argv[1], upgrade=True)) as host, await host.create() as session:
        await session.add(ta.Message.user("new"))
        print("working", flush=True)
        await trio.to_thread.run_sync(sys.stdin.readline)

print("ready", flush=True)
while sys.stdin.readline():
    trio.run(main)
    print("ready", flush=True)
"""
UPGRADE_WITH_LITTLE_ROOM = """
import resource, sys
from tether_actors.cli.app import app

resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), resource.RLIM_INFINITY))
app(["upgrade", sys.argv[1]])
"""


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture(params=[1, 2])
def old_format(request):
    return request.param


@pytest.fixture
def place(old_format, kind, request):
    return str(restored(f"format-{old_format}-{kind}", request))


@contextlib.contextmanager
def directly(place):
    if "://" not in place:
        with contextlib.closing(sqlite3.connect(place)) as database:
            yield database
        return
    server, _, schema = place.rpartition("schema=")
    with psycopg.connect(server[:-1], autocommit=True) as database:
        database.execute(f"SET search_path = {schema}")
        yield database


def format_of(place):
    query = "SELECT version FROM tether_format" if "://" in place else "PRAGMA user_version"
    with directly(place) as database:
        return database.execute(query).fetchone()[0]


def contents(place):
    """The format, and every table's rows."""
    listing = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if "://" in place:
        listing = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema"
    with directly(place) as database:
        tables = [name for (name,) in database.execute(listing).fetchall()]
        rows = {name: sorted(map(repr, database.execute(f"SELECT * FROM {name}"))) for name in tables}
    return format_of(place), rows


def store(place, **options):
    return (PostgresStore if "://" in place else SqliteStore)(place, **options)


def check_upgrades_whole(place, kind, old_format):
    async def read_back(host):
        if old_format == 2:
            return await story_2.answers_of(host)
        return [story.answers_of(await host.read(name)) for name in story.NAMES]

    assert with_host(store(place, upgrade=True), read_back) == answers(kind, old_format)
    assert format_of(place) == LATEST


def started(script, *arguments, **options):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options)


def test_an_open_that_may_not_upgrade_names_the_command(place, kind):
    before = contents(place)
    stores = [store(place, upgrade=False), store(place, read_only=True, upgrade=True)]
    if kind == "postgres":
        stores.append(place)
    for each in stores:
        with pytest.raises(ta.UnsupportedFormatError, match="tether-actors upgrade"):
            with_host(each, ta.Host.list_sessions)
    listing = subprocess.run([*PROGRAM, "ls", place], capture_output=True, text=True, check=False)
    assert listing.returncode and "tether-actors upgrade" in listing.stderr
    assert contents(place) == before
    assert "Upgraded" in cli("upgrade", place).stderr
    assert format_of(place) == LATEST
    assert "Nothing was changed" in cli("upgrade", place).stderr


@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_file_that_is_opened_to_write_is_upgraded_unasked(place):
    assert with_host(place, ta.Host.list_sessions)
    assert format_of(place) == LATEST


def test_an_upgrade_that_is_killed_has_changed_nothing(place, kind, old_format):
    before = contents(place)
    for statements in (5, 12, 10**6):  # The last dies with only the commit left to do.
        done = subprocess.run([sys.executable, "-c", DYING_UPGRADE, place, str(statements)], check=False)
        assert done.returncode == 9
        assert contents(place) == before
    check_upgrades_whole(place, kind, old_format)


@pytest.mark.parametrize("kind", ["sqlite"])
@pytest.mark.parametrize("room", [0, 40_000])
def test_a_full_disk_is_reported_and_changes_nothing(place, kind, old_format, room):
    before = contents(place)
    command = [sys.executable, "-c", UPGRADE_WITH_LITTLE_ROOM, place, str(room)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode
    assert "full" in done.stderr.replace(place, "")
    assert contents(place) == before
    check_upgrades_whole(place, kind, old_format)


@pytest.mark.parametrize("kind", ["postgres"])
def test_a_server_that_runs_out_of_room_at_the_last_statement_has_changed_nothing(place):
    before = contents(place)
    with directly(place) as database:
        database.execute(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$;"
            " CREATE TRIGGER no_room BEFORE UPDATE ON tether_format EXECUTE FUNCTION no_room()"
        )
    with pytest.raises(ta.StoreError, match="No space left"):
        with_host(store(place, upgrade=True), ta.Host.list_sessions)
    assert contents(place) == before


def test_four_hosts_that_start_together_all_work(place, kind, old_format, request):
    def tell_all():
        for host in hosts:
            print(file=host.stdin, flush=True)
        return [host.stdout.readline().strip() for host in hosts]

    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(started(STARTING_HOST, place)) for _ in range(4)]
        assert [host.stdout.readline() for host in hosts] == ["ready\n"] * 4
        for _ in range(10 if kind == "sqlite" else 3):
            restored(f"format-{old_format}-{kind}", request)
            assert tell_all() == ["working"] * 4
            assert tell_all() == ["ready"] * 4
            previews = [info.preview for info in with_host(place, ta.Host.list_sessions)]
            assert previews.count("new") == 4
    check_upgrades_whole(place, kind, old_format)


@pytest.mark.parametrize(("commit", "old_format"), [("894ff0b", 1), ("ee1f8fb", 1), ("ee1f8fb", 2)])
def test_a_host_of_an_earlier_release_holds_up_the_upgrade_or_fails(
    place, kind, old_format, commit, tmp_path
):
    def ask(line):
        print(line, file=old.stdin, flush=True)
        return old.stdout.readline().strip()

    def check_refused():
        options = {"lock_timeout": 0.2} if kind == "sqlite" else {}
        with pytest.raises(ta.SessionBusyError, match="cannot be upgraded"):
            with_host(store(place, upgrade=True, **options), ta.Host.list_sessions)
        assert format_of(place) < LATEST

    released = released_package(commit, tmp_path / "released")
    with started(RELEASED_HOST, place, cwd=released) as old:
        assert old.stdout.readline().startswith(str(released))
        assert ask("open") == "done"
        check_refused()
        assert ask("close") == "done"
        if kind == "sqlite":
            check_refused()
            assert ask("read") == "done"
        else:
            cli("upgrade", place)
            after = contents(place)
            for line in ("read", "list", "open", "create", "post", "delete"):
                assert ask(line) in ("StoreError", "NotStoredError"), line
            assert contents(place) == after
    cli("upgrade", place)
    with started(RELEASED_HOST, place, cwd=released, stderr=subprocess.PIPE) as late:
        assert "UnsupportedFormatError" in late.communicate()[1]
    assert texts(with_host(place, lambda host: host.read("fork")).messages())[-1] == "old"


@pytest.mark.parametrize("old_format", [2])
def test_an_old_search_index_is_made_anew(place, tmp_path):
    with started(RELEASED_SEARCH, place, cwd=released_package("ee1f8fb", tmp_path / "released")) as old:
        assert old.communicate()[0] == "4\n"  # That release broke words at each vowel sign.
    hits = with_host(store(place, upgrade=True), lambda host: host.search("माँ"))
    assert [hit.snippet for hit in hits] == ["मेरी माँ"]


@pytest.mark.parametrize("old_format", [1])
async def test_the_upgrade_fills_in_what_format_1_lacks(place):
    async with ta.open_host(store(place, upgrade=True)) as host, ta.open_host() as copy:
        infos = await host.list_sessions(order="updated")
        for info in infos:
            snapshot = await host.read(info.id)
            title = snapshot.latest(ta.events.SESSION_TITLE)
            asked = [message.text for _, message in snapshot.transcript() if message.role == "user"]
            assert (info.updated_at, info.title) == (snapshot.events[-1].time, title and title.data["title"])
            assert info.preview == asked[0]
            assert info.header.cwd is None or info in await host.list_sessions(cwd=info.header.cwd)
        assert any(info.title for info in infos)
        for name in story.NAMES:
            snapshot = await host.read(name)
            await (await copy.restore(snapshot.header, snapshot.events)).aclose()
        expected = set(await copy.search("the", limit=1000))
        assert set(await host.search("the", limit=1000)) == expected != set()
