"""Stop means stop."""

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
from tests.support import Rigged, texts
from tether_actors import Message
from tether_actors.stores import MemoryStore


def tomorrow():
    return datetime.now(UTC) + timedelta(days=1)


async def test_it_answers_parked_approved_and_delegated_calls_with_no_worker(host, autojump_clock):
    async with host.serve(agent := Errands()):
        await ask(host, "pay pay:60 job child:pay background:job")
        await trio.sleep(1)
    calls, ran = await host.parked_calls("s"), list(agent.ran)
    await host.approve(calls[0].key)
    await host.cancel("s")
    assert [await host.approve(call.key) or await host.answer(call.key) for call in calls[1:]] == [False] * 4
    async with host.serve(agent):
        await trio.sleep(DAY)
    assert (await statuses(host), agent.ran) == (["stopped"] * 3, ran)
    stopped = await host.read("s")
    assert codes(stopped) == [None, "not_started", "not_started", "outcome_unknown", "outcome_unknown"]
    assert (stopped.pending_calls, stopped.wake_at) == ((), None)


@pytest.mark.parametrize("delay", [0.5, 0.999, 1, 1.001, 1.2])
async def test_children_that_report_as_it_comes_do_not_start_the_parent_again(delay, autojump_clock):
    async def report(tool):
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
            await host.enqueue("s", Message.user("My report."))

    async with serving(send=report) as (host, agent):
        await host.enqueue(
            "s", Message.user("background:send " * 6 + "child:send " * 6 + "hang"), create=True
        )
        await trio.sleep(delay)
        await host.cancel("s")
        steps = len(agent.requests)
        await trio.sleep(DAY)
        assert (await statuses(host), len(agent.requests)) == (["stopped"] * 13, steps)
        assert [entry.message.text for entry in (await host.read("s")).inbox].count("My report.") == 12


async def test_it_withdraws_the_timers_of_its_run_and_earlier_ones_still_fire(host, autojump_clock):
    async def agent(session):
        async with session.turn():
            said = (await session.messages())[-1].text
            if said != "earlier reminder":
                await session.enqueue(Message.user(f"{said} reminder"), at=tomorrow())
            if said == "stopped":
                try:
                    await trio.sleep_forever()
                finally:
                    with trio.CancelScope(shield=True):
                        await session.enqueue(Message.user("unwinding"), at=tomorrow())

    async with host.serve(agent):
        await ask(host, "earlier")
        await host.enqueue("s", Message.user("stopped"))
        await trio.sleep(1)
        await host.cancel("s")
        await trio.sleep(3 * DAY)
    assert texts((await host.read("s")).messages()) == ["earlier", "stopped", "earlier reminder"]


async def test_a_timer_that_it_overtakes_on_the_way_to_the_store_is_not_set(autojump_clock):
    async def late(call):
        await trio.sleep(2)
        return await call()

    async def agent(session):
        async with session.turn():
            store.once("write", late)
            await session.enqueue(Message.user("again"), at=tomorrow())

    store = Rigged()
    async with ta.open_host(store) as host, host.serve(agent):
        await host.enqueue("s", Message.user("go"), create=True)
        await trio.sleep(1)
        await host.cancel("s")
        assert (await host.read("s")).timers == []


async def test_a_timer_that_a_sub_agent_set_for_its_parent_does_not_undo_it(autojump_clock):
    async def remind(tool):
        await host.enqueue("s", Message.user("hi"), at=tomorrow())

    async with serving(hang=remind) as (host, agent):
        await host.enqueue("s", Message.user("child:child:hang"), create=True)
        await until(lambda: "hang" in agent.ran)
        await host.cancel("s")
        await trio.sleep(2 * DAY)
        assert await statuses(host) == ["stopped"] * 3


async def test_what_a_stopped_run_sends_or_spawns_wakes_nothing(host, autojump_clock):
    async def agent(session):
        called.append(session.header.name)
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await host.enqueue("other", Message.user("psst"), create=True)
                async with await session.spawn(name="child") as child:
                    await child.enqueue(Message.user("task"))

    called = []
    async with host.serve(agent):
        await host.enqueue("s", create=True)
        await trio.sleep(1)
        await host.cancel("s")
        await trio.sleep(DAY)
        assert (called, (await host.info("other")).inbox_size) == (["s"], 1)


