"""Serving: the inbox, attempts, suspension, Stop, waiting and sub-agents."""

import asyncio

import pytest
import trio

import tether_actors as ta
from tests.support import calling, outcome, reports, results, texts, users
from tests.support.asyncio_tests import on_asyncio
from tether_actors import Message, aio, events
from tether_actors.stores import MemoryStore


def endings(snapshot):
    return [e.read(events.TURN_END).reason for e in snapshot.events if e.is_a(events.TURN_END)]


async def echo(session):
    async with session.turn() as turn, turn.step() as step:
        await step.reply(Message.assistant("+".join(texts(step.snapshot.messages()))))


async def until(host, ref, status):
    with trio.fail_after(30):
        while (await host.read(ref)).status != status:  # noqa: ASYNC110
            await trio.sleep(0.01)


async def test_input_joins_the_surface_once_and_in_order_as_a_turn_or_a_step_opens(session):
    first = await session.enqueue(*users("a", "b"), key="k")
    assert await session.enqueue(*users("a", "b"), key="k") == first
    regretted = await session.enqueue(Message.user("no"))
    snapshot = await session.snapshot()
    assert (snapshot.messages(), snapshot.status) == ([], "due")
    assert [(seq, message.text) for seq, message in snapshot.inbox] == [(0, "a"), (0, "b"), (1, "no")]
    assert [await session.withdraw(regretted.seq) for _ in range(2)] == [True, False]
    async with session.turn(Message.user("c")) as turn:
        assert not await session.withdraw(first.seq)
        await session.enqueue(Message.user("later"), when="turn")
        await session.enqueue(Message.user("steer"))
        async with turn.step() as step:
            assert (texts(step.snapshot.messages()), step.snapshot.status) == ([*"abc", "steer"], "running")
            await step.reply(calling("c1"))
    assert results(await session.snapshot()) == [("c1", "not_started")]
    async with session.turn():
        pass
    assert (texts(await session.messages())[-1], (await session.snapshot()).status) == ("later", "idle")
    with pytest.raises(ta.PayloadError, match="call or a result"):
        await session.enqueue(Message.tool("c1", "x"))


async def test_only_a_sessions_own_input_counts(host, session):
    await session.enqueue(Message.user("a"))
    snapshot = await session.snapshot()
    async with ta.open_host() as elsewhere:
        copies = [
            await session.fork(),
            await session.spawn(inherit=True),
            await host.create(seed=snapshot.events),
            await elsewhere.restore(snapshot.header, snapshot.events),
        ]
        for copy in copies:
            assert ((await copy.snapshot()).inbox, (await copy.snapshot()).status) == ([], "idle")


async def test_another_worker_queues_steers_approves_and_stops(store):
    async def agent(session):
        async with session.turn() as turn, turn.step() as step:
            if (said := step.snapshot.messages()[-1].text) == "pay":
                await step.reply(calling("pay"))
                await step.park("pay")
            elif said == "hang":
                await step.stream("half")
                await trio.sleep_forever()
            else:
                await step.reply(Message.assistant(f"saw {said}"))

    async with ta.open_host(store) as worker, ta.open_host(store) as web, worker.serve(agent):
        await web.enqueue("s", Message.user("pay"), create=True)
        assert (await web.wait("s")).status == "parked" == (await web.info("s")).status
        async with await web.open("s", on_busy="wait") as session, session.tool("pay") as tool:
            await tool.result("paid")
        assert texts((await web.wait("s")).messages())[-1] == "saw paid"
        await web.enqueue("s", Message.user("hang"))
        await until(web, "s", "running")
        await web.enqueue("s", Message.user("kept"), when="turn")
        await web.cancel("s")
        stopped = await web.wait("s")
        assert (stopped.status, [entry.message.text for entry in stopped.inbox]) == ("stopped", ["kept"])
        await web.enqueue("s", Message.user("again"))
        done = await web.wait("s")
        assert texts(done.messages())[-3:] == ["kept", "again", "saw again"]
        assert endings(done) == ["parked", "completed", "cancelled", "completed"]
        assert reports(worker) == []


