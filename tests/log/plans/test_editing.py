"""Compaction, rewinds, shortening and offloading."""

import pytest

import tether_actors as ta
from tests.support import Rigged, calling, fail, texts, users
from tether_actors import Message, events


async def join(messages):
    return "S(" + ",".join(message.text or "call" for message in messages) + ")"


@pytest.mark.parametrize(
    ("keep", "expected"),
    [
        (0, ["S(U,call,R,A)"]),
        (1, ["S(U,call,R)", "A"]),
        (2, ["S(U)", "", "R", "A"]),
        (3, ["S(U)", "", "R", "A"]),
        (4, ["U", "", "R", "A"]),
        (5, ["U", "", "R", "A"]),
    ],
)
async def test_compaction_parts_no_call_from_its_result(session, keep, expected):
    await session.add(
        Message.system("P"), Message.user("U"), calling("c"), Message.tool("c", "R"), Message.assistant("A")
    )
    assert (await session.compact(join, keep=keep) is None) == (keep > 3)
    assert texts(await session.messages()) == ["P", *expected]
    assert texts(message for _, message in (await session.snapshot()).transcript()) == [
        "P",
        "U",
        "",
        "R",
        "A",
    ]


async def test_compaction_follows_pairs_that_overlap_and_spares_pending_calls(session):
    await session.add(*users("a"), calling("x"), calling("y"), Message.tool("x"), Message.tool("y"))
    await session.compact(join, keep=1)
    assert texts(await session.messages()) == ["S(a)", "", "", "", ""]
    await session.add(calling("pending"), *users("b"))
    await session.compact(join, keep=0)
    assert texts(await session.messages()) == ["S(S(a),call,call,call,call)", "", "b"]


@pytest.mark.parametrize("meanwhile", ["append", "rewind the tail", "rewind the span", "offload", "compact"])
async def test_compaction_conflicts_only_if_its_span_changed(session, meanwhile):
    await session.add(Message.user("a", ta.Media("image/png", data="AA")), *users("b", "c"))
    change, expected = {
        "append": (lambda: session.add(Message.user("d")), ["S(a,b)", "c", "d"]),
        "rewind the tail": (lambda: session.rewind(2), ["S(a,b)"]),
        "rewind the span": (lambda: session.rewind(1), None),
        "offload": (session.offload_media, None),
        "compact": (lambda: session.compact(join, keep=2), None),
    }[meanwhile]

    async def summarise(messages):
        await change()
        return await join(messages)

    if expected is None:
        with pytest.raises(ta.CompactionConflictError):
            await session.compact(summarise, keep=1)
    else:
        await session.compact(summarise, keep=1)
        assert texts(await session.messages()) == expected


async def test_a_blank_summary_or_a_failed_write_leaves_the_old_view(autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host:
        session = await host.create()
        await session.add(*users("a", "b"))
        for blank in ("", " \n", "\u200b", None):

            async def summarise(messages, blank=blank):
                return blank

            with pytest.raises(ta.PayloadError, match="blank"):
                await session.compact(summarise, keep=0)
        rig.once("write", fail)
        with pytest.raises(ta.StoreError):
            await session.compact(join, keep=0)
        await session.add(Message.user("c"))
        assert texts(await session.messages()) == ["a", "b", "c"]


async def test_a_rewind_is_one_commit_and_erases_nothing(session):
    await session.add(*users("a", "b"), calling("c"))
    for to, added, error in ((9, [], ta.SurfaceError), (1, [Message.tool("c")], ta.ToolCallError)):
        with pytest.raises(error):
            await session.rewind(to, *added)
    retract, _ = await session.rewind(1, Message.user("B"))
    snapshot = await session.snapshot()
    assert (retract.seq, retract.is_a(events.HISTORY_RETRACT)) == (3, True)
    assert (texts(snapshot.messages()), snapshot.pending_calls) == (["a", "B"], ())
    assert texts(message for _, message in snapshot.transcript()) == ["a", "b", "", "B"]


@pytest.mark.slow
async def test_huge_payloads_are_stored_and_can_be_taken_out_without_a_model(store):
    image = ta.Media("image/png", data="A" * 2**20)
    async with ta.open_host(store) as host:
        session = await host.create(name="s")
        _, result = await session.add(calling("c"), Message.tool("c", "x" * 11 * 2**20, is_error=True))
        pictures = await session.add(*[Message.user(image)] * 40)
        with pytest.raises(ta.SurfaceError, match="not a tool result"):
            await session.shorten(0, "short")
        await session.shorten(result.seq, "short")
        await session.offload_media(pictures[-1].seq)
        await session.offload_media(keep=1)
        assert await session.offload_media(keep=1) is None
    async with ta.open_host(store) as host:
        snapshot = await host.read("s")
    _, shortened, *shown = snapshot.messages()
    assert shortened == Message.tool("c", "short", is_error=True)
    assert [message.content[0].data is not None for message in shown] == [False] * 38 + [True, False]
    assert len(snapshot.transcript()[1].message.text) == 11 * 2**20
