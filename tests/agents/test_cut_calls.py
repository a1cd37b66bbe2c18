"""A reply that was cut off in a tool call has not done the work, whatever its text says."""

import pytest

import tether_actors as ta
from tether_actors.agents import Agent
from tether_actors.formats import anthropic

CALL = {"type": "tool_use", "id": "c", "name": "write", "input": {}}
CONTENT = [{"type": "text", "text": "I will write it now."}, CALL]
CUT = anthropic.parse_reply({"role": "assistant", "content": CONTENT, "stop_reason": "max_tokens"})


def test_it_is_no_answer_in_any_loop():
    log = ta.Log.create()
    log.add(ta.Message.user("Write it"), CUT)
    with pytest.raises(ta.RunFailedError):
        log.snapshot().answer()


async def test_it_fails_the_agents_run_until_the_user_writes_again():
    replies = [CUT, ta.Message.assistant("Done.")]

    async def model(step, instructions, tools):
        await step.reply(replies[0])
        return replies.pop(0)

    async with ta.open_host() as host, host.serve(Agent(model)):
        await host.enqueue("chat", ta.Message.user("Write it"), create=True)
        failed = await host.wait("chat")
        assert (failed.status, "ran out of tokens" in failed.failure.text) == ("failed", True)
        await host.enqueue("chat", ta.Message.user("Make it shorter"))
        assert (await host.wait("chat")).answer().text == "Done."
