"""A session as AG-UI's events."""

import contextlib
import random

import pytest
import trio

import tether_actors as ta
from tests.support import ANY, texts
from tests.support.ag_ui import drawn, held_by_client
from tether_actors import Message, ToolCall, Usage, events
from tether_actors.formats.ag_ui import Encoder


async def encoded(host, ref, start=0, **options):
    """The frames of each event from `start`."""
    encoder = Encoder(await host.read(ref, at=start), **options)
    return [encoder.encode(event) for event in (await host.read(ref)).events_between(start)]


def joined(lists):
    return [frame for frames in lists for frame in frames]


async def test_a_streamed_turn_with_a_call(host, session):
    async with session.turn(Message.user("Weather?")) as turn, turn.step() as step:
        await step.stream(events.Chunk("Hm", kind="reasoning"))
        await step.stream("Look")
        await step.stream(events.Chunk('{"a"', kind="tool_call", call_id="c", name="f"))
        reply = Message.assistant(ta.Reasoning("Hm"), "Looking", ToolCall("c", "f", '{"a":1}'))
        await step.reply(reply, model="m", usage=Usage(3, 2, cache_read_tokens=10))
        async with step.tool("c") as tool:
            await tool.result("sun")
    frames = joined(await encoded(host, session.id, thread_id="t"))
    assert drawn(frames) == [("user", "Weather?"), ("assistant", "Looking"), ("tool", "sun")]
    assert [frame["delta"] for frame in frames if "delta" in frame] == [
        "Weather?",
        "Hm",
        "Look",
        '{"a"',
        "ing",
        ":1}",
    ]
    assert (frames[-1]["threadId"], frames[-1]["usage"][0]["inputTokens"]) == ("t", 13)
    assert drawn(joined(await encoded(host, session.id, echo=False)))[0] == ("assistant", "Looking")


async def test_a_parked_call_interrupts_the_run_and_an_error_keeps_its_text(host, session):
    async with session.turn(Message.user("Pay")) as turn, turn.step() as step:
        await step.reply(Message.assistant(ToolCall("c", "pay", "{}")))
        await step.park("c")
    (interrupt,) = joined(await encoded(host, session.id))[-1]["outcome"]["interrupts"]
    (parked,) = await host.parked_calls(session.id)
    assert (interrupt["id"], interrupt["metadata"]["callId"]) == (parked.key, "c")
    await session.add(Message.tool("c", "paid"))
    with contextlib.suppress(ValueError):
        async with session.turn():
            raise ValueError("the database password")
    frames = joined(await encoded(host, session.id))
    assert (drawn(frames)[-1], frames[-1]["type"]) == (("tool", "paid"), "RUN_ERROR")
    assert "password" not in str(frames)


async def test_events_must_come_in_order(session):
    encoder = Encoder(await session.snapshot())
    _, second = await session.add(Message.user("a"), Message.user("b"))
    with pytest.raises(ta.ArgumentError, match="seq 0"):
        encoder.encode(second)


async def take_step(turn, choose):
    calls = [ToolCall(id, "f", "{}") for id in choose.sample("abc", choose.randrange(3))]
    async with turn.step(keep_partial=choose.random() < 0.5) as step:
        for text in choose.choices(["one ", "two "], k=choose.randrange(3)):
            await step.stream(events.Chunk(text, kind=choose.choice(["text", "text", "reasoning"])))
            await trio.sleep(1)
        await step.reply(Message.assistant(choose.choice(["one two ", "other"]), *calls))
        for call in calls:
            async with step.tool(call) as tool:
                await trio.sleep(1)
                await tool.result("done")


async def act(session, choose):
    users = [entry.seq for entry in (await session.snapshot()).entries() if entry.message.role == "user"]
    match choose.randrange(8):
        case 0 if users:
            await session.rewind(choose.choice(users))
        case 1:
            await session.checkout(0)
        case 2:
            await session.append(ANY, {"n": 1})
        case _:
            with trio.move_on_after(choose.uniform(0, 8)):
                async with session.turn(Message.user(f"q{choose.random()}")) as turn:
                    for _ in range(choose.randrange(3)):
                        await take_step(turn, choose)


@pytest.mark.parametrize("has_turns", [True, False])
@pytest.mark.slow
async def test_any_history_is_drawn_as_the_model_sees_it_and_resumes_anywhere(autojump_clock, has_turns):
    async with ta.open_host(catalog=ta.Catalog([ANY])) as host:
        for choose in map(random.Random, range(20)):
            async with await host.create() as session:
                for _ in range(6):
                    await act(session, choose)
            if not has_turns:
                said = (await host.read(session.id)).messages()
                async with await host.create() as session:
                    await session.add(*said, Message.assistant("The end."))
            whole, messages = await encoded(host, session.id), (await host.read(session.id)).messages()
            assert drawn(joined(whole)) == [
                (message.role, message.text) for message in messages if message.text
            ]
            for start in range(1, len(whole)):
                assert await encoded(host, session.id, start) == whole[start:]
                late = Encoder(await host.read(session.id, at=start)).opening()
                assert drawn(late + joined(whole[start:])) == drawn(joined(whole))


def shown(held):
    return [(message["role"], message["content"]) for message in held if message.get("content")]


async def summarise(messages):
    return "summary"


