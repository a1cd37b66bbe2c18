"""Calls that are handed to sub-agents."""

from datetime import UTC, datetime, timedelta

import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import (
    DAY,
    Errands,
    answer_of,
    ask,
    codes,
    parked_key,
    serving,
    statuses,
    until,
)
from tests.support import Rigged, calling, outcome, texts
from tether_actors import Message, events


async def child_of(host):
    return (await host.tree("s"))[1]


async def test_a_child_has_what_it_was_given_and_its_parent_waits_in_no_worker(autojump_clock):
    async def delegate(tool):
        await tool.delegate(
            Message.user("hang"), name="kid", metadata={"a": 1}, labels={"b": "2"}, inherit=True
        )

    async with serving(child=delegate) as (host, agent):
        await host.enqueue("s", Message.user("child"), create=True, labels={"user": "ada"})
        await until(lambda: agent.ran == ["hang"])
        await trio.sleep(1)
        kid, (call,) = await host.info("kid"), (await host.read("s")).pending_calls
        assert (kid.header.metadata, kid.labels) == ({"a": 1}, {"user": "ada", "b": "2"})
        assert texts(agent.requests[-1].messages()) == ["child", "hang"]
        assert (call.waits_for, kid.header.parent_call) == ("child", call.place)
        assert (await statuses(host), host.statistics().open_sessions) == (["waiting", "running"], 1)
        assert await host.parked_calls("s") == []
        assert [await host.approve(call.key), await host.answer(call.key, "mine")] == [False, False]


async def test_a_child_that_cannot_be_made_is_the_calls_error(autojump_clock):
    async def delegate(tool):
        await tool.delegate(Message.user("hi"), name="s")

    async with serving(child=delegate) as (host, _):
        assert (codes(await ask(host, "child")), await statuses(host)) == (["exception"], ["idle"])


@pytest.mark.parametrize("errand", ["child:pay", "background:pay"])
@pytest.mark.parametrize("ending", ["done", "failed", "stopped", "deleted"])
async def test_the_outcome_comes_once(errand, ending, autojump_clock):
    async with serving() as (host, _):
        await ask(host, errand)
        await trio.sleep(1)
        child, (call,) = await child_of(host), await host.parked_calls("s")
        assert (await host.info("s")).status == ("parked" if errand == "child:pay" else "idle")
        if ending == "done":
            await host.approve(call.key)
        elif ending == "failed":
            await host.enqueue(child.id, Message.user("fail"))
        else:
            await (host.cancel if ending == "stopped" else host.delete)(child.id)
        await trio.sleep(1)
        if ending != "deleted":
            await host.enqueue(child.id, Message.user("hi"))
            await trio.sleep(1)
        done = await host.wait("s")
    role = "tool" if errand == "child:pay" else "user"
    outcomes = [each.text for each in done.messages()[1:] if each.role == role]
    assert (done.status, len(outcomes), ending in outcomes[0]) == ("idle", 1, True)


async def test_a_child_has_not_ended_while_its_own_child_works_and_its_timers_do_not_count(autojump_clock):
    async with serving() as (host, _):
        key = await parked_key(host, "child:background:pay")
        tomorrow = datetime.now(UTC) + timedelta(seconds=DAY)
        await host.enqueue((await child_of(host)).id, Message.user("hi"), at=tomorrow)
        assert await statuses(host) == ["parked"] * 3
        await host.approve(key)
        assert await answer_of(host) == "saw(ok)"
        assert (await child_of(host)).wake_at is not None


async def test_a_parent_is_called_again_only_when_its_last_child_has_ended(autojump_clock):
    async with serving() as (host, _):
        await ask(host, "child:job child:job child:job")
        await trio.sleep(1)
        for number, call in enumerate(await host.parked_calls("s")):
            await host.answer(call.key, str(number))
            await trio.sleep(1)
        done = await host.wait("s")
    assert done.answer().text == "saw(saw(0), saw(1), saw(2))"
    assert sum(event.is_a(events.ATTEMPT_START) for event in done.events) == 2


async def test_a_childs_pause_shows_in_its_parent(autojump_clock):
    async with serving() as (host, _):
        assert (await ask(host, "child:look", budget=ta.Budget(steps=2))).status == "paused"
        await host.update("s", budget=ta.Budget(steps=9))
        assert await answer_of(host) == "saw(saw(look done))"


@pytest.mark.parametrize("how", ["hidden", "answered"])
async def test_a_call_that_goes_stops_its_child(how, autojump_clock):
    async with serving() as (host, agent):
        key = await parked_key(host, "child:child:pay")
        async with await host.open("s") as session:
            (call,) = (await session.snapshot()).pending_calls
            await (
                session.rewind(call.seq) if how == "hidden" else session.add(Message.tool(call.id, "mine"))
            )
        assert not await host.approve(key)
        await trio.sleep(1)
        assert (await statuses(host), "pay" in agent.ran) == (["idle", "stopped", "stopped"], False)
        assert texts((await host.read("s")).messages())[-1] == (
            "saw(mine)" if how == "answered" else "child:child:pay"
        )


async def test_a_call_has_one_child_which_it_finds_again_when_it_is_resumed(host, session, autojump_clock):
    await session.add(calling("c"))
    with trio.CancelScope() as scope:
        async with session.tool("c", resumable=True) as tool:
            child = await tool.delegate(Message.user("first"), background=True)
            with pytest.raises(ta.ToolCallError, match="already"):
                await tool.delegate(Message.user("second"), background=True)
            scope.cancel()
            await trio.sleep(1)
    async with session.tool("c", resumable=True) as tool:
        assert await tool.delegate(Message.user("first"), background=True) == child
    assert (await host.info(child)).inbox_size == 1


class Dying(Rigged):
    """A store that takes so many writes, and then nothing more from this host."""

    def __init__(self, writes):
        super().__init__(write=self._write, release=self._release)
        self.left = writes

    async def _write(self, call):
        self.left -= 1
        if self.left < 0:
            await trio.sleep_forever()
        return await call()

    async def _release(self, call):
        return await call() if self.left >= 0 else None


@pytest.mark.slow
async def test_a_crash_at_any_write_loses_no_approval_and_no_outcome_and_runs_nothing_twice(autojump_clock):
    async def see_through(host):
        while (await host.wait("s")).status == "parked":
            for call in await host.parked_calls("s"):
                approved.append(call.key)
                await host.approve(call.key)

    for writes in range(200):
        store, agent, approved = Dying(writes), Errands(), []
        async with ta.open_host(store, close_timeout=1, store_timeout=1) as host:
            await host.enqueue("s", Message.user("look child:pay"), create=True)
            async with host.serve(agent, drain=0), trio.open_nursery() as nursery:
                nursery.start_soon(outcome, see_through, host)
                await trio.sleep(0.5)
                nursery.cancel_scope.cancel()
        async with ta.open_host(store.store) as host, host.serve(agent):
            await see_through(host)
            logs = [await host.read(info.id) for info in await host.tree("s")]
        found = [code for log in logs for code in codes(log)]
        assert (len(found), logs[0].status) == (len(logs) + 1, "idle"), writes
        assert "not_started" not in found
        assert agent.ran.count("pay") <= len(set(approved)) <= 1
        if "outcome_unknown" not in found:
            assert logs[0].answer().text == "saw(look done, saw(pay done))"
        if store.left >= 0:
            break
    assert 20 < writes < 199
