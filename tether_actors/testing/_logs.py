"""What a store must do to read logs, and to keep what is derived from them."""

import itertools
from collections.abc import Sequence

import pytest

import tether_actors as ta
from tether_actors.log.values.event import record_of
from tether_actors.stores import Connection, Packed, Parent, Rewrite, SessionInfo, Store
from tether_actors.testing._calls import (
    connect,
    create,
    create_closed,
    delete,
    records_of,
    write,
)


def _log(length: int) -> list[bytes]:
    return [record_of(ta.Event("test/number", seq, 0, seq)) for seq in range(length)]


def _appending(info: SessionInfo, record: bytes) -> Rewrite:
    return Rewrite(
        info=info,
        children=frozenset(),
        must_be_closed=True,
        records={},
        appended=[record],
        posts={},
        title=None,
    )


async def _pack_all(connection: Connection, token: int) -> list[Packed]:
    pages: list[Packed] = []
    while more := await connection.pack(token):
        pages += more
    return pages


async def _as_kept(connection: Connection, token: int, start: int, stop: int) -> Sequence[bytes]:
    records: list[bytes] = []
    while start < stop:
        runs, _ = await connection.read_runs(token, start, stop)
        assert runs
        for run in runs:
            assert run.first <= start < run.stop <= stop
            records += run.records(start)
            start = run.stop
    return records


class ReadingTests:
    async def test_records_are_opaque_and_paged(self, store: Store) -> None:
        records = [bytes(range(256)), b"\0", b"x" * 300_000, *(b"%d" % n for n in range(700))]
        async with connect(store) as connection:
            claim = await create(connection, ta.Header(), records[:1])
            await write(connection, claim, 1, records[1:])
            assert await records_of(connection, claim) == records
            assert await records_of(connection, claim, 3, 2) == records[3:5]
            page = await connection.read(claim.token, len(records), 5)
            assert (list(page.records), page.next_offset) == ([], len(records))

    async def test_a_fork_reads_its_share_of_each_ancestor(self, store: Store) -> None:
        async with connect(store) as connection:
            root = await create(connection, ta.Header(), [b"a", b"b", b"c"])
            child = await create(connection, ta.Header(), [b"d", b"e"], Parent(root.token, 2))
            await write(connection, root, 3, [b"later"])
            for shared, expected in ((3, b"abdf"), (2, b"abf"), (1, b"af"), (0, b"f")):
                grandchild = await create(connection, ta.Header(), [b"f"], Parent(child.token, shared))
                assert grandchild.next_offset == len(expected)
                for start, limit in itertools.product(range(len(expected)), (1, 2, 9)):
                    found = await records_of(connection, grandchild, start, limit)
                    assert b"".join(found) == expected[start : start + limit]

    async def test_lengths_are_those_of_the_sessions_that_exist(self, store: Store) -> None:
        async with connect(store) as writer, connect(store) as reader:
            root = await create(writer, ta.Header(), [b"a"])
            fork = await create(writer, ta.Header(), [], Parent(root.token, 1))
            await write(writer, root, 1, [b"b"])
            assert await reader.lengths([root.token, fork.token, fork.token + 99]) == {
                root.token: 2,
                fork.token: 1,
            }
            assert await reader.lengths([]) == {}

    async def test_packing_changes_nothing_that_is_read_from_a_session_or_its_fork(
        self, store: Store
    ) -> None:
        log = _log(5000)
        async with connect(store) as connection, connect(store) as other:
            root = await create(connection, ta.Header(), log[:2500])
            fork = await create(connection, ta.Header(), log[1500:], Parent(root.token, 1500))
            for claim in (root, fork):
                pages = await _pack_all(other, claim.token)
                assert all(page.records(page.first) == log[page.first : page.stop] for page in pages)
            await write(connection, root, 2500, log[2500:])
            for claim, start in itertools.product((root, fork), (0, 1023, 1499, 1500, 2100, 4990)):
                for stop in (start + 1, min(start + 1100, 5000), 5000):
                    assert (await connection.read(claim.token, start, stop - start)).records == log[
                        start:stop
                    ]
                    assert await _as_kept(connection, claim.token, start, stop) == log[start:stop]

    async def test_what_is_not_a_sound_record_is_left_as_it_is(self, store: Store) -> None:
        log = _log(3000)
        log[1100] = b"damaged"
        async with connect(store) as connection:
            token = (await create(connection, ta.Header(), log)).token
            await _pack_all(connection, token)
            assert (await connection.read(token, 0, 3000)).records == log

    async def test_a_packed_session_can_be_deleted(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as connection:
            token = (await create(connection, header, _log(1500))).token
            await _pack_all(connection, token)
            await connection.release(header.id, None, True)
            await delete(connection, token)
            with pytest.raises(ta.SessionNotFoundError):
                await connection.read_runs(token, 0, 1500)


class CheckpointTests:
    async def test_a_checkpoint_replaces_the_last_under_its_key(self, store: Store) -> None:
        async with connect(store) as connection:
            token = (await create_closed(connection)).token
            for key, state in (("a", b"1"), ("b", b"2"), ("a", b"\0")):
                await connection.save_checkpoint(token, key, state, 0)
            assert [await connection.load_checkpoint(token, key) for key in "abc"] == [b"\0", b"2", None]

    async def test_one_made_before_a_rewrite_is_dropped_and_never_kept_again(self, store: Store) -> None:
        log = _log(4)
        async with connect(store) as connection, connect(store) as other:
            info = await create_closed(connection, *log[:2])
            await other.save_checkpoint(info.token, "key", b"old", 2)
            assert await connection.rewrite([_appending(info, log[2])])
            assert await other.load_checkpoint(info.token, "key") is None
            await other.save_checkpoint(info.token, "key", b"late", 2)
            assert await other.load_checkpoint(info.token, "key") is None
            await write(other, await other.claim(info.token, False), 3, log[3:])
            await other.save_checkpoint(info.token, "key", b"new", 3)
            await other.save_checkpoint(info.token, "key", b"later still", 2)
            assert await connection.load_checkpoint(info.token, "key") == b"new"

    async def test_a_rewrite_of_a_session_that_has_changed_since_does_nothing(self, store: Store) -> None:
        log = _log(3)
        async with connect(store) as connection:
            info = await create_closed(connection, log[0])
            claim = await connection.claim(info.token, False)
            await write(connection, claim, 1, [log[1]])
            await connection.release(info.id, claim.epoch, True)
            await connection.save_checkpoint(info.token, "key", b"kept", 2)
            assert not await connection.rewrite([_appending(info, log[2])])
            assert await records_of(connection, claim) == log[:2]
            assert await connection.load_checkpoint(info.token, "key") == b"kept"
