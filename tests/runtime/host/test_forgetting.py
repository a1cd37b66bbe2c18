"""`erase_text` and `keep_forks`, as somebody who looks for what is left would try them."""

import base64
import contextlib
import glob
import itertools
import json
import random
import sqlite3
import subprocess
import sys
from typing import Literal
from urllib.parse import quote

import attrs
import psycopg
import pytest
import trio

import tether_actors as ta
from tests.support import ANY, Rigged, catalog, texts, users
from tests.support.cli import cli
from tests.support.provider_samples import checked
from tests.support.small import shrink
from tether_actors import Media, Message, Reasoning, Text, ToolCall, events
from tether_actors.formats import anthropic
from tether_actors.stores import Packed
from tether_actors.stores.sql import records

SECRET = 'sk-Zq81Wx/é"7Kp2Vv9'
# No spelling of the secret lacks one of these.
PIECES = (b"Zq81", b"Kp2Vv9")
MARKER = "⟦erased⟧"
EVERYTHING = ta.Reducer("everything", 1, [], lambda seen, event: [*seen, json.dumps(event.data)])


def thinking(text):
    return Reasoning(text, extra={"anthropic": {"signature": f"signed {len(text)}"}})


async def leak(session, rng):
    """A streamed, edited turn with the secret in every place that holds text."""
    arguments = json.dumps({"header": json.dumps({"key": SECRET}), "url": quote(SECRET, safe="")})
    file = Media("text/plain", data=base64.b64encode(SECRET.encode()).decode())
    async with session.turn(Message.user(SECRET[:8], Text(SECRET[8:]), file), key=f"k{rng.random()}") as turn:
        async with turn.step() as step:
            for kind, text in (("text", f"I see {SECRET}."), ("tool_call", arguments)):
                cuts = [0, *sorted(rng.sample(range(1, len(text)), 9)), len(text)]
                for start, stop in itertools.pairwise(cuts):
                    await step.stream(events.Chunk(text[start:stop], kind))
            await step.reply(Message.assistant(thinking(SECRET), ToolCall("c", "fetch", arguments)))
            async with step.tool("c") as tool:
                result = await tool.result(f"401 for {SECRET}", meta={SECRET: [SECRET]})
    await session.shorten(result.seq, f"Bad key {SECRET}")
    await session.append(events.SESSION_TITLE, events.Title(f"Key {SECRET} {rng.random()}"))
    await session.append(ANY, {"custom": SECRET})


async def summarise(messages):
    return " ".join(texts(messages[-3:])) + SECRET


def stored_bytes(place):
    """Every file or row, and every page decompressed."""
    if "://" not in str(place):
        with contextlib.closing(sqlite3.connect(place)) as database:
            pages = database.execute("SELECT first, stop, data FROM pages_3 WHERE data != x''").fetchall()
        # By another process, since closing the file in this one would drop SQLite's locks.
        found = subprocess.run(["cat", *glob.glob(f"{place}*")], capture_output=True, check=True).stdout
    else:
        server, _, schema = place.rpartition("schema=")
        with psycopg.connect(server[:-1], options=f"-c search_path={schema}") as database:
            pages = database.execute("SELECT first, stop, data FROM pages_3").fetchall()
            tables = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [schema])
            rows = [database.execute(f"SELECT * FROM {name}").fetchall() for (name,) in tables.fetchall()]
            found = repr(rows).encode()
    return found + b"".join(record for page in pages for record in Packed(*page).records(page[0]))


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else str(tmp_path / "a.db")


@pytest.mark.parametrize(
    ("place", "ballast"), [("sqlite", 0), ("sqlite", 5_000_000), ("postgres", 0)], indirect=["place"]
)
@pytest.mark.slow
async def test_no_copy_is_left(place, monkeypatch, ballast, tmp_path):
    """With the ballast, a SQLite file is too large to be rebuilt."""
    shrink(monkeypatch)
    rng = random.Random(0)
    async with ta.open_host(place, catalog=catalog()) as host, ta.open_host(place, catalog=catalog()) as warm:
        async with await host.create(name="other") as other, await host.create(name="s") as session:
            await other.append(ANY, rng.randbytes(ballast).hex())
            for number in range(12):
                await leak(session, rng)
                await other.add(*users("Nothing here. " * rng.randint(1, 40)))
                await warm.search("key")
                if number % 5 == 4:
                    await session.compact(summarise, keep=2)
            async with await session.fork(70, name="fork") as fork, await fork.spawn(name="child") as child:
                await leak(child, rng)
            await session.enqueue(Message.user(SECRET))
        await host.enqueue("child", Message.user(SECRET))
        await host.update("fork", title=SECRET)
        for name in ("s", "fork", "child"):
            await warm.reduce(name, EVERYTHING)
            before = await warm.read(name)
        assert all(piece in stored_bytes(place) for piece in PIECES)
        assert await host.erase_text("s", SECRET) > 150
        assert SECRET in before.messages()[0].text
        for name in ("s", "fork", "child"):
            snapshot = await warm.read(name)
            assert "Zq81" not in repr([snapshot.transcript(), await warm.reduce(name, EVERYTHING)])
            assert SECRET not in "".join(
                e.data["text"] for e in snapshot.events if e.is_a(events.ASSISTANT_CHUNK)
            )
            assert snapshot.latest(events.ERASURE).seq == snapshot.next_offset - 1
            assert base64.b64decode(snapshot.transcript()[0].message.content[2].data).decode() == MARKER
            checked(snapshot)
        (call,) = snapshot.messages()[1].tool_calls
        assert json.loads(call.arguments) == {"header": f'{{"key": "{MARKER}"}}', "url": MARKER}
        assert await warm.search("Zq81Wx") == []
        assert len(await warm.search("401 erased")) == 13
        assert not any(piece in stored_bytes(place) for piece in PIECES)
    assert not any(piece in stored_bytes(place) for piece in PIECES)
    exported = await trio.to_thread.run_sync(lambda: cli("export", place).stdout)
    assert "Zq81" not in exported


