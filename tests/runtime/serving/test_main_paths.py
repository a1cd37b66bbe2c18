"""Each way of waiting, on every store and from both libraries, with a worker and a second host."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import answer_of, ask, parked_key, serving, statuses, until
from tether_actors import Message, aio


def run(library, main):
    if library is aio:
        asyncio.run(main())
    else:
        trio.run(main)


async def decisions(web, agent):
    assert (await ask(web, "pay ask job child:pay", "decided")).status == "parked"
    while len(calls := await web.parked_calls("decided")) < 4:
        await web.wait("decided")
    assert [call.waits_for for call in calls] == ["approval", "approval", "answer", "approval"]
    assert await web.approve(calls[0].key)
    assert await web.approve(calls[1].key)
    assert await web.answer(calls[2].key, {"built": 7})
    assert await web.deny(calls[3].key, "too dear")
    denied = "This tool call was denied, and was not run. The reason: too dear"
    assert await answer_of(web, "decided") == f'saw(ask done, pay done, saw({denied}), {{"built":7}})'
    assert sorted(agent.ran) == ["ask", "child", "job", "pay"]


async def time(web, agent):
    at = datetime.now(UTC) + timedelta(seconds=0.1)
    await web.enqueue("timed", Message.user("pay:0.05"), create=True, at=at, key="k")
    await until(lambda: agent.requests[-1].header.name == "timed" and agent.requests[-1].open_turn == 2)
    done = await web.wait("timed", key="k")
    assert "expired" in done.answer().text
    assert done.events[1].time >= at.timestamp() * 1000 - 5  # The memory store has a clock of its own.


async def children(web, agent):
    assert (
        (await ask(web, "child:fail child:child:hi", "tree"))
        .answer()
        .text.endswith("failed: GiveUp: no such model, saw(ok))")
    )


async def stop(web, agent):
    key = await parked_key(web, "pay", "stopped")
    await web.enqueue("stopped", Message.user("child:hang hang"))
    await until(lambda: agent.ran.count("hang") == 2)
    await web.cancel("stopped")
    assert await statuses(web, "stopped") == ["stopped", "stopped"]
    assert not await web.approve(key)
    await web.delete("stopped", cascade=True)


async def order_and_keys(web, agent):
    async with await web.create(name="held") as session:
        await agent.host.enqueue("held", Message.user("A"), key="a")
        await session.enqueue(Message.user("B"))
        await agent.host.enqueue("held", Message.user("C"), key="c")
        for key in "ac":
            with pytest.raises(ta.KeyConflictError):
                await agent.host.enqueue("held", Message.user("other"), key=key)
        async with session.turn():
            assert [message.text for message in await session.messages()] == ["A", "B", "C"]


@pytest.mark.slow
@pytest.mark.parametrize("library", [ta, aio], ids=["trio", "asyncio"])
def test_a_run_waits_for_a_person_a_time_and_a_child_and_can_be_stopped(store, library):
    async def main():
        async with serving(store, library) as (worker, agent), library.open_host(store) as web:
            agent.host = worker
            for path in (decisions, time, children, stop, order_and_keys):
                await path(web, agent)

    run(library, main)


@pytest.mark.parametrize("library", [ta, aio], ids=["trio", "asyncio"])
def test_parking_leaves_the_scope_through_a_tools_own_tasks_and_handlers(library):
    async def in_a_task(function):
        with contextlib.suppress(Exception):
            if library is aio:
                async with asyncio.TaskGroup() as group:
                    group.create_task(function())
            else:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(function)

    async def main():
        hooks = {
            "job": lambda tool: in_a_task(tool.park),
            "child": lambda tool: in_a_task(lambda: tool.delegate(Message.user("hi"))),
        }
        async with serving(None, library, **hooks) as (host, agent):
            await host.answer(await parked_key(host, "job child"), "built")
            assert (await answer_of(host), agent.ran) == ("saw(built, ok)", [])

    run(library, main)
