"""What a store must do to keep posts, and to find work."""

import pytest
import trio

import tether_actors as ta
from tether_actors.log.values.header import Origin
from tether_actors.stores import (
    BudgetSpentError,
    Claim,
    Connection,
    Letter,
    Mark,
    NewSession,
    Parent,
    PostsWaitingError,
    Store,
)
from tether_actors.testing._calls import (
    apply,
    connect,
    create,
    create_closed,
    due_names,
    info_of,
    listed_names,
    mark_of,
    post,
    posted,
    write,
)


async def _standing(connection: Connection, header: ta.Header) -> tuple[str, int]:
    info = await info_of(connection, header.id)
    return info.status, info.inbox_size


def _child(parent: ta.Header, claim: Claim, origin: Origin) -> NewSession:
    return NewSession(ta.Header(parent_id=parent.id, origin=origin), parent=Parent(claim.token, 0))


class WorkTests:
    async def test_posts_wait_for_the_owner_in_order(self, store: Store) -> None:
        async with connect(store) as sender, connect(store) as owner:
            info = await create_closed(sender, name="addressee")
            await post(sender, info.token, b"first")
            await post(sender, info.token, b"second")
            assert await listed_names(sender, unattended=True) == ["addressee"]
            claim = await owner.claim(info.token, False)
            assert (claim.has_posts, await owner.owned(), await sender.owned()) == (
                True,
                {info.token: True},
                {},
            )
            first, second = await sender.posts(info.token)
            assert (first.record, second.record) == (b"first", b"second")
            assert first.id < second.id and abs(first.time - owner.now()) < 60_000
            await apply(owner, claim, 0, taken=[first.id])
            assert await owner.posts(info.token) == [second]

    async def test_a_key_is_kept_once_while_its_post_waits(self, store: Store) -> None:
        async with connect(store) as connection:
            claim = await create(connection, ta.Header(), [b"a"])
            first = await connection.post(Letter(claim.token, b"first", 1, "key"), None)
            assert await connection.post(Letter(claim.token, b"second", 1, "key"), None) == first
            assert (first.next_offset, await posted(connection, claim.token)) == (1, [b"first"])

    async def test_a_guarded_write_does_not_pass_a_post(self, store: Store) -> None:
        async with connect(store) as connection:
            claim = await create(connection, ta.Header())
            seen = (await connection.post(Letter(claim.token, b"post"), None)).post.id
            with pytest.raises(PostsWaitingError):
                await apply(connection, claim, 0, seen_post=0)
            await apply(connection, claim, 0, seen_post=seen, heeds_stop=True)
            await connection.post(Letter(claim.token, b"stop", 0, is_stop=True), None)
            with pytest.raises(PostsWaitingError):
                await apply(connection, claim, 1, heeds_stop=True)
            await apply(connection, claim, 1)

    async def test_a_stop_covers_what_was_spawned_and_bars_what_the_stopped_would_do(
        self, store: Store
    ) -> None:
        async with connect(store) as connection:
            root, other = ta.Header(), await create(connection, ta.Header())
            claim = await create(connection, root)
            child = await connection.create(_child(root, claim, "spawn"), False)
            fork = await connection.create(_child(root, claim, "fork"), False)
            stop = Letter(root.id, b"stop", 0, is_stop=True)
            await connection.post(stop, None)
            assert [await posted(connection, each.token) for each in (claim, child, fork)] == [
                [b"stop"],
                [b"stop"],
                [],
            ]
            assert (await info_of(connection, root.id)).is_stopping
            with pytest.raises(PostsWaitingError):
                await connection.post(Letter(other.token, b"input", 1), claim.token)
            with pytest.raises(PostsWaitingError):
                await connection.create(_child(root, claim, "spawn"), False)
            late = await connection.create(_child(root, claim, "spawn")._replace(letters=[stop]), False)
            assert await posted(connection, late.token) == [b"stop"]

    async def test_letters_and_children_are_stored_with_their_write_or_not_at_all(self, store: Store) -> None:
        async with connect(store) as connection:
            header, other = ta.Header(), await create_closed(connection, name="taken")
            claim = await create(connection, header)
            letters = [Letter(other.id, b"news", 0), Letter(ta.SessionId.create(), b"to nobody", 0)]
            with pytest.raises(ta.SessionExistsError):
                await apply(
                    connection, claim, 0, letters=letters, children=[NewSession(ta.Header(name="taken"))]
                )
            assert await posted(connection, other.token) == []
            child = _child(header, claim, "spawn")._replace(letters=[Letter(0, b"task", 1)])
            await apply(connection, claim, 0, letters=letters, children=[child])
            made = await info_of(connection, child.header.id)
            assert (made.owner, made.status, await posted(connection, other.token)) == (
                None,
                "due",
                [b"news"],
            )

    async def test_a_session_is_due_when_its_time_has_come(self, store: Store) -> None:
        async with connect(store) as connection:
            now = connection.now()
            for name, wake_at in (("past", now - 1), ("tomorrow", now + 86_400_000)):
                await connection.create(NewSession(ta.Header(name=name), mark=Mark(wake_at=wake_at)), False)
            assert await due_names(connection) == ["past"]
            assert 0 < (await connection.list_due({}, None, 9)).seconds <= 86_400
            assert (await connection.count_due({}))[:2] == (1, now - 1)
            assert (await connection.count_due({"user": "a"}))[:2] == (0, None)

    async def test_workers_claim_different_sessions_and_take_those_of_one_that_stalls(
        self, store: Store
    ) -> None:
        async with connect(store) as first, connect(store) as second:
            for name, user in ("a1", "a"), ("a2", "a"), ("a3", "a"), ("b1", "b"):
                await first.create(
                    NewSession(ta.Header(name=name), labels={"user": user}, mark=mark_of("due")), False
                )
            candidates = (await first.list_due({}, "user", 2)).candidates
            assert [each.share for each in candidates] == ["a", "a", "b"]
            await first.heartbeat(600)
            ((info, claim),) = await first.claim_due(candidates, 1)
            assert (info.name, claim.mark.is_served, await first.owned()) == (
                "a1",
                True,
                {claim.token: False},
            )
            assert [info.name for info, _ in await second.claim_due(candidates, 9)] == ["a2", "b1"]
            assert await due_names(second) == ["a3"]
            await first.heartbeat(0)
            await trio.sleep(0.1)
            assert await due_names(second) == ["a1", "a3"]
            assert not (await second.claim(claim.token, False)).was_clean

    async def test_a_budget_is_charged_by_spawned_descendants_and_by_no_fork(self, store: Store) -> None:
        async with connect(store) as connection:
            header = ta.Header()
            root = await connection.create(NewSession(header, budget=ta.Budget(steps=1)), True)
            child = await connection.create(_child(header, root, "spawn"), True)
            fork = await connection.create(_child(header, root, "fork"), True)
            assert (child.is_budgeted, fork.is_budgeted) == (True, False)
            await apply(connection, child, 0, spent=ta.Spent(5, 1), mark=mark_of("paused"))
            with pytest.raises(BudgetSpentError):
                await apply(connection, root, 0, spent=ta.Spent(0, 1))
            await apply(connection, root, 0, spent=ta.Spent(2, 0))
            assert [await connection.is_spent(each.token) for each in (child, fork)] == [True, False]
            await connection.set_budget(root.token, ta.Budget(steps=2), b"notice")
            info = await info_of(connection, header.id)
            assert (info.budget, info.spent, info.status) == (ta.Budget(steps=2), ta.Spent(7, 1), "idle")
            assert not await connection.is_spent(child.token)
            assert [await posted(connection, each.token) for each in (root, child, fork)] == [
                [b"notice"],
                [b"notice"],
                [],
            ]
            assert len((await connection.list_due({}, None, 9)).candidates) == 1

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
            await apply(connection, claim, 2, taken=[(await connection.posts(claim.token))[0].id])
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
