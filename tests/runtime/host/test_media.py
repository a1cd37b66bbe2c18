import base64
import contextlib
import io
import random
import sqlite3
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime, timedelta

import attrs
import pytest
import trio

import tether_actors as ta
from tests.support import Rigged
from tests.support.cli import cli, cli_json, with_host
from tether_actors import Media, Message, ToolCall, events
from tether_actors.formats import anthropic, jsonl, openai_chat


def content(number):
    return random.Random(number).randbytes(60_000)


def picture(number):
    return Media("image/png", data=base64.b64encode(content(number)).decode())


def shot(number):
    return Message.user(f"Screen {number}", picture(number))


async def write_run(host, name="run"):
    """The first picture is offloaded, the second is hidden, and the third is seen."""
    async with await host.create(name=name) as session:
        appended = await session.add(shot(0), shot(1))
        appended += await session.rewind(1, shot(2))
        return [*appended, await session.offload_media(keep=1)]


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.mark.trio
async def test_what_a_model_sees_has_its_data_however_it_came_into_view(store):
    async with ta.open_host(store, cache_bytes=0) as host:
        appended = await write_run(host)
        assert appended[0].read(events.USER_MESSAGE) == shot(0)
        snapshot, plain = await host.read("run"), ta.Log.create(seed=appended).snapshot()
        assert list(snapshot.events) == appended
        assert set(snapshot.events) == set(appended)
        assert snapshot.messages()[1] == shot(2)
        assert anthropic.render(snapshot) == anthropic.render(plain)
        offloaded, hidden = snapshot.messages()[0].content[1], snapshot.transcript()[1].message.content[1]
        assert (offloaded.data, hidden.data) == (None, None)
        assert [await host.load(offloaded), await host.load(hidden)] == [picture(0), picture(1)]
        assert (await host.read("run", media_from=0)).transcript() == plain.transcript()
        assert (await host.read("run", 2)).messages() == [shot(0), shot(1)]
        async with await host.fork("run", 2) as fork:
            assert await fork.messages() == [shot(0), shot(1)]
        async with await host.open("run") as session:
            async with await session.spawn(inherit=True) as child:
                assert (await child.messages())[1] == shot(2)
            await session.checkout(2)
            assert (await session.messages())[1] == shot(1)
            before = await session.snapshot()
            await session.rewind(1)
            assert before.messages()[1] == shot(1)


@pytest.mark.trio
async def test_feeds_and_observers_get_events_as_they_were_appended(store):
    async with ta.open_host(store) as host:
        observed = []

        async def lagging(session, event):
            await trio.sleep(0.02)
            observed.append(event.data)

        with host.observe(lagging):
            appended = [event.data for event in await write_run(host)]
        assert observed == appended
        async with host.follow("run", live=False) as feed:
            assert [event.data async for event in feed] == appended
        async with await host.open("run") as session, session.follow() as feed:
            assert [(await anext(feed)).data for _ in appended] == appended


@pytest.mark.trio
async def test_a_follower_reads_on_through_an_erasure(host):
    def file(word):
        return Message.user(
            Media("text/plain", data=base64.b64encode(word.encode() + b"." * 60_000).decode())
        )

    async with await host.create(name="run") as session:
        await session.add(Message.user("Hello"), file("secret"))
    async with host.follow("run") as feed:
        await anext(feed)
        await host.erase_text("run", "secret")
        assert (await anext(feed)).read(events.USER_MESSAGE) == file("⟦erased⟧")


@pytest.mark.trio
async def test_a_key_tells_a_repeat_from_another_picture(store):
    async with ta.open_host(store, cache_bytes=0) as host:
        async with await host.create(name="run") as session:
            (first,) = await session.add(shot(0), key="added")
            await session.offload_media()
            assert [each.data for each in await session.add(shot(0), key="added")] == [first.data]
            with pytest.raises(ta.KeyConflictError):
                await session.add(shot(1), key="added")
            queued = await session.enqueue(shot(2), key="queued")
            assert (await session.enqueue(shot(2), key="queued")).data == queued.data
        await host.enqueue("run", shot(2), key="queued")
        with pytest.raises(ta.KeyConflictError):
            await host.enqueue("run", shot(3), key="queued")


