"""Counting the deaths of workers."""

import itertools

import pytest
import trio

import tether_actors as ta
from tests.support.serving import looping, outcomes, serve_until_killed, sleeping, start
from tether_actors.stores import MemoryStore


class Fleet:
    """One worker, which is started again whenever it is killed."""

    def __init__(self):
        self.store = MemoryStore()
        self.deaths = []

    async def kill(self):
        self.deaths.append(trio.current_time())
        self._killed.set()
        await trio.sleep_forever()

    async def serve(self, agent):
        while True:
            self._killed = trio.Event()
            await serve_until_killed(self.store, agent, self._killed, attempts=1)

    async def finish(self, host, agent, names):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.serve, agent)
            with trio.fail_after(3600):
                snapshots = [await host.wait(name) for name in names]
            nursery.cancel_scope.cancel()
        return snapshots


@pytest.fixture
def fleet():
    return Fleet()


@pytest.fixture
async def host(fleet):
    async with ta.open_host(fleet.store) as host:
        yield host


async def test_crashes_with_progress_between_them_fail_nothing(autojump_clock, fleet, host):
    calls = itertools.count()

    async def model(session):
        if next(calls) % 2:
            await fleet.kill()

    await start(host, "s")
    (snapshot,) = await fleet.finish(host, looping(model, calls=12), ["s"])
    assert outcomes(snapshot) == [*["crashed"] * 12, "finished"]


async def test_a_result_that_repair_writes_is_no_progress(autojump_clock, fleet, host):
    await start(host, "s")
    (snapshot,) = await fleet.finish(host, looping(tool=lambda session: fleet.kill(), calls=99), ["s"])
    assert (snapshot.status, snapshot.failure.type, len(fleet.deaths)) == ("failed", "Crash", 10)


@pytest.mark.slow
async def test_a_session_that_kills_its_worker_fails_alone_though_its_neighbours_make_no_progress(
    autojump_clock, fleet, host
):
    async def model(session):
        if session.header.name == "poison":
            await trio.sleep(0.2)
            await fleet.kill()
        await trio.sleep(200)

    # The pauses follow from the ids.
    names = ["poison", *map(str, range(20))]
    for number, name in enumerate(names):
        await (await host.create(id=f"00000000-0000-7000-8000-{number:012}", name=name)).aclose()
    await start(host, *names)
    snapshots = await fleet.finish(host, looping(model), names)
    assert [each.header.name for each in snapshots if each.status != "idle"] == ["poison"]
    assert len(fleet.deaths) == 10


async def test_twenty_turns_go_on_together_and_at_once_after_two_crashes(autojump_clock, fleet, host):
    names = list(map(str, range(20)))
    await start(host, *names)

    async def model(session):
        await trio.sleep(1)
        if session.header.name == "0" and len(fleet.deaths) < 2:
            await trio.sleep(0.5)
            await fleet.kill()
        await trio.sleep(1)

    snapshots = await fleet.finish(host, looping(model), names)
    assert {tuple(outcomes(each)) for each in snapshots} == {("crashed", "crashed", "finished")}
    assert trio.current_time() - fleet.deaths[-1] < 2.5


async def test_a_parent_that_follows_its_child_goes_on_after_crashes(autojump_clock, fleet, host):
    await start(host, "parent", "child")

    async def model(session):
        if session.header.name == "parent":
            async with host.follow("child") as feed:
                async for event in feed:
                    if event.is_a(ta.events.ASSISTANT_MESSAGE):
                        return
        await sleeping(1)(session)
        if len(fleet.deaths) < 4:
            await fleet.kill()

    snapshots = await fleet.finish(host, looping(model), ["parent", "child"])
    assert [each.answer().text for each in snapshots] == ["finished", "finished"]
