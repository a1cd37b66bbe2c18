import random
from collections import Counter

import attrs
import pytest

import tether_actors as ta
from tests.support import Rigged, users
from tether_actors import Message, Reducer, events
from tether_actors.stores import MemoryStore


class Texts:
    """A reducer of the users' texts, and the seqs that it has been given since `folded` was last read."""

    def __init__(self, version=1, **options):
        self._seqs = []
        self.reducer = Reducer("texts", version, [], self._step, **options)

    def _step(self, state, event):
        self._seqs.append(event.seq)
        if event.is_a(events.USER_MESSAGE):
            state.append(event.read(events.USER_MESSAGE).text)
        return state

    def folded(self):
        seqs, self._seqs = self._seqs, []
        return seqs


def test_a_snapshot_folds_from_the_nearest_earlier_state():
    log, texts = ta.Log.create(), Texts()
    snapshots = [log.snapshot() for text in "abcd" if log.add(Message.user(text))]
    for index, expected, folded in [(1, "ab", [0, 1]), (3, "abcd", [2, 3]), (2, "abc", [2]), (0, "a", [0])]:
        assert snapshots[index].reduce(texts.reducer) == list(expected)
        assert texts.folded() == folded
    assert snapshots[3].reduce(texts.reducer) == list("abcd")
    assert texts.folded() == []


def test_old_snapshots_and_other_reducers_do_not_evict_the_live_state():
    log, texts = ta.Log.create(), Texts()
    snapshots = [log.snapshot() for _ in range(50) if log.add(Message.user("x"))]
    snapshots[-1].reduce(texts.reducer)
    for snapshot in snapshots:
        snapshot.reduce(texts.reducer)
        snapshot.reduce(Texts().reducer)
    assert texts.folded() == [*range(50), *range(49)]


def test_changing_a_result_spoils_nothing():
    log, texts = ta.Log.create(), Texts()
    for expected in [], ["a"], ["a", "a"]:
        log.snapshot().reduce(texts.reducer).append("spoilt")
        log.snapshot().reduce(texts.reducer).append("spoilt")
        assert log.snapshot().reduce(texts.reducer) == expected
        log.add(Message.user("a"))


async def async_step(state, event):
    return state


@pytest.mark.parametrize(
    "arguments",
    [("", 1, 0, max), ("k", -1, 0, max), ("k", "1", 0, max), ("k", 1, 0, 0), ("k", 1, 0, async_step)],
)
def test_a_bad_reducer_is_refused(arguments):
    with pytest.raises(ta.ArgumentError):
        Reducer(*arguments)