async def test_a_stop_covers_work_that_has_not_begun_and_no_later_work(host):
    await host.enqueue("s", Message.user("a"), create=True)
    await host.cancel("s")
    async with host.serve(echo):
        assert ((stopped := await host.wait("s")).status, stopped.messages()) == ("stopped", [])
        async with await host.open("s") as session:
            await session.enqueue()
        assert texts((await host.wait("s")).messages()) == ["a", "a"]


@pytest.mark.parametrize("way", ["in its turn", "before its turn", "does nothing"])
async def test_a_session_that_always_raises_fails_after_growing_pauses_and_its_neighbour_finishes(
    host, autojump_clock, way
):
    async def agent(session):
        if session.header.name != "bad":
            return await echo(session)
        times.append(trio.current_time())
        if way == "in its turn":
            async with session.turn():
                raise KeyError
        if way != "does nothing":
            raise KeyError
        return None

    times = []
    async with host.serve(agent, labels={"served": "yes"}):
        for name in ("bad", "good"):
            await host.enqueue(name, Message.user("a"), create=True, labels={"served": "yes"})
        assert [(await host.wait(name)).status for name in ("bad", "good")] == ["failed", "idle"]
        assert (len(times), times[2] - times[1] > times[1] - times[0] > 0.1) == (3, True)
        assert len(reports(host)) == (0 if way == "does nothing" else 3)
        await host.enqueue("bad")
        assert ((await host.wait("bad")).status, len(times)) == ("failed", 6)


async def test_retries_keep_to_the_limit_and_pause_even_after_progress(host, autojump_clock):
    async def agent(session):
        calls.append(session.id)
        async with session.turn():
            pass
        async with session.turn():
            if calls.count(session.id) < 3:
                raise KeyError
            running.append(session.id)
            most.append(len(running))
            await trio.sleep(10)
            running.remove(session.id)

    calls, running, most = [], [], []
    for name in "abcdef":
        await host.enqueue(name, create=True)
    async with host.serve(agent, limit=2):
        await trio.sleep(0.2)
        assert len(calls) == 6
        assert {(await host.wait(name)).status for name in "abcdef"} == {"idle"}
    assert max(most) == 2


async def test_an_approved_call_that_is_cut_short_makes_its_session_due(host, autojump_clock):
    async def agent(session):
        async with session.turn() as turn, turn.step() as step:
            if not step.snapshot.messages():
                await step.reply(calling("pay"))
                await step.park("pay")

    async with host.serve(agent):
        await host.enqueue("s", create=True)
        await host.wait("s")
        with trio.move_on_after(1):
            async with await host.open("s") as session, session.tool("pay", resumable=True):
                await trio.sleep_forever()
        assert endings(await host.wait("s")) == ["parked", "completed"]


def delegating(host, gate=None):
    """Each message is a depth. Above 0, it is handed to a sub-agent with one less."""

    async def delegate(session, scope):
        async with scope as tool:
            async with await session.spawn(call=tool.call) as child:
                await child.enqueue(
                    Message.user(str(int((await session.messages())[0].text) - 1)), key="task"
                )
            await tool.result((await host.wait(child.id)).messages()[-1].text + "!")

    async def agent(session):
        async with session.turn() as turn:
            for call in (await session.snapshot()).pending_calls:
                await delegate(session, session.tool(call, resumable=True))
            while True:
                async with turn.step() as step:
                    last = step.snapshot.messages()[-1]
                    if last.role == "tool" or last.text == "0":
                        if gate is not None:
                            await gate()
                        return await step.reply(Message.assistant(last.text))
                    await step.reply(calling("same"))
                    await delegate(session, step.tool("same", resumable=True))

    return agent


