"""The loop, its tools and its window, with a scripted model."""

import datetime
import threading
from typing import Annotated

import anyio
import pydantic
import pytest
import trio

import tether_actors as ta
from tests.agents.serving import chat, on_both_loops, payloads, results, say, serving
from tether_actors import events
from tether_actors.agents import Agent, Call, FunctionTool, models, tool
from tether_actors.agents.models import call, scripted
from tether_actors.stores import MemoryStore

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Guest(pydantic.BaseModel):
    name: str


@tool
async def book(
    call: Call,
    guest: Guest,
    day: datetime.date,
    schema: Annotated[int, pydantic.Field(description="Nights")] = 1,
) -> dict:
    """Books a room."""
    return {"guest": guest.name, "weekday": day.weekday(), "nights": schema}


@tool
async def ping() -> str:
    return "pong"


def test_a_schema_comes_from_the_signature():
    schema = book.definition["parameters"]
    assert (book.definition["description"], schema["required"]) == ("Books a room.", ["guest", "day"])
    assert list(schema["properties"]) == ["guest", "day", "schema"]
    assert schema["properties"]["schema"]["description"] == "Nights"
    assert (ping.schema["type"], ping.schema["properties"]) == ("object", {})


async def test_arguments_are_checked_and_bad_ones_are_told_to_the_model():
    good = call("book", guest={"name": "Ada"}, day="2030-01-01")
    bad = [call("book", guest={}, day="2030-01-01"), ta.ToolCall("", "book", "{"), call("ping", call=1)]
    ending = await chat(
        Agent(scripted([good, *bad, ta.ToolCall("", "ping", "")], "Done."), tools=[book, ping])
    )
    booked, missing, broken, extra, blank = results(ending)
    assert (booked, blank, await ping()) == ('{"guest":"Ada","weekday":1,"nights":1}', "pong", "pong")
    assert "guest.name: Field required" in missing
    assert "Invalid JSON" in broken
    assert "call: Unexpected keyword" in extra


@pytest.mark.parametrize(
    "make",
    [
        lambda: tool(lambda: 1),
        lambda: FunctionTool("any", None, lambda *words: 1),
        lambda: tool(ping.function, timeout=0),
        lambda: tool(ping.function, expires=5),
        lambda: Agent(scripted("a"), tools=[ping.function]),
        lambda: Agent(scripted("a"), tools=[ping, tool(ping.function)]),
        lambda: Agent(scripted("a"), max_steps=0),
        lambda: Agent(scripted("a"), tools=[Agent(None, tools=[Agent(None).as_tool("")]).as_tool("")]),
    ],
)
def test_mistakes_are_refused_at_once(make):
    with pytest.raises(ta.ArgumentError):
        make()


@on_both_loops
async def test_calls_run_together_and_steering_reaches_the_next_step():
    both = anyio.Event()

    @tool
    async def first() -> str:
        await both.wait()
        return "first"

    @tool
    async def second(call: Call) -> str:
        await call.host.enqueue("chat", ta.Message.user("In French"))
        both.set()
        raise KeyError("oops")

    script = scripted([call("first"), call("second")], lambda history: history[-1].text)
    ending = await chat(Agent(script, tools=[first, second]))
    assert (results(ending), ending.answer().text) == (["first", "KeyError: 'oops'"], "In French")


async def test_approval_may_depend_on_the_arguments_and_expires(autojump_clock):
    paid = []

    @tool(approval=lambda amount: 100 / amount < 1, expires=60)
    async def pay(amount: int) -> None:
        paid.append(amount)

    script = scripted([call("pay", amount=amount) for amount in (5, 200, 300, 400, 0, "x")], "Done.")
    async with serving(Agent(script, tools=[pay])) as host:
        assert ((await say(host, "Go")).status, paid) == ("parked", [5])
        yes, no, _ = await host.parked_calls("chat")
        await host.approve(yes.key)
        await host.deny(no.key, "Too much")
        await trio.sleep(61)
        ending = await host.wait("chat")
    assert (paid, ending.answer().text) == ([5, 200], "Done.")
    assert "Too much" in results(ending)[2]
    assert "ZeroDivisionError" in results(ending)[4]


