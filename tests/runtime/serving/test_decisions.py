"""Calls that are parked for an approval or an answer, their keys, and what ends their wait."""

import time
from functools import partial

import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import Errands, answer_of, ask, codes, parked_key, serving
from tests.support import at_once, calling, crash_after, reports, texts
from tether_actors import Message, ToolCall, events
from tether_actors.formats import openai_chat


async def edit(host, arguments):
    async with await host.open("s") as session:
        (call,) = (await session.snapshot()).pending_calls
        edited = events.AssistantMessage(
            Message.assistant("Edited.", ToolCall(call.id, call.name, arguments))
        )
        replace = ta.Replace(call.seq, call.seq)
        await session.append(events.ASSISTANT_MESSAGE, edited, replace=replace, sources=[call.seq])


@pytest.mark.parametrize("errand", ["pay", "ask"])
@pytest.mark.parametrize("first", ["approve", "deny"])
async def test_the_first_decision_counts_and_can_be_repeated(errand, first, autojump_clock):
    async with serving() as (host, agent):
        key = await parked_key(host, errand)
        assert (await host.info(key)).name == "s"
        assert not await host.answer(key, "paid")
        second = "deny" if first == "approve" else "approve"
        decisions = [partial(getattr(host, name), key) for name in (first, second, first)]
        assert await at_once(*decisions) == [True, False, True]
        done = await host.wait("s")
        assert await at_once(*decisions) == [True, False, True]
    assert (agent.ran, codes(done)) == (([errand], [None]) if first == "approve" else ([], ["denied"]))
    assert set(agent.keys) <= {key}


async def test_only_one_answer_counts_for_an_outside_job(autojump_clock):
    async with serving() as (host, _):
        key = await parked_key(host, "job")
        assert [await host.approve(key), await host.deny(key)] == [False, False]
        assert [await host.answer(key, text, is_error=True) for text in "aba"] == [True, False, True]
        done = await host.wait("s")
        assert (done.answer().text, done.messages()[2].tool_result.is_error) == ("saw(a)", True)
        with pytest.raises(ta.ArgumentError, match="key"):
            await host.approve("c0")


async def test_siblings_are_decided_one_by_one_and_the_model_is_asked_once(autojump_clock):
    async with serving() as (host, agent):
        await ask(host, "pay job pay")
        first, job, last = await host.parked_calls("s")
        await host.approve(last.key)
        assert ((await host.wait("s")).status, agent.ran) == ("parked", ["job", "pay"])
        await host.deny(first.key)
        assert ((await host.wait("s")).status, len(agent.requests)) == ("parked", 1)
        await host.answer(job.key, "built")
        assert ((await host.wait("s")).status, len(agent.requests)) == ("idle", 2)


async def test_a_key_follows_an_edit_and_an_approval_does_not_cover_other_arguments(host, autojump_clock):
    async with host.serve(agent := Errands()):
        key = await parked_key(host, "pay")
    assert await host.approve(key)
    await edit(host, '{"of": ""}')
    assert (await host.read("s")).status == "due"
    await edit(host, '{"of": "", "amount": 1000}')
    assert [call.key for call in await host.parked_calls("s")] == [key]
    assert [await host.deny(key), await host.approve(key)] == [True, False]
    async with host.serve(agent):
        assert (codes(await host.wait("s")), agent.ran) == (["denied"], [])


async def test_a_key_names_no_call_of_a_log_that_was_restored_and_went_on(autojump_clock):
    async with serving() as (host, agent):
        key = await parked_key(host, "pay")
        before = await host.read("s", 1)
        await host.delete("s")
        time.sleep(0.002)  # Events have the time of the real clock.
        await (await host.restore(before.header, [])).aclose()
        assert await parked_key(host, "pay") != key
        assert (await host.approve(key), agent.ran) == (False, [])


