"""Leaving a `serve` block while agents are at work."""

import contextlib
import signal

import pytest
import trio

import tether_actors as ta
from tests.support import Rigged, calling, results, texts
from tests.support.serving import Raising, Worker, looping, outcomes, refuse, sleeping, start


async def seconds_to_leave(host, agent, **options):
    await start(host, "s")
    async with host.serve(agent, **options):
        await trio.sleep(1)
    return round(trio.current_time() - 1, 1)


async def finished(host, agent):
    async with host.serve(agent, attempts=1):
        return await host.wait("s")


async def test_a_payment_finishes_and_no_step_follows_it(autojump_clock, host):
    model = Raising([])
    agent = looping(model, sleeping(10), calls=1)
    assert (await seconds_to_leave(host, agent), len(model.times)) == (9, 1)
    snapshot = await finished(host, agent)
    assert texts(snapshot.messages()) == ["go", "", "slept", "finished"]


@pytest.mark.parametrize(("outage", "leaving", "code"), [(10, 12, None), (100, 25, "outcome_unknown")])
async def test_a_payments_result_waits_for_the_store_while_the_drain_lasts(
    autojump_clock, outage, leaving, code
):
    async def write(call):
        return await (refuse(call) if 2 < trio.current_time() < 2 + outage else call())

    agent = looping(tool=sleeping(5), calls=1)
    async with ta.open_host(Rigged(write=write)) as host:
        assert leaving - 1 <= await seconds_to_leave(host, agent) <= leaving + 1
        assert results(await finished(host, agent)) == [("c0", code)]


async def test_a_call_that_outlasts_the_drain_is_cut_and_not_repeated(autojump_clock, host):
    agent = looping(tool=sleeping(100), calls=1)
    assert await seconds_to_leave(host, agent) == 25
    ((_, code),) = results(await finished(host, agent))
    assert code is not None


@pytest.mark.parametrize("agent", [looping(sleeping(9)), looping(tool=sleeping(9), calls=1, resumable=True)])
async def test_a_step_or_a_resumable_call_is_suspended_at_once(autojump_clock, host, agent):
    assert await seconds_to_leave(host, agent, attempts=1) == 0
    snapshot = await finished(host, agent)
    assert outcomes(snapshot) == ["suspended", "finished"]
    assert all(code is None for _, code in results(snapshot))


async def test_no_tool_starts_during_the_drain_and_the_next_worker_runs_it(autojump_clock, host):
    started = []

    async def run(step, call, delay):
        await trio.sleep(delay)
        async with step.tool(call) as tool:
            started.append(call)
            await tool.result(await sleeping(10)(None))

    async def agent(session):
        async with session.turn() as turn, turn.step() as step, trio.open_nursery() as nursery:
            await step.reply(calling("early", "late"))
            nursery.start_soon(run, step, "early", 0)
            nursery.start_soon(run, step, "late", 5)

    assert (await seconds_to_leave(host, agent), started) == (9, ["early"])
    assert results(await finished(host, looping())) == [("early", None), ("late", None)]


async def test_an_agent_that_swallows_its_cancellation_has_not_failed(autojump_clock, host):
    async def agent(session):
        with contextlib.suppress(BaseException):
            await looping(sleeping(9))(session)

    await seconds_to_leave(host, agent, attempts=1)
    assert outcomes(await finished(host, agent)) == ["suspended", "finished"]


async def test_cancelling_the_block_drains_too(autojump_clock, host):
    await start(host, "s")
    with trio.move_on_after(1):
        async with host.serve(looping(tool=sleeping(10), calls=1)):
            await trio.sleep_forever()
    assert results(await host.read("s")) == [("c0", None)]


@pytest.mark.slow
async def test_a_rolling_deploy_under_uvicorn_cuts_no_payment(tmp_path):
    async with ta.open_host(tmp_path / "agents.db") as host:
        await start(host, "s")
        with Worker(tmp_path / "agents.db", "uvicorn") as old:
            assert await old.hear() == "paying"
            with Worker(tmp_path / "agents.db", "uvicorn"):
                old.process.terminate()
                assert await old.hear() == "leaving"
                await trio.sleep(0.2)
                old.finish_the_call()
                snapshot = await host.wait("s")
    assert texts(snapshot.messages()) == ["go", "", "paid", "finished"]
    assert outcomes(snapshot) == ["suspended", "finished"]


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["trio", "asyncio"])
async def test_a_second_ctrl_c_ends_the_drain(tmp_path, loop):
    async with ta.open_host(tmp_path / "agents.db") as host:
        await start(host, "s")
        with Worker(tmp_path / "agents.db", loop) as worker:
            assert await worker.hear() == "paying"
            await trio.sleep(0.1)
            worker.process.send_signal(signal.SIGINT)
            assert await worker.hear() == "leaving"
            await trio.sleep(0.2)
            assert (await host.info("s")).status == "running"
            worker.process.send_signal(signal.SIGINT)
            assert [await worker.hear(), await worker.hear()] == ["cancelled", "interrupted"]
        assert outcomes(await host.read("s")) == ["suspended"]
