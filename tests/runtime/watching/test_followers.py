"""Followers, and posts."""

import pytest
import trio

import tether_actors as ta
from tests.support import (
    NOTE,
    Note,
    Rigged,
    calling,
    catalog,
    crash_after,
    fail,
    reports,
    texts,
    types,
    users,
)
from tether_actors import Message, events


async def test_a_follower_that_reconnects_gets_each_event_once(store, nursery):
    async with ta.open_host(store) as owner, ta.open_host(store) as other:
        session = await owner.create(name="s")

        async def write():
            for _ in range(60):
                await session.add(Message.user("a"))

        nursery.start_soon(write)
        for follow in (session.follow, lambda at: other.follow("s", at), lambda at: owner.follow("s", at)):
            seen = []
            while len(seen) < 60:
                async with follow(len(seen)) as feed:
                    seen += [(await anext(feed)).seq for _ in range(6)]
                    assert feed.next_offset == len(seen)
            assert seen == list(range(60))
            with pytest.raises(ta.ArgumentError, match="from 0 to 60"):
                async with follow(61):
                    pass


async def test_a_follower_may_append_and_ends_with_its_handle(host, autojump_clock):
    session, seen = await host.create(), []
    await host.open(session.id)

    async def titler(task_status):
        async with session.follow() as feed:
            task_status.started()
            async for event in feed:
                seen.append(event.type_name)
                if event.is_a(events.USER_MESSAGE):
                    await session.append(events.SESSION_TITLE, events.Title("A title"))

    async with trio.open_nursery() as nursery:
        await nursery.start(titler)
        await session.add(Message.user("a"))
        await trio.sleep(1)
        await session.aclose()
    assert seen == ["user/message", "session/title"]


async def test_a_cancelled_wait_loses_no_event(host, session, autojump_clock):
    for follow in (session.follow, lambda at: host.follow(session.id, at)):
        async with follow((await session.snapshot()).next_offset) as feed:
            with trio.move_on_after(1):
                await anext(feed)
            added = await session.add(Message.user("a"))
            with trio.move_on_after(0):
                await anext(feed)
            assert [await anext(feed)] == added


async def test_a_hosts_feed_outlives_owners_and_ends_with_the_host(nursery, autojump_clock):
    seen, ended = [], trio.Event()

    async def follow(host):
        async with host.follow("s") as feed:
            seen.extend([event.seq async for event in feed])
        ended.set()

    async with ta.open_host() as host:
        await (await host.create(name="s")).aclose()
        nursery.start_soon(follow, host)
        for _ in range(2):
            await trio.sleep(1)
            async with await host.open("s") as session:
                await session.add(Message.user("a"))
        await trio.sleep(1)
    await ended.wait()
    assert seen == [0, 1]


async def test_a_post_reaches_the_owner_or_the_next_opener_once(store):
    async with ta.open_host(store) as owner, ta.open_host(store) as sender:
        await (await owner.create(name="s")).aclose()
        for text, key in (("a", None), ("b", "k"), ("b", "k"), ("a", None)):
            await sender.post("s", events.USER_MESSAGE, Message.user(text), key=key)
        assert [info.name for info in await sender.list_sessions(unattended=True)] == ["s"]
        async with await owner.open("s") as session, session.follow(3) as feed:
            assert texts(await session.messages()) == ["a", "b", "a"]
            assert await sender.list_sessions(unattended=True) == []
            for host in (sender, owner):
                await host.post("s", events.USER_MESSAGE, Message.user("live"))
                assert (await anext(feed)).read(events.USER_MESSAGE).text == "live"
        assert len(await (await sender.open("s")).messages()) == 5


async def test_a_refused_post_is_reported_and_holds_up_no_other(store):
    async with ta.open_host(store) as owner, ta.open_host(store, catalog=catalog()) as sender:
        await (await owner.create(name="s")).aclose()
        with pytest.raises(ta.PayloadError):
            await sender.post("s", events.USER_MESSAGE, Message.system("refused at once"))
        await sender.post("s", events.TOOL_RESULT, events.ToolMessage(Message.tool("nobody")))
        await sender.post("s", NOTE, Note("unknown to the owner"))
        await sender.post("s", events.USER_MESSAGE, Message.user("a"))
        assert texts(await (await owner.open("s")).messages()) == ["a"]
        found = [(report.source, type(report.exception)) for report in reports(owner)]
        assert found == [("post", ta.ToolCallError), ("post", ta.UnknownEventTypeError)]


@pytest.mark.parametrize("method", ["write", "drop_post", "posts"])
async def test_a_post_is_appended_once_whichever_step_fails(method, autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as owner, ta.open_host(rig.store) as sender:
        session = await owner.create(name="s")
        rig.once(method, fail)
        for message in users("a", "b"):
            await sender.post("s", events.USER_MESSAGE, message)
        await trio.sleep(10)
        assert texts(await session.messages()) == ["a", "b"]
        assert await sender.list_sessions(unattended=True) == []


async def test_posts_are_appended_after_the_repair(store):
    await crash_after(store, "s", calling("c"))
    async with ta.open_host(store) as host:
        await host.post("s", events.USER_MESSAGE, Message.user("a"))
        snapshot = await (await host.open("s")).snapshot()
        assert types(snapshot.events) == ["assistant/message", "tool/result", "user/message"]
