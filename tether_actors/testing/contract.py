"""What every store must do, as tests."""

import itertools
from contextlib import AbstractAsyncContextManager
from typing import Any

import pytest
import trio

import tether_actors as ta
from tether_actors.stores import Claim, Connection, Listing, Parent, SessionInfo, Store

_host_ids = itertools.count(2**61)


def connect(store: Store) -> AbstractAsyncContextManager[Connection]:
    return store.connect(next(_host_ids), lambda token: None)


async def _records(connection: Connection, claim: Claim, start: int = 0, limit: int = 10_000) -> list[bytes]:
    return list((await connection.read(claim.token, start, limit)).records)


async def _closed(
    connection: Connection, *records: bytes, parent: Parent | None = None, **fields: Any
) -> SessionInfo:
    header = ta.Header(**fields)
    claim = await connection.create(header, records, parent)
    await connection.release(header.id, claim.epoch, True)
    info = await connection.find(header.id, None)
    assert info is not None
    return info


async def _names(connection: Connection, **listing: Any) -> list[str | None]:
    return [info.name for info in await connection.list_sessions(Listing(**listing))]


class StoreContract:
    """Subclass it under a name that pytest collects, with a fixture `store` that gives an empty store."""

    pytestmark = pytest.mark.trio

    async def test_a_header_comes_back_equal_by_id_or_name(self, store: Store) -> None:
        header = ta.Header(name="'; -- %s ? 会话", cwd="/a\0b", metadata={"a\0": [1, 2**63, None]})
        async with connect(store) as writer:
            await writer.create(header, [b"a"], None)
        async with connect(store) as reader:
            for info in (await reader.find(header.id, None), await reader.find(None, header.name)):
                assert info is not None
                assert (info.header, info.next_offset) == (header, 1)
            assert await reader.find(ta.SessionId.create(), "other") is None

    async def test_the_id_is_tried_before_the_name(self, store: Store) -> None:
        async with connect(store) as connection:
            first = await _closed(connection)
            await _closed(connection, name=str(first.id))
            assert await connection.find(first.id, str(first.id)) == first

    async def test_ids_and_names_are_unique(self, store: Store) -> None:
        async with connect(store) as connection:
            first = await _closed(connection, name="taken")
            for header in (ta.Header(id=first.id), ta.Header(name="taken")):
                with pytest.raises(ta.SessionExistsError):
                    await connection.create(header, [b"x"], None)
            assert await _names(connection) == ["taken"]

    async def test_records_are_opaque_and_paged(self, store: Store) -> None:
        records = [bytes(range(256)), b"\0", b"x" * 300_000, *(b"%d" % n for n in range(700))]
        async with connect(store) as connection:
            claim = await connection.create(ta.Header(), records[:1], None)
            await connection.write(claim, 1, records[1:])
            assert await _records(connection, claim) == records
            assert await _records(connection, claim, 3, 2) == records[3:5]
            page = await connection.read(claim.token, len(records), 5)
            assert (list(page.records), page.next_offset) == ([], len(records))

    async def test_a_write_at_the_wrong_offset_stores_nothing(self, store: Store) -> None:
        async with connect(store) as connection:
            claim = await connection.create(ta.Header(), [b"a"], None)
            for start in (0, 2):
                with pytest.raises(ta.SessionLostError):
                    await connection.write(claim, start, [b"b", b"c"])
            assert await _records(connection, claim) == [b"a"]

    async def test_a_live_owner_keeps_a_session_until_a_takeover(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as first, connect(store) as second:
            old = await first.create(header, [], None)
            with pytest.raises(ta.SessionBusyError):
                await second.claim(old.token, False)
            new = await second.claim(old.token, True)
            assert new.epoch > old.epoch
            assert not new.was_clean
            with pytest.raises(ta.SessionLostError):
                await first.write(old, 0, [b"late"])
            assert await first.fence(old) is None
            await first.release(header.id, None, True)
            await second.write(new, 0, [b"new"])
            assert await _records(first, old) == [b"new"]

    async def test_an_old_epoch_of_the_same_host_can_neither_write_nor_release(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as connection:
            old = await connection.create(header, [], None)
            new = await connection.claim(old.token, False)
            with pytest.raises(ta.SessionLostError):
                await connection.write(old, 0, [b"late"])
            await connection.release(header.id, old.epoch, True)
            await connection.write(new, 0, [b"new"])

    @pytest.mark.parametrize("clean", [True, False])
    async def test_a_release_ends_the_claim_and_says_how(self, store: Store, clean: bool) -> None:
        header = ta.Header()
        async with connect(store) as first, connect(store) as second:
            claim = await first.create(header, [b"a"], None)
            await first.release(header.id, claim.epoch, clean)
            with pytest.raises(ta.SessionLostError):
                await first.write(claim, 1, [b"late"])
            again = await second.claim(claim.token, False)
            assert (again.was_clean, again.next_offset) == (clean, 1)

    @pytest.mark.parametrize("clean", [True, False])
    async def test_a_release_with_no_epoch_ends_any_claim_of_this_host(
        self, store: Store, clean: bool
    ) -> None:
        header = ta.Header()
        async with connect(store) as first, connect(store) as second:
            token = (await first.create(header, [], None)).token
            await first.claim(token, False)
            await first.release(header.id, None, clean)
            info = await second.find(header.id, None)
            assert info is not None
            assert (info.owner is None) == clean
            assert (await second.claim(token, False)).was_clean == clean

    async def test_a_dead_owner_holds_nothing(self, store: Store) -> None:
        async with connect(store) as survivor:
            async with connect(store) as doomed:
                claim = await doomed.create(ta.Header(name="orphan"), [], None)
                await _closed(doomed, name="tidy")
                assert await _names(survivor, unattended=True) == []
            assert await _names(survivor, unattended=True) == ["orphan"]
            assert not (await survivor.claim(claim.token, False)).was_clean
            assert await _names(survivor, unattended=True) == []

    async def test_a_fence_stops_late_writes_and_can_be_repeated(self, store: Store) -> None:
        async with connect(store) as connection:
            claim = await connection.create(ta.Header(), [], None)
            await connection.write(claim, 0, [b"a"])
            fenced = await connection.fence(claim)
            assert fenced is not None
            assert (fenced.epoch, fenced.next_offset) == (claim.epoch + 1, 1)
            assert await connection.fence(claim) == fenced
            with pytest.raises(ta.SessionLostError):
                await connection.write(claim, 1, [b"late"])
            await connection.write(fenced, 1, [b"b"])

    async def test_one_lost_session_fails_no_other_write(self, store: Store) -> None:
        async with connect(store) as connection, connect(store) as other:
            claims = [await connection.create(ta.Header(), [], None) for _ in range(9)]
            await other.claim(claims[4].token, True)
            refused = []

            async def write(claim: Claim) -> None:
                try:
                    await connection.write(claim, 0, [b"a", b"b"])
                except ta.SessionLostError:
                    refused.append(claim)

            async with trio.open_nursery() as nursery:
                for claim in claims:
                    nursery.start_soon(write, claim)
            assert refused == [claims[4]]
            assert [len(await _records(other, claim)) for claim in claims] == [2, 2, 2, 2, 0, 2, 2, 2, 2]

    async def test_a_fork_reads_its_share_of_each_ancestor(self, store: Store) -> None:
        async with connect(store) as connection:
            root = await connection.create(ta.Header(), [b"a", b"b", b"c"], None)
            child = await connection.create(ta.Header(), [b"d", b"e"], Parent(root.token, 2))
            await connection.write(root, 3, [b"later"])
            for shared, expected in ((3, b"abdf"), (2, b"abf"), (1, b"af"), (0, b"f")):
                grandchild = await connection.create(ta.Header(), [b"f"], Parent(child.token, shared))
                assert grandchild.next_offset == len(expected)
                for start, limit in itertools.product(range(len(expected)), (1, 2, 9)):
                    found = await _records(connection, grandchild, start, limit)
                    assert b"".join(found) == expected[start : start + limit]

    async def test_listing_is_newest_first_filtered_and_paged(self, store: Store) -> None:
        async with connect(store) as connection:
            root = await _closed(connection, name="root", created_at=5)
            fork = await _closed(connection, name="fork", created_at=9, parent_id=root.id, origin="fork")
            await _closed(connection, name="spawn", created_at=9, parent_id=root.id, origin="spawn")
            await _closed(connection, name="old", created_at=1)
            assert await _names(connection) == ["spawn", "fork", "root", "old"]
            assert await _names(connection, limit=1) == ["spawn"]
            assert await _names(connection, before=fork.header, limit=1) == ["root"]
            assert await _names(connection, parent=root.id) == ["spawn", "fork"]
            assert await _names(connection, origin="fork") == ["fork"]

    async def test_deleting_spares_descendants_and_open_sessions(self, store: Store) -> None:
        async with connect(store) as connection, connect(store) as other:
            root = await _closed(connection, b"a")
            child = await _closed(connection, parent=Parent(root.token, 1), parent_id=root.id)
            with pytest.raises(ta.HasDescendantsError, match=str(child.id)):
                await connection.delete(root.token, False)
            claim = await other.claim(child.token, False)
            for deleter in (connection, other):
                with pytest.raises(ta.SessionBusyError):
                    await deleter.delete(root.token, True)
            assert await _records(connection, claim) == [b"a"]
            await other.release(child.id, claim.epoch, True)
            assert sorted(await connection.delete(root.token, True)) == sorted([root.token, child.token])
            assert await _names(connection) == []

    async def test_a_deleted_sessions_token_never_comes_back(self, store: Store) -> None:
        async with connect(store) as connection:
            old = await _closed(connection, b"old", name="again")
            await connection.save_checkpoint(old.token, "count", b"1")
            await connection.post(old.token, b"post")
            await connection.delete(old.token, False)
            new = await connection.create(ta.Header(id=old.id, name="again"), [], None)
            assert new.token != old.token
            assert (await _records(connection, new), await connection.posts()) == ([], [])
            assert await connection.load_checkpoint(old.token, "count") is None
            with pytest.raises(ta.SessionNotFoundError):
                await connection.read(old.token, 0, 1)
            with pytest.raises(ta.SessionNotFoundError):
                await connection.claim(old.token, True)
            with pytest.raises(ta.SessionNotFoundError):
                await connection.post(old.token, b"late")
            with pytest.raises(ta.SessionNotFoundError):
                await connection.create(ta.Header(parent_id=old.id), [], Parent(old.token, 1))

    async def test_posts_wait_for_the_owner_in_order(self, store: Store) -> None:
        async with connect(store) as sender, connect(store) as owner:
            info = await _closed(sender, name="addressee")
            await sender.post(info.token, b"first")
            await sender.post(info.token, b"second")
            assert await _names(sender, unattended=True) == ["addressee"]
            assert (await owner.claim(info.token, False)).has_posts
            assert await sender.posts() == []
            first, second = await owner.posts()
            assert (first.token, first.record, second.record) == (info.token, b"first", b"second")
            await owner.drop_post(first.id)
            await owner.drop_post(first.id)
            assert await owner.posts() == [second]

    async def test_a_checkpoint_replaces_the_last_under_its_key(self, store: Store) -> None:
        async with connect(store) as connection:
            token = (await _closed(connection)).token
            for key, state in (("a", b"1"), ("b", b"2"), ("a", b"\0")):
                await connection.save_checkpoint(token, key, state)
            assert [await connection.load_checkpoint(token, key) for key in "abc"] == [b"\0", b"2", None]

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
