"""The asyncio face when cancellations, signals and exits fall at awkward moments."""

import asyncio
import contextvars
import itertools
import signal
import sys
import time

import anyio
import pytest
import trio

import tether_actors as ta
from tests.support import Rigged, calling, outcome, texts
from tests.support.asyncio_tests import Gate, on_asyncio
from tether_actors import Message, aio
from tether_actors.aio.openai_agents import TetherSession


@pytest.mark.parametrize("cancelled", ["before the timeout", "inside the timeout"])
@on_asyncio
async def test_a_timeout_takes_back_only_its_own_cancellation(cancelled):
    async def work():
        async with session.turn() as turn, turn.step() as step:
            await step.reply(calling("a"))
            async with step.tool("a") as tool:
                if cancelled == "before the timeout":
                    task.cancel()
                async with asyncio.timeout(0.01):
                    loop.call_later(0.05, Gate(rig).open)
                    if cancelled == "inside the timeout":
                        loop.call_soon(task.cancel)
                    await tool.result("kept")
                    await step.reply(Message.assistant("also kept"))
        await asyncio.sleep(0.01)

    async with aio.open_host(rig := Rigged()) as host:
        session, loop = await host.create(), asyncio.get_running_loop()
        await asyncio.wait([task := asyncio.create_task(work())])
        assert (task.cancelled(), texts(await session.messages())[1:]) == (True, ["kept", "also kept"])


@pytest.mark.parametrize("when", ["in the turn", "in a commit"])
@on_asyncio
async def test_a_clean_up_that_anyio_shields_finishes(when):
    async with aio.open_host() as host:
        session = await host.create()
        with anyio.CancelScope() as scope:
            try:
                async with session.turn() as turn, turn.step() as step:
                    scope.cancel()
                    if when == "in a commit":
                        await step.reply(Message.assistant("kept"))
                    await asyncio.Event().wait()
            finally:
                with anyio.CancelScope(shield=True):
                    await asyncio.sleep(0.001)
                    await session.add(Message.user("cleaned up"))
        assert (scope.cancelled_caught, asyncio.current_task().cancelling()) == (True, 0)
        kept = ["kept"] if when == "in a commit" else []
        assert texts(await session.messages()) == [*kept, "cleaned up"]


@on_asyncio
async def test_a_plain_cancellation_is_not_lost_among_those_of_anyio():
    async def work():
        with scope:
            await session.add(Message.user("taken"))
        await asyncio.sleep(0.01)

    async with aio.open_host(rig := Rigged()) as host:
        session, gate, scope = await host.create(), Gate(rig), anyio.CancelScope()
        task = asyncio.create_task(work())
        await gate.reached.wait()
        task.cancel()
        scope.cancel()
        gate.open()
        await asyncio.wait([task])
        assert (task.cancelled(), texts(await session.messages())) == (True, ["taken"])


@on_asyncio
async def test_a_cancellation_during_exit_does_not_replace_the_error_of_the_block():
    async def work():
        try:
            async with aio.open_host():
                asyncio.get_running_loop().call_soon(task.cancel)
                raise KeyError
        except KeyError:
            caught.append(True)
        await asyncio.sleep(1)

    caught = []
    await asyncio.wait([task := asyncio.create_task(work())])
    assert (caught, task.cancelled()) == ([True], True)


@pytest.mark.slow
def test_ctrl_c_between_any_two_lines_of_the_actor():
    """`asyncio.run` cancels its task from the signal handler, wherever the thread happens to be."""

    async def main(lines):
        def trace(frame, event, argument):
            if not frame.f_code.co_filename.endswith(("actor.py", "mailbox.py")):
                return None
            if next(lines, None) == 0:
                signal.raise_signal(signal.SIGINT)
            return trace

        async with aio.open_host(store) as host, await host.create(name="s") as session:
            tracer = sys.gettrace()
            sys.settrace(trace)
            try:
                acknowledged.extend(await session.add(Message.user("a")))
            finally:
                sys.settrace(tracer)
            await asyncio.sleep(0)

    async def stored():
        async with aio.open_host(store) as host:
            return (await host.read("s")).events

    for line in itertools.count():
        store, acknowledged = Rigged(), []
        try:
            asyncio.run(main(iter(range(line, -1, -1))))
            break
        except KeyboardInterrupt:
            assert list(asyncio.run(stored())) == acknowledged
    assert line > 50