@pytest.mark.slow
async def test_a_deleted_session_leaves_no_title_or_preview(tmp_path):
    async with ta.open_host(path := tmp_path / "a.db", catalog=catalog()) as host:
        await (await host.create()).append(ANY, "x" * 6_000_000)
        for number in range(120):
            async with await host.create(name=str(number)) as session:
                await session.add(*users(f"said<{number}> " * (1 + number % 20)))
            await host.update(str(number), title=f"said<{number}> " * (1 + number % 9))
        await host.search("said")
        for number in (gone := random.Random(0).sample(range(120), 90)):
            await host.delete(str(number))
    left = path.read_bytes()
    assert {number for number in range(120) if b"said<%d>" % number not in left} == set(gone)


async def test_thinking_from_the_change_on_is_dropped_also_in_a_later_fork(host):
    def signed(snapshot):
        blocks = [b for m in anthropic.render(snapshot)["messages"] for b in m["content"] if type(b) is dict]
        return [block["thinking"] for block in blocks if block["type"] == "thinking"]

    async def exchange(session, question, thought):
        await session.add(Message.user(question), Message.assistant(thinking(thought), "Yes."))

    async with await host.create(name="s") as session:
        for question, thought in (("Hi", "before"), (SECRET, "bound"), ("More", "bound too")):
            await exchange(session, question, thought)
    assert await host.erase_text("s", SECRET) == 3
    for session in (await host.open("s"), await host.fork("s", 4)):
        await exchange(session, "Again", "after")
        assert signed(await session.snapshot()) == ["before", "after"]


async def test_a_changed_event_matches_a_retry_by_its_key_alone(host):
    pieces = [ta.Draft(events.ASSISTANT_CHUNK, events.Chunk(text)) for text in (SECRET[:5], SECRET[5:])]
    async with await host.create(name="s") as session:
        await session.append_many(pieces, key="leak")
        await session.add(Message.user("Fine"), key="other")
    await host.erase_text("s", SECRET)
    async with await host.open("s") as session:
        assert [e.data["text"] for e in await session.append_many(pieces, key="leak")] == [MARKER, ""]
        with pytest.raises(ta.KeyConflictError):
            await session.add(Message.user("Changed"), key="other")


@pytest.mark.parametrize("text", ["user", "text", "completed", "tool_call", "c", "\\" * 40 + "x"])
async def test_our_own_words_are_not_content(host, text):
    async with await host.create(name="s") as session, session.turn(Message.user(f"{text}!")) as turn:
        async with turn.step() as step:
            await step.reply(Message.assistant("\\" * 3000, ToolCall("id", "f", "{}")))
    if text in MARKER:
        with pytest.raises(ta.ArgumentError):
            await host.erase_text("s", text)
    else:
        await host.erase_text("s", text)
        snapshot = await host.read("s")
        assert snapshot.messages()[0] == Message.user(f"{MARKER}!")
        assert snapshot.latest(events.TURN_END).data["reason"] == "completed"


async def test_a_payload_that_would_be_invalid_refuses_it_all(store):
    @attrs.frozen
    class Choice:
        mode: Literal["fast", "slow"]

    async with ta.open_host(store, catalog=catalog(choice := ta.EventType("choice", Choice))) as host:
        async with await host.create(name="s") as session:
            await session.add(Message.user("fast"))
            await session.append(choice, Choice("fast"))
        with pytest.raises(ta.PayloadError, match="seq 1"):
            await host.erase_text("s", "fast")
        assert texts((await host.read("s")).messages()) == ["fast"]


async def test_a_follower_goes_on(store):
    async with ta.open_host(store) as host, ta.open_host(store) as other:
        await (await host.create(name="s", seed=seed_of(SECRET))).aclose()
        async with other.follow("s") as feed:
            await anext(feed)
            await host.erase_text("s", SECRET)
            assert (await anext(feed)).read(events.ERASURE).seqs == (0,)


