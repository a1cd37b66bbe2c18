"""Workers that hang or lose their store, beside healthy ones."""

import contextlib
import signal

import pytest
import trio

import tether_actors as ta
from tests.support import Rigged, hang, results
from tests.support.postgres import with_schema
from tests.support.proxy import Proxy
from tests.support.serving import Worker, looping, outcomes, refuse, sleeping, start, until
from tether_actors.stores import MemoryStore


@contextlib.asynccontextmanager
async def working(store, agent, **options):
    async with ta.open_host(store, **options) as host, host.serve(agent, attempts=1, drain=0):
        yield host


async def test_a_slow_tool_on_a_live_loop_is_never_taken(autojump_clock):
    store, agent = MemoryStore(), looping(tool=sleeping(3600), calls=1)
    async with working(store, agent) as host:
        await start(host, "s")
        await trio.sleep(1)
        async with working(store, agent):
            assert outcomes(await host.wait("s")) == ["finished"]


async def test_the_heartbeat_goes_on_though_it_came_due_during_a_claim(autojump_clock):
    async def slow_claim(call):
        await trio.sleep(20)
        return await call()

    store, agent = MemoryStore(), looping(sleeping(600))
    async with working(Rigged(store, claim_due=slow_claim), agent) as host:
        await start(host, "s")
        await trio.sleep(21)
        async with working(store, agent):
            assert outcomes(await host.wait("s")) == ["finished"]


async def test_a_long_outage_of_the_store_makes_nobody_seem_hung(autojump_clock):
    def down_until(time):
        return lambda call: refuse(call) if 10 < trio.current_time() < time else call()

    store, agent = MemoryStore(), looping(sleeping(600))
    async with working(Rigged(store, heartbeat=down_until(202)), agent) as host:
        await start(host, "s")
        await trio.sleep(1)
        async with working(Rigged(store, heartbeat=down_until(200)), agent):
            assert outcomes(await host.wait("s")) == ["finished"]


async def test_a_worker_with_no_heartbeat_loses_its_session_and_cancels_its_agent(autojump_clock):
    store, times = Rigged(), {}

    async def first(session):
        store.hooks["heartbeat"] = hang
        try:
            await trio.sleep_forever()
        finally:
            times["cancelled"] = trio.current_time()

    async def second(session):
        times["taken"] = trio.current_time()

    async with working(store, looping(first)) as host:
        await start(host, "s")
        await trio.sleep(1)
        async with working(store.store, looping(second)):
            assert outcomes(await host.wait("s")) == ["crashed", "finished"]
    assert times == pytest.approx({"taken": 60, "cancelled": 60}, abs=0.5)


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    return tmp_path / "agents.db" if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "name"),
    [("sqlite", "blocking"), ("postgres", "blocking"), ("postgres", "frozen")],
    indirect=["place"],
)
async def test_a_hung_process_is_replaced_and_fenced(place, name):
    """On SQLite, a process that is frozen during a write holds up all others until it goes on or dies."""
    async with ta.open_host(place) as host:
        await start(host, name)
        with Worker(place, "stalling") as worker:
            assert await worker.hear() == "paying"
            if name == "frozen":
                worker.process.send_signal(signal.SIGSTOP)
            async with host.serve(looping(calls=1)):
                snapshot = await host.wait(name)
            assert outcomes(snapshot) == ["crashed", "finished"]
            if name == "frozen":
                worker.process.send_signal(signal.SIGCONT)
            else:
                worker.finish_the_call()
            assert await worker.hear() == "cancelled"
        assert (await host.info(name)).next_offset == snapshot.next_offset


@pytest.mark.slow
async def test_a_stop_takes_effect_though_the_worker_is_hung(place):
    async with ta.open_host(place) as host:
        await start(host, "blocking")
        with Worker(place, "stalling") as worker:
            assert await worker.hear() == "paying"
            await host.cancel("blocking")
            snapshot = await host.read("blocking")
    assert (snapshot.status, list(snapshot.pending_calls)) == ("stopped", [])


@pytest.mark.slow
async def test_a_worker_whose_connections_were_cut_cancels_the_agent_that_it_has_lost(
    nursery, cluster, schema
):
    proxy, url, seen = Proxy(cluster.port), with_schema(cluster.url, schema), []
    await nursery.start(proxy.serve)

    async def first(session):
        seen.append("asked")
        try:
            await trio.sleep_forever()
        finally:
            seen.append("cancelled")

    async with working(url.replace(f":{cluster.port}/", f":{proxy.port}/"), looping(first)) as host:
        await start(host, "s")
        await until(lambda: seen)
        proxy.frozen = True
        proxy.cut()
        async with working(url, looping(lambda session: until(lambda: "cancelled" in seen))) as other:
            await until(lambda: other.statistics().running)
            proxy.frozen = False
            assert outcomes(await other.wait("s")) == ["crashed", "finished"]


@pytest.mark.slow
async def test_a_turn_goes_through_three_restarts_of_postgres(cluster, schema):
    def restart():
        cluster.crash()
        cluster.start()

    async def tool(session):
        await trio.to_thread.run_sync(restart)
        return "done"

    async with working(with_schema(cluster.url, schema), looping(tool=tool, calls=3)) as host:
        await start(host, "s")
        snapshot = await host.wait("s")
    assert (snapshot.answer().text, [code for _, code in results(snapshot)]) == ("finished", [None] * 3)


@pytest.mark.slow
async def test_a_result_outlasts_a_full_disk(tmp_path):
    async with ta.open_host(tmp_path / "agents.db") as host:
        await start(host, "s")
        with Worker(tmp_path / "agents.db", "full-disk") as worker:
            assert await worker.hear() == "paying"
            worker.finish_the_call()
            assert await worker.hear() == "there is room again"
            snapshot = await host.wait("s")
    assert (outcomes(snapshot), results(snapshot)) == (["finished"], [("c0", None)])
