"""What each optional ability of a store must do, as tests."""

import itertools
from collections.abc import Sequence
from typing import cast

import pytest

import tether_actors as ta
from tether_actors.log.values.event import record_of
from tether_actors.stores import Measuring, Packed, Packing, Parent, Store
from tether_actors.testing.contract import connect


def _log(length: int) -> list[bytes]:
    return [record_of(ta.Event("test/number", seq, 0, seq)) for seq in range(length)]


async def _pack_all(connection: Packing, token: int) -> list[Packed]:
    pages: list[Packed] = []
    while more := await connection.pack(token):
        pages += more
    return pages


async def _as_kept(connection: Packing, token: int, start: int, stop: int) -> Sequence[bytes]:
    records: list[bytes] = []
    while start < stop:
        runs, _ = await connection.read_runs(token, start, stop)
        assert runs
        for run in runs:
            assert run.first <= start < run.stop <= stop
            records += run.records(start)
            start = run.stop
    return records


class MeasuringContract:
    """Use it as `StoreContract`."""

    pytestmark = pytest.mark.trio

    async def test_lengths_are_those_of_the_sessions_that_exist(self, store: Store) -> None:
        async with connect(store) as writer, connect(store) as reader:
            lengths = cast(Measuring, reader).lengths
            root = await writer.create(ta.Header(), [b"a"], None)
            fork = await writer.create(ta.Header(), [], Parent(root.token, 1))
            await writer.write(root, 1, [b"b"])
            assert await lengths([root.token, fork.token, fork.token + 99]) == {root.token: 2, fork.token: 1}
            assert await lengths([]) == {}


class PackingContract:
    """Use it as `StoreContract`."""

    pytestmark = pytest.mark.trio

    async def test_packing_changes_nothing_that_is_read_from_a_session_or_its_fork(
        self, store: Store
    ) -> None:
        log = _log(5000)
        async with connect(store) as connection, connect(store) as other:
            root = await connection.create(ta.Header(), log[:2500], None)
            fork = await connection.create(ta.Header(), log[1500:], Parent(root.token, 1500))
            for claim in (root, fork):
                pages = await _pack_all(cast(Packing, other), claim.token)
                assert pages
                assert all(page.records(page.first) == log[page.first : page.stop] for page in pages)
            await connection.write(root, 2500, log[2500:])
            for claim, start in itertools.product((root, fork), (0, 1023, 1499, 1500, 2100, 4990)):
                for stop in (start + 1, min(start + 1100, 5000), 5000):
                    assert (await connection.read(claim.token, start, stop - start)).records == log[
                        start:stop
                    ]
                    assert (
                        await _as_kept(cast(Packing, connection), claim.token, start, stop) == log[start:stop]
                    )

    async def test_what_is_not_a_sound_record_is_left_as_it_is(self, store: Store) -> None:
        log = _log(3000)
        log[1100] = b"damaged"
        async with connect(store) as connection:
            token = (await connection.create(ta.Header(), log, None)).token
            await _pack_all(cast(Packing, connection), token)
            assert (await connection.read(token, 0, 3000)).records == log

    async def test_a_packed_session_can_be_deleted(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as connection:
            token = (await connection.create(header, _log(1500), None)).token
            await _pack_all(cast(Packing, connection), token)
            await connection.release(header.id, None, True)
            await connection.delete(token, False)
            with pytest.raises(ta.SessionNotFoundError):
                await cast(Packing, connection).read_runs(token, 0, 1500)
