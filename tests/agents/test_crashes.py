"""`crash_everywhere`, over an agent with every feature."""

import collections
import subprocess
import sys

import pytest

import tether_actors as ta
from tests.agents.serving import ASK, on_both_loops, payloads, results
from tests.support import provider_rules
from tether_actors import events
from tether_actors.agents import Agent, Call, models, tool
from tether_actors.agents.models import call
from tether_actors.formats import anthropic, openai_chat
from tether_actors.testing import crash_everywhere


@pytest.mark.parametrize(("resumable", "most_runs"), [(False, 1), (True, 2)])
@on_both_loops
@pytest.mark.slow
async def test_only_a_resumable_tool_is_run_again(resumable, most_runs, caplog):
    runs = collections.Counter()

    @tool(resumable=resumable)
    async def send(call: Call) -> str:
        runs[call.key] += 1
        return "sent"

    endings = await crash_everywhere(Agent(models.scripted(call("send"), "Done."), tools=[send]), ASK)
    assert {ending.answer().text for ending in endings} == {"Done."}
    assert (max(runs.values()), len(runs)) == (most_runs, len(endings))
    unknown = [ending for ending in endings if "outcome is unknown" in results(ending)[0]]
    assert (len(unknown), results(endings[-1]), caplog.records) == (2 - most_runs, ["sent"], [])


@on_both_loops
async def test_it_finds_the_crash_that_a_careless_loop_gets_wrong():
    async def careless(session):
        async with session.turn() as turn, turn.step() as step:
            await step.reply(ta.Message.assistant("Hello"))

    endings = await crash_everywhere(careless, ASK)
    assert {len(ending.messages()) for ending in endings} == {2, 3}


def checking(model):
    async def checked(step, instructions, tools):
        provider_rules.check_chat(openai_chat.render(step.snapshot))
        provider_rules.check_anthropic(anthropic.render(step.snapshot))
        return await model(step, instructions, tools)

    return checked


@pytest.mark.slow
@on_both_loops
async def test_an_agent_with_every_feature():
    paid, approved = collections.Counter(), set()

    @tool(approval=True, expires=3600)
    async def pay(call: Call, amount: int) -> str:
        paid[call.key] += 1
        return f"paid {amount}"

    @tool(resumable=True)
    async def render(call: Call) -> str:
        await call.park()

    @tool(resumable=True, timeout=60)
    async def read() -> str:
        return "word " * 3000

    async def decide(host, parked):
        if parked.waits_for == "approval":
            approved.add(parked.key)
            await host.approve(parked.key)
        else:
            await host.answer(parked.key, "rendered")

    clerk = Agent(
        checking(models.scripted(call("pay", amount=5), lambda history: history[-1].text)),
        name="clerk",
        tools=[pay],
    )
    scout = Agent(models.scripted("Scouted."), name="scout")
    script = models.scripted(
        ["Starting.", call("scout", task="Look"), call("clerk", task="Pay"), call("render"), call("gone")],
        *[call("read")] * 3,
        "Done.",
    )
    tools = [clerk.as_tool("Pays."), scout.as_tool("Looks.", background=True), render, read]
    boss = Agent(checking(script), instructions="Be brief.", tools=tools, context_window=1200)

    endings = await crash_everywhere(boss, ASK, decide=decide)
    assert len(endings) > 40
    assert (set(paid.values()), set(paid), len(approved)) == ({1}, approved, len(endings))
    for ending in endings:
        said = [entry.message.text for entry in ending.transcript()]
        assert (ending.answer().text, ending.pending_calls) == ("Done.", ())
        assert said.count("rendered") == sum("Scouted." in text for text in said) == 1
        found = [entry.message.tool_result for entry in ending.transcript()]
        (clerks,) = [result.text for result in found if result and result.call_id == "call_0_2"]
        assert clerks == "paid 5" or "outcome is unknown" in clerks
        assert payloads(ending, events.MODEL_USAGE)


@pytest.mark.parametrize("is_removed", [True, False])
async def test_a_deploy_removes_a_tool_or_makes_it_once_only(is_removed, autojump_clock):
    runs = collections.Counter()

    async def fetch(call: Call) -> str:
        runs[call.key] += 1
        return "fetched"

    model = models.scripted(call("fetch"), "Done.")
    before = Agent(model, tools=[tool(fetch, resumable=True)])
    after = Agent(model, tools=[] if is_removed else [tool(fetch)])
    endings = await crash_everywhere(before, ASK, after_crash=after)
    assert ({ending.answer().text for ending in endings}, set(runs.values())) == ({"Done."}, {1})
    outcomes = {results(ending)[0] for ending in endings}
    assert sum("outcome is unknown" in outcome for outcome in outcomes) == 1
    assert ("LookupError: there is no tool named 'fetch'" in outcomes) == is_removed


@pytest.mark.slow
def test_importing_it_loads_no_optional_library():
    program = (
        "import sys; from tether_actors.testing import crash_everywhere;"
        "print(sorted({'pytest', 'pydantic', 'anyio'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
