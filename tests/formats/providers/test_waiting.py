"""A call that waits says what for, in a request that never changes afterwards."""

import json

import pytest

import tether_actors as ta
from tests.support.provider_samples import checked
from tether_actors import Message, ToolCall, events
from tether_actors.formats import anthropic, gemini, openai_chat, openai_responses

PAY = ToolCall("c", "pay", "{}")


def requests(snapshot):
    checked(snapshot)
    return [
        openai_chat.render(snapshot)["messages"],
        openai_responses.render(snapshot)["input"],
        anthropic.render(snapshot)["messages"],
        gemini.render(snapshot)["contents"],
    ]


def all_say(snapshot, words):
    return [json.dumps(request).count(words) for request in requests(snapshot)] == [1] * 4


async def set_aside(session, how):
    async with session.turn(Message.user("Pay")) as turn, turn.step() as step:
        await step.reply(Message.assistant(PAY))
        async with step.tool(PAY) as tool:
            await how(tool)
    return tool.key


WAITS = {
    "an answer from outside": lambda tool: tool.park(),
    "a sub-agent": lambda tool: tool.delegate(Message.user("Task")),
    "approval": lambda tool: tool.park(approval=True),
}


@pytest.mark.parametrize("wait", WAITS)
async def test_a_call_says_what_it_waits_for_and_later_requests_keep_that(host, session, wait):
    await set_aside(session, WAITS[wait])
    async with session.turn(Message.user("Well?")) as turn, turn.step() as step:
        assert all_say(step.snapshot, f"waiting for {wait}")
        asked = requests(step.snapshot)
        await step.reply(Message.assistant("Not yet"))
    await session.add(Message.tool("c", "paid"))
    for earlier, later in zip(asked, requests(await session.snapshot()), strict=True):
        assert later[: len(earlier)] == earlier


async def test_an_approved_call_is_about_to_run_but_not_in_a_copy(host, session):
    await host.approve(await set_aside(session, lambda tool: tool.park(approval=True)))
    assert all_say(await session.snapshot(), "approved, and is about to run")
    async with await host.create(seed=(await session.snapshot()).events) as copy:
        assert all_say(await copy.snapshot(), "waiting for approval")


async def test_an_answer_that_comes_while_the_model_writes_leaves_its_request_alone(host, session):
    key = await set_aside(session, lambda tool: tool.park())
    async with session.turn(Message.user("Well?")) as turn, turn.step() as step:
        await host.answer(key, "paid")
        await step.reply(Message.assistant("Not yet"))
    assert all_say(await session.snapshot(), "waiting for an answer")


async def test_calls_that_share_an_id_each_say_their_own(session):
    async with session.turn(Message.user("Pay")) as turn, turn.step() as step:
        await step.reply(Message.assistant(PAY, ToolCall("c", "ask", "{}")))
        for call, how in zip((await session.snapshot()).pending_calls, WAITS.values(), strict=False):
            async with step.tool(call) as tool:
                await how(tool)
    *_, first, second = openai_chat.render(await session.snapshot())["messages"]
    assert ("from outside" in first["content"], "sub-agent" in second["content"]) == (True, True)


def test_a_parking_that_an_earlier_release_stored_renders_as_it_did():
    log = ta.Log.create()
    log.add(Message.user("Pay"))
    log.add(Message.assistant(PAY))
    log.append(events.TOOL_PARK, events.CallMark("c", "pay"))
    assert log.snapshot().events[-1].data == {"call_id": "c", "name": "pay"}
    assert all_say(log.snapshot(), "No result has been recorded")
