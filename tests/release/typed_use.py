"""Checked by mypy and never run."""

from typing import assert_type

import attrs

import tether_actors as ta
from tether_actors import Message, aio, events


@attrs.frozen
class Approved:
    by: str


APPROVED = ta.EventType("approval/given", Approved)
COUNT = ta.Reducer("count", 1, 0, lambda count, event: count + 1)


def reading(event: ta.Event, snapshot: ta.Snapshot) -> None:
    assert_type(event.read(APPROVED), Approved)
    assert_type(event.read(events.USER_MESSAGE), Message)
    assert_type(event.read(events.ASSISTANT_MESSAGE).usage, ta.Usage | None)
    assert_type(snapshot.reduce(COUNT), int)
    ta.Draft(APPROVED, "ops")  # type: ignore[misc]


async def with_trio() -> None:
    async with ta.open_host() as host, await host.create() as session:
        assert_type(await session.append(APPROVED, Approved("ops")), ta.Event)
        assert_type(await host.reduce(session.id, COUNT), int)
        await session.append(APPROVED, Message.user("yes"))  # type: ignore[misc]
        session.append_nowait(events.ASSISTANT_CHUNK, "text")  # type: ignore[misc]
        await host.post(session.id, APPROVED, {"by": "ops"})  # type: ignore[misc]
        async with session.turn() as turn, turn.step() as step, step.tool("c1") as tool:
            assert_type(tool.call, ta.ToolCall)


async def with_asyncio() -> None:
    async with aio.open_host() as host, await host.create() as session:
        assert_type(await session.append(APPROVED, Approved("ops")), ta.Event)
        assert_type(await host.reduce(session.id, COUNT), int)
        await session.append(APPROVED, Message.user("yes"))  # type: ignore[misc]
        async with session.follow() as feed:
            assert_type(await anext(feed), ta.Event)
        assert_type(host, aio.Host)
        assert_type(await session.fork(), aio.Session)
        assert_type(host.errors, aio.ErrorChannel)
        assert_type(await host.acall(ta.Host.info, "chat"), ta.SessionInfo)
        await host.open("chat", on_busy="never")  # type: ignore[arg-type]
        await host.no_such_method()  # type: ignore[attr-defined]
        async with host.serve(asyncio_agent, limit=2):
            pass


async def asyncio_agent(session: aio.Session) -> None:
    async with session.turn() as turn, turn.step() as step, step.tool("c1") as tool:
        assert_type(tool, aio.Tool)
        assert_type(tool.call, ta.ToolCall)