@on_both_loops
async def test_a_tool_finds_that_it_needs_approval():
    @tool
    async def wipe(call: Call) -> str:
        await call.park(approval=True)
        return "wiped"

    async with serving(Agent(scripted(call("wipe"), "Done."), tools=[wipe])) as host:
        (parked,) = (await say(host, "Go")).pending_calls
        await host.approve(parked.key)
        assert results(await host.wait("chat")) == ["wiped"]


@pytest.mark.parametrize("error", [ta.GiveUp("no"), ta.RetryLater(0.01)], ids=["GiveUp", "RetryLater"])
@on_both_loops
async def test_an_error_that_gets_out_lets_its_siblings_finish(error):
    errors = [error]

    @tool(resumable=True)
    async def flaky() -> str:
        if errors:
            raise errors.pop()
        return "fine"

    @tool
    async def slow() -> str:
        await anyio.sleep(0.05)
        return "finished"

    ending = await chat(Agent(scripted([call("slow"), call("flaky")], "Done."), tools=[flaky, slow]))
    expected = ("failed", "GiveUp: no") if isinstance(error, ta.GiveUp) else ("idle", "fine")
    assert (results(ending)[0], (ending.status, results(ending)[1])) == ("finished", expected)


@pytest.mark.parametrize("is_stopped", [False, True], ids=["timeout", "stop"])
@on_both_loops
async def test_what_abandoned_threads_give_is_a_late_result(is_stopped):
    started, release = threading.Event(), threading.Event()

    @tool(timeout=None if is_stopped else 0.2)
    def slow() -> dict:
        started.set()
        release.wait(20)
        return {"late": True}

    async with serving(Agent(scripted(call("slow"), "Done."), tools=[slow])) as host:
        await host.enqueue("chat", ta.Message.user("Go"), create=True)
        await anyio.to_thread.run_sync(started.wait)
        if is_stopped:
            await host.cancel("chat")
        assert "outcome is unknown" in results(await host.wait("chat"))[0]
        release.set()
        async with host.follow("chat") as feed:
            async for event in feed:
                if event.is_a(events.LATE_RESULT):
                    break
        assert event.read(events.LATE_RESULT).message.text == '{"late":true}'
        assert (await host.wait("chat")).status == ("stopped" if is_stopped else "idle")


async def test_max_steps_pauses_until_input_from_outside(autojump_clock):
    @tool
    async def nudge(call: Call) -> None:
        await call.session.enqueue(ta.Message.user("Go on"))

    async with serving(Agent(scripted(call("nudge")), tools=[nudge], max_steps=3)) as host:
        paused = await say(host, "Go")
        assert (paused.status, len(results(paused))) == ("paused", 3)
        await host.enqueue("chat")
        assert len(results(await host.wait("chat"))) == 6


async def test_messages_that_are_added_by_hand_renew_the_steps(session):
    agent = Agent(scripted("Hello"), max_steps=1)
    for _ in range(3):
        await session.add(ta.Message.user("Hi"))
        await agent(session)
    assert len(await session.messages()) == 6


async def test_a_sub_agent_that_runs_out_of_steps_is_an_error_result(autojump_clock):
    child = Agent(scripted(call("ping")), name="child", tools=[ping], max_steps=2)
    ending = await chat(Agent(scripted(call("child", task="Go"), "Done."), tools=[child.as_tool("Pings.")]))
    assert ("had not finished after 2 steps" in results(ending)[0], ending.answer().text) == (True, "Done.")


async def test_a_sub_agent_that_a_deploy_removed_is_never_served_by_its_parent(autojump_clock):
    child = Agent(scripted(call("ping")), name="child", tools=[tool(ping.function, approval=True)])
    script, store = scripted(call("child", task="Go"), "Done."), MemoryStore()
    await chat(Agent(script, tools=[child.as_tool("Pings.")]), store=store)
    async with serving(Agent(script, tools=[ping]), store) as host:
        (parked,) = await host.parked_calls("chat")
        await host.approve(parked.key)
        assert "no longer a sub-agent named 'child'" in results(await host.wait("chat"))[0]


async def test_a_spent_budget_pauses_the_run(autojump_clock):
    async with serving(Agent(scripted(call("ping"), call("ping"), "Done."), tools=[ping])) as host:
        await host.enqueue("chat", ta.Message.user("Go"), create=True, budget=ta.Budget(steps=2))
        assert (await host.wait("chat")).status == "paused"
        await host.update("chat", budget=ta.Budget(steps=3))
        assert (await host.wait("chat")).answer().text == "Done."


