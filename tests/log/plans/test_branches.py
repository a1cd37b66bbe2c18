"""Moving between branches, and knowing what hides a message and how large a request is."""

import pytest

import tether_actors as ta
from tests.support import calling, texts, users
from tether_actors import Media, Message, Usage, events


async def summarise(messages):
    return "summary"


async def test_a_checkout_moves_between_branches_and_copies_nothing(session):
    question, picture = await session.add(Message.user("old"), Message.user(Media("image/png", data="aGk=")))
    first = await session.snapshot()
    await session.offload_media()
    retract, new = await session.rewind(question.seq, Message.user("new"))
    second = await session.snapshot()
    assert [second.hidden_by(seq) for seq in (question.seq, new.seq, 99)] == [retract, None, None]
    moved = await session.checkout(first.next_offset)
    now = await session.snapshot()
    assert ([seq for seq, _ in now.entries()], now.transcript()) == (
        [question.seq, picture.seq],
        second.transcript(),
    )
    assert (now.messages()[1].content[0].offloaded, "old" in str(moved.data)) == (True, False)
    assert (now.hidden_by(question.seq), now.hidden_by(new.seq)) == (None, moved)
    await session.checkout(second.next_offset)
    assert (texts(await session.messages()), second.hidden_by(new.seq)) == (["new"], None)


async def test_a_rewind_reaches_behind_a_summary(session):
    said = await session.add(*users(*"abcd"))
    summary = await session.compact(summarise, keep=1)
    assert (await session.snapshot()).hidden_by(said[1].seq) == summary
    await session.rewind(said[1].seq, Message.user("B"))
    assert texts(await session.messages()) == ["a", "B"]
    with pytest.raises(ta.SurfaceError):
        await session.rewind(summary.seq)


async def test_a_call_that_a_checkout_leaves_unanswered_cannot_run_again(session):
    await session.add(calling("c"), Message.tool("c", "done"))
    await session.checkout(1)
    assert [call.state for call in (await session.snapshot()).pending_calls] == ["started"]


@pytest.mark.parametrize("nodes", [(1, 0), (0, 0), (2,), (7,)])
async def test_a_checkout_of_a_surface_that_never_was_is_refused(session, nodes):
    await session.add(*users("a", "b"))
    await session.append(events.SESSION_TITLE, events.Title("t"))
    with pytest.raises(ta.SurfaceError):
        await session.append(events.CHECKOUT, events.Checkout(0, 0, nodes, ()))


async def test_the_context_is_the_last_reported_one_adjusted_for_what_has_changed(session):
    async def tokens():
        return (await session.snapshot()).context_tokens

    await session.add(Message.user("word" * 1000))
    assert 1000 <= await tokens() <= 1010
    await session.append(
        events.ASSISTANT_MESSAGE, events.AssistantMessage(Message.assistant("a"), usage=Usage(500, 10, 1000))
    )
    assert await tokens() == 1510
    await session.add(Message.user("word" * 100))
    assert 1610 <= await tokens() <= 1620
    await session.compact(summarise, keep=2)
    assert 600 <= await tokens() <= 630
