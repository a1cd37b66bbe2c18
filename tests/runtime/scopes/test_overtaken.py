"""Work that finishes after the history has moved on is kept, out of the model's sight."""

import pytest

import tether_actors as ta
from tests.support import calling, texts
from tether_actors import Message, Usage, events


def late(snapshot):
    return [e.read(events.LATE_RESULT).message.text for e in snapshot.events if e.is_a(events.LATE_RESULT)]


async def summarise(messages):
    return "summary"


@pytest.mark.parametrize("raises", [False, True])
@pytest.mark.parametrize("event", ["rewound", "step ended", "called again"])
async def test_an_outcome_that_nothing_waits_for_is_kept_and_the_caller_hears(session, event, raises):
    async with session.turn(Message.user("go")) as turn:
        step = await turn.step().__aenter__()
        reply = await step.reply(calling("c1"))
        with pytest.raises(KeyError if raises else ta.ToolCallError):
            async with step.tool("c1") as tool:
                if event == "step ended":
                    await step.__aexit__(None, None, None)
                else:
                    await session.rewind(reply.seq)
                if event == "called again":
                    await step.reply(calling("c1"))
                    again = await step.tool("c1").__aenter__()
                if raises:
                    raise KeyError("old")
                await tool.result("old")
        if event == "called again":
            await again.result("new")
    snapshot = await session.snapshot()
    assert late(snapshot) == ["KeyError: 'old'" if raises else "old"]
    assert not any("old" in text for text in texts(snapshot.messages()))
    assert ("new" in texts(snapshot.messages())) == (event == "called again")


async def test_a_call_whose_message_is_edited_twice_still_gets_its_result(session):
    (made,) = await session.add(calling("c1"))
    async with session.tool("c1") as tool:
        for text in "ab":
            edited = events.AssistantMessage(Message.assistant(text, *calling("c1").content))
            span = {"replace": ta.Replace(made.seq, made.seq), "sources": [made.seq]}
            made = await session.append(events.ASSISTANT_MESSAGE, edited, **span)
        await tool.result("done")
    assert texts(await session.messages()) == ["b", "done"]


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("finished", [False, True])
async def test_the_answer_to_a_rewound_question_is_stored_hidden(session, compacted, finished):
    async with session.turn(Message.user("old")) as turn, turn.step() as step:
        await step.stream("old ")
        if compacted:
            await session.compact(summarise, keep=0)
        await session.rewind((await session.snapshot()).entries()[0].seq, Message.user("new"))
        if finished:
            with pytest.raises(ta.TurnError, match="rewound"):
                await step.reply(Message.assistant("old ", *calling("c1").content), usage=Usage(3, 4))
    snapshot = await session.snapshot()
    assert (texts(snapshot.messages()), snapshot.pending_calls) == (["new"], ())
    assert [message.text for _, message in snapshot.transcript()] == ["old", "new", "old "]
    assert snapshot.stats.usage == (Usage(3, 4) if finished else Usage())


async def test_a_compaction_or_the_rewind_of_a_later_message_costs_no_reply(session):
    await session.add(Message.user("earlier"), Message.assistant("reply"))
    async with session.turn(Message.user("question")) as turn, turn.step() as step:
        await session.compact(summarise, keep=0)
        (aside,) = await session.add(Message.user("never mind"))
        await session.rewind(aside.seq)
        await step.reply(Message.assistant("answer"))
    assert texts(await session.messages()) == ["summary", "question", "answer"]


async def test_a_reply_after_a_repair_is_stored_hidden(session):
    async with session.turn(Message.user("question")) as turn, turn.step() as step:
        await session.repair()
        with pytest.raises(ta.TurnError, match="repair"):
            await step.reply(Message.assistant("answer"), usage=Usage(1, 2))
    snapshot = await session.snapshot()
    assert (texts(snapshot.messages()), snapshot.stats.usage) == (["question"], Usage(1, 2))
