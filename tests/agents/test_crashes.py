"""`crash_everywhere`, over an agent with every feature."""

import asyncio
import collections
import subprocess
import sys

import pytest
import trio.testing

import tether_actors as ta
from tether_actors.agents import Agent, Call, models, tool
from tether_actors.agents.models import call
from tether_actors.testing import crash_everywhere

ASK = ta.Message.user("Go")


def on_trio(main):
    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


on_both_loops = pytest.mark.parametrize(
    "run", [on_trio, lambda main: asyncio.run(main())], ids=["trio", "asyncio"]
)


def results(snapshot):
    return [message.text for message in snapshot.messages() if message.role == "tool"]


@on_both_loops
@pytest.mark.parametrize(("resumable", "most_runs"), [(False, 1), (True, 2)])
def test_only_a_resumable_tool_is_run_again(run, resumable, most_runs, caplog):
    runs = collections.Counter()

    @tool(resumable=resumable)
    async def send(call: Call) -> str:
        runs[call.key] += 1
        return "sent"

    agent = Agent(models.scripted(call("send"), "Done."), tools=[send])
    endings = run(lambda: crash_everywhere(agent, ASK))
    assert {ending.answer().text for ending in endings} == {"Done."}
    assert (max(runs.values()), len(runs)) == (most_runs, len(endings))
    unknown = [ending for ending in endings if "outcome is unknown" in results(ending)[0]]
    assert (len(unknown), results(endings[-1]), caplog.records) == (2 - most_runs, ["sent"], [])


@on_both_loops
def test_it_finds_the_crash_that_a_careless_loop_gets_wrong(run):
    async def careless(session):
        async with session.turn() as turn, turn.step() as step:
            await step.reply(ta.Message.assistant("Hello"))

    endings = run(lambda: crash_everywhere(careless, ASK))
    assert {len(ending.messages()) for ending in endings} == {2, 3}


def test_importing_it_loads_no_optional_library():
    program = (
        "import sys; from tether_actors.testing import crash_everywhere;"
        "print(sorted({'pytest', 'pydantic', 'anyio'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
