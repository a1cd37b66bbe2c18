"""Turns, steps and tools."""

import math
from functools import partial

import pytest
import trio

import tether_actors as ta
from tests.support import Rigged, at_once, calling, fail, results, slowly, texts, types
from tether_actors import Message, events


async def ending(session):
    return (await session.snapshot()).latest(events.TURN_END).read(events.TURN_END)


async def test_a_turn_is_numbered_and_closed(session):
    for number in (1, 2):
        async with session.turn(Message.user("go")) as turn:
            async with turn.step() as step:
                assert step.snapshot.messages()[-1] == Message.user("go")
                await step.stream("hel")
                await step.reply(calling("c"), usage=ta.Usage(3, 4), model="m")
                async with step.tool("c") as tool:
                    await tool.result(f"ran {tool.call.name}")
            async with turn.step() as step:
                await step.reply(Message.assistant("done"))
        assert (turn.number, step.number) == (number, 2)
    snapshot = await session.snapshot()
    assert " ".join(types(snapshot.events_between(turn.seq))) == (
        "turn/start user/message step/start assistant/chunk assistant/message tool/call tool/result step/end"
        " step/start assistant/message step/end turn/end"
    )
    assert (await ending(session), snapshot.stats.ttft_steps) == (events.TurnEnd(2, "completed"), 2)
    with pytest.raises(ta.TurnError):
        await step.reply(Message.assistant("too late"))


async def test_inputs_commit_with_the_start_or_not_at_all(session):
    with pytest.raises(ta.ToolCallError):
        async with session.turn(Message.user("a"), Message.tool("nobody")):
            pass
    async with session.turn() as turn:
        turn.reason = "max-tokens"
    assert (turn.seq, await ending(session)) == (0, events.TurnEnd(1, "max-tokens"))


async def test_an_error_closes_the_step_and_the_turn_and_comes_out(session):
    with pytest.raises(KeyError):
        async with session.turn() as turn, turn.step() as step:
            await step.reply(calling("c"))
            raise KeyError("\ud800")
    assert results(await session.snapshot()) == [("c", "not_started")]
    assert await ending(session) == events.TurnEnd(1, "error", "KeyError: '\\ud800'")


async def test_a_second_turn_waits_and_a_nested_one_is_refused(host, session, autojump_clock):
    async def run(session, text):
        async with session.turn(Message.user(text)):
            await trio.sleep(1)
            await session.add(Message.assistant(text))
            with pytest.raises(ta.ReentrantAppendError):
                await session.turn().__aenter__()

    other = await host.open(session.id)
    assert await at_once(partial(run, session, "a"), partial(run, other, "b")) == [None, None]
    assert texts(await session.messages()) == ["a", "a", "b", "b"]


async def test_a_repeated_key_says_where_the_first_turn_is_and_how_it_ended(session, autojump_clock):
    async def run():
        async with session.turn(Message.user("a"), key="request"):
            await trio.sleep(1)

    await session.add(Message.user("earlier"), key="plain")
    _, during = await at_once(run, run)
    (after,) = await at_once(run)
    assert [(e.turn, e.seq, e.reason) for e in (during, after)] == [(1, 1, None), (1, 1, "completed")]
    with pytest.raises(ta.KeyConflictError):
        await session.turn(key="plain").__aenter__()
    assert texts(await session.messages()) == ["earlier", "a"]


async def test_two_retries_that_wait_behind_another_turn_make_one_turn(session, autojump_clock):
    async def run(key):
        async with session.turn(key=key):
            await trio.sleep(1)

    found = await at_once(*[partial(run, key) for key in ("other", "k", "k")])
    assert [type(each) for each in found] == [type(None), type(None), ta.DuplicateTurnError]


async def test_streaming_waits_for_room_and_never_for_the_store(autojump_clock):
    async with ta.open_host(Rigged(write=slowly), mailbox_size=4) as host:
        async with (await host.create()).turn() as turn, turn.step() as step:
            began, times = trio.current_time(), []
            for _ in range(6):
                await step.stream("a")
                times.append(trio.current_time() - began)
            for _ in range(20):
                await step.stream("a")
            assert times[:5] == [0] * 5
            assert trio.current_time() - began >= 1