@pytest.mark.trio
async def test_input_that_waits_keeps_its_pictures(store):
    async with ta.open_host(store, cache_bytes=0) as host:
        await host.enqueue("run", shot(0), create=True)
        await host.enqueue("run", shot(1), at=datetime.now(UTC) + timedelta(days=1))
        await (await host.open("run")).aclose()
        snapshot = await host.read("run")
        assert [snapshot.inbox[0].message, *snapshot.timers[0].messages] == [shot(0), shot(1)]
        async with await host.open("run") as session, session.turn() as turn, turn.step() as step:
            assert step.snapshot.messages() == [shot(0)]


@pytest.mark.trio
async def test_answers_from_people_and_from_sub_agents_keep_their_pictures(store):
    calls = [ToolCall("a", "ask", "{}"), ToolCall("b", "delegate", "{}")]
    seen = []

    async def agent(session):
        async with session.turn() as turn, turn.step() as step:
            messages = step.snapshot.messages()
            if session.header.parent_id is not None:
                await step.reply(Message.assistant(messages[0].content[1]))
            elif len(messages) == 1:
                await step.reply(Message.assistant(*calls))
                async with step.tool(calls[0]) as tool:
                    await tool.park()
                async with step.tool(calls[1]) as tool:
                    await tool.delegate(shot(1))
            else:
                seen[:] = [each.tool_result for each in messages if each.role == "tool"]
                await step.reply(Message.assistant(picture(2)))

    async with ta.open_host(store, cache_bytes=0) as host, host.serve(agent):
        await host.enqueue("run", Message.user("Go"), create=True)
        await host.wait("run")
        parked = await host.parked_calls("run")
        assert await host.answer(parked[0].key, picture(0))
        assert await host.answer(parked[0].key, picture(0))
        assert not await host.answer(parked[0].key, picture(3))
        assert (await host.wait("run")).answer().content == (picture(2),)
    assert {each.call_id: each.content for each in seen} == {"a": (picture(0),), "b": (picture(1),)}


@pytest.mark.trio
async def test_what_would_lack_its_data_is_refused(host):
    appended = await write_run(host)
    snapshot = await host.read("run")
    hidden = snapshot.transcript()[1].message
    with pytest.raises(ta.SeedError, match=r"seq 0.*host\.read\(ref, media_from=0\)"):
        jsonl.write(io.BytesIO(), [(snapshot.header, snapshot.events)])
    with pytest.raises(ta.SeedError, match="seq 0"):
        ta.Log.create(seed=snapshot.events)
    with pytest.raises(ta.PayloadError, match=r"host\.load"):
        await host.enqueue("run", hidden)
    async with ta.open_host() as other:
        with pytest.raises(ta.SeedError, match="seq 0"):
            await other.create(seed=snapshot.events)
        with pytest.raises(ta.StoreError):
            await other.load(hidden.content[1])
        async with await other.create() as session:
            with pytest.raises(ta.PayloadError, match=r"host\.load"):
                await session.add(hidden)
    async with await host.open("run") as session:
        await session.add(hidden)
        assert (await session.messages())[-1] == shot(1)
    await (await host.create(name="copy", seed=snapshot.events)).aclose()
    await host.delete("run")
    async with host.follow("copy", live=False) as feed:
        assert [event.data async for event in feed] == [event.data for event in appended]


@pytest.mark.trio
async def test_an_offloaded_picture_keeps_its_digest_only_in_a_log_that_holds_it(store):
    bare = Message.user("Screen 0", Media("image/png", offloaded=True))
    async with ta.open_host(store, cache_bytes=0) as host:
        await write_run(host)
        async with await host.open("run") as session:
            offloaded = (await session.messages())[0]
            await session.add(offloaded, key="added")
            await session.add(offloaded, key="added")
            assert await host.load((await session.messages())[-1].content[1]) == picture(0)
        await host.enqueue("other", offloaded, key="posted", create=True)
        async with await host.open("other") as other:
            for _ in range(2):
                (added,) = await other.add(offloaded, key="added")
                assert added.read(events.USER_MESSAGE) == bare
                await other.enqueue(offloaded, key="queued")
            assert await other.messages() == [bare]
        await host.enqueue("other", offloaded, key="posted")
        await (await host.open("other")).aclose()
        snapshot = await host.read("other")
        assert [*snapshot.messages(), *(each.message for each in snapshot.inbox)] == [bare] * 3


