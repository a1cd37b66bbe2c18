"""Retries that wait for others, beside the last attempt of a session that kills its worker."""

import pytest
import trio

import tether_actors as ta
from tests.support import calling, texts
from tether_actors import Message, events
from tether_actors.stores import MemoryStore


@pytest.fixture
async def host(autojump_clock):
    """Its session "crasher" has one attempt left, which will run alone."""
    async with ta.open_host(MemoryStore()) as host:
        async with await host.create(name="crasher") as session:
            await session.append(events.ATTEMPT, events.Attempt(2))
            await session.append(events.TURN_START, events.TurnStart(1, served=True))
            await session.append(events.TURN_END, events.TurnEnd(1, "interrupted"))
        await host.enqueue("parent", Message.user("go"), create=True)
        yield host


def agent_with(parent, seconds=0):
    calls = []

    async def agent(session):
        if session.header.name == "parent":
            calls.append(session)
            return await parent(session, is_retry=len(calls) > 1)
        async with session.turn():
            await trio.sleep(1 if session.header.name == "child" else seconds)
        return await trio.sleep(0.2)

    return agent


async def statuses(host):
    with trio.fail_after(100):
        return [(await host.wait(name)).status for name in ("parent", "crasher")]


async def test_a_parent_that_has_waited_does_not_take_the_only_place_before_its_turn(host):
    async def parent(session, is_retry):
        async with session.turn():
            if not is_retry:
                raise ConnectionError
            await host.enqueue("child", Message.user("go"), create=True)
            await host.wait("child")

    async with host.serve(agent_with(parent), limit=1):
        assert await statuses(host) == ["idle", "idle"]


async def test_a_retry_after_progress_can_wait_for_a_last_attempt(host):
    async def parent(session, is_retry):
        async with session.turn():
            await (host.wait("crasher") if is_retry else session.enqueue(Message.user("next"), when="turn"))
        if not is_retry:
            raise ConnectionError

    async with host.serve(agent_with(parent)):
        assert await statuses(host) == ["idle", "idle"]


async def test_a_stop_during_a_spawn_leaves_no_claim(host):
    spawning = trio.Event()

    async def parent(session, is_retry):
        async with session.turn() as turn:
            if not is_retry:
                async with turn.step() as step:
                    await step.reply(calling("c"))
                    with trio.fail_after(0.1):
                        async with step.tool("c", resumable=True) as tool:
                            await (await session.spawn(call=tool.call, name="sub")).aclose()
                            await trio.sleep_forever()
            await trio.sleep(0.8)
            async with session.tool("c", resumable=True) as tool:
                spawning.set()
                await (await session.spawn(call=tool.call, name="sub")).aclose()
                await trio.sleep_forever()

    async with host.serve(agent_with(parent, seconds=3)):
        await spawning.wait()
        await trio.sleep(0.5)
        await host.cancel("parent")
        assert await statuses(host) == ["stopped", "idle"]
    assert (await host.info("sub")).owner is None


async def test_steering_follows_the_result_of_a_call_that_is_resumed(host):
    async def parent(session, is_retry):
        async with session.turn() as turn:
            if not is_retry:
                async with turn.step() as step:
                    await step.reply(calling("c"))
                    await session.enqueue(Message.user("steer"))
                    with trio.fail_after(0.1):
                        async with step.tool("c", resumable=True):
                            await trio.sleep_forever()
            async with session.tool("c", resumable=True) as tool:
                await tool.result("done")
            async with turn.step():
                pass

    async with host.serve(agent_with(parent)):
        assert texts((await host.wait("parent")).messages()) == ["go", "", "done", "steer"]
