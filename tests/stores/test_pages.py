"""Pages in a database: damage, deletion, and kills while they are made."""

import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import trio

import tether_actors as ta
from tests.support import texts, users
from tests.support.outside import ROOT
from tests.support.small import shrink
from tether_actors import Message
from tether_actors.stores.sqlite import erasing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agents.db"


def sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (
            "UPDATE pages_3 SET data = substr(data, 1, 99) WHERE first = 1024",
            "seq 1024: the page of seqs 1024 to 2047",
        ),
        (
            "UPDATE pages_3 SET data = (SELECT data FROM pages_3 WHERE first = 0) WHERE first = 1024",
            "seqs 1024 to 2047",
        ),
        ("DELETE FROM pages_3 WHERE first = 1024", "seq 1024: the record is missing"),
    ],
)
async def test_a_damaged_page_is_named_even_if_hidden_and_the_sound_prefix_can_be_forked(path, damage, error):
    async with ta.open_host(path) as host, await host.create(name="s") as session:
        await session.add(*users(*"a" * 3100))
        await session.rewind(0, *users(*"b" * 300))
    sql(path, damage)
    async with ta.open_host(path) as host:
        with pytest.raises(ta.CorruptSessionError, match=f"{session.id} is damaged at .*{error}"):
            await host.open("s")
        with pytest.raises(ta.CorruptSessionError, match="at seq 1024"):
            async with host.follow("s") as feed:
                [event async for event in feed]
        assert len(await (await host.fork("s", 1024)).messages()) == 1024


@pytest.mark.slow
async def test_deletion_leaves_no_text_in_rows_pages_or_the_gaps_that_packing_made(path, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(erasing, "_NEVER_REBUILT_BYTES", 0)
    rng, markers = random.Random(2), [f"MARK{n:03}x" for n in range(30)]
    async with ta.open_host(path) as host:
        sessions = {marker: await host.create() for marker in markers}
        for marker in rng.choices(markers, k=1500):
            await sessions[marker].add(Message.user(marker * rng.choice([1, 5, 40, 40, 100, 700])))
    tokens = {marker: token for token, marker in enumerate(markers, 1)}
    async with ta.open_host(path) as host:
        for marker in rng.sample(markers, len(markers)):
            pages = [
                data for (data,) in sql(path, f"SELECT data FROM pages_3 WHERE session = {tokens[marker]}")
            ]
            await host.delete(sessions[marker].id)
            stored = b"".join(file.read_bytes() for file in path.parent.iterdir())
            assert pages
            assert not any(trace in stored for trace in (marker.encode(), *pages))


@pytest.mark.slow
async def test_deletion_leaves_none_of_the_input_that_was_posted(path, monkeypatch):
    monkeypatch.setattr(erasing, "_NEVER_REBUILT_BYTES", 0)
    rng, markers = random.Random(4), [f"MARK{n:03}x" for n in range(20)]
    async with ta.open_host(path) as host:
        for index in rng.choices(range(20), k=400):
            await host.enqueue(str(index), Message.user(markers[index] * rng.choice([1, 5, 40])), create=True)
        for index in range(0, 20, 2):
            await (await host.open(str(index))).aclose()
        for index in rng.sample(range(20), 20):
            await host.delete(str(index))
            assert not any(markers[index].encode() in file.read_bytes() for file in path.parent.iterdir())


async def test_old_rows_of_short_sessions_are_packed_too(path, monkeypatch):
    monkeypatch.setattr(erasing, "_ROWS_KEPT", 50)
    async with ta.open_host(path) as host:
        for number in range(40):
            async with await host.create(name=str(number)) as session:
                await session.add(*users(*[str(number)] * 5))
        await host.delete("39")
        with trio.fail_after(20):
            while sql(path, "SELECT count(*) FROM events_3") > [(50,)]:  # noqa: ASYNC110
                await trio.sleep(0.02)
    async with ta.open_host(path) as host, await host.open("3") as session:
        await session.add(Message.user("more"))
        assert texts(await session.messages()) == [*"33333", "more"]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.slow
async def test_a_kill_while_pages_and_checkpoints_are_made_loses_nothing(kind, path, request):
    place, rng = path if kind == "sqlite" else request.getfixturevalue("postgres_url"), random.Random(1)
    for round in range(2):
        command = [sys.executable, "-m", "tests.support.worker_process", place, "bulk", str(round)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
            lines = [process.stdout.readline() for _ in range(rng.randint(40, 70))]
            process.kill()
            acknowledged = int([*lines, *process.stdout][-1])
        async with ta.open_host(place) as host:
            found = texts((await host.read("s")).messages())
        assert found == list(map(str, range(max(len(found), acknowledged))))
