"""`TetherConversationStore` beside `InMemoryConversationStore`."""

import asyncio
import dataclasses
import datetime
import random

import pytest
from pydantic_ai import (
    BinaryContent,
    ModelRequest,
    ModelResponse,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.conversation import Conversation
from pydantic_ai.conversation_store import InMemoryConversationStore
from pydantic_ai.exceptions import UserError

import tether_actors as ta
from tests.support import texts
from tests.support.frameworks import answer, pydantic_agent, pydantic_turn
from tests.support.provider_samples import checked
from tether_actors.adapters.pydantic_ai import TetherConversationStore

NOW = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
IDS, SCOPES = ["a", "b", "c/d", "0" * 32], [None, None, "ada", "bob"]


def exchange(word):
    picture = BinaryContent(b"\xfb\xff" * 20, media_type="image/png")
    return [
        ModelRequest([UserPromptPart([word, picture], timestamp=NOW)], timestamp=NOW),
        ModelResponse([ThinkingPart("Hm."), ToolCallPart("f", {"w": word}, word)], timestamp=NOW),
        ModelRequest(
            [
                ToolReturnPart("f", {"n": [(1, (b"\xff", {2}))]}, word, timestamp=NOW),
                UserPromptPart("and", timestamp=NOW),
            ]
        ),
        ModelResponse([TextPart(f"Here is a rather long answer to {word}")], timestamp=NOW),
    ]


def plain(value):
    """Without the ids and times that each store makes up."""
    if isinstance(value, list):
        return list(map(plain, value))
    kept = ("conversation_id", "messages", "message", "scope", "title", "metadata", "forked_from", "usage")
    return {name: getattr(value, name) for name in kept if hasattr(value, name)} or value


async def operate(store, choose, stale):
    id, scope, word = choose.choice(IDS), choose.choice(SCOPES), f"w{choose.randrange(10**6)}"
    record = await store.read_record(id)
    if record is not None and choose.random() < 0.8:
        scope = record.scope
    at = choose.choice([0, 4, 8, None])
    match choose.choice(
        ["save"] * 4 + ["stale", "branch", "return", "fork", "update", "delete", "list", "load"]
    ):
        case "save":
            stale[id] = loaded = await store.load(id, scope=scope) or Conversation(
                messages=[], conversation_id=id
            )
            return await store.save(
                dataclasses.replace(loaded, messages=loaded.messages + exchange(word)), scope=scope
            )
        case "stale" if id in stale:
            return await store.save(
                dataclasses.replace(stale[id], messages=stale[id].messages + exchange(word)), scope=scope
            )
        case "branch" if record:
            return await store.branch(id, at=at, expected_revision=record.revision, scope=scope)
        case "return" if record and record.branches:
            return await store.branch(
                id, from_entry=next(iter(record.branches)), expected_revision=record.revision, scope=scope
            )
        case "fork":
            new = {"new_conversation_id": choose.choice(IDS), "scope": choose.choice([scope, "eve"])}
            return await store.fork(id, at=at, source_scope=scope, **new)
        case "update":
            return await store.update(
                id, title=choose.choice([word, None]), metadata={"k": word}, scope=scope
            )
        case "delete":
            return await store.delete(id, scope=scope)
        case "list":
            return await store.list_conversations(scope=scope, limit=choose.choice([None, 1, 2]))
    return await store.load(id, limit=choose.choice([None, 4]), scope=scope)


async def outcomes(stores, seed):
    choose, stale, found = random.Random(seed), {}, []
    for step in range(60):
        try:
            found.append(plain(await operate(stores[step // 20 % len(stores)], choose, stale)))
        except (UserError, ValueError, KeyError, IndexError) as error:
            found.append(type(error))
    return found, [
        plain(await stores[0].load(each.conversation_id, scope=each.scope))
        for each in await stores[0].read_records()
    ]


@pytest.mark.parametrize("seed", range(4))
def test_random_operations_agree(store, seed):
    with ta.BackgroundHost(store) as one, ta.BackgroundHost(store) as two:
        found, last = asyncio.run(outcomes(list(map(TetherConversationStore, (one, two))), seed))
        expected, at_last = asyncio.run(outcomes([InMemoryConversationStore()], seed))
        for step, (ours, theirs) in enumerate(zip([*found, last], [*expected, at_last], strict=True)):
            assert ours == theirs, step
        for each in last:
            name = next(
                i.name
                for i in one.call(ta.Host.list_sessions)
                if i.header.metadata["conversation_id"] == each["conversation_id"]
            )
            checked(snapshot := one.call(ta.Host.read, name))
            answers = [m.parts[0].content for m in each["messages"] if isinstance(m.parts[0], TextPart)]
            assert [text for text in texts(snapshot.messages()) if text.startswith("Here")] == answers


def test_a_real_agent_branches_and_forks(background):
    async def main():
        agent, store = pydantic_agent(), TetherConversationStore(background)
        for city in ("Oslo", "Lima"):
            result = await pydantic_turn(agent, store, "chat", city)
        loaded = await store.load("chat")
        assert loaded.messages == result.all_messages()
        await store.fork("chat", new_conversation_id="copy")
        await store.branch("chat", at=4, expected_revision=loaded.revision)
        await pydantic_turn(agent, store, "chat", "Kyiv")
        await store.update("chat", title="Weather")
        assert (await background.acall(ta.Host.info, "pydantic-ai/chat")).title == "Weather"
        chat = await background.acall(ta.Host.read, "pydantic-ai/chat")
        assert (texts(chat.messages())[3::4], chat.stats.usage.output_tokens) == (
            [answer("Oslo"), answer("Kyiv")],
            30,
        )
        await store.delete("chat")
        assert (await pydantic_turn(agent, store, "copy", "Pune")).all_messages()[:8] == loaded.messages
        assert [info.name for info in await background.acall(ta.Host.list_sessions)] == ["pydantic-ai/copy"]

    asyncio.run(main())


def chat(id, word):
    return Conversation(messages=exchange(word), conversation_id=id)


def test_what_a_killed_write_left_is_not_handed_to_another_scope(background):
    async def leave(host, id, *more):
        """A fork before its first write; or a deletion before its second step."""
        name, metadata = f"pydantic-ai/{id}", {"conversation_id": id}
        async with await host.fork("pydantic-ai/source", name=name, metadata=metadata) as session:
            for each in more:
                await session.append(ta.events.SOURCE, each)

    async def main():
        store = TetherConversationStore(background)
        await store.save(chat("source", "confidential"), scope="ada")
        deleted = ta.events.Source("pydantic-ai/record", "null")
        for id, more in {"forked": [], "deleted": [deleted]}.items():
            await background.acall(leave, id, *more)
            await store.save(chat(id, "public"), scope="bob")
            snapshot = await background.acall(ta.Host.read, f"pydantic-ai/{id}")
            assert "confidential" not in str([event.data for event in snapshot.events])
        await background.acall(leave, "again", deleted)
        await store.delete("again")
        assert len(await background.acall(ta.Host.list_sessions)) == 3

    asyncio.run(main())


def test_a_fork_may_take_the_id_of_its_deleted_source(background):
    async def main():
        store = TetherConversationStore(background)
        for city in ("Oslo", "Lima"):
            await pydantic_turn(pydantic_agent(), store, "a", city)
        await store.fork("a", new_conversation_id="b")
        await store.delete("a")
        await store.fork("b", new_conversation_id="a")
        assert len((await store.load("a")).messages) == 8

    asyncio.run(main())


def test_each_scope_reads_its_own_copy_of_an_entry(background):
    async def main():
        store = TetherConversationStore(background)
        await store.save(chat("a", "sk-leaked"), scope="ada")
        record = dataclasses.replace(await store.read_record("a"), conversation_id="b", scope="bob")
        await store.write_record(record, expected_revision=None)
        await asyncio.sleep(0.5)  # The adapter lets go of its sessions.
        await background.acall(ta.Host.erase_text, "pydantic-ai/a", "sk-leaked")
        record = await store.read_record("a")
        await asyncio.create_task(store.load("b", scope="bob"))
        assert "sk-leaked" not in str(await store.read_history(record.head_id))

    asyncio.run(main())


def test_a_conversation_is_deleted_while_its_forks_are_busy(background):
    async def talk(store, id):
        while True:
            await pydantic_turn(pydantic_agent(), store, id, "Oslo")

    async def main():
        store = TetherConversationStore(background)
        await store.save(chat("a", "word"))
        for id in "bcd":
            await store.fork("a", new_conversation_id=id)
        talking = [asyncio.create_task(talk(store, id)) for id in "bcd"]
        await asyncio.sleep(0.1)
        await store.delete("a")
        assert [task.cancel() for task in talking] == [True] * 3
        assert len(await background.acall(ta.Host.list_sessions)) == 3

    asyncio.run(main())


def test_an_integer_of_over_64_bits_comes_back_the_same(tmp_path):
    big = 2**70 + 1
    messages = [
        ModelResponse([ToolCallPart("f", {"n": big}, "c")]),
        ModelRequest([ToolReturnPart("f", [big], "c")]),
    ]
    with ta.BackgroundHost(tmp_path / "agents.db") as background:
        asyncio.run(
            TetherConversationStore(background).save(Conversation(messages=messages, conversation_id="a"))
        )
    with ta.BackgroundHost(tmp_path / "agents.db") as background:
        assert asyncio.run(TetherConversationStore(background).load("a")).messages == messages
        shown = background.call(ta.Host.read, "pydantic-ai/a").messages()
    assert shown[0].tool_calls[0].arguments == f'{{"n":{big}}}'


@pytest.mark.parametrize("updates", [0, 1])
def test_a_conversation_is_in_one_list_wherever_its_move_is_cut_short(updates, monkeypatch):
    update, allowed = ta.Host.update, iter(range(updates))

    async def failing(*arguments, **options):
        if next(allowed, None) is None:
            raise OSError("cut short")
        return await update(*arguments, **options)

    async def main(store):
        await store.save(Conversation(messages=exchange("hi"), conversation_id="a"), scope="ada")
        record = await store.read_record("a")
        with monkeypatch.context() as patch, pytest.raises(OSError, match="cut short"):
            patch.setattr(ta.Host, "update", failing)
            moved = dataclasses.replace(record, scope="bob", revision="next")
            await store.write_record(moved, expected_revision=record.revision)
        return [len(await store.read_records(scope=scope)) for scope in ("ada", "bob")]

    with ta.BackgroundHost() as background:
        assert asyncio.run(main(TetherConversationStore(background))) == [1 - updates, updates]
