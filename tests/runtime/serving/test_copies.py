"""Forks, seeds, imports, checkpoints and erasures of logs that have been in every state of waiting."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import attrs
import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import DAY, Errands, answer_of, ask, parked_key, serving
from tether_actors import Message
from tether_actors.formats import openai_chat
from tether_actors.log.fold.saved import SavedState, fold_as_text
from tether_actors.log.fold.snapshot import state_of
from tether_actors.stores import MemoryStore


async def eventful(host):
    """Gives the logs of a tree that has used every event of waiting."""

    async def fail_once(tool):
        if not tries:
            tries.append(tool.key)
            raise ta.RetryLater(5)

    tries, at = [], datetime.now(ZoneInfo("Europe/Oslo")) + timedelta(hours=1)
    await host.enqueue("s", Message.user("hi"), create=True, at=at, every=timedelta(days=1), key="daily")
    await host.update("s", budget=ta.Budget(steps=1))
    async with host.serve(Errands(look=fail_once)):
        await ask(host, "look pay pay job:9000 job child:pay background:fail")
        await trio.sleep(1)
        await host.update("s", budget=ta.Budget(steps=99))
        await trio.sleep(1)
        approved, denied, _, answered, below = await host.parked_calls("s")
        await host.approve(approved.key)
        await host.deny(denied.key, "a secret")
        await host.answer(answered.key, "a secret")
        await host.deny(below.key, "a secret")
        await trio.sleep(DAY / 2)
        await ask(host, "fail")
        await parked_key(host, "child:pay")
        await host.cancel("s")
    return [await host.read(info.id) for info in await host.tree("s")]


async def states(host):
    return [
        await host.read(log.header.id, at)
        for log in await eventful(host)
        for at in range(log.next_offset + 1)
    ]


async def test_a_checkpoint_at_any_offset_holds_the_whole_state(host, autojump_clock):
    snapshots = await states(host)
    assert len({each.status for each in snapshots}) == 8
    for snapshot in snapshots:
        fold = state_of(snapshot)
        saved = SavedState(fold.length, "", fold_as_text(fold), None, None)
        with pytest.raises(StopIteration) as done:
            restoring = saved.restore(fold, snapshot._events)
            while True:
                next(restoring)
        again = done.value.value
        assert (again.work, again.status, again.wake_at) == (fold.work, fold.status, fold.wake_at)
        assert list(map(attrs.astuple, again.pending)) == list(map(attrs.astuple, fold.pending))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["fork", "seed", "import"])
async def test_a_copy_made_at_any_offset_inherits_nothing_to_do(host, how, autojump_clock):
    for snapshot in await states(host):
        async with ta.open_host() as elsewhere:
            if how == "fork":
                copy, keeper = await host.fork(snapshot.header.id, snapshot.next_offset), host
            elif how == "seed":
                copy, keeper = await elsewhere.create(seed=snapshot.events), elsewhere
            else:
                copy, keeper = await elsewhere.restore(snapshot.header, snapshot.events), elsewhere
            async with copy:
                made, where = await copy.snapshot(), (snapshot.header.name, snapshot.next_offset)
                assert (made.wake_at, made.inbox) == (None, []), where
                assert made.status == (await keeper.info(copy.id)).status, where
                assert made.status not in ("due", "waiting", "paused"), where
                assert all(call.waits_for in (None, "approval") for call in made.pending_calls), where
                assert not any(call.is_approved for call in made.pending_calls), where
                async with copy.turn() as turn:
                    assert turn.calls == (), where
                openai_chat.render(await copy.snapshot())


async def test_an_imported_call_can_be_approved_anew_and_not_by_its_old_approval(host, autojump_clock):
    async with host.serve(Errands()):
        key = await parked_key(host, "pay")
    await host.approve(key)
    log = await host.read("s")
    async with serving() as (elsewhere, agent):
        await (await elsewhere.restore(log.header, log.events)).aclose()
        assert ((await elsewhere.wait("s")).status, agent.ran) == ("parked", [])
        assert [await elsewhere.deny(key), await elsewhere.approve(key)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("text", ["a secret", "Oslo", "approv", "answer", "ing", "fail", "1", "-"])
async def test_an_erasure_takes_the_text_and_leaves_the_waiting_as_it_was(text, autojump_clock):
    store = MemoryStore()
    async with ta.open_host(store) as host:
        before = await eventful(host)
        await host.erase_text("s", text)
    async with ta.open_host(store) as host:
        for log in before:
            after = await host.read(log.header.id)
            assert state_of(after).work == state_of(log).work
            assert text != "a secret" or not any(text in str(event.data) for event in after.events)
        await trio.sleep(DAY)
        async with await host.open("s") as session:
            assert (await session.snapshot()).status == "due"


async def test_an_erasure_covers_a_childs_answer_on_its_way(host, autojump_clock):
    async with host.serve(Errands()):
        key = await parked_key(host, "child:job")
    await host.update("s", labels={"mine": "no"})
    child = await host.update((await host.info(key)).id, labels={"mine": "yes"})
    async with host.serve(Errands(), labels={"mine": "yes"}):
        await host.answer(key, "a secret answered")
        await host.wait(child.id)
    for text in ("secret", "answered"):
        await host.erase_text("s", text)
    async with host.serve(Errands()):
        assert await answer_of(host) == "saw(saw(a ⟦erased⟧ ⟦erased⟧))"