async def test_a_tree_is_suspended_any_number_of_times_and_goes_on_where_it_was(store):
    async def gate():
        reached.set()
        await trio.sleep_forever()

    async with ta.open_host(store) as host:
        await host.enqueue("s", Message.user("2"), create=True)
        for _ in range(3):
            reached = trio.Event()
            async with host.serve(delegating(host, gate), attempts=1):
                await reached.wait()
                for info in await host.list_sessions():
                    await until(host, info.id, "running")
            assert [info.status for info in await host.list_sessions()] == ["due"] * 3
        async with host.serve(delegating(host), limit=1, attempts=1):
            done = await host.wait("s")
        assert (texts(done.messages())[-1], endings(done)) == ("0!!", ["suspended"] * 3 + ["completed"])
        assert [info.header.parent_call is None for info in await host.list_sessions()] == [
            False,
            False,
            True,
        ]
        assert (done.stats.tool_calls, reports(host)) == (1, [])


@pytest.mark.parametrize("running", [True, False])
async def test_a_stop_reaches_the_whole_tree_and_answers_its_resumable_calls(host, autojump_clock, running):
    await host.enqueue("s", Message.user("2"), create=True)
    async with host.serve(delegating(host, trio.sleep_forever)):
        await trio.sleep(5)
        if running:
            await host.cancel("s")
    if not running:
        await host.cancel("s")
    tree = [await host.wait(info.id) for info in await host.list_sessions()]
    assert [(each.status, each.pending_calls) for each in tree] == [("stopped", ())] * 3
    assert results(tree[-1]) == [("same", "outcome_unknown")]


@pytest.mark.parametrize("then", ["fork", "step"])
async def test_a_resumable_call_outlives_a_crash_for_one_scope_at_a_time(session, then):
    await session.add(calling("again", "once"))
    with trio.CancelScope() as scope:
        async with session.tool("again", resumable=True), session.tool("once"):
            assert isinstance(
                await outcome(session.tool("again", resumable=True).__aenter__), ta.ToolCallError
            )
            scope.cancel()
            await trio.sleep_forever()
    await session.repair()
    assert [(call.id, call.resumable) for call in (await session.snapshot()).pending_calls] == [
        ("again", True)
    ]
    assert isinstance(await outcome(session.tool("again").__aenter__), ta.ToolCallError)
    if then == "fork":
        snapshot = await (await session.fork()).snapshot()
    else:
        async with session.turn() as turn, turn.step() as step:
            snapshot = step.snapshot
    assert results(snapshot) == [("once", "outcome_unknown"), ("again", "outcome_unknown")]


async def test_sessions_are_served_fairly_and_each_by_one_call_at_a_time(autojump_clock):
    async def agent(session):
        assert session.id not in running
        running.add(session.id)
        order.append(session.header.name)
        async with session.turn():
            await trio.sleep(1)
            if order.count(session.header.name) < 4:
                await session.enqueue()
        running.remove(session.id)

    store, running, order = MemoryStore(), set(), []
    async with ta.open_host(store) as host, ta.open_host(store) as other:
        for name in "abcdefgh":
            await host.enqueue(name, create=True)
        async with host.serve(agent, limit=1), host.serve(agent, limit=1), other.serve(agent, limit=1):
            for name in "abcdefgh":
                await host.wait(name)
        assert (sorted(order), len(set(order[:10])), reports(host) + reports(other)) == (
            sorted("abcdefgh" * 4),
            8,
            [],
        )


async def test_a_wait_that_could_never_return_raises(host, autojump_clock):
    async def agent(session):
        async with session.turn():
            found.append(await outcome(host.wait, session.id))

    found = []
    async with await host.create() as session:
        await session.enqueue()
        assert isinstance(await outcome(host.wait, session.id), ta.SessionBusyError)
        async with host.serve(agent):
            assert (await host.wait(session.id)).status == "idle"
    assert list(map(type, found)) == [ta.ReentrantAppendError]


async def test_a_session_that_cannot_be_opened_is_reported_with_pauses(autojump_clock):
    kind, store = ta.EventType("test/unknown", int), MemoryStore()
    async with ta.open_host(store, catalog=ta.Catalog([kind])) as host, await host.create() as session:
        await session.append(kind, 1)
        await session.enqueue()
    async with ta.open_host(store) as host, host.serve(echo):
        await trio.sleep(60)
        assert 3 < len(found := reports(host)) < 12
        assert {(report.source, report.session_id) for report in found} == {("serve", session.id)}


