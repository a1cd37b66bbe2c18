"""Cancellation and Ctrl-C, injected at every step of the scheduler."""

import contextlib
import itertools
import signal

import pytest
import trio
import trio.testing

import tether_actors as ta
from tests.support import Rigged, calling, crash_after, texts
from tests.support.scheduling import seeded_scheduler
from tether_actors import Message, events
from tether_actors.stores import MemoryStore


class Injector(trio.abc.Instrument):
    def __init__(self, step):
        self.steps_left = step
        self.inject = None
        self.fired = False

    def before_task_step(self, task):
        if self.inject is not None and not self.fired:
            self.fired = self.steps_left == 0
            self.steps_left -= 1
            if self.fired:
                self.inject()


async def yielding(call):
    await trio.lowlevel.checkpoint()
    result = await call()
    await trio.lowlevel.checkpoint()
    return result


def waiting(store):
    return Rigged(store, **dict.fromkeys(["find", "create", "claim", "read", "write", "release"], yielding))


async def work(host, acknowledged):
    async with await host.open("s") as session:
        for text in "ab":
            await session.add(Message.user(text))
            acknowledged.append(text)
        async with await session.fork(name="fork"):
            acknowledged.append("fork")
        async with session.turn(Message.user("c")) as turn:
            acknowledged.append("c")
            async with turn.step() as step:
                await step.reply(calling("c1", "c2"))
                async with step.tool("c1") as tool:
                    await trio.lowlevel.checkpoint()
                    await tool.result("ok")


async def check(store, acknowledged, exact):
    async with ta.open_host(store) as host:
        listed = await host.list_sessions()
        if exact:
            assert not await host.list_sessions(unattended=True) or not acknowledged
        async with await host.open("s") as session:
            snapshot = await session.snapshot()
    found = [message.text for message in snapshot.messages() if message.role == "user"]
    found[2:2] = [info.name for info in listed if info.name == "fork"]
    assert found == acknowledged if exact else found[: len(acknowledged)] == acknowledged
    assert len(found) <= len(acknowledged) + 1
    assert (snapshot.pending_calls, snapshot.open_turn) == ((), None)
    assert texts(snapshot.messages()).count("") <= 2


def at_every_step(scenario):
    for seed in range(3):
        for step in itertools.count():
            injector = Injector(step)
            with seeded_scheduler(seed):
                trio.run(
                    scenario,
                    injector,
                    instruments=[injector],
                    clock=trio.testing.MockClock(autojump_threshold=0),
                )
            if not injector.fired:
                break
        assert step > 20


def observed(host):
    async def slow(session, event):
        await trio.lowlevel.checkpoint()

    host.observe(slow)
    return host


@pytest.mark.parametrize("wrap", [waiting, lambda store: store])
@pytest.mark.slow
def test_cancelling_a_caller_at_any_step(wrap):
    async def scenario(injector):
        store, acknowledged = MemoryStore(), []
        await crash_after(store, "s", calling("c0"))
        async with ta.open_host(wrap(store)) as host:
            with trio.CancelScope() as scope:
                injector.inject = scope.cancel
                await work(observed(host), acknowledged)
            injector.inject = None
            assert host.statistics().open_sessions == 0
            await check(store, acknowledged, exact=True)  # From a second host, so no claim may be left.
        assert trio.current_time() == 0

    at_every_step(scenario)


@pytest.mark.slow
def test_cancelling_the_whole_host_at_any_step():
    async def scenario(injector):
        store, acknowledged = MemoryStore(), []
        await crash_after(store, "s", calling("c0"))
        with trio.CancelScope() as scope:
            injector.inject = scope.cancel
            async with ta.open_host(waiting(store)) as host:
                await work(observed(host), acknowledged)
        injector.inject = None
        await check(store, acknowledged, exact=True)
        assert trio.current_time() == 0

    at_every_step(scenario)


@pytest.mark.slow
def test_ctrl_c_at_any_step():
    async def scenario(injector):
        store, acknowledged, interrupted = MemoryStore(), [], False
        await crash_after(store, "s", calling("c0"))
        try:
            injector.inject = lambda: signal.raise_signal(signal.SIGINT)
            async with ta.open_host(waiting(store)) as host:
                await work(observed(host), acknowledged)
            injector.inject = None
            await trio.lowlevel.checkpoint()
        except KeyboardInterrupt:
            interrupted = True
        assert interrupted == injector.fired
        await check(store, acknowledged, exact=False)
        assert trio.current_time() == 0

    at_every_step(scenario)


def test_ctrl_c_inside_an_observer_leaves_the_host_in_good_order():
    store = MemoryStore()

    async def scenario():
        with pytest.raises(KeyboardInterrupt):
            async with ta.open_host(store) as host:
                host.observe(lambda session, event: signal.raise_signal(signal.SIGINT))
                await (await host.create(name="s")).append(events.USER_MESSAGE, Message.user("a"))
                await trio.sleep_forever()
        async with ta.open_host(store) as host:
            info = await host.info("s")
            assert (info.next_offset, info.owner) == (1, None)

    trio.run(scenario)


async def ctrl_c_after(call):
    result = await call()
    signal.raise_signal(signal.SIGINT)
    await trio.testing.wait_all_tasks_blocked()
    return result


@pytest.mark.parametrize("mailbox_size", [1, 100])
def test_a_pending_ctrl_c_costs_neither_a_finished_result_nor_the_turns_end(mailbox_size):
    rig = Rigged()

    async def run():
        async with (
            ta.open_host(rig, mailbox_size=mailbox_size) as host,
            await host.create(name="s") as session,
        ):
            async with session.turn() as turn, turn.step() as step:
                await step.reply(calling("c"))
                rig.once("write", ctrl_c_after)
                async with step.tool("c") as tool:
                    session.append_nowait(events.SESSION_TITLE, events.Title("fills the mailbox"))
                    with contextlib.suppress(trio.WouldBlock):
                        session.append_nowait(events.SESSION_TITLE, events.Title("fills the mailbox"))
                    await tool.result("paid")

    async def look():
        async with ta.open_host(rig.store) as host:
            snapshot = await host.read("s")
        assert (snapshot.messages()[-1].text, snapshot.open_turn) == ("paid", None)

    with pytest.raises(KeyboardInterrupt):
        trio.run(run)
    trio.run(look)


def test_a_ctrl_c_that_is_caught_around_an_open_leaves_no_claim():
    async def main():
        async with ta.open_host(rig := Rigged()) as host, ta.open_host(rig.store) as other:
            await (await host.create(name="s")).aclose()
            rig.once("claim", ctrl_c_after)
            with pytest.raises(KeyboardInterrupt):
                await host.open("s")
            await trio.sleep(1)
            assert (await other.open("s")).header.name == "s"

    trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
