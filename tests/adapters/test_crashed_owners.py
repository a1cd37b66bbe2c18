"""A framework answers its own calls, so opening its session after a crash must not."""

import asyncio

import pytest

import tether_actors as ta
from tether_actors.adapters.claude_agent_sdk import TetherSessionStore
from tether_actors.adapters.openai_agents import TetherSession
from tether_actors.stores import MemoryStore


async def openai_call(place):
    call = {"type": "function_call", "call_id": "c", "name": "pay", "arguments": "{}"}
    await TetherSession(place, "chat").add_items([call])


async def claude_call(place):
    message = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "pay", "input": {}}]}
    entry = {"type": "assistant", "uuid": "1", "message": message}
    await TetherSessionStore(place).append({"project_key": "p", "session_id": "chat"}, [entry])


async def pending_after_a_takeover(host):
    """The adapter's host has not let go, just as if it had died."""
    (info,) = await host.list_sessions()
    async with await host.open(info.id, on_busy="takeover") as session:
        return [call.id for call in (await session.snapshot()).pending_calls]


async def hold(host):
    (info,) = await host.list_sessions()
    return await host.open(info.id, repair=False)


@pytest.mark.parametrize("make_call", [openai_call, claude_call])
def test_a_repair_leaves_a_frameworks_call_pending(make_call):
    store = MemoryStore()
    with ta.BackgroundHost(store) as displaced, ta.BackgroundHost(store) as other:
        asyncio.run(make_call(displaced))
        handle = displaced.call(hold)
        assert other.call(pending_after_a_takeover) == ["c"]
        displaced.call(lambda host: handle.aclose())