@pytest.mark.parametrize("errand", ["job", "send"])
async def test_an_answer_that_comes_while_the_tool_runs_is_kept(errand, autojump_clock):
    async def answer_now(tool):
        assert [await host.answer(tool.key, text) for text in ("early", "other")] == [True, False]

    async with serving(**{errand: answer_now}) as (host, _):
        done = await ask(host, errand)
    late = [
        each.read(events.LATE_RESULT).message.text for each in done.events if each.is_a(events.LATE_RESULT)
    ]
    assert (done.answer().text, late) == (
        ("saw(early)", []) if errand == "job" else ("saw(send done)", ["early"])
    )


@pytest.mark.parametrize("errand", ["pay:60", "job:60"])
async def test_on_expiry_the_run_goes_on(errand, autojump_clock):
    async with serving() as (host, _):
        key = await parked_key(host, errand)
        await trio.sleep(59.9)
        assert (await host.info("s")).status == "parked"
        await trio.sleep(0.2)
        assert "expired" in await answer_of(host)
        assert [await host.approve(key), await host.answer(key, "late")] == [False, False]


@pytest.mark.parametrize(("seconds", "code"), [(59, None), (61, "expired")])
async def test_a_decision_and_an_expiry_rank_by_time_however_late_a_worker_comes(
    host, seconds, code, autojump_clock
):
    async with host.serve(agent := Errands()):
        key = await parked_key(host, "pay:60")
    await trio.sleep(seconds)
    assert await host.approve(key) is (code is None)
    await trio.sleep(1000)
    async with host.serve(agent):
        assert codes(await host.wait("s")) == [code]


@pytest.mark.parametrize(
    ("errand", "words"), [("pay", "approval"), ("job", "an answer"), ("child:pay", "sub-agent")]
)
async def test_a_user_who_writes_meanwhile_gets_a_step_that_knows_of_the_wait(errand, words, autojump_clock):
    async with serving() as (host, agent):
        key = await parked_key(host, errand)
        meanwhile = await ask(host, "Any news?")
        assert (meanwhile.status, texts(meanwhile.messages())[-1]) == ("parked", "ok")
        assert words in openai_chat.render(agent.requests[-1])["messages"][2]["content"]
        with pytest.raises(ta.RunFailedError, match="parked"):
            meanwhile.answer()
        assert await host.approve(key) or await host.answer(key, "job done")
        assert "done" in await answer_of(host)


async def test_an_approval_that_comes_before_the_turn_has_ended_is_acted_on(autojump_clock):
    async def approve_the_other(tool):
        assert await host.approve((await host.parked_calls("s"))[0].key)

    async with serving(send=approve_the_other) as (host, _):
        assert (await ask(host, "pay send")).answer().text == "saw(pay done, send done)"


async def test_a_loop_that_steps_over_an_approved_call_fails_at_once_and_keeps_the_approval(
    host, autojump_clock
):
    async def careless(session):
        async with session.turn() as turn, turn.step():
            pass

    async with host.serve(Errands()):
        key = await parked_key(host, "pay")
    await host.approve(key)
    async with host.serve(careless):
        failed = await host.wait("s")
    assert (failed.status, "turn.calls" in failed.failure.text, len(reports(host))) == ("failed", True, 1)
    await host.enqueue("s")
    async with host.serve(Errands()):
        assert await answer_of(host) == "saw(pay done)"


async def test_an_answer_is_applied_before_the_repair_of_a_crash(store):
    started = ta.Draft(events.TOOL_CALL, events.CallMark("c"))
    await crash_after(store, "s", ta.Draft(events.TURN_START, events.TurnStart(1)), calling("c"), started)
    async with ta.open_host(store) as host:
        (call,) = (await host.read("s")).pending_calls
        assert await host.answer(call.key, "built")
        repaired = await host.read("s")
    assert (codes(repaired), repaired.messages()[-1].text, repaired.open_turn) == ([None], "built", None)


async def test_the_listed_status_is_the_logs(autojump_clock):
    errands = {"idle": "hi", "parked": "pay", "failed": "fail", "waiting": "child:hang"}
    async with serving() as (host, _):
        for status, errand in errands.items():
            await host.enqueue(status, Message.user(errand), create=True)
        await trio.sleep(1)
        for status in errands:
            assert [info.name for info in await host.list_sessions(status=status)] == [status]
            assert (await host.read(status)).status == status