async def test_a_cancelled_stream_is_kept_without_half_made_calls_or_thinking(store):
    async with ta.open_host(store) as host, await host.create(name="s") as session:
        with trio.CancelScope() as scope:
            async with session.turn(Message.user("go")) as turn, turn.step() as step:
                for chunk in (events.Chunk("hm", "reasoning"), "Hel", "lo", events.Chunk('{"a', "tool_call")):
                    await step.stream(chunk)
                scope.cancel()
                await step.stream("never shown")
    async with ta.open_host(store) as host:
        session = await host.open("s")
        reply = (await session.snapshot()).latest(events.ASSISTANT_MESSAGE).read(events.ASSISTANT_MESSAGE)
        assert (reply.message, reply.interrupted) == (Message.assistant("Hello"), True)
        assert (await ending(session)).reason == "cancelled"


async def test_finished_work_commits_under_cancellation(session):
    with trio.CancelScope() as scope:
        async with session.turn() as turn, turn.step() as step:
            await step.reply(calling("done", "running", "waiting"))
            async with step.tool("running"):
                async with step.tool("done") as tool:
                    scope.cancel()
                    await tool.result("kept")
                await step.stream("a")
    with trio.CancelScope() as scope:
        async with session.turn() as turn, turn.step() as step:
            await step.stream("billed")
            scope.cancel()
            await step.reply(Message.assistant("billed"))
    snapshot = await session.snapshot()
    assert results(snapshot) == [("done", None), ("running", "outcome_unknown"), ("waiting", "not_started")]
    assert texts(snapshot.messages()).count("billed") == 1


