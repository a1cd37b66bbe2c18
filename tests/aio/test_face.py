"""The asyncio face. Each test runs on asyncio's own loop and on uvloop."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import signal
import subprocess
import sys
import threading

import anyio
import fastapi
import pytest
from fastapi.testclient import TestClient

import tether_actors as ta
from tests.support import ANY, Rigged, calling, catalog, outcome, results, texts, types, users
from tests.support.asyncio_tests import Gate, on_asyncio
from tether_actors import Message, aio, events, telemetry


def shape(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_the_openers_take_the_same_arguments():
    assert shape(aio.open_host) == shape(ta.open_host)
    assert shape(aio.open_telemetry) == shape(telemetry.open_telemetry)


@on_asyncio
async def test_every_call_reaches_the_runtime(store):
    async def summarise(messages):
        await asyncio.sleep(0)
        return f"{len(messages)} messages"

    async with aio.open_host(store, catalog=catalog()) as host:
        async with await host.create(name="s", metadata={"a": 1}, cwd="/x") as session:
            async with session.turn(Message.user("go", ta.Media("image/png", data="AA")), key="k") as turn:
                async with turn.step() as step:
                    await step.stream("thinking")
                    await step.reply(calling("a", "b", "c"), usage=ta.Usage(3, 4), model="m")
                    async with step.tool("a") as tool:
                        result = await tool.result({"id": tool.call.id}, meta={"m": 1})
                    async with step.tool("b"):
                        raise ValueError("no")
                    await step.park("c")
                turn.reason = "waiting"
            assert (turn.number, turn.seq, step.number, step.snapshot.open_turn) == (1, 0, 1, 1)
            async with session.tool("c") as tool:
                await tool.result("late", is_error=True)
            assert texts(await session.messages())[2:] == ['{"id":"a"}', "ValueError: no", "late"]
            assert (await session.snapshot()).latest(events.TURN_END).data["reason"] == "waiting"
            await session.shorten(result.seq, "short")
            assert await session.offload_media(keep=1) is None
            assert await session.offload_media()
            first, second = await session.add(*users("x", "y"), key="xy")
            await session.rewind(second.seq, Message.user("z"))
            await session.compact(summarise, keep=2)
            assert texts(await session.messages()) == ["5 messages", "x", "z"]
            assert await session.append_if(ANY, 1, lambda snapshot: False) is None
            assert await session.append(ANY, 1, key="one") == await session.append_if(ANY, 1, bool, key="one")
            assert await session.repair() == []
            fork, child = await session.fork(first.seq, name="f"), await session.spawn(inherit=True, name="c")
            assert (fork.header.inherited_event_count, len(await child.messages())) == (first.seq, 3)
            assert (session.statistics().handles, host.statistics().open_sessions) == (1, 3)
            await fork.aclose()
        await host.post("s", events.USER_MESSAGE, Message.user("posted"))
        assert [info.name for info in await host.list_sessions(unattended=True)] == ["s"]
        assert (await (await host.open("s")).messages())[-1].text == "posted"
        await host.delete("f")
        await host.fork("s", 2, name="f")
        whole, counting = await host.read("s"), ta.Reducer("count", 1, 0, lambda count, _: count + 1)
        assert await host.reduce("s", counting) == (await host.info("s")).next_offset == whole.next_offset
        assert (await host.roll_up("s")).total.usage == ta.Usage(3, 4)
        copy = await host.restore(ta.Header(), whole.events)
        async with host.follow(copy.id, 1, live=False) as feed:
            assert ([event async for event in feed], feed.next_offset) == (
                whole.events[1:],
                whole.next_offset,
            )


@on_asyncio
async def test_calls_keep_their_order_and_copy_their_payloads_before_they_yield():
    async def change():
        payload.append("changed")

    async with aio.open_host(catalog=catalog()) as host:
        session, payload = await host.create(), ["as given"]
        await asyncio.gather(
            *[session.append(ANY, n) for n in range(50)], session.append(ANY, payload), change()
        )
        assert [event.data for event in (await session.snapshot()).events] == [*range(50), ["as given"]]


@on_asyncio
async def test_a_queued_call_is_withdrawn_and_a_taken_one_is_seen_through():
    async def add_twice():
        returned.extend(await session.add(Message.user("taken")))
        await session.add(Message.user("after the cancel"))

    async with aio.open_host(rig := Rigged()) as host:
        session, gate, returned = await host.create(), Gate(rig), []
        taken = asyncio.create_task(add_twice())
        await gate.reached.wait()
        queued = asyncio.create_task(session.add(Message.user("queued")))
        await asyncio.sleep(0.01)
        for task in (taken, queued):
            task.cancel("why")
        await asyncio.wait([queued])
        gate.open()
        await asyncio.wait([taken])
        assert (taken.cancelled(), taken.cancelling(), queued.cancelled(), len(returned)) == (
            True,
            1,
            True,
            1,
        )
        assert texts(await session.messages()) == ["taken"]


@on_asyncio
async def test_a_timeout_that_comes_too_late_gives_the_result_and_cancels_nothing_later():
    async def with_timeout(call):
        async with asyncio.timeout(0.01):
            return await call

    async def with_anyio(call):
        with anyio.move_on_after(0.01):
            return await call

    async with aio.open_host(rig := Rigged()) as host:
        session = await host.create()
        for seq, limited in enumerate(
            [with_timeout, with_anyio, functools.partial(asyncio.wait_for, timeout=0.01)]
        ):
            asyncio.get_running_loop().call_later(0.1, Gate(rig).open)
            assert (await limited(session.add(Message.user("a"))))[0].seq == seq
            await asyncio.sleep(0.001)
        assert asyncio.current_task().cancelling() == 0
        async with session.follow(3) as feed:
            assert isinstance(await outcome(with_timeout, anext(feed)), TimeoutError)


@on_asyncio
@pytest.mark.slow
async def test_cancelling_at_any_turn_of_the_loop(tmp_path):
    async def work(acknowledged):
        async with aio.open_host(store) as host, await host.open("s", create=True) as session:
            await session.add(Message.user("a"))
            acknowledged.append("a")
            async with session.turn(Message.user("b")) as turn:
                acknowledged.append("b")
                async with turn.step() as step:
                    await step.reply(calling("c", "d"))
                    async with step.tool("c") as tool:
                        await tool.result("ran")

    for delay in range(10_000):
        store = Rigged()
        task = asyncio.create_task(work(acknowledged := []))
        for _ in range(delay):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        async with aio.open_host(store) as host:
            assert await host.list_sessions(unattended=True) == []
            snapshot = await (await host.open("s", create=True, repair=False)).snapshot()
        assert [message.text for message in snapshot.messages() if message.role == "user"] == acknowledged
        assert (snapshot.open_turn, snapshot.pending_calls) == (None, ())
        assert ("tool/call" in types(snapshot.events)) == (("c", None) in results(snapshot))
        if not task.cancelled():
            break
    assert (task.result(), delay > 20) == (None, True)


@on_asyncio
async def test_a_cancelled_step_keeps_its_text_and_the_task_stays_cancelled():
    async def stream():
        async with session.turn() as turn, turn.step() as step:
            await step.stream("half")
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    async with aio.open_host() as host:
        session = await host.create()
        await asyncio.wait([task := asyncio.create_task(stream())])
        snapshot = await session.snapshot()
    assert (task.cancelled(), texts(snapshot.messages())) == (True, ["half"])
    assert snapshot.latest(events.TURN_END).data["reason"] == "cancelled"


@on_asyncio
async def test_observers_run_on_the_loop_with_their_context_and_fail_to_the_channel():
    request, seen = contextvars.ContextVar("request"), []

    def plain(session, event):
        seen.append(("plain", event.seq, request.get(), threading.current_thread(), type(session)))

    async def slow(session, event):
        seen.append(("slow", event.seq, request.get(), threading.current_thread(), type(session)))
        await asyncio.sleep(0.001)
        raise ValueError(len(await session.messages()))

    async with aio.open_host() as host:
        session = await host.create()
        request.set("subscribed")
        host.observe(plain)
        session.observe(slow)
        request.set("later")
        await session.add(Message.user("a"))
        here = (0, "subscribed", threading.current_thread(), aio.Session)
        assert sorted(seen) == [("plain", *here), ("slow", *here)]
        await session.settle()
        report = host.errors.receive_nowait()
        assert (report.source.endswith(".slow"), report.exception.args) == (True, (1,))
        host.report("mine", ValueError())
    assert [report.source async for report in host.errors] == ["mine"]


@on_asyncio
async def test_reentry_is_refused_during_the_call_and_only_then():
    found, later = [], []

    async def after_the_call(session):
        await observed.wait()
        return await session.append(ANY, "later")

    async def observer(session, event):
        if event.seq == 0:
            found.append(await outcome(session.add, Message.user("b")))
            found.append(await asyncio.create_task(outcome(session.add, Message.user("b"))))
            found.append(await outcome(session.settle))
            await other.add(Message.user("elsewhere"))
            later.append(asyncio.create_task(after_the_call(session)))

    async with aio.open_host(catalog=catalog()) as host:
        session, other, observed = await host.create(), await host.create(), asyncio.Event()
        session.observe(observer)
        with session.observe(lambda session, event: session.append_nowait(ANY, 0)):
            await session.add(Message.user("a"))
        await session.settle()
        observed.set()
        assert ((await later[0]).seq, texts(await other.messages())) == (1, ["elsewhere"])
        found.append((await host.errors.receive()).exception)
        found.append(await outcome(session.append_if, ANY, 0, lambda _: session.append_nowait(ANY, 0)))
        async with session.turn():
            found.append(await outcome(session.turn().__aenter__))
    assert list(map(type, found)) == [ta.ReentrantAppendError] * 6


@on_asyncio
@pytest.mark.slow
async def test_leaving_serves_observers_then_cancels_them_and_ends_followers():
    async def observer(session, event):
        await asyncio.sleep(0.001)
        await audit.add(Message.user("audited"))
        await session.aclose()
        await asyncio.Event().wait()

    async def follow():
        async with host.follow(session.id) as feed:
            following.set()
            return [event.seq async for event in feed]

    async with aio.open_host(rig := Rigged(), observer_grace=0.5) as host:
        session, audit, following = await host.create(), await host.create(name="audit"), asyncio.Event()
        follower = asyncio.create_task(follow())
        await following.wait()
        session.observe(observer)
        session.append_nowait(events.USER_MESSAGE, Message.user("a"))
    assert await follower in ([], [0])
    assert isinstance((await host.errors.receive()).exception, ta.MissedEventsError)
    assert isinstance(await outcome(session.messages), ta.HostClosedError)
    await session.aclose()
    async with aio.open_host(rig) as host:
        assert texts((await host.read("audit")).messages()) == ["audited"]


@on_asyncio
async def test_errors_come_out_as_they_are(tmp_path):
    with pytest.raises(ta.StoreError, match="does not exist"):
        async with aio.open_host(tmp_path / "no" / "agents.db"):
            pass
    with pytest.raises(KeyError):
        async with aio.open_host(mailbox_size=1) as host:
            session = await host.create()
            with pytest.raises(aio.WouldBlock):
                for _ in range(3):
                    session.append_nowait(events.USER_MESSAGE, Message.user("a"))
            with pytest.raises(RuntimeError, match="event loop that opened it"):
                await asyncio.to_thread(session.append_nowait, events.USER_MESSAGE, Message.user("a"))
            raise KeyError


@on_asyncio
async def test_two_hosts_whose_lives_overlap(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        async with aio.open_host(tmp_path / "agents.db") as first:
            second = await stack.enter_async_context(aio.open_host(tmp_path / "agents.db"))
            session = await first.create(name="s")
            await session.add(Message.user("a"))
            assert isinstance(await outcome(second.open, "s"), ta.SessionBusyError)
        assert texts(await (await second.open("s")).messages()) == ["a"]


@on_asyncio
async def test_telemetry_with_an_asyncio_exporter():
    async def exporter(records):
        await asyncio.sleep(0)
        names.extend(record.name for record in records)

    names = []
    async with (
        aio.open_host() as host,
        aio.open_telemetry(host, exporter=exporter, batch_delay=0) as telemetry,
    ):
        await (await host.create(name="chat")).add(Message.user("a"))
        await telemetry.export("chat")
    assert names == ["user/message"] * 2


def test_a_fastapi_lifespan(tmp_path):
    @contextlib.asynccontextmanager
    async def lifespan(app):
        async with aio.open_host(tmp_path / "agents.db") as app.state.host:
            yield

    app = fastapi.FastAPI(lifespan=lifespan)

    @app.post("/{name}")
    async def say(name: str, text: str):
        async with await app.state.host.open(name, create=True) as session:
            await session.add(Message.user(text))
            return texts(await session.messages())

    for expected in (["0"], ["0", "1"]):
        with TestClient(app) as client:
            assert client.post(f"/chat?text={expected[-1]}").json() == expected


INTERRUPTED = """
import asyncio, sys
from tether_actors import Message, aio

async def main():
    async with aio.open_host(sys.argv[1]) as host, await host.create(name="s") as session:
        async with session.turn():
            while True:
                print((await session.add(Message.user("a")))[0].seq, flush=True)

loop = asyncio.new_event_loop()
asyncio.run(main()) if sys.argv[2] == "run" else loop.run_until_complete(main())
"""


@pytest.mark.parametrize("way", ["run", "bare loop"])
@pytest.mark.slow
async def test_ctrl_c_ends_the_program(tmp_path, way):
    command = [sys.executable, "-c", INTERRUPTED, tmp_path / "agents.db", way]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        first = process.stdout.readline()
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=30)
    assert "KeyboardInterrupt" in errors
    async with ta.open_host(tmp_path / "agents.db") as host:
        snapshot = await host.read("s")
    assert snapshot.next_offset > int((first + output).split()[-1])
    assert way != "run" or snapshot.latest(events.TURN_END).data["reason"] == "cancelled"
