"""What each optional ability of a store must do, as tests."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import pytest

import tether_actors as ta
from tether_actors.log.values.event import record_of
from tether_actors.stores import Connection, Mark, Measuring, Packed, Packing, Parent, Scheduling, Store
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


class SchedulingContract:
    """Use it as `StoreContract`."""

    pytestmark = pytest.mark.trio

    async def test_a_mark_is_kept_with_its_write_or_not_at_all(self, store: Store) -> None:
        header = ta.Header()
        async with connect(store) as connection:
            claim, able = await connection.create(header, [], None), cast(Scheduling, connection)
            await able.write_marked(claim, 0, [b"a"], Mark("parked", 2))
            with pytest.raises(ta.SessionLostError):
                await able.write_marked(claim, 5, [b"b"], Mark("due", 3))
            await connection.write(claim, 1, [b"c"])
            assert await _mark(connection, header) == ("parked", 2)
            await able.post_waking(claim.token, b"post", 3)
            assert await _mark(connection, header) == ("due", 5)
            await connection.drop_post((await connection.posts())[0].id)
            assert await _mark(connection, header) == ("parked", 2)

    async def test_due_sessions_are_listed_for_the_hosts_that_can_claim_them(self, store: Store) -> None:
        async with connect(store) as survivor:
            async with connect(store) as owner:
                for name in ("due", "running", "idle", "stopped", "posted to"):
                    claim = await owner.create(ta.Header(name=name), [], None)
                    if name == "posted to":
                        await cast(Scheduling, survivor).post_waking(claim.token, b"post", 0)
                    else:
                        await cast(Scheduling, owner).write_marked(claim, 0, [b"a"], Mark(cast(Any, name)))
                assert (await _due(owner), await _due(survivor)) == (["due", "posted to"], [])
            assert sorted(await _due(survivor)) == ["due", "posted to", "running"]
            assert len(await cast(Scheduling, survivor).list_due({}, 2)) == 2

    async def test_labels_choose_among_them_and_are_inherited(self, store: Store) -> None:
        labels = {"user": "'; -- %s ? $", "kind": "chat"}
        async with connect(store) as connection:
            if not hasattr(able := cast(Any, connection), "create_labelled"):
                pytest.skip("the store has no labels")
            root = await able.create_labelled(ta.Header(name="root"), [], None, labels)
            child = await connection.create(ta.Header(name="child"), [], Parent(root.token, 0))
            other = await able.create_labelled(
                ta.Header(name="other"), [], Parent(root.token, 0), {"user": "bo"}
            )
            for claim in (root, child, other):
                await able.post_waking(claim.token, b"post", 1)
            assert await _due(connection, **labels) == ["root", "child"]
            assert await _due(connection, user="bo", kind="chat") == ["other"]


async def _mark(connection: Connection, header: ta.Header) -> object:
    info = await connection.find(header.id, None)
    return info and (info.status, info.inbox_size)


async def _due(connection: Connection, **labels: str) -> list[str]:
    return [str(info.name) for info in await cast(Scheduling, connection).list_due(labels, 100)]
