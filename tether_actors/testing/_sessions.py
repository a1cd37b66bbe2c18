"""What a store must do to find, own and delete sessions."""

from typing import Any

import pytest
import trio

import tether_actors as ta
from tether_actors.stores import Claim, Parent, SessionInfo, Store
from tether_actors.testing._calls import (
    connect,
    create,
    create_closed,
    delete,
    info_of,
    listed_names,
    post,
    records_of,
    write,
)


class SessionTests:
    async def test_a_header_comes_back_equal_by_id_or_name(self, store: Store) -> None:
        header = ta.Header(name="'; -- %s ? 会话", cwd="/a\0b", metadata={"a\0": [1, 2**63, None]})
        async with connect(store) as writer:
            await create(writer, header, [b"a"])
        async with connect(store) as reader:
            for info in (await reader.find(header.id, None), await reader.find(None, header.name)):
                assert info is not None
                assert (info.header, info.next_offset) == (header, 1)
            assert await reader.find(ta.SessionId.create(), "other") is None

    async def test_the_id_is_tried_before_the_name(self, store: Store) -> None:
        async with connect(store) as connection:
            first = await create_closed(connection)
            await create_closed(connection, name=str(first.id))
            assert await connection.find(first.id, str(first.id)) == first

    async def test_ids_and_names_are_unique(self, store: Store) -> None:
        async with connect(store) as connection:
            first = await create_closed(connection, name="taken")
            for header in (ta.Header(id=first.id), ta.Header(name="taken")):
                with pytest.raises(ta.SessionExistsError):
                    await create(connection, header, [b"x"])
            assert await listed_names(connection) == ["taken"]

    async def test_a_write_at_the_wrong_offset_stores_nothing(self, store: Store) -> None:
        async with connect(store) as connection:
            claim = await create(connection, ta.Header(), [b"a"])
            for start in (0, 2):
                with pytest.raises(ta.SessionLostError):
                    await write(connection, claim, start, [b"b", b"c"])
            assert await records_of(connection, claim) == [b"a"]

    async def test_a_live_owner_keeps_a_session_until_a_takeover(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as first, connect(store) as second:
            old = await create(first, header)
            with pytest.raises(ta.SessionBusyError):
                await second.claim(old.token, False)
            new = await second.claim(old.token, True)
            assert new.epoch > old.epoch
            assert not new.was_clean
            with pytest.raises(ta.SessionLostError):
                await write(first, old, 0, [b"late"])
            assert await first.fence(old) is None
            await first.release(header.id, None, True)
            await write(second, new, 0, [b"new"])
            assert await records_of(first, old) == [b"new"]

    async def test_an_old_epoch_of_the_same_host_can_neither_write_nor_release(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as connection:
            old = await create(connection, header)
            new = await connection.claim(old.token, False)
            with pytest.raises(ta.SessionLostError):
                await write(connection, old, 0, [b"late"])
            await connection.release(header.id, old.epoch, True)
            await write(connection, new, 0, [b"new"])

    @pytest.mark.parametrize("clean", [True, False])
    async def test_a_release_ends_the_claim_and_says_how(self, store: Store, clean: bool) -> None:
        header = ta.Header()
        async with connect(store) as first, connect(store) as second:
            claim = await create(first, header, [b"a"])
            await first.release(header.id, claim.epoch, clean)
            with pytest.raises(ta.SessionLostError):
                await write(first, claim, 1, [b"late"])
            again = await second.claim(claim.token, False)
            assert (again.was_clean, again.next_offset) == (clean, 1)

    @pytest.mark.parametrize("clean", [True, False])
    async def test_a_release_with_no_epoch_ends_any_claim_of_this_host(
        self, store: Store, clean: bool
    ) -> None:
        header = ta.Header()
        async with connect(store) as first, connect(store) as second:
            token = (await create(first, header)).token
            await first.claim(token, False)
            await first.release(header.id, None, clean)
            info = await info_of(second, header.id)
            assert (info.owner is None) == clean
            assert (await second.claim(token, False)).was_clean == clean

    async def test_a_dead_owner_holds_nothing(self, store: Store) -> None:
        async with connect(store) as survivor:
            async with connect(store) as doomed:
                claim = await create(doomed, ta.Header(name="orphan"))
                await create_closed(doomed, name="tidy")
                assert await listed_names(survivor, unattended=True) == []
            assert await listed_names(survivor, unattended=True) == ["orphan"]
            assert not (await survivor.claim(claim.token, False)).was_clean
            assert await listed_names(survivor, unattended=True) == []

    async def test_a_fence_stops_late_writes_and_can_be_repeated(self, store: Store) -> None:
        async with connect(store) as connection:
            claim = await create(connection, ta.Header())
            await write(connection, claim, 0, [b"a"])
            fenced = await connection.fence(claim)
            assert fenced is not None
            assert (fenced.epoch, fenced.next_offset) == (claim.epoch + 1, 1)
            assert await connection.fence(claim) == fenced
            with pytest.raises(ta.SessionLostError):
                await write(connection, claim, 1, [b"late"])
            await write(connection, fenced, 1, [b"b"])

    async def test_one_lost_session_fails_no_other_write(self, store: Store) -> None:
        async with connect(store) as connection, connect(store) as other:
            claims = [await create(connection, ta.Header()) for _ in range(9)]
            await other.claim(claims[4].token, True)
            refused = []

            async def write_or_note_refusal(claim: Claim) -> None:
                try:
                    await write(connection, claim, 0, [b"a", b"b"])
                except ta.SessionLostError:
                    refused.append(claim)

            async with trio.open_nursery() as nursery:
                for claim in claims:
                    nursery.start_soon(write_or_note_refusal, claim)
            assert refused == [claims[4]]
            assert [len(await records_of(other, claim)) for claim in claims] == [2, 2, 2, 2, 0, 2, 2, 2, 2]

    async def test_listing_is_newest_first_filtered_and_paged(self, store: Store) -> None:
        async with connect(store) as connection:
            root = await create_closed(connection, name="root", created_at=5)
            fork = await create_closed(
                connection, name="fork", created_at=9, parent_id=root.id, origin="fork"
            )
            await create_closed(connection, name="spawn", created_at=9, parent_id=root.id, origin="spawn")
            await create_closed(connection, name="old", created_at=1)
            assert await listed_names(connection) == ["spawn", "fork", "root", "old"]
            assert await listed_names(connection, limit=1) == ["spawn"]
            assert await listed_names(connection, before=(9, fork.id), limit=1) == ["root"]
            assert await listed_names(connection, parent=root.id) == ["spawn", "fork"]
            assert await listed_names(connection, origin="fork") == ["fork"]

    async def test_deleting_spares_descendants_and_open_sessions(self, store: Store) -> None:
        async with connect(store) as connection, connect(store) as other:
            root = await create_closed(connection, b"a")
            child = await create_closed(connection, parent=Parent(root.token, 1), parent_id=root.id)
            with pytest.raises(ta.HasDescendantsError, match=str(child.id)):
                await delete(connection, root.token)
            claim = await other.claim(child.token, False)
            for deleter in (connection, other):
                with pytest.raises(ta.SessionBusyError):
                    await delete(deleter, root.token, cascade=True)
            assert await records_of(connection, claim) == [b"a"]
            await other.release(child.id, claim.epoch, True)
            assert sorted(await delete(connection, root.token, cascade=True)) == sorted(
                [root.token, child.token]
            )
            assert await listed_names(connection) == []

    async def test_a_deleted_sessions_token_never_comes_back(self, store: Store) -> None:
        async with connect(store) as connection:
            old = await create_closed(connection, b"old", name="again")
            await connection.save_checkpoint(old.token, "count", b"1", 1)
            await post(connection, old.token, b"post")
            await delete(connection, old.token)
            new = await create(connection, ta.Header(id=old.id, name="again"))
            assert new.token != old.token
            assert (await records_of(connection, new), await connection.posts(new.token)) == ([], [])
            assert await connection.load_checkpoint(old.token, "count") is None
            with pytest.raises(ta.SessionNotFoundError):
                await connection.read(old.token, 0, 1)
            with pytest.raises(ta.SessionNotFoundError):
                await connection.claim(old.token, True)
            with pytest.raises(ta.SessionNotFoundError):
                await connection.tree(old.token, True)
            with pytest.raises(ta.SessionNotFoundError):
                await connection.save_checkpoint(old.token, "count", b"2", 1)
            with pytest.raises(ta.SessionNotFoundError):
                await post(connection, old.token, b"late")
            with pytest.raises(ta.SessionNotFoundError):
                await create(connection, ta.Header(parent_id=old.id), [], Parent(old.token, 1))

    async def test_another_host_hears_of_writes_posts_and_deletions(self, store: Store) -> None:
        async with ta.open_host(store) as owner, ta.open_host(store) as other:
            session = await owner.create(name="watched")
            with trio.fail_after(30):
                async with other.follow("watched") as feed, session.follow() as own:

                    async def later(call: Any, *arguments: object) -> None:
                        await trio.sleep(0.1)  # So that the follower is waiting by then.
                        await call(*arguments)

                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(later, session.add, ta.Message.user("hello"))
                        assert await anext(feed) == await anext(own)
                        await other.post("watched", ta.events.SESSION_TITLE, ta.events.Title("posted"))
                        assert (await anext(feed)).read(ta.events.SESSION_TITLE).title == "posted"
                        await session.aclose()
                        nursery.start_soon(later, owner.delete, "watched")
                        with pytest.raises(ta.SessionNotFoundError):
                            await anext(feed)

    async def test_a_tree_has_each_descendant_once_and_may_stop_at_forks(self, store: Store) -> None:
        async with connect(store) as connection:

            async def names(root: SessionInfo, forks: bool) -> list[str]:
                return sorted(str(info.name) for info in await connection.tree(root.token, forks))

            root = await create_closed(connection, name="root")
            child = await create_closed(connection, name="child", parent_id=root.id, origin="spawn")
            fork = await create_closed(connection, name="fork", parent_id=root.id, origin="fork")
            await create_closed(connection, name="grandchild", parent_id=child.id)
            await create_closed(connection, name="under the fork", parent_id=fork.id, origin="spawn")
            stranger = await create_closed(connection, name="stranger")
            assert await names(root, True) == ["child", "fork", "grandchild", "root", "under the fork"]
            assert await names(root, False) == ["child", "grandchild", "root"]
            assert await names(fork, False) == ["fork", "under the fork"]
            assert await connection.tree(stranger.token, True) == [stranger]

    async def test_a_ring_of_parents_is_a_tree_all_the_same(self, store: Store) -> None:
        """Restored headers can name any parent."""
        second_id = ta.SessionId.create()
        async with connect(store) as connection:
            first = await create_closed(connection, parent_id=second_id)
            second = await create_closed(connection, id=second_id, parent_id=first.id)
            assert await connection.tree(first.token, True) in ([first, second], [second, first])

    async def test_knocks_are_counted_and_leave_the_claim_alone(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as owner, connect(store) as waiter:
            claim = await create(owner, header)
            bystander = await create_closed(owner)
            for count in (1, 2):
                await waiter.knock(claim.token)
                assert (await info_of(owner, header.id)).knocks == count
            assert (await info_of(owner, bystander.id)).knocks == 0
            await write(owner, claim, 0, [b"a"])

    async def test_a_knock_for_a_deleted_session_is_refused(self, store: Store) -> None:
        async with connect(store) as connection:
            token = (await create_closed(connection)).token
            await delete(connection, token)
            with pytest.raises(ta.SessionNotFoundError):
                await connection.knock(token)