@pytest.mark.trio
async def test_a_restore_that_extends_a_session_stores_its_pictures(host):
    header, whole = ta.Header(name="run"), ta.Log.create().add(shot(0), shot(1))
    await (await host.restore(header, whole[:1])).aclose()
    async with await host.restore(header, whole, extend=True) as session:
        await session.offload_media()
        assert await host.load((await session.messages())[1].content[1]) == picture(1)


@pytest.mark.trio
@pytest.mark.parametrize("data", ["é" * 70_000, "abc\n" * 30_000, "A" * 70_001], ids=["text", "lines", "cut"])
async def test_data_in_an_unusual_spelling_comes_back_as_it_was(session, data):
    message = Message.user(Media("image/png", data=data))
    await session.add(message)
    await session.offload_media()
    assert (await session.snapshot()).transcript()[0].message == message


@pytest.mark.trio
async def test_a_projection_can_read_the_data(host):
    @attrs.frozen
    class Measure:
        seq: int

    def measure(payload, visible):
        return {payload.seq: Message.user(str(len(visible[payload.seq].content[1].data)))}

    kind = ta.EventType("test/measure", Measure, requires_message_projection=True)
    with host.catalog.register(kind), host.catalog.register(ta.MessageProjection(kind, measure)):
        async with await host.create() as session:
            await session.add(shot(0))
            await session.append(kind, Measure(0))
            assert await session.messages() == [Message.user("80000")]


@pytest.mark.slow
@pytest.mark.trio
async def test_a_long_run_holds_only_what_is_seen_and_opens_from_its_checkpoint(tmp_path):
    path = tmp_path / "agents.db"
    async with ta.open_host(path) as host, await host.create(name="run") as session:
        await session.add(shot(0))
        await session.add(*[Message.user("More")] * 600)
        tracemalloc.start()
        try:
            for number in range(1, 100):
                (event,) = await session.add(shot(number))
                await session.offload_media(event.seq)
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < 2_000_000
    assert sql(path, "SELECT count(*) FROM checkpoints_3") == [(1,)]
    async with ta.open_host(path) as host, await host.open("run") as session:
        messages = await session.messages()
        assert messages[0] == shot(0)
        assert await host.load(messages[601].content[1]) == picture(1)


def test_the_command_line_gives_every_picture_back(tmp_path):
    path, copy, file = tmp_path / "agents.db", tmp_path / "copy.db", tmp_path / "run.jsonl"
    with_host(path, write_run)
    cli("export", path, "run", "-o", file)
    cli("import", copy, file)
    cli("import", copy, file)
    assert cli("export", copy, "run").stdout == file.read_text()
    outputs = [
        file.read_text(),
        cli("view", path, "run", "-o", "-").stdout.replace("\\/", "/"),
        cli("show", path, "run", "--transcript", "--json").stdout,
    ]
    for output in outputs:
        assert [picture(number).data in output for number in range(3)] == [True] * 3
    assert sql(copy, "SELECT count(*) FROM blobs_3") == [(3,)]


@pytest.mark.parametrize("words", [["tail"], ["show", "--events"]])
def test_events_have_a_note_for_base64_unless_they_are_json(tmp_path, words):
    path = tmp_path / "agents.db"
    with_host(path, write_run)
    shown = cli(*words, path, "run").stdout
    assert (shown.count("80,000 characters of base64"), len(shown) < 2000) == (3, True)
    assert picture(0).data in cli(*words, path, "run", "--json").stdout


@pytest.mark.slow
def test_verify_holds_one_picture_at_a_time(tmp_path):
    async def fill(host):
        async with await host.create() as session:
            await session.add(*map(shot, range(100)))

    path = tmp_path / "agents.db"
    with_host(path, fill)
    cli("verify", path)  # So that its imports are not counted.
    tracemalloc.start()
    try:
        assert cli_json("verify", path)[0]["status"] == "sound"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4_000_000


