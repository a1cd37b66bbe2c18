"""Some models give every tool call the same id. No call may run, or be answered, in another's place."""

import pytest

import tether_actors as ta
from tests.support import crash_after
from tether_actors import Message, ToolCall, events
from tether_actors.formats import openai_chat
from tether_actors.stores import MemoryStore

ALICE, BOB = (ToolCall("call_0", "pay", f'{{"to":"{name}"}}') for name in ("alice", "bob"))


async def park(session, *calls):
    async with session.turn(Message.user("pay")) as turn, turn.step() as step:
        await step.reply(Message.assistant(*calls))
        for call in calls:
            await step.park(call)


def pending(snapshot):
    return [(call.call, call.state) for call in snapshot.pending_calls]


@pytest.mark.parametrize("replies", [[[ALICE], [BOB]], [[ALICE, BOB]]])
@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("as_pending", [True, False])
async def test_an_approval_runs_its_own_call_once(session, replies, index, as_pending):
    for calls in replies:
        await park(session, *calls)
    chosen, other = [ALICE, BOB][index], [BOB, ALICE][index]
    approved = (await session.snapshot()).pending_calls[index] if as_pending else chosen
    async with session.tool(approved) as tool:
        assert tool.call == chosen
        assert set(pending(await session.snapshot())) == {(chosen, "started"), (other, "parked")}
        result = await tool.result("paid")
    with pytest.raises(ta.ToolCallError):
        await session.tool(approved).__aenter__()
    await session.shorten(result.seq, "ok")
    await session.rewind(
        (await session.add(Message.user("hm"), Message.assistant(ToolCall("x", "y", ""))))[0].seq
    )
    snapshot = await session.snapshot()
    assert pending(snapshot) == pending(ta.Log.restore(snapshot.header, snapshot.events).snapshot())
    assert pending(snapshot) == [(other, "parked")]


async def test_a_result_does_not_answer_a_call_that_was_made_while_its_tool_ran(session):
    await park(session, ALICE)
    async with session.tool("call_0") as tool:
        await park(session, BOB)
        await tool.result("paid alice")
    assert pending(await session.snapshot()) == [(BOB, "parked")]


async def test_results_that_come_out_of_order_are_rendered_beside_their_calls(session):
    async with session.turn(Message.user("pay")) as turn, turn.step() as step:
        await step.reply(Message.assistant(ALICE, BOB))
        for call in (BOB, ALICE):
            async with step.tool(call) as tool:
                await tool.result(call.arguments)
    _, reply, *answers = openai_chat.render(await session.snapshot())["messages"]
    asked = {call["id"]: call["function"]["arguments"] for call in reply["tool_calls"]}
    assert {answer["tool_call_id"]: answer["content"] for answer in answers} == asked


async def test_repair_answers_the_call_that_ran_and_not_the_parked_one():
    store, mark = MemoryStore(), events.CallMark("call_0")
    started, parked = ta.Draft(events.TOOL_CALL, mark), ta.Draft(events.TOOL_PARK, mark)
    await crash_after(store, "s", Message.assistant(ALICE), started, Message.assistant(BOB), parked)
    async with ta.open_host(store) as host:
        assert pending(await (await host.open("s")).snapshot()) == [(BOB, "parked")]