async def test_a_lost_chunk_does_not_cost_the_reply(autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host:
        session = await host.create()
        async with session.turn() as turn, turn.step() as step:
            rig.once("write", fail)
            await step.stream("lost")
            await trio.sleep(2)
            await step.reply(Message.assistant("whole"))
        assert texts(await session.messages()) == ["whole"]


async def test_a_tools_exception_is_its_result_and_spares_its_siblings(autojump_clock):
    async def run(step, call):
        async with step.tool(call) as tool:
            if call.id == "raises":
                raise ValueError("no such city")
            await trio.sleep(1)
            if call.id != "silent":
                await tool.result({"messy": {"x": math.nan, "y": "\udcff"}, "huge": "x" * 9000}[call.id])

    async with ta.open_host(max_event_bytes=5000) as host:
        session = await host.create()
        async with session.turn() as turn, turn.step() as step, trio.open_nursery() as nursery:
            await step.reply(reply := calling("raises", "messy", "huge", "silent"))
            for call in reply.tool_calls:
                nursery.start_soon(run, step, call)
        found = {m.tool_result.call_id: m.tool_result for m in (await session.messages())[1:]}
        assert (await ending(session)).reason == "completed"
    assert (found["raises"].text, found["messy"].text) == ("ValueError: no such city", '{"x":"nan","y":"�"}')
    assert "limit of 5000 bytes" in found["huge"].text
    assert sorted(id for id, result in found.items() if result.is_error) == ["huge", "raises", "silent"]


async def test_a_tools_exception_can_be_let_out_and_a_failed_store_always_is(autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host:
        session = await host.create()
        await session.add(calling("a", "b"))
        with pytest.raises(KeyError):
            async with session.tool("a", propagate=True):
                raise KeyError
        with pytest.raises(ta.StoreError):
            async with session.tool("b") as tool:
                rig.once("write", fail)
                await tool.result("lost")
        assert results(await session.snapshot()) == [("a", "exception"), ("b", "outcome_unknown")]


async def test_a_parked_call_survives_a_crash_and_runs_once(store):
    async def never(call):
        return None

    async with ta.open_host(Rigged(store, release=never)) as host:
        session = await host.create(name="s")
        async with session.turn(Message.user("pay")) as turn, turn.step() as step:
            await step.reply(calling("c"))
            await step.park("c")
        assert (await ending(session)).reason == "parked"
    async with ta.open_host(store) as host:
        session = await host.open("s")
        (call,) = (await session.snapshot()).pending_calls
        async with session.tool(call) as tool:
            with pytest.raises(ta.ToolCallError, match="already started"):
                await session.tool(call).__aenter__()
            await tool.result("paid")
        with pytest.raises(ta.ToolCallError, match="not pending"):
            await session.tool(call).__aenter__()
        assert texts(await session.messages()) == ["pay", "", "paid"]


async def test_a_call_that_is_approved_during_its_step_is_left_to_its_own_scope(session):
    async with session.turn() as turn, turn.step() as step:
        await step.reply(calling("c"))
        await step.park("c")
        tool = await session.tool("c").__aenter__()
        with pytest.raises(ta.ToolCallError, match="already started"):
            await step.park("c")
    await tool.result("paid")
    await tool.__aexit__(None, None, None)
    assert results(await session.snapshot()) == [("c", None)]


@pytest.mark.parametrize("mended_by", ["the next turn", "the next open"])
async def test_a_turn_that_could_not_be_closed_is_mended(mended_by, autojump_clock):
    rig = Rigged()
    async with ta.open_host(rig) as host:
        session = await host.create(name="s")
        with pytest.raises(ta.StoreError):
            async with session.turn() as turn, turn.step() as step:
                await step.reply(calling("c"))
                rig.hooks["write"] = fail
        rig.hooks.clear()
        if mended_by == "the next turn":
            async with session.turn():
                assert (await ending(session)).reason == "interrupted"
        else:
            await session.aclose()
            session = await host.open("s")
        snapshot = await session.snapshot()
        assert (snapshot.open_turn, results(snapshot)) == (None, [("c", "not_started")])


async def test_a_store_failure_gets_out_of_a_tool_scope_in_a_group_too(autojump_clock):
    async with ta.open_host(rig := Rigged()) as host, await host.create() as session:
        await session.add(calling("c"))
        with pytest.RaisesGroup(ta.StoreError):
            async with session.tool("c") as tool, trio.open_nursery():
                rig.once("write", fail)
                await tool.result("paid")
        assert results(await session.snapshot()) == [("c", "outcome_unknown")]


@pytest.mark.parametrize("more_steps", [0, 1])
async def test_a_turn_goes_on_and_ends_cleanly_after_a_steps_end_was_not_stored(autojump_clock, more_steps):
    async with ta.open_host(rig := Rigged()) as host:
        async with await host.create() as session, session.turn() as turn:
            with pytest.raises(ConnectionError):
                async with turn.step():
                    rig.once("write", fail)
                    raise ConnectionError
            for _ in range(more_steps):
                async with turn.step():
                    pass
        assert types((await host.read(session.id)).events).count("step/end") == 1 + more_steps
        assert await host.list_sessions(unattended=True) == []


async def test_a_reply_cannot_land_after_its_step_was_repaired(session):
    async with session.turn() as turn, turn.step() as step:
        await session.repair()
        with pytest.raises(ta.TurnError):
            await step.reply(calling("c"))
    assert (await session.snapshot()).pending_calls == ()


async def test_a_turn_in_a_task_that_a_turn_waits_for_is_refused_and_one_beside_it_waits(session):
    async def another():
        async with session.turn():
            pass

    async with trio.open_nursery() as beside, session.turn():
        beside.start_soon(another)
        with pytest.RaisesGroup(ta.ReentrantAppendError):
            async with trio.open_nursery() as inside:
                inside.start_soon(another)
    assert (await ending(session)).turn == 2


async def test_a_step_closes_though_it_streamed_more_than_an_event_can_hold():
    async with ta.open_host(max_event_bytes=1000) as host, await host.create() as session:
        async with session.turn() as turn, turn.step() as step:
            await step.stream(*["\x01a" * 50] * 20)
        assert (await session.messages())[0].text.startswith("\x01a")