def limited(model, window, sizes):
    """It reports no usage, counts a token for four bytes, and refuses what is over its window."""

    async def counting(step, instructions, tools):
        texts = [instructions, *(message.text for message in step.snapshot.messages())]
        sizes.append(len("".join(texts).encode()) // 4)
        if sizes[-1] > window:
            raise ta.GiveUp("the request exceeds the context window")
        return await model(step, instructions, tools)

    return counting


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize("page", ["word " * 300, "語" * 30_000], ids=["many", "huge"])
async def test_a_long_run_stays_in_its_window_and_keeps_its_request(is_known, page, autojump_clock):
    @tool
    async def read() -> str:
        return page

    def next_reply(history):
        assert "Read it all" in [message.text for message in history]
        return [call("read"), call("read")]

    sizes = []
    model = limited(scripted(*[next_reply] * 8, "Done."), 2000, sizes)
    agent = Agent(
        model, instructions="Rule. " * 200, tools=[read], context_window=2000 if is_known else 10**6
    )
    ending = await chat(agent, "Read it all")
    assert (ending.answer().text, max(sizes) <= 2000) == ("Done.", is_known)
    costs = payloads(ending, events.MODEL_USAGE)
    assert {(cost.purpose, cost.usage.total_tokens > 0) for cost in costs} == {("summary", True)}


async def test_old_media_go_first(autojump_clock):
    async with serving(Agent(scripted("Nice."), context_window=3000)) as host:
        for _ in range(3):
            ending = await say(host, ta.Media("image/png", data="iVBORw0KGgo="))
    pictures = [message.content[0] for message in ending.messages() if message.role == "user"]
    assert [picture.offloaded for picture in pictures] == [True, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["tool", "user"])
async def test_the_bytes_of_media_are_bounded_and_go_in_batches(autojump_clock, source):
    picture = ta.Media("image/png", data="A" * 2_500_000)
    script = scripted(*[call("shot")] * 11, "Done.") if source == "tool" else scripted("Nice.")
    sent = []

    @tool
    async def shot():
        return picture

    async def model(step, instructions, tools):
        blocks = [(each.tool_result or each).content[0] for each in step.snapshot.messages()]
        sent.append(blocks.count(picture))
        return await script(step, instructions, tools)

    async with serving(Agent(model, tools=[shot])) as host:
        await say(host, "Go")
        for _ in range(11 if source == "user" else 0):
            await say(host, picture)
    assert sent == [0, 1, 2, 3, 4, 5, 6, 3, 4, 5, 6, 3]


@pytest.mark.slow
async def test_media_that_the_model_has_yet_to_see_are_sent_however_large(autojump_clock):
    picture = ta.Media("image/png", data="A" * 6_000_000)

    @tool
    async def shot():
        return picture

    ending = await chat(Agent(scripted(call("shot"), [call("shot")] * 2, "Done."), tools=[shot]))
    seen = [message.tool_result.content[0] for message in ending.messages() if message.role == "tool"]
    assert [each.offloaded for each in seen] == [True, False, False]


@pytest.mark.slow
async def test_media_that_can_never_be_sent_fail_their_run_and_not_the_next(autojump_clock):
    async def model(step, instructions, tools):
        if step.snapshot.messages()[0].content[0].data:
            raise ta.GiveUp("the picture is too large")
        return await scripted("Done.")(step, instructions, tools)

    async with serving(Agent(model)) as host:
        assert (await say(host, *[ta.Media("image/png", data="A" * 6_000_000)] * 3)).status == "failed"
        assert (await say(host, "Sorry")).answer().text == "Done."


async def test_a_message_that_can_never_fit_fails_its_run_and_not_the_next(autojump_clock):
    sizes = []
    async with serving(Agent(limited(scripted("Done."), 1000, sizes), context_window=1000)) as host:
        assert ((await say(host, "word " * 5000)).status, len(sizes)) == ("failed", 1)
        assert (await say(host, "Sorry")).answer().text == "Done."


async def test_a_header_is_logged_only_when_it_changes(autojump_clock):
    store = MemoryStore()
    for instructions in ("One", "One", "Two"):
        ending = await chat(
            Agent(models.scripted("Hi"), instructions=instructions, tools=[book]), store=store
        )
    assert [each.config["instructions"] for each in payloads(ending, events.REQUEST_HEADER)] == ["One", "Two"]