async def test_leaving_the_host_suspends_a_serve_of_another_task(nursery, autojump_clock):
    async def serve(host):
        async with host.serve(delegating(host, trio.sleep_forever)):
            await trio.sleep_forever()

    async with ta.open_host(store := MemoryStore()) as host:
        await host.enqueue("s", Message.user("0"), create=True)
        nursery.start_soon(serve, host)
        await trio.sleep(1)
    async with ta.open_host(store) as host:
        assert endings(await host.read("s")) == ["suspended"]


async def test_an_attached_function_writes_gets_its_grace_and_keeps_nothing_open(autojump_clock):
    async def give_title(session):
        async with session.follow((await session.snapshot()).next_offset) as feed:
            async for event in feed:
                if event.is_a(events.TURN_END):
                    await trio.sleep(1)
                    await session.append(events.SESSION_TITLE, events.Title(str(event.seq)))

    async def broken(session):
        raise KeyError

    async with ta.open_host(store := MemoryStore()) as host:
        host.attach(give_title)
        with host.attach(broken):
            await (await host.create()).aclose()
        assert [report.source.rpartition(".")[2] for report in reports(host)] == ["broken"]
        async with host.serve(echo):
            for _ in range(2):
                await host.enqueue("s", Message.user("a"), create=True)
                await host.wait("s")
                await trio.sleep(0.5)
            await trio.sleep(2)
            assert host.statistics().open_sessions == 0
            await host.enqueue("s")
            await host.wait("s")
    async with ta.open_host(store) as host:
        assert sum(event.is_a(events.SESSION_TITLE) for event in (await host.read("s")).events) == 3


async def test_a_step_that_keeps_no_partial_leaves_no_half_answer(session):
    async with session.turn(Message.user("a")) as turn:
        with pytest.raises(ConnectionError):
            async with turn.step(keep_partial=False) as step:
                await step.stream("half")
                raise ConnectionError
    assert texts(await session.messages()) == ["a"]


@on_asyncio
async def test_on_asyncio_a_tree_is_suspended_resumed_and_stopped():
    async def gate():
        reached.set()
        await asyncio.Event().wait()

    async def note(session):
        await asyncio.sleep(0)
        await session.append(events.SESSION_TITLE, events.Title("seen"))

    reached = asyncio.Event()
    async with aio.open_host() as host:
        host.attach(note)
        await host.enqueue("s", Message.user("2"), create=True)
        async with host.serve(delegating(host, gate), limit=1):
            await reached.wait()
        async with host.serve(delegating(host), limit=1):
            done = await host.wait("s")
        assert (texts(done.messages())[-1], endings(done)) == ("0!!", ["suspended", "completed"])
        assert done.latest(events.SESSION_TITLE) is not None
        reached.clear()
        async with host.serve(delegating(host, gate)):
            await host.enqueue("t", Message.user("1"), create=True)
            await reached.wait()
            await host.cancel("t")
            assert endings(await host.wait("t")) == ["cancelled"]
        with pytest.raises(aio.WouldBlock):
            host.errors.receive_nowait()


@on_asyncio
async def test_on_asyncio_neither_a_racing_stop_nor_a_cancelled_agent_loses_input():
    async def agent(session):
        tasks.append(asyncio.current_task())
        for _ in range(delay):
            await asyncio.sleep(0)
        async with session.turn():
            opened.set()
            await asyncio.Event().wait()

    tasks, opened = [], asyncio.Event()
    async with aio.open_host() as host:
        async with host.serve(agent):
            for delay in range(30):
                tasks.clear()
                await host.enqueue(str(delay), Message.user("a"), create=True)
                while not tasks:  # noqa: ASYNC110
                    await asyncio.sleep(0)
                await host.cancel(str(delay))
                assert (await host.wait(str(delay))).status == "stopped"
            opened.clear()
            await host.enqueue("s", Message.user("a"), create=True)
            await opened.wait()
            tasks[-1].cancel()  # As `asyncio.run` does to every task on Ctrl-C.
            await asyncio.wait([tasks[-1]])
        assert (await host.read("s")).status == "waiting"