@pytest.mark.parametrize("damage", ["DELETE FROM blobs_3", "UPDATE blobs_3 SET data = x'00'"])
def test_damage_names_its_session_and_seq(tmp_path, damage):
    path = tmp_path / "agents.db"
    with_host(path, write_run)
    sql(path, f"{damage} WHERE rowid = 2")
    (finding,) = cli_json("verify", path, code=4)
    assert (finding["status"], finding["seq"]) == ("damaged", 1)

    async def check(host):
        async with await host.open("run") as session:
            before = await session.snapshot()
            with pytest.raises(ta.CorruptSessionError, match=str(session.id)) as raised:
                await session.checkout(2)
            assert raised.value.seq == 1
            assert openai_chat.render(await session.snapshot()) == openai_chat.render(before)
        sql(path, f"{damage} WHERE rowid = 3")
        with pytest.raises(ta.CorruptSessionError) as raised:
            await host.open("run")
        assert raised.value.seq == 3
        async with await host.fork("run", 1) as fork:
            await fork.add(shot(2))
        assert (await host.read("run")).messages()[1] == shot(2)

    with_host(path, check, cache_bytes=0)


def test_a_content_is_stored_once_and_deletion_leaves_none_of_it(tmp_path):
    path = tmp_path / "agents.db"

    async def fill(host):
        async with await host.create(name="large") as session:  # So that the file is not rebuilt.
            await session.add(Message.user(Media("image/png", data="A" * 8_000_000)))
        await write_run(host, "one")
        await write_run(host, "other")

    def pieces_in_files():
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("agents.db*"))
        return sum(content(n)[at : at + 32] in stored for n in range(3) for at in range(0, 60_000, 6000))

    with_host(path, fill)
    assert sql(path, "SELECT count(*) FROM blobs_3") == [(4,)]
    with_host(path, lambda host: host.delete("one"))
    assert pieces_in_files() > 25
    with_host(path, lambda host: host.delete("other"))
    assert pieces_in_files() == 0


KILLED_WRITER = """
import os, sys, trio
import tether_actors as ta
from tether_actors.stores.sqlite.database import SqliteDatabase

def query(self, sql, *parameters, query=SqliteDatabase.query):
    rows = query(self, sql, *parameters)
    if sql.startswith(sys.argv[2]):
        os._exit(9)
    return rows

async def main():
    async with ta.open_host(sys.argv[1]) as host, await host.open("run") as session:
        SqliteDatabase.query = query
        await session.add(ta.Message.user(ta.Media("image/png", data="A" * 8_000_000)))

trio.run(main)
"""


@pytest.mark.slow
@pytest.mark.parametrize("after", ["INSERT INTO holders_3", "INSERT INTO blobs_3"])
def test_a_kill_between_a_record_and_its_blob_leaves_neither(tmp_path, after):
    path = tmp_path / "agents.db"
    appended = with_host(path, write_run)
    assert subprocess.run([sys.executable, "-c", KILLED_WRITER, path, after], check=False).returncode == 9
    assert [(each["status"], each["events"]) for each in cli_json("verify", path)] == [
        ("sound", len(appended))
    ]
    assert sql(path, "SELECT count(*) FROM blobs_3 UNION ALL SELECT count(*) FROM holders_3") == [(3,), (3,)]


@pytest.mark.trio
async def test_a_fork_keeps_what_it_has_said_again_when_that_is_erased_from_its_base(store):
    file = Media("text/plain", data=base64.b64encode(b"secret" + b"." * 60_000).decode())
    async with ta.open_host(store, cache_bytes=0) as host:
        async with await host.create(name="base") as base:
            await base.add(Message.user(file))
            await base.rewind(0)
        async with await host.fork("base", name="kept") as kept:
            await kept.add((await kept.snapshot()).events[0].read(events.USER_MESSAGE))
        async with await host.fork("base", name="erased"):
            pass
        await host.erase_text("erased", "secret")
        assert (await host.read("kept")).messages() == [Message.user(file)]


@pytest.mark.trio
@pytest.mark.parametrize(
    "read",
    [
        lambda host: host.read("run"),
        lambda host: host.read("run", 1, media_from=0),
        lambda host: host.wait("run"),
    ],
    ids=["read", "at an offset", "wait"],
)
async def test_a_read_that_an_erasure_overtakes_finds_no_damage(store, read):
    async def after_an_erasure(call):
        await other.erase_text("run", "secret")
        return await call()

    file = Media("text/plain", data=base64.b64encode(b"secret" + b"." * 60_000).decode())
    rig = Rigged(store)
    async with ta.open_host(rig) as host, ta.open_host(store) as other:
        async with await other.create(name="run") as session:
            await session.add(Message.user(file))
        rig.once("load_blob", after_an_erasure)
        (message,) = (await read(host)).messages()
        assert base64.b64decode(message.content[0].data).decode().startswith("⟦erased⟧")
