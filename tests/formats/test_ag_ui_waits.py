"""Served runs that retry, pause and wait, as AG-UI's runs."""

import pytest
import trio

import tether_actors as ta
from tests.support.ag_ui import drawn, held_by_client, resumed_by_client
from tests.support.waiting import agent, start
from tether_actors import Message, ToolCall
from tether_actors.formats import ag_ui


@pytest.fixture
async def host():
    async with ta.open_host() as host, host.serve(agent):
        yield host


async def encoded(host, offset=0, name="chat"):
    encoder, parked = ag_ui.Encoder(await host.read(name, at=offset)), await host.parked_calls(name)
    return [
        encoder.encode(event, parked if encoder.needs_parked_calls(event) else ())
        for event in (await host.read(name)).events_between(offset)
    ]


async def stream(host, name="chat"):
    """All the frames, which are valid, and the same from wherever a front end connects."""
    whole = await encoded(host, name=name)
    for offset in range(1, len(whole)):
        assert await encoded(host, offset, name) == whole[offset:]
    frames = [frame for frames in whole for frame in frames]
    drawn(frames)
    return frames


def endings(frames):
    found = []
    for frame in frames:
        if frame["type"] == "RUN_ERROR":
            found.append("error")
        elif frame["type"] == "RUN_FINISHED":
            outcome = frame["outcome"]
            found.append([each["reason"] for each in outcome.get("interrupts", ())] or outcome["type"])
    return found


async def resume(host, entries):
    """As in the manual."""
    for decision in ag_ui.decisions(entries, await host.parked_calls("chat")):
        await (
            host.approve(decision.key) if decision.is_approved else host.deny(decision.key, decision.reason)
        )
    sent = await host.read("chat")
    encoder = ag_ui.Encoder(sent)
    frames = encoder.resuming(await host.parked_calls("chat"))
    async with host.follow("chat", sent.next_offset) as feed:
        while encoder.is_running:
            event = await anext(feed)
            parked = await host.parked_calls("chat") if encoder.needs_parked_calls(event) else ()
            frames += encoder.encode(event, parked)
    return frames


def resolved(frames, **payload):
    interrupts = frames[-1]["outcome"]["interrupts"]
    return [{"interruptId": each["id"], "status": "resolved", "payload": payload} for each in interrupts]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("flaky", ["success"]),
        ("broken", ["error"]),
        ("ask_look ask_flaky", ["success"]),
        ("pay job", [["tool_call", "tether:answer"]]),
        ("ask_pay", [["confirmation"]]),
        ("ask_ask_job", [["tether:answer"]]),
    ],
)
async def test_one_run_ends_as_the_served_run_does(autojump_clock, host, words, expected):
    await start(host, words)
    frames = await stream(host)
    assert endings(frames) == expected
    assert "password" not in str(frames)


async def test_a_spent_budget_interrupts_the_run_until_it_is_raised(autojump_clock, host):
    await start(host, "look", budget=ta.Budget(steps=1))
    await host.update("chat", budget=ta.Budget(steps=2))
    await host.wait("chat")
    assert endings(await stream(host)) == [["tether:paused"], "success"]


async def test_a_stop_cancels_a_run_that_waits_for_a_retry_and_one_that_is_parked(autojump_clock, host):
    await host.enqueue("chat", Message.user("flaky"), create=True)
    await trio.sleep(5)
    await start(host, "pay job", "other")
    for name in ("chat", "other"):
        await host.cancel(name)
    assert endings(await stream(host)) == ["cancelled"]
    assert endings(await stream(host, "other")) == [["tool_call", "tether:answer"], "cancelled"]


async def test_a_denial_that_leaves_a_job_waiting_interrupts_again(autojump_clock, host):
    await start(host, "pay job")
    frames = await resume(host, resolved(await stream(host), approved=False, reason="Too dear"))
    assert (endings(frames), "Too dear" in drawn(frames)[-1][1]) == ([["tether:answer"]], True)
    assert endings(await stream(host))[-1] == ["tether:answer"]


async def test_a_background_childs_approval_is_told_and_holds_up_no_run(autojump_clock, host):
    await start(host, "start_pay")
    await trio.sleep(5)
    frames = await stream(host)
    (told,) = [frame["value"] for frame in frames if frame["type"] == "CUSTOM"]
    assert ([each["metadata"]["name"] for each in told], set(endings(frames))) == (["pay"], {"success"})


async def test_the_approval_of_a_child_that_the_agent_waits_for_interrupts_its_turn(autojump_clock):
    async def boss(session):
        if session.header.origin == "spawn":
            await agent(session)
            return
        async with session.turn() as turn, turn.step() as step:
            await step.reply(Message.assistant(ToolCall("c", "ask", "{}")))
            async with step.tool("c") as tool:
                async with await session.spawn(call=tool.call) as child:
                    await child.enqueue(Message.user("pay"))
                await tool.result((await host.wait(child.id)).answer().text)

    async with ta.open_host() as host, host.serve(boss):
        await start(host, "Go")
        first = await stream(host)
        second = await resume(host, resolved(first, approved=True))
        assert endings(first + second) == [["confirmation"], "success"]
        assert drawn(second)[-1] == ("tool", "Done")
        assert endings(await stream(host)) == [["tether:sub_agent"], "success"]


async def test_a_front_end_decides_only_its_own_chats_approvals_and_only_in_so_many_words(
    autojump_clock, host
):
    await start(host, "pay job")
    await start(host, "pay", "other")
    ours = await host.parked_calls("chat")
    entries = resolved(await stream(host), approved=True) + resolved(
        await stream(host, "other"), approved=True
    )
    assert ag_ui.decisions(entries, ours) == [(ours[0].key, True, None)]
    assert ag_ui.decisions([entries[0] | {"status": "cancelled"}], ours) == [(ours[0].key, False, None)]
    for unclear in (
        None,
        [7],
        [entries[0] | {"payload": None}],
        [entries[0] | {"payload": {"approved": "no"}}],
    ):
        with pytest.raises(ta.ArgumentError):
            ag_ui.decisions(unclear, ours)


@pytest.mark.slow
async def test_the_real_client_shows_no_trace_of_a_retry(autojump_clock, host):
    await start(host, "flaky")
    (held,) = held_by_client(await stream(host))
    assert [message["content"] for message in held] == ["flaky", "Done"]


@pytest.mark.slow
@pytest.mark.parametrize("words", ["pay", "ask_pay ask_ask_pay"])
async def test_the_real_client_resumes_an_approval_after_a_reload(autojump_clock, host, words):
    await start(host, words)
    await trio.sleep(5)
    first = ag_ui.Encoder(await host.read("chat")).opening(await host.parked_calls("chat"))
    second = await resume(host, resumed_by_client(first))
    (held,) = held_by_client(first + second)
    assert endings(second) == ["success"]
    assert [message["role"] for message in held] == [
        "user",
        "assistant",
        *["tool" for _ in words.split()],
        "assistant",
    ]
    assert held[-1]["content"] == "Done"