@pytest.mark.parametrize("at", [None, datetime(2020, 1, 1, tzinfo=UTC)], ids=["now", "by a timer"])
async def test_other_agents_revive_only_their_own_descendants(at, autojump_clock):
    async def write_to_the_child(tool):
        await host.enqueue(child.id, Message.user("hi"), at=at)

    async with serving(send=write_to_the_child) as (host, _):
        await parked_key(host, "child:pay")
        child = (await host.tree("s"))[1]
        await host.cancel("s")
        await ask(host, "send", "stranger")
        kept = await host.wait(child.id)
        assert (kept.status, len(kept.inbox)) == ("stopped", 1)
        await ask(host, "send")
        assert await answer_of(host, child.id) == "ok"


async def unwinding(seconds, session):
    async with session.turn():
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(seconds)


@pytest.mark.parametrize("seconds", [0.05, 20])
async def test_when_it_returns_the_session_can_be_deleted_and_otherwise_it_raises(seconds, autojump_clock):
    store = MemoryStore()
    async with ta.open_host(store) as worker, ta.open_host(store, store_timeout=10) as web:
        async with worker.serve(lambda session: unwinding(seconds, session)):
            await web.enqueue("s", create=True)
            await trio.sleep(1)
            if seconds > 10:
                with pytest.raises(ta.SessionBusyError, match="stored"):
                    await web.cancel("s")
                assert (await web.wait("s")).status == "stopped"
            else:
                await web.cancel("s")
                await web.delete("s")


async def test_it_ends_two_agents_that_wait_for_each_other(host, autojump_clock):
    async def agent(session):
        async with session.turn():
            await host.wait("b" if session.header.name == "a" else "a")

    for name in "ab":
        await host.enqueue(name, create=True)
    async with host.serve(agent):
        await trio.sleep(60)
        await host.cancel("a")
        assert [(await host.wait(name)).status for name in "ab"] == ["stopped", "idle"]


async def test_the_tree_is_at_rest_although_a_child_writes_to_its_parent_as_it_unwinds(host, autojump_clock):
    async def agent(session):
        try:
            await unwinding(1, session)
        finally:
            with trio.CancelScope(shield=True):
                await host.enqueue("s", Message.user("I was cut short."))

    async with await host.create(name="s") as parent, await parent.spawn(labels={"a": "b"}) as child:
        await child.enqueue()
    async with host.serve(agent, labels={"a": "b"}):
        await trio.sleep(1)
        await host.cancel("s")
        assert await statuses(host) == ["stopped", "stopped"]


async def test_a_job_that_is_begun_as_it_comes_has_an_unknown_outcome(autojump_clock):
    async def begin(tool):
        with trio.CancelScope(shield=True):
            await trio.sleep(2)

    async with serving(job=begin) as (host, _):
        await host.enqueue("s", Message.user("job"), create=True)
        await trio.sleep(1)
        await host.cancel("s")
        assert codes(await host.read("s")) == ["outcome_unknown"]


@pytest.mark.slow
async def test_whenever_it_races_with_approvals_nothing_moves_after_it(store):
    async def approve_all(name):
        while (await web.wait(name)).status == "parked":
            for call in await web.parked_calls(name):
                await web.approve(call.key)

    async with serving(store) as (_, agent), ta.open_host(store) as web:
        for steps in range(1, 7):
            name, before = f"after {steps}", len(agent.requests)
            await web.enqueue(name, Message.user("pay child:pay+child:pay background:pay"), create=True)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(approve_all, name)
                await until(lambda wanted=before + steps: len(agent.requests) >= wanted)
                await web.cancel(name)
                done = len(agent.ran), len(agent.requests)
            logs = [await web.read(info.id) for info in await web.tree(name)]
            assert {(log.status, log.pending_calls) for log in logs} == {("stopped", ())}
            assert (len(agent.ran), len(agent.requests)) == done