async def test_a_reducer_that_raises_fails_only_its_own_read(host, session):
    def step(state, event):
        state.append(1 // (event.seq - 1))
        return state

    reducer = Reducer("fragile", 1, [], step)
    await session.add(Message.user("a"))
    early = await session.snapshot()
    assert early.reduce(reducer) == await host.reduce(session.id, reducer) == [-1]
    await session.add(*users("b", "c"))
    with pytest.raises(ZeroDivisionError, match="'fragile', on 'user/message' at seq 1"):
        (await session.snapshot()).reduce(reducer)
    with pytest.raises(ZeroDivisionError, match="at seq 1"):
        await host.reduce(session.id, reducer)
    assert (await session.add(Message.user("d")))[0].seq == 3
    assert early.reduce(reducer) == [-1]


@pytest.mark.parametrize("own_only", [False, True])
@pytest.mark.slow
async def test_live_cold_and_checkpointed_results_agree_for_any_log_and_cut(store, own_only):
    async with ta.open_host(store) as host:
        for seed in range(10):
            rng, reducer = random.Random(seed), Texts(own_only=own_only).reducer
            session, snapshots = await host.create(), []
            for _ in range(15):
                if rng.random() < 0.2:
                    session = await session.fork(rng.randint(0, (await session.snapshot()).next_offset))
                await session.add(*users(*rng.choices("abc\0é", k=rng.randint(1, 3))))
                snapshots.append(await session.snapshot())
                if rng.random() < 0.5:
                    assert await host.reduce(session.id, reducer) == said(snapshots[-1], own_only), seed
                live = rng.choice(snapshots)
                cold = ta.Log.restore(live.header, live.events).snapshot()
                assert live.reduce(reducer) == cold.reduce(reducer) == said(live, own_only), seed


def said(snapshot, own_only):
    return [message.text for seq, message in snapshot.entries() if not own_only or snapshot.is_own_seq(seq)]


async def test_another_host_reads_only_the_tail(store):
    texts = Texts()
    async with ta.open_host(store) as host:
        session = await host.create(name="s")
        await session.add(*users(*"a" * 2500))
        await host.reduce("s", texts.reducer)
        assert texts.folded() == list(range(2500))
        await session.add(Message.user("b"))
    rig = Rigged(store)
    async with ta.open_host(rig) as host:
        for _ in range(2):
            assert await host.reduce("s", texts.reducer) == [*"a" * 2500, "b"]
    assert min(call[2] for call in rig.calls if call[0] == "read") == 2499


DAMAGE = {
    "missing": lambda stored: None,
    "empty": lambda stored: b"",
    "cut": lambda stored: stored[:-3],
    "changed": lambda stored: stored.replace(b'"a"', b'"z"'),
    "not bytes": lambda stored: "text",
    "unreadable": lambda stored: 1 / 0,
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_checkpoint_costs_one_refold(store, damage):
    async def damaged(call):
        return DAMAGE[damage](await call())

    rig, texts = Rigged(store), Texts()
    async with ta.open_host(rig) as host:
        await (await host.create(name="s")).add(*users("a", "b"))
        await host.reduce("s", texts.reducer)
        rig.once("load_checkpoint", damaged)
        for _ in range(2):
            assert await host.reduce("s", texts.reducer) == ["a", "b"]
    assert texts.folded() == [0, 1, 0, 1]


async def test_a_checkpoint_that_cannot_be_saved_fails_nothing():
    async def full(call):
        raise OSError("no space left")

    async with ta.open_host(Rigged(save_checkpoint=full)) as host:
        await (await host.create(name="s")).add(Message.user("a"))
        assert await host.reduce("s", Texts().reducer) == ["a"]


@pytest.mark.parametrize("change", [{"version": 0}, {"version": 2}, {"own_only": True}])
async def test_an_outdated_checkpoint_costs_one_refold(store, change):
    async with ta.open_host(store) as host:
        await (await host.create(name="s")).add(Message.user("a"))
        await host.reduce("s", Reducer("texts", 1, [], lambda state, event: ["old"]))
        texts = Texts(**change)
        for _ in range(2):
            assert await host.reduce("s", texts.reducer) == ["a"]
        assert texts.folded() == [0]


async def test_an_id_that_is_deleted_and_used_again_starts_afresh(store):
    rig, reducer, id = Rigged(store), Texts().reducer, ta.SessionId.create()
    async with ta.open_host(rig) as host:
        async with await host.create(id=id) as session:
            await session.add(Message.user("old"))
        assert await host.reduce(id, reducer) == ["old"]
        stale = next(call[3] for call in rig.calls if call[0] == "save_checkpoint")
        await host.delete(id)
        with pytest.raises(ta.SessionNotFoundError):
            await host.reduce(id, reducer)
        await (await host.create(id=id)).add(*users("new", "newer"))
        assert await host.reduce(id, reducer) == ["new", "newer"]

        async def left_behind(call):
            return stale

        rig.once("load_checkpoint", left_behind)
        assert await host.reduce(id, reducer) == ["new", "newer"]


async def test_a_reader_that_is_overtaken_does_not_refold(store):
    async def overtake(call):
        await session.add(Message.user("b"))
        await host.reduce("s", texts.reducer)
        return await call()

    rig, texts = Rigged(store), Texts()
    async with ta.open_host(rig) as host:
        session = await host.create(name="s")
        await session.add(Message.user("a"))
        rig.once("load_checkpoint", overtake)
        assert await host.reduce("s", texts.reducer) == ["a", "b"]
    assert texts.folded() == [0, 1]


async def test_a_checkpoint_past_the_end_of_the_log_is_not_believed():
    store, reducer = MemoryStore(), Texts().reducer
    async with ta.open_host(store) as host:
        async with await host.create(name="s") as session:
            await session.add(*users("a", "b"))
        await host.reduce("s", reducer)
        store._by_token[1].records.pop()
        assert await host.reduce("s", reducer) == ["a"]
        async with await host.open("s") as session:
            await session.add(*users("c", "d"))
        assert await host.reduce("s", reducer) == ["a", "c", "d"]


@attrs.frozen
class Seen:
    seqs: tuple[int, ...] = ()


@pytest.mark.parametrize(
    ("initial", "step", "is_stored"),
    [
        (0, lambda state, event: state + 1, True),
        (None, lambda state, event: event.data["role"], True),
        (Seen(), lambda state, event: Seen((*state.seqs, event.seq)), True),
        ((), lambda state, event: (*state, event.seq), False),
        (set(), lambda state, event: state | {event.seq}, False),
        (Counter(), lambda state, event: state + Counter([event.type_name]), False),
        ({}, lambda state, event: {**state, event.seq: 1}, False),
        (2**70, lambda state, event: state + 1, False),
        (0.0, lambda state, event: float("inf"), False),
        (None, lambda state, event: event, False),
    ],
)
async def test_a_state_is_stored_only_if_it_comes_back_the_same(initial, step, is_stored):
    rig, reducer = Rigged(), Reducer("state", 1, initial, step)
    async with ta.open_host(rig) as host, await host.create() as session:
        for _ in range(3):
            await session.add(Message.user("a"))
            stored, live = await host.reduce(session.id, reducer), (await session.snapshot()).reduce(reducer)
            assert (type(stored), stored) == (type(live), live)
    assert ([call[2:] for call in rig.calls if call[0] == "read"][-1] == (1, 2)) == is_stored