@pytest.mark.slow
async def test_the_real_client_keeps_a_question_above_its_approved_call(host, session):
    async with session.turn(Message.user("Pay")) as turn, turn.step() as step:
        await step.reply(Message.assistant(ta.Reasoning("Hm"), "May I?", ToolCall("c", "pay", "{}")))
        await step.park("c")
    async with session.turn() as turn:
        async with session.tool("c") as tool:
            await tool.result("paid")
        async with turn.step() as step:
            await step.reply(Message.assistant("Done"))
    (held,) = held_by_client(["Pay", *joined(await encoded(host, session.id, echo=False))])
    assert shown(held) == [
        ("user", "Pay"),
        ("reasoning", "Hm"),
        ("assistant", "May I?"),
        ("tool", "paid"),
        ("assistant", "Done"),
    ]


@pytest.mark.slow
async def test_the_real_client_follows_a_compaction_at_any_point_of_a_stream(host):
    chunks = [
        events.Chunk("Let me ", kind="reasoning"),
        events.Chunk("see", kind="reasoning"),
        "Look",
        "ing",
        events.Chunk('{"a"', kind="tool_call", call_id="c", name="f"),
        events.Chunk(":1}", kind="tool_call"),
    ]
    reply = Message.assistant(ta.Reasoning("Let me see"), "Looking", ToolCall("c", "f", '{"a":1}'))
    visits = []
    for point in range(len(chunks) + 1):
        async with await host.create() as session:
            async with session.turn(Message.user("Old")) as turn, turn.step() as step:
                await step.reply(Message.assistant(ta.Reasoning("Old thought"), "Old reply"))
            start = (await session.snapshot()).next_offset
            async with session.turn(Message.user("New")) as turn, turn.step() as step:
                await step.stream(*chunks[:point])
                await session.compact(summarise, keep=1)
                await step.stream(*chunks[point:])
                await step.reply(reply)
                async with step.tool("c") as tool:
                    await tool.result("found")
            summary = (await session.messages())[0].text
        quiet = await encoded(host, session.id, echo=False)
        visits.append(["Old", *joined(quiet[:start]), "New", *joined(quiet[start:])])
        visits.append(joined(await encoded(host, session.id)))
    for held in held_by_client(*visits):
        assert shown(held) == [
            ("user", summary),
            ("user", "New"),
            ("reasoning", "Let me see"),
            ("assistant", "Looking"),
            ("tool", "found"),
        ]
        assert [call["function"] for call in held[3]["toolCalls"]] == [{"name": "f", "arguments": '{"a":1}'}]


@pytest.mark.slow
async def test_the_real_client_drops_reasoning_that_is_no_longer_in_the_conversation(host, session):
    await session.add(Message.user("Hi"), Message.assistant(ta.Reasoning("Hm"), "Hello"))
    await session.rewind(1)
    rewound = joined(await encoded(host, session.id))
    await session.add(Message.assistant(ta.Reasoning("Hm"), "Again"))
    await session.checkout(0)
    with_question, empty = held_by_client(rewound, joined(await encoded(host, session.id)))
    assert ([message["content"] for message in with_question], empty) == (["Hi"], [])


@pytest.mark.slow
async def test_the_real_client_ends_any_history_in_its_true_order(autojump_clock):
    visits, expected = [], []
    async with ta.open_host(catalog=ta.Catalog([ANY])) as host:
        for choose in map(random.Random, range(40)):
            async with await host.create() as session:
                for _ in range(6):
                    await act(session, choose)
            whole, messages = await encoded(host, session.id), (await host.read(session.id)).messages()
            start = choose.randrange(len(whole))
            late = Encoder(await host.read(session.id, at=start)).opening()
            visits += [joined(whole), late + joined(whole[start:])]
            expected += [[(message.role, message.text) for message in messages if message.text]] * 2
    said = [[each for each in shown(held) if each[0] != "reasoning"] for held in held_by_client(*visits)]
    assert said == expected


async def test_encoding_a_live_session_leaves_its_host_alone(host, session):
    encoder, frames = Encoder(await session.snapshot()), []
    for text in ("one", "two", "three"):
        frames += encoder.encode(*await session.add(Message.assistant(text)))
    frames += encoder.encode(*await session.rewind(2))
    assert [text for _, text in drawn(frames)] == texts(await session.messages()) == ["one", "two"]


async def test_an_erasure_sends_the_conversation_again(host):
    async with await host.create() as session:
        await session.add(Message.assistant("The key is sk-1"))
    await host.erase_text(session.id, "sk-1")
    assert drawn(joined(await encoded(host, session.id, 1))) == [("assistant", "The key is ⟦erased⟧")]


@pytest.mark.parametrize("is_open", [False, True])
async def test_an_encoder_that_has_seen_a_text_never_sends_it_after_its_erasure(host, is_open):
    async with await host.create(name="chat") as session:
        await session.add(Message.user("Use sk-1"), Message.assistant("Got sk-1"))
    encoder = Encoder(await host.read("chat"))
    await host.erase_text("chat", "sk-1")
    async with await host.open("chat") as session:
        await session.rewind(1, Message.assistant("Done"))
        async with session.follow(2) if is_open else host.follow("chat", 2) as feed:
            erasure = encoder.encode(await anext(feed))
            edit = encoder.encode(await anext(feed))
    assert drawn(erasure) == [("user", "Use ⟦erased⟧"), ("assistant", "Got ⟦erased⟧")]
    assert "sk-1" not in str(edit)
