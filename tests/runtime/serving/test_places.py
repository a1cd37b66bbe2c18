"""How many sessions a worker takes, in what order, and what it says of the rest."""

from collections import Counter

import pytest
import trio

import tether_actors as ta
from tests.support import Rigged, slowly
from tests.support.serving import looping, outcomes, serve_until_killed, sleeping, start, until
from tether_actors import Message
from tether_actors.stores import MemoryStore


class Gauge:
    """A model that takes a second. A session's tenant is its name's first letter."""

    def __init__(self):
        self.order, self.now, self.most = [], Counter(), Counter()

    async def __call__(self, session):
        self.order.append(session.header.name)
        mine = Counter(["all", session.header.name[0]])
        self.now += mine
        self.most |= self.now
        await trio.sleep(1)
        self.now -= mine


async def queue(host, tenant, count):
    names = [f"{tenant}{number}" for number in range(count)]
    await start(host, *names, labels={"tenant": tenant})
    return names


async def finish(host, names):
    return [await host.wait(name) for name in names]


async def test_a_worker_claims_no_more_of_a_dead_ones_sessions_than_it_can_start(autojump_clock, nursery):
    store, killed = MemoryStore(), trio.Event()
    async with ta.open_host(store) as host:
        names = await queue(host, "a", 100)
        nursery.start_soon(serve_until_killed, store, looping(sleeping(9)), killed)
        await trio.sleep(1)
        killed.set()
        async with host.serve(looping(sleeping(9)), limit=1):
            await trio.sleep(1)
            assert (host.statistics().open_sessions, host.statistics().running) == (1, 1)
            async with ta.open_host(store) as other, other.serve(looping(sleeping(9))):
                await trio.sleep(1)
                assert other.statistics().running == 99
                assert {each.status for each in await finish(host, names)} == {"idle"}


async def test_parents_that_come_back_from_a_wait_keep_to_the_limit(autojump_clock, host):
    gauge = Gauge()

    async def model(session):
        await host.wait("child")
        await gauge(session)

    await start(host, "child")
    names = await queue(host, "a", 50)
    async with host.serve(looping(model), limit=5, labels={"tenant": "a"}):
        await trio.sleep(5)
        assert host.statistics().running == 50
        await host.cancel("child")
        await finish(host, names)
    assert (len(gauge.order), gauge.most["all"]) == (50, 5)


async def test_tenants_take_turns_and_each_is_served_oldest_first(autojump_clock, host):
    gauge = Gauge()
    names = [*await queue(host, "a", 200), *await queue(host, "b", 2), *await queue(host, "c", 1)]
    async with host.serve(looping(gauge), limit=1, share_by="tenant"):
        await finish(host, names[-3:])
    assert gauge.order[:5] == ["a0", "b0", "c0", "a1", "b1"]


async def test_tenants_that_come_and_go_do_not_starve_one_with_a_queue(autojump_clock, host):
    gauge = Gauge()

    async def chat(tenant):
        (name,) = await queue(host, tenant, 1)
        for _ in range(10):
            await host.wait(name)
            await trio.sleep(0.1)
            await host.enqueue(name, Message.user("more"))

    await queue(host, "a", 20)
    async with host.serve(looping(gauge), limit=1, share_by="tenant"), trio.open_nursery() as nursery:
        nursery.start_soon(chat, "b")
        nursery.start_soon(chat, "c")
    turns = Counter(name[0] for name in gauge.order[:18])
    assert turns["a"] >= 6 and min(turns["b"], turns["c"]) >= 4


async def test_one_tenant_has_at_most_its_share_and_leaves_the_rest_free(autojump_clock, host):
    gauge = Gauge()
    names = await queue(host, "a", 50)
    async with host.serve(looping(gauge), limit=5, share_by="tenant", limit_each=2):
        await trio.sleep(0.5)
        names += await queue(host, "b", 5)
        await trio.sleep(0.1)
        assert gauge.now["b"] == 2
        await finish(host, names)
    assert gauge.most == {"all": 4, "a": 2, "b": 2}


async def test_an_agent_that_comes_back_during_a_heartbeat_counts_towards_its_share(autojump_clock):
    gauge = Gauge()

    async def model(session):
        if session.header.name == "a-parent":
            with trio.move_on_at(15.7):
                await host.wait("never served")
        await gauge(session)

    async with ta.open_host(Rigged(heartbeat=slowly)) as host:
        await start(host, "never served")
        await start(host, "a-parent", labels={"tenant": "a"})
        async with host.serve(looping(model), labels={"tenant": "a"}, share_by="tenant", limit_each=1):
            await trio.sleep_until(15.2)  # A heartbeat is due, and takes a second.
            await finish(host, ["a-parent", *await queue(host, "a", 1)])
    assert gauge.most["a"] == 1


@pytest.mark.slow
async def test_three_workers_serve_each_session_once(store):
    async with ta.open_host(store) as first, ta.open_host(store) as second, ta.open_host(store) as third:
        names, agent = await queue(first, "a", 40), looping()
        async with first.serve(agent, limit=3), second.serve(agent, limit=3), third.serve(agent, limit=3):
            snapshots = await finish(first, names)
        assert {tuple(outcomes(each)) for each in snapshots} == {("finished",)}


async def test_statistics_follow_the_queue_of_a_worker_that_has_no_room(autojump_clock, host):
    def seen():
        statistics = host.statistics()
        return statistics.running, statistics.queued, round(statistics.oldest_due_age)

    await start(host, "for another worker")
    async with host.serve(looping(sleeping(100)), limit=2, labels={"tenant": "a"}):
        await trio.sleep(10)
        assert seen() == (0, 0, 0)
        await queue(host, "a", 3)
        await trio.sleep(20)
        assert seen() == (2, 1, 20)
        await start(host, *map(str, range(70)), labels={"tenant": "a"})
        await trio.sleep(10)
        assert seen() == (2, 71, 30)
        await trio.sleep(80)
        assert seen() == (2, 69, 90)
        await trio.sleep(4000)
        assert seen() == (0, 0, 0)


@pytest.mark.slow
async def test_statistics_count_what_another_host_has_queued(store):
    async with ta.open_host(store) as host, host.serve(looping(sleeping(600)), limit=1):
        await start(host, "first")
        await until(lambda: host.statistics().running)
        async with ta.open_host(store) as other:
            await queue(other, "a", 3)
        await until(lambda: host.statistics().queued == 3 and 0 < host.statistics().oldest_due_age < 600)
