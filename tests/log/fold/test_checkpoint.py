"""A session that is opened from a checkpoint is the session that a full replay gives."""

import contextlib
import random
import sqlite3

import attrs
import pytest

import tether_actors as ta
from tests.support import NOTE, Note, calling, catalog, long_run, reports, texts, users
from tests.support.outside import dsh_folders, dsh_log
from tests.support.small import shrink
from tether_actors import Media, Message, events
from tether_actors.formats import anthropic, dsh, openai_chat, openai_responses
from tether_actors.log.fold import calls, journal
from tether_actors.log.values import pages
from tether_actors.runtime.reading import upkeep

SAID = ta.EventType("test/said", str, project_message=Message.user)
THOUGHT = ta.Reasoning("hm", extra={"anthropic": {"type": "thinking", "signature": "s"}})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agents.db"


@pytest.fixture
def replayed(monkeypatch):
    """The seqs that have been through the fold."""
    seqs, apply = [], journal.apply
    monkeypatch.setattr(
        journal, "apply", lambda fold, event, *more: seqs.append(event.seq) or apply(fold, event, *more)
    )
    return seqs


def meaning(snapshot):
    surface = snapshot.surface
    return (
        snapshot.entries(),
        list(surface.nodes),
        (dict(surface.projected), dict(surface.projected_at)),
        (surface.revision, surface.replace_generation, surface.content_generation),
        (snapshot.pending_calls, snapshot.open_turn, snapshot.open_step),
        (snapshot.stats, snapshot.own_stats),
        [snapshot.latest(type) for type in events.ALL],
        snapshot.transcript(),
        (snapshot.inbox, snapshot.status, snapshot.context_tokens),
        [snapshot.hidden_by(seq) for seq, _ in snapshot.transcript()],
        [api.render(snapshot) for api in (openai_chat, openai_responses, anthropic)],
    )


async def check_against_a_replay(host, ref, rng):
    snapshot = await host.read(ref)
    log = list(snapshot.events)
    assert meaning(snapshot) == meaning(ta.Log.restore(snapshot.header, log, catalog=host.catalog).snapshot())
    for at in [rng.randint(snapshot.header.inherited_event_count, len(log)) for _ in range(3)]:
        earlier = ta.Log.restore(snapshot.header, log[:at], catalog=host.catalog).snapshot()
        assert meaning(await host.read(ref, at)) == meaning(earlier)


async def summarise(messages):
    return "A summary."


async def act(session, rng):
    snapshot = await session.snapshot()
    seq, message = rng.choice(snapshot.entries()[-6:] or [(0, Message.user("a"))])
    other = rng.choice([seq, *list(snapshot.surface.nodes)[-4:]])
    match rng.randrange(13):
        case 0 | 1 | 2:
            async with (
                session.turn(Message.user("go"), key=f"turn {snapshot.next_offset}") as turn,
                turn.step() as step,
            ):
                await step.stream("a", "b")
                made = calling(*rng.choices("xy", k=rng.randint(0, 3))).content
                await step.reply(Message.assistant(THOUGHT, "ab", *made), usage=ta.Usage(1, 2))
                for call in made:
                    if rng.random() < 0.3:
                        await step.park(call)
                    else:
                        async with step.tool(call) as tool:
                            await tool.result("done", Media("image/png", data="aGk="))
        case 3:
            await session.add(calling(rng.choice("xy")), Message.assistant("more"))
        case 4:
            await (session.shorten(seq, "short") if message.role == "tool" else session.rewind(seq))
        case 5:
            await session.compact(summarise, keep=rng.randint(0, 9))
        case 6:
            await session.offload_media(keep=rng.randint(0, 2))
        case 7:
            await session.append(
                events.REQUEST_HEADER, events.RequestHeader({"model": "m"}, [{"n": rng.randrange(2)}])
            )
            await session.append(events.REQUEST_CONTEXT, events.RequestContext("p", rng.choice("mn")))
        case 8:
            await session.append(SAID, "custom")
        case 9:
            nodes = list(snapshot.surface.nodes)
            new = events.AssistantMessage(calling(*rng.choices("xy", k=rng.randint(0, 2))))
            await session.append(events.ASSISTANT_MESSAGE, new, replace=ta.Replace(seq, other), sources=nodes)
        case 10:
            await session.add(Message.tool(rng.choice("xy"), "late"))
        case 11:
            await session.checkout(at := rng.randint(max(0, snapshot.next_offset - 30), snapshot.next_offset))
            then = ta.Log.restore(ta.Header(), snapshot.events[:at], catalog=catalog(SAID)).snapshot()
            assert (await session.snapshot()).surface.nodes == then.surface.nodes
        case 12:
            await session.enqueue(Message.user("queued"), when=rng.choice(["step", "turn"]))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
async def test_on_generated_logs(path, monkeypatch, replayed, seed):
    shrink(monkeypatch)
    rng, name = random.Random(seed), "0"
    for round in range(1, 6):
        async with ta.open_host(path, catalog=catalog(SAID)) as host:
            session = await host.open(name, create=True)
            if round % 3 == 0:
                session = await session.fork(
                    (await session.snapshot()).next_offset - 3, name=(name := str(round))
                )
            for _ in range(25):
                with contextlib.suppress(ta.EventError):
                    await act(session, rng)
                snapshot = await session.snapshot()
                _, unanswered = calls.pair_calls(snapshot.entries())
                assert [call.place for call in snapshot.pending_calls] == [call.place for call in unanswered]
        assert reports(host) == []
        async with ta.open_host(path, catalog=catalog(SAID)) as host:
            replayed.clear()
            session = await host.open(name)
            assert len(replayed) < 10
            with pytest.raises(ta.DuplicateTurnError):
                first = next(event for event in snapshot.events if event.key)
                await session.turn(key=first.key).__aenter__()
            await check_against_a_replay(host, name, rng)


