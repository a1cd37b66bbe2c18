"""What a store must do to keep posts, and to find work."""

import pytest

import tether_actors as ta
from tether_actors.stores import Connection, Parent, Store
from tether_actors.testing._calls import (
    connect,
    create,
    create_closed,
    drop_post,
    due_names,
    info_of,
    listed_names,
    mark_of,
    post,
    posts,
    write,
)


async def _standing(connection: Connection, header: ta.Header) -> tuple[str, int]:
    info = await info_of(connection, header.id)
    return info.status, info.inbox_size


class WorkTests:
    async def test_posts_wait_for_the_owner_in_order(self, store: Store) -> None:
        async with connect(store) as sender, connect(store) as owner:
            info = await create_closed(sender, name="addressee")
            await post(sender, info.token, b"first")
            await post(sender, info.token, b"second")
            assert await listed_names(sender, unattended=True) == ["addressee"]
            assert (await owner.claim(info.token, False)).has_posts
            assert await posts(sender) == []
            first, second = await posts(owner)
            assert (first.token, first.record, second.record) == (info.token, b"first", b"second")
            await drop_post(owner, first)
            await drop_post(owner, first)
            assert await posts(owner) == [second]

    async def test_any_host_reads_the_posts_of_one_session(self, store: Store) -> None:
        async with connect(store) as connection:
            first, second = await create_closed(connection), await create_closed(connection)
            for info, record in ((first, b"a"), (second, b"b"), (first, b"c")):
                await post(connection, info.token, record)
            assert [each.record for each in await posts(connection, first.token)] == [b"a", b"c"]

    async def test_a_mark_is_kept_with_its_write_or_not_at_all(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as connection:
            claim = await create(connection, header)
            await write(connection, claim, 0, [b"a"], mark_of("parked", 2))
            with pytest.raises(ta.SessionLostError):
                await write(connection, claim, 5, [b"b"], mark_of("due", 3))
            await write(connection, claim, 1, [b"c"])
            assert await _standing(connection, header) == ("parked", 2)
            await post(connection, claim.token, b"post", inputs=3)
            assert await _standing(connection, header) == ("due", 5)
            await drop_post(connection, (await posts(connection))[0])
            assert await _standing(connection, header) == ("parked", 2)

    async def test_due_sessions_are_listed_for_the_hosts_that_can_claim_them(self, store: Store) -> None:
        async with connect(store) as survivor:
            async with connect(store) as owner:
                for mark in (mark_of("due"), mark_of("running"), mark_of("idle"), mark_of("stopped")):
                    await write(owner, await create(owner, ta.Header(name=mark.status)), 0, [b"a"], mark)
                claim = await create(owner, ta.Header(name="posted to"))
                await post(survivor, claim.token, b"post", inputs=0)
                assert (await due_names(owner), await due_names(survivor)) == (["due", "posted to"], [])
            assert sorted(await due_names(survivor)) == ["due", "posted to", "running"]
            assert len(await due_names(survivor, limit=2)) == 2

    async def test_labels_choose_among_them_and_are_inherited(self, store: Store) -> None:
        user = "'; -- %s ? $"
        async with connect(store) as connection:
            root = await create(connection, ta.Header(name="root"), labels={"user": user, "kind": "chat"})
            parent = Parent(root.token, 0)
            child = await create(connection, ta.Header(name="child"), parent=parent)
            other = await create(connection, ta.Header(name="other"), parent=parent, labels={"user": "bo"})
            for claim in (root, child, other):
                await post(connection, claim.token, b"post", inputs=1)
            assert await due_names(connection, user=user, kind="chat") == ["root", "child"]
            assert await due_names(connection, user="bo", kind="chat") == ["other"]