def seed_of(*said):
    (log := ta.Log.create()).add(*users(*said))
    return log.snapshot().events


@pytest.mark.parametrize("method", ["create", "save_checkpoint"])
async def test_what_was_read_before_an_erasure_is_not_kept_after_it(store, method):
    async def late(*arguments):
        setattr(host._context.store, method, real)
        await other.erase_text("s", SECRET)
        return await real(*arguments)

    async with ta.open_host(store) as host, ta.open_host(store) as other:
        await (await other.create(name="s", seed=seed_of(SECRET))).aclose()
        real = getattr(host._context.store, method)
        setattr(host._context.store, method, late)
        if method == "create":
            assert texts(await (await host.fork("s", name="fork")).messages()) == [MARKER]
        else:
            await host.reduce("s", EVERYTHING)
            assert (
                await host._context.store.load_checkpoint((await host.info("s")).token, "everything") is None
            )


async def test_pages_made_before_an_erasure_are_not_stored_after_it(place, monkeypatch):
    async with ta.open_host(place) as host:
        await (await host.create(name="s", seed=seed_of(SECRET, "last"))).aclose()
        store, token = host._context.store, (await host.info("s")).token
        packing = await store._reads.call(lambda db: records.make_pages(db, token, even_short=True))
        await host.erase_text("s", SECRET)
        assert await store._writes.call(records.pack, token, packing) == []


DYING = """
import itertools, os, sys, trio, zstandard, tether_actors as ta, tether_actors.stores.postgres

async def main(place, steps, action, secret):
    async with ta.open_host(place) as host:
        db, left = host._context.store._writes.db, itertools.count(int(steps), -1)
        real = db.query
        def query(sql, *arguments):
            is_a_step = sql != "SELECT 1" and "data_version" not in sql
            return os._exit(9) if is_a_step and not next(left) else real(sql, *arguments)
        db.query = query
        await (host.erase_text("s", secret) if action == "erase" else host.delete("s", keep_forks=True))

for steps in itertools.count():
    if not (child := os.fork()):
        trio.run(main, sys.argv[1], steps, *sys.argv[2:])
        os._exit(0)
    print(os.waitpid(child, 0)[1] >> 8, flush=True)
    if not sys.stdin.readline():
        break
"""


@pytest.mark.parametrize("action", ["erase", "keep_forks"])
@pytest.mark.slow
async def test_a_kill_at_any_step_leaves_all_or_nothing(place, action):
    async def state():
        found = {info.name: (info, await host.read(info.id)) for info in await host.list_sessions()}
        return {
            n: (i.preview, i.header.parent_id is None, texts(s.messages())) for n, (i, s) in found.items()
        }

    async with ta.open_host(place, cache_bytes=0) as host:
        await (await host.create(name="s", seed=seed_of(SECRET, "shared", "own"))).aclose()
        await (await host.fork("s", 2, name="fork")).aclose()
        await host.search("shared")
        before, kills = await state(), 0
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", DYING, place, action, SECRET], **pipes) as process:
            while process.stdout.readline() == "9\n" and await state() == before:
                kills += 1
                print(file=process.stdin, flush=True)
        assert kills > 15
        if action == "keep_forks":
            assert await state() == {"fork": (SECRET, True, [SECRET, "shared"])}
        else:
            forked = MARKER, False, [MARKER, "shared"]
            assert await state() == {"s": (MARKER, True, [MARKER, "shared", "own"]), "fork": forked}
            assert await host.erase_text("s", SECRET) == 0  # Which finishes the wiping.
            assert not any(piece in stored_bytes(place) for piece in PIECES)


@pytest.mark.slow
@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("eraser", ["the same host", "another host"])
async def test_a_checkpoint_of_the_old_log_is_not_saved_after_an_erasure(store, eraser, tmp_path):
    is_made, is_erased, is_sent = trio.Event(), trio.Event(), trio.Event()

    async def only_after_the_erasure(call):
        is_made.set()
        await is_erased.wait()
        await call()
        is_sent.set()

    reply = events.AssistantMessage(Message.assistant("Hi"), model="secret-model", usage=ta.Usage(1, 1))
    rig = Rigged(store, save_checkpoint=only_after_the_erasure)
    async with ta.open_host(rig) as host, ta.open_host(store) as other:
        async with await host.create(name="s") as session:
            await session.append_many([ta.Draft(events.ASSISTANT_MESSAGE, reply)] * 300)
        await is_made.wait()
        assert await (host if eraser == "the same host" else other).erase_text("s", "secret-model") == 300
        is_erased.set()
        await is_sent.wait()
    assert not any(b"secret-model" in file.read_bytes() for file in tmp_path.glob("agents.db*"))
    async with ta.open_host(store) as host:
        stats = repr((await host.read("s")).stats)
    assert "⟦erased⟧" in stats
    assert "secret-model" not in stats