@pytest.mark.slow
async def test_on_all_the_dsh_logs(path, monkeypatch, replayed):
    shrink(monkeypatch)
    async with ta.open_host(path) as host:
        for folder in dsh_folders():
            log = dsh.read(dsh_log(folder))
            header = attrs.evolve(log.header, id=None, parent_id=None, name=folder.name)
            await (await host.restore(header, log.events)).aclose()
    for folder in dsh_folders():
        async with ta.open_host(path) as host:
            replayed.clear()
            await host.read(folder.name)
            assert len(replayed) < 10
            await check_against_a_replay(host, folder.name, random.Random(0))


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
@pytest.mark.slow
async def test_using_the_long_run_unpacks_none_of_its_hidden_history(store, monkeypatch, replayed):
    async with ta.open_host(store) as host, await host.create(name="s") as session:
        await long_run.write(session, 40, compact_every=10)
        live = await session.snapshot()
    unpacked, lines = [], pages._lines
    monkeypatch.setattr(
        pages, "_lines", lambda page, **which: unpacked.append(page.first) or lines(page, **which)
    )
    replayed.clear()
    async with ta.open_host(store) as host, await host.open("s") as session:
        assert await session.messages() == live.messages()
        await long_run.take_turn(session, *next(long_run.turns(1)))
        snapshot = await session.snapshot()
        assert (snapshot.stats.turns, len(anthropic.render(snapshot)["messages"]) > 20) == (41, True)
        async with await session.fork(live.next_offset - 10) as fork:
            assert ((await fork.snapshot()).stats.turns, (await fork.snapshot()).own_stats.turns) == (40, 0)
    assert min(unpacked + replayed) > 6000
    assert (snapshot.events[: live.next_offset], len(snapshot.transcript())) == (live.events, 164)


@pytest.mark.parametrize("damage", ["x'00'", "substr(state, 1, length(state) - 1)", "'text'"])
async def test_a_damaged_checkpoint_costs_a_replay(path, replayed, damage):
    async with ta.open_host(path) as host, await host.create(name="s") as session:
        await session.add(*users(*"a" * 500))
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        assert database.execute(f"UPDATE checkpoints_3 SET state = {damage}").rowcount == 1
    replayed.clear()
    async with ta.open_host(path) as host:
        assert (len((await host.read("s")).messages()), len(replayed)) == (500, 500)


async def test_a_checkpoint_of_a_history_that_was_lost_is_not_believed(path):
    async with ta.open_host(path) as host, await host.create(name="s") as session:
        await session.add(*users(*"a" * 500))
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("DELETE FROM events_3 WHERE seq > 99; UPDATE sessions_3 SET next_offset = 100")
        stale = database.execute("SELECT state FROM checkpoints_3").fetchone()
        async with ta.open_host(path) as host, await host.open("s") as session:
            await session.append_many([ta.Draft(events.SESSION_TITLE, events.Title("t"))] * 500)
        database.execute("UPDATE checkpoints_3 SET state = ?", stale)
    async with ta.open_host(path) as host:
        assert len((await host.read("s")).messages()) == 100


async def test_a_checkpoint_bends_no_rule_of_the_catalog(path):
    shout = ta.EventType("test/shout", int, requires_message_projection=True)

    def projecting(text):
        return ta.MessageProjection(shout, lambda seq, visible: {seq: Message.user(text)})

    async with ta.open_host(path, catalog=catalog(SAID, shout, projecting("A"))) as host:
        for name, draft in {
            "said": ta.Draft(SAID, "a"),
            "shout": ta.Draft(shout, 0),
            "note": ta.Draft(NOTE, Note("a")),
        }.items():
            async with await host.create(name=name) as session:
                await session.append_many(
                    [events.draft_of(Message.user("a")), draft, *map(events.draft_of, users(*"b" * 500))]
                )
    changed = ta.EventType(SAID.name, str, project_message=lambda text: Message.user(text * 2))
    async with ta.open_host(path, catalog=ta.Catalog([changed, shout, projecting("B")])) as host:
        assert texts((await host.read("said")).messages())[:2] == ["a", "aa"]
        assert texts((await host.read("shout")).messages())[:2] == ["B", "b"]
        with pytest.raises(ta.UnknownEventTypeError):
            await host.read("note")


async def test_a_restored_node_with_no_message_stays_out_of_sight(path):
    async with ta.open_host(path) as host, await host.create(name="s") as session:
        await session.add(Message.user("taken back"))
        await session.rewind(0, *users(*"a" * 400))
    async with ta.open_host(path) as host, await host.open("s") as session:
        await session.compact(summarise, keep=2)
        assert texts(await session.messages()) == ["A summary.", "a", "a"]


async def test_closed_logs_do_not_pile_up_waiting_for_their_checkpoints(path, monkeypatch):
    shrink(monkeypatch)
    monkeypatch.setattr(upkeep, "_BACKLOG_BYTES", 1)
    monkeypatch.setattr(upkeep, "_PATIENCE_SECONDS", 60)
    async with ta.open_host(path) as host:
        for closed in range(1, 21):
            async with await host.create() as session:
                await session.add(*users(*"abcdef"))
            with contextlib.closing(sqlite3.connect(path)) as database:
                (saved,) = database.execute("SELECT count(*) FROM checkpoints_3").fetchone()
            assert closed - saved <= 2  # One is being made, and one is next.
