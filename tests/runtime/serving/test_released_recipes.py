"""The loops of the first manual, which know nothing of `turn.calls` or `delegate`, give no wrong result."""

import pytest
import trio

import tether_actors as ta
from tests.runtime.serving.errands import DAY, Errands, answer_of, ask, codes, statuses
from tests.support import reports, texts
from tether_actors import Message, ToolCall, events


class Recipes:
    """The parent waits in its tool for a child, which runs the errand that the user gave."""

    def __init__(self, host, background=False, **options):
        self.host, self.background, self.options, self.errands = host, background, options, Errands()

    async def __call__(self, session):
        if session.header.parent_id is not None:
            return await self.errands(session)
        async with session.turn() as turn:
            for call in (await session.snapshot()).pending_calls:
                if call.resumable:
                    await self.use_tool(session, call)
            while True:
                async with turn.step() as step:
                    *earlier, last = step.snapshot.messages()
                    calls = [] if earlier else [ToolCall("c", last.text, "{}")]
                    await step.reply(Message.assistant(*(calls or [f"I found: {last.text}"])))
                    for call in calls:
                        await self.use_tool(session, call)
                if not calls:
                    return None

    async def use_tool(self, session, call):
        async with session.tool(call, resumable=True) as tool:
            async with await session.spawn(call=call) as child:
                await child.enqueue(Message.user(tool.call.name), key="task")
            if self.background:
                await tool.result("Started.")
            else:
                await tool.result((await self.host.wait(child.id, **self.options)).messages()[-1].text)


async def test_a_child_that_fails_or_is_stopped_is_an_error_and_is_told_of_once(host, autojump_clock):
    async with host.serve(Recipes(host)):
        failed = await ask(host, "fail", "failed")
        await host.enqueue("s", Message.user("hang"), create=True)
        await trio.sleep(1)
        await host.cancel((await host.tree("s"))[1].id)
        stopped = await host.wait("s")
    for done, words in ((failed, "no such model"), (stopped, "stopped")):
        assert (codes(done), len(done.messages()), words in done.answer().text) == (["exception"], 4, True)


async def test_the_wait_outlasts_an_approval_and_a_restart_and_an_outside_wait_returns(store):
    async with ta.open_host(store) as web:
        async with ta.open_host(store) as host, host.serve(Recipes(host)):
            assert (await ask(web, "pay")).status == "parked"
        async with ta.open_host(store) as host, host.serve(Recipes(host)):
            assert (await web.wait("s")).status == "parked"
            await web.approve((await web.parked_calls("s"))[0].key)
            assert await answer_of(web) == "I found: saw(pay done)"
        assert await statuses(web) == ["idle", "idle"]


async def test_a_background_child_that_fails_tells_its_parent(host, autojump_clock):
    async with host.serve(Recipes(host, background=True)):
        await ask(host, "fail")
        await trio.sleep(1)
        assert "failed: GiveUp: no such model" in await answer_of(host)


async def test_so_does_one_that_fails_after_the_wait_for_it_has_ended(host, autojump_clock):
    async def agent(session):
        await recipes(session)
        if session.header.parent_id is None and len(await session.messages()) == 4:
            child = (await host.tree("s"))[1]
            await host.enqueue(child.id, Message.user("fail"))
            await trio.sleep(1)

    recipes = Recipes(host, through_approvals=False)
    async with host.serve(agent):
        assert "no such model" in (await ask(host, "pay")).answer().text


async def cautious(session):
    async with session.turn() as turn, turn.step() as step:
        if step.snapshot.messages()[-1].role == "user":
            await step.reply(Message.assistant(ToolCall("c1", "pay", "{}")))
            await step.park("c1")
        else:
            await step.reply(Message.assistant("It is paid."))


async def test_a_call_that_is_run_by_hand_wakes_its_session_unless_a_stop_came_first(host, autojump_clock):
    async def pay(name, call):
        async with await host.open(name, on_busy="wait") as session, session.tool(call) as tool:
            await tool.result("Paid.")

    async with host.serve(cautious):
        await pay("s", *(await ask(host, "Pay it.")).pending_calls)
        assert await answer_of(host) == "It is paid."
        (call,) = (await ask(host, "Pay it.", "stopped")).pending_calls
        await host.cancel("stopped")
        with pytest.raises(ta.ToolCallError, match="not pending"):
            await pay("stopped", call)


async def test_an_attached_compaction_keeps_its_session_open_and_a_cut_off_function_is_reported(
    host, autojump_clock
):
    async def summarise(messages):
        await trio.sleep(6)
        return "A summary."

    async def keep_short(session):
        async with session.follow((await session.snapshot()).next_offset) as feed:
            async for event in feed:
                if event.is_a(events.TURN_END) and len(await session.messages()) > 3:
                    await session.compact(summarise, keep=2)

    async def endless(session):
        await trio.sleep(DAY)

    async with host.serve(Errands()):
        with host.attach(keep_short):
            for text in ("one", "two"):
                await ask(host, text)
            await trio.sleep(60)
        assert (texts((await host.read("s")).messages()), reports(host)) == (["A summary.", "two", "ok"], [])
        with host.attach(endless):
            await ask(host, "three")
            await trio.sleep(60)
        assert ["endless" in each.source for each in reports(host)] == [True]


async def test_a_compaction_between_steps_keeps_the_runs_request(session):
    async def summarise(messages):
        return "A summary."

    async with session.turn(Message.user("The request")) as turn:
        for number in range(12):
            async with turn.step() as step:
                assert "The request" in texts(step.snapshot.messages())
                await step.reply(Message.assistant(ToolCall(f"c{number}", "look", "{}")))
                async with step.tool(f"c{number}") as tool:
                    await tool.result("seen")
            await session.compact(summarise, keep=2)
    assert texts(await session.messages()) == ["The request", "A summary.", "", "seen"]