@pytest.mark.parametrize("files", [("_run.py",), ("base_events.py", "_bridge.py", "_guest.py")])
def test_a_second_ctrl_c_inside_either_scheduler_ends_the_run(files):
    async def main(lines):
        def trace(frame, event, argument):
            if not frame.f_code.co_filename.endswith(files):
                return None
            if next(lines, None) == 0:
                signal.raise_signal(signal.SIGINT)
                signal.raise_signal(signal.SIGINT)
            return trace

        async with aio.open_host() as host, await host.create() as session:
            tracer = sys.gettrace()
            sys.settrace(trace)
            try:
                await session.add(Message.user("a"))
            finally:
                sys.settrace(tracer)
            await asyncio.sleep(0)

    for line in itertools.count(step=7):
        try:
            asyncio.run(main(iter(range(line, -1, -1))))
            break
        except KeyboardInterrupt:
            assert not trio.lowlevel.in_trio_run()
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert line > 100


@on_asyncio
async def test_a_turn_is_refused_in_a_task_made_during_a_turn_until_that_ends():
    async def take_turn(*_):
        async with session.turn() as turn:
            return turn.number

    async def afterwards():
        await ended.wait()
        return await take_turn()

    async with aio.open_host() as host, asyncio.timeout(2):
        session, other, ended = await host.create(), await host.create(), asyncio.Event()
        await session.add(Message.user("a"), Message.user("b"))
        async with session.turn():
            refused = [
                await asyncio.create_task(outcome(take_turn)),
                await outcome(lambda: session.compact(take_turn, keep=0)),
            ]
            apart = asyncio.create_task(take_turn(), context=contextvars.Context())
            later = asyncio.create_task(afterwards())
            other.observe(take_turn)
            await other.add(Message.user("a"))
        await other.settle()
        ended.set()
        assert list(map(type, refused)) == [ta.ReentrantAppendError] * 2
        assert (await apart, await later) == (2, 4)


@on_asyncio
async def test_an_observer_that_exits_ends_the_block():
    finished = False
    with pytest.raises(SystemExit):
        async with aio.open_host() as host:
            host.observe(lambda session, event: sys.exit(3))
            await (await host.create()).add(Message.user("a"))
            await asyncio.sleep(1)
            finished = True
    await asyncio.sleep(0.001)
    assert (finished, asyncio.current_task().cancelling()) == (False, 0)


@on_asyncio
async def test_an_exporter_that_is_cancelled_by_another_has_only_failed():
    async def exporter(records):
        if not first.is_set():
            first.set()
            asyncio.current_task().cancel()
            await asyncio.sleep(0)
        exported.extend(records)

    exported, first = [], asyncio.Event()
    async with aio.open_host() as host, aio.open_telemetry(host, exporter=exporter, batch_size=1):
        session = await host.create()
        await session.add(Message.user("a"))
        await first.wait()
        await session.add(Message.user("b"))
    assert len(exported) == 1


@on_asyncio
async def test_a_held_session_that_was_lost_is_claimed_again():
    item = {"role": "user", "content": "a"}
    async with aio.open_host(rig := Rigged()) as first, aio.open_host(rig.store) as second:
        session = TetherSession(first, "s", hold=1000)
        await session.add_items([item])
        await (await second.open("s", on_busy="takeover")).aclose()
        assert isinstance(await outcome(session.add_items, [item]), ta.SessionLostError)
        await session.add_items([item])
        assert await session.get_items() == [item, item]


@on_asyncio
async def test_letting_go_of_a_held_session_does_not_put_off_leaving_the_host():
    async with aio.open_host(observer_grace=3, close_timeout=0.5) as host:
        host.observe(lambda session, event: asyncio.Event().wait())
        await TetherSession(host, "s", hold=0).add_items([{"role": "user", "content": "a"}])
        await asyncio.sleep(0.05)
        left = time.monotonic()
    assert time.monotonic() - left < 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("again", [False, True], ids=["once", "again and again"])
@pytest.mark.slow
def test_asyncio_run_cancels_every_task_at_any_turn_of_the_loop(again):
    async def observer(*_):
        await asyncio.sleep(0)

    async def work():
        async with aio.open_host(store) as host, aio.open_telemetry(host, exporter=observer, batch_size=1):
            host.observe(observer)
            await TetherSession(host, "sdk", hold=0).add_items([{"role": "user", "content": "a"}])
            async with await host.create(name="s") as session, session.follow() as feed:
                async with session.turn(), asyncio.TaskGroup() as group:
                    group.create_task(anext(feed))
                    acknowledged.extend(await session.add(Message.user("a")))

    async def main(delay):
        task = asyncio.create_task(work())
        for _ in range(delay):
            await asyncio.sleep(0)
        while again and task.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0)
        return task

    async def check():
        async with aio.open_host(store) as host:
            assert await host.list_sessions(unattended=True) == []
            async with await host.open("s", create=True, repair=False) as session:
                snapshot = await session.snapshot()
            assert (snapshot.open_turn, len(snapshot.messages())) == (None, len(acknowledged))

    for delay in itertools.count():
        store, acknowledged = Rigged(), []
        task = asyncio.run(main(delay))
        asyncio.run(check())
        if not task.cancelled():
            break
    assert (task.result(), delay > 20) == (None, True)
