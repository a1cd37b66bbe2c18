"""Budgets of tokens and steps."""

import pytest
import trio

import tether_actors as ta
from tests.support import Rigged, calling, slowly
from tests.support.serving import looping, outcomes, sleeping, start
from tether_actors import Budget, Message, events

USAGE = ta.Usage(input_tokens=90, output_tokens=10)


def steps(snapshot):
    return sum(event.is_a(events.STEP_START) for event in snapshot.events)


@pytest.mark.parametrize("budget", [Budget(steps=2), Budget(tokens=150)])
async def test_a_run_pauses_when_its_budget_is_spent_and_goes_on_when_that_is_raised(store, budget):
    async with ta.open_host(store) as host, host.serve(looping(calls=4, usage=USAGE), attempts=1):
        await start(host, "s", budget=budget)
        snapshot = await host.wait("s")
        assert (snapshot.status, (await host.info("s")).spent) == ("paused", ta.Spent(200, 2))
        await host.enqueue("s", Message.user("are you there?"))
        assert (await host.wait("s")).status == "paused"
        await host.update("s", budget=Budget(steps=9))
        snapshot = await host.wait("s")
        assert (snapshot.answer().text, (await host.info("s")).spent) == ("finished", ta.Spent(500, 5))


async def test_a_step_that_is_opened_anyway_suspends_the_agent(autojump_clock, host):
    async def agent(session):
        async with session.turn() as turn:
            while steps(await session.snapshot()) < 3:
                async with turn.step() as step:
                    await step.reply(Message.assistant("more"))

    await start(host, "s", budget=Budget(steps=1))
    async with host.serve(agent, attempts=1):
        snapshot = await host.wait("s")
        assert (snapshot.status, steps(snapshot), snapshot.failure) == ("paused", 1, None)
        await host.update("s", budget=Budget(steps=3))
        assert outcomes(await host.wait("s")) == ["paused", "finished"]


async def test_a_budget_covers_children_and_is_passed_only_by_the_steps_that_were_running(
    autojump_clock, host
):
    async def agent(session):
        if session.header.parent_id or steps(await session.snapshot()):
            await looping(sleeping(1), calls=3, usage=USAGE)(session)
            return
        async with session.turn() as turn, turn.step() as step:
            await step.reply(calling(*"abc"), usage=USAGE)
            for id in "abc":
                async with step.tool(id) as tool:
                    await tool.delegate(Message.user("go"))

    await start(host, "s", budget=Budget(tokens=450))
    async with host.serve(agent):
        await trio.sleep(60)
        assert (await host.wait("s")).status == "paused"
        assert 500 <= (await host.info("s")).spent.tokens <= 700
        await host.update("s", budget=Budget())
        assert (await host.wait("s")).answer().text == "finished"
        assert (await host.info("s")).spent == ta.Spent(1400, 14)


async def test_a_fork_has_no_part_in_the_budget_and_a_rewind_refunds_nothing(autojump_clock, host):
    await start(host, "s", budget=Budget(steps=1))
    async with host.serve(looping()):
        await host.wait("s")
        await (await host.fork("s", name="fork")).aclose()
        async with await host.open("s") as session:
            reply = (await session.snapshot()).latest(events.ASSISTANT_MESSAGE)
            await session.rewind(reply.seq)
        await start(host, "fork", "s")
        assert [(await host.wait(name)).status for name in ("fork", "s")] == ["idle", "paused"]
    assert (await host.info("s")).spent.steps == 1


@pytest.mark.parametrize("keep_partial", [None, False])
async def test_a_step_that_streamed_and_failed_is_charged(autojump_clock, host, keep_partial):
    async def agent(session):
        async with session.turn() as turn, turn.step(keep_partial=keep_partial) as step:
            await step.stream("word " * 400)
            raise ConnectionError

    await start(host, "s", budget=Budget(tokens=1200))
    async with host.serve(agent):
        snapshot = await host.wait("s")
    assert (snapshot.status, steps(snapshot)) == ("paused", 3)


async def test_a_budget_that_is_set_during_a_run_holds_from_then_on(autojump_clock, host):
    await start(host, "s")
    async with host.serve(looping(sleeping(1), calls=9)):
        await trio.sleep(1.5)
        await host.update("s", budget=Budget(steps=2))
        snapshot = await host.wait("s")
    assert (snapshot.status, steps(snapshot)) == ("paused", 4)


async def test_a_budget_that_is_raised_just_as_the_run_pauses_lets_it_go_on(store):
    async def turned_back_by_a_post(call):
        await web.post("s", events.SESSION_TITLE, events.Title("A title"))
        rig.once("write", delivering_the_post)
        return await call()

    async def delivering_the_post(call):
        await call()
        rig.once("write", after_the_raise)

    async def after_the_raise(call):
        await web.update("s", budget=Budget())
        return await call()

    async def agent(session):
        await looping(calls=1)(session)
        if not outcomes(await session.snapshot()):
            rig.once("write", turned_back_by_a_post)

    rig = Rigged(store, owned=slowly)  # So the worker lets go before it hears of the raise.
    async with ta.open_host(rig) as host, ta.open_host(store) as web, host.serve(agent):
        await start(web, "s", budget=Budget(steps=1))
        assert outcomes(await web.wait("s")) == ["paused", "finished"]
